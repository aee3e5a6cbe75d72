//! The parent for work that was submitted while several requests were in flight.
//!
//! It is a [batch](crate::record::RequestBatch), which lasts for as long as they stay the same.

use crate::pipeline::Handle;
use crate::record::{Attributes, Class, Request, SpanContext, SpanHead, SpanId, keys};
use crate::spans::SpanKey;

/// Requests get their shares when a batch ends, so none lasts for longer than this.
const MAX_AGE_NS: u64 = 10_000_000_000;
/// Each change of the requests costs a span for each of them. A larger batch than this therefore takes in
/// newcomers, until it has lasted for [`LEAST_NS_PER_REQUEST`] for each.
const MAX_EXACT_SIZE: usize = 32;
const LEAST_NS_PER_REQUEST: u64 = 1_000_000;

#[derive(Debug)]
struct Batch {
    key: SpanKey,
    /// The requests that were in flight at its latest submit.
    members: Vec<SpanId>,
    start_ns: u64,
    end_ns: u64,
}

/// Its times are tenzr's.
#[derive(Debug, Default)]
pub struct SharedWork(Option<Batch>);

impl SharedWork {
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// What work goes under that was submitted with these requests in flight, if any is sampled.
    pub fn parent(
        &mut self,
        handle: &Handle,
        name: &str,
        requests: &[Request],
        submitted_ns: u64,
    ) -> Option<SpanContext> {
        let spans = handle.spans();
        self.advance(handle, requests, submitted_ns);
        let sampled = requests.iter().find(|it| it.context.is_sampled())?;
        if requests.len() == 1 && !self.is_open() {
            return Some(spans.held(sampled.context.clone()));
        }
        let batch = self.0.get_or_insert_with(|| {
            let key = SpanKey::unique();
            spans.begin(key, None, Class::Range, |open| {
                open.record.name.push_str(name);
                open.record.attributes.set(keys::BATCH, true);
                open.record.become_batch();
            });
            Batch {
                key,
                members: Vec::new(),
                start_ns: submitted_ns,
                end_ns: submitted_ns,
            }
        });
        batch.end_ns = batch.end_ns.max(submitted_ns);
        if !batch.serves(requests) {
            for request in requests {
                spans.add_request(batch.key, request.clone(), &Attributes::for_link(0));
            }
            spans.record_if_wanted(batch.key);
            batch.members = Vec::from_iter(requests.iter().map(|it| it.context.span_id));
        }
        let context = spans.as_parent(batch.key).filter(SpanContext::is_sampled)?;
        Some(spans.held(context))
    }

    /// Has the batch's span cover work that has finished.
    pub fn extend_to(&mut self, end_ns: u64) {
        if let Some(batch) = &mut self.0 {
            batch.end_ns = batch.end_ns.max(end_ns);
        }
    }

    /// Ends the batch if work at this time would not belong to it.
    pub fn advance(&mut self, handle: &Handle, requests: &[Request], now_ns: u64) {
        let Some(batch) = &self.0 else { return };
        let (age_ns, size) = (now_ns.saturating_sub(batch.start_ns), batch.members.len());
        let takes_newcomers = size > MAX_EXACT_SIZE && age_ns < size as u64 * LEAST_NS_PER_REQUEST;
        if age_ns >= MAX_AGE_NS || !(takes_newcomers || batch.serves(requests)) {
            self.close(handle);
        }
    }

    pub fn close(&mut self, handle: &Handle) {
        let Some(batch) = self.0.take() else { return };
        handle.spans().with_span(batch.key, |open| {
            let head = &mut open.record.head;
            head.start_ns = batch.start_ns;
            head.end_ns = batch.end_ns;
            head.is_async = true;
            head.marks |= SpanHead::PROXIED;
        });
        handle.spans().end(batch.key);
    }
}

impl Batch {
    fn serves(&self, requests: &[Request]) -> bool {
        let ids = requests.iter().map(|request| &request.context.span_id);
        ids.eq(&self.members)
    }
}
