//! Open scopes: an event when one opens, and another when it is dropped.

use std::fmt;
use std::sync::Arc;

use super::Stream;
use super::collector::{Collector, Tree};
use super::timeline::Entry;
use crate::Value;
use crate::gpu::nesting::Nesting;
use crate::gpu::{self, Direction, Dispatches, Timing, Work};
use crate::record::keys::gpu as keys;
use crate::record::{SpanContext, SpanId};
use crate::sys::clock::now_ns;
use crate::sys::thread;

/// Times what is put on a stream from now until it is dropped. Made by
/// [`CudaTracer::scope`](super::CudaTracer::scope).
///
/// Its span, and those of the scopes inside it, are made once the device has passed the end of the
/// outermost one.
#[must_use = "a scope ends when it is dropped"]
pub struct Scope<'a> {
    collector: &'a Arc<Collector>,
    state: State<'a>,
    /// The `tracing` span that it is under, if it is recorded.
    span_id: SpanId,
}

enum State<'a> {
    /// Not to be recorded, nor is anything inside it.
    Off,
    /// Counted as lost, as is all inside it.
    Refused,
    Root(Tree),
    Inner(&'a mut Tree, usize),
}

impl<'a> Scope<'a> {
    pub(super) fn root(collector: &'a Arc<Collector>, label: &str, stream: Stream) -> Self {
        let Some((handle, context)) = collector.engine.origin() else {
            return Self::unrecorded(collector, State::Off);
        };
        if !collector.admit() {
            return Self::unrecorded(collector, State::Refused);
        }
        let span_id = context.span_id;
        let mut tree = Tree {
            handle,
            stream,
            entries: Vec::new(),
        };
        open(collector, &mut tree, label, None, Some(context));
        Self {
            collector,
            state: State::Root(tree),
            span_id,
        }
    }

    fn unrecorded(collector: &'a Arc<Collector>, state: State<'a>) -> Self {
        Self {
            collector,
            state,
            span_id: SpanId::NONE,
        }
    }

    /// Opens a scope inside this one, on the same stream.
    ///
    /// Its span is a child of this one's, unless another `tracing` span has become current since
    /// this one was opened. Then it is a child of that span.
    pub fn scope(&mut self, label: impl AsRef<str>) -> Scope<'_> {
        let (collector, outer_span) = (self.collector, self.span_id);
        if collector.is_inherited() {
            return Scope::unrecorded(collector, State::Off);
        }
        if matches!(self.state, State::Refused) {
            let why = "the CUDA scope around them was lost";
            collector.engine.refuse_scope(why);
            return Scope::unrecorded(collector, State::Refused);
        }
        let Some((tree, outer)) = self.place() else {
            return Scope::unrecorded(collector, State::Off);
        };
        let (span_id, context) = match Nesting::of_new_scope(tree.handle.spans(), outer_span) {
            Nesting::Skipped => return Scope::unrecorded(collector, State::Off),
            Nesting::UnderOuterScope => (outer_span, None),
            Nesting::UnderSpan(span) => (span.span_id, Some(span)),
        };
        if !collector.admit() {
            return Scope::unrecorded(collector, State::Refused);
        }
        let index = open(collector, tree, label.as_ref(), Some(outer), context);
        Scope {
            collector,
            state: State::Inner(tree, index),
            span_id,
        }
    }

    /// Puts an attribute on this scope's span. It cannot replace one that tenzr sets.
    pub fn set_attribute<'v>(&mut self, key: &str, value: impl Into<Value<'v>>) {
        if let Some(work) = self.work() {
            work.attributes
                .get_or_insert_default()
                .set(key, value.into().borrowed());
        }
    }

    /// Sets `gpu.workgroup_count` from a launch's grid, and `gpu.workgroup_size` from its block.
    pub fn set_launch(&mut self, grid: [u32; 3], [x, y, z]: [u32; 3]) {
        if let Some(work) = self.work() {
            work.dispatches = Dispatches::one(Some(grid));
            self.set_attribute(keys::WORKGROUP_SIZE, format!("{x}x{y}x{z}"));
        }
    }

    /// Sets `gpu.elements`: how many items the scope works on.
    pub fn set_elements(&mut self, elements: u64) {
        self.set_attribute(keys::ELEMENTS, elements);
    }

    /// Makes this scope a `gpu_transfer:` span, for a copy that another library puts on the stream.
    pub fn set_transfer(&mut self, direction: Direction, bytes: u64) {
        if let Some(work) = self.work() {
            work.set_transfer(direction, bytes);
        }
    }

    /// The work never reached the stream, so there is nothing to time.
    pub(super) fn cancel(mut self) {
        if let Some(entry) = self.entry() {
            entry.start = None;
            entry.scope.timing = Timing::Untimed;
        }
    }

    fn place(&mut self) -> Option<(&mut Tree, usize)> {
        match &mut self.state {
            State::Off | State::Refused => None,
            State::Root(tree) => Some((tree, 0)),
            State::Inner(tree, index) => Some((tree, *index)),
        }
    }

    fn entry(&mut self) -> Option<&mut Entry> {
        self.place()
            .and_then(|(tree, index)| tree.entries.get_mut(index))
    }

    fn work(&mut self) -> Option<&mut Work> {
        self.entry().map(|entry| &mut entry.scope.work)
    }
}

fn open(
    collector: &Collector,
    tree: &mut Tree,
    label: &str,
    enclosing: Option<usize>,
    context: Option<SpanContext>,
) -> usize {
    let scope = gpu::Scope {
        label: label.to_owned(),
        enclosing,
        context,
        // It stays lost until both of its events have been read.
        timing: Timing::Lost,
        submitted_ns: Some(now_ns()),
        thread_id: thread::id(),
        stream: tree.stream.id(),
        work: Work::default(),
    };
    let mut entry = Entry {
        scope,
        ..Entry::default()
    };
    let root = tree.entries.first();
    if !root.is_some_and(|root| left_its_stream(tree.stream, root)) {
        match collector.mark(tree.stream) {
            Ok(Some(event)) => entry.start = Some(event),
            Ok(None) => entry.scope.timing = Timing::Untimed,
            Err(error) => collector.report(&error),
        }
    }
    tree.entries.push(entry);
    tree.entries.len() - 1
}

/// Whether the handle now names another stream than it did when `entry` was opened.
fn left_its_stream(stream: Stream, entry: &Entry) -> bool {
    stream.is_per_thread() && entry.scope.thread_id != thread::id()
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let collector = self.collector;
        if collector.is_inherited() {
            // The parent closes its own copy, and the collector's locks may be held for ever.
            return;
        }
        if let Some((tree, index)) = self.place()
            && let Some(entry) = tree.entries.get_mut(index)
            && entry.start.is_some()
            && !left_its_stream(tree.stream, entry)
        {
            entry.end = collector
                .mark(tree.stream)
                .inspect_err(|error| collector.report(error))
                .ok()
                .flatten();
        }
        if let State::Root(tree) = std::mem::replace(&mut self.state, State::Off) {
            collector.hand_in((now_ns(), tree));
            collector.wake();
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
