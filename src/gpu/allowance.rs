//! How many copies of a batch's kernels the limits on exported spans leave room for.

use super::budget::Reserve;
use super::selection::Selector;
use crate::record::TraceId;

/// Copies leave half of each limit to the kernels themselves.
const COPY: Reserve = Reserve(0.5);
const COPY_OF_OUTLIER: Reserve = Reserve(0.2);

impl Selector {
    /// As [`Allowance::grant`](crate::record::Allowance::grant). Every trace gets the same number,
    /// unless its own cap is near. If there is not even one for each, only an outlier is copied.
    pub fn grant_copies(
        &mut self,
        traces: &[TraceId],
        kernels: usize,
        has_outlier: bool,
        now_ns: u64,
    ) -> Vec<usize> {
        if self.settings.trace_all {
            return vec![kernels; traces.len()];
        }
        let budget = &mut self.budget;
        budget.advance(now_ns);
        let each = kernels.min(budget.room(COPY) as usize / traces.len().max(1));
        let (each, reserve) = match each {
            0 if has_outlier => (1, COPY_OF_OUTLIER),
            0 => return vec![0; traces.len()],
            _ => (each, COPY),
        };
        let grant = |&trace| {
            budget
                .spend(trace, each as u64, reserve, false)
                .map_or(0, |()| each)
        };
        traces.iter().map(grant).collect()
    }
}
