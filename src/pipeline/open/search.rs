//! Questions that take a look at every open span, and so are seldom asked.

use foldhash::HashMap;

use super::OpenSpans;
use crate::record::{Request, SpanContext, TraceId};

impl OpenSpans {
    /// The spans that `traceparent` headers named, as requests for a batch. Those that are being
    /// recorded here are not remote after all, and have a known start.
    pub(crate) fn find_requests(&self, named: impl Iterator<Item = SpanContext>) -> Vec<Request> {
        let mut requests = Vec::from_iter(named.map(|context| self.request_from(context)));
        let ids = |request: &Request| (request.context.trace_id, request.context.span_id);
        let places: HashMap<_, _> = requests
            .iter()
            .map(ids)
            .zip(0..requests.len())
            .rev()
            .collect();
        if !places.is_empty() && !self.emitter.is_orphaned() {
            self.each_open(|_, span| {
                let head = &span.record.head;
                let place = places.get(&(head.trace_id, head.span_id));
                if let Some(&place) = place.filter(|_| span.is_recording()) {
                    let (context, start_ns) = (span.record.context(), head.start_ns);
                    requests[place] = Request { context, start_ns };
                }
            });
        }
        requests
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
