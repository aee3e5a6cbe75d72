//! A capture that ends in a file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Capture;
use super::memory::Memory;
use crate::pipeline::{self, Polling, Sink, SinkId};
use crate::record::Batch;
use crate::sys::diagnostics::Diagnostics;
use crate::sys::file::replace_file;
use crate::{Handle, Result};

/// Captures for as long as it lives, and writes a Chrome trace file when it is dropped, even by a
/// panic, or when the process exits first. The capture then remains the last one, for
/// [`analyze_trace`](super::analyze_trace).
///
/// ```no_run
/// let session = tenzr::profiler::TraceSession::start("step.trace.json")?;
/// tracing::info_span!("step").in_scope(|| { /* … */ });
/// session.finish()?; // dropping it writes the file too, but can only print an error
/// # Ok::<(), tenzr::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping the session ends the capture"]
pub struct TraceSession {
    handle: Handle,
    /// `None` once the file has been attempted.
    capture: Option<(Arc<Capture>, SinkId)>,
    path: PathBuf,
}

impl TraceSession {
    /// Starts a capture for the file at `path`. An earlier file there stays until the new one is
    /// whole, and for good if nothing is captured.
    ///
    /// # Errors
    ///
    /// As for [`start`](super::start), or [`ErrorKind::Io`](crate::ErrorKind::Io) if `path` cannot
    /// be written, which is better known before the run than after it.
    pub fn start(path: impl AsRef<Path>) -> Result<Self> {
        let (handle, path) = (Handle::require()?, path.as_ref());
        // The program may change its directory before the session ends.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        check_writable(&path)?;
        let capture = Capture::start(&handle)?;
        let at_shutdown = handle.attach(Box::new(WriteAtShutdown {
            memory: capture.memory.clone(),
            path: path.clone(),
            diagnostics: handle.diagnostics(),
            is_shutting_down: false,
        }));
        Ok(Self {
            capture: Some((capture, at_shutdown)),
            handle,
            path,
        })
    }

    /// Stops the capture and writes the file.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Io`](crate::ErrorKind::Io) if it cannot be written in full. The capture is kept,
    /// so [`export_chrome_trace`](super::export_chrome_trace) can try another place.
    pub fn finish(mut self) -> Result<()> {
        self.write(Polling::Allowed)
    }

    fn write(&mut self, polling: Polling) -> Result<()> {
        // The copy that a forked child inherits must leave the parent's file alone.
        let capture = self.capture.take().filter(|_| !self.handle.is_orphaned());
        let Some((capture, at_shutdown)) = capture else {
            return Ok(());
        };
        let written = capture.finish(&self.handle, &self.path, polling);
        written.and(self.handle.detach(at_shutdown, Polling::Never))
    }
}

/// Writes the file of a session that is still there when its layer ends, since `process::exit` drops
/// nothing. A session that ends first detaches this sink, which then writes nothing.
struct WriteAtShutdown {
    memory: Arc<Memory>,
    path: PathBuf,
    diagnostics: Diagnostics,
    is_shutting_down: bool,
}

impl Sink for WriteAtShutdown {
    fn write(&mut self, _: &Batch) {}

    fn flush(&mut self, last: bool) -> Result<()> {
        self.is_shutting_down = last;
        Ok(())
    }

    fn outcome(&mut self) -> Option<pipeline::Outcome> {
        if !self.is_shutting_down {
            return None;
        }
        let memory = self.memory.clone();
        let path = self.path.clone();
        let diagnostics = self.diagnostics.clone();
        let writing = tokio::task::spawn_blocking(move || {
            if let Err(error) = memory.export(&path, &diagnostics) {
                diagnostics.say(&error.to_string());
            }
        });
        Some(Box::pin(async {
            drop(writing.await);
            Ok(())
        }))
    }
}

impl Drop for TraceSession {
    fn drop(&mut self) {
        if let Err(error) = self.write(Polling::Never) {
            self.handle.say(error.to_string());
        }
    }
}

/// Takes every step of writing `path` up to its first byte, and undoes them.
fn check_writable(path: &Path) -> Result<()> {
    // To open and close a pipe would tell its reader that the trace has ended.
    if path
        .metadata()
        .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
    {
        return Ok(());
    }
    let mut is_open = false;
    let attempt = replace_file(path, |_| {
        is_open = true;
        Err(io::ErrorKind::Interrupted.into())
    });
    if is_open { Ok(()) } else { attempt }
}
