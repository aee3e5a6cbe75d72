//! Streams every record to a Chrome trace file.

use std::path::Path;

use super::TraceFile;
use crate::pipeline::{Diagnostics, Sink};
use crate::record::Batch;
use crate::{Error, ErrorKind, Result};

/// The cause under which files and captures report what [`Sink::missed`] tells them.
pub(crate) const QUEUE_FULL: &str = "queue full";

pub(crate) struct FileSink {
    /// `None` once it is finished.
    file: Option<TraceFile>,
    diagnostics: Diagnostics,
    missed: u64,
    /// The first error. Nothing is written after it.
    failure: Option<Error>,
    unwritten: u64,
}

impl FileSink {
    /// `{pid}` in the path stands for the process id, since child processes inherit the setting.
    pub fn create(path: &str, diagnostics: Diagnostics) -> Result<Self> {
        if path.contains(char::REPLACEMENT_CHARACTER) {
            // Settings are held as text, so this is no longer the path that was given.
            return Err(Error::new(ErrorKind::Config, "the path is not UTF-8"));
        }
        let path = path.replace("{pid}", &std::process::id().to_string());
        Ok(Self {
            file: Some(TraceFile::create(Path::new(&path))?),
            diagnostics,
            missed: 0,
            failure: None,
            unwritten: 0,
        })
    }

    /// Writes through at once. A crash then costs only what is still queued, and after a failure
    /// the count of what the file lacks is exact.
    fn put(&mut self, records: u64, add: impl FnOnce(&mut TraceFile) -> Result<()>) {
        if let (Some(file), None) = (&mut self.file, &self.failure)
            && let Err(error) = add(file).and_then(|()| file.flush())
        {
            let message = format!("{error}; the trace file ends here");
            self.diagnostics.say(&message);
            self.failure = Some(error);
        }
        if self.failure.is_some() {
            self.unwritten += records;
        }
    }
}

impl Sink for FileSink {
    fn write(&mut self, batch: &Batch) {
        self.put(batch.len() as u64, |file| file.batch(batch));
    }

    fn missed(&mut self, records: u64) {
        self.missed += records;
        let lost = [(QUEUE_FULL.into(), self.missed)];
        self.put(records, |file| {
            file.set_lost(&lost);
            Ok(())
        });
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        if let Some(error) = &self.failure {
            let message = format!("{} records are not in the file: {error}", self.unwritten);
            return Err(Error::new(ErrorKind::Io, message));
        }
        self.file
            .take_if(|_| last)
            .map_or(Ok(()), TraceFile::finish)
    }
}
