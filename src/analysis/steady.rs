//! Chooses the time that the verdict and the advice rest on: the run, less what is not its usual work.

use std::ops::Range;

use serde::Serialize;

use super::lineage::Lineage;
use super::steps::{Step, typical};
use super::stretches::{Stretches, length_ns};
use super::units::{sum, us};

/// A step is a start-up if it and all before it take this many times as long as a typical one.
const SLOW_START: f64 = 2.0;
/// A later step is an exception if it takes this many times as long, and few do.
const SLOW_STEP: f64 = 3.0;
/// This many such steps are no exceptions if they take a fifth of the time.
const RECURRING: usize = 4;

/// Why some time is not judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    /// Work that was launched, and is not in the trace, may have run in it.
    MissingWork,
    BetweenRequests,
    /// It lies before the first step or after the last.
    OutsideSteps,
    SlowSteps,
    /// A collective waited for a rank that started late, or is seldom late.
    LateRank,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct SetAside {
    pub reason: Reason,
    pub total_us: f64,
}

pub(super) struct Steady {
    pub time: Stretches,
    pub set_aside: Vec<SetAside>,
    /// No device has work in these two.
    pub unknown: Stretches,
    pub between_requests: Stretches,
    /// The positions of the steps that are set aside as slow.
    pub slow_steps: Vec<usize>,
}

impl Steady {
    /// `requests` is the time in which any is open. Marks the steps that lack work.
    pub fn new(
        lineage: &Lineage,
        run: &Range<i64>,
        steps: &mut [Step],
        requests: &Stretches,
    ) -> Self {
        let mut steady = Self {
            time: Stretches::of(run.clone()),
            set_aside: Vec::new(),
            unknown: Stretches::default(),
            between_requests: Stretches::default(),
            slow_steps: Vec::new(),
        };
        if !lineage.has_whole_timeline() {
            return steady;
        }
        let work = || Stretches::from_iter(lineage.work().map(|(_, it)| it.start_ns..it.end_ns));
        if !lineage.trace.launches_without_work.is_empty() {
            steady.unknown = room_for_missing_work(lineage, run).without(&work());
            for step in steps.iter_mut() {
                let unknown_ns = steady.unknown.overlap_ns(&step.time_ns);
                step.lacks_work = unknown_ns > length_ns(&step.time_ns) / 10;
            }
            if steps.iter().any(|step| !step.lacks_work) {
                let lacking = steps.iter().filter(|step| step.lacks_work);
                steady.leave_out(Reason::MissingWork, lacking.map(|it| it.time_ns.clone()));
            }
        }
        if !requests.is_empty() {
            steady.between_requests = Stretches::of(run.clone())
                .without(requests)
                .without(&work());
            let between = steady.between_requests.clone();
            steady.leave_out(Reason::BetweenRequests, between.iter());
        }
        if let [first, .., last] = &*steps
            && sum(steps.iter().map(|step| step.busy_us)) * 2.0 >= busiest_us(lineage)
        {
            let outside = [run.start..first.time_ns.start, last.time_ns.end..run.end];
            steady.leave_out(Reason::OutsideSteps, outside);
            steady.slow_steps = slow_steps(steps);
            let slow = Vec::from_iter(
                steady
                    .slow_steps
                    .iter()
                    .map(|&at| steps[at].time_ns.clone()),
            );
            steady.leave_out(Reason::SlowSteps, slow);
        }
        steady
    }

    /// Does nothing if that would leave no time. Returns how much is newly left out.
    pub fn leave_out(
        &mut self,
        reason: Reason,
        times: impl IntoIterator<Item = Range<i64>>,
    ) -> i64 {
        let left = self.time.without(&times.into_iter().collect());
        let less_ns = self.time.total_ns() - left.total_ns();
        if less_ns == 0 || left.is_empty() {
            return 0;
        }
        self.time = left;
        match self.set_aside.iter_mut().find(|it| it.reason == reason) {
            Some(earlier) => earlier.total_us += us(less_ns),
            None => self.set_aside.push(SetAside {
                reason,
                total_us: us(less_ns),
            }),
        }
        less_ns
    }
}

/// The time in which the busiest device has work.
fn busiest_us(lineage: &Lineage) -> f64 {
    let mut unions = vec![crate::format::Union::default(); lineage.trace.groups.len()];
    for (_, work) in lineage.work() {
        unions[lineage.trace.group_of(work) as usize].add(work.start_ns, work.end_ns);
    }
    us(unions.iter().map(|it| it.covered_ns()).max().unwrap_or(0))
}

/// For each launch that has no work, the time between the work of earlier launches and that of later ones.
fn room_for_missing_work(lineage: &Lineage, run: &Range<i64>) -> Stretches {
    let launched = lineage.work().filter_map(|(index, work)| {
        let call = lineage.event(lineage.launcher(index)?);
        Some((call.start_ns, work.start_ns, work.end_ns))
    });
    let mut launched = Vec::from_iter(launched);
    launched.sort_unstable();
    // From here on, each has the earliest start from it onward, and the latest end up to it.
    for at in 1..launched.len() {
        launched[at].2 = launched[at].2.max(launched[at - 1].2);
        let back = launched.len() - 1 - at;
        launched[back].1 = launched[back].1.min(launched[back + 1].1);
    }
    let trace = lineage.trace;
    let calls = trace.events.iter();
    let calls = calls.filter(|call| trace.launches_without_work.contains(&call.serial));
    let rooms = calls.map(|call| {
        let (earlier, later) =
            launched.split_at(launched.partition_point(|it| it.0 < call.start_ns));
        let from_ns = earlier.last().map_or(run.start, |it| it.2);
        from_ns.max(call.start_ns)..later.first().map_or(run.end, |it| it.1)
    });
    rooms.collect()
}

fn slow_steps(steps: &[Step]) -> Vec<usize> {
    let typical_us = typical(steps).map_or(0.0, |step| step.elapsed_us);
    let are_in_turn = (steps.windows(2)).all(|pair| pair[0].time_ns.end <= pair[1].time_ns.start);
    if steps.len() < 3 || typical_us == 0.0 || !are_in_turn {
        return Vec::new();
    }
    let is_over = |at: usize, factor: f64| steps[at].elapsed_us > factor * typical_us;
    let mut start_up = (0..steps.len())
        .take_while(|&at| is_over(at, SLOW_START))
        .count();
    let mut later = Vec::from_iter((start_up..steps.len()).filter(|&at| is_over(at, SLOW_STEP)));
    let time_us = |at: &usize| steps[*at].elapsed_us;
    let later_us = sum(later.iter().map(time_us));
    let is_much = later_us * 5.0 > sum(steps.iter().map(|step| step.elapsed_us));
    // Slow steps that keep coming are part of the steady state, and so are first ones that are no slower.
    if later.len() > (steps.len() / 5).max(1) || (later.len() >= RECURRING && is_much) {
        let longest_us = later.drain(..).map(|at| time_us(&at)).fold(0.0, f64::max);
        start_up = (0..start_up)
            .take_while(|at| time_us(at) > SLOW_START * longest_us)
            .count();
    }
    (0..start_up).chain(later).collect()
}
