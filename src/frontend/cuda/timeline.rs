//! Gives events timestamps. CUDA offers only the time between two of them, as an `f32`, which after
//! an hour is good to a quarter of a millisecond. So times are measured from a recent event, whose
//! own timestamp is kept as an integer.

use super::Event;
use crate::Result;
use crate::gpu::{self, Timing, Window};

/// The first event's timestamp, in nanoseconds: room for work before it, and a multiple of the
/// steps that device timers take, so that those can still be seen.
const FIRST_NS: i64 = (1 << 50) + 1024;
/// An `f32` of this many milliseconds is still good to 30 ns.
const ANCHOR_LIFE_NS: i64 = 500_000_000;

/// A scope and the events around it.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub scope: gpu::Scope,
    pub start: Option<Event>,
    pub end: Option<Event>,
}

impl Entry {
    pub fn events(&self) -> Option<(&Event, &Event)> {
        self.start.as_ref().zip(self.end.as_ref())
    }
}

#[derive(Debug, Default)]
pub(super) struct Timeline {
    anchor: Option<(Event, i64)>,
}

impl Timeline {
    /// Fills in the ticks of entries whose events were seen to be complete at `seen_ns`. It may keep
    /// one of the events. An entry that lacks an event keeps its timing.
    pub fn read(&mut self, entries: &mut [Entry], seen_ns: u64) -> Result<()> {
        let Some((first, origin)) = entries
            .iter()
            .enumerate()
            .find_map(|(index, entry)| entry.events().map(|(start, _)| (index, start)))
        else {
            return Ok(());
        };
        let origin_ns = match &self.anchor {
            Some((anchor, anchor_ns)) => anchor_ns.saturating_add(origin.nanos_since(anchor)?),
            None => FIRST_NS,
        };

        let mut ticks: Vec<Option<(i64, i64)>> = Vec::with_capacity(entries.len());
        for entry in entries.iter() {
            let Some((start, end)) = entry.events() else {
                ticks.push(None);
                continue;
            };
            let start_ns = origin_ns.saturating_add(start.nanos_since(origin)?);
            let end_ns = start_ns.saturating_add(end.nanos_since(start)?);
            // The stream's order keeps a scope inside the one around it, and rounding must too.
            let outer = entry.scope.enclosing.and_then(|outer| *ticks.get(outer)?);
            let limit = outer.map_or(i64::MAX, |(_, end_ns)| end_ns);
            ticks.push(Some((start_ns.min(limit), end_ns.min(limit))));
        }
        for (Entry { scope, .. }, ticks) in entries.iter_mut().zip(ticks) {
            if let (Some((start, end)), Some(not_before_ns)) = (ticks, scope.submitted_ns) {
                let [start, end] = [start, end].map(|ns| ns.try_into().unwrap_or(0));
                let window = Window {
                    not_before_ns,
                    not_after_ns: seen_ns,
                };
                scope.timing = Timing::Ticks { start, end, window };
            }
        }

        let anchor_ns = self.anchor.as_ref().map(|(_, ns)| *ns);
        if anchor_ns.is_none_or(|ns| origin_ns.saturating_sub(ns) > ANCHOR_LIFE_NS) {
            self.anchor = entries[first].start.take().map(|event| (event, origin_ns));
        }
        Ok(())
    }
}
