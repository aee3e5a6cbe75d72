//! Gives each sampled request of a batch its `gpu_batch:` span, once the batch's work has come in.
//!
//! The worker does that, so a batch of a thousand costs the program's thread nothing for it.

use std::ops::Range;
use std::sync::{Arc, Mutex, Once};

use crate::pipeline::command::Command;
use crate::pipeline::emitter::Emitter;
use crate::pipeline::{Holder, Settings};
use crate::record::keys::gpu as keys;
use crate::record::{
    Attributes, Class, DeviceWork, Request, RequestBatch, SpanContext, SpanHead, SpanId, SpanRecord,
};
use crate::sys::clock::{micros, now_ns};
use crate::sys::sync::lock;

/// The program can keep a context for ever, in a `Parent` for one. So a batch that is still referred
/// to is shared after this long. Work that comes later gets a further span.
const PATIENCE_NS: u64 = 5_000_000_000;
/// A batch is forgotten after waiting this many times as long.
const MAX_WAITS: u32 = 12;
/// Beyond either of these, the oldest batch is shared as it stands, and forgotten.
const MAX_WAITING_BATCHES: usize = 1_024;
const MAX_WAITING_REQUESTS: usize = 65_536;
/// The most copies of kernels for all the requests of one batch together.
const MAX_COPIES: usize = 4_096;

/// A batch whose span has ended.
pub(super) struct Ended {
    batch: Arc<RequestBatch>,
    name: String,
    /// The batch's exported span.
    link: SpanContext,
    host_time_ns: Range<u64>,
    size: u64,
    requests: Vec<Request>,
    is_shared: bool,
    due_ns: u64,
    waits: u32,
}

impl Ended {
    /// `None` if no request is sampled.
    pub fn new(
        batch: Arc<RequestBatch>,
        name: &str,
        link: SpanContext,
        host_time_ns: Range<u64>,
    ) -> Option<Self> {
        let members = std::mem::take(&mut *lock(&batch.members));
        (!members.sampled.is_empty()).then(|| Self {
            batch,
            name: [keys::BATCH_PREFIX, name].concat(),
            link,
            host_time_ns,
            size: members.count,
            requests: members.sampled,
            is_shared: false,
            due_ns: now_ns() + PATIENCE_NS,
            waits: 0,
        })
    }

    /// How many of the main kernels each request gets.
    fn copies(&self, work: &DeviceWork) -> Vec<usize> {
        let traces = self.requests.iter().map(|request| request.context.trace_id);
        let traces = Vec::from_iter(traces);
        let wanted = work.kernels.len().min(MAX_COPIES / traces.len());
        let has_outlier = (work.kernels.first()).is_some_and(|first| first.head.is_outlier());
        match &work.allowance {
            Some(allowance) if wanted != 0 => allowance.grant(&traces, wanted, has_outlier),
            _ => vec![wanted; traces.len()],
        }
    }

    /// Fills in one request's span. With no work on a device, it has the time of the batch's span.
    fn describe(&self, span: &mut SpanRecord, request: &Request, work: &DeviceWork) {
        span.restart(&request.context, Class::Share);
        span.name.push_str(&self.name);
        // Work that ran before a request began was not for it.
        let extent = work.extent.filter(|all| all.end_ns >= request.start_ns);
        let time_ns = extent.map_or(self.host_time_ns.clone(), |all| all.start_ns..all.end_ns);
        let (head, attributes) = (&mut span.head, &mut span.attributes);
        head.start_ns = time_ns.start.max(request.start_ns);
        head.end_ns = time_ns.end.max(head.start_ns);
        head.is_async = true;
        let is_outlier = work.has_outlier && extent.is_some();
        head.marks = SpanHead::KEEPS_LINKED | (u8::from(is_outlier) * SpanHead::OUTLIER);
        attributes.set(keys::BATCH_SIZE, self.size);
        attributes.set(keys::BATCH_ID, &*self.link.span_id.to_string());
        attributes.set(keys::IS_OUTLIER, is_outlier);
        attributes.set(keys::TIMING, extent.map_or("host", |_| "children"));
        if let Some(submitted_ns) = extent.and_then(|all| all.submitted_ns) {
            let wait_ns = (head.start_ns).saturating_sub(submitted_ns.max(request.start_ns));
            attributes.set(keys::QUEUE_WAIT_US, micros(wait_ns));
        }
        span.push_link(&self.link, &Attributes::for_link(0));
    }

    /// Emits the requests' spans, unless they have had them and no work has come in since.
    fn share(&mut self, settings: &Settings, emit: impl Fn(&SpanRecord)) {
        let mut work = std::mem::take(&mut *lock(&self.batch.work));
        if std::mem::replace(&mut self.is_shared, true) && work.extent.is_none() {
            return;
        }
        let batch_id = self.link.span_id.to_string();
        for kernel in &mut work.kernels {
            (kernel.head.class, kernel.head.launch_ns) = (Class::Copy, 0);
            let attributes = &mut kernel.attributes;
            *attributes = attributes.cut_to(settings.max_value_len).into_owned();
            // Without these, a reader would count the kernel again.
            attributes.set_limit(u32::MAX);
            attributes.set_max_len(None);
            attributes.set(keys::SHARED, true);
            attributes.set(keys::BATCH_ID, &*batch_id);
        }
        let mut span = SpanRecord::default();
        span.attributes.set_limit(settings.max_attributes);
        for (request, copies) in self.requests.iter().zip(self.copies(&work)) {
            self.describe(&mut span, request, &work);
            emit(&span);
            // A request in the batch's own trace has the kernels themselves.
            if request.context.trace_id == self.link.trace_id {
                continue;
            }
            let main = work.kernels.iter_mut().take(copies);
            for kernel in main.filter(|kernel| kernel.head.start_ns >= span.head.start_ns) {
                kernel.set_parent(&SpanContext {
                    carried: None,
                    ..span.context()
                });
                kernel.head.span_id = SpanId::random();
                emit(kernel);
            }
        }
    }
}

#[derive(Default)]
struct Waiting {
    /// Oldest first.
    batches: Vec<Ended>,
    requests: usize,
}

/// A pipeline's ended batches.
pub(super) struct Shares {
    emitter: Emitter,
    settings: Settings,
    /// Never held while spans are emitted, so that ending a batch does not wait for the worker.
    waiting: Mutex<Waiting>,
    registered: Once,
}

impl Shares {
    pub fn new(emitter: Emitter, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            emitter,
            settings,
            waiting: Mutex::default(),
            registered: Once::new(),
        })
    }

    pub fn add(self: &Arc<Self>, ended: Ended) {
        let queue = &self.emitter.queue;
        (self.registered).call_once(|| {
            let _ = queue.send(Command::AddHolder(Arc::downgrade(self) as _));
        });
        let mut waiting = lock(&self.waiting);
        waiting.requests += ended.requests.len();
        waiting.batches.push(ended);
        let mut excess = Vec::new();
        while waiting.batches.len() > 1
            && (waiting.batches.len() > MAX_WAITING_BATCHES
                || waiting.requests > MAX_WAITING_REQUESTS)
        {
            let oldest = waiting.batches.remove(0);
            waiting.requests -= oldest.requests.len();
            excess.push(oldest);
        }
        drop(waiting);
        excess.iter_mut().for_each(|ended| self.share(ended));
        queue.wake.request_tick();
    }

    fn share(&self, ended: &mut Ended) {
        ended.share(&self.settings, |span| self.emitter.emit(span));
    }
}

impl Holder for Shares {
    fn release(&self, all: bool) -> bool {
        let now_ns = now_ns();
        // The list's own reference is the last one, so nothing can add to the work.
        let is_complete = |ended: &Ended| Arc::strong_count(&ended.batch) == 1;
        let is_due = |ended: &mut Ended| all || is_complete(ended) || now_ns >= ended.due_ns;
        let mut due = {
            let waiting = &mut *lock(&self.waiting);
            let due = Vec::from_iter(waiting.batches.extract_if(.., is_due));
            waiting.requests -= due.iter().map(|ended| ended.requests.len()).sum::<usize>();
            due
        };
        due.retain_mut(|ended| {
            let was_complete = is_complete(ended);
            self.share(ended);
            if now_ns >= ended.due_ns {
                (ended.due_ns, ended.waits) = (now_ns + PATIENCE_NS, ended.waits + 1);
                // A flush leaves the holds, as the work that decides on a trace may be yet to come.
                ended.link.hold = None;
                (ended.requests.iter_mut()).for_each(|request| request.context.hold = None);
            }
            !was_complete && ended.waits < MAX_WAITS
        });
        let waiting = &mut *lock(&self.waiting);
        waiting.requests += due.iter().map(|ended| ended.requests.len()).sum::<usize>();
        waiting.batches.splice(..0, due);
        !waiting.batches.is_empty()
    }
}
