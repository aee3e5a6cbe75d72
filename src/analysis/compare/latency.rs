//! Checks a run's duration against a figure.

use super::fitness::{require_events, threshold};
use super::spread::Estimate;
use crate::analysis::ProfileSummary;
use crate::analysis::units::{counted, duration, percent, short};
use crate::{Error, ErrorKind, Result};

/// The result of [`ProfileSummary::check_latency_regression`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LatencyCheck {
    /// Whether the run is slower than the baseline by more than the threshold.
    pub regressed: bool,
    /// How much slower it is. Negative if it is faster.
    pub change_pct: f64,
    /// The verdict with its figures, as a sentence.
    pub message: String,
}

impl ProfileSummary {
    /// Checks [`total_duration_us`](Self::total_duration_us) against a baseline. Pass `None` for
    /// the threshold of [`DEFAULT_THRESHOLD_PCT`](crate::analysis::DEFAULT_THRESHOLD_PCT).
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] unless the baseline is above zero and the threshold at least
    /// zero, or if the run has no events: an empty trace must not pass for a fast one.
    pub fn check_latency_regression(
        &self,
        baseline_us: f64,
        threshold_pct: impl Into<Option<f64>>,
    ) -> Result<LatencyCheck> {
        let threshold_pct = threshold(threshold_pct.into())?;
        if !(baseline_us > 0.0 && baseline_us.is_finite()) {
            let message =
                format!("the baseline is {baseline_us} µs: it must be above zero, and finite");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        require_events(self, "trace")?;
        let change_pct = percent(self.total_duration_us - baseline_us, baseline_us);
        let regressed = Estimate::exact(change_pct).exceeds(threshold_pct);
        let (verdict, side) = if regressed {
            ("Regression", "over")
        } else {
            ("No regression", "within")
        };
        let mut message = format!(
            "{verdict}: {} against a baseline of {} is {change_pct:+.1}%, {side} the threshold of {threshold_pct}%.",
            duration(self.total_duration_us),
            duration(baseline_us),
        );
        let top = self.kernels.iter().find(|kernel| kernel.is_named());
        if let Some(top) = top.filter(|_| regressed) {
            message += &format!(
                " The bottleneck is {}, and the largest kernel is `{}` ({}).",
                self.identify_bottlenecks().primary_bottleneck,
                short(&top.name),
                duration(top.total_us),
            );
        }
        if self.lost_records > 0 {
            let lost = counted(self.lost_records, "record");
            message += &format!(" The trace lacks {lost}, so the run may have been longer.");
        }
        Ok(LatencyCheck {
            regressed,
            change_pct,
            message,
        })
    }
}
