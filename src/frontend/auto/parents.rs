//! Finds the parent of each piece of work on one encoder. That is usually the same as the last one's.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::frontend::engine::Chooser;
use crate::gpu::{Engine, ScopeKind};
use crate::pipeline::Handle;
use crate::record::SpanContext;

#[derive(Debug, Default)]
pub(super) struct Parents {
    /// That of the latest work, sampled or not.
    latest: Option<(Handle, SpanContext)>,
    /// The trace, or the decision against one, for work that is recorded in no span.
    own_trace: OnceCell<Option<SpanContext>>,
}

impl Parents {
    /// The pipeline and the parent, if work that is recorded now is to be timed. `of_pass` gives the
    /// parent of the pass around it, if that is timed.
    #[inline]
    pub fn find(
        &mut self,
        engine: &Arc<Engine>,
        kind: ScopeKind,
        of_pass: impl FnOnce() -> Option<SpanContext>,
    ) -> Option<(&Handle, &SpanContext)> {
        let chooser = Chooser::of_this_thread();
        if chooser.is_some() || !self.is_latest_current() {
            let handle = engine.handle().filter(|handle| !handle.is_suspended())?;
            let parent = match chooser {
                Some(chooser) => chooser.parent(&handle, kind)?,
                None => self.search(engine, &handle, of_pass)?,
            };
            self.latest = Some((handle, parent));
        }
        let (handle, parent) = self.latest.as_ref()?;
        (parent.is_sampled() && engine.capture() && !handle.is_suspended())
            .then_some((handle, parent))
    }

    #[inline]
    fn is_latest_current(&self) -> bool {
        let Some((handle, latest)) = &self.latest else {
            return false;
        };
        // A batch becomes sampled when its first sampled request joins.
        let is_latest = |current: SpanContext| {
            (current.span_id, current.flags) == (latest.span_id, latest.flags)
        };
        latest.is_span()
            && handle.spans().has_innermost_span()
            && handle.spans().current_parent().is_some_and(is_latest)
    }

    fn search(
        &self,
        engine: &Engine,
        handle: &Handle,
        of_pass: impl FnOnce() -> Option<SpanContext>,
    ) -> Option<SpanContext> {
        let sampled = engine.sampled_parent(handle);
        let current = sampled.clone().or_else(|| handle.spans().current_parent());
        let in_span = current.filter(SpanContext::is_span).or_else(of_pass);
        in_span.or_else(|| self.own_trace.get_or_init(|| sampled).clone())
    }
}
