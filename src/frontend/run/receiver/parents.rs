//! Finds the parent of each piece of one device's work, and emits the spans that exist only to be one.

use std::sync::Arc;

use super::super::abi::Answer;
use super::super::wire::{Batch, Event, Kind, Work};
use super::bursts::Bursts;
use super::clock::monotonic_ns;
use super::requests::SharedWork;
use super::shared::{Parentless, Shared};
use crate::frontend::naming::{Name, Origin};
use crate::gpu::Engine;
use crate::record::keys::gpu::UNSAMPLED_KERNELS;
use crate::record::{Class, Request, SpanContext, SpanHead, SpanId, SpanRecord, TraceId, Track};
use crate::sys::sync::lock;

/// Its times are tenzr's.
pub(super) struct Parents<'a> {
    shared: &'a Shared,
    pub program: Arc<str>,
    /// The device's.
    pub ordinal: u32,
    pub bursts: Bursts,
    pub shared_work: SharedWork,
    /// When the current frame began, and whether it has sampled work.
    frame_start_ns: Option<u64>,
    is_frame_sampled: bool,
    /// For the latest batch: when it was submitted, the requests that were in flight then, and whether
    /// some of its work is in a burst.
    submitted_ns: u64,
    in_flight: Vec<Request>,
    pub is_in_burst: bool,
}

impl<'a> Parents<'a> {
    pub fn new(shared: &'a Shared, program: Arc<str>, ordinal: u32) -> Self {
        Self {
            shared,
            program,
            ordinal,
            bursts: Bursts::default(),
            shared_work: SharedWork::default(),
            frame_start_ns: None,
            is_frame_sampled: false,
            submitted_ns: 0,
            in_flight: Vec::new(),
            is_in_burst: false,
        }
    }

    /// Ends the burst or the batch that work at this time would not belong to.
    pub fn advance(&mut self, monotonic_ns: u64) {
        let shared = self.shared;
        let time_ns = shared.offset.apply(monotonic_ns);
        self.bursts.advance(time_ns);
        if shared.has_proxy() {
            self.in_flight = lock(&shared.timeline).in_flight(monotonic_ns, shared.offset);
            (self.shared_work).advance(&shared.handle, &self.in_flight, time_ns);
        }
    }

    /// Whether [`idle`](Self::idle) may yet have something to do.
    pub fn awaits_time(&self) -> bool {
        self.bursts.has_open_burst() || self.shared_work.is_open()
    }

    pub fn idle(&mut self) {
        self.advance(monotonic_ns());
    }

    /// Prepares for calls of [`context`](Self::context), with the requests of the last [`advance`](Self::advance).
    pub fn begin_launch(&mut self, monotonic_ns: u64) {
        self.submitted_ns = self.shared.offset.apply(monotonic_ns);
        self.is_in_burst = false;
    }

    /// Prepares for a batch's calls of [`context`](Self::context). Returns whether it has made pieces of
    /// work of its unsampled stretches.
    ///
    /// The layer decides whether work is wanted as it is recorded, and its request may come only later.
    /// Then nothing is known of it but its time, which still belongs to that request.
    pub fn begin_batch(&mut self, batch: &mut Batch) -> bool {
        self.advance(batch.submitted_ns);
        self.begin_launch(batch.submitted_ns);
        self.frame_start_ns.get_or_insert(self.submitted_ns);
        let has_sampled_request = self.in_flight.iter().any(|it| it.context.is_sampled());
        let is_wanted = self.shared.is_replay || (has_sampled_request && !batch.may_have_parents);
        if !is_wanted || !batch.events.contains(&Event::Unsampled) {
            return false;
        }
        for event in std::mem::take(&mut batch.events) {
            match event {
                Event::Unsampled => batch.events.extend(unsampled_work()),
                other => batch.events.push(other),
            }
        }
        true
    }

    /// What work hangs under to which the program has given this parent, if that is sampled. The engine is
    /// that of the work's device, if that is known yet.
    pub fn context(&mut self, given: Answer, engine: Option<&Engine>) -> Option<SpanContext> {
        let context = self.find(given, engine);
        self.is_frame_sampled |= context.is_some();
        context
    }

    fn find(&mut self, given: Answer, engine: Option<&Engine>) -> Option<SpanContext> {
        let (shared, handle) = (self.shared, &self.shared.handle);
        let held = |context| Some(handle.spans().held(context)).filter(SpanContext::is_sampled);
        if let Some(mut context) = context_of(given) {
            if shared.is_replay {
                context.flags |= SpanContext::SAMPLED;
            }
            return held(context);
        }
        match &shared.parentless {
            Parentless::UnderCaller(caller) => held(caller.clone()),
            Parentless::UnderRequests if !shared.is_replay || !self.in_flight.is_empty() => {
                (self.shared_work).parent(handle, &self.program, &self.in_flight, self.submitted_ns)
            }
            Parentless::UnderRequests | Parentless::InBursts => {
                self.is_in_burst = true;
                self.bursts.context(self.submitted_ns, || match engine {
                    Some(engine) => engine.sampled_parent(handle),
                    None => handle.spans().parent_for_gpu_work(),
                })
            }
        }
    }

    /// A trace file gets a span from each present to the next, which a report takes for a step.
    pub fn present(&mut self, time_ns: u64) {
        self.bursts.present();
        let handle = &self.shared.handle;
        let start_ns = self.frame_start_ns.replace(time_ns).unwrap_or(time_ns);
        if std::mem::take(&mut self.is_frame_sampled) && handle.has_recorder() {
            let own_trace = SpanContext {
                trace_id: TraceId::random(),
                ..SpanContext::NONE
            };
            let mut frame = SpanRecord::default();
            frame.restart(&own_trace, Class::Span);
            frame.name.push_str("frame");
            frame.head.start_ns = start_ns.min(time_ns);
            frame.head.end_ns = time_ns;
            frame.head.is_async = true;
            frame.head.export = false;
            frame.head.marks = SpanHead::FRAME;
            handle.emit(&frame);
        }
    }

    /// Emits the spans that are complete, or at the device's end all of them.
    pub fn emit_due(&mut self, is_last: bool) {
        self.bursts.take_roots(is_last, |mut root| {
            root.name.push_str(&self.program);
            root.head.track = Track::Device {
                device: self.ordinal,
                stream: 0,
            };
            self.shared.handle.emit(&root);
        });
        if is_last {
            self.shared_work.close(&self.shared.handle);
        }
    }
}

fn unsampled_work() -> [Event; 2] {
    let work = Work {
        name: Name::new(UNSAMPLED_KERNELS.into(), Origin::Own),
        outer_label: None,
        kind: Kind::Other,
        ends_step: true,
        expected_ns: 0,
        repeats: 0,
    };
    let parent = Event::Parent {
        parent: Answer::default(),
        thread_id: 0,
    };
    [parent, Event::Work { work }]
}

/// The program's sampler has decided already, so this one's is not asked.
fn context_of(parent: Answer) -> Option<SpanContext> {
    let [high, low] = parent.trace_id.map(u128::from);
    let context = SpanContext {
        trace_id: TraceId(high << 64 | low),
        span_id: SpanId(parent.span_id),
        flags: parent.flags,
        remote: true,
        ..SpanContext::NONE
    };
    context.is_span().then_some(context)
}
