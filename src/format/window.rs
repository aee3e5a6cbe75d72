//! Choosing a stretch of time from a trace.

use std::ops::Range;
use std::time::Duration;

use super::errors::invalid;
use super::{Event, Kind, Trace, parents_first};
use crate::Result;

impl Trace {
    /// As [`keep_window`](Self::keep_window), with times that count from the start of `whole_ns`.
    pub(super) fn keep_part(
        &mut self,
        whole_ns: Range<i64>,
        wanted: &Range<Duration>,
    ) -> Result<()> {
        let Range { start, end } = wanted;
        if start >= end {
            return Err(invalid(format!(
                "the window must begin before it ends, but is from {start:?} to {end:?}"
            )));
        }
        let time_ns = |offset: &Duration| {
            let offset_ns = i64::try_from(offset.as_nanos()).unwrap_or(i64::MAX);
            whole_ns.start.saturating_add(offset_ns)
        };
        self.keep_window(time_ns(start)..time_ns(end));
        if self.events.is_empty() {
            let length = Duration::from_nanos(whole_ns.end.abs_diff(whole_ns.start));
            return Err(invalid(format!(
                "nothing is in the window that begins at {start:?}; the trace lasts {length:?}"
            )));
        }
        Ok(())
    }

    /// Keeps the device work that begins in the window, and cuts other spans to it. A part of a kernel
    /// or of a step would pass for a quick one, so those are whole or absent.
    pub(crate) fn keep_window(&mut self, window_ns: Range<i64>) {
        let is_indivisible = |event: &Event| event.kind.is_work() || event.kind == Kind::Summary;
        let is_in_cut_step = self.in_cut_steps(&window_ns);
        let mut earlier_work_end_ns = i64::MIN;
        let mut cut_summaries = 0;
        let mut index = 0;
        self.events.retain_mut(|event| {
            let is_left_out = is_in_cut_step[index];
            index += 1;
            let begins_inside = window_ns.contains(&event.start_ns);
            let reaches_into = event.start_ns < window_ns.start && event.end_ns > window_ns.start;
            if !is_indivisible(event) {
                event.start_ns = event.start_ns.max(window_ns.start);
                event.end_ns = event.end_ns.min(window_ns.end);
                return (begins_inside || reaches_into) && !is_left_out;
            }
            if reaches_into && event.kind == Kind::Summary {
                cut_summaries += 1;
            }
            if reaches_into {
                earlier_work_end_ns = earlier_work_end_ns.max(event.end_ns);
            }
            begins_inside && !is_left_out
        });
        // Spans that were cut now begin together, and an outer one must still come first.
        self.events
            .sort_by_key(|event| (event.start_ns, std::cmp::Reverse(event.end_ns)));
        // The device was not idle while it finished what began before the window.
        let first_work = self.events.iter().find(|event| event.kind.is_work());
        let from_ns = first_work.map_or(i64::MIN, |first| earlier_work_end_ns.min(first.start_ns));
        self.excerpt_from_ns = self.excerpt_from_ns.max(Some(from_ns));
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

    /// For each event, whether it belongs to a step that is not wholly in the window. If no step is,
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
