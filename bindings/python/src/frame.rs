//! A range that a thread or a task has entered, and the chain of those around it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use tenzr::__internal::lock;
use tenzr::marker::{self, Parent, RangeId};

use crate::pipeline::Pipeline;

/// A range that was entered, linked to the one that was current before it.
pub struct Frame {
    pub pipeline: &'static Pipeline,
    pub id: RangeId,
    /// Outlives the range, for the tasks that do.
    pub parent: Option<Parent>,
    /// Cut when the range ends, or tasks that each start the next would keep all that went before.
    pub outer: Mutex<Option<Arc<Frame>>>,
    pub pushed: Option<Pushed>,
    pub standing: Standing,
    pub is_open: AtomicBool,
    /// It ended without being taken off its chain, and is passed over.
    pub is_stale: AtomicBool,
}

/// How a range stands to OpenTelemetry's context.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It was made the current span.
    Attached,
    /// The SDK does not see it. It began while the span with this id was current, if any was.
    Hidden(Option<u64>),
}

/// Marks a frame as one of `range_push`.
#[derive(Clone, Copy)]
pub struct Pushed {
    pub thread: u64,
    pub level: i64,
}

impl Frame {
    /// The next frame that is not stale. Those in between are unlinked.
    pub fn live_outer(&self) -> Option<Arc<Frame>> {
        let mut outer = lock(&self.outer);
        *outer = first_live(outer.take());
        outer.clone()
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }

    /// Acts on the range, unless it has ended, or was open across a fork and so is the parent's.
    pub fn change(&self, change: impl FnOnce(RangeId)) {
        if self.is_open.load(Relaxed) && self.pipeline.is_ours() {
            self.pipeline.run(|| change(self.id));
        }
    }

    /// Ends the range and leaves the variables alone.
    pub fn abandon(&self) {
        self.end();
        self.is_stale.store(true, Relaxed);
    }

    pub fn end(&self) {
        self.change(|id| _ = marker::range_stop(id));
        self.is_open.store(false, Relaxed);
    }
}

pub fn first_live(mut frame: Option<Arc<Frame>>) -> Option<Arc<Frame>> {
    while let Some(stale) = frame.take_if(|frame| frame.is_stale()) {
        frame = lock(&stale.outer).clone();
    }
    frame
}

/// Unlinks in a loop, since a chain of pushes without pops can be deeper than the stack.
impl Drop for Frame {
    fn drop(&mut self) {
        let mut next = lock(&self.outer).take();
        while let Some(frame) = next.and_then(Arc::into_inner) {
            next = lock(&frame.outer).take();
        }
    }
}

/// A frame, as a context variable holds it.
#[pyclass(frozen, name = "_Range", module = "tenzr_profiler")]
pub struct Range(pub Arc<Frame>);

#[pymethods]
impl Range {
    /// The trace id, the span id and the W3C flags.
    fn ids(&self) -> (u128, u64, u8) {
        self.0
            .parent
            .as_ref()
            .map(tenzr::__internal::ids)
            .unwrap_or_default()
    }

    fn is_stale(&self) -> bool {
        self.0.is_stale()
    }
}
