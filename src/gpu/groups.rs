//! Divides the time of a group among its members.
//!
//! A group is a run of short kernels or copies that had one pair of timestamps between them, as
//! [`sharing`](super::sharing) plans. Each member is an ordinary scope, which also stands for any
//! repeats of its kernel, so counts are exact. Its time is a share of the group's, in proportion to how
//! long it usually takes, and is marked as an estimate.
//!
//! If the group ran long, nothing tells which member was slow. The group then gets a scope of its own
//! with the time that was measured, and that scope can be an outlier.

use super::outlier::{History, Run};
use super::scope::{Direction, Dispatches, Edges, Interval, LongGroup, Scope, Timing, Work};
use super::sharing::has_run_long;
use crate::record::SpanContext;

/// A name for several kernels lists at most this many. Spans cut it further.
const MAX_NAMES: usize = 32;

/// What is remembered of one device's groups.
#[derive(Debug, Default)]
pub(super) struct Groups {
    /// By how much each group took longer than expected.
    excesses: History,
    submissions: u64,
}

impl Groups {
    /// Replaces each [`Timing::Shared`]. A group's first member must have been placed, with the timing
    /// of the whole group.
    pub fn apportion(&mut self, scopes: &mut Vec<Scope>, threshold_ns: u64, now_ns: u64) {
        self.submissions += 1;
        let is_work = |&index: &usize| scopes[index].timing != Timing::Untimed;
        let work = Vec::from_iter((0..scopes.len()).filter(is_work));
        let groups = work.chunk_by(|_, &next| scopes[next].timing == Timing::Shared);
        for members in Vec::from_iter(groups.filter(|members| runs(scopes, members) > 1)) {
            let timing = scopes[members[0]].timing;
            let Timing::Placed(whole) = timing else {
                for &member in members {
                    scopes[member].timing = timing;
                }
                continue;
            };
            let edges = scopes[members[0]].work.estimated;
            divide(scopes, members, whole, edges);
            if !edges.any() && expected_ns(scopes, members).all(|ns| ns != 0) {
                self.judge(scopes, members, whole, threshold_ns, now_ns);
            }
        }
    }

    /// Adds a scope for the group, if it ran long.
    fn judge(
        &mut self,
        scopes: &mut Vec<Scope>,
        members: &[usize],
        whole: Interval,
        threshold_ns: u64,
        now_ns: u64,
    ) {
        let Some(context) = context_of(scopes, members[0]) else {
            return;
        };
        let expected_ns = expected_ns(scopes, members).sum();
        let excess_ns = whole.duration_ns().saturating_sub(expected_ns);
        let run = Run {
            workgroups: 0,
            trace_id: context.trace_id,
            submission: self.submissions,
            now_ns,
        };
        // Most groups have no excess, and the history judges by ratios.
        let least_ns = threshold_ns / 10;
        let is_unusual = self.excesses.record(excess_ns.max(least_ns), run).is_some();
        if has_run_long(whole.duration_ns(), expected_ns, threshold_ns) {
            let mut scope = scope_for_all(scopes, members);
            scope.timing = Timing::Placed(whole);
            scope.work.long_group = Some(LongGroup::Whole {
                members: runs(scopes, members),
                excess_ns: if is_unusual { excess_ns } else { 0 },
            });
            for &index in members {
                scopes[index].work.long_group = Some(LongGroup::Member);
            }
            scopes.push(scope);
        }
    }
}

fn runs(scopes: &[Scope], members: &[usize]) -> u64 {
    members
        .iter()
        .map(|&member| scopes[member].work.runs())
        .sum()
}

fn expected_ns(scopes: &[Scope], members: &[usize]) -> impl Iterator<Item = u64> {
    members
        .iter()
        .map(|&member| scopes[member].work.expected_ns.into())
}

/// Gives the members intervals that follow one another and fill the whole. `edges` are the whole's.
fn divide(scopes: &mut [Scope], members: &[usize], whole: Interval, edges: Edges) {
    let duration_ns = whole.duration_ns();
    let known_ns: u64 = expected_ns(scopes, members).sum();
    let unknown = expected_ns(scopes, members).filter(|&ns| ns == 0).count() as u64;
    let left_over_ns = (duration_ns.saturating_sub(known_ns) / unknown.max(1)).max(1);
    let scale = duration_ns as f64 / (known_ns + unknown * left_over_ns) as f64;
    let mut weight_so_far = 0;
    let mut offset_ns = 0;
    for (position, &member) in members.iter().enumerate() {
        let is_last = position == members.len() - 1;
        weight_so_far += match scopes[member].work.expected_ns {
            0 => left_over_ns,
            expected_ns => expected_ns.into(),
        };
        let end_ns = if is_last {
            duration_ns
        } else {
            ((weight_so_far as f64 * scale) as u64).min(duration_ns)
        };
        let scope = &mut scopes[member];
        scope.timing = Timing::Placed(Interval {
            start_ns: whole.start_ns + offset_ns,
            end_ns: whole.start_ns + end_ns,
            device_start_ns: whole.device_start_ns + offset_ns,
            ..whole
        });
        scope.work.estimated = Edges {
            start: position != 0 || edges.start,
            end: !is_last || edges.end,
        };
        offset_ns = end_ns;
    }
}

/// A scope that stands for all of these, with no timing yet. It is named for what it holds, as in
/// `norm+rope`, and lies in the innermost scope that is around them all. They must have one parent.
/// Copies beside kernels are not counted.
pub(crate) fn scope_for_all(scopes: &[Scope], indices: &[usize]) -> Scope {
    let first = &scopes[indices[0]];
    let mut enclosing = first.enclosing;
    let mut names = Vec::new();
    let mut dispatches = Dispatches::default();
    let mut transfer = first
        .work
        .transfer
        .map(|(direction, _)| (direction, Some(0)));
    for &index in indices {
        let scope = &scopes[index];
        enclosing = common_scope(scopes, enclosing, scope.enclosing);
        names.push(scope.label.as_str());
        if let Some((direction, bytes)) = scope.work.transfer {
            transfer = transfer.map(|(so_far, sum): (_, Option<u64>)| {
                let direction = if direction == so_far {
                    direction
                } else {
                    Direction::GpuToGpu
                };
                (
                    direction,
                    sum.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes)),
                )
            });
        } else if scope.work.dispatches.count == 0 {
            // A render pass counts as a kernel of unknown size.
            dispatches.add(Dispatches::one(None));
        } else {
            dispatches.add(scope.work.dispatches);
        }
    }
    names.sort_unstable();
    names.dedup();
    // Kernels that overlap have a joint name already.
    let parts = names.iter().filter(|name| name.contains('+'));
    let parts = Vec::from_iter(parts.flat_map(|name| name.split('+')));
    names.retain(|name| !parts.contains(name));
    if names.len() > MAX_NAMES {
        names.truncate(MAX_NAMES);
        names.push("…");
    }
    let outer_context = enclosing.and_then(|outer| context_of(scopes, outer));
    let context = context_of(scopes, indices[0]).filter(|&own| Some(own) != outer_context);
    Scope {
        label: names.join("+"),
        enclosing,
        context: context.cloned(),
        timing: Timing::Untimed,
        submitted_ns: outwards(scopes, indices[0]).find_map(|scope| scope.submitted_ns),
        thread_id: first.thread_id,
        stream: first.stream,
        work: match transfer {
            Some((direction, bytes)) if dispatches.count == 0 => Work::transfer(direction, bytes),
            _ => Work::of(dispatches),
        },
    }
}

fn outwards(scopes: &[Scope], index: usize) -> impl Iterator<Item = &Scope> {
    std::iter::successors(scopes.get(index), |scope| scopes.get(scope.enclosing?))
}

fn context_of(scopes: &[Scope], index: usize) -> Option<&SpanContext> {
    outwards(scopes, index).find_map(|scope| scope.context.as_ref())
}

/// The innermost scope that is, or is around, both of these. A scope comes after those around it.
fn common_scope(scopes: &[Scope], left: Option<usize>, right: Option<usize>) -> Option<usize> {
    let (mut left, mut right) = (left?, right?);
    while left != right {
        if left > right {
            left = scopes[left].enclosing?;
        } else {
            right = scopes[right].enclosing?;
        }
    }
    Some(left)
}
