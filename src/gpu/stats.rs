//! Statistics of every measured scope, exported or not, in bounded memory.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::ScopeKind;
use crate::record::keys::gpu::OTHER_KERNELS;
use crate::record::{DURATION_BOUNDS_NS as BOUNDS_NS, Histogram, KernelName};
use crate::sys::text::truncated;

/// Labels of each kind that get statistics of their own.
pub(super) const MAX_LABELS: usize = 1_000;
const MAX_LABEL_CHARS: usize = 1_024;

/// What a GPU front end has seen since it was made.
///
/// Scopes are counted when their results are collected, and always
/// `measured == exported + omitted + invalid + lost`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GpuStats {
    /// Scopes of sampled traces that tenzr set out to time.
    pub measured: u64,
    /// Those that became spans of their own. Until the next flush, this includes those that wait for
    /// their request to end, although the budget may then have no room for them.
    pub exported: u64,
    /// Those that only a summary tells of: under the threshold, over the budget or their trace's cap,
    /// or in a trace that was not slow enough to keep.
    pub omitted: u64,
    /// Those whose timestamps were zero, reversed, stale or impossible.
    pub invalid: u64,
    /// Those with no result: never submitted, past the limit on query sets, or on a lost device.
    pub lost: u64,
    /// Scopes that this device cannot time. They are not part of `measured`.
    pub untimed: u64,
    /// How far the latest spans may lie from their true place on the host's clock. It does not
    /// affect their durations.
    pub clock_uncertainty: Option<Duration>,
    /// An upper bound on the timestamp query sets that are alive.
    pub query_sets: u32,
    /// Bytes in use in the GPU API's allocator at the latest reading, where it reports them.
    pub memory_allocated_bytes: Option<u64>,
    /// Bytes that the allocator held from the driver at that reading, used or not.
    pub memory_reserved_bytes: Option<u64>,
    /// One entry per label, the greatest total first. Past 1,000 labels of a kind, new ones share
    /// an entry labelled `(other)`.
    pub kernels: Vec<KernelStats>,
}

impl GpuStats {
    /// The entry with this label. Where a transfer or a wait shares a kernel's label, it is the
    /// kernel's.
    pub fn kernel(&self, label: &str) -> Option<&KernelStats> {
        let found = self.kernels.iter().filter(|kernel| kernel.label == label);
        found.min_by_key(|kernel| kernel.kind as usize)
    }
}

/// The durations of all valid scopes with one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelStats {
    /// The scopes' label, up to 1,024 characters.
    pub label: String,
    /// What the scopes do.
    pub kind: ScopeKind,
    /// How many there were.
    pub count: u64,
    /// Their exact sum.
    pub total: Duration,
    /// Exactly the longest.
    pub max: Duration,
    /// The median, within 1%.
    pub p50: Duration,
    /// The 99th percentile, within 1%.
    pub p99: Duration,
}

/// What the exported histogram holds of some durations.
#[derive(Clone, Debug)]
pub(super) struct Buckets {
    count: u64,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
    counts: [u64; BOUNDS_NS.len() + 1],
}

impl Default for Buckets {
    fn default() -> Self {
        Self {
            count: 0,
            total_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
            counts: Default::default(),
        }
    }
}

impl Buckets {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn record(&mut self, duration_ns: u64) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(duration_ns);
        self.min_ns = self.min_ns.min(duration_ns);
        self.max_ns = self.max_ns.max(duration_ns);
        self.counts[BOUNDS_NS.partition_point(|&bound| bound < duration_ns)] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
    }

    /// In seconds, as OpenTelemetry has durations.
    pub fn histogram(&self) -> Histogram {
        let seconds = |ns: u64| ns as f64 / 1e9;
        Histogram {
            bounds: BOUNDS_NS.map(seconds).into(),
            counts: self.counts.into(),
            sum: seconds(self.total_ns),
            min: Some(seconds(self.min_ns)),
            max: Some(seconds(self.max_ns)),
            exemplars: Vec::new(),
        }
    }
}

/// The durations of one kind and label.
#[derive(Debug)]
pub(super) struct Durations {
    pub kind: ScopeKind,
    pub name: Arc<KernelName>,
    /// For the metrics: the device's own work, in which a scope around others has no part.
    pub on_device: Buckets,
    /// For the metrics: calls that the host timed.
    pub on_host: Buckets,
    count: u64,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
    quantiles: Option<hdrhistogram::Histogram<u64>>,
    /// Finding the median takes microseconds, so it is done again only at `refresh_at` durations.
    median_ns: u64,
    refresh_at: u64,
}

impl Durations {
    fn new(kind: ScopeKind, name: Arc<KernelName>) -> Self {
        Self {
            kind,
            name,
            on_device: Buckets::default(),
            on_host: Buckets::default(),
            count: 0,
            total_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
            // Two significant figures make buckets at most 0.8% wide.
            quantiles: hdrhistogram::Histogram::new(2).ok(),
            median_ns: 0,
            refresh_at: 0,
        }
    }

    /// Adds a duration, and returns the running median of those before it. That is zero at first.
    pub fn record(&mut self, duration_ns: u64) -> u64 {
        let earlier_median_ns = self.median_ns;
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(duration_ns);
        self.min_ns = self.min_ns.min(duration_ns);
        self.max_ns = self.max_ns.max(duration_ns);
        if let Some(quantiles) = &mut self.quantiles
            && quantiles.record(duration_ns).is_err()
        {
            quantiles.saturating_record(duration_ns);
        }
        if self.count >= self.refresh_at {
            self.median_ns = self.quantile_ns(0.5);
            self.refresh_at = self.count + (self.count / 8).min(1_024);
        }
        earlier_median_ns
    }

    /// Adds runs whose time was apportioned. That has no part in the maximum or the quantiles.
    pub fn record_estimate(&mut self, runs: u64, duration_ns: u64) {
        self.count += runs;
        self.total_ns = self.total_ns.saturating_add(duration_ns);
    }

    fn quantile_ns(&self, quantile: f64) -> u64 {
        let middle = |all: &hdrhistogram::Histogram<u64>| {
            all.median_equivalent(all.value_at_quantile(quantile))
        };
        let estimate = self.quantiles.as_ref().map_or(0, middle);
        estimate.max(self.min_ns).min(self.max_ns)
    }
}

/// Where a label's durations are counted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub index: usize,
    /// The row is `(other)`, so its median says nothing of this label.
    pub is_shared: bool,
}

/// Durations by kind and label. A row is never removed, since metrics must not go down.
#[derive(Debug, Default)]
pub(super) struct Table {
    pub rows: Vec<Durations>,
    /// For each kind, the index of each name's row.
    indices: [HashMap<Arc<KernelName>, usize>; ScopeKind::ALL.len()],
}

impl Table {
    pub fn row_for(&mut self, kind: ScopeKind, name: &Arc<KernelName>) -> Row {
        let indices = &mut self.indices[kind as usize];
        let is_shared = indices.len() >= MAX_LABELS && !indices.contains_key(name);
        let name = if is_shared {
            Arc::new(KernelName::new(OTHER_KERNELS))
        } else {
            Arc::clone(name)
        };
        let index = *indices.entry(name).or_insert_with_key(|name| {
            self.rows.push(Durations::new(kind, Arc::clone(name)));
            self.rows.len() - 1
        });
        Row { index, is_shared }
    }

    pub fn snapshot(&self) -> Vec<KernelStats> {
        let describe = |row: &Durations| {
            let label = row.name.signature.as_ref().unwrap_or(&row.name.short);
            KernelStats {
                label: truncated(label, MAX_LABEL_CHARS).to_owned(),
                kind: row.kind,
                count: row.count,
                total: Duration::from_nanos(row.total_ns),
                max: Duration::from_nanos(row.max_ns),
                p50: Duration::from_nanos(row.quantile_ns(0.5)),
                p99: Duration::from_nanos(row.quantile_ns(0.99)),
            }
        };
        let mut kernels = Vec::from_iter(self.rows.iter().map(describe));
        kernels.sort_by(|a, b| b.total.cmp(&a.total).then_with(|| a.label.cmp(&b.label)));
        kernels
    }
}
