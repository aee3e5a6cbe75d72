//! The limits on exported spans: a rate for the device, and a cap for each trace.
//!
//! Both hold a part back. How much of that part a span may use depends on how much it would tell,
//! so that under pressure the dull ones give way first.

use foldhash::HashMap;

use super::union::Union;
use crate::record::{SpanContext, TraceId};

const MAX_TRACES: usize = 4_096;
/// A trace's summary waits until the trace has been quiet this long, or is this old.
const QUIET_NS: u64 = 500_000_000;
const MAX_SUMMARY_AGE_NS: u64 = 10_000_000_000;
/// Both times double after this many, so that summaries cannot flood a trace that never ends.
const SUMMARIES_PER_DOUBLING: u32 = 32;
/// A trace is taken for a loop once its cap has kept back work of this many submissions.
const ENDLESS_SUBMISSIONS: u32 = 32;

/// What a span takes from the rate while only slow traces are kept. Most are then never exported, and
/// at the full price they would leave no room for the spans of the one slow trace.
const HELD_SPAN_COST: f64 = 0.05;

/// The limit that kept a span back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Rate,
    Cap,
}

/// The share of a limit that a span has to leave unused.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Reserve(pub f64);

impl Reserve {
    const ORDINARY: f64 = 0.2;
    const WORST_OUTLIER: f64 = 0.08;
    const SUMMARY: Self = Self(0.1);
    const NONE: Self = Self(0.0);

    /// Graded, so that a crowd of mild outliers cannot starve a severe one, nor any outlier a
    /// kernel that is new.
    pub fn of(recent: u32, slowdown: Option<f64>) -> Self {
        let rarity = match recent {
            32.. => Self::ORDINARY,
            _ => Self::ORDINARY * f64::from(recent.max(1)).log2() / 5.0,
        };
        let severity = slowdown
            .filter(|&it| it >= 2.0)
            .map_or(0.0, |ratio| ratio.log2() / 4.0);
        let outlier = Self::ORDINARY - (Self::ORDINARY - Self::WORST_OUTLIER) * severity.min(1.0);
        Self(rarity.min(outlier))
    }

    fn usable(self, limit: u32) -> u64 {
        u64::from(limit) - (f64::from(limit) * self.0) as u64
    }
}

/// Scopes that were left out, and the time that they cover. Where they overlap it counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Omitted {
    pub count: u64,
    pub duration_ns: u64,
}

/// What a trace lost to the limits that no exported scope can carry.
#[derive(Clone, Debug)]
pub(super) struct Summary {
    pub context: SpanContext,
    pub omitted: Omitted,
    pub start_ns: u64,
    pub end_ns: u64,
    /// A limit took some of it. What the threshold alone takes is not worth a span.
    pub limited: bool,
}

#[derive(Debug, Default)]
struct Trace {
    exported: u64,
    touched_ns: u64,
    summary: Option<Summary>,
    /// The time of the scopes in `summary`.
    covered: Union,
    summaries_sent: u32,
    capped_submissions: u32,
}

#[derive(Debug, Default)]
pub(super) struct Budget {
    per_second: u32,
    per_trace: u32,
    /// The pipeline keeps only slow traces.
    pub is_held: bool,
    /// Spans spent and not yet earned back. At zero, a whole second's worth is available.
    debt: f64,
    settled_ns: u64,
    traces: HashMap<TraceId, Trace>,
    /// The traces whose summary is `limited`, and since when.
    waiting: Vec<(TraceId, u64)>,
}

impl Budget {
    pub fn new(per_second: u32, per_trace: u32) -> Self {
        Self {
            per_second,
            per_trace,
            ..Self::default()
        }
    }

    pub fn advance(&mut self, now_ns: u64) {
        let elapsed_s = now_ns.saturating_sub(self.settled_ns) as f64 / 1e9;
        self.debt = (self.debt - elapsed_s * f64::from(self.per_second)).max(0.0);
        self.settled_ns = self.settled_ns.max(now_ns);
    }

    /// How many spans the rate has room for.
    pub fn room(&self, reserve: Reserve) -> u64 {
        ((reserve.usable(self.per_second) as f64 - self.debt) / self.cost(1)) as u64
    }

    fn cost(&self, spans: u64) -> f64 {
        spans as f64 * if self.is_held { HELD_SPAN_COST } else { 1.0 }
    }

    fn affords(&self, spans: u64, reserve: Reserve) -> bool {
        self.debt + self.cost(spans) <= reserve.usable(self.per_second) as f64
    }

    /// Takes all of `spans` from both limits, or none. An outlier passes an endless trace's cap.
    pub fn spend(
        &mut self,
        trace_id: TraceId,
        spans: u64,
        reserve: Reserve,
        is_outlier: bool,
    ) -> Result<(), Refusal> {
        if !self.affords(spans, reserve) {
            return Err(Refusal::Rate);
        }
        if self.traces.len() >= MAX_TRACES {
            self.forget_idle_traces();
        }
        let trace = self.traces.entry(trace_id).or_default();
        trace.touched_ns = self.settled_ns;
        let passes_cap = is_outlier && trace.capped_submissions >= ENDLESS_SUBMISSIONS;
        if trace.exported + spans > reserve.usable(self.per_trace) && !passes_cap {
            return Err(Refusal::Cap);
        }
        trace.exported += spans;
        self.debt += self.cost(spans);
        Ok(())
    }

    /// Counts a submission that the trace's cap has cut. True for the one that makes it endless.
    /// A cap of zero asks for no spans, and so makes no trace endless.
    pub fn note_capped(&mut self, trace_id: TraceId) -> bool {
        let trace = self.traces.get_mut(&trace_id);
        trace.filter(|_| self.per_trace != 0).is_some_and(|trace| {
            trace.capped_submissions = trace.capped_submissions.saturating_add(1);
            trace.capped_submissions == ENDLESS_SUBMISSIONS
        })
    }

    fn forget_idle_traces(&mut self) {
        let mut times: Vec<_> = self.traces.values().map(|trace| trace.touched_ns).collect();
        let (_, &mut median_ns, _) = times.select_nth_unstable(MAX_TRACES / 2);
        self.traces.retain(|_, it| it.touched_ns > median_ns);
        self.waiting.retain(|(id, _)| self.traces.contains_key(id));
    }

    /// Adds to a trace's summary. A trace with no GPU span gets none: under pressure those are the
    /// many, and their summaries would use up the budget.
    pub fn summarize(&mut self, mut more: Summary) {
        let trace_id = more.context.trace_id;
        let Some(trace) = self
            .traces
            .get_mut(&trace_id)
            .filter(|trace| trace.exported != 0)
        else {
            return;
        };
        trace.touched_ns = self.settled_ns;
        if more.limited
            && !trace
                .summary
                .as_ref()
                .is_some_and(|summary| summary.limited)
        {
            self.waiting.push((trace_id, self.settled_ns));
        }
        // A summary can wait for good, and its batch must not wait with it. One that no limit has
        // touched is never sent, so its trace must not wait either.
        more.context.set_batch(None);
        more.context.hold.take_if(|_| !more.limited);
        trace.covered.add(more.start_ns, more.end_ns);
        match &mut trace.summary {
            None => trace.summary = Some(more),
            Some(summary) => {
                summary.omitted.count += more.omitted.count;
                summary.omitted.duration_ns = trace.covered.total_ns();
                summary.start_ns = summary.start_ns.min(more.start_ns);
                summary.end_ns = summary.end_ns.max(more.end_ns);
                summary.limited |= more.limited;
                summary.context.hold = summary.context.hold.take().or(more.context.hold);
            }
        }
    }

    pub fn has_summaries(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next summary that is due and that the rate has room for. In a flush all are due.
    pub fn next_summary(&mut self, flushing: bool) -> Option<Summary> {
        let reserve = match flushing {
            true => Reserve::NONE,
            false => Reserve::SUMMARY,
        };
        if !self.affords(1, reserve) {
            return None;
        }
        let is_due = |trace: &Trace, opened_ns: u64| {
            let doublings = (trace.summaries_sent / SUMMARIES_PER_DOUBLING).min(u64::BITS - 1);
            let since = |time_ns: u64| self.settled_ns.saturating_sub(time_ns) >> doublings;
            since(opened_ns) >= MAX_SUMMARY_AGE_NS || since(trace.touched_ns) >= QUIET_NS
        };
        let due = self.waiting.iter().position(|(id, opened_ns)| {
            flushing
                || self
                    .traces
                    .get(id)
                    .is_some_and(|trace| is_due(trace, *opened_ns))
        })?;
        let ((trace_id, _), cost) = (self.waiting.remove(due), self.cost(1));
        let trace = self.traces.get_mut(&trace_id)?;
        self.debt += cost;
        trace.summaries_sent += u32::from(!flushing);
        trace.covered = Union::default();
        trace.summary.take()
    }
}
