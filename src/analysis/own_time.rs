//! The long stretches that a host span spends in itself, and whether it only waits for another thread.
//!
//! No trace records such a wait. It shows as a span on another thread that fills the stretch and ends
//! just before it does, and not by chance: so it goes for most of the waiting span's time.

use std::ops::Range;

use foldhash::HashMap;

use super::lineage::Lineage;
use super::stretches::length_ns;
use crate::format::classify::{FRAME, PROXIED};

pub(super) const LONG_NS: i64 = 1_000_000;
/// How many spans that end at about one time are looked at.
const MAX_CANDIDATES: usize = 64;

/// Time in which a span is open, and none of its children is.
#[derive(Clone)]
pub(super) struct OwnTime {
    /// The index of the span. `None` for time that has no span.
    pub event: Option<u32>,
    pub time_ns: Range<i64>,
}

pub(super) struct OwnTimes<'l> {
    lineage: &'l Lineage<'l>,
    all: Vec<OwnTime>,
    /// For each of `all`, the span that it waits for.
    awaited: Vec<Option<u32>>,
    /// The long spans that have no children, by their end.
    leaves: Vec<u32>,
}

impl<'l> OwnTimes<'l> {
    pub fn new(lineage: &'l Lineage<'l>) -> Self {
        let trace = lineage.trace;
        let mut all = Vec::new();
        let mut add = |index: u32, time_ns: Range<i64>| {
            if length_ns(&time_ns) >= LONG_NS {
                let event = Some(index);
                all.push(OwnTime { event, time_ns });
            }
        };
        // For each long span, the latest end of its children so far.
        let mut covered = HashMap::<u32, Option<i64>>::default();
        let on_host = (0u32..)
            .zip(&trace.events)
            .filter(|(_, it)| it.kind.is_host());
        for (index, event) in on_host {
            let is_programs = || !matches!(trace.category(event), PROXIED | FRAME);
            if event.duration_ns() >= LONG_NS && is_programs() {
                covered.insert(index, None);
            }
            if let Some(parent) = lineage.parents[index as usize]
                && let Some(until_ns) = covered.get_mut(&parent)
            {
                let outer = lineage.event(parent);
                let from_ns = until_ns.unwrap_or(outer.start_ns);
                add(parent, from_ns..event.start_ns.min(outer.end_ns));
                *until_ns = Some(from_ns.max(event.end_ns));
            }
        }
        let mut leaves = Vec::new();
        for (index, until_ns) in covered {
            let event = lineage.event(index);
            add(index, until_ns.unwrap_or(event.start_ns)..event.end_ns);
            // A span that is entered many times was not running for most of its length.
            if until_ns.is_none() && trace.busy_ns.get(event.serial).is_none() {
                leaves.push(index);
            }
        }
        leaves.sort_unstable_by_key(|&index| (lineage.event(index).end_ns, index));
        let mut times = Self {
            lineage,
            all,
            awaited: Vec::new(),
            leaves,
        };
        times.awaited = times.follow(&times.all);
        times
    }

    /// For each of these, the span that it waits for, if it does.
    pub fn follow(&self, waits: &[OwnTime]) -> Vec<Option<u32>> {
        let name = |index: Option<u32>| index.map(|index| self.lineage.event(index).name);
        let mut found = Vec::from_iter(waits.iter().map(|wait| self.filler(wait)));
        let (mut of_waiter, mut of_pair) = (HashMap::default(), HashMap::default());
        for (wait, other) in waits.iter().zip(&found) {
            let wait_ns = i128::from(length_ns(&wait.time_ns));
            *of_waiter.entry(name(wait.event)).or_insert(0) += wait_ns;
            *of_pair.entry((name(wait.event), name(*other))).or_insert(0) += wait_ns;
        }
        for (wait, other) in waits.iter().zip(&mut found) {
            let names = (name(wait.event), name(*other));
            other.take_if(|_| names.0 == names.1 || of_pair[&names] * 3 < of_waiter[&names.0]);
        }
        found
    }

    /// The first to end of the spans that fill a stretch and end just before it. Among a program's own spans
    /// that may be on the same thread, since a pool's thread runs other tasks while it waits.
    fn filler(&self, wait: &OwnTime) -> Option<u32> {
        let (lineage, time_ns) = (self.lineage, &wait.time_ns);
        let waiter = wait.event.map(|index| lineage.event(index));
        // A profiler's innermost span is a call that does its own work.
        let is_call = waiter.is_some_and(|it| {
            lineage.trace.ids(it).is_none() && (it.start_ns..it.end_ns) == *time_ns
        });
        let wait_ns = length_ns(time_ns);
        if is_call || wait_ns < LONG_NS {
            return None;
        }
        let too_early = |&index: &u32| lineage.event(index).end_ns < time_ns.end - wait_ns / 20;
        let near = &self.leaves[self.leaves.partition_point(too_early)..];
        near.iter().copied().take(MAX_CANDIDATES).find(|&index| {
            let other = lineage.event(index);
            other.end_ns < time_ns.end
                && other.start_ns <= time_ns.start + wait_ns / 5
                && waiter
                    .is_none_or(|it| it.track != other.track || lineage.trace.ids(it).is_some())
        })
    }

    /// By name, the time that spans spend waiting for others.
    pub fn waits_ns(&self) -> HashMap<u32, i128> {
        let mut waits_ns = HashMap::default();
        for (own, _) in self
            .all
            .iter()
            .zip(&self.awaited)
            .filter(|it| it.1.is_some())
        {
            if let Some(index) = own.event {
                let total_ns = waits_ns.entry(self.lineage.event(index).name).or_default();
                *total_ns += i128::from(length_ns(&own.time_ns));
            }
        }
        waits_ns
    }

    /// The name under which the chosen spans spend the most time, with a wait going to what it waits
    /// for, and the longest stretch of that.
    pub fn largest(&self, is_chosen: impl Fn(u32) -> bool) -> Option<(&'l str, i64)> {
        let mut by_name = HashMap::<u32, (i128, i64)>::default();
        for (own, awaited) in self.all.iter().zip(&self.awaited) {
            if let Some(index) = own.event.filter(|&index| is_chosen(index)) {
                let name = self.lineage.event(awaited.unwrap_or(index)).name;
                let (total_ns, longest_ns) = by_name.entry(name).or_default();
                *total_ns += i128::from(length_ns(&own.time_ns));
                *longest_ns = length_ns(&own.time_ns).max(*longest_ns);
            }
        }
        let (name, (_, longest_ns)) = by_name.into_iter().max_by_key(|&(name, ns)| (ns, name))?;
        Some((&self.lineage.trace.names[name as usize], longest_ns))
    }
}
