//! GPU work on its way from a front end to the worker, which sums it up for each span.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::{Attributes, Extent, SpanContext, SpanRecord, Summary};

/// A device as one front end sees it.
#[derive(Debug, Default)]
pub(crate) struct GpuDevice {
    /// Its number in [`Track::Device`](super::Track::Device).
    pub ordinal: u32,
    /// What its summaries and metrics say about it.
    pub attributes: Attributes,
    /// `None` if every span is to be exported.
    pub limits: Option<SpanLimits>,
    /// How many of the spans that it offered have been exported, and how many have been left out.
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
}

impl GpuDevice {
    pub fn describe(&self, attributes: &mut Attributes) {
        attributes.set_all(&self.attributes);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SpanLimits {
    pub per_second: u32,
    pub per_trace: u32,
}

/// A span that waits for the worker to judge it, or to find room for it in the budget.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    /// Its `export` is false if only captures and trace files want it.
    pub record: SpanRecord,
    pub rank: Rank,
}

/// What a front end knows about how much a span would tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rank {
    /// About how often its label ran in the last twenty seconds.
    pub recent_runs: u32,
    /// For a run that is far longer than its kernel's usual one, by how much. Otherwise zero. Whether
    /// that makes it an outlier depends on the length of its request, which only the worker learns.
    pub excess_ns: u64,
}

impl Rank {
    pub const ORDINARY: Self = Self {
        recent_runs: u32::MAX,
        excess_ns: 0,
    };
    /// A kernel with fewer recent runs than this is rare.
    pub const RARE_RUNS: u32 = 32;

    /// Whether it is rare, or may be an outlier.
    pub fn is_telling(self) -> bool {
        self.recent_runs < Self::RARE_RUNS || self.excess_ns != 0
    }
}

impl Candidate {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.record.view().size()
    }
}

/// What one span launched on one device in one submission.
#[derive(Debug)]
pub(crate) struct Submission {
    pub parent: SpanContext,
    pub device: Arc<GpuDevice>,
    /// The time of all its scopes, with those that the host timed and those that are only around others.
    pub extent: Extent,
    pub summary: Summary,
    /// Each comes after the one that is its parent.
    pub candidates: Vec<Candidate>,
    /// The time that its unusually long runs added, whether or not they are among the candidates.
    pub excess_ns: u64,
    /// Its work is in no sampled trace, so all that counts is `summary.busy`, in the device's metrics.
    pub is_only_busy_time: bool,
}

impl Submission {
    pub fn new(parent: SpanContext, device: Arc<GpuDevice>, extent: Extent) -> Self {
        Self {
            parent,
            device,
            extent,
            summary: Summary::default(),
            candidates: Vec::new(),
            excess_ns: 0,
            is_only_busy_time: false,
        }
    }

    #[cfg(run_receiver)]
    pub fn of_busy_time(device: Arc<GpuDevice>, start_ns: u64) -> Self {
        Self {
            is_only_busy_time: true,
            ..Self::new(SpanContext::NONE, device, Extent::at(start_ns))
        }
    }

    /// Takes over the work of the same span's next submission, if that is small, and returns by how much
    /// its own [size](Self::size) has grown.
    ///
    /// An engine may hand in each kernel by itself, and then allocating on one thread and freeing on
    /// another costs more than all the rest. This runs under the queue's lock, so both must be small.
    /// A submission with a long run stays apart, since a loop judges each against its own latency.
    pub fn absorb(&mut self, later: &mut Self) -> Option<usize> {
        let is_within = |it: &Self, candidates, summary_bytes| {
            it.excess_ns == 0
                && it.candidates.len() <= candidates
                && it.summary.heap_bytes() <= summary_bytes
        };
        let ids = |it: &Self| (it.parent.trace_id, it.parent.span_id);
        let is_related = ids(self) == ids(later)
            && self.is_only_busy_time == later.is_only_busy_time
            && Arc::ptr_eq(&self.device, &later.device);
        if !(is_related && is_within(self, 127, 8 << 10) && is_within(later, 3, 512)) {
            return None;
        }
        let bytes_before = self.summary.heap_bytes();
        self.summary.merge(&later.summary);
        self.extent = self.extent.joined(Some(later.extent));
        let candidates: usize = later.candidates.iter().map(Candidate::size).sum();
        self.candidates.append(&mut later.candidates);
        Some(self.summary.heap_bytes() - bytes_before + candidates)
    }

    pub fn size(&self) -> usize {
        let candidates: usize = self.candidates.iter().map(Candidate::size).sum();
        size_of::<Self>() + self.summary.heap_bytes() + candidates
    }
}
