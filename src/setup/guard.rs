//! The guard that ends a pipeline.

use crate::{ErrorKind, Handle, Result, Stats};

/// Keeps a built layer's pipeline running. Dropping it shuts the pipeline down.
///
/// If it is never dropped, as after `process::exit`, the pipeline is shut down at exit.
#[derive(Debug)]
#[must_use = "dropping the guard stops the export"]
pub struct Guard {
    handle: Handle,
    shut_down: bool,
}

impl Guard {
    pub(super) fn new(handle: Handle) -> Self {
        Self {
            handle,
            shut_down: false,
        }
    }

    /// A handle to the pipeline, which can outlive the guard.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// See [`Handle::stats`].
    pub fn stats(&self) -> Stats {
        self.handle.stats()
    }

    /// See [`Handle::flush`].
    ///
    /// # Errors
    ///
    /// If spans were lost since the last flush, or the destination did not answer in time.
    pub fn flush(&self) -> Result<()> {
        self.handle.flush()
    }

    /// Exports the spans that are still open, marked `tenzr.unfinished`, delivers everything and
    /// stops. It waits at most 5 s for a collector that hangs, and 1 s for one that is not there.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Lost`] if any span was lost in the pipeline's life, with the counts by reason
    /// and the last error. [`ErrorKind::Io`] if a trace file could not be finished.
    pub fn shutdown(mut self) -> Result<()> {
        self.shut_down = true;
        self.handle.shutdown()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.shut_down {
            return;
        }
        // Losses have their line at exit. Any other error would go unheard.
        if let Err(error) = self.handle.shutdown()
            && error.kind() != ErrorKind::Lost
        {
            self.handle.diagnostics().say(&error.to_string());
        }
        // As after `let (layer, _) = …`, or a set-up function that keeps the guard to itself.
        if self.handle.stats().made() == 0 {
            self.handle.watch_for_late_spans(
                "no span is being exported, because the guard was dropped; keep it until the \
                 program ends",
            );
        }
    }
}
