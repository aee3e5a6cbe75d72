//! Questions that take a look at every open span, and so are seldom asked.

use super::OpenSpans;
use crate::record::TraceId;

impl OpenSpans {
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
