//! Choosing a stretch of time from a trace.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;

use super::errors::invalid;
use super::{Event, Kind, Trace, parents_first};
use crate::Result;
use crate::record::keys::gpu::ESTIMATED;
use crate::record::short_name;

/// What the name of a kernel or a copy ends with if only a part of it is left.
const CUT: &str = " (part)";

/// A part of a trace, as a user gives it.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub since_start: Range<Duration>,
    /// What those times count from, since 1970, if that is not the trace's first event.
    pub start_ns: Option<i64>,
}

impl Trace {
    /// As [`keep_window`](Self::keep_window). `whole_ns` is the time that the trace had when it was read.
    pub(super) fn keep_part(&mut self, whole_ns: Range<i64>, wanted: &Window) -> Result<()> {
        let Range { start, end } = &wanted.since_start;
        if start >= end {
            return Err(invalid(format!(
                "the window must begin before it ends, but is from {start:?} to {end:?}"
            )));
        }
        let origin_ns = wanted
            .start_ns
            .map_or(whole_ns.start, |ns| ns - self.base_ns);
        let time_ns = |offset: &Duration| {
            origin_ns.saturating_add(i64::try_from(offset.as_nanos()).unwrap_or(i64::MAX))
        };
        self.keep_window(time_ns(start)..time_ns(end));
        if self.events.is_empty() {
            let [first, last] = [whole_ns.start, whole_ns.end]
                .map(|ns| Duration::from_nanos(ns.abs_diff(origin_ns)));
            return Err(invalid(format!(
                "nothing is in the window that begins at {start:?}; the trace is from {first:?} to {last:?}"
            )));
        }
        Ok(())
    }

    /// Cuts every span to the window. A summary cannot be divided, and is kept if it begins there.
    pub(crate) fn keep_window(&mut self, window_ns: Range<i64>) {
        let is_in_cut_step = self.in_cut_steps(&window_ns);
        let (mut cut_summaries, mut cut_work) = (0, Vec::new());
        let (mut kept, mut left_out_work) = (Vec::new(), Vec::new());
        for (mut event, is_left_out) in std::mem::take(&mut self.events)
            .into_iter()
            .zip(is_in_cut_step)
        {
            let reaches_into = event.start_ns < window_ns.start && event.end_ns > window_ns.start;
            if !reaches_into && !window_ns.contains(&event.start_ns) {
                continue;
            }
            if is_left_out {
                left_out_work.extend(event.kind.is_work().then_some(event.start_ns..event.end_ns));
            } else if event.kind != Kind::Summary {
                if event.kind.is_work() && (reaches_into || event.end_ns > window_ns.end) {
                    cut_work.push(kept.len());
                }
                event.start_ns = event.start_ns.max(window_ns.start);
                event.end_ns = event.end_ns.min(window_ns.end);
                kept.push(event);
            } else if reaches_into {
                cut_summaries += 1;
            } else {
                kept.push(event);
            }
        }
        self.events = kept;
        self.mark_as_parts(&cut_work);
        // Spans that were cut now begin together, and an outer one must still come first.
        self.events
            .sort_by_key(|event| (event.start_ns, Reverse(event.end_ns)));
        // The device was not idle while it finished an earlier step.
        let first_ns = self
            .events
            .iter()
            .find(|it| it.kind.is_work())
            .map(|it| it.start_ns);
        let earlier = left_out_work.iter().filter(|it| Some(it.start) < first_ns);
        let from_ns = earlier.map(|it| it.end).max().min(first_ns);
        self.excerpt_from_ns = self.excerpt_from_ns.max(from_ns).or(Some(i64::MIN));
        self.flows.retain(|flow| window_ns.contains(&flow.time_ns));
        for counter in &mut self.counters {
            counter
                .samples
                .retain(|sample| window_ns.contains(&sample.0));
        }
        if cut_summaries != 0 {
            self.warnings.push(format!(
                "summaries that begin before the window are left out, with their short kernels: {cut_summaries}"
            ));
        }
    }

    /// A part of a run would pass for a quick one. So it gets another name, and counts as an estimate.
    fn mark_as_parts(&mut self, indices: &[usize]) {
        let mut names = HashMap::default();
        for &index in indices {
            let Event { name, serial, .. } = self.events[index];
            self.events[index].name = *names.entry(name).or_insert_with(|| {
                let whole = &self.names[name as usize];
                let part = format!("{}{CUT}", short_name(whole.trim_end_matches(CUT)));
                let known = self.names.iter().position(|known| **known == part);
                known.unwrap_or_else(|| {
                    self.names.push(part.into());
                    self.names.len() - 1
                }) as u32
            });
            self.bytes.0.retain(|&(other, _)| other != serial);
            if let Err(place) = self.estimated.0.binary_search(&(serial, ())) {
                self.estimated.0.insert(place, (serial, ()));
                self.extend_attributes(serial, format!("\"{ESTIMATED}\":true").as_bytes());
            }
        }
    }

    /// For each event, whether it belongs to a step that is not wholly in the window. A part would pass for a
    /// quick step. If no step is whole,
    /// the window is a look inside one, and none counts.
    fn in_cut_steps(&self, window_ns: &Range<i64>) -> Vec<bool> {
        let mut parents = self.parents();
        let order = parents_first(&mut parents);
        let steps = self.steps(&parents, &order);
        let is_whole = Vec::from_iter(steps.events.iter().map(|&index| {
            let step = &self.events[index as usize];
            window_ns.start <= step.start_ns && step.end_ns <= window_ns.end
        }));
        let has_whole_step = is_whole.contains(&true);
        let is_cut = |index| {
            // A span around all the steps is in the first only because they begin together.
            let step = steps.of(index).filter(|&step| {
                let (event, step) = (
                    &self.events[index],
                    &self.events[steps.events[step] as usize],
                );
                !event.kind.is_host()
                    || event.start_ns > step.start_ns
                    || event.end_ns <= step.end_ns
            });
            has_whole_step && step.is_some_and(|step| !is_whole[step])
        };
        (0..self.events.len()).map(is_cut).collect()
    }
}
