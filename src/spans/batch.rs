//! The life of a [`RequestBatch`]'s span: requests join it, one of them has it recorded, and it ends.
//!
//! A batch under an unsampled parent starts a trace of its own. Beside an SDK, tenzr exports a span for a batch
//! that the SDK did not sample, unless it had no GPU work. If the process saw no device work, as under
//! `tenzr run`, each request's `gpu_batch:` span has the batch span's own times.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::HashMap;

use super::slot::Slot;
use super::span::Mode;
use super::{OpenSpan, OpenSpans, SpanKey};
use crate::record::keys::gpu as keys;
use crate::record::{
    Attributes, Class, EndedBatch, Hold, Request, RequestBatch, SpanContext, SpanId, TraceId,
};
use crate::settings::Settings;
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;

/// Further requests are counted in the batch's size and among its dropped links.
const MAX_REQUESTS: usize = 16_384;

impl OpenSpan {
    /// A span that only stands in for a batch's, or that began in a pause, has none of its own.
    fn own_batch(&self) -> Option<Arc<RequestBatch>> {
        let is_own = self.mode != Mode::Transparent && self.record.is_batch();
        self.record.batch().filter(|_| is_own).cloned()
    }
}

impl OpenSpans {
    pub(crate) fn is_batch(&self, key: SpanKey) -> bool {
        let is_batch = |slot: &Slot| {
            let span = (!slot.is_bare()).then(|| slot.lock_as(key))??;
            span.own_batch().map(drop)
        };
        self.with_slot(key, is_batch).is_some()
    }

    /// An open span, as a request for a batch.
    pub(crate) fn request(&self, key: SpanKey) -> Option<Request> {
        self.with_span(key, |span| Request {
            context: span.expose(),
            start_ns: if span.is_recording() {
                span.record.head.start_ns
            } else {
                0
            },
        })
    }

    /// A span that is known only by its ids, as a request. The sampler has its say on a remote one.
    pub(crate) fn request_from(&self, context: SpanContext) -> Request {
        let context = if context.remote {
            self.adopt(context)
        } else {
            context
        };
        Request {
            context,
            start_ns: 0,
        }
    }

    /// Links a batch to a request, and has it recorded if the request is. Returns false, and does
    /// nothing, if `key` is no batch.
    pub(crate) fn join_batch(&self, key: SpanKey, request: Request, link: &Attributes) -> bool {
        let is_batch = self.add_request(key, request, link);
        if is_batch {
            self.record_if_wanted(key);
        }
        is_batch
    }

    /// The first half of [`join_batch`](Self::join_batch).
    pub(crate) fn add_request(
        &self,
        key: SpanKey,
        mut request: Request,
        link: &Attributes,
    ) -> bool {
        // Two batches that served each other would never be freed.
        request.context.set_batch(None);
        let add = |span: &mut OpenSpan| {
            let (batch, record) = (span.own_batch()?, &mut span.record);
            let members = &mut *lock(&batch.members);
            let request_id = request.context.span_id;
            if members.known.contains(&request_id) || request_id == batch.span_id {
                return Some(());
            }
            members.count += 1;
            record.attributes.set(keys::BATCH_SIZE, members.count);
            if members.count == 1 {
                (record.attributes).set(keys::BATCH_ID, &*batch.span_id.to_string());
            }
            let is_kept = request_id != SpanId::NONE && members.known.len() < MAX_REQUESTS;
            // The default limit is for ordinary spans. A lower one was asked for, and holds.
            let max_links = self.settings.max_links;
            let has_room =
                max_links >= Settings::default().max_links || record.link_count() < max_links;
            if is_kept && has_room {
                record.push_link(&request.context, &link.cut_to(self.settings.max_value_len));
            } else {
                record.head.dropped_links = record.head.dropped_links.saturating_add(1);
            }
            if is_kept {
                members.known.insert(request_id);
                if request.context.is_sampled() {
                    self.expect_gpu_work();
                    members.holds.push(Hold::on_trace(request.context.trace_id));
                    members.sampled.push(request);
                }
            }
            Some(())
        };
        self.with_span(key, add).flatten().is_some()
    }

    /// The second half: starts to record an unsampled batch that has a sampled request.
    ///
    /// Its parent will never be exported, so it becomes the root of a new trace. Its ids may change
    /// although they were seen: whatever saw them was unsampled, and a span that carries a batch
    /// never shares its ids without its lock.
    pub(crate) fn record_if_wanted(&self, key: SpanKey) {
        self.with_slot(key, |slot| {
            let mut span = slot.lock_as(key)?;
            let batch = span.own_batch().filter(|_| !span.is_recording())?;
            if lock(&batch.members).sampled.is_empty() {
                return None;
            }
            let mut root = SpanContext {
                trace_id: match span.record.head.parent_id {
                    SpanId::NONE => span.record.head.trace_id,
                    _ => TraceId::random(),
                },
                flags: SpanContext::SAMPLED | SpanContext::RANDOM,
                carried: span.record.carried.clone(),
                ..SpanContext::NONE
            };
            // The state of the unsampled trace says nothing true of this one.
            Arc::make_mut(root.carried.as_mut()?).tracestate.clear();
            batch.promoted_into.set(root.trace_id).ok()?;
            span.seen = false;
            let outcome = self.reparent(key, &mut span, root);
            // From here on, a remote parent could only undo this.
            span.seen = true;
            slot.first.reset(0);
            self.show_trace(slot, &span);
            slot.publish(&span);
            outcome.ok()
        });
    }

    /// Opens a batch that another tracer records. tenzr's span for it is exported only after
    /// [`record_if_wanted`](Self::record_if_wanted).
    pub(crate) fn begin_foreign_batch(&self, key: SpanKey, fill: impl FnOnce(&mut OpenSpan)) {
        self.begin(key, None, Class::Span, |span| {
            if span.mode != Mode::Transparent {
                (span.mode, span.record.carried) = (Mode::Unsampled, None);
                span.record.head.flags &= !SpanContext::SAMPLED;
                fill(span);
            }
        });
    }

    /// Lets go of the batch that an ending span is or is under. Its slot would keep that alive.
    #[cold]
    pub(super) fn leave_batch(&self, span: &mut OpenSpan) {
        if let Some(batch) = span.own_batch() {
            self.end_batch(batch, span);
        }
        span.record.carried = None;
    }

    /// Has the worker give each sampled request its share of the batch's work.
    fn end_batch(&self, batch: Arc<RequestBatch>, span: &OpenSpan) {
        let members = std::mem::take(&mut *lock(&batch.members));
        let head = &span.record.head;
        let exported = if span.is_recording() {
            Some((span.record.context(), head.end_ns))
        } else {
            batch.foreign.get().map(|link| (link.clone(), now_ns()))
        };
        let Some((mut link, end_ns)) = exported.filter(|_| !members.sampled.is_empty()) else {
            let _ = batch.ended.set(None);
            return;
        };
        link.set_batch(None);
        // A request that is kept also keeps the batch's trace, which therefore waits for the shares.
        let mut holds = members.holds;
        holds.push(Hold::on_trace(link.trace_id));
        let ended = EndedBatch {
            name: span.record.view().name().to_owned(),
            link,
            host_time_ns: head.start_ns..end_ns,
            size: members.count,
            requests: members.sampled,
            is_shared: AtomicBool::new(false),
        };
        if batch.ended.set(Some(ended)).is_ok() {
            self.output.batch_ended(batch, holds);
        }
    }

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
}
