//! Moves records from tenzr's monotonic time to the wall clock, before any sink sees them.
//!
//! The two differ only once the wall clock has stepped. A trace that was under way at a step keeps
//! the offset that it began with, so that its children stay inside their parents.

use foldhash::HashMap;

use crate::record::{Batch, SpanHead, TraceId};
use crate::sys::clock::Step;

#[derive(Debug, Default)]
pub(super) struct Offsets {
    /// Oldest first.
    steps: Vec<Step>,
    /// The traces that were under way at the latest step.
    pinned: HashMap<TraceId, i64>,
}

/// Device work belongs to the moment of its launch.
pub(super) fn began_ns(head: &SpanHead) -> u64 {
    match head.launch_ns {
        0 => head.start_ns,
        launch_ns => launch_ns,
    }
}

impl Offsets {
    /// Takes in new steps. `unwritten` has the trace and the beginning of every span that is open or
    /// queued.
    pub fn update(&mut self, steps: Vec<Step>, mut unwritten: Vec<(TraceId, u64)>) {
        self.steps = steps;
        let latest_ns = self.steps.last().map_or(0, |step| step.at_ns);
        let earlier_pins = std::mem::take(&mut self.pinned);
        unwritten.sort_unstable_by_key(|&(_, began_ns)| began_ns);
        for (trace, began_ns) in unwritten {
            let by_age = (began_ns < latest_ns).then(|| self.at(began_ns));
            if let Some(offset_ns) = earlier_pins.get(&trace).copied().or(by_age) {
                self.pinned.entry(trace).or_insert(offset_ns);
            }
        }
    }

    fn at(&self, time_ns: u64) -> i64 {
        let step = self.steps.iter().rfind(|step| step.at_ns <= time_ns);
        step.map_or(0, |step| step.correction_ns)
    }

    fn of_span(&self, trace: TraceId, began_ns: u64) -> i64 {
        let pinned = self.pinned.get(&trace).copied();
        pinned.unwrap_or_else(|| self.at(began_ns))
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn apply(&self, batch: &mut Batch) {
        if self.has_steps() {
            batch.shift_spans(|head| self.of_span(head.trace_id, began_ns(head)));
            batch.shift_notes(|time_ns| self.at(time_ns));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_keeps_its_first_offset_through_several_steps() {
        let steps = [(100, 7), (200, -9)].map(|(at_ns, correction_ns)| Step {
            at_ns,
            correction_ns,
        });
        let [old, middle, new] = [1, 2, 3].map(TraceId);
        let mut offsets = Offsets::default();
        offsets.update(
            steps[..1].into(),
            vec![(old, 110), (old, 50), (middle, 120)],
        );
        // The old trace's root has been written, and only a later span of it is still open.
        offsets.update(steps.into(), vec![(old, 110), (middle, 120), (new, 210)]);
        let of = |trace| offsets.of_span(trace, 300);
        assert_eq!([old, middle, new].map(of), [0, 7, -9]);
        assert_eq!(offsets.pinned.len(), 2);
    }
}
