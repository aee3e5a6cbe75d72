//! Runs each analysis over a trace, and gathers their figures.

use std::ops::Range;

use super::idle::{self, CauseKind};
use super::launchers::launchers;
use super::lineage::Lineage;
use super::own_time::OwnTimes;
use super::rank_table::Ranks;
use super::ranks::{self, Member};
use super::requests::requests;
use super::samples::{Samples, end_of_start_up_ns};
use super::steady::{Reason, Steady};
use super::steps::steps;
use super::stretches::{Stretches, length_ns};
use super::summary::Judged;
use super::units::us;
use super::{KernelSummary, ProfileSummary, WorkKind, devices, hardware, host, outliers};
use crate::format::{Trace, Union};

impl Trace {
    /// Analyses the trace.
    pub fn summary(&self) -> ProfileSummary {
        summarize(&Lineage::new(self), &[])
    }
}

/// `late_ranks_ns` are the waits in its collectives that a comparison with other files has left out.
pub(super) fn summarize(lineage: &Lineage, late_ranks_ns: &[Range<i64>]) -> ProfileSummary {
    let trace = lineage.trace;
    let found_steps = trace.steps(&lineage.parents, &lineage.order);
    let run = host::run_ns(trace, &found_steps);
    // The host may begin an excerpt's first step long before a device is free for it.
    let whole = match trace.excerpt_from_ns {
        Some(_) => run.clone(),
        None => trace.window_ns(),
    };
    let own_times = OwnTimes::new(lineage);
    let mut steps = steps(lineage, &found_steps, run.start);
    let (mut requests, requests_ns) = requests(lineage, &found_steps);
    outliers::explain_requests(lineage, &own_times, &mut requests);
    let in_requests = requests_ns.iter().cloned().collect();
    let steady = Steady::new(lineage, &run, &mut steps, &in_requests);

    let samples = Samples::new(lineage, &requests_ns);
    let (devices, mut work) = whole_devices(lineage, &own_times, &run, &steady);
    for row in work.iter_mut().filter(|row| !row.is_summed) {
        let runs = samples.of(&row.name, row.kind.name());
        row.median_us = runs.and_then(|runs| runs.median_us());
    }
    let is_copy = |row: &KernelSummary| matches!(row.kind, WorkKind::Transfer | WorkKind::Memset);
    let (transfers, kernels) = work.into_iter().partition(is_copy);
    let mut traced = Union::default();
    for event in &trace.events {
        traced.add(event.start_ns, event.end_ns);
    }
    let lost = trace.lost.iter();
    let overruns = trace.overruns.iter();
    let mut summary = ProfileSummary {
        total_events: trace.events.len() as u64,
        total_duration_us: us(length_ns(&whole)),
        devices,
        kernels,
        transfers,
        host_spans: host::spans(trace, &own_times.waits_ns()),
        hardware: hardware::hardware(trace),
        lost_records: lost.fold(0, |sum, (_, count)| sum.saturating_add(*count)),
        warnings: trace.warnings.clone(),
        has_whole_timeline: lineage.has_whole_timeline(),
        traced_us: us(traced.covered_ns()),
        profiler_us: us(length_ns(&whole) - length_ns(&run)),
        requests,
        launchers: launchers(lineage),
        slow_step: outliers::slowest_step(
            lineage,
            &own_times,
            (&found_steps, &steps),
            &steady.slow_steps,
        ),
        steps,
        ranks: Ranks::default(),
        rank: trace.rank,
        start_ns: trace.base_ns.saturating_add(run.start),
        host_collectives: host::collectives(trace, run.start),
        judged: Judged::default(),
        samples,
        overruns: Vec::from_iter(overruns.map(|&name| trace.names[name as usize].to_string())),
    };
    // Two files of one run can count their times from different moments, and still give equal summaries.
    for step in &mut summary.steps {
        step.time_ns = step.time_ns.start - run.start..step.time_ns.end - run.start;
    }
    compare_devices(&mut summary);
    let own_row = summary.busiest().and_then(|device| {
        let mut rows = summary.ranks.rows.iter();
        rows.find(|row| row.device == device.name)
    });
    let late = own_row.map_or(late_ranks_ns, |row| &row.left_out_ns);
    let late = late
        .iter()
        .map(|it| run.start + it.start..run.start + it.end);
    let late = Stretches::from_iter(late);
    summary.samples.after_start_up_us = end_of_start_up_ns(lineage)
        .map(|from_ns| us(Stretches::of(from_ns..run.end).without(&late).total_ns()));
    summary.judged = judge(lineage, &own_times, steady, &late);
    summary
}

/// The devices over the whole run. The idle time whose cause is known already is not searched.
fn whole_devices(
    lineage: &Lineage,
    own_times: &OwnTimes,
    run: &Range<i64>,
    steady: &Steady,
) -> (Vec<super::DeviceSummary>, Vec<KernelSummary>) {
    let unknown = steady.unknown.without(&steady.between_requests);
    let known = [
        (CauseKind::NoRequest, &steady.between_requests),
        (CauseKind::MissingWork, &unknown),
    ];
    let rest = Stretches::of(run.clone())
        .without(known[0].1)
        .without(known[1].1);
    let (mut devices, work) = devices::whole_devices(lineage, own_times, &rest, run.start);
    for device in devices.iter_mut().filter(|device| device.is_explained) {
        for (kind, time) in known {
            idle::add_cause(lineage, &mut device.idle_causes, kind, time);
        }
    }
    (devices, work)
}

/// The devices of one file that share collectives are ranks too.
fn compare_devices(summary: &mut ProfileSummary) {
    let communicating = summary.devices.iter();
    let communicating = communicating.filter(|device| !device.collective_runs.is_empty());
    let members = (0..).zip(communicating).map(|(rank, device)| Member {
        rank,
        file: summary,
        device: Some(device),
    });
    let members = Vec::from_iter(members);
    if members.len() > 1 {
        let mut warnings = Vec::new();
        summary.ranks = ranks::compare(&members, &mut warnings);
        summary.warnings.extend(warnings);
    }
}

fn judge(
    lineage: &Lineage,
    own_times: &OwnTimes,
    mut steady: Steady,
    late_ranks: &Stretches,
) -> Judged {
    steady.leave_out(Reason::LateRank, late_ranks.iter());
    let unknown = steady.unknown.clone();
    let unknown_ns = steady.leave_out(Reason::MissingWork, unknown.iter());
    let is_whole_run = steady.set_aside.is_empty();
    Judged {
        total_us: us(steady.time.total_ns()),
        devices: if is_whole_run {
            Vec::new()
        } else {
            devices::devices(lineage, own_times, &steady.time).0
        },
        set_aside: steady.set_aside,
        unknown_us: us(unknown_ns),
    }
}
