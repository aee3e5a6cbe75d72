//! Streams every record to a Chrome trace file.

use std::path::{Path, PathBuf};

use super::TraceFile;
use super::write::Obstacle;
use crate::pipeline::{Blocking, Sink};
use crate::record::{Batch, Note};
use crate::sys::diagnostics::Diagnostics;
use crate::sys::env::Var;
use crate::sys::file::{left_as_it_was, regular_file};
use crate::sys::run::Run;
use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "TENZR_TRACE_FILE";
/// The cause under which files and captures report what [`Sink::missed`] tells them.
pub(crate) const QUEUE_FULL: &str = "queue full";
const CANNOT_GROW: &str = "the file could not grow";

pub(crate) struct FileSink {
    /// `None` until a pipe is opened, and once it is finished.
    file: Option<TraceFile>,
    /// Opening a pipe waits for its reader, so that is left to the sink's thread.
    unopened_pipe: Option<PathBuf>,
    diagnostics: Diagnostics,
    /// Records that never came here.
    missed: u64,
    /// The first error. No record is written after it.
    failure: Option<Error>,
    /// Records that came with that error or after it.
    unwritten: u64,
}

impl FileSink {
    /// The path for a child process, whose parent may be gone or may not have taken `path` yet.
    pub fn path_for_child(path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default().display();
        if path.to_string_lossy().contains("{pid}") || matches!(regular_file(path), Ok(None)) {
            return path.to_owned();
        }
        path.with_file_name(format!("{{pid}}.{name}"))
    }

    /// `{pid}` in the path stands for the process id. If the name is taken, `PID.name` is written.
    pub fn create(path: &str, diagnostics: Diagnostics) -> Result<Self> {
        if path.contains(char::REPLACEMENT_CHARACTER) {
            // Settings are held as text, so this is no longer the path that was given.
            return Err(Error::new(ErrorKind::Config, "the path is not UTF-8"));
        }
        let is_from_environment =
            Var::from_environment(VARIABLE).is_some_and(|it| it.value == path);
        let path = PathBuf::from(path.replace("{pid}", &std::process::id().to_string()));
        let mut sink = Self {
            file: None,
            unopened_pipe: None,
            diagnostics,
            missed: 0,
            failure: None,
            unwritten: 0,
        };
        if is_pipe(&path) {
            sink.unopened_pipe = Some(std::path::absolute(&path).unwrap_or(path));
            return Ok(sink);
        }
        let run = if is_from_environment {
            Run::with_variable(VARIABLE)
        } else {
            None
        };
        let is_child = run.as_ref().is_some_and(Run::is_inherited);
        let file = TraceFile::create(&path, run)?;
        // Workers beside their parent or each other expect files of their own. In any other case,
        // the user may open the name that they gave and take it for this process's trace.
        if let Some(obstacle) = file.obstacle()
            && !(is_child && obstacle == Obstacle::BeingWritten)
        {
            sink.diagnostics.say(&format!(
                "{} holds the trace of another process, so this one writes {}",
                path.display(),
                file.path().display()
            ));
        }
        sink.file = Some(file);
        Ok(sink)
    }

    pub fn path(&self) -> Option<PathBuf> {
        let of_file = self.file.as_ref().map(|file| file.path().to_owned());
        of_file.or_else(|| self.unopened_pipe.clone())
    }

    /// Writes through at once. A crash then costs only what is still queued, and after a failure
    /// the count of what the file lacks is exact.
    fn put(&mut self, records: u64, add: impl FnOnce(&mut TraceFile) -> Result<()>) {
        let write = || {
            if let Some(path) = self.unopened_pipe.take() {
                self.file = Some(TraceFile::create(&path, None)?);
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
            if let Some(file) = &mut self.file {
                file.set_lost(&[
                    (QUEUE_FULL.into(), self.missed),
                    (CANNOT_GROW.into(), self.unwritten),
                ]);
            }
        }
    }

    fn finish(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else {
            return Ok(());
        };
        if file.is_untouched() && self.failure.is_none() {
            self.diagnostics.say(&left_as_it_was(file.path()));
        }
        file.finish()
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
        let names = batch
            .notes()
            .iter()
            .filter(|note| matches!(note, Note::Name(..)));
        self.put((batch.len() - names.count()) as u64, |file| {
            file.batch(batch)
        });
    }

    fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn missed(&mut self, records: u64) {
        self.missed += records;
        let lost = [(QUEUE_FULL.into(), self.missed)];
        self.put(0, |file| {
            file.set_lost(&lost);
            Ok(())
        });
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        let finished = if last { self.finish() } else { Ok(()) };
        let Some(error) = &self.failure else {
            return finished;
        };
        let lacking = self.missed + self.unwritten;
        Err(error
            .clone()
            .context(format!("{lacking} records are not in the file")))
    }
}
