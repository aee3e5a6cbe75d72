//! The single runs of each kernel, from which a median is taken and a comparison learns their spread.

use std::ops::Range;

use foldhash::HashMap;

use super::lineage::Lineage;
use super::units::us;
use crate::format::{Kind, classify};

/// Into how many parts a run is cut, to see how much a figure varies.
const PARTS: usize = 8;
/// A run with less work than this has no parts.
const LEAST_WORK: usize = 10 * PARTS;
const MAX_SAMPLES_OF_EVENT: u64 = 8;

/// The runs of one kernel or copy, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Runs {
    pub durations_ns: Vec<i64>,
    /// The workgroups of each, or a copy's bytes. Zero where the trace does not say.
    pub shapes: Vec<u32>,
}

impl Runs {
    pub fn median_us(&self) -> Option<f64> {
        let mut sorted = self.durations_ns.clone();
        let last = sorted.len().checked_sub(1)?;
        let lower_ns = *sorted.select_nth_unstable(last / 2).1;
        let upper_ns = *sorted.select_nth_unstable(last.div_ceil(2)).1;
        Some(us(i128::from(lower_ns) + i128::from(upper_ns)) / 2.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Samples {
    by_name: HashMap<String, Vec<(Kind, Runs)>>,
    /// With the run cut into parts of equally many kernels and copies: how long each part lasts.
    pub elapsed_parts_us: Vec<f64>,
    /// And how long its work takes.
    pub busy_parts_us: Vec<f64>,
    /// If it has parts, how long it lasts after the first, which stands for its start-up. Waits for a
    /// late rank do not count.
    pub after_start_up_us: Option<f64>,
    /// The time of the work in which one event stands for several kernels.
    pub grouped_us: f64,
    /// The duration of every request.
    pub requests_us: Vec<f64>,
}

/// When the second part of a run begins, if it has parts.
pub(super) fn end_of_start_up_ns(lineage: &Lineage) -> Option<i64> {
    let count = Some(lineage.work().count()).filter(|&count| count >= LEAST_WORK)?;
    Some(lineage.work().nth(count / PARTS)?.1.start_ns)
}

impl Samples {
    pub fn new(lineage: &Lineage, requests_ns: &[Range<i64>]) -> Self {
        let trace = lineage.trace;
        let count = lineage.work().count();
        let parts = if count < LEAST_WORK { 0 } else { PARTS };
        let mut samples = Self {
            elapsed_parts_us: vec![0.0; parts],
            busy_parts_us: vec![0.0; parts],
            requests_us: requests_ns.iter().map(|it| us(it.end - it.start)).collect(),
            ..Self::default()
        };
        let is_graph = trace.names_that(|name| name == classify::WHOLE_GRAPH);
        let mut by_index = HashMap::<(u32, Kind), Runs>::default();
        let mut previous_ns = None;
        for (position, (_, work)) in lineage.work().enumerate() {
            let runs = by_index.entry((work.name, work.kind)).or_default();
            let bytes = trace
                .bytes(work)
                .map(|it| it.try_into().unwrap_or(u32::MAX));
            let shape = bytes.or(trace.workgroups.get(work.serial));
            // Dispatches that were timed together share their time equally.
            let dispatches = trace.runs(work).max(1);
            for _ in 0..dispatches.min(MAX_SAMPLES_OF_EVENT) {
                runs.durations_ns
                    .push((work.duration_ns() as u64 / dispatches) as i64);
                runs.shapes.push(shape.unwrap_or(0));
            }
            if trace.runs(work) > 1 || is_graph[work.name as usize] {
                samples.grouped_us += us(work.duration_ns());
            }
            let since_ns =
                work.start_ns - previous_ns.replace(work.start_ns).unwrap_or(work.start_ns);
            if parts > 0 {
                samples.elapsed_parts_us[position * parts / count] += us(since_ns);
                samples.busy_parts_us[position * parts / count] += us(work.duration_ns());
            }
        }
        for ((name, kind), runs) in by_index {
            let namesakes = samples
                .by_name
                .entry(trace.names[name as usize].to_string());
            let namesakes = namesakes.or_default();
            namesakes.push((kind, runs));
            namesakes.sort_by_key(|(kind, _)| *kind);
        }
        samples
    }

    /// `kind` is that kind's name.
    pub fn of(&self, name: &str, kind: &str) -> Option<&Runs> {
        let found = self
            .by_name
            .get(name)?
            .iter()
            .find(|it| it.0.name() == kind);
        found.map(|(_, runs)| runs)
    }
}
