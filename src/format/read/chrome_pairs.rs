//! Joins the Chrome events that begin a span with those that end it. Files need not be in time order, so
//! that waits until all have been read.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::key_of;
use crate::format::repair::warn;
use crate::format::{Event, Ids, TraceBuilder};

/// The end of an event that has only begun.
pub(super) const OPEN: i64 = i64::MIN;
/// How far down its stack the begin of a named end is sought.
const MAX_OVERLAPPING: usize = 256;

/// An `E` or `e` event.
pub(super) struct End {
    pub time_ns: i64,
    /// Identifies the thread, or the asynchronous operation.
    pub stack: u64,
    /// The index of its name, if it is asynchronous and has one. Such spans can overlap.
    pub name: Option<u32>,
    /// How many events came before it in the file.
    pub position: u32,
}

#[derive(Default)]
pub(super) struct Pairs {
    /// Each with its part of `attributes`.
    ends: Vec<(End, Range<usize>)>,
    attributes: Vec<u8>,
    /// The stack of each asynchronous begin, by serial number.
    async_stacks: HashMap<u32, u64>,
    has_begins: bool,
}

impl Pairs {
    pub fn begin(&mut self, serial: u32, async_stack: Option<u64>) {
        self.has_begins = true;
        (self.async_stacks).extend(async_stack.map(|stack| (serial, stack)));
    }

    pub fn end(&mut self, end: End, attributes: &[u8]) {
        let start = self.attributes.len();
        self.attributes.extend_from_slice(attributes);
        self.ends.push((end, start..self.attributes.len()));
    }

    pub fn finish(&mut self, builder: &mut TraceBuilder) {
        if !self.has_begins && self.ends.is_empty() {
            return;
        }
        let mut events = std::mem::take(&mut builder.trace.events);
        let times = events.iter().map(|event| event.start_ns.max(event.end_ns));
        let last_ns = times.chain(self.ends.iter().map(|(end, _)| end.time_ns));
        let last_ns = last_ns.max().unwrap_or(0);
        let open = events.iter().filter(|event| event.end_ns == OPEN);
        let mut begins = Vec::from_iter(open.map(|event| (event.start_ns, event.serial)));
        begins.sort_unstable();
        (self.ends).sort_by_key(|(end, _)| (end.time_ns, end.position));

        let mut stacks = HashMap::<u64, Vec<u32>>::default();
        let (mut begins, mut unmatched) = (begins.into_iter().peekable(), 0);
        for (end, attributes) in &self.ends {
            while let Some((_, serial)) = begins.next_if(|&it| it < (end.time_ns, end.position)) {
                let thread = u64::from(events[serial as usize].track);
                let stack = self.async_stacks.get(&serial).copied().unwrap_or(thread);
                stacks.entry(stack).or_default().push(serial);
            }
            let Some(stack) = stacks.get_mut(&end.stack).filter(|it| !it.is_empty()) else {
                unmatched += 1;
                continue;
            };
            let is_namesake = |&serial: &u32| Some(events[serial as usize].name) == end.name;
            let mut latest = stack.iter().rev().take(MAX_OVERLAPPING);
            let depth = end.name.and_then(|_| latest.position(is_namesake));
            let serial = stack.remove(stack.len() - 1 - depth.unwrap_or(0));
            events[serial as usize].end_ns = end.time_ns;
            (builder.trace).extend_attributes(serial, &self.attributes[attributes.clone()]);
        }
        let open = events.iter_mut().filter(|event| event.end_ns == OPEN);
        let unclosed = open.map(|event| event.end_ns = last_ns).count();
        let trace = &mut builder.trace;
        trace.ids.0.extend(self.async_ids(&events));
        trace.ids.0.sort_unstable_by_key(|entry| entry.0);
        trace.events = events;
        let what = "events that never end, and are taken to end with the trace";
        warn(trace, unclosed, what);
        warn(
            trace,
            unmatched,
            "end events left out because nothing began",
        );
    }

    /// Operations that overlap by chance must not look nested, so they get ids. A span's parent is the
    /// innermost of its own operation that encloses it.
    fn async_ids(&self, events: &[Event]) -> Vec<(u32, Ids)> {
        let spans = self.async_stacks.iter();
        let mut spans = Vec::from_iter(spans.map(|(&at, &stack)| (stack, events[at as usize])));
        spans.sort_by_key(|(stack, it)| (*stack, it.start_ns, Reverse(it.end_ns), it.serial));
        let mut open: Vec<(u64, Event)> = Vec::new();
        let mut all = Vec::new();
        for (stack, event) in spans {
            let is_over =
                |outer: &mut (u64, Event)| outer.0 != stack || outer.1.end_ns < event.end_ns;
            while open.pop_if(is_over).is_some() {}
            let span = key_of(event.serial);
            let parent = open.last().map_or(0, |(_, outer)| key_of(outer.serial));
            all.push((event.serial, Ids { span, parent }));
            open.push((stack, event));
        }
        all
    }
}
