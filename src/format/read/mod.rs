//! Reading a trace: unpack it, tell its format from its content, and hand it to that reader.

mod chrome;
mod chrome_event;
mod chrome_pairs;
mod chrome_tracks;
mod input;
#[cfg(feature = "formats")]
mod jaeger;
#[cfg(feature = "formats")]
mod nsys;
mod otlp;
mod otlp_attributes;
mod otlp_places;
#[cfg(feature = "formats")]
mod places;
#[cfg(feature = "formats")]
mod rocpd;
#[cfg(feature = "formats")]
mod rocprof;
#[cfg(feature = "formats")]
mod sqlite;
mod xplane;

use std::fs::{File, Metadata};
use std::hash::{BuildHasher, Hash};
use std::io::Read;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::time::Duration;

use super::errors::{invalid, read_error};
use super::json::{Halt, MAX_NS, Stream};
use super::window::Window;
use super::{Trace, TraceBuilder};
use crate::{Error, Result};

#[cfg(feature = "formats")]
const FORMATS: &str = "tenzr reads Chrome trace JSON (its own, PyTorch's and JAX's), XPlane protobuf, \
                       OTLP JSON, Jaeger's JSON, rocprofv3's JSON and SQLite, and Nsight Systems' SQLite";
#[cfg(not(feature = "formats"))]
const FORMATS: &str = "tenzr reads Chrome trace JSON (its own, PyTorch's and JAX's), XPlane protobuf \
                       and OTLP JSON. Jaeger's, rocprofv3's and Nsight Systems' files and zstd need \
                       its feature `formats`";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// Reads trace files, with options. [`Trace::open`] and [`Trace::read`] use the defaults.
#[derive(Clone, Debug)]
pub struct TraceReader {
    attributes: bool,
    max_unpacked_bytes: Option<u64>,
    collectives: Vec<String>,
    step_name: Option<String>,
    steps: Option<RangeInclusive<u64>>,
    pub(crate) window: Option<Window>,
}

impl Default for TraceReader {
    fn default() -> Self {
        Self {
            attributes: true,
            max_unpacked_bytes: None,
            collectives: Vec::new(),
            step_name: None,
            steps: None,
            window: None,
        }
    }
}

impl TraceReader {
    /// A reader with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to keep each event's attributes and the arrows between events, as is the default.
    /// Analysis needs neither, and they take most of the memory and much of the time.
    #[must_use]
    pub fn attributes(mut self, keep: bool) -> Self {
        self.attributes = keep;
        self
    }

    /// Refuses input that is larger than this once unpacked. This replaces both default limits:
    /// 16 GiB, and packed data that grows more than 500-fold once it is past 64 MiB.
    #[must_use]
    pub fn max_unpacked_bytes(mut self, bytes: u64) -> Self {
        self.max_unpacked_bytes = Some(bytes);
        self
    }

    /// Counts every kernel whose name contains this text as a collective, beside those that tenzr
    /// knows. Each call adds one.
    #[must_use]
    pub fn collective(mut self, part_of_name: impl Into<String>) -> Self {
        self.collectives.push(part_of_name.into());
        self
    }

    /// Takes the spans of this name, with or without a number after it, for the steps. Otherwise
    /// they are PyTorch's or XLA's, or spans with a usual name such as `step` or `frame`.
    #[must_use]
    pub fn step_name(mut self, name: impl Into<String>) -> Self {
        self.step_name = Some(name.into());
        self
    }

    /// Keeps only these steps, and the work that they launch. Steps have the numbers in their
    /// names, or else count from zero. Reading fails if the trace has none of them.
    #[must_use]
    pub fn steps(mut self, numbers: RangeInclusive<u64>) -> Self {
        self.steps = Some(numbers);
        self
    }

    /// Keeps only this part of the trace, counted from its first event, or from that of a job's ranks. Spans
    /// are cut to it, and a kernel that is cut has `(part)` after its name. Reading fails if nothing is left.
    #[must_use]
    pub fn window(mut self, since_start: Range<Duration>) -> Self {
        self.window = Some(Window {
            since_start,
            start_ns: None,
        });
        self
    }

    /// Reads the file at `path`. An empty `.pb` file is an empty trace, as a PJRT plugin that saw
    /// no work gives one.
    ///
    /// # Errors
    /// As [`read`](Self::read), with the path in the message.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Trace> {
        self.open_through(path.as_ref(), |file, _| Box::new(file))
    }

    /// `wrap` gets the file, and its length unless it is something like a pipe.
    pub(crate) fn open_through(
        &self,
        path: &Path,
        wrap: impl FnOnce(File, Option<u64>) -> Box<dyn Read>,
    ) -> Result<Trace> {
        let read = || {
            let file = File::open(path).map_err(|error| Error::io("cannot open it", &error))?;
            let metadata = file.metadata().ok().filter(Metadata::is_file);
            let length = metadata.map(|metadata| metadata.len());
            let mut trace =
                self.read_any(&mut wrap(file, length), length, is_named_as_protobuf(path))?;
            trace.warnings.extend(unread_log(path));
            Ok(trace)
        };
        read().map_err(|error: Error| error.context(path.display()))
    }

    /// Reads a trace in any supported format, compressed or not. `source` needs no buffering.
    ///
    /// A JSON file that was cut short gives its whole events and a [warning](Trace::warnings).
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`], with the cause and the byte offset, if the content is not a
    /// trace, is damaged or is over a limit. [`ErrorKind::Io`] if `source` fails.
    ///
    /// [`ErrorKind::InvalidInput`]: crate::ErrorKind::InvalidInput
    /// [`ErrorKind::Io`]: crate::ErrorKind::Io
    pub fn read(&self, mut source: impl Read) -> Result<Trace> {
        self.read_any(&mut source, None, false)
    }

    fn read_any(
        &self,
        source: &mut dyn Read,
        length: Option<u64>,
        is_protobuf: bool,
    ) -> Result<Trace> {
        input::check_size(length.unwrap_or(0), self.max_unpacked_bytes)?;
        let mut input = input::open(source, self.max_unpacked_bytes)?;
        let mut builder = TraceBuilder::new(self.attributes);
        builder.collectives.clone_from(&self.collectives);
        if is_protobuf && matches!(input.head[..], [] | [0]) {
            builder.warn("the profile is empty: the profiler saw no work".into());
        } else if cfg!(feature = "formats") && input.head.starts_with(SQLITE_MAGIC) {
            #[cfg(feature = "formats")]
            read_sqlite(&mut input.content, length, &mut builder)?;
        } else if let Some(what) = unread_format(&input.head) {
            return Err(invalid(format!("it is {what}. {FORMATS}")));
        } else if xplane::is_xspace(&input.head) {
            xplane::read(&mut input.content, &mut builder)?;
        } else if matches!(input.head.trim_ascii_start(), [b'{' | b'[', ..] | []) {
            read_json(&mut Stream::new(&mut input.content), &mut builder)?;
        } else {
            let start = input.head[..input.head.len().min(24)].escape_ascii();
            return Err(invalid(format!(
                "not a trace: at byte 0 it has \"{start}\". {FORMATS}"
            )));
        }
        let mut trace = builder.finish();
        let window = trace.window_ns();
        if window.end - window.start >= MAX_NS {
            let (first_us, last_us) = (window.start / 1000, window.end / 1000);
            return Err(invalid(format!(
                "its times are over 146 years apart: {first_us} µs and {last_us} µs"
            )));
        }
        trace.step_name.clone_from(&self.step_name);
        if let Some(wanted) = &self.steps {
            trace.keep_steps(wanted)?;
        }
        if let Some(wanted) = &self.window {
            trace.keep_part(window, wanted)?;
        }
        Ok(trace)
    }
}

impl Trace {
    /// Reads the trace file at `path`, in any supported format.
    ///
    /// # Errors
    /// See [`TraceReader::read`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        TraceReader::new().open(path)
    }

    /// Reads a trace in any supported format from bytes or a stream.
    ///
    /// # Errors
    /// See [`TraceReader::read`].
    pub fn read(source: impl Read) -> Result<Self> {
        TraceReader::new().read(source)
    }
}

#[cfg(feature = "formats")]
fn read_sqlite(
    source: &mut dyn Read,
    length: Option<u64>,
    builder: &mut TraceBuilder,
) -> Result<()> {
    sqlite::check_size(length.unwrap_or(0))?;
    let database = sqlite::Database::read(source)?;
    let read = if nsys::is_export(&database) {
        nsys::read(&database, builder)
    } else if rocpd::is_database(&database) {
        rocpd::read(&database, builder)
    } else {
        let cause = "this SQLite file has no table of events from Nsight Systems or rocprofv3";
        return Err(invalid(format!("not a trace: {cause}")));
    };
    read.map_err(sqlite::damaged)
}

/// A warning if SQLite has kept some of a database's rows in a log beside it.
fn unread_log(path: &Path) -> Option<String> {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    let has_rows = std::fs::metadata(log).ok()?.len() > 0;
    has_rows.then(|| {
        "the rows in the `-wal` file beside it are not read: `sqlite3 FILE 'PRAGMA wal_checkpoint'` \
         moves them in"
            .into()
    })
}

/// An XPlane with nothing in it has no bytes, so only its name tells it from a file gone wrong.
fn is_named_as_protobuf(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    [".pb", ".xplane", ".xspace"]
        .iter()
        .any(|ending| name.ends_with(ending))
}

/// What a file is and what to do with it, if it is something else in which traces often arrive.
fn unread_format(head: &[u8]) -> Option<&'static str> {
    let is_binary = head
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    Some(match head {
        [b'P', b'K', 3, 4, ..] => "a zip archive: unpack it first",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz: unpack it first",
        [0x1f, 0x8b, ..] => "gzipped twice: unpack it first",
        _ if input::is_zstd(head) => "compressed with zstd: unpack it first",
        _ if head.starts_with(SQLITE_MAGIC) => "an SQLite file",
        _ if head.starts_with(b"NVIDIA Tegra Profiler Report") => {
            "a report of Nsight Systems: convert it with `nsys export --type sqlite FILE.nsys-rep`"
        }
        [0, _, _, _, 0x0a, ..] => {
            "OTLP protobuf from the Collector's file exporter: give that `format: json`"
        }
        // Like an XPlane, it is a list of messages in field 1. The first field of each differs.
        [0x0a, rest @ ..] if is_binary && starts_perfetto_packet(rest) => {
            "Perfetto protobuf: convert it with `traceconv json FILE.pftrace FILE.json`"
        }
        _ => return None,
    })
}

fn starts_perfetto_packet(mut rest: &[u8]) -> bool {
    let has_length = prost::decode_length_delimiter(&mut rest).is_ok();
    // The tags of a clock snapshot, the trusted ids, a timestamp, an event, and any later field.
    has_length
        && matches!(
            rest,
            [0x18 | 0x32 | 0x40 | 0x50 | 0x5a | 0x62 | 0x68 | 0x80.., ..]
        )
}

fn read_json(stream: &mut Stream, builder: &mut TraceBuilder) -> Result<()> {
    let (mut chrome, mut otlp) = (chrome::Chrome::default(), otlp::Otlp::default());
    #[cfg(feature = "formats")]
    let mut jaeger = jaeger::Jaeger::default();
    let (mut cut, mut documents) = (false, 0);
    loop {
        let outcome = match stream.peek() {
            Err(Halt::Cut) => break,
            Err(failed) => Err(failed),
            Ok(_) if chrome.is_present => {
                Err(stream.fail("more data follows the end of the trace"))
            }
            Ok(b'[') => read_array(stream, &mut chrome, &mut otlp, builder),
            Ok(_) => stream.object(|stream, key| {
                if chrome.member(key, stream, builder)? || otlp.member(key, stream, builder)? {
                    return Ok(());
                }
                #[cfg(feature = "formats")]
                if key == rocprof::KEY {
                    // As with a Chrome trace, the file is this one document.
                    chrome.is_present = true;
                    return rocprof::read(stream, builder);
                } else if jaeger.member(key, stream, &mut otlp, builder)? {
                    return Ok(());
                }
                stream.skip()
            }),
        };
        #[cfg(feature = "formats")]
        jaeger.finish(&mut otlp, builder);
        documents += 1;
        match outcome {
            Ok(()) if chrome.is_present || otlp.is_present => {}
            Ok(()) => {
                return Err(invalid(format!(
                    "not a trace: the JSON object that ends at byte {} has neither \
                     \"traceEvents\" nor \"resourceSpans\". {FORMATS}",
                    stream.offset()
                )));
            }
            Err(Halt::Failed(error)) => return Err(error),
            Err(Halt::Cut) => {
                cut = true;
                break;
            }
        }
    }
    chrome.finish(builder)?;
    otlp.finish(builder)?;
    let (events, length) = (builder.trace.events.len(), stream.length());
    if cut || stream.source_cut {
        if events == 0 && builder.trace.counters.is_empty() {
            return Err(invalid(format!(
                "cut short at byte {length}, before any whole event"
            )));
        }
        builder.warn(format!(
            "the file is cut short at byte {length}; whole events read: {events}"
        ));
    } else if documents == 0 {
        return Err(invalid("the input is empty".into()));
    }
    if let Some((count, first)) = stream.repaired {
        builder.warn(format!(
            "strings with invalid bytes or escapes were repaired: {count}, the first at byte {first}"
        ));
    }
    Ok(())
}

/// A file that is one array: of Chrome events, or of OTLP documents as `jq --slurp` joins them.
fn read_array(
    stream: &mut Stream,
    chrome: &mut chrome::Chrome,
    otlp: &mut otlp::Otlp,
    builder: &mut TraceBuilder,
) -> Result<(), Halt> {
    let (mut is_otlp, mut attributes) = (None, Vec::new());
    let outcome = stream.array(|stream| {
        if is_otlp.is_none() {
            is_otlp = Some(stream.first_key()?.is_some_and(|key| otlp::is_signal(&key)));
        }
        match is_otlp {
            Some(true) => otlp.document(stream, builder),
            _ => chrome.event(stream, &mut attributes, builder),
        }
    });
    chrome.is_present = is_otlp != Some(true);
    outcome
}

/// Counts one kind of flaw, to be reported once.
#[derive(Default)]
struct Flaws {
    count: u64,
    first_offset: u64,
}

impl Flaws {
    fn note(&mut self, offset: u64) {
        if self.count == 0 {
            self.first_offset = offset;
        }
        self.count += 1;
    }

    fn report(&self, what: &str, builder: &mut TraceBuilder) {
        let Self {
            count,
            first_offset,
        } = self;
        if *count > 0 {
            builder.warn(format!("{what}: {count}, the first at byte {first_offset}"));
        }
    }
}

/// A key that is never zero, for ids that files spell in many ways.
fn key_of(id: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(id).max(1)
}
