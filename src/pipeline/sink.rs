//! What plugs into a pipeline: sinks at its end, and sources that hold records back.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use super::accounts::{Account, Accounts, Budget};
use super::diagnostics::Diagnostics;
use crate::Result;
use crate::record::{Batch, Metric};

/// Completes when a sink's work in the background is done.
pub(crate) type Settled = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Where records go. Every call is made on the worker, inside its tokio runtime.
pub(crate) trait Sink: Send {
    /// Takes records. An exporter leaves out the spans whose `export` is false.
    fn write(&mut self, batch: &Batch);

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

    /// Called after `flush`, for a sink that finishes in the background.
    fn settled(&mut self) -> Option<Settled> {
        None
    }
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
pub(crate) trait Source: Send + Sync {
    /// Emits what can be had by the deadline. It runs on the thread that flushes or shuts down.
    fn flush(&self, deadline: Instant);
}

/// Something that the worker asks for metrics at each interval, and at a flush.
pub(crate) trait MetricSource: Send + Sync {
    fn collect(&self, metrics: &mut Vec<Metric>);
}

/// Stands in for the queue, so that a sink can be tested by itself.
#[cfg(test)]
impl SinkContext {
    pub fn for_test() -> Self {
        Self {
            accounts: Arc::default(),
            budget: Arc::new(Budget::new(
                super::settings::Settings::default().max_queue_bytes,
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
