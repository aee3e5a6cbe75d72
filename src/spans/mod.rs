//! The spans that are open, and the parent of new work.
//!
//! A span is [begun](OpenSpans::begin), entered and left any number of times, and
//! [ended](OpenSpans::end), which copies its record to the pipeline's [`Output`]. `tracing` spans and
//! marker ranges share this, which is why they nest with each other.
//!
//! Each open span lives in a [slot] of the [table], under a [`SpanKey`]. Each thread has a stack of the
//! keys that it has [entered], and [parent] searches that stack for what new work goes under. The other
//! files are special kinds of span ([loops], [batch]) and special events in a span's life ([pause],
//! [unwind], [inherit], [reparent]).

mod batch;
mod entered;
mod events;
mod first_entry;
mod gpu_work;
mod held;
mod inherit;
mod key;
mod loops;
mod neighbours;
mod outstanding;
mod overflow;
mod parent;
mod pause;
mod reparent;
mod slot;
mod span;
mod table;
mod unwind;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use tracing_core::dispatcher::WeakDispatch;

pub(crate) use entered::innermost_pipeline;
use first_entry::FirstEntry;
pub(crate) use held::HeldSpan;
pub(crate) use key::SpanKey;
pub(crate) use outstanding::{Outstanding, Survey, key_of};
pub(crate) use pause::PauseScope;
use pause::Pauses;
use slot::Slot;
use span::Mode;
pub(crate) use span::OpenSpan;
use table::Table;

use crate::record::{Class, Hold, RequestBatch, SpanContext, SpanRecord, TraceId, keys};
use crate::settings::Settings;
use crate::sys::clock::now_ns;
use crate::sys::diagnostics::Diagnostics;
use crate::sys::primitives;
use crate::sys::process::ForkCount;
use crate::sys::thread;

/// Where spans go when they end. No call may wait for another thread.
pub(crate) trait Output: Send + Sync {
    fn span_ended(&self, span: &SpanRecord);
    /// `holds` keep the traces of the batch and of its requests waiting for their shares of its work.
    fn batch_ended(&self, batch: Arc<RequestBatch>, holds: Vec<Hold>);
    /// The first trace has begun, so from now on there may be an open span to lose.
    fn tracing_began(&self);
    /// Work has been given a parent for the first time, so its results will follow.
    fn gpu_work_began(&self);
}

/// One pipeline's open spans.
pub(crate) struct OpenSpans {
    /// Tells pipelines apart.
    pub pipeline: u64,
    pub settings: Settings,
    fork_count: ForkCount,
    output: Box<dyn Output>,
    has_traces: AtomicBool,
    has_gpu_work: AtomicBool,
    neighbours: neighbours::Neighbours,
    table: Table,
    pauses: Pauses,
    /// When to look next for a request that is missing its GPU work.
    parentless_check_due_ns: AtomicU64,
    diagnostics: Diagnostics,
    /// The subscriber that the layer is part of, once that is known.
    subscriber: OnceLock<WeakDispatch>,
}

impl OpenSpans {
    pub(crate) fn new(
        pipeline: u64,
        settings: Settings,
        output: Box<dyn Output>,
        diagnostics: Diagnostics,
    ) -> Self {
        Self {
            pipeline,
            fork_count: ForkCount::now(),
            has_traces: AtomicBool::new(false),
            has_gpu_work: AtomicBool::new(false),
            parentless_check_due_ns: AtomicU64::new(0),
            diagnostics,
            output,
            settings,
            neighbours: Default::default(),
            table: Table::new(),
            pauses: Pauses::default(),
            subscriber: OnceLock::new(),
        }
    }

    /// True in a forked child. There the worker does not exist, and any lock may be held for ever, so
    /// every way in checks this first.
    #[inline(always)]
    pub(crate) fn is_orphaned(&self) -> bool {
        self.fork_count.is_inherited()
    }

    /// Spans begun while paused are not recorded, and their children go to the nearest one that is.
    pub(crate) fn set_paused(&self, scope: PauseScope, pause: bool) {
        if !self.is_orphaned() {
            self.pauses.set(scope, pause);
        }
    }

    /// Whether this thread is to record nothing at present.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.settings.disabled
            || self.is_orphaned()
            || thread::is_muted()
            || self.pauses.cover_this_thread()
    }

    #[inline(always)]
    fn with_slot<T>(&self, key: SpanKey, visit: impl FnOnce(&Slot) -> Option<T>) -> Option<T> {
        if self.is_orphaned() {
            return None;
        }
        self.table.with(key, visit)
    }

    #[inline]
    pub(crate) fn is_open(&self, key: SpanKey) -> bool {
        self.with_slot(key, |_| Some(())).is_some()
    }

    /// Runs `change` on an open span. It holds the span's lock, so it must not run users' code.
    #[inline]
    pub(crate) fn with_span<T>(
        &self,
        key: SpanKey,
        change: impl FnOnce(&mut OpenSpan) -> T,
    ) -> Option<T> {
        self.with_slot(key, |slot| {
            let mut span = slot.lock_as(key)?;
            let changed = change(&mut span);
            slot.publish(&span);
            Some(changed)
        })
    }

    /// Whether `key` is open and will be exported.
    #[inline]
    pub(crate) fn is_span_recording(&self, key: SpanKey) -> bool {
        self.with_slot(key, |slot| Some(slot.is_recording())) == Some(true)
    }

    /// As [`with_span`](Self::with_span), for an unsampled span that a remote parent may yet turn
    /// into a sampled one.
    pub(crate) fn if_undecided(&self, key: SpanKey, change: impl FnOnce(&mut SpanRecord)) {
        self.with_slot(key, |slot| {
            let mut span = slot.lock_as(key)?;
            (span.mode == Mode::Unsampled && !span.seen).then(|| {
                change(&mut span.record);
                slot.publish(&span);
            })
        });
    }

    /// Changes a span that is being recorded, or that a remote parent may yet have recorded.
    #[cfg(any(feature = "otel-0_32", feature = "otel-0_33"))]
    pub(crate) fn unless_left_out(&self, key: SpanKey, change: impl FnOnce(&mut SpanRecord)) {
        self.with_span(key, |span| {
            if span.is_recording() || span.mode == Mode::Unsampled && !span.seen {
                change(&mut span.record);
            }
        });
    }

    /// Opens a span under `parent`, or in a new trace. `fill` may run users' code: it holds the
    /// new span's lock, but nobody else knows the key yet.
    #[inline(always)]
    pub(crate) fn begin(
        &self,
        key: SpanKey,
        parent: Option<SpanContext>,
        class: Class,
        fill: impl FnOnce(&mut OpenSpan),
    ) {
        if self.is_orphaned() {
            return;
        }
        let overflow;
        let home = self.table.home(key).map(|slot| (slot, slot.span.lock()));
        let (slot, mut span) = match home.filter(|(slot, _)| slot.is_free()) {
            Some(free) => free,
            None => {
                overflow = self.add_overflow(key);
                (&*overflow, overflow.span.lock())
            }
        };
        let span = &mut *span;
        span.seen = false;
        span.depth = 0;
        if self.is_suspended() {
            let parent = parent.unwrap_or(SpanContext::NONE);
            span.record.restart(&parent, class);
            span.record.head.span_id = parent.span_id;
            span.mode = Mode::Transparent;
        } else {
            let parent = self.or_new_trace(parent);
            span.record.restart(&parent, class);
            self.apply_limits(&mut span.record);
            // Even an unsampled span needs these: a remote parent may yet overturn the decision.
            span.record.head.thread_id =
                thread::id_and_name(&mut span.record.thread_name, &mut span.thread_stamp);
            span.record.head.start_ns = now_ns();
            span.mode = if parent.is_sampled() {
                Mode::Recording
            } else {
                Mode::Unsampled
            };
        }
        fill(span);
        self.show_trace(slot, span);
        slot.occupy(key, span);
    }

    #[inline(always)]
    pub(crate) fn or_new_trace(&self, parent: Option<SpanContext>) -> SpanContext {
        match parent {
            Some(parent) if parent.is_span() => parent,
            Some(stand_in) => self.new_trace_after(stand_in),
            None => {
                if !self.has_traces.load(Relaxed) {
                    self.has_traces.store(true, Relaxed);
                    self.output.tracing_began();
                }
                self.settings.sampler.new_trace()
            }
        }
    }

    /// A new trace that keeps what a context with no span carries.
    #[cold]
    fn new_trace_after(&self, stand_in: SpanContext) -> SpanContext {
        let mut trace = self.settings.sampler.new_trace();
        match (&mut trace.carried, stand_in.carried) {
            (Some(own), Some(given)) => Arc::make_mut(own).baggage.clone_from(&given.baggage),
            (own @ None, given) => *own = given,
            (Some(_), None) => {}
        }
        trace
    }

    #[inline(never)]
    fn add_overflow(&self, key: SpanKey) -> Arc<Slot> {
        let (slot, is_crowded) = self.table.overflow.add(key);
        if is_crowded {
            for abandoned in self.table.overflow.excess_ranges(key) {
                self.with_slot(abandoned, |slot| {
                    self.emit_as_unfinished(slot, &mut *slot.lock_as(abandoned)?);
                    Some(())
                });
                self.end(abandoned);
                self.diagnostics.warn("abandoned ranges", || {
                    format!(
                        "more than {} ranges were started and not stopped, so the oldest are \
                         ended as unfinished; call range_stop for each range_start",
                        overflow::MAX_STARTED_RANGES
                    )
                });
            }
        }
        slot
    }

    #[inline(always)]
    pub(crate) fn apply_limits(&self, span: &mut SpanRecord) {
        span.attributes.set_limit(self.settings.max_attributes);
        span.attributes.set_max_len(self.settings.max_value_len);
    }

    /// Makes the span this thread's current one.
    #[inline]
    pub(crate) fn enter(&self, key: SpanKey) {
        if std::thread::panicking() {
            self.note_entry_in_panic(key);
        }
        entered::push(self.pipeline, key);
        self.cross(key, FirstEntry::enter, OpenSpan::enter_again);
    }

    #[inline]
    pub(crate) fn exit(&self, key: SpanKey) {
        if std::thread::panicking() {
            self.note_exit_in_panic(key);
        }
        entered::pop(self.pipeline, key);
        self.cross(key, FirstEntry::exit, OpenSpan::exit_again);
    }

    /// Times an entry or an exit: as the first if it is that, and otherwise under the lock.
    #[inline(always)]
    fn cross(
        &self,
        key: SpanKey,
        first: impl FnOnce(&FirstEntry) -> bool,
        again: impl FnOnce(&mut OpenSpan, &FirstEntry),
    ) {
        self.with_slot(
            key,
            #[inline(always)]
            |slot| {
                if slot.is_recording() && !first(&slot.first) {
                    Self::cross_again(slot, key, again);
                }
                Some(())
            },
        );
    }

    #[inline(never)]
    fn cross_again(slot: &Slot, key: SpanKey, again: impl FnOnce(&mut OpenSpan, &FirstEntry)) {
        if let Some(mut span) = slot.lock_as(key) {
            again(&mut span, &slot.first);
        }
    }

    /// Closes the span and emits it. Any thread may call it. Returns false if it was not open.
    #[inline]
    pub(crate) fn end(&self, key: SpanKey) -> bool {
        self.with_slot(
            key,
            #[inline(always)]
            |slot| {
                if !slot.is_bare() {
                    return self.end_locked(slot, key);
                }
                slot.vacate();
                Some(())
            },
        )
        .is_some()
    }

    #[inline(never)]
    fn end_locked(&self, slot: &Slot, key: SpanKey) -> Option<()> {
        let mut span = slot.lock_as(key)?;
        if span.is_recording() {
            span.finish(&slot.first);
            self.output.span_ended(&span.record);
        }
        if span.record.batch().is_some() {
            self.leave_batch(&mut span);
        }
        span.record.release_beyond(slot.keep_bytes());
        slot.vacate();
        drop(span);
        if slot.is_overflow {
            self.table.overflow.remove(key);
        }
        Some(())
    }

    /// Emits every span that is still open, marked as unfinished. They stay open but unrecorded.
    pub(crate) fn emit_unfinished(&self) {
        self.each_open(|slot, span| self.emit_as_unfinished(slot, span));
    }

    fn emit_as_unfinished(&self, slot: &Slot, span: &mut OpenSpan) {
        if span.is_recording() {
            span.finish(&slot.first);
            span.record.head.end_ns = span.record.head.end_ns.max(now_ns());
            span.record.attributes.set_limit(u32::MAX);
            span.record.attributes.set(keys::UNFINISHED, true);
            self.output.span_ended(&span.record);
            if span.record.is_batch() {
                self.leave_batch(span);
            }
            span.mode = Mode::Unsampled;
            slot.publish(span);
        }
    }

    /// The trace and the start of each span that is being recorded.
    pub(crate) fn beginnings(&self) -> Vec<(TraceId, u64)> {
        let mut found = Vec::new();
        self.each_open(|_, span| {
            let head = &span.record.head;
            if span.is_recording() {
                found.push((head.trace_id, head.start_ns));
            }
        });
        found
    }

    fn each_open(&self, mut visit: impl FnMut(&Slot, &mut OpenSpan)) {
        self.table.for_each(|slot| {
            // The holder can be this very thread, exiting from inside a `Debug` implementation.
            if !slot.is_free()
                && let Some(mut span) = slot.span.lock_or_give_up()
                && !slot.is_free()
            {
                visit(slot, &mut span);
            }
        });
    }
}
