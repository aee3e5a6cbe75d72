//! The one search for what new work goes under. Spans, events, ranges and GPU work all use it.
//!
//! The first of these that exists is the parent:
//!
//! 1. the current span of [another tracer](super::neighbours) that the pipeline follows;
//! 2. the innermost span or range that this thread has entered;
//! 3. the registry's current span, or its nearest ancestor that is open here. That matters in a task
//!    whose own span a per-layer filter hides from the layer.
//!
//! An event belongs to one of the pipeline's own spans, so its search begins at the second step.

use tracing_core::Dispatch;
use tracing_core::span::Id;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use super::{OpenSpan, OpenSpans, SpanKey, entered};
use crate::record::SpanContext;

impl OpenSpans {
    /// What work that begins on this thread goes under.
    #[inline]
    pub(crate) fn current_parent(&self) -> Option<SpanContext> {
        self.current_parent_with(|| self.registrys_current())
    }

    /// As [`current_parent`](Self::current_parent), for a caller that has a quicker way to the
    /// registry's current span.
    #[inline]
    pub(crate) fn current_parent_with(
        &self,
        registrys_current: impl FnOnce() -> Option<SpanKey>,
    ) -> Option<SpanContext> {
        if let Some(foreign) = self.foreign_parent() {
            return Some(foreign);
        }
        if let Some(parent) = self.lock_free_parent()
            && !self.is_orphaned()
        {
            return Some(parent);
        }
        self.find_current(registrys_current, |key| self.as_parent(key))
    }

    /// Whether the span that this thread entered last is one of these. If so, a caller that has this
    /// pipeline need not ask the subscriber for it again.
    #[inline]
    pub(crate) fn has_innermost_span(&self) -> bool {
        entered::innermost(self.pipeline).is_some()
    }

    /// The parent for work that names the `tracing` span `key` as its parent.
    pub(crate) fn explicit_parent(&self, key: SpanKey) -> Option<SpanContext> {
        self.find_nearest(key, |key| self.as_parent(key))
    }

    /// The [current parent](Self::current_parent) or else a new trace, for a finished record.
    /// `None` if it is not to be recorded: the trace is unsampled, or recording is paused or off.
    pub(crate) fn sampled_parent(&self) -> Option<SpanContext> {
        if self.is_suspended() {
            return None;
        }
        Some(self.or_new_trace(self.current_parent())).filter(SpanContext::is_sampled)
    }

    /// The usual outcome of the second step: the entered span has had a child before, so its ids can be
    /// read without its lock. The layer inlines this part.
    #[inline(always)]
    pub(crate) fn lock_free_parent(&self) -> Option<SpanContext> {
        let key = entered::innermost(self.pipeline)?;
        let slot = self.table.near(key).filter(|slot| slot.holds(key))?;
        slot.shared_context()
    }

    /// The context of an open span, for a child. From now on the span's ids are fixed.
    pub(crate) fn as_parent(&self, key: SpanKey) -> Option<SpanContext> {
        let context = self.with_span(key, OpenSpan::expose)?;
        Some(context.up_to_date())
    }

    /// As [`current_parent`](Self::current_parent), but it only [peeks](Self::peek).
    pub(crate) fn peek_current(&self) -> Option<SpanContext> {
        let own = || self.find_current(|| self.registrys_current(), |key| self.peek(key));
        self.foreign_parent().or_else(own)
    }

    /// The context of an open span as it is now. A remote parent can still change its ids.
    pub(crate) fn peek(&self, key: SpanKey) -> Option<SpanContext> {
        let context = self.with_slot(key, |slot| Some(slot.lock_as(key)?.record.context()))?;
        Some(context.up_to_date())
    }

    /// Offers the spans of the second and third steps to `visit`, until it returns a value.
    #[inline(never)]
    pub(crate) fn find_current<T>(
        &self,
        registrys_current: impl FnOnce() -> Option<SpanKey>,
        mut visit: impl FnMut(SpanKey) -> Option<T>,
    ) -> Option<T> {
        let entered = self.find_entered(&mut visit);
        entered.or_else(|| self.find_nearest(registrys_current()?, visit))
    }

    /// Offers the spans and ranges that this thread has entered to `visit`, innermost first, until
    /// it returns a value.
    #[inline]
    pub(crate) fn find_entered<T>(&self, visit: impl FnMut(SpanKey) -> Option<T>) -> Option<T> {
        entered::find_entered(self.pipeline, visit)
    }

    /// Offers a `tracing` span and then its ancestors to `visit`, until it returns a value. Unlike a
    /// layer's own view of the registry, this starts even from a span that a filter hides.
    pub(crate) fn find_nearest<T>(
        &self,
        key: SpanKey,
        mut visit: impl FnMut(SpanKey) -> Option<T>,
    ) -> Option<T> {
        if let Some(found) = visit(self.entry_of(key)) {
            return Some(found);
        }
        let subscriber = self.subscriber()?;
        let registry = subscriber.downcast_ref::<Registry>()?;
        let mut ancestors = registry.span(&Id::from_u64(key.0))?.scope().skip(1);
        ancestors.find_map(|ancestor| visit(self.entry_of((&ancestor.id()).into())))
    }

    pub(crate) fn registrys_current(&self) -> Option<SpanKey> {
        self.subscriber()?.current_span().id().map(SpanKey::from)
    }

    /// The subscriber that the layer is part of, once that is known.
    pub(crate) fn subscriber(&self) -> Option<Dispatch> {
        self.subscriber.get()?.upgrade()
    }

    pub(crate) fn set_subscriber(&self, dispatch: &Dispatch) {
        let _ = self.subscriber.set(dispatch.downgrade());
    }
}
