//! What plugs into a pipeline: sinks at its end, and sources that hold records back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use super::accounts::{Account, Accounts, Budget};
use crate::Result;
use crate::record::{Batch, Metric};
use crate::sys::diagnostics::Diagnostics;

/// Completes when a sink's work in the background is done.
pub(crate) type Outcome = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// Describes a sink whose calls can block.
pub(crate) struct Blocking {
    /// What it writes to, as a message would name that.
    pub name: &'static str,
    /// Its account, if it is an exporter.
    pub account: Option<Account>,
}

/// Where records go. Every call is made on the worker, inside its tokio runtime, and must not block.
pub(crate) trait Sink: Send {
    /// A sink that answers gets a thread of its own instead, with no runtime and no metrics.
    fn blocking(&self) -> Option<Blocking> {
        None
    }

    /// Takes records. An exporter leaves out the spans whose `export` is false.
    fn write(&mut self, batch: &Batch);

    /// The error for which the last [`write`](Self::write) was not kept, for a sink with no account.
    fn failure(&self) -> Option<&crate::Error> {
        None
    }

    /// This many records never reached the sinks, because the queue was full.
    fn missed(&mut self, _records: u64) {}

    fn metrics(&mut self, _metrics: &[Metric]) {}

    /// The schedule delay has passed since a record arrived: pass on what is buffered. Returns
    /// true to be called again after the next delay even if nothing more arrives.
    fn tick(&mut self, _now: Instant) -> bool {
        false
    }

    /// Passes on everything written so far. With `last`, no call will follow. An error reaches
    /// whoever asked for the flush.
    fn flush(&mut self, _last: bool) -> Result<()> {
        Ok(())
    }

    /// Called after `flush`, for a sink that finishes in the background. Its error reaches whoever
    /// asked for the flush.
    fn outcome(&mut self) -> Option<Outcome> {
        None
    }
}

/// A panic in one sink must not stop the others. Its spans stay pending, and shutdown counts them.
pub(super) fn guarded<T>(diagnostics: &Diagnostics, call: impl FnOnce() -> T) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(call)).ok();
    if result.is_none() {
        diagnostics.warn("sink panicked", || {
            "a sink panicked; this is a bug in tenzr".into()
        });
    }
    result
}

/// What the sinks that a pipeline starts with are built from.
pub(crate) struct SinkContext {
    pub(super) accounts: Arc<Accounts>,
    pub budget: Arc<Budget>,
    pub diagnostics: Diagnostics,
}

impl SinkContext {
    /// Makes the caller an exporter, which has to settle every exported span that it is given.
    pub fn open_account(&self) -> Account {
        self.accounts.open()
    }
}

/// A producer that holds records back, such as a GPU front end waiting for its timestamps.
pub(crate) trait Flushable: Send + Sync {
    /// Emits what can be had by the deadline. It runs on the thread that flushes or shuts down.
    fn flush(&self, deadline: Instant, polling: Polling);

    /// The process is ending. As `flush`, and then it counts what is left as lost.
    fn finish(&self, deadline: Instant, polling: Polling);

    /// Whether it is turning results into records now, and so is not stuck.
    fn is_exporting(&self) -> bool {
        false
    }

    /// How many submissions it has neither read nor counted as lost.
    fn unread_submissions(&self) -> usize {
        0
    }
}

/// Whether a device may be polled. A poll runs the program's callbacks, so only a call that the program
/// makes for that purpose, or an orderly exit, allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Polling {
    Allowed,
    Never,
}

/// A producer that the worker visits. No call may wait.
pub(crate) trait WorkerSource: Send + Sync {
    /// Called at each tick, and with `all` before each flush. It emits the records that it has kept
    /// back and that are due. Returns whether it still has any.
    fn release_records(&self, _all: bool) -> bool {
        false
    }

    /// Called at each interval and at each flush, while metrics are on.
    fn collect_metrics(&self, _metrics: &mut Vec<Metric>) {}
}

/// Stands in for the queue, so that a sink can be tested by itself.
#[cfg(test)]
impl SinkContext {
    pub fn for_test() -> Self {
        Self {
            accounts: Arc::default(),
            budget: Arc::new(Budget::new(
                crate::settings::Settings::default().max_queue_bytes,
            )),
            diagnostics: Diagnostics::new(Some(Arc::new(|_| {}))),
        }
    }

    pub fn enter(&self, spans: u64) {
        self.accounts.enter(spans, None);
    }

    pub fn stats(&self) -> super::stats::Stats {
        self.accounts.stats()
    }
}
