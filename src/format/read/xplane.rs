//! XPlane protobuf (`.xplane.pb`), as JAX, TensorFlow and PJRT plugins write it.

use std::collections::BTreeMap;
use std::io::Read;

use bytes::{Buf, Bytes};
use foldhash::{HashMap, HashSet};
use prost::Message;

use super::{FORMATS, Flaws, invalid, read_error};
use crate::Result;
use crate::format::json::{MAX_NS, put_float, put_key, put_member};
use crate::format::{Kind, Output, Slice, TraceBuilder, classify};

// The parts of `tensorflow.profiler.XSpace` that are needed. Lines and events stay as bytes until
// their turn, to save memory and to know their offsets. Text is bytes so that it can be repaired.

#[derive(Message)]
struct Plane {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    lines: Vec<Bytes>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, EventMetadata>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_metadata: BTreeMap<i64, StatMetadata>,
    #[prost(message, repeated, tag = "6")]
    stats: Vec<Stat>,
}

#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    events: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "11")]
    display_name: Bytes,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(int64, tag = "2")]
    offset_ps: i64,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
    /// Set on a total over many events, which has no time.
    #[prost(int64, optional, tag = "5")]
    num_occurrences: Option<i64>,
}

#[derive(PartialEq, Message)]
struct EventMetadata {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    display_name: Bytes,
    #[prost(message, repeated, tag = "5")]
    stats: Vec<Stat>,
}

#[derive(PartialEq, Message)]
struct StatMetadata {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
}

#[derive(PartialEq, Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(double, optional, tag = "2")]
    float: Option<f64>,
    #[prost(uint64, optional, tag = "3")]
    unsigned: Option<u64>,
    #[prost(int64, optional, tag = "4")]
    signed: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    text: Option<Bytes>,
    /// Text that is stored as the name of the stat with this id.
    #[prost(uint64, optional, tag = "7")]
    reference: Option<u64>,
}

/// What is copied to each of the events that share it.
const MAX_SHARED_BYTES: usize = 512;
const MAX_SHARED_STATS: usize = 32;
const MAX_NAME_BYTES: usize = 16 << 10;

const PLANE: u8 = 0x0a;
const ERROR: u8 = 0x12;
const WARNING: u8 = 0x1a;
const HOSTNAME: u8 = 0x22;

/// A plane's tag is a line feed and its length may be `{`, so the byte after those decides.
pub(super) fn is_xspace(head: &[u8]) -> bool {
    let Some((&tag, mut rest)) = head.split_first() else {
        return false;
    };
    let Ok(length) = prost::decode_length_delimiter(&mut rest) else {
        return false;
    };
    match tag {
        PLANE => matches!(rest, [0x08 | 0x12 | 0x1a, ..]),
        ERROR | WARNING => true,
        // This tag is a double quote, with which text can start as well.
        HOSTNAME => matches!(rest.get(length..), Some([] | [0] | [HOSTNAME, 1..0x20, ..])),
        _ => false,
    }
}

pub(super) fn read(source: &mut dyn Read, builder: &mut TraceBuilder) -> Result<()> {
    let mut content = Vec::new();
    source
        .read_to_end(&mut content)
        .map_err(|error| read_error(&error, content.len() as u64))?;
    let mut reader = Reader {
        file: content.into(),
        builder,
        untimed: Flaws::default(),
    };
    let mut rest = reader.file.clone();
    // A PJRT plugin appends one NUL.
    while !matches!(rest[..], [] | [0]) {
        let offset = reader.file.len() - rest.len();
        let tag = rest.get_u8();
        if tag & 0x87 != 2 {
            return Err(invalid(format!(
                "damaged XPlane: unknown tag {tag:#04x} at byte {offset}"
            )));
        }
        let length = prost::decode_length_delimiter(&mut rest)
            .ok()
            .filter(|&n| n <= rest.len());
        let field = rest.split_to(length.ok_or_else(|| {
            invalid(format!(
                "the XPlane is cut short: the part at byte {offset} runs past its end"
            ))
        })?);
        match tag {
            PLANE => reader.plane(&field)?,
            ERROR | WARNING => reader
                .builder
                .warn(format!("the profiler said: {}", text(&field))),
            _ => {}
        }
    }
    reader.untimed.report(
        "events left out because they have no usable time",
        reader.builder,
    );
    let trace = &mut reader.builder.trace;
    // Older profiles have times since 1970 beside the start time, and not relative to it.
    if trace
        .events
        .first()
        .is_some_and(|event| event.start_ns > trace.base_ns / 2)
    {
        trace.base_ns = 0;
    }
    reader.builder.rebase();
    Ok(())
}

struct Reader<'b> {
    file: Bytes,
    builder: &'b mut TraceBuilder,
    untimed: Flaws,
}

impl Reader<'_> {
    fn offset(&self, part: &Bytes) -> u64 {
        part.as_ptr()
            .addr()
            .saturating_sub(self.file.as_ptr().addr()) as u64
    }

    fn decode<M: Message + Default>(&self, part: &Bytes) -> Result<M> {
        M::decode(part.clone()).map_err(|error| {
            invalid(format!(
                "damaged XPlane in the part at byte {}: {error}",
                self.offset(part)
            ))
        })
    }

    fn plane(&mut self, bytes: &Bytes) -> Result<()> {
        let plane: Plane = self.decode(bytes)?;
        // Other protobuf, such as OTLP's, can decode as a plane with a message for its name.
        if plane.name.iter().any(u8::is_ascii_control) {
            return Err(invalid(format!(
                "not a trace: the protobuf at byte {} is not an XPlane. {FORMATS}",
                self.offset(bytes)
            )));
        }
        let start = plane
            .stats
            .iter()
            .find(|stat| plane.key(stat) == b"profile_start_time");
        if let Some(start_ns) = start.and_then(Stat::count).filter(|&ns| ns < MAX_NS as u64) {
            self.builder.trace.base_ns = start_ns as i64;
        }
        let is_device = classify::is_xla_device(&text(&plane.name));
        let group = self.builder.group(&text(&plane.name), is_device);
        let mut tracks = HashMap::default();
        let mut described = HashSet::default();
        for bytes in &plane.lines {
            let line: Line = self.decode(bytes)?;
            let name = shown(&line.display_name, &line.name);
            let track = *tracks
                .entry(line.id)
                .or_insert_with(|| self.builder.track(group, &name, 0));
            let kind = match is_device {
                true if classify::is_xla_stream(&text(&plane.name), &name) => None,
                true => Some(Kind::Scope),
                false => Some(Kind::Host),
            };
            for event in &line.events {
                self.event(
                    &plane,
                    line.timestamp_ns,
                    track,
                    kind,
                    event,
                    &mut described,
                )?;
            }
        }
        Ok(())
    }

    /// `kind` is `None` on a stream, where it depends on the event.
    fn event(
        &mut self,
        plane: &Plane,
        line_ns: i64,
        track: u32,
        kind: Option<Kind>,
        bytes: &Bytes,
        described: &mut HashSet<i64>,
    ) -> Result<()> {
        let event: Event = self.decode(bytes)?;
        let time_ns = |ps: i128| {
            let ns =
                i128::from(line_ns) + (i128::from(event.offset_ps) + ps + 500).div_euclid(1000);
            (ns.abs() < MAX_NS.into()).then_some(ns as i64)
        };
        let (Some(start_ns), Some(end_ns), 0.., None) = (
            time_ns(0),
            time_ns(event.duration_ps.into()),
            event.duration_ps,
            event.num_occurrences,
        ) else {
            self.untimed.note(self.offset(bytes));
            return Ok(());
        };
        let metadata = plane.event_metadata.get(&event.metadata_id);
        let name = metadata
            .map(|metadata| shown(&metadata.display_name, &metadata.name))
            .unwrap_or_default();
        let mut slice = Slice {
            track,
            name: &name,
            start_ns,
            end_ns,
            ..Slice::default()
        };
        let mut attributes = Vec::new();
        // Any number of events can share a text, so only the first of them gets a long one.
        let is_first = self.builder.keeps_attributes() && described.insert(event.metadata_id);
        let most_shared = if is_first {
            usize::MAX
        } else {
            MAX_SHARED_STATS
        };
        let shared = metadata
            .iter()
            .flat_map(|metadata| &metadata.stats)
            .take(most_shared);
        let shared = shared.map(|stat| (stat, true));
        for (stat, is_shared) in
            shared.chain(event.stats.iter().map(|stat| (stat, stat.text.is_none())))
        {
            let length = plane.key(stat).len() + plane.text(stat).map_or(0, Bytes::len);
            let is_long = is_shared && length > MAX_SHARED_BYTES;
            let is_first = is_first
                && (stat.reference).is_none_or(|text| !is_long || described.insert(!text as i64));
            if is_long && !is_first {
                continue;
            }
            match plane.key(stat) {
                b"correlation_id" => slice.correlation = stat.count().unwrap_or(0),
                b"kernel_details" => {
                    let details = plane.text(stat).map(|stat| text(stat)).unwrap_or_default();
                    slice.facts.set_size(classify::xla_workgroups(&details));
                }
                b"memcpy_details" => {
                    slice.bytes = plane
                        .text(stat)
                        .and_then(|stat| classify::xla_copy_bytes(&text(stat)));
                }
                _ => {}
            }
            if self.builder.keeps_attributes() {
                plane.put(stat, &mut attributes);
            }
        }
        slice.kind = match kind {
            Some(Kind::Host) if event.duration_ps == 0 => Kind::Instant,
            Some(kind) => kind,
            None => classify::xla_work(&name, slice.bytes.is_some()),
        };
        self.builder.event(&Slice {
            attributes: &attributes,
            ..slice
        });
        Ok(())
    }
}

impl Stat {
    fn count(&self) -> Option<u64> {
        self.unsigned.or_else(|| u64::try_from(self.signed?).ok())
    }
}

impl Plane {
    fn key(&self, stat: &Stat) -> &[u8] {
        self.stat_metadata
            .get(&stat.metadata_id)
            .map_or(&[], |metadata| &metadata.name)
    }

    fn text<'a>(&'a self, stat: &'a Stat) -> Option<&'a Bytes> {
        let referenced = || Some(&self.stat_metadata.get(&(stat.reference? as i64))?.name);
        stat.text.as_ref().or_else(referenced)
    }

    /// Appends a stat to the members of a JSON object, unless its value is binary.
    fn put(&self, stat: &Stat, members: &mut Vec<u8>) {
        let key = text(self.key(stat));
        if let Some(value) = stat
            .unsigned
            .map(i128::from)
            .or(stat.signed.map(i128::from))
        {
            put_member(members, &key, &value);
        } else if let Some(value) = self.text(stat) {
            put_member(members, &key, &text(value));
        } else if let Some(value) = stat.float {
            put_key(members, &key);
            put_float(members, value);
        }
    }
}

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

fn shown<'a>(display_name: &'a [u8], name: &'a [u8]) -> std::borrow::Cow<'a, str> {
    let name = if display_name.is_empty() {
        name
    } else {
        display_name
    };
    text(&name[..name.len().min(MAX_NAME_BYTES)])
}
