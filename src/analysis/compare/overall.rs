//! The duration and the busy time of the two sides, per step or per request where they have those.

use super::change::Change;
use super::spread::{Estimate, Series, estimate};
use crate::analysis::ProfileSummary;
use crate::analysis::steady::Reason;
use crate::analysis::units::{sum, us};

/// The runs of the baseline, and then the new ones.
pub(super) type Sides<'s> = [&'s [ProfileSummary]; 2];

/// What the runs' times are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::analysis) enum Unit {
    Step,
    Request,
    Run,
}

impl Unit {
    pub(super) fn of(sides: Sides) -> Self {
        let runs = || sides.iter().copied().flatten();
        let family = sides[0][0].steps.first().map(|step| step.family());
        if family.is_some() && runs().all(|it| it.steps.first().map(|it| it.family()) == family) {
            Self::Step
        } else if runs().all(|run| run.samples.requests_us.len() > 1) {
            Self::Request
        } else {
            Self::Run
        }
    }

    pub(super) fn count(self, run: &ProfileSummary) -> usize {
        match self {
            Self::Step => run.steps.len(),
            Self::Request => run.samples.requests_us.len(),
            Self::Run => 1,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Request => "request",
            Self::Run => "run",
        }
    }
}

pub(super) fn total(sides: Sides, unit: Unit) -> Change {
    if unit == Unit::Request {
        let requests_us = |run: &ProfileSummary| run.samples.requests_us.clone();
        return totals("request duration", sides, unit, |run| sum(requests_us(run)))
            .with(estimate_of(sides, requests_us));
    }
    let estimate = if has_several_steps(sides, unit) {
        estimate_of(sides, step_periods_us)
    } else {
        let mut runs = sides.iter().copied().flatten();
        let skips_start_up =
            unit == Unit::Run && runs.all(|run| run.samples.after_start_up_us.is_some());
        of_whole_runs(
            sides,
            unit,
            |run| match run.samples.after_start_up_us {
                Some(time_us) if skips_start_up => time_us,
                _ => run.run_us() - run.set_aside_us(Reason::LateRank),
            },
            |run| run.samples.elapsed_parts_us.clone(),
        )
    };
    totals("total duration", sides, unit, ProfileSummary::run_us).with(estimate)
}

/// It has no change if a run lacks some of its work.
pub(super) fn busy(sides: Sides, unit: Unit) -> Change {
    let busy_us = |run: &ProfileSummary| sum(run.devices.iter().map(|device| device.busy_us));
    let runs = || sides.iter().copied().flatten();
    let is_in_steps = |run: &ProfileSummary| {
        let busiest_us = run.busiest().map_or(0.0, |device| device.busy_us);
        sum(run.steps.iter().map(|step| step.busy_us)) * 2.0 >= busiest_us
    };
    let estimate = if has_several_steps(sides, unit) && runs().all(is_in_steps) {
        estimate_of(sides, |run| {
            let whole = run.steps.iter().filter(|step| !step.lacks_work);
            whole.map(|step| step.busy_us).collect()
        })
    } else if runs().any(ProfileSummary::misses_any_work) {
        None
    } else {
        of_whole_runs(
            sides,
            unit,
            |run| busy_us(run) - run.set_aside_us(Reason::LateRank),
            |run| run.samples.busy_parts_us.clone(),
        )
    };
    totals("GPU busy time", sides, unit, busy_us).with(estimate)
}

fn has_several_steps(sides: Sides, unit: Unit) -> bool {
    unit == Unit::Step
        && sides
            .iter()
            .copied()
            .flatten()
            .all(|run| run.steps.len() > 1)
}

/// Each step with the time since the one before it, in which a data loader may have run.
fn step_periods_us(run: &ProfileSummary) -> Series {
    let mut previous_ns = None;
    let periods_us = run.steps.iter().map(|step| {
        let end_ns = step.time_ns.end;
        let since_ns = end_ns - previous_ns.replace(end_ns).unwrap_or(end_ns);
        us(since_ns).max(step.elapsed_us)
    });
    periods_us.collect()
}

fn totals(
    name: &str,
    sides: Sides,
    unit: Unit,
    time_us: impl Fn(&ProfileSummary) -> f64,
) -> Change {
    let of_side = |runs: &[ProfileSummary]| {
        let counts = runs.iter().map(|run| unit.count(run) as u64);
        (sum(runs.iter().map(&time_us)), counts.sum())
    };
    Change::of_totals(name, sides.map(of_side))
}

fn estimate_of(sides: Sides, series: impl Fn(&ProfileSummary) -> Series) -> Option<Estimate> {
    let [base, new] = sides.map(|runs| Vec::from_iter(runs.iter().map(&series)));
    estimate(&base, &new)
}

/// The change in one figure of each run. Its noise is that between the runs, or between their parts.
fn of_whole_runs(
    sides: Sides,
    unit: Unit,
    time_us: impl Fn(&ProfileSummary) -> f64,
    parts_us: impl Fn(&ProfileSummary) -> Series,
) -> Option<Estimate> {
    let mut whole = estimate_of(sides, |run| vec![time_us(run) / unit.count(run) as f64])?;
    let of_parts = estimate_of(sides, |run| {
        let parts_us = parts_us(run).into_iter();
        parts_us.map(|it| it / unit.count(run) as f64).collect()
    });
    whole.noise_pct = whole.noise_pct.max(of_parts.map_or(0.0, |it| it.noise_pct));
    Some(whole)
}
