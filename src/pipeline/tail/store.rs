//! The spans of waiting traces, in the batches that they came in.

use super::Decided;
use crate::record::{Batch, SpanView};

/// The place of a run whose trace has been decided.
const GONE: u32 = u32::MAX;

/// Spans of one trace that lie together in a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// Where the tail has the trace.
    pub place: u32,
    pub spans: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Decision {
    Kept,
    Dropped,
    /// With the place that the trace has from now on.
    Waiting(u32),
}

#[derive(Debug)]
struct Held {
    batch: Batch,
    runs: Vec<Run>,
    /// It came before the last look.
    is_seen: bool,
}

#[derive(Debug, Default)]
pub(super) struct Store {
    /// Oldest first.
    held: Vec<Held>,
    bytes: usize,
}

impl Store {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// With `decision`, the batch is [sifted](Self::sift) first.
    pub fn add(
        &mut self,
        batch: Batch,
        runs: &[Run],
        decision: Option<impl Fn(u32) -> Decision>,
        decided: &mut Decided,
    ) {
        let mut held = Held {
            batch,
            runs: runs.to_vec(),
            is_seen: false,
        };
        if decision.is_none_or(|decision| held.sift(decision, decided)) {
            self.bytes += held.bytes();
            self.held.push(held);
        }
    }

    /// Gives up the spans of the traces that are decided.
    pub fn sift(&mut self, decision: impl Fn(u32) -> Decision, decided: &mut Decided) {
        self.held.retain_mut(|held| held.sift(&decision, decided));
        self.held.shrink_to(4 * self.held.len());
        self.bytes = self.held.iter().map(Held::bytes).sum();
    }

    pub fn mark_as_seen(&mut self) {
        self.held.iter_mut().for_each(|held| held.is_seen = true);
    }

    /// The places of the traces that must go, if the batches that were seen are to take at most
    /// `max_bytes`. A trace is charged `trace_bytes` in the newest batch that has it.
    pub fn oldest_beyond(&self, max_bytes: usize, trace_bytes: usize) -> Vec<u32> {
        let (mut bytes, mut charged) = (0, foldhash::HashSet::default());
        let newest_first = self.held.iter().rev().filter(|held| held.is_seen);
        let beyond = newest_first.skip_while(|held| {
            let traces = held.places().filter(|place| charged.insert(*place));
            bytes += held.bytes() + traces.count() * trace_bytes;
            bytes <= max_bytes
        });
        beyond.flat_map(Held::places).collect()
    }

    pub fn for_each_span(&self, mut visit: impl FnMut(u32, SpanView<'_>)) {
        for (place, span) in self.held.iter().flat_map(Held::spans) {
            visit(place, span);
        }
    }
}

impl Held {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.batch.footprint() + self.runs.capacity() * size_of::<Run>()
    }

    fn places(&self) -> impl Iterator<Item = u32> {
        let places = self.runs.iter().map(|run| run.place);
        places.filter(|place| *place != GONE)
    }

    /// The spans that have not gone, each with the place of its trace.
    fn spans(&self) -> impl Iterator<Item = (u32, SpanView<'_>)> {
        let places = |run: &Run| std::iter::repeat_n(run.place, run.spans as usize);
        let spans = self.runs.iter().flat_map(places).zip(self.batch.spans());
        spans.filter(|(place, _)| *place != GONE)
    }

    /// A batch of just the spans whose trace is `chosen`, with no room to spare.
    fn copy(&self, chosen: impl Fn(u32) -> bool) -> Batch {
        let mut copy = Batch::default();
        for (_, span) in self.spans().filter(|(place, _)| chosen(*place)) {
            copy.push(span);
        }
        copy.clone()
    }

    /// Returns whether any span still waits.
    fn sift(&mut self, decision: impl Fn(u32) -> Decision, decided: &mut Decided) -> bool {
        let (mut all, mut kept, mut waiting) = (0, 0, 0);
        for run in &self.runs {
            all += run.spans;
            match (run.place != GONE).then(|| decision(run.place)) {
                Some(Decision::Kept) => kept += run.spans,
                Some(Decision::Waiting(_)) => waiting += run.spans,
                Some(Decision::Dropped) | None => {}
            }
        }
        if kept != 0 && kept == all {
            decided.kept.push(std::mem::take(&mut self.batch));
            return false;
        }
        if kept != 0 {
            let is_kept = |place| matches!(decision(place), Decision::Kept);
            decided.kept.push(self.copy(is_kept));
        }
        if waiting == 0 {
            decided.spent.push(std::mem::take(&mut self.batch));
            return false;
        }
        for run in self.runs.iter_mut().filter(|run| run.place != GONE) {
            run.place = match decision(run.place) {
                Decision::Waiting(place) => place,
                Decision::Kept | Decision::Dropped => GONE,
            };
        }
        // A long trace must not tie up the batches of all the short ones around it.
        if waiting <= all / 2 {
            let rest = self.copy(|_| true);
            decided.spent.push(std::mem::replace(&mut self.batch, rest));
            self.runs.retain(|run| run.place != GONE);
            self.runs.shrink_to_fit();
        }
        true
    }
}
