//! Decides which scopes of a batch are exported, and accounts for all the others.

use super::GpuStats;
use super::budget::{Budget, Omitted, Refusal, Reserve, Summary};
use super::config::Settings;
use super::scope::{Interval, Scope, ScopeKind, TimedBy, Timing};
use super::stats::{Comparison, Table};
use crate::record::TraceId;

/// A median of fewer durations than this gives a slow run no priority.
const MIN_HISTORY: u64 = 4;
/// One run of a scope around others counts as this many towards rarity. Such labels often hold a
/// request's id, and so are all new.
const ENCLOSING_WEIGHT: u32 = 16;

/// What becomes of one scope.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Verdict {
    /// `None` for a scope with no true time, which leaves no span.
    pub interval: Option<Interval>,
    /// The scope that holds the context that this one is under.
    pub root: Option<usize>,
    /// The nearest scope around this one that has an interval and the same context.
    pub parent: Option<usize>,
    /// The nearest scope around this one that has an interval, if it is in the same trace. It sums
    /// this one up even where a `tracing` span lies between the two.
    pub carrier: Option<usize>,
    pub encloses: bool,
    pub export: bool,
    /// It was over the threshold, and a limit kept it back.
    pub limited: bool,
    pub comparison: Comparison,
    /// Only a kernel can be one. A transfer depends on its size, and a wait on other work.
    pub is_outlier: bool,
    /// What was left out below it.
    pub omitted: Omitted,
}

/// The sampler's state: statistics, limits and counts. Time is passed in.
#[derive(Debug)]
pub(super) struct Selector {
    pub settings: Settings,
    pub table: Table,
    pub budget: Budget,
    /// Only its counts are kept up.
    pub counts: GpuStats,
    /// One for each scope of the latest batch.
    pub verdicts: Vec<Verdict>,
    /// A trace that the latest batch has shown to be [endless](Budget::note_capped).
    pub newly_endless: Option<TraceId>,
    candidates: Vec<(Reserve, u64, usize)>,
    /// The traces whose cap has kept back a scope of the latest batch.
    capped: Vec<TraceId>,
    /// The carrier, start and end of each omitted scope that an exported one carries.
    carried: Vec<(usize, u64, u64)>,
}

impl Selector {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            table: Table::default(),
            budget: Budget::new(settings.max_spans_per_second, settings.max_spans_per_trace),
            counts: GpuStats::default(),
            verdicts: Vec::new(),
            newly_endless: None,
            candidates: Vec::new(),
            capped: Vec::new(),
            carried: Vec::new(),
        }
    }

    /// Fills `verdicts` for scopes whose ticks have been placed.
    pub fn judge(&mut self, scopes: &[Scope], now_ns: u64) {
        self.table.age(now_ns);
        self.budget.advance(now_ns);
        self.take_extents(scopes);
        self.link_and_measure(scopes);
        self.select(scopes);
        self.sum_omitted(scopes);
    }

    pub fn count_lost(&mut self, scopes: u64) {
        self.counts.measured += scopes;
        self.counts.lost += scopes;
    }

    fn take_extents(&mut self, scopes: &[Scope]) {
        self.verdicts.clear();
        self.verdicts.extend(scopes.iter().map(|scope| Verdict {
            interval: scope.timing.interval(),
            ..Verdict::default()
        }));
        for (index, scope) in scopes.iter().enumerate().rev() {
            let Some(outer) = scope.enclosing.filter(|&outer| outer < index) else {
                continue;
            };
            let Verdict {
                interval, encloses, ..
            } = self.verdicts[index];
            self.verdicts[outer].encloses |= interval.is_some() || encloses;
            if let (Some(inner), Timing::Untimed) = (interval, scopes[outer].timing) {
                let extent = self.verdicts[outer].interval.get_or_insert(inner);
                extent.start_ns = extent.start_ns.min(inner.start_ns);
                extent.end_ns = extent.end_ns.max(inner.end_ns);
                extent.source = TimedBy::Children;
                extent.below_resolution &= inner.below_resolution;
            }
        }
    }

    fn link_and_measure(&mut self, scopes: &[Scope]) {
        for (index, scope) in scopes.iter().enumerate() {
            let (root, parent) = match (&scope.context, scope.enclosing) {
                (Some(_), _) => (Some(index), None),
                (None, Some(outer)) if outer < index => {
                    let above = &self.verdicts[outer];
                    (above.root, above.interval.map(|_| outer).or(above.parent))
                }
                (None, _) => (None, None),
            };
            let carrier = parent.or_else(|| self.carrier(scopes, index, root?));
            let verdict = &mut self.verdicts[index];
            (verdict.root, verdict.parent, verdict.carrier) = (root, parent, carrier);
            verdict.interval = root.and(verdict.interval);
            match (verdict.interval, scope.timing) {
                (Some(interval), _) => {
                    let duration_ns = interval.duration_ns();
                    verdict.comparison =
                        self.table
                            .record(scope.work.kind, &scope.label, duration_ns);
                    verdict.is_outlier = verdict.comparison.is_outlier
                        && scope.work.kind == ScopeKind::Kernel
                        && !interval.below_resolution;
                    self.counts.measured += 1;
                }
                (None, Timing::Untimed) => self.counts.untimed += 1,
                (None, Timing::Invalid(_)) => {
                    self.counts.measured += 1;
                    self.counts.invalid += 1;
                }
                (None, _) => self.count_lost(1),
            }
        }
    }

    fn carrier(&self, scopes: &[Scope], index: usize, root: usize) -> Option<usize> {
        let trace_id = |root: usize| {
            scopes[root]
                .context
                .as_ref()
                .map(|context| context.trace_id)
        };
        let outer = scopes[index].enclosing.filter(|&outer| outer < index)?;
        let above = &self.verdicts[outer];
        let nearest = above.interval.map(|_| outer).or(above.carrier);
        nearest.filter(|_| above.root.and_then(trace_id) == trace_id(root))
    }

    fn select(&mut self, scopes: &[Scope]) {
        let threshold_ns = self.settings.threshold_us.saturating_mul(1_000);
        self.candidates.clear();
        for (index, verdict) in self.verdicts.iter_mut().enumerate() {
            let Some(interval) = verdict.interval else {
                continue;
            };
            if self.settings.trace_all {
                verdict.export = true;
            } else if interval.duration_ns() >= threshold_ns {
                let Comparison {
                    slowdown,
                    history,
                    slot,
                    ..
                } = verdict.comparison;
                let slowdown = slowdown.filter(|_| history >= MIN_HISTORY);
                let weight = if verdict.encloses {
                    ENCLOSING_WEIGHT
                } else {
                    1
                };
                let reserve = Reserve::of(self.table.recent(slot).saturating_mul(weight), slowdown);
                self.candidates
                    .push((reserve, interval.duration_ns(), index));
            }
        }
        // The most telling first, and among equals the longest.
        self.candidates
            .sort_unstable_by(|a, b| a.0.0.total_cmp(&b.0.0).then(b.1.cmp(&a.1)));

        for &(reserve, _, index) in &self.candidates {
            let verdicts = &mut self.verdicts;
            let root = verdicts[index]
                .root
                .and_then(|root| scopes[root].context.as_ref());
            let Some(context) = root.filter(|_| !verdicts[index].export) else {
                continue;
            };
            // A span is exported with all its ancestors, or not at all.
            let cost = std::iter::successors(Some(index), |&at| verdicts[at].parent)
                .take_while(|&at| !verdicts[at].export)
                .count();
            let (trace_id, is_outlier) = (context.trace_id, verdicts[index].is_outlier);
            if let Err(refusal) = self
                .budget
                .spend(trace_id, cost as u64, reserve, is_outlier)
            {
                if refusal == Refusal::Cap && !self.capped.contains(&trace_id) {
                    self.capped.push(trace_id);
                }
                verdicts[index].limited = true;
                continue;
            }
            let mut next = Some(index);
            while let Some(at) = next.filter(|&at| !verdicts[at].export) {
                verdicts[at].export = true;
                next = verdicts[at].parent;
            }
        }
        let capped = self.capped.drain(..);
        self.newly_endless = capped.filter(|&id| self.budget.note_capped(id)).max();
    }

    fn sum_omitted(&mut self, scopes: &[Scope]) {
        self.carried.clear();
        let mut summaries = Vec::new();
        for index in (0..self.verdicts.len()).rev() {
            let verdict = self.verdicts[index];
            let Some(interval) = verdict.interval else {
                continue;
            };
            if verdict.export {
                self.counts.exported += 1;
                continue;
            }
            self.counts.omitted += 1;
            let omitted = Omitted {
                count: 1 + verdict.omitted.count,
                duration_ns: interval.duration_ns(),
            };
            if let Some(carrier) = verdict.carrier {
                let above = &mut self.verdicts[carrier];
                above.omitted.count += omitted.count;
                above.limited |= verdict.limited;
                if let Some(outer) = above.interval.filter(|_| above.export) {
                    let start_ns = interval.start_ns.max(outer.start_ns);
                    let end_ns = interval.end_ns.min(outer.end_ns);
                    self.carried.push((carrier, start_ns, end_ns));
                }
            } else if let Some(context) = verdict.root.and_then(|at| scopes[at].context.clone()) {
                summaries.push(Summary {
                    context,
                    omitted,
                    start_ns: interval.start_ns,
                    end_ns: interval.end_ns,
                    limited: verdict.limited,
                });
            }
        }
        summaries.sort_unstable_by_key(|summary| summary.start_ns);
        for summary in summaries {
            self.budget.summarize(summary);
        }
        self.carried.sort_unstable();
        for siblings in self.carried.chunk_by(|a, b| a.0 == b.0) {
            let mut covered_until_ns = 0;
            for &(carrier, start_ns, end_ns) in siblings {
                let new_ns = end_ns.saturating_sub(start_ns.max(covered_until_ns));
                self.verdicts[carrier].omitted.duration_ns += new_ns;
                covered_until_ns = covered_until_ns.max(end_ns);
            }
        }
    }
}
