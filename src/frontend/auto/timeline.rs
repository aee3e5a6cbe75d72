//! Where one encoder's timestamps go, and which scopes lie between them.
//!
//! wgpu resets a query just before it writes a timestamp of the encoder's or one inside a pass, and on
//! a real card that drains the GPU. So times are true even where dispatches could have overlapped, but
//! each such timestamp is dear. A pass's own two cost no such wait.
//!
//! Work is therefore timed in *chains*. A chain lies between the two queries of a pair, which are a
//! pass's own where that is possible. Inside it, one timestamp ends an *interval* and begins the next.
//! An interval holds one scope, or a group of short ones as the [`Planner`] decides.
//!
//! All queries are taken in pairs, and both are always written. Vulkan waits for ever for one that is
//! not, and the layer of `tenzr run` leaves out the work between an even query and the next odd one.

use std::ops::Range;
use std::sync::Arc;

use super::queries::{Pair, Query};
use crate::gpu::sharing::{KernelKey, KernelTimes, MERGE_REACH, Planner, Step};
use crate::gpu::{Fault, Timing, Window};
use crate::record::{SpanContext, SpanId, TraceId};

#[derive(Debug)]
struct Chain {
    /// The position of its last tick.
    end: usize,
    /// The query for that tick, unless the pass around the chain writes it.
    end_query: Option<Query>,
    /// The second of a pair whose first has been written inside the chain.
    spare: Option<Query>,
    /// The position of its first tick, until some work has begun there.
    unused_start: Option<usize>,
    /// Whether later passes and copies can join it.
    is_extensible: bool,
}

/// Scopes between two ticks. The positions are among the encoder's ticks.
#[derive(Debug)]
struct Interval {
    members: Range<usize>,
    start: usize,
    /// `None` while it is open, or if there was no query to end it.
    end: Option<usize>,
}

/// What has become of some work that is timed.
pub(super) enum Added {
    /// It needs a scope, which is then [given](Timeline::give_last_to). It usually takes this long, or
    /// zero if that is not known.
    New { expected_ns: u32 },
    /// It is one more run of this scope, whose runs usually take this long together.
    Repeat { scope: usize, expected_ns: u32 },
}

#[derive(Debug, Default)]
pub(super) struct Timeline {
    /// Timestamps that the encoder or its pass has to write before its next command.
    pub due: Vec<Query>,
    /// The scope of each pass that has a pair, and the position of that pair's first tick.
    passes: Vec<(usize, usize)>,
    intervals: Vec<Interval>,
    /// The scopes of all intervals, in order.
    members: Vec<usize>,
    chain: Option<Chain>,
    /// The span that the last interval is under, while more work can join that.
    open_under: Option<(TraceId, SpanId)>,
    /// `None` where short work does not share timestamps.
    plan: Option<Plan>,
}

#[derive(Debug)]
struct Plan {
    times: Arc<KernelTimes>,
    planner: Planner,
    /// One for each member.
    steps: Vec<Step>,
    /// The first member of the latest compute pass.
    pass_start: Option<usize>,
    /// The first member that a dispatch could be merged with, being in the same interval, pass and labels.
    first_sibling: usize,
}

impl Timeline {
    pub fn new(times: Option<Arc<KernelTimes>>) -> Self {
        let plan = times.map(|times| Plan {
            planner: Planner::new(&times),
            times,
            steps: Vec::new(),
            pass_start: None,
            first_sibling: 0,
        });
        Self {
            plan,
            ..Self::default()
        }
    }

    /// Whether any scope is waiting for ticks.
    pub fn is_empty(&self) -> bool {
        self.passes.is_empty() && self.intervals.is_empty()
    }

    pub fn shares_stamps(&self) -> bool {
        self.plan.is_some()
    }

    /// Notes that a compute pass begins, and returns whether it should do without timestamps of its own.
    ///
    /// That has to be decided before its work is known. So a pass is taken to be short if the one before
    /// it is known to be. A long dispatch in it is still timed apart, by timestamps inside the pass.
    pub fn begin_compute_pass(&mut self) -> bool {
        let Some(plan) = &mut self.plan else {
            return false;
        };
        plan.first_sibling = plan.steps.len();
        let earlier = plan.pass_start.replace(plan.steps.len());
        let steps = earlier.map_or(&[][..], |start| &plan.steps[start..]);
        let add = |sum_ns: u64, step: &Step| {
            (step.expected_ns != 0).then(|| sum_ns + u64::from(step.expected_ns))
        };
        let expected_ns = steps.iter().try_fold(0, add);
        expected_ns.is_some_and(|ns| (1..plan.times.threshold_ns / 2).contains(&ns))
    }

    /// Keeps later dispatches from being merged with earlier ones, as where a debug group begins or ends.
    pub fn end_siblings(&mut self) {
        if let Some(plan) = &mut self.plan {
            plan.first_sibling = plan.steps.len();
        }
    }

    /// Gives a pass the pair that it writes itself.
    pub fn time_pass(&mut self, scope: usize, pair: &Pair) {
        self.end_chain();
        self.passes.push((scope, pair.start.position));
    }

    /// Has a compute pass's pair serve for the work inside it too. With `is_on_encoder`, the pass has
    /// timestamps of the program's, so the encoder writes the pair around it.
    pub fn time_compute_pass(&mut self, scope: usize, pair: &Pair, is_on_encoder: bool) {
        self.time_pass(scope, pair);
        self.due.extend(is_on_encoder.then(|| pair.start.clone()));
        self.chain = Some(Chain {
            end: pair.end.position,
            end_query: is_on_encoder.then(|| pair.end.clone()),
            spare: None,
            unused_start: Some(pair.start.position),
            is_extensible: false,
        });
    }

    /// Call it while the pass can still write timestamps.
    pub fn end_compute_pass(&mut self) {
        if self.chain.as_ref().is_some_and(|it| it.end_query.is_none()) {
            self.end_chain();
        }
    }

    /// Call it before work that may join the chain, and is outside the pass that began that.
    pub fn leave_pass(&mut self) {
        if self.chain.as_ref().is_some_and(|it| !it.is_extensible) {
            self.end_chain();
        }
    }

    /// Ignores the timestamps of the latest pass.
    pub fn leave_untimed(&mut self, pass: usize) {
        self.passes.pop_if(|(scope, _)| *scope == pass);
    }

    #[inline]
    pub fn end_chain(&mut self) {
        if let Some(chain) = self.chain.take() {
            self.end_interval(Some(chain.end));
            self.due
                .extend(chain.spare.into_iter().chain(chain.end_query));
        }
    }

    #[inline]
    fn end_interval(&mut self, end: Option<usize>) {
        if self.open_under.take().is_some()
            && let Some(interval) = self.intervals.last_mut()
        {
            interval.end = end;
        }
    }

    /// Has a timestamp written here, unless the chain has only just begun. Returns its position.
    fn stamp(&mut self, take_pair: impl FnOnce() -> Option<Pair>) -> Option<usize> {
        let query = match &mut self.chain {
            Some(chain) if chain.unused_start.is_some() => return chain.unused_start.take(),
            Some(chain) => chain.spare.take().or_else(|| {
                let pair = take_pair()?;
                chain.spare = Some(pair.end);
                Some(pair.start)
            })?,
            None => {
                let pair = take_pair()?;
                self.chain = Some(Chain {
                    end: pair.end.position,
                    end_query: Some(pair.end),
                    spare: None,
                    unused_start: None,
                    is_extensible: true,
                });
                pair.start
            }
        };
        Some(self.due.push_mut(query).position)
    }

    /// Times a dispatch or a copy. It has no `key` if nothing says beforehand how long it will take.
    /// `None` means that there was no query for it.
    #[inline]
    pub fn add(
        &mut self,
        parent: &SpanContext,
        key: Option<KernelKey>,
        is_dispatch: bool,
        take_pair: impl FnOnce() -> Option<Pair>,
    ) -> Option<Added> {
        let parent = (parent.trace_id, parent.span_id);
        let may_join = self.open_under == Some(parent);
        let planned = self.plan.as_mut().map(|plan| plan.add(key, may_join));
        if planned.is_none_or(|(needs_stamp, _)| needs_stamp) {
            let tick = self.stamp(take_pair);
            self.end_interval(tick);
            self.intervals.push(Interval {
                members: self.members.len()..self.members.len(),
                start: tick?,
                end: None,
            });
            self.open_under = Some(parent);
            self.end_siblings();
        }
        let mut expected_ns = 0;
        if let Some((plan, (_, step))) = self.plan.as_mut().zip(planned) {
            let siblings = plan.steps[plan.first_sibling..]
                .iter_mut()
                .zip(&self.members[plan.first_sibling..]);
            for (sibling, &scope) in siblings.rev().take(MERGE_REACH) {
                if is_dispatch && sibling.absorb(&step) {
                    let expected_ns = sibling.expected_ns;
                    return Some(Added::Repeat { scope, expected_ns });
                }
            }
            expected_ns = plan.steps.push_mut(step).expected_ns;
        }
        self.members.push(0);
        self.intervals.last_mut()?.members.end += 1;
        Some(Added::New { expected_ns })
    }

    /// Keeps a dispatch that is not timed out of the intervals around it.
    #[inline]
    pub fn add_untimed(&mut self, take_pair: impl FnOnce() -> Option<Pair>) {
        if let Some(chain) = &mut self.chain {
            chain.unused_start = None;
        }
        if self.open_under.is_some() {
            let tick = self.stamp(take_pair);
            self.end_interval(tick);
        }
    }

    /// Says which scope the latest work has.
    pub fn give_last_to(&mut self, scope: usize) {
        if let Some(last) = self.members.last_mut() {
            *last = scope;
        }
    }

    /// A timing for each of so many scopes. A tick is `None` if it is that of an earlier use. It also
    /// learns how long the work took.
    pub fn timings(
        &self,
        scopes: usize,
        ticks: &[Option<u64>],
        window: Window,
        period_ns: f64,
    ) -> Vec<Timing> {
        let between = |start: usize, end: usize| match (ticks.get(start), ticks.get(end)) {
            (Some(&Some(start)), Some(&Some(end))) => Timing::Ticks { start, end, window },
            (Some(_), Some(_)) => Timing::Invalid(Fault::Stale),
            _ => Timing::Lost,
        };
        let mut timings = vec![Timing::Untimed; scopes];
        for &(scope, start) in &self.passes {
            timings[scope] = between(start, start + 1);
        }
        for interval in &self.intervals {
            let timing = (interval.end).map_or(Timing::Lost, |end| between(interval.start, end));
            for (position, &scope) in self.members[interval.members.clone()].iter().enumerate() {
                timings[scope] = if position == 0 {
                    timing
                } else {
                    Timing::Shared
                };
            }
            if let Some(plan) = &self.plan
                && let Timing::Ticks { start, end, .. } = timing
                && (1..=end).contains(&start)
            {
                let duration_ns = ((end - start) as f64 * period_ns) as u64;
                (plan.times).learn(&plan.steps[interval.members.clone()], duration_ns);
            }
        }
        timings
    }
}

impl Plan {
    /// Returns whether a timestamp must come before the work, and its step.
    #[inline]
    fn add(&mut self, key: Option<KernelKey>, may_join: bool) -> (bool, Step) {
        if !may_join || key.is_none() {
            self.planner.end_group();
        }
        let needs_stamp = (self.planner).begin_step(&self.times, key.unwrap_or_default());
        let step = self.planner.end_step(&self.times);
        if key.is_none() {
            self.planner.end_group();
        }
        (needs_stamp, step)
    }
}
