//! What the subcommands share: reading a trace with a progress bar, and printing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tenzr::__internal::open_through;
use tenzr::format::{Trace, TraceReader};

use crate::Result;

/// A file smaller than this is read before a bar could be seen.
const PROGRESS_FROM_BYTES: u64 = 2 << 20;

#[derive(clap::Args)]
pub struct ReadOptions {
    /// Refuse input that unpacks to more than this [default: 16384, and packed data that grows 500-fold]
    #[arg(long, value_name = "MIB")]
    max_unpacked_mib: Option<u64>,
    /// Keep only these steps, by the numbers in their names or else counted from 0
    #[arg(long, value_name = "N[-M]", value_parser = step_range)]
    steps: Option<RangeInclusive<u64>>,
    /// Leave out what comes before this time, such as 2s or 150ms, counted from the trace's start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Duration>,
    /// Leave out what comes after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Duration>,
    /// The span that is one step [default: ProfilerStep, step, frame and the like]
    #[arg(long, value_name = "NAME")]
    step_name: Option<String>,
    /// Count kernels with this in their name as collectives too; may be repeated
    #[arg(long, value_name = "TEXT")]
    collective: Vec<String>,
}

fn step_range(text: &str) -> std::result::Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() {
        Ok(u64::MAX)
    } else {
        last.parse()
    };
    match (first.parse(), last) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give a step such as 5, or a range such as 5-8 or 5-".into()),
    }
}

pub fn parse_time(text: &str) -> std::result::Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "give a number and a unit, such as 250ms, 1.5s or 2m".into())
}

impl ReadOptions {
    pub fn reader(&self) -> TraceReader {
        let mut reader = self
            .collective
            .iter()
            .fold(TraceReader::new(), TraceReader::collective);
        if let Some(mib) = self.max_unpacked_mib {
            reader = reader.max_unpacked_bytes(mib.saturating_mul(1 << 20));
        }
        if let Some(name) = &self.step_name {
            reader = reader.step_name(name);
        }
        if self.from.is_some() || self.to.is_some() {
            reader = reader.window(self.from.unwrap_or_default()..self.to.unwrap_or(Duration::MAX));
        }
        match &self.steps {
            Some(steps) => reader.steps(steps.clone()),
            None => reader,
        }
    }

    /// Reads the trace at `path`. `with_attributes` is for subcommands that pass them on.
    pub fn read(&self, path: &Path, with_attributes: bool) -> Result<Trace> {
        let reader = self.reader().attributes(with_attributes);
        let spinner = || progress(None, "reading {spinner} {bytes}");
        if is_standard(path) {
            let read = reader.read(spinner().wrap_read(io::stdin().lock()));
            return Ok(read.map_err(|error| format!("{}: {error}", name_of(path)))?);
        }
        let with_bar = |file: File, length| -> Box<dyn Read> {
            let template = "reading {wide_bar} {bytes}/{total_bytes}, {eta} left";
            match length {
                Some(..PROGRESS_FROM_BYTES) => Box::new(file),
                Some(_) => Box::new(progress(length, template).wrap_read(file)),
                None => Box::new(spinner().wrap_read(file)),
            }
        };
        Ok(open_through(&reader, path, with_bar)?)
    }
}

/// A bar that clears itself when dropped, and is drawn only if standard error is a terminal.
pub fn progress(length: Option<u64>, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Whether an output's name asks for an HTML page.
#[cfg(target_os = "linux")]
pub fn is_page(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ending.eq_ignore_ascii_case("html") || ending.eq_ignore_ascii_case("htm")
}

/// For an output that is written only after a long wait.
#[cfg(target_os = "linux")]
pub fn check_writable(path: &Path) -> Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let tried = match path.metadata() {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(()),
        Err(_) => tempfile::tempfile_in(folder.unwrap_or(Path::new("."))).map(drop),
    };
    Ok(tried.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

fn name_of(path: &Path) -> String {
    if is_standard(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// What to call a trace in a page or a backend: its file name, without the folders.
pub fn title_of(path: &Path) -> String {
    name_of(path.file_name().map_or(path, Path::new))
}

pub fn say_warnings(path: &Path, trace: &Trace) {
    for warning in trace.warnings() {
        say(&format!("warning: {}: {warning}", name_of(path)));
    }
}

/// Writes a line to standard error, with nothing in it that a terminal would act on.
pub fn say(message: &str) {
    let plain = |c: char| {
        if "\\'\"".contains(c) {
            c.to_string()
        } else {
            c.escape_debug().to_string()
        }
    };
    let _ = writeln!(
        io::stderr(),
        "tenzr: {}",
        message.chars().map(plain).collect::<String>()
    );
}

/// Standard output, for which it is no failure if a reader such as `head` has had enough.
pub struct Stdout;

impl Stdout {
    pub fn print(text: &str) -> Result<()> {
        let written = writeln!(Self, "{}", text.trim_end()).and_then(|()| Self.flush());
        Ok(written.map_err(|error| format!("cannot write to standard output: {error}"))?)
    }
}

fn unless_closed<T>(result: io::Result<T>, closed: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(closed),
        other => other,
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}
