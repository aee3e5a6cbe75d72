//! Holds each trace until it is complete, and then keeps it whole or drops it whole.
//!
//! A trace is kept as soon as there is a reason to, and its later spans pass straight through. Only
//! dropping has to wait until [no more is to come](super::outstanding).
//!
//! Nothing here reads a clock or takes a lock. Spans stay in the batches that they came in, so one
//! that is dropped has been neither copied nor encoded.

mod local_roots;
mod recent;
mod store;
#[cfg(test)]
mod tests;
mod trace;

use foldhash::HashMap;

use recent::Recent;
use store::{Decision, Run, Store};
use trace::Trace;

use super::gpu::Fate;
use super::settle::SettleReason;
use crate::record::wire::{self, Fields};
use crate::record::{Batch, LinkView, SpanHead, SpanView, TraceId};
use crate::settings::Keep;
use crate::spans::{Outstanding, key_of};

/// What the bound charges for a trace besides its spans, with room for its tables to grow.
const TRACE_BYTES: usize = 2 * (size_of::<Trace>() + size_of::<(u64, u32)>());

/// What has been decided since the caller last emptied this.
#[derive(Debug, Default)]
pub(super) struct Decided {
    /// Spans for the exporters.
    pub kept: Vec<Batch>,
    /// Batches whose spans are of no more use.
    pub spent: Vec<Batch>,
    pub dropped_traces: u64,
    pub dropped_spans: u64,
}

#[derive(Debug)]
pub(super) struct Tail {
    keep: Keep,
    /// The traces that have had a span since they were last settled, oldest first.
    traces: Vec<Trace>,
    places: HashMap<u64, u32>,
    store: Store,
    /// The place of a request's trace, and the trace of a batch that served it.
    links: Vec<(u32, TraceId)>,
    recently_kept: Recent,
    recently_dropped: Recent,
    runs: Vec<Run>,
    pub decided: Decided,
}

impl Tail {
    pub fn new(keep: Keep) -> Self {
        Self {
            keep,
            traces: Vec::new(),
            places: HashMap::default(),
            store: Store::default(),
            links: Vec::new(),
            recently_kept: Recent::default(),
            recently_dropped: Recent::default(),
            runs: Vec::new(),
            decided: Decided::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.traces.is_empty()
    }

    /// The memory that waiting traces take.
    pub fn bytes(&self) -> usize {
        self.store.bytes() + self.traces.len() * TRACE_BYTES + size_of_val(self.links.as_slice())
    }

    /// The trace and the beginning of each that waits.
    pub fn beginnings(&self) -> impl Iterator<Item = (TraceId, u64)> {
        self.traces.iter().map(|trace| (trace.id, trace.began_ns))
    }

    /// Takes in a batch whose times are still on tenzr's own clock.
    pub fn take(&mut self, batch: Batch, now_ns: u64) {
        let mut runs = std::mem::take(&mut self.runs);
        let (mut current, mut place, mut has_kept) = (None, 0, false);
        for span in batch.spans() {
            let head = span.head;
            if current != Some(head.trace_id) {
                current = Some(head.trace_id);
                place = self.place_of(head.trace_id, now_ns);
                self.traces[place as usize].touch(now_ns);
                runs.push(Run { place, spans: 0 });
            }
            if let Some(run) = runs.last_mut() {
                run.spans += 1;
            }
            if head.marks & SpanHead::KEEPS_LINKED != 0 {
                self.add_links(place, span);
            }
            let trace = &mut self.traces[place as usize];
            trace.add(head, &self.keep);
            trace.keep_if_wanted(&mut self.recently_kept);
            has_kept |= trace.is_kept;
        }
        let decision = |place: u32| {
            if self.traces[place as usize].is_kept {
                Decision::Kept
            } else {
                Decision::Waiting(place)
            }
        };
        let must_sift = has_kept || runs.is_empty();
        let decision = must_sift.then_some(decision);
        self.store.add(batch, &runs, decision, &mut self.decided);
        runs.clear();
        self.runs = runs;
    }

    fn place_of(&mut self, id: TraceId, now_ns: u64) -> u32 {
        let key = key_of(id);
        *self.places.entry(key).or_insert_with(|| {
            let mut trace = Trace::new(id, now_ns);
            trace.is_kept = self.keep.has_in_ratio(id) || self.recently_kept.renew(key);
            trace.follows_drop = self.recently_dropped.contains(key);
            self.traces.push(trace);
            self.traces.len() as u32 - 1
        })
    }

    #[cold]
    fn add_links(&mut self, place: u32, span: SpanView<'_>) {
        let links = Fields(span.extras).filter(|field| field.tag == wire::span::LINK);
        let linked = links.map(|link| LinkView(Fields(link.bytes)).ids().0);
        self.links.extend(linked.map(|trace| (place, trace)));
    }

    /// Notes what each trace still waits for. `open` has the [key](key_of) of every trace with an open
    /// span.
    pub fn look(
        &mut self,
        open: impl Iterator<Item = u64>,
        outstanding: impl Fn(TraceId) -> Outstanding,
    ) {
        for key in open {
            self.recently_kept.renew(key);
        }
        for trace in self.traces.iter_mut().filter(|trace| !trace.is_kept) {
            trace.see(outstanding(trace.id));
        }
        self.store.mark_as_seen();
    }

    /// Notes the traces whose GPU work has come in, and is still in the stage before this one.
    pub fn wait_for(&mut self, traces: impl Iterator<Item = TraceId>) {
        for id in traces {
            if let Some(&place) = self.places.get(&key_of(id)) {
                self.traces[place as usize].wait_for_work();
            }
        }
    }

    pub fn fate(&self, id: TraceId) -> Fate {
        let key = key_of(id);
        if self.keep.has_in_ratio(id) || self.recently_kept.contains(key) {
            Fate::Kept
        } else if self.places.contains_key(&key) {
            Fate::Undecided
        } else {
            Fate::NotKept
        }
    }

    /// Decides what can be decided. All that was emitted before the last look must have been taken.
    pub fn settle(&mut self, reason: SettleReason, now_ns: u64) {
        self.measure();
        for trace in &mut self.traces {
            trace.is_wanted |= trace.is_endless(&self.keep, now_ns);
            trace.keep_if_wanted(&mut self.recently_kept);
            trace.is_dropped = !trace.is_kept && trace.is_over(reason, now_ns);
        }
        self.release();
        if self.is_empty() && reason == SettleReason::Tick {
            self.traces.shrink_to(64);
            self.places.shrink_to(64);
        }
    }

    /// Keeps the oldest unfinished traces until those that the last look saw take at most
    /// `max_bytes`. It follows [`settle`](Self::settle), and returns how many it kept.
    pub fn make_room(&mut self, max_bytes: usize) -> u64 {
        let mut forced = 0;
        for place in self.store.oldest_beyond(max_bytes, TRACE_BYTES) {
            let trace = &mut self.traces[place as usize];
            if !trace.is_kept {
                trace.is_wanted = true;
                trace.keep_if_wanted(&mut self.recently_kept);
                trace.is_dropped = !trace.is_kept;
                forced += u64::from(trace.is_kept);
            }
        }
        self.release();
        forced
    }

    /// Finds the complete traces that are slow although none of their spans is.
    fn measure(&mut self) {
        let mut of_several_roots = HashMap::<u32, Vec<_>>::default();
        for (place, trace) in (0..).zip(&mut self.traces) {
            if trace.take_need_to_measure(&self.keep) {
                if trace.is_one_piece() {
                    trace.is_wanted = true
                } else {
                    of_several_roots.insert(place, Vec::new());
                }
            }
        }
        if of_several_roots.is_empty() {
            return;
        }
        self.store.for_each_span(|place, span| {
            if let Some(spans) = of_several_roots.get_mut(&place) {
                spans.push(local_roots::Node::new(span.head));
            }
        });
        for (place, spans) in of_several_roots {
            self.traces[place as usize].is_wanted |=
                local_roots::longest_ns(&spans) > self.keep.slower_than_ns;
        }
    }

    /// A batch's trace is kept if one of its requests is, and waits while one of them does.
    fn follow_links(&mut self) {
        let is_from_kept = |traces: &[Trace], place: u32| traces[place as usize].is_kept;
        loop {
            let links = self
                .links
                .extract_if(.., |(place, _)| is_from_kept(&self.traces, *place));
            let keys = Vec::from_iter(links.map(|(_, batch)| key_of(batch)));
            if keys.is_empty() {
                break;
            }
            for key in keys {
                if let Some(&place) = self.places.get(&key) {
                    let batch = &mut self.traces[place as usize];
                    batch.is_wanted = true;
                    batch.keep_if_wanted(&mut self.recently_kept);
                } else if !self.recently_dropped.contains(key) {
                    self.recently_kept.insert(key);
                }
            }
        }
        let traces = &mut self.traces;
        (self.links).retain(|(place, _)| !traces[*place as usize].is_dropped);
        for (_, batch) in &self.links {
            if let Some(&place) = self.places.get(&key_of(*batch)) {
                traces[place as usize].is_dropped = false;
            }
        }
    }

    /// Gives up the spans of every trace that is decided, and forgets all but its decision.
    fn release(&mut self) {
        self.follow_links();
        let (count, mut waiting) = (self.traces.len(), 0);
        let mut decisions = Vec::with_capacity(count);
        self.places.clear();
        self.traces.retain(|trace| {
            if trace.is_kept {
                decisions.push(Decision::Kept);
                return false;
            }
            if trace.is_dropped {
                decisions.push(Decision::Dropped);
                self.decided.dropped_spans += trace.exported_spans;
                self.decided.dropped_traces += u64::from(trace.counts_as_one());
                if trace.has_top() {
                    self.recently_dropped.insert(key_of(trace.id));
                }
                return false;
            }
            decisions.push(Decision::Waiting(waiting));
            self.places.insert(key_of(trace.id), waiting);
            waiting += 1;
            true
        });
        for (place, _) in &mut self.links {
            if let Decision::Waiting(new_place) = decisions[*place as usize] {
                *place = new_place;
            }
        }
        (self.store).sift(|place| decisions[place as usize], &mut self.decided);
        self.traces.shrink_to(4 * count);
        self.places.shrink_to(4 * count);
        self.links.shrink_to(4 * count);
    }
}
