//! The figures of each step or frame.

use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;

use super::lineage::{Lineage, Piece};
use super::stretches::length_ns;
use super::units::us;
use crate::format::{Cover, Kind, Steps, split_number};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Step {
    pub name: String,
    /// From the start of the trace.
    pub start_us: f64,
    /// The length of its span.
    pub total_us: f64,
    /// The union of the work that it launched, on the device where that is largest.
    pub busy_us: f64,
    /// From when the step before it is over, on the host and the devices, until it is over too. The
    /// four parts below add up to this, unless the work of two steps runs at once.
    pub elapsed_us: f64,
    pub compute_us: f64,
    pub exposed_collective_us: f64,
    pub exposed_transfer_us: f64,
    pub idle_us: f64,
    /// Much of its work is missing from the trace.
    pub lacks_work: bool,
    /// The time that `elapsed_us` measures. In a finished summary it counts from the start of the run.
    #[serde(skip)]
    pub time_ns: Range<i64>,
    /// The index of its span.
    #[serde(skip)]
    pub event: u32,
}

impl Step {
    /// What the steps are called, without a number.
    pub fn family(&self) -> &str {
        split_number(&self.name).0
    }

    /// Its name, which gets its position if it has no number.
    pub fn numbered(&self, position: usize) -> String {
        match split_number(&self.name).1 {
            Some(_) => self.name.clone(),
            None => format!("{} {position}", self.name),
        }
    }
}

/// The step whose elapsed time is the median, among those that have their work if any do.
pub(super) fn typical(steps: &[Step]) -> Option<&Step> {
    let has_whole_step = steps.iter().any(|step| !step.lacks_work);
    let mut sorted = Vec::from_iter(steps.iter().filter(|it| !(has_whole_step && it.lacks_work)));
    sorted.sort_by(|a, b| a.elapsed_us.total_cmp(&b.elapsed_us));
    sorted.get(sorted.len().saturating_sub(1) / 2).copied()
}

/// The work of one step on one device.
#[derive(Clone, Copy, Default)]
struct Work {
    busy: Cover,
    compute_or_collective: Cover,
    compute: Cover,
}

impl Work {
    fn add(&mut self, piece: Piece) {
        let time_ns = piece.time_ns();
        match piece {
            Piece::Span(event) => {
                self.busy.add(&time_ns);
                if event.kind != Kind::Transfer {
                    self.compute_or_collective.add(&time_ns);
                }
                if matches!(event.kind, Kind::Kernel | Kind::Memset) {
                    self.compute.add(&time_ns);
                }
            }
            Piece::Rest(_, rest) => {
                self.busy.add_sum(&time_ns, rest.busy_ns);
                (self.compute_or_collective).add_sum(&time_ns, rest.kernels_ns());
                self.compute.add_sum(&time_ns, rest.compute_ns());
            }
        }
    }
}

/// The first step counts from no earlier than `from_ns`.
pub(super) fn steps(lineage: &Lineage, steps: &Steps, from_ns: i64) -> Vec<Step> {
    let trace = lineage.trace;
    let mut by_device = HashMap::<(usize, u32), Work>::default();
    let mut busiest = vec![Work::default(); steps.events.len()];
    let mut ends_ns = Vec::from_iter(steps.events.iter().map(|&it| lineage.event(it).end_ns));
    for (index, piece) in lineage.pieces() {
        if let Some(step) = steps.of(index as usize) {
            let device = trace.group_of(lineage.event(index));
            let work = by_device.entry((step, device)).or_default();
            work.add(piece);
            if work.busy.covered_ns() >= busiest[step].busy.covered_ns() {
                busiest[step] = *work;
            }
            ends_ns[step] = ends_ns[step].max(piece.time_ns().end);
        }
    }
    let (mut until_ns, mut host_until_ns) = (from_ns, i64::MIN);
    let row = |((&index, work), end_ns): ((&u32, Work), i64)| {
        let event = lineage.event(index);
        // Steps that run side by side do not wait for each other.
        let follows = event.start_ns >= host_until_ns;
        let start_ns = event.start_ns.max(if follows { until_ns } else { from_ns });
        let time_ns = start_ns.min(end_ns)..end_ns;
        (until_ns, host_until_ns) = (until_ns.max(end_ns), event.end_ns);
        let busy_ns = work.busy.covered_ns();
        let either_ns = work.compute_or_collective.covered_ns().min(busy_ns);
        let compute_ns = work.compute.covered_ns().min(either_ns);
        Step {
            name: trace.name(event).into(),
            start_us: us(event.start_ns - trace.events[0].start_ns),
            total_us: us(event.duration_ns()),
            busy_us: us(busy_ns),
            elapsed_us: us(length_ns(&time_ns)),
            compute_us: us(compute_ns),
            exposed_collective_us: us(either_ns - compute_ns),
            exposed_transfer_us: us(busy_ns - either_ns),
            idle_us: us((length_ns(&time_ns) - busy_ns).max(0)),
            lacks_work: false,
            time_ns,
            event: index,
        }
    };
    let all = steps.events.iter().zip(busiest).zip(ends_ns);
    all.map(row).collect()
}
