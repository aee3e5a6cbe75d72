//! One figure on both sides of a comparison.

use super::spread::Estimate;
use crate::analysis::units::percent;

/// One figure in two runs. With several runs on a side, its times and counts are their sums.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// What was measured.
    pub name: String,
    /// Its time in the baseline.
    pub base_us: f64,
    /// Its time in the new run.
    pub new_us: f64,
    /// How often it occurs in the baseline.
    pub base_count: u64,
    /// How often it occurs in the new run.
    pub new_count: u64,
    /// The change in its usual time. `None` unless it is in both runs and took time in the first.
    pub change_pct: Option<f64>,
    /// How many points of `change_pct` may be chance, going by how much it varies.
    pub noise_pct: f64,
    /// Whether that is a regression.
    pub regressed: bool,
}

impl Change {
    /// Each side has its time and its count. The change is that of the mean.
    pub(super) fn of_totals(name: &str, [base, new]: [(f64, u64); 2]) -> Self {
        let expected_us = base.0 * (new.1 as f64 / base.1 as f64);
        Self {
            name: name.into(),
            base_us: base.0,
            new_us: new.0,
            base_count: base.1,
            new_count: new.1,
            change_pct: (expected_us > 0.0).then(|| percent(new.0 - expected_us, expected_us)),
            noise_pct: 0.0,
            regressed: false,
        }
    }

    pub(super) fn with(self, estimate: Option<Estimate>) -> Self {
        Self {
            change_pct: estimate.map(|it| it.change_pct),
            noise_pct: estimate.map_or(0.0, |it| it.noise_pct),
            ..self
        }
    }

    pub(in crate::analysis) fn exceeds(&self, threshold_pct: f64) -> bool {
        self.change_pct.is_some_and(|change_pct| {
            let estimate = Estimate {
                change_pct,
                noise_pct: self.noise_pct,
            };
            estimate.exceeds(threshold_pct)
        })
    }
}
