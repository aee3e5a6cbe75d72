//! Compares runs with a baseline.

mod change;
mod drift;
mod fitness;
mod latency;
mod overall;
mod rows;
mod spread;

use std::collections::BTreeMap;
use std::slice;

pub use self::change::Change;
pub use self::fitness::DEFAULT_THRESHOLD_PCT;
pub use self::latency::LatencyCheck;
use self::overall::Sides;
pub(super) use self::overall::Unit;
use self::rows::Row;
use super::units::{counted, percent, sum};
use super::{ProfileSummary, WorkKind};
use crate::Result;
use crate::format::split_number;

/// A kernel can fail a comparison only if its slowdown costs this much of the baseline's busy
/// time. Tiny kernels vary by more than any useful threshold from run to run.
const LEAST_COST_PCT: f64 = 1.0;

/// The result of [`ProfileSummary::compare`] or [`Comparison::of_runs`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// Whether any of the changes below is a regression.
    pub regressed: bool,
    /// The threshold that was applied.
    pub threshold_pct: f64,
    /// The duration of the whole trace, less what the profiler takes to start and stop. For a server
    /// it is the duration of the requests.
    pub total: Change,
    /// The busy time of all devices together.
    pub busy: Change,
    /// The total time of each kernel, collective and copy, the largest increase first.
    pub kernels: Vec<Change>,
    /// The self time of each operator or span on the host, the largest increase first. It explains a
    /// change in `total`, and is never a regression by itself.
    pub host: Vec<Change>,
    /// What the counts of `total` and `busy` count.
    pub(super) unit: Unit,
    pub(super) runs: [usize; 2],
    pub(super) misses_work: bool,
}

impl ProfileSummary {
    /// Compares this run with `base`, as [`Comparison::of_runs`] does.
    ///
    /// # Errors
    /// As that.
    pub fn compare(
        &self,
        base: &Self,
        threshold_pct: impl Into<Option<f64>>,
    ) -> Result<Comparison> {
        Comparison::of_runs(slice::from_ref(base), slice::from_ref(self), threshold_pct)
    }
}

impl Comparison {
    /// Compares repeated runs of a program with those of its baseline, overall and kernel by kernel.
    /// Times are judged per step, or per request, if all runs have those.
    ///
    /// It is a regression if the duration or the busy time grew by more than the threshold, or if a
    /// kernel's usual time did and that cost at least 1% of the baseline's busy time. A change must
    /// also stand out from the spread within and between the runs. No kernel is a regression if the
    /// duration fell by more than the threshold.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if the threshold is negative, or if
    /// the runs cannot be compared: one is empty or lacks all GPU work, they have no kernel in common,
    /// they were timed at different granularities, or they differ in length and have no steps.
    pub fn of_runs(
        base: &[ProfileSummary],
        new: &[ProfileSummary],
        threshold_pct: impl Into<Option<f64>>,
    ) -> Result<Self> {
        let threshold_pct = fitness::threshold(threshold_pct.into())?;
        let sides = [base, new];
        fitness::check_runs(sides)?;
        let unit = Unit::of(sides);
        let rows = rows::rows(sides, unit);
        fitness::check_rows(sides, unit, &rows)?;

        let mut comparison = Self {
            regressed: false,
            threshold_pct,
            total: overall::total(sides, unit),
            busy: overall::busy(sides, unit),
            kernels: Vec::new(),
            host: host_spans(sides),
            unit,
            runs: sides.map(<[_]>::len),
            misses_work: base.iter().chain(new).any(ProfileSummary::misses_any_work),
        };
        comparison.judge(rows);
        Ok(comparison)
    }

    /// How many of the unit the new side has, for each that the baseline has.
    fn scale(&self) -> f64 {
        self.total.new_count as f64 / self.total.base_count as f64
    }

    fn judge(&mut self, mut rows: Vec<Row>) {
        let (threshold_pct, scale) = (self.threshold_pct, self.scale());
        drift::allow_for_drift(&mut rows, [&mut self.total, &mut self.busy]);
        self.total.regressed = self.total.exceeds(threshold_pct);
        self.busy.regressed = self.busy.exceeds(threshold_pct);
        let is_faster = self
            .total
            .change_pct
            .is_some_and(|pct| pct < -threshold_pct);
        let least_cost_us = self.busy.base_us * scale * LEAST_COST_PCT / 100.0;
        let regresses = |change: &Change| {
            let pct = change.change_pct.unwrap_or(0.0);
            let cost_us = change.new_us * pct / (100.0 + pct);
            !is_faster && change.exceeds(threshold_pct) && cost_us >= least_cost_us
        };
        for row in &mut rows {
            row.change.regressed = row.can_regress && regresses(&row.change);
        }
        // Kernels that others have replaced are compared together, unless a saving elsewhere pays for them.
        let busy_grew = self
            .busy
            .change_pct
            .is_some_and(|pct| pct > self.busy.noise_pct);
        let replaced = replaced(&rows, scale).filter(|change| busy_grew && regresses(change));
        self.kernels = Vec::from_iter(rows.into_iter().map(|row| row.change));
        self.kernels.extend(replaced.map(|change| Change {
            regressed: true,
            ..change
        }));
        let added_us = |change: &Change| change.new_us - change.base_us * scale;
        for list in [&mut self.kernels, &mut self.host] {
            list.sort_by(|a, b| added_us(b).total_cmp(&added_us(a)));
        }
        let mut all = [&self.total, &self.busy].into_iter().chain(&self.kernels);
        self.regressed = all.any(|change| change.regressed);
    }
}

/// All kernels that are gone against all that are new, if there are both.
fn replaced(rows: &[Row], scale: f64) -> Option<Change> {
    let kernels = rows
        .iter()
        .filter(|row| row.can_regress && row.kind == WorkKind::Kernel);
    let kernels = kernels.map(|row| &row.change);
    let gone = Vec::from_iter(kernels.clone().filter(|it| it.new_count == 0));
    let new = Vec::from_iter(kernels.filter(|it| it.base_count == 0));
    let (base_us, new_us) = (
        sum(gone.iter().map(|it| it.base_us)),
        sum(new.iter().map(|it| it.new_us)),
    );
    let counts = [
        gone.iter()
            .map(|it| it.base_count)
            .fold(0, u64::saturating_add),
        new.iter()
            .map(|it| it.new_count)
            .fold(0, u64::saturating_add),
    ];
    let name = format!(
        "({} in place of {})",
        counted(new.len() as u64, "new kernel"),
        gone.len()
    );
    (base_us > 0.0 && new_us > 0.0).then(|| Change {
        change_pct: Some(percent(new_us - base_us * scale, base_us * scale)),
        ..Change::of_totals(&name, [(base_us, counts[0]), (new_us, counts[1])])
    })
}

/// Waits for a device are left out, since they only repeat its kernels. Numbered steps share a row.
fn host_spans(sides: Sides) -> Vec<Change> {
    let mut totals = BTreeMap::<&str, [(f64, u64); 2]>::new();
    for (side, runs) in sides.into_iter().enumerate() {
        for run in runs {
            let step = run.steps.first().map(|step| step.family());
            for span in run.host_spans.iter().filter(|span| !span.is_sync) {
                let name = step.filter(|step| *step == split_number(&span.name).0);
                let (time_us, count) =
                    &mut totals.entry(name.unwrap_or(&span.name)).or_default()[side];
                *time_us += span.self_us;
                *count += span.count;
            }
        }
    }
    let change = |(name, sides)| Change::of_totals(name, sides);
    totals.into_iter().map(change).collect()
}
