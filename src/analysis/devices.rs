//! What each device did with its time.

use std::ops::Range;

use foldhash::HashMap;

use super::idle;
use super::lineage::{Lineage, Piece};
use super::own_time::OwnTimes;
use super::rank_table::{CollectiveRun, CollectiveRuns};
use super::stretches::{Stretches, length_ns};
use super::summary::Gap;
use super::units::{natural_order, us};
use super::work_table::WorkTable;
use super::{DeviceSummary, KernelSummary};
use crate::format::{Cover, Event, Exchange, Kind, Sums, classify};

/// Launching a kernel costs the host about this long.
pub(super) const SHORT_KERNEL_NS: i64 = 10_000;
const MAX_EXPLAINED_DEVICES: usize = 16;

#[derive(Default)]
struct Device {
    time_ns: Range<i64>,
    /// The latest end of its spans so far, on the trace's own clock.
    until_ns: i64,
    busy: Cover,
    compute: Cover,
    transfer: Cover,
    collective: Cover,
    compute_or_collective: Cover,
    busy_while_waited_ns: i64,
    /// With the work that ends it.
    longest_gap: Option<(Range<i64>, Event)>,
    work: WorkTable,
    kernel_runs: u64,
    brief_launches: u64,
    collectives: HashMap<(u32, u64), Vec<CollectiveRun>>,
}

impl Device {
    /// `time_ns` and `waits` are on a clock that runs only within `counted`.
    fn add(&mut self, event: &Event, time_ns: Range<i64>, waits: &Stretches, counted: &Stretches) {
        for gap in counted.within(self.until_ns..event.start_ns) {
            if length_ns(&gap) > self.longest_gap.as_ref().map_or(0, |it| length_ns(&it.0)) {
                self.longest_gap = Some((gap, *event));
            }
        }
        self.until_ns = self.until_ns.max(event.end_ns);
        let new_ns = self.busy.add(&time_ns);
        self.busy_while_waited_ns += waits.overlap_ns(&(time_ns.end - new_ns..time_ns.end));
        let own = match event.kind {
            Kind::Transfer => &mut self.transfer,
            Kind::Collective => &mut self.collective,
            _ => &mut self.compute,
        };
        own.add(&time_ns);
        if event.kind != Kind::Transfer {
            self.compute_or_collective.add(&time_ns);
        }
    }

    fn add_rest(&mut self, time_ns: &Range<i64>, rest: &Sums) {
        self.busy.add_sum(time_ns, rest.busy_ns);
        self.compute.add_sum(time_ns, rest.compute_ns());
        self.transfer.add_sum(time_ns, rest.transfer_ns);
        self.collective.add_sum(time_ns, rest.collective_ns());
        self.compute_or_collective
            .add_sum(time_ns, rest.kernels_ns());
        for kernel in &rest.kernels {
            self.work.add_rest(kernel);
        }
    }
}

/// Who takes part in a collective: as the trace states, or else as its launch or its own name suggests.
fn exchange(lineage: &Lineage, index: u32) -> Exchange {
    let (trace, event) = (lineage.trace, lineage.event(index));
    trace.exchanges.get(event.serial).unwrap_or_else(|| {
        let upward = std::iter::successors(Some(index), |&at| lineage.parents[at as usize]);
        let mut names = upward.take(8).map(|at| trace.name(lineage.event(at)));
        let launched = names.find_map(classify::launched_collective);
        classify::exchange(launched.unwrap_or(trace.name(event)))
    })
}

/// The devices by name, and the table of the work of all of them, as far as they lie within `time`.
pub(super) fn devices(
    lineage: &Lineage,
    own_times: &OwnTimes,
    time: &Stretches,
) -> (Vec<DeviceSummary>, Vec<KernelSummary>) {
    summarise(lineage, own_times, (time, time), None)
}

/// As [`devices`], for the whole trace. Only the gaps within `explained` get a cause, and collectives
/// are listed with their starts counted from `origin_ns`.
pub(super) fn whole_devices(
    lineage: &Lineage,
    own_times: &OwnTimes,
    explained: &Stretches,
    origin_ns: i64,
) -> (Vec<DeviceSummary>, Vec<KernelSummary>) {
    // A batch may have begun before the only request that tells of it.
    let Range { start, end } = lineage.trace.window_ns();
    let rests = lineage.rests().map(|(account, _)| account.time_ns.start);
    let whole = Stretches::of(rests.fold(start, i64::min)..end);
    summarise(lineage, own_times, (&whole, explained), Some(origin_ns))
}

fn summarise(
    lineage: &Lineage,
    own_times: &OwnTimes,
    (counted, explained): (&Stretches, &Stretches),
    origin_ns: Option<i64>,
) -> (Vec<DeviceSummary>, Vec<KernelSummary>) {
    let trace = lineage.trace;
    let on_clock =
        |time_ns: Range<i64>| counted.before_ns(time_ns.start)..counted.before_ns(time_ns.end);
    let waits = trace.events.iter().filter(|event| event.kind == Kind::Sync);
    let waits = Stretches::from_iter(waits.map(|wait| on_clock(wait.start_ns..wait.end_ns)));
    let mut devices = HashMap::<u32, Device>::default();
    for (index, piece) in lineage.pieces() {
        let (own_ns, time_ns) = (piece.time_ns(), on_clock(piece.time_ns()));
        let is_counted = !time_ns.is_empty() || own_ns.is_empty() && counted.touches(&own_ns);
        if !is_counted && origin_ns.is_none() {
            continue;
        }
        let first = || Device {
            time_ns: time_ns.clone(),
            until_ns: own_ns.start,
            ..Device::default()
        };
        let group = trace.group_of(lineage.event(index));
        let device = devices.entry(group).or_insert_with(first);
        device.time_ns.end = device.time_ns.end.max(time_ns.end);
        let event = match piece {
            Piece::Span(event) => event,
            Piece::Rest(_, rest) => {
                device.add_rest(&time_ns, rest);
                continue;
            }
        };
        device.work.add(trace, event, length_ns(&time_ns));
        device.add(event, time_ns, &waits, counted);
        if event.kind == Kind::Kernel {
            device.kernel_runs += 1;
            let is_brief = event.duration_ns() < SHORT_KERNEL_NS;
            device.brief_launches += u64::from(is_brief && !lineage.is_in_graph(index));
        } else if let Some(origin_ns) = origin_ns
            && event.kind == Kind::Collective
            && exchange(lineage, index) == Exchange::WholeGroup
        {
            let ranks = trace.process_groups.get(event.serial).unwrap_or(0);
            let runs = device.collectives.entry((event.name, ranks)).or_default();
            runs.push(CollectiveRun {
                start_ns: event.start_ns - origin_ns,
                duration_ns: event.duration_ns(),
                bytes: trace.bytes(event),
            });
        }
    }
    let mut all_work = WorkTable::default();
    devices
        .values()
        .for_each(|device| all_work.merge(&device.work));
    // Each takes a pass over the trace, so a file of countless devices gets them for the busiest.
    let mut by_busy: Vec<_> = devices
        .iter()
        .map(|(group, device)| (-device.busy.covered_ns(), *group))
        .collect();
    by_busy.sort_unstable();
    let has_whole_timeline = lineage.has_whole_timeline();
    let knows_causes = has_whole_timeline && !trace.has_drift;
    by_busy.truncate(if knows_causes {
        MAX_EXPLAINED_DEVICES
    } else {
        0
    });
    let row = |(group, mut device): (u32, Device)| {
        let total_ns = device.time_ns.end - device.time_ns.start;
        let busy_ns = device.busy.covered_ns();
        let either_ns = device.compute_or_collective.covered_ns().min(busy_ns);
        let compute_ns = device.compute.covered_ns().min(either_ns);
        let exposed_sync_ns = if knows_causes {
            waits.total_ns() - device.busy_while_waited_ns
        } else {
            0
        };
        let is_explained = by_busy.iter().any(|busy| busy.1 == group);
        if !has_whole_timeline {
            // Both need the place in time of every run.
            device.longest_gap = None;
            device.collectives.clear();
        }
        DeviceSummary {
            name: trace.groups[group as usize].name.clone(),
            total_us: us(total_ns),
            busy_us: us(busy_ns),
            idle_us: us(total_ns - busy_ns),
            compute_us: us(compute_ns),
            transfer_us: us(device.transfer.covered_ns()),
            collective_us: us(device.collective.covered_ns()),
            exposed_transfer_us: us(busy_ns - either_ns),
            exposed_collective_us: us(either_ns - compute_ns),
            exposed_sync_us: us(exposed_sync_ns),
            work: device.work.rows(trace),
            kernel_runs: device.kernel_runs,
            brief_launches: device.brief_launches,
            is_explained,
            idle_causes: if is_explained {
                idle::causes(lineage, own_times, group, explained)
            } else {
                Vec::new()
            },
            collective_runs: (device.collectives.into_iter())
                .map(|((name, ranks), runs)| {
                    ((trace.names[name as usize].to_string(), ranks), runs)
                })
                .collect::<CollectiveRuns>(),
            longest_gap: device.longest_gap.map(|(gap, next)| Gap {
                start_us: us(gap.start - trace.events[0].start_ns),
                length_us: us(length_ns(&gap)),
                before: trace.name(&next).into(),
            }),
        }
    };
    let mut devices: Vec<_> = devices.into_iter().map(row).collect();
    devices.sort_by_cached_key(|device| natural_order(&device.name));
    (devices, all_work.rows(trace))
}
