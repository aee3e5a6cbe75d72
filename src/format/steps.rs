//! The steps or frames of a trace, the device work that belongs to each, and choosing some.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::{Event, Kind, Trace, parents_first};
use crate::{Error, ErrorKind, Result};

const PYTORCH: &str = "ProfilerStep";
/// What programs call one turn of their loop.
const USUAL: [&str; 5] = ["step", "frame", "iteration", "train_step", "training_step"];

/// A name less the number that it ends in, such as `ProfilerStep` and 4 for `ProfilerStep#4`.
pub(crate) fn split_number(name: &str) -> (&str, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match name[stem.len()..].parse() {
        Ok(number) => (stem.trim_end_matches(['#', ' ', '_', '-']), Some(number)),
        Err(_) => (name, None),
    }
}

#[derive(Default)]
pub(crate) struct Steps {
    /// The index of each step's event, in order.
    pub events: Vec<u32>,
    /// For each event of the trace, the position of its step. Empty if there are no steps.
    owners: Vec<u32>,
}

impl Steps {
    pub fn of(&self, index: usize) -> Option<usize> {
        let owner = *self.owners.get(index)?;
        (owner != u32::MAX).then_some(owner as usize)
    }

    /// Whether they are those of PyTorch's profiler, which records nothing useful outside them.
    pub fn are_pytorchs(&self, trace: &Trace) -> bool {
        let first = self
            .events
            .first()
            .map(|&index| &trace.events[index as usize]);
        first.is_some_and(|event| split_number(trace.name(event)).0 == PYTORCH)
    }
}

impl Trace {
    /// The events of the first name that any has, on one thread unless they have ids.
    fn step_events(&self) -> Vec<u32> {
        let named = |wanted: &str| {
            let matches =
                |name: &str| name == wanted || split_number(name).0.eq_ignore_ascii_case(wanted);
            let matches = self.names_that(matches);
            if matches.contains(&true) {
                self.first_track_of(|e| e.kind == Kind::Host && matches[e.name as usize])
            } else {
                Vec::new()
            }
        };
        if let Some(name) = &self.step_name {
            return named(name);
        }
        let by_name = [PYTORCH].iter().chain(&USUAL).map(|name| named(name));
        let xla = std::iter::once_with(|| {
            self.first_track_of(|e| {
                e.kind == Kind::Scope && self.tracks[e.track as usize].name == "Steps"
            })
        });
        by_name
            .chain(xla)
            .find(|events| !events.is_empty())
            .unwrap_or_default()
    }

    fn first_track_of(&self, matches: impl Fn(&Event) -> bool) -> Vec<u32> {
        let (mut track, mut ends_ns) = (None, HashMap::default());
        let mut is_step = |event: &Event| {
            let on_track =
                self.ids(event).is_some() || *track.get_or_insert(event.track) == event.track;
            // One of the same name inside a step of its own trace is part of that.
            let until_ns = ends_ns
                .entry(self.trace_ids.get(event.serial))
                .or_insert(i64::MIN);
            let is_step = on_track && event.end_ns > *until_ns;
            *until_ns = if is_step { event.end_ns } else { *until_ns };
            is_step
        };
        let events = (0u32..).zip(&self.events);
        events
            .filter(|(_, e)| matches(e) && is_step(e))
            .map(|(index, _)| index)
            .collect()
    }

    /// An event belongs to the step that it is under. Otherwise, it goes with its outermost ancestor
    /// to the step during which that began, as do the kernels that a second thread launches.
    pub(crate) fn steps(&self, parents: &[Option<u32>], order: &[u32]) -> Steps {
        let events = self.step_events();
        if events.is_empty() {
            return Steps::default();
        }
        let during = |time_ns: i64| {
            let begun =
                events.partition_point(|&step| self.events[step as usize].start_ns <= time_ns);
            let last = begun.checked_sub(1)?;
            (time_ns <= self.events[events[last] as usize].end_ns).then_some(last as u32)
        };
        let mut owners = vec![u32::MAX; self.events.len()];
        (0..)
            .zip(&events)
            .for_each(|(position, &step)| owners[step as usize] = position);
        for &index in order {
            let (index, event) = (index as usize, &self.events[index as usize]);
            if owners[index] == u32::MAX {
                let parent = parents[index].map(|parent| parent as usize);
                let inherited = parent
                    .map(|parent| owners[parent])
                    .filter(|step| *step != u32::MAX);
                // Work whose launch lies outside every step is not that of the step it ran in.
                let is_work = event.kind.is_work() || event.kind == Kind::Summary;
                let is_launched =
                    is_work && parent.is_some_and(|up| self.events[up].kind.is_host());
                let by_time = || during(event.start_ns).filter(|_| !is_launched);
                owners[index] = inherited.or_else(by_time).unwrap_or(u32::MAX);
            }
        }
        Steps { events, owners }
    }

    /// Puts under each step what other threads of its process do during it, such as a backward pass. A
    /// profiler that has no ids does not say that the step caused this. It adds no circle, since each
    /// span that it moves lies within the step, whose ancestors are on the step's own thread.
    pub(crate) fn adopt_other_threads(&self, parents: &mut [Option<u32>]) {
        let steps = self.step_events();
        let is_within = |event: &Event, step: &Event| {
            step.start_ns <= event.start_ns && event.end_ns <= step.end_ns
        };
        for (event, parent) in self.events.iter().zip(parents) {
            let begun =
                steps.partition_point(|&at| self.events[at as usize].start_ns <= event.start_ns);
            let Some(&index) = steps[..begun].last() else {
                continue;
            };
            let step = &self.events[index as usize];
            let is_on_other_thread = event.kind.is_host()
                && step.kind.is_host()
                && event.track != step.track
                && self.group_of(event) == self.group_of(step);
            let has_ids = self.ids(event).is_some() || self.ids(step).is_some();
            let is_outermost = parent.is_none_or(|up| !is_within(&self.events[up as usize], step));
            if is_on_other_thread && !has_ids && is_within(event, step) && is_outermost {
                *parent = Some(index);
            }
        }
    }

    /// Keeps only the steps with these numbers: those in their names, or else their positions from 0.
    pub(super) fn keep_steps(&mut self, wanted: &RangeInclusive<u64>) -> Result<()> {
        let mut parents = self.parents();
        let order = parents_first(&mut parents);
        let steps = self.steps(&parents, &order);
        let event = |&index: &u32| self.events[index as usize];
        let in_name = |index: &u32| split_number(self.name(&event(index))).1;
        let numbers: Option<Vec<u64>> = steps.events.iter().map(in_name).collect();
        let numbers = numbers.unwrap_or_else(|| (0..steps.events.len() as u64).collect());
        let chosen = steps
            .events
            .iter()
            .zip(&numbers)
            .filter(|(_, number)| wanted.contains(number));
        let extent = chosen
            .map(|(index, _)| event(index))
            .map(|step| (step.start_ns, step.end_ns));
        let Some((from_ns, to_ns)) = extent.reduce(|all, step| (all.0, all.1.max(step.1))) else {
            let has = match numbers.iter().min().zip(numbers.iter().max()) {
                Some((first, last)) => format!("its steps are {first} to {last}"),
                None => "it has no steps; say what they are called with --step-name".into(),
            };
            let message = format!("no step from {} to {}: {has}", wanted.start(), wanted.end());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let is_kept = |index: usize| {
            steps
                .of(index)
                .is_some_and(|step| wanted.contains(&numbers[step]))
        };
        // A device that runs behind the host is still busy with earlier steps when these begin.
        let work = || {
            self.events
                .iter()
                .enumerate()
                .filter(|(_, event)| event.kind.is_work())
        };
        let earlier = work().take_while(|(index, _)| !is_kept(*index));
        let earlier_ns = earlier.map(|(_, event)| event.end_ns).max();
        let first_ns = work()
            .find(|(index, _)| is_kept(*index))
            .map(|(_, event)| event.start_ns);
        self.excerpt_from_ns = Some(earlier_ns.min(first_ns).unwrap_or(i64::MIN));
        let mut positions = 0..;
        self.events
            .retain(|_| positions.next().is_some_and(is_kept));
        self.flows
            .retain(|flow| (from_ns..=to_ns).contains(&flow.time_ns));
        for counter in &mut self.counters {
            counter
                .samples
                .retain(|sample| (from_ns..=to_ns).contains(&sample.0));
        }
        Ok(())
    }
}
