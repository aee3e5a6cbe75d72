//! Decides which events of a trace become spans, under which parents.

use crate::format::{Kind, Trace, parents_first};

/// A span to send. The first is the root, which stands for the whole trace.
#[derive(Default)]
pub(super) struct Planned {
    /// `None` for the root.
    pub event: Option<usize>,
    /// A position in the plan.
    pub parent: usize,
    /// The events that become this span's events.
    pub instants: Vec<usize>,
    /// The device work under it that is over the budget.
    pub omitted_work: u64,
    pub omitted_work_us: u64,
    /// The other spans under it that are over the budget.
    pub omitted_others: u64,
}

/// One tree of at most `max_spans` spans, which is at least one.
pub(super) fn plan(trace: &Trace, max_spans: usize) -> Vec<Planned> {
    let kept = trace.longest(max_spans - 1, |event| event.kind != Kind::Instant);
    let mut plan = vec![Planned::default()];
    // For each event, its own position in the plan, or else that of its nearest kept ancestor.
    let mut positions = vec![None; trace.events.len()];
    for index in kept {
        positions[index] = Some(plan.len());
        plan.push(Planned {
            event: Some(index),
            ..Planned::default()
        });
    }
    let mut parents = trace.parents();
    let mut remainder_ns = 500;
    for index in parents_first(&mut parents) {
        let index = index as usize;
        let above = parents[index]
            .and_then(|parent| positions[parent as usize])
            .unwrap_or(0);
        if let Some(position) = positions[index] {
            plan[position].parent = above;
            continue;
        }
        positions[index] = Some(above);
        let (event, holder) = (&trace.events[index], &mut plan[above]);
        if event.kind == Kind::Instant {
            holder.instants.push(index);
        } else if event.kind.is_work() {
            // What one span's whole microseconds leave over goes to the next, so the sum is true.
            remainder_ns += event.duration_ns().unsigned_abs();
            holder.omitted_work += 1;
            holder.omitted_work_us = holder.omitted_work_us.saturating_add(remainder_ns / 1000);
            remainder_ns %= 1000;
        } else {
            holder.omitted_others += 1;
        }
    }
    plan
}
