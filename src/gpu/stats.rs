//! Statistics of every measured scope, exported or not, in bounded memory.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;

use super::ScopeKind;
use super::outlier::History;
use crate::record::Histogram;
use crate::sys::text::truncated;

/// Labels of each kind that get statistics of their own.
pub(super) const MAX_LABELS: usize = 1_000;
const MAX_LABEL_CHARS: usize = 1_024;
pub(super) const OTHER_LABELS: &str = "(other)";
const RECENT_SLOTS: usize = 8_192;
const RECENT_HALF_LIFE_NS: u64 = 10_000_000_000;
/// The buckets of the exported histogram: 1, 2 and 5 in each decade from 1 µs to 50 s.
const BOUNDS_NS: [u64; 24] = {
    let mut bounds = [0; 24];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = [1_000, 2_000, 5_000][index % 3] * 10u64.pow(index as u32 / 3);
        index += 1;
    }
    bounds
};

/// What a GPU front end has seen since it was made.
///
/// Scopes are counted when their results are collected, and always
/// `measured == exported + omitted + invalid + lost`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GpuStats {
    /// Scopes of sampled traces that tenzr set out to time.
    pub measured: u64,
    /// Those that became spans.
    pub exported: u64,
    /// Those under the threshold, over the budget or over their trace's cap.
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

/// How one duration compares with those before it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Comparison {
    /// Over the running median.
    pub slowdown: Option<f64>,
    /// How many durations that median stands on.
    pub history: u64,
    pub is_outlier: bool,
    /// The key to [`Table::recent`].
    pub slot: usize,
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
    fn record(&mut self, duration_ns: u64) {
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
        }
    }
}

#[derive(Debug)]
pub(super) struct Durations {
    pub buckets: Buckets,
    quantiles: Option<hdrhistogram::Histogram<u64>>,
    /// Finding the median takes microseconds, so it is done again only at `refresh_at` durations.
    median_ns: u64,
    refresh_at: u64,
    latest: History,
    slot: usize,
}

impl Durations {
    fn new(slot: usize) -> Self {
        Self {
            buckets: Buckets::default(),
            // Two significant figures make buckets at most 0.8% wide.
            quantiles: hdrhistogram::Histogram::new(2).ok(),
            median_ns: 0,
            refresh_at: 0,
            latest: History::default(),
            slot,
        }
    }

    fn record(&mut self, duration_ns: u64) -> Comparison {
        let comparison = Comparison {
            slowdown: (self.median_ns != 0).then(|| duration_ns as f64 / self.median_ns as f64),
            history: self.buckets.count,
            is_outlier: self.latest.record(duration_ns),
            slot: self.slot,
        };
        self.buckets.record(duration_ns);
        let count = self.buckets.count;
        if let Some(quantiles) = &mut self.quantiles
            && quantiles.record(duration_ns).is_err()
        {
            quantiles.saturating_record(duration_ns);
        }
        if count >= self.refresh_at {
            self.median_ns = self.quantile_ns(0.5);
            self.refresh_at = count + (count / 8).min(1_024);
        }
        comparison
    }

    fn quantile_ns(&self, quantile: f64) -> u64 {
        let middle = |all: &hdrhistogram::Histogram<u64>| {
            all.median_equivalent(all.value_at_quantile(quantile))
        };
        let estimate = self.quantiles.as_ref().map_or(0, middle);
        estimate.max(self.buckets.min_ns).min(self.buckets.max_ns)
    }
}

/// Durations by kind and label.
#[derive(Debug, Default)]
pub(super) struct Table {
    labels: [HashMap<Box<str>, Durations>; ScopeKind::ALL.len()],
    /// Recent occurrences by hash of the label, so that rarity is known past `MAX_LABELS` too.
    recent: Vec<u32>,
    aged_at_ns: u64,
}

impl Table {
    pub fn record(&mut self, kind: ScopeKind, label: &str, duration_ns: u64) -> Comparison {
        let label = match label.len() {
            ..=MAX_LABEL_CHARS => label,
            _ => truncated(label, MAX_LABEL_CHARS),
        };
        let labels = &mut self.labels[kind as usize];
        let comparison = if let Some(known) = labels.get_mut(label) {
            known.record(duration_ns)
        } else {
            let hash = foldhash::quality::FixedState::default().hash_one((kind, label));
            let slot = hash as usize % RECENT_SLOTS;
            let key = if labels.len() < MAX_LABELS {
                label
            } else {
                OTHER_LABELS
            };
            let entry = labels.entry(key.into());
            entry
                .or_insert_with(|| Durations::new(slot))
                .record(duration_ns);
            Comparison {
                slot,
                ..Comparison::default()
            }
        };
        self.recent.resize(RECENT_SLOTS, 0);
        self.recent[comparison.slot] = self.recent[comparison.slot].saturating_add(1);
        comparison
    }

    /// About how often a label ran in the last twenty seconds.
    pub fn recent(&self, slot: usize) -> u32 {
        self.recent.get(slot).copied().unwrap_or(0)
    }

    pub fn age(&mut self, now_ns: u64) {
        let half_lives = now_ns.saturating_sub(self.aged_at_ns) / RECENT_HALF_LIFE_NS;
        if half_lives != 0 {
            self.aged_at_ns = now_ns;
            for count in &mut self.recent {
                *count >>= half_lives.min(31);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ScopeKind, &str, &Durations)> {
        let kinds = ScopeKind::ALL.into_iter().zip(&self.labels);
        kinds.flat_map(|(kind, all)| all.iter().map(move |(label, it)| (kind, &**label, it)))
    }

    pub fn snapshot(&self) -> Vec<KernelStats> {
        let mut kernels: Vec<_> = self
            .iter()
            .map(|(kind, label, durations)| KernelStats {
                label: label.to_owned(),
                kind,
                count: durations.buckets.count,
                total: Duration::from_nanos(durations.buckets.total_ns),
                max: Duration::from_nanos(durations.buckets.max_ns),
                p50: Duration::from_nanos(durations.quantile_ns(0.5)),
                p99: Duration::from_nanos(durations.quantile_ns(0.99)),
            })
            .collect();
        kernels.sort_by(|a, b| b.total.cmp(&a.total).then_with(|| a.label.cmp(&b.label)));
        kernels
    }
}
