//! An engine's counts and durations, for `GpuStats` and for the metrics.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Engine, State};
use crate::gpu::GpuStats;
use crate::gpu::metrics::{Measurer, Offered, Totals};
use crate::sys::sync::lock;

impl Engine {
    /// Waits until the worker has decided about the spans that wait for the budget, so that the
    /// statistics are final.
    pub fn settle_statistics(&self) {
        let is_waiting = self
            .state()
            .is_some_and(|state| self.undecided(&state) != 0);
        if let Some(handle) = is_waiting
            .then(|| lock(&self.pipelines).latest.clone())
            .flatten()
        {
            let _ = handle.select_kernels();
        }
    }

    fn undecided(&self, state: &State) -> u64 {
        let device = &self.for_worker;
        let decided = device.accepted.load(Relaxed) + device.refused.load(Relaxed);
        state.selector.counts.exported.saturating_sub(decided)
    }

    /// A span that waits for the budget counts as exported here.
    fn counts(&self, state: &State) -> GpuStats {
        let refused = self.for_worker.refused.load(Relaxed);
        let mut counts = state.selector.counts.clone();
        counts.exported -= refused;
        counts.omitted += refused;
        counts
    }

    pub(super) fn leave_metrics(&self) {
        let joined = std::mem::take(&mut lock(&self.pipelines).metrics);
        joined.iter().for_each(|metrics| metrics.leave(self));
    }

    pub fn stats(&self) -> GpuStats {
        let Some(state) = self.state() else {
            return GpuStats::default();
        };
        GpuStats {
            clock_uncertainty: state.clock.uncertainty_ns().map(Duration::from_nanos),
            memory_allocated_bytes: state.memory.map(|memory| memory.0),
            memory_reserved_bytes: state.memory.map(|memory| memory.1),
            kernels: state.selector.labels.table.snapshot(),
            ..self.counts(&state)
        }
    }
}

impl Measurer for Engine {
    fn add_to(&self, totals: &mut Totals) -> Offered {
        let state = lock(&self.state);
        let counts = &state.selector.counts;
        totals.add_outcomes([0, counts.omitted, counts.invalid, counts.lost]);
        for row in &state.selector.labels.table.rows {
            totals.add_durations(row);
        }
        Offered {
            count: counts.exported,
            device: Arc::clone(&self.for_worker),
        }
    }
}
