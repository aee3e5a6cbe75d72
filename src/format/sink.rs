//! Streams every record to a Chrome trace file.

use std::path::{Path, PathBuf};

use super::TraceFile;
use crate::pipeline::{Blocking, Diagnostics, Sink};
use crate::record::Batch;
use crate::{Error, ErrorKind, Result};

/// The cause under which files and captures report what [`Sink::missed`] tells them.
pub(crate) const QUEUE_FULL: &str = "queue full";

pub(crate) struct FileSink {
    /// `None` until a pipe is opened, and once it is finished.
    file: Option<TraceFile>,
    /// Opening a pipe waits for its reader, so that is left to the sink's thread.
    unopened_pipe: Option<PathBuf>,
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
        let path = Path::new(&path);
        let (file, unopened_pipe) = match is_pipe(path) {
            true => (None, Some(std::path::absolute(path).unwrap_or(path.into()))),
            false => (Some(TraceFile::create(path)?), None),
        };
        Ok(Self {
            file,
            unopened_pipe,
            diagnostics,
            missed: 0,
            failure: None,
            unwritten: 0,
        })
    }

    /// Writes through at once. A crash then costs only what is still queued, and after a failure
    /// the count of what the file lacks is exact.
    fn put(&mut self, records: u64, add: impl FnOnce(&mut TraceFile) -> Result<()>) {
        let write = || {
            if let Some(path) = self.unopened_pipe.take() {
                self.file = Some(TraceFile::create(&path)?);
            }
            let file = self.file.as_mut();
            file.map_or(Ok(()), |file| add(file).and_then(|()| file.flush()))
        };
        if self.failure.is_none()
            && let Err(error) = write()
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

fn is_pipe(path: &Path) -> bool {
    #[cfg(unix)]
    let is_pipe = |kind| std::os::unix::fs::FileTypeExt::is_fifo(&kind);
    #[cfg(not(unix))]
    let is_pipe = |_| false;
    path.metadata()
        .is_ok_and(|found| is_pipe(found.file_type()))
}

impl Sink for FileSink {
    fn blocking(&self) -> Option<Blocking> {
        Some(Blocking {
            name: "the trace file",
            account: None,
        })
    }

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
            let lacking = format!("{} records are not in the file", self.unwritten);
            return Err(error.clone().context(lacking));
        }
        self.file
            .take_if(|_| last)
            .map_or(Ok(()), TraceFile::finish)
    }
}
