//! What new work hangs under. Every producer asks [`OpenSpans::current_parent`].

use tracing_core::Dispatch;
use tracing_core::span::Id;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use super::{OpenSpan, OpenSpans, SpanKey, entered};
use crate::record::SpanContext;

/// What a pipeline knows of the other tracers in its process.
#[derive(Debug, Default)]
#[allow(dead_code)]
pub(super) struct Neighbours {}

impl OpenSpans {
    /// Enters a range or a stand-in: anything but a `tracing` span.
    #[allow(dead_code)]
    pub(crate) fn enter_range(&self, key: SpanKey) {
        self.enter(key);
    }

    /// What work that begins here hangs under: the entered span, or, in a task whose own span a
    /// filter hides, the nearest visible ancestor of that.
    #[inline]
    pub(crate) fn current_parent(&self) -> Option<SpanContext> {
        self.lock_free_parent()
            .filter(|_| !self.emitter.is_orphaned())
            .or_else(|| self.search_for_parent())
    }

    /// The fast path of [`current_parent`](Self::current_parent): the entered span has had a child
    /// before, so its ids can be read without its lock. The layer inlines this part.
    #[inline(always)]
    pub(crate) fn lock_free_parent(&self) -> Option<SpanContext> {
        let key = entered::innermost(self.emitter.pipeline)?;
        let slot = self.table.near(key).filter(|slot| slot.holds(key))?;
        slot.shared_context()
    }

    #[inline(never)]
    fn search_for_parent(&self) -> Option<SpanContext> {
        let expose = |key| self.with_span(key, OpenSpan::expose);
        self.find_entered(expose).or_else(|| {
            self.find_upwards(|subscriber| subscriber.current_span().id().cloned(), expose)
        })
    }

    /// The [current parent](Self::current_parent) or else a new trace, for a finished record.
    /// `None` if it is not to be recorded: the trace is unsampled, or recording is paused or off.
    pub(crate) fn sampled_parent(&self) -> Option<SpanContext> {
        if self.is_suspended() {
            return None;
        }
        Some(self.or_new_trace(self.current_parent())).filter(SpanContext::is_sampled)
    }

    #[inline(always)]
    pub(super) fn or_new_trace(&self, parent: Option<SpanContext>) -> SpanContext {
        match parent {
            Some(parent) if parent.is_span() => parent,
            other => SpanContext {
                carried: other.and_then(|context| context.carried),
                ..self.settings.sampler.new_trace()
            },
        }
    }

    /// Applies the sampler to a parent from outside this pipeline.
    pub(crate) fn adopt(&self, mut parent: SpanContext) -> SpanContext {
        if !self.settings.disabled {
            parent.flags = self.settings.sampler.flags_under(&parent);
        }
        parent
    }

    /// Offers the spans and ranges that this thread has entered to `visit`, innermost first, until
    /// it returns a value.
    #[inline]
    pub(crate) fn find_entered<T>(&self, visit: impl FnMut(SpanKey) -> Option<T>) -> Option<T> {
        entered::find_entered(self.emitter.pipeline, visit)
    }

    /// Offers a span of the registry's and then its ancestors to `visit`, until it returns a value.
    /// Unlike a layer's own view of the registry, this starts even from a span that a filter hides.
    pub(crate) fn find_upwards<T>(
        &self,
        from: impl FnOnce(&Dispatch) -> Option<Id>,
        mut visit: impl FnMut(SpanKey) -> Option<T>,
    ) -> Option<T> {
        let dispatch = self.subscriber.get()?.upgrade()?;
        let id = from(&dispatch)?;
        let mut scope = dispatch.downcast_ref::<Registry>()?.span(&id)?.scope();
        scope.find_map(|span| visit((&span.id()).into()))
    }

    pub(in crate::pipeline) fn set_subscriber(&self, dispatch: &Dispatch) {
        let _ = self.subscriber.set(dispatch.downgrade());
    }
}
