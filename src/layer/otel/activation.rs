//! OpenTelemetry's current `Context`: reading it, and putting each entered span into it.

use std::cell::RefCell;
use std::sync::Arc;

use super::api::baggage::{Baggage, BaggageExt};
use super::api::trace::TraceContextExt;
use super::api::{Context, ContextGuard};
use super::convert::{baggage_of, from_otel, take_baggage, to_otel, with_items};
use super::live_span::LiveSpan;
use crate::layer::ContextBridge;
use crate::pipeline::{Handle, SpanKey};
use crate::record::{SpanContext, SpanId, TraceId};

/// A span that this thread has entered, and whose context is attached.
struct Attached {
    span: (u64, SpanKey),
    context: SpanContext,
    /// Contexts share their baggage until one replaces it, so an equal address means equal baggage.
    baggage_address: usize,
    _guard: ContextGuard,
}

thread_local! {
    // Thread-locals are destroyed in the reverse order of their first use, and OpenTelemetry's
    // panics once it is gone. Using that one first makes it outlive this one and the guards in it.
    static ATTACHED: RefCell<Vec<Attached>> = Context::map_current(|_| RefCell::default());
}

/// False while the thread is being torn down, when the current `Context` may be gone.
pub(super) fn is_context_usable() -> bool {
    ATTACHED.try_with(|_| ()).is_ok()
}

fn with_current<T>(read: impl FnOnce(&Context) -> Option<T>) -> Option<T> {
    is_context_usable().then(|| Context::map_current(read))?
}

fn baggage_address(context: &Context) -> usize {
    std::ptr::from_ref(context.baggage()).addr()
}

#[derive(Debug)]
pub(crate) struct Activation;

impl ContextBridge for Activation {
    fn current_span(&self) -> Option<SpanContext> {
        with_current(|current| from_otel(current.span().span_context()))
    }

    fn foreign_parent(&self) -> Option<SpanContext> {
        with_current(|current| {
            let span = current.span();
            let span_id = SpanId(u64::from_be_bytes(span.span_context().span_id().to_bytes()));
            let own = ATTACHED.with_borrow(|attached| {
                let last = attached.last()?;
                (last.context.span_id == span_id)
                    .then_some((last.context.flags, last.baggage_address))
            });
            if own.is_some_and(|(_, address)| address == baggage_address(current)) {
                return None;
            }
            let mut parent = from_otel(span.span_context()).unwrap_or(SpanContext::NONE);
            parent.flags = own.map_or(parent.flags, |(flags, _)| flags);
            take_baggage(&mut parent, current.baggage());
            // OpenTelemetry's contexts cannot carry the batch that the span around them is in.
            ATTACHED.with_borrow(|attached| {
                let outer = attached.last().map(|last| &last.context);
                let outer = outer.filter(|outer| outer.trace_id == parent.trace_id);
                parent.set_batch(outer.and_then(SpanContext::batch));
            });
            (parent.is_span() || parent.carried.is_some()).then_some(parent)
        })
    }

    fn recording_trace(&self) -> Option<TraceId> {
        // `is_recording` would lock the span, and this thread may be inside one of its methods.
        let span = self.current_span()?;
        (span.is_sampled() && !span.remote).then_some(span.trace_id)
    }

    fn entered(&self, handle: &Handle, key: SpanKey) {
        let exposed = handle.spans().exposed(key);
        let Some((ours, is_recording)) = exposed.filter(|(context, _)| context.is_span()) else {
            return;
        };
        let _ = ATTACHED.try_with(|attached| {
            let span = LiveSpan {
                pipeline: handle.id(),
                key,
                span_id: if is_recording {
                    ours.span_id
                } else {
                    SpanId::NONE
                },
                context: to_otel(&ours),
            };
            let (context, baggage_address) = Context::map_current(|current| {
                let (context, address) = (current.with_span(span), baggage_address(current));
                let attached = attached.borrow();
                let owner = attached
                    .last()
                    .filter(|outer| outer.baggage_address == address);
                match baggage_for(&ours, current, owner) {
                    None => (context, address),
                    Some(baggage) => {
                        let context = context.with_baggage(baggage);
                        let address = baggage_address(&context);
                        (context, address)
                    }
                }
            });
            let entry = Attached {
                span: (handle.id(), key),
                context: ours,
                baggage_address,
                _guard: context.attach(),
            };
            attached.borrow_mut().push(entry);
        });
    }

    fn exited(&self, handle: &Handle, key: SpanKey) {
        // The guard is dropped after the borrow ends: that can end a span, whose processor may trace.
        let _ = ATTACHED.try_with(|attached| {
            let mut attached = attached.borrow_mut();
            let index = attached
                .iter()
                .rposition(|entry| entry.span == (handle.id(), key))?;
            match index + 1 == attached.len() {
                true => attached.pop(),
                false => Some(attached.remove(index)),
            }
        });
    }
}

/// The baggage to attach with a span, or `None` if the current baggage is right for it.
///
/// `owner` is the outer span that the current baggage came with. Its baggage gives way, because it
/// can belong to another request. Baggage that the program attached stays.
#[inline]
fn baggage_for(ours: &SpanContext, current: &Context, owner: Option<&Attached>) -> Option<Baggage> {
    let items = baggage_of(ours);
    match owner {
        Some(outer) => {
            let carried = ours.carried.as_ref().zip(outer.context.carried.as_ref());
            let is_same = carried.is_some_and(|(own, outer)| Arc::ptr_eq(own, outer))
                || items == baggage_of(&outer.context);
            (!is_same).then(|| with_items(Baggage::new(), items))
        }
        None if items.is_empty() => None,
        None => {
            let theirs = current.baggage().iter();
            let theirs = theirs.map(|(key, value)| (key.clone(), value.clone()));
            Some(with_items(theirs.collect(), items))
        }
    }
}
