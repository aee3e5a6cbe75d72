//! Refuses what cannot be compared, since either verdict on it would be false.

use super::overall::{Sides, Unit};
use super::rows::Row;
use crate::analysis::units::{median, percent, sum};
use crate::analysis::{ProfileSummary, WorkKind};
use crate::{Error, ErrorKind, Result};

/// How much slower a run may be before it is a regression, unless another threshold is given.
pub const DEFAULT_THRESHOLD_PCT: f64 = 10.0;

/// Runs do different amounts of work if most kernels run this many times as often in one of them.
const MORE_OFTEN: f64 = 1.1;
const SIDE_NAMES: [&str; 2] = ["baseline trace", "new trace"];

fn refuse<T>(reason: String) -> Result<T> {
    Err(Error::new(ErrorKind::InvalidInput, reason))
}

pub(super) fn threshold(threshold_pct: Option<f64>) -> Result<f64> {
    match threshold_pct.unwrap_or(DEFAULT_THRESHOLD_PCT) {
        pct if pct.is_finite() && pct >= 0.0 => Ok(pct),
        pct => refuse(format!(
            "the threshold is {pct}%: it must be zero or more, and finite"
        )),
    }
}

pub(super) fn require_events(run: &ProfileSummary, which: &str) -> Result<()> {
    match run.total_events {
        0 => refuse(format!("the {which} has no events to compare")),
        _ => Ok(()),
    }
}

pub(super) fn check_runs(sides: Sides) -> Result<()> {
    let named_runs = || {
        let sides = sides.into_iter().zip(SIDE_NAMES);
        sides.flat_map(|(runs, which)| runs.iter().map(move |run| (run, which)))
    };
    if sides.iter().any(|runs| runs.is_empty()) {
        return refuse("each side needs at least one trace".into());
    }
    named_runs().try_for_each(|(run, which)| require_events(run, which))?;
    if let Some((_, which)) = named_runs().find(|(run, _)| run.devices.is_empty())
        && named_runs().any(|(run, _)| !run.devices.is_empty())
    {
        return refuse(format!(
            "the {which} has no GPU work and the other has: was its GPU profiled?"
        ));
    }
    let grouped_pct = |run: &ProfileSummary| {
        percent(
            run.samples.grouped_us,
            sum(run.work().map(|it| it.total_us)),
        )
    };
    let is_by_kernel = |run: &ProfileSummary| run.has_whole_timeline && grouped_pct(run) == 0.0;
    if let Some((_, which)) = named_runs().find(|(run, _)| grouped_pct(run) > 10.0)
        && named_runs().any(|(run, _)| is_by_kernel(run))
    {
        return refuse(format!(
            "the {which} times groups of kernels, and the other times each kernel: record both \
             with the same granularity"
        ));
    }
    Ok(())
}

pub(super) fn check_rows(sides: Sides, unit: Unit, rows: &[Row]) -> Result<()> {
    let kernels = || {
        let kernels = rows.iter().filter(|row| row.kind == WorkKind::Kernel);
        kernels.map(|row| &row.change)
    };
    let common = Vec::from_iter(kernels().filter(|it| it.base_count > 0 && it.new_count > 0));
    if common.is_empty() {
        if kernels().any(|it| it.base_count > 0) && kernels().any(|it| it.new_count > 0) {
            return refuse(
                "the traces have no kernel in common: they come from different programs, GPUs or \
                 profilers"
                    .into(),
            );
        }
        if let Some(kernel) = kernels().next() {
            let which = SIDE_NAMES[usize::from(kernel.new_count == 0)];
            return refuse(format!(
                "the {which} has no kernels and the other has: did its program run?"
            ));
        }
        return Ok(());
    }
    let mut runs = sides.into_iter().flatten();
    if unit != Unit::Run || runs.any(ProfileSummary::misses_any_work) {
        return Ok(());
    }
    let scale = sides[0].len() as f64 / sides[1].len() as f64;
    let ratios = common
        .iter()
        .map(|it| it.new_count as f64 / it.base_count as f64 * scale);
    let ratios = Vec::from_iter(ratios);
    let inverses = ratios.iter().map(|ratio| 1.0 / ratio).collect();
    for (ratios, which) in [(inverses, SIDE_NAMES[0]), (ratios, SIDE_NAMES[1])] {
        let more_often = common.iter().zip(&ratios).filter(|it| *it.1 > MORE_OFTEN);
        let times_us = Vec::from_iter(more_often.map(|(kernel, _)| kernel.base_us));
        let is_most = times_us.len() * 2 > common.len()
            && sum(times_us) * 2.0 > sum(common.iter().map(|it| it.base_us));
        if is_most {
            return refuse(format!(
                "most kernels run {:.1} times as often in the {which}, and there are no steps to \
                 divide by: record equally long runs, or name the steps with --step-name",
                median(ratios)
            ));
        }
    }
    Ok(())
}
