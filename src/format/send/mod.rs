//! Sending a trace that was read from a file on to a tracing backend.

mod devices;
mod plan;
mod span;
mod summary;

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use self::plan::Planner;
use super::{Slice, Trace, json};
use crate::record::{Class, KernelName, SpanContext, SpanId, SpanRecord, TraceId, w3c};
use crate::sys::clock;
use crate::{Error, ErrorKind, Handle, Result};

/// Times before September 2001 count from a boot or from the start of a profile, not from 1970.
const FIRST_WALL_CLOCK_NS: i64 = 1_000_000_000_000_000_000;
/// The most that is sent between two flushes.
const BYTES_PER_FLUSH: usize = 1 << 20;

/// How [`Trace::send`] sends a trace.
#[derive(Clone, Debug)]
pub struct SendOptions {
    name: String,
    parent: Option<SpanContext>,
    max_spans: usize,
    ends_now: bool,
}

impl SendOptions {
    /// Sends every span, in a new trace whose root span has this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            parent: None,
            max_spans: usize::MAX,
            ends_now: false,
        }
    }

    /// Puts the root span under the span that a W3C `traceparent` names, sampled or not.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if the header is malformed.
    pub fn traceparent(mut self, header: &str) -> Result<Self> {
        self.parent = Some(w3c::parse_traceparent(header)?);
        Ok(self)
    }

    /// Sends at most this many spans, the root and the summaries included. The longest are kept. The
    /// other device work is in the summary of its nearest kept ancestor, which also counts the other
    /// spans. The root's summaries, one for each device, are sent even if there is no room for them.
    #[must_use]
    pub fn max_spans(mut self, max_spans: usize) -> Self {
        self.max_spans = max_spans;
        self
    }

    /// Moves the trace in time so that it ends now, where a backend's search looks first. That
    /// always happens to a trace whose times are not wall-clock times.
    #[must_use]
    pub fn ends_now(mut self, ends_now: bool) -> Self {
        self.ends_now = ends_now;
        self
    }
}

/// What [`Trace::send`] sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendReport {
    /// The id under which a backend shows the trace.
    pub trace_id: TraceId,
    /// The spans that were sent, the root and the summaries included.
    pub spans: u64,
    /// The spans that were over the budget.
    pub omitted: u64,
    /// Whether the trace was moved in time to end now.
    pub moved: bool,
    /// How long ago the trace ended, as it was sent.
    pub age: Duration,
}

impl Trace {
    /// Sends the trace through a pipeline as one tree of spans, and waits until they are delivered.
    ///
    /// Kernels go under the calls that launched them, each of which gets a `gpu_summary`. Instants
    /// become span events, and counters are not sent.
    /// `progress` is called now and then with the spans sent so far and the total.
    /// It queues up to 1 MiB of spans at a time, so leave `OTEL_BSP_MAX_QUEUE_SIZE` unset.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if the trace is empty or the budget is zero,
    /// [`ErrorKind::InvalidState`] if the pipeline is disabled, or what [`Handle::flush`] returns.
    pub fn send(
        &self,
        handle: &Handle,
        options: &SendOptions,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<SendReport> {
        let refusal = if self.events.is_empty() {
            Some((ErrorKind::InvalidInput, "the trace has no events to send"))
        } else if options.max_spans == 0 {
            Some((
                ErrorKind::InvalidInput,
                "the span budget is 0: the root span needs 1",
            ))
        } else if handle.settings().disabled {
            Some((
                ErrorKind::InvalidState,
                "nothing can be sent while OTEL_SDK_DISABLED is true",
            ))
        } else {
            None
        };
        if let Some((kind, message)) = refusal {
            return Err(Error::new(kind, message));
        }
        let planner = Planner::new(self);
        let plan = planner.plan(options.max_spans);
        let window = self.window_ns();
        let moved = options.ends_now || self.base_ns + window.start < FIRST_WALL_CLOCK_NS;
        let base_ns = if moved {
            clock::now_ns() as i64 - window.end
        } else {
            self.base_ns
        };
        let new_trace = || SpanContext {
            trace_id: TraceId::random(),
            ..SpanContext::NONE
        };
        let mut outer = options.parent.clone().unwrap_or_else(new_trace);
        outer.flags |= SpanContext::SAMPLED;
        let root = Slice {
            name: &options.name,
            start_ns: window.start,
            end_ns: window.end,
            ..Slice::default()
        };

        let sender = Sender {
            trace: self,
            parents: &planner.parents,
            devices: devices::describe(self),
            kernel_names: vec![OnceCell::new(); self.names.len()],
            base_ns,
            max_events: handle.settings().max_events,
            max_event_attributes: handle.settings().max_event_attributes,
        };
        let ids: Vec<_> = plan.spans.iter().map(|_| SpanId::random()).collect();
        let context_of = |position: usize| SpanContext {
            span_id: ids[position],
            remote: false,
            ..outer.clone()
        };
        let flush_bytes = BYTES_PER_FLUSH.min(handle.settings().max_queue_bytes / 8);
        let total = plan.span_count() as u64;
        let mut sent = 0;
        let mut pending_bytes = 0;
        let mut emit = |record: &SpanRecord| {
            handle.emit(record);
            sent += 1;
            pending_bytes += size_of_val(&record.head) + record.view().size();
            // The queue drops what does not fit, so it is never given much at once.
            if pending_bytes >= flush_bytes || sent == total {
                handle.flush()?;
                pending_bytes = 0;
                progress(sent, total);
            }
            Result::Ok(())
        };
        let mut record = SpanRecord::default();
        record
            .attributes
            .set_limit(handle.settings().max_attributes);
        for (span, &span_id) in plan.spans.iter().zip(&ids) {
            match span.event {
                Some(_) => record.restart(&context_of(span.parent), Class::Span),
                None => record.restart(&outer, Class::Span),
            }
            record.head.span_id = span_id;
            sender.fill(&mut record, span, &root);
            emit(&record)?;
        }
        for (&(parent, device), indices) in &plan.summaries {
            record.restart(&context_of(parent), Class::Span);
            sender.fill_summary(&mut record, device, indices);
            emit(&record)?;
        }
        Ok(SendReport {
            trace_id: outer.trace_id,
            spans: total,
            omitted: plan.omitted,
            moved,
            age: Duration::from_nanos(clock::now_ns().saturating_sub_signed(base_ns + window.end)),
        })
    }
}

struct Sender<'t> {
    trace: &'t Trace,
    parents: &'t [Option<u32>],
    /// By group.
    devices: Vec<json::Object>,
    /// By the index of the name.
    kernel_names: Vec<OnceCell<Arc<KernelName>>>,
    base_ns: i64,
    max_events: u32,
    max_event_attributes: u32,
}
