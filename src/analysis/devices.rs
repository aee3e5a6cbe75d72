//! What each device did with its time, and the table of its work.

use std::ops::Range;

use foldhash::HashMap;

use super::idle;
use super::lineage::Lineage;
use super::ranks::{CollectiveRun, CollectiveRuns};
use super::summary::Gap;
use super::units::{natural_order, us};
use super::{DeviceSummary, KernelSummary, WorkKind};
use crate::format::{Event, Kind, Trace, classify};

/// Launching a kernel costs the host about this long.
pub(super) const SHORT_KERNEL_NS: i64 = 10_000;
const MAX_EXPLAINED_DEVICES: usize = 16;

/// The length of a union of intervals that are added in the order of their starts.
#[derive(Clone, Copy)]
pub(super) struct Union {
    covered_ns: i64,
    until_ns: i64,
}

impl Default for Union {
    fn default() -> Self {
        Self::from(i64::MIN)
    }
}

impl Union {
    /// One that ignores what lies before `start_ns`.
    pub fn from(start_ns: i64) -> Self {
        Self {
            covered_ns: 0,
            until_ns: start_ns,
        }
    }

    pub fn covered_ns(&self) -> i64 {
        self.covered_ns
    }

    /// Returns how much of the interval is new.
    pub fn add(&mut self, start_ns: i64, end_ns: i64) -> i64 {
        let new_ns = end_ns.saturating_sub(start_ns.max(self.until_ns)).max(0);
        self.covered_ns += new_ns;
        self.until_ns = self.until_ns.max(end_ns);
        new_ns
    }
}

/// The host's waits, joined where they overlap, each with the time waited before it.
struct Waits(Vec<(i64, i64, i64)>);

impl Waits {
    fn new(trace: &Trace) -> Self {
        let mut union = Union::default();
        let waits = trace
            .events
            .iter()
            .filter(|event| event.kind == Kind::Sync)
            .filter_map(|event| {
                let new_ns = union.add(event.start_ns, event.end_ns);
                (new_ns > 0).then(|| {
                    (
                        event.end_ns - new_ns,
                        event.end_ns,
                        union.covered_ns - new_ns,
                    )
                })
            });
        Self(waits.collect())
    }

    fn before(&self, time_ns: i64) -> i64 {
        let begun = &self.0[..self.0.partition_point(|wait| wait.0 < time_ns)];
        begun.last().map_or(0, |&(start, end, earlier)| {
            earlier + end.min(time_ns) - start
        })
    }
}

#[derive(Default)]
struct Device {
    start_ns: i64,
    busy: Union,
    compute: Union,
    transfer: Union,
    collective: Union,
    compute_or_collective: Union,
    busy_while_waited_ns: i64,
    longest_gap: Option<(i64, Event)>,
    work: WorkTable,
    kernel_runs: u64,
    brief_launches: u64,
    collectives: HashMap<(u32, u64), Vec<CollectiveRun>>,
}

impl Device {
    fn add(&mut self, event: &Event, waits: &Waits) {
        let Event {
            start_ns, end_ns, ..
        } = *event;
        let gap_ns = start_ns - self.busy.until_ns.max(self.start_ns);
        if gap_ns > self.longest_gap.map_or(0, |gap| gap.0) {
            self.longest_gap = Some((gap_ns, *event));
        }
        let new_ns = self.busy.add(start_ns, end_ns);
        self.busy_while_waited_ns += waits.before(end_ns) - waits.before(end_ns - new_ns);
        let own = match event.kind {
            Kind::Transfer => &mut self.transfer,
            Kind::Collective => &mut self.collective,
            _ => &mut self.compute,
        };
        own.add(start_ns, end_ns);
        if event.kind != Kind::Transfer {
            self.compute_or_collective.add(start_ns, end_ns);
        }
    }
}

/// The devices by name, and the table of the work of all of them.
pub(super) fn devices(
    lineage: &Lineage,
    run: &Range<i64>,
) -> (Vec<DeviceSummary>, Vec<KernelSummary>) {
    let trace = lineage.trace;
    let waits = Waits::new(trace);
    let mut devices = HashMap::<u32, Device>::default();
    for (index, event) in lineage.work() {
        let first = || Device {
            start_ns: event.start_ns,
            ..Device::default()
        };
        let device = devices.entry(trace.group_of(event)).or_insert_with(first);
        device.add(event, &waits);
        device.work.add(trace, event);
        if event.kind == Kind::Kernel {
            device.kernel_runs += 1;
            let is_brief = event.duration_ns() < SHORT_KERNEL_NS;
            device.brief_launches += u64::from(is_brief && !lineage.is_in_graph(index));
        } else if event.kind == Kind::Collective {
            let ranks = trace.process_groups.get(event.serial).unwrap_or(0);
            let runs = device.collectives.entry((event.name, ranks)).or_default();
            runs.push((event.duration_ns(), trace.bytes(event)));
        }
    }
    let mut all_work = WorkTable::default();
    devices
        .values()
        .for_each(|device| all_work.merge(&device.work));
    // Each takes a pass over the trace, so a file of countless devices gets them for the busiest.
    let mut by_busy: Vec<_> = devices
        .iter()
        .map(|(group, device)| (-device.busy.covered_ns, *group))
        .collect();
    by_busy.sort_unstable();
    by_busy.truncate(MAX_EXPLAINED_DEVICES);
    let summarise = |(group, device): (u32, Device)| {
        let (total_ns, busy_ns) = (
            device.busy.until_ns - device.start_ns,
            device.busy.covered_ns,
        );
        let (compute_ns, either_ns) = (
            device.compute.covered_ns,
            device.compute_or_collective.covered_ns,
        );
        DeviceSummary {
            name: trace.groups[group as usize].name.clone(),
            total_us: us(total_ns),
            busy_us: us(busy_ns),
            idle_us: us(total_ns - busy_ns),
            compute_us: us(compute_ns),
            transfer_us: us(device.transfer.covered_ns),
            collective_us: us(device.collective.covered_ns),
            exposed_transfer_us: us(busy_ns - either_ns),
            exposed_collective_us: us(either_ns - compute_ns),
            exposed_sync_us: us(waits.before(i64::MAX) - device.busy_while_waited_ns),
            work: device.work.rows(trace),
            kernel_runs: device.kernel_runs,
            brief_launches: device.brief_launches,
            idle_causes: match by_busy.iter().any(|busy| busy.1 == group) {
                true => idle::causes(lineage, group, run),
                false => Vec::new(),
            },
            collective_runs: (device.collectives.into_iter())
                .map(|((name, ranks), runs)| {
                    ((trace.names[name as usize].to_string(), ranks), runs)
                })
                .filter(|((name, _), _)| !classify::is_point_to_point(name))
                .collect::<CollectiveRuns>(),
            longest_gap: device.longest_gap.map(|(ns, next)| Gap {
                start_us: us(next.start_ns - ns - trace.events[0].start_ns),
                length_us: us(ns),
                before: trace.name(&next).into(),
            }),
        }
    };
    let mut devices: Vec<_> = devices.into_iter().map(summarise).collect();
    devices.sort_by_cached_key(|device| natural_order(&device.name));
    (devices, all_work.rows(trace))
}

#[derive(Clone, Copy)]
struct Runs {
    count: u64,
    total_ns: i128,
    min_ns: i64,
    max_ns: i64,
    bytes: Option<u64>,
}

/// Device work by its name and its kind.
#[derive(Default)]
struct WorkTable(HashMap<(u32, WorkKind), Runs>);

impl WorkTable {
    fn add(&mut self, trace: &Trace, event: &Event) {
        let kind = match event.kind {
            Kind::Collective => WorkKind::Collective,
            Kind::Transfer => WorkKind::Transfer,
            Kind::Memset => WorkKind::Memset,
            _ => WorkKind::Kernel,
        };
        let ns = event.duration_ns();
        let run = Runs {
            count: 1,
            total_ns: ns.into(),
            min_ns: ns,
            max_ns: ns,
            bytes: trace.bytes(event),
        };
        self.add_runs((event.name, kind), run);
    }

    fn merge(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|(key, runs)| self.add_runs(*key, *runs));
    }

    fn add_runs(&mut self, key: (u32, WorkKind), more: Runs) {
        let add = |runs: &mut Runs| {
            runs.count += more.count;
            runs.total_ns += more.total_ns;
            (runs.min_ns, runs.max_ns) =
                (runs.min_ns.min(more.min_ns), runs.max_ns.max(more.max_ns));
            runs.bytes = runs.bytes.and_then(|sum| sum.checked_add(more.bytes?));
        };
        self.0.entry(key).and_modify(add).or_insert(more);
    }

    /// By total time.
    fn rows(&self, trace: &Trace) -> Vec<KernelSummary> {
        let rows = self.0.iter().map(|(&(name, kind), runs)| KernelSummary {
            name: trace.names[name as usize].to_string(),
            kind,
            count: runs.count,
            total_us: us(runs.total_ns),
            mean_us: us(runs.total_ns) / runs.count as f64,
            min_us: us(runs.min_ns),
            max_us: us(runs.max_ns),
            bytes: runs.bytes,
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
