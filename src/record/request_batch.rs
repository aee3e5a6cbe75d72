//! A span that serves many requests, as one forward pass of an inference server does.
//!
//! The span's context carries a [`RequestBatch`] to everything under it, GPU work included. So the
//! work is over when no context refers to it any more. `pipeline/open/batch.rs` adds the requests,
//! and `pipeline/open/shares.rs` gives each of them its view of the work.
//!
//! Its lock is a leaf: nothing else is locked while it is held.

use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashSet;

use super::{Class, SpanContext, SpanId, SpanRecord, TraceId, Track};
use crate::sys::sync::lock;

/// How many kernels are remembered for the requests.
const MAX_KERNELS: usize = 16;
/// Work counts for this many batches, each inside the next.
const MAX_NESTING: usize = 4;

/// A device's limits on exported spans, which copies of its kernels count against.
pub(crate) trait Allowance: std::fmt::Debug + Send + Sync {
    /// How many of `kernels` copies each trace may have. The first copy may be of an outlier.
    fn grant(&self, traces: &[TraceId], kernels: usize, has_outlier: bool) -> Vec<usize>;
}

/// A sampled request of a batch.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub context: SpanContext,
    /// Zero if it is not known.
    pub start_ns: u64,
}

/// When a batch's work ran on a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub start_ns: u64,
    pub end_ns: u64,
    /// When the work that started first was handed to its queue, if that is known.
    pub submitted_ns: Option<u64>,
}

/// What has run on devices under a batch.
#[derive(Debug, Default)]
pub(crate) struct DeviceWork {
    pub extent: Option<Extent>,
    pub has_outlier: bool,
    /// Outliers first, and then the longest.
    pub kernels: Vec<SpanRecord>,
    /// That of the first device that has one.
    pub allowance: Option<Arc<dyn Allowance>>,
}

#[derive(Debug, Default)]
pub(crate) struct Members {
    /// Sampled or not.
    pub count: u64,
    pub sampled: Vec<Request>,
    pub known: HashSet<SpanId>,
}

#[derive(Debug)]
pub(crate) struct RequestBatch {
    pub span_id: SpanId,
    /// The trace in which the span is exported, if it was unsampled until a request joined it.
    pub promoted_into: OnceLock<TraceId>,
    /// Another tracer's span for the batch, if that one is exported in place of tenzr's.
    pub foreign: OnceLock<SpanContext>,
    pub members: Mutex<Members>,
    pub work: Mutex<DeviceWork>,
    outer: Option<Arc<RequestBatch>>,
}

impl PartialEq for RequestBatch {
    fn eq(&self, other: &Self) -> bool {
        self.span_id == other.span_id
    }
}

impl RequestBatch {
    fn and_outer(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |batch| batch.outer.as_deref())
    }

    /// Notes time on a device, whether or not a span is exported for it.
    pub fn cover(&self, more: Extent, allowance: Option<&Arc<dyn Allowance>>) {
        for batch in self.and_outer() {
            let work = &mut *lock(&batch.work);
            let extent = work.extent.get_or_insert(more);
            if more.start_ns < extent.start_ns {
                (extent.start_ns, extent.submitted_ns) = (more.start_ns, more.submitted_ns);
            }
            extent.end_ns = extent.end_ns.max(more.end_ns);
            if work.allowance.is_none() {
                work.allowance = allowance.cloned();
            }
        }
    }

    /// Considers an exported span for a place among the main kernels.
    pub fn offer(&self, span: &SpanRecord) {
        let rank = |span: &SpanRecord| (span.head.is_outlier(), span.head.duration_ns());
        let is_kernel = matches!(span.head.class, Class::Kernel | Class::Collective)
            && span.head.track != Track::Host;
        for batch in self.and_outer() {
            let work = &mut *lock(&batch.work);
            work.has_outlier |= span.head.is_outlier();
            let place = work
                .kernels
                .partition_point(|kept| rank(kept) >= rank(span));
            if is_kernel && place < MAX_KERNELS {
                let mut copy = span.clone();
                copy.carried = None;
                work.kernels.truncate(MAX_KERNELS - 1);
                work.kernels.insert(place, copy);
            }
        }
    }
}

impl SpanRecord {
    /// The innermost batch that this span is, or is under.
    #[inline(always)]
    pub fn batch(&self) -> Option<&Arc<RequestBatch>> {
        self.carried.as_ref()?.batch.as_ref()
    }

    pub fn is_batch(&self) -> bool {
        self.batch()
            .is_some_and(|batch| batch.span_id == self.head.span_id)
    }

    #[cold]
    pub fn become_batch(&mut self) {
        if self.is_batch() {
            return;
        }
        let carried = Arc::make_mut(self.carried.get_or_insert_default());
        let has_room = |outer: &Arc<RequestBatch>| outer.and_outer().count() < MAX_NESTING;
        let outer = carried.batch.take().filter(has_room);
        carried.batch = Some(Arc::new(RequestBatch {
            span_id: self.head.span_id,
            promoted_into: OnceLock::new(),
            foreign: OnceLock::new(),
            members: Mutex::default(),
            work: Mutex::default(),
            outer,
        }));
    }
}

impl SpanContext {
    #[inline]
    pub fn batch(&self) -> Option<&Arc<RequestBatch>> {
        self.carried.as_ref()?.batch.as_ref()
    }

    /// Puts work under this context into `batch`, or into none.
    pub fn set_batch(&mut self, batch: Option<&Arc<RequestBatch>>) {
        if self.batch() != batch {
            Arc::make_mut(self.carried.get_or_insert_default()).batch = batch.cloned();
        }
    }

    /// The context as it is now. One that was taken in an unsampled batch gives way to that of the
    /// batch's span, once a sampled request has joined it.
    pub fn up_to_date(self) -> Self {
        let unsampled = self.batch().filter(|_| !self.is_sampled());
        match unsampled.and_then(|batch| Some((batch.span_id, *batch.promoted_into.get()?))) {
            None => self,
            Some((span_id, trace_id)) => Self {
                trace_id,
                span_id,
                flags: Self::SAMPLED | Self::RANDOM,
                remote: false,
                ..self
            },
        }
    }
}
