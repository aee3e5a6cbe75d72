//! Questions that take a look at every open span, and so are seldom asked.

use foldhash::HashMap;

use super::OpenSpans;
use crate::record::{Request, RequestBatch, TraceId};
use crate::sys::sync::lock;

impl OpenSpans {
    /// Looks for those of a batch's requests that `traceparent` headers named. Any that is being
    /// recorded here is not remote after all, and has a known start. Call it once for a batch.
    pub(crate) fn find_requests(&self, batch: &RequestBatch) {
        let ids = |request: &Request| (request.context.trace_id, request.context.span_id);
        let mut starts_ns = HashMap::default();
        let members = lock(&batch.members);
        let remote = members
            .sampled
            .iter()
            .filter(|request| request.context.remote);
        starts_ns.extend(remote.map(|request| (ids(request), None)));
        drop(members);
        if starts_ns.is_empty() {
            return;
        }
        self.each_open(|_, span| {
            let head = &span.record.head;
            if let Some(start_ns) = starts_ns.get_mut(&(head.trace_id, head.span_id))
                && span.is_recording()
            {
                *start_ns = Some(head.start_ns);
            }
        });
        for request in &mut lock(&batch.members).sampled {
            if let Some(&Some(start_ns)) = starts_ns.get(&ids(request)) {
                (request.context.remote, request.start_ns) = (false, start_ns);
            }
        }
    }

    /// The name and the start of the trace's oldest span that is being recorded.
    pub(crate) fn oldest_in(&self, trace_id: TraceId) -> Option<(String, u64)> {
        let mut oldest: Option<(String, u64)> = None;
        if self.emitter.is_orphaned() {
            return None;
        }
        self.each_open(|_, span| {
            let head = &span.record.head;
            let is_older = oldest.as_ref().is_none_or(|(_, ns)| head.start_ns < *ns);
            if span.is_recording() && head.trace_id == trace_id && is_older {
                oldest = Some((span.record.view().name().to_owned(), head.start_ns));
            }
        });
        oldest
    }
}
