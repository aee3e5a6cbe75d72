//! What sets the slowest step or request apart from a typical one.

use super::devices::devices;
use super::idle::CauseKind;
use super::lineage::Lineage;
use super::own_time::OwnTimes;
use super::requests::Request;
use super::steps::{Step, typical};
use super::stretches::Stretches;
use super::summary::{SlowStep, StepCause};
use super::units::us;
use super::{DeviceSummary, WorkKind};
use crate::format::Steps;

/// How many of the slowest requests are searched for a span that holds them up.
const MAX_EXPLAINED: usize = 20;

/// Names the span in which a request spends most of what it takes longer on the host.
pub(super) fn explain_requests(lineage: &Lineage, own_times: &OwnTimes, requests: &mut [Request]) {
    if requests.is_empty() {
        return;
    }
    let roots = lineage.roots();
    for request in requests.iter_mut().take(MAX_EXPLAINED) {
        let extra_us = request.split.host_us - request.typical.host_us;
        let largest = own_times.largest(|index| {
            roots[index as usize] == request.root
                && lineage.event(index).kind == crate::format::Kind::Host
        });
        let is_cause = |(name, ns): &(&str, i64)| {
            extra_us > 0.0 && us(*ns) * 2.0 >= extra_us && *name != request.name
        };
        request.host_span = largest.filter(is_cause).map(|(name, _)| name.into());
    }
}

/// Explains the slowest of the steps at these positions.
pub(super) fn slowest_step(
    lineage: &Lineage,
    own_times: &OwnTimes,
    (found, steps): (&Steps, &[Step]),
    slow: &[usize],
) -> Option<SlowStep> {
    let by_time = |a: &usize, b: &usize| steps[*a].elapsed_us.total_cmp(&steps[*b].elapsed_us);
    let position = slow.iter().copied().max_by(by_time)?;
    let (step, usual) = (&steps[position], typical(steps)?);
    let time = Stretches::of(step.time_ns.clone());
    let (devices, _) = devices(lineage, own_times, &time);
    let device = devices
        .iter()
        .max_by(|a, b| a.busy_us.total_cmp(&b.busy_us));
    let least_us = (step.elapsed_us - usual.elapsed_us) / 2.0;
    let cause = if step.busy_us - usual.busy_us >= least_us {
        device.and_then(|device| work_cause(device, least_us))
    } else {
        let own = own_times.largest(|index| found.of(index as usize) == Some(position));
        let own = own.filter(|(_, longest_ns)| us(*longest_ns) >= least_us);
        let idle = device.and_then(|device| device.idle_causes.first());
        let idle = idle.filter(|it| it.kind == CauseKind::Host && it.idle_us >= least_us);
        let name = idle.map(|cause| &*cause.name).or(own.map(|own| own.0));
        let name = name.filter(|name| *name != step.name && *name != step.family());
        Some(StepCause::Host(name.map(Into::into)))
    };
    Some(SlowStep {
        position,
        is_start_up: slow.get(position) == Some(&position),
        others: slow.len() - 1,
        cause: cause.unwrap_or(StepCause::MuchWork),
    })
}

fn work_cause(device: &DeviceSummary, least_us: f64) -> Option<StepCause> {
    let top = device.work.first().filter(|top| top.total_us >= least_us)?;
    Some(StepCause::Work {
        name: top.name.clone(),
        is_collective: top.kind == WorkKind::Collective,
        one_run_us: Some(top.max_us).filter(|max_us| *max_us >= least_us),
    })
}
