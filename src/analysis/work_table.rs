//! Device work, added up by its name and its kind.

use foldhash::HashMap;

use super::units::us;
use super::{KernelSummary, WorkKind};
use crate::format::{Event, KernelSums, Kind, Trace};

#[derive(Clone, Copy)]
struct Runs {
    count: u64,
    total_ns: i128,
    /// `None` if some of the runs are known only by their sum.
    min_ns: Option<i64>,
    max_ns: i64,
    bytes: Option<u64>,
    is_estimated: bool,
}

#[derive(Default)]
pub(super) struct WorkTable(HashMap<(u32, WorkKind), Runs>);

fn work_kind(kind: Kind) -> WorkKind {
    match kind {
        Kind::Collective => WorkKind::Collective,
        Kind::Transfer => WorkKind::Transfer,
        Kind::Memset => WorkKind::Memset,
        _ => WorkKind::Kernel,
    }
}

impl WorkTable {
    /// `ns` is how much of its time counts.
    pub fn add(&mut self, trace: &Trace, event: &Event, ns: i64) {
        let count = trace.runs(event);
        let run = Runs {
            count,
            total_ns: ns.into(),
            min_ns: (count == 1).then_some(ns),
            max_ns: ns,
            bytes: trace.bytes(event),
            is_estimated: trace.estimated.get(event.serial).is_some(),
        };
        self.add_runs((event.name, work_kind(event.kind)), run);
    }

    /// Adds the runs of a kernel that have no spans. With a count of zero, it is only the time that
    /// the spans lost to rounding.
    pub fn add_rest(&mut self, kernel: &KernelSums) {
        let runs = Runs {
            count: kernel.count,
            total_ns: kernel.total_ns.into(),
            min_ns: (kernel.count == 0).then_some(i64::MAX),
            // The summary's longest run may be one that has a span.
            max_ns: kernel.max_ns.min(kernel.total_ns),
            bytes: None,
            is_estimated: kernel.is_estimated,
        };
        self.add_runs((kernel.name, work_kind(kernel.kind)), runs);
    }

    pub fn merge(&mut self, other: &Self) {
        for (key, runs) in &other.0 {
            self.add_runs(*key, *runs);
        }
    }

    fn add_runs(&mut self, key: (u32, WorkKind), more: Runs) {
        let add = |runs: &mut Runs| {
            runs.count = runs.count.saturating_add(more.count);
            runs.total_ns += more.total_ns;
            runs.min_ns = runs.min_ns.zip(more.min_ns).map(|(a, b)| a.min(b));
            runs.max_ns = runs.max_ns.max(more.max_ns);
            runs.is_estimated |= more.is_estimated;
            runs.bytes = runs.bytes.and_then(|sum| sum.checked_add(more.bytes?));
        };
        self.0.entry(key).and_modify(add).or_insert(more);
    }

    /// By total time.
    pub fn rows(&self, trace: &Trace) -> Vec<KernelSummary> {
        let with_runs = self.0.iter().filter(|(_, runs)| runs.count > 0);
        let rows = with_runs.map(|(&(name, kind), runs)| KernelSummary {
            name: trace.names[name as usize].to_string(),
            kind,
            count: runs.count,
            total_us: us(runs.total_ns),
            mean_us: us(runs.total_ns) / runs.count as f64,
            median_us: None,
            min_us: us(runs.min_ns.unwrap_or(0)),
            max_us: us(runs.max_ns),
            bytes: runs.bytes,
            is_summed: runs.min_ns.is_none(),
            is_estimated: runs.is_estimated,
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| {
            b.total_us
                .total_cmp(&a.total_us)
                .then_with(|| (&a.name, a.kind).cmp(&(&b.name, b.kind)))
        });
        rows
    }
}
