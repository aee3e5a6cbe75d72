//! The process's list of pipelines: starting one, and keeping the list whole across a fork.

use std::sync::Arc;

use super::handle::Handle;
use super::queue::Queue;
use super::sink::{Sink, SinkContext};
use super::stats::Stats;
use super::worker::Worker;
use crate::Result;
use crate::settings::Settings;
use crate::spans::OpenSpans;
use crate::sys::diagnostics::Diagnostics;
use crate::sys::sync::QuickLock;

static PIPELINES: QuickLock<Vec<Handle>> = QuickLock::new(Vec::new());

impl Handle {
    /// Starts a pipeline and its worker, with the exporters that `sinks` builds.
    pub(crate) fn start(
        mut settings: Settings,
        diagnostics: Diagnostics,
        sinks: impl FnOnce(&SinkContext) -> Vec<Box<dyn Sink>>,
    ) -> Result<Self> {
        #[cfg(unix)]
        fork::install();
        // Fixes the clock's epoch on this thread, before there is a second one to race with a fork.
        crate::sys::clock::now_ns();
        let queue = Arc::new(Queue::new(settings.max_queue_bytes));
        let context = SinkContext {
            accounts: queue.accounts.clone(),
            budget: queue.budget.clone(),
            diagnostics: diagnostics.clone(),
        };
        let sinks = sinks(&context);
        // Captures and trace files get every trace, so only an exporter needs a tail.
        settings.has_exporter = queue.accounts.has_exporter();
        settings.keep = settings.keep.filter(|_| settings.has_exporter);
        let handle = Self::new(settings, queue.clone(), diagnostics);
        let shared = Arc::downgrade(&handle.0);
        let read_open = move |read: &mut dyn FnMut(&OpenSpans)| {
            if let Some(shared) = shared.upgrade() {
                read(&shared.spans);
            }
        };
        if !cfg!(browser) {
            let settings = handle.settings();
            Worker::spawn(queue, settings, context, sinks, Box::new(read_open))?;
        }
        register(&handle);
        Ok(handle)
    }
}

fn register(handle: &Handle) {
    // A pipeline stays listed while it may still lose spans, or has losses to report at exit.
    let is_done = |it: &Handle| {
        let unreachable = Arc::strong_count(&it.0) <= 2;
        let all_delivered = |stats: Stats| stats.delivered() == stats.made();
        unreachable && it.has_stopped() && all_delivered(it.stats())
    };
    let done: Vec<_> = pipelines().into_iter().filter(is_done).collect();
    let mut pipelines = PIPELINES.lock();
    pipelines.retain(|pipeline| done.iter().all(|done| done.id() != pipeline.id()));
    pipelines.push(handle.clone());
}

/// The pipelines that this process started.
pub(super) fn pipelines() -> Vec<Handle> {
    let pipelines = PIPELINES.lock();
    pipelines
        .iter()
        .filter(|pipeline| !pipeline.is_orphaned())
        .cloned()
        .collect()
}

/// The newest pipeline that `matches`.
pub(super) fn find(matches: impl Fn(&Handle) -> bool) -> Option<Handle> {
    PIPELINES
        .lock()
        .iter()
        .rev()
        .find(|pipeline| matches(pipeline))
        .cloned()
}

/// The list is held locked across a fork, so that the child finds it whole and free.
#[cfg(unix)]
mod fork {
    use super::*;

    pub fn install() {
        static INSTALL: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handlers are `extern "C"` functions of no arguments that do not unwind.
        INSTALL.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }

    extern "C" fn before() {
        std::mem::forget(PIPELINES.lock());
    }

    extern "C" fn in_parent() {
        // SAFETY: this thread took the lock in `before`, and forgot the guard.
        unsafe { PIPELINES.force_unlock() };
    }

    extern "C" fn in_child() {
        crate::record::reseed();
        in_parent();
    }
}
