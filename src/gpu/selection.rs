//! Works out what each scope of a submission is: its place in the tree, its share of the device's work,
//! whether it ran unusually long, and whether it is long enough for a span of its own.

use super::GpuStats;
use super::config::Settings;
use super::labels::Labels;
use super::outlier::Run;
use super::scope::{Edges, Interval, LongGroup, Scope, ScopeKind, TimedBy, Timing};
use crate::record::{Rank, Runs, Union};

/// One run of a scope around others counts as this many towards rarity. Such labels often hold a
/// request's id, and so are all new.
const ENCLOSING_WEIGHT: u32 = 16;
/// A kernel has no history to compare its first run with. If that takes longer than this, as when the
/// driver compiles the kernel then, it is an outlier all the same.
const SLOW_FIRST_RUN_NS: u64 = 1_000_000_000;
/// Groups that ran long have this label in the statistics, since their names are too many.
const LONG_GROUPS: &str = "(long groups)";
/// A submit offers at most this many times the spans that the budget's burst holds, which bounds the
/// memory that they take while they wait.
const MAX_OVERBID: usize = 8;

/// The scopes beneath an exported one that are under the threshold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Omitted {
    pub count: u64,
    /// Where they overlap, the time counts once.
    pub duration_ns: u64,
}

/// What becomes of one scope.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Verdict {
    /// `None` for a scope with no true time, which leaves no span.
    pub interval: Option<Interval>,
    /// The ends of its interval that are estimates.
    pub estimated: Edges,
    /// The scope that holds the context that this one is under.
    pub root: Option<usize>,
    /// The nearest scope around this one that has an interval and the same context.
    pub parent: Option<usize>,
    /// Whether any scope is listed inside it, and whether one of those has an interval.
    has_children: bool,
    pub encloses: bool,
    /// The dispatches and the time of the scopes inside it that have an interval.
    inner_dispatches: u32,
    inner_ns: u64,
    /// The work that it did on the device itself, apart from the scopes inside it.
    pub own_work: Option<Runs>,
    /// How many kernels or copies it ran that neither it nor a scope around it has timed.
    pub untimed: u32,
    /// The index of its label, if it has an interval.
    pub label: usize,
    /// The running median of its label. Zero if that is not known.
    pub median_ns: u64,
    /// See [`Rank::excess_ns`].
    pub excess_ns: u64,
    pub export: bool,
    pub omitted: Omitted,
}

impl Verdict {
    pub fn is_estimate(&self, scope: &Scope) -> bool {
        self.estimated.any() || scope.work.repeats != 0
    }

    fn duration_ns(&self) -> u64 {
        self.interval.map_or(0, Interval::duration_ns)
    }
}

/// An engine's statistics, histories and counts. Time is passed in.
#[derive(Debug)]
pub(super) struct Selector {
    pub settings: Settings,
    pub labels: Labels,
    /// Only its counts are kept up. `exported` includes what the worker refuses later.
    pub counts: GpuStats,
    /// One for each scope of the latest submission.
    pub verdicts: Vec<Verdict>,
    submissions: u64,
}

impl Selector {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            labels: Labels::default(),
            counts: GpuStats::default(),
            verdicts: Vec::new(),
            submissions: 0,
        }
    }

    /// Fills `verdicts` for scopes whose ticks have been placed.
    pub fn judge(&mut self, scopes: &[Scope], now_ns: u64) {
        self.labels.age(now_ns);
        self.submissions += 1;
        self.sum_up_children(scopes);
        for index in 0..scopes.len() {
            self.link(scopes, index);
            self.measure(scopes, index, now_ns);
        }
        self.select(scopes);
    }

    pub fn count_lost(&mut self, scopes: u64) {
        self.counts.measured += scopes;
        self.counts.lost += scopes;
    }

    /// What the worker is told about a scope that has an interval.
    pub fn rank(&self, verdict: &Verdict) -> Rank {
        let weight = if verdict.encloses {
            ENCLOSING_WEIGHT
        } else {
            1
        };
        let label = &self.labels.known[verdict.label];
        Rank {
            recent_runs: label.recent_runs.saturating_mul(weight),
            excess_ns: verdict.excess_ns,
        }
    }

    /// Tells each scope what is inside it. One that the device cannot time takes the extent of that.
    fn sum_up_children(&mut self, scopes: &[Scope]) {
        self.verdicts.clear();
        self.verdicts.extend(scopes.iter().map(|scope| Verdict {
            interval: scope.timing.interval(),
            estimated: scope.work.estimated,
            ..Verdict::default()
        }));
        for (index, scope) in scopes.iter().enumerate().rev() {
            let Some(outer_index) = scope.enclosing.filter(|&outer| outer < index) else {
                continue;
            };
            // Its members stand for it.
            if let Some(LongGroup::Whole { .. }) = scope.work.long_group {
                continue;
            }
            let (earlier, later) = self.verdicts.split_at_mut(index);
            let (outer, inner) = (&mut earlier[outer_index], &later[0]);
            outer.has_children = true;
            outer.encloses |= inner.interval.is_some() || inner.encloses;
            let (mut dispatches, mut time_ns) = (inner.inner_dispatches, inner.inner_ns);
            if let Some(interval) = scope.timing.interval() {
                dispatches = dispatches.max(scope.work.dispatches.count);
                time_ns = interval.duration_ns();
            }
            outer.inner_dispatches = outer.inner_dispatches.saturating_add(dispatches);
            outer.inner_ns = outer.inner_ns.saturating_add(time_ns);
            let (estimated, outer_scope) = (inner.estimated, &scopes[outer_index]);
            if let (Some(inner), Timing::Untimed) = (inner.interval, outer_scope.timing) {
                let extent = outer.interval.get_or_insert(inner);
                if inner.start_ns <= extent.start_ns {
                    outer.estimated.start = estimated.start || outer_scope.work.estimated.start;
                }
                if inner.end_ns >= extent.end_ns {
                    outer.estimated.end = estimated.end || outer_scope.work.estimated.end;
                }
                extent.start_ns = extent.start_ns.min(inner.start_ns);
                extent.end_ns = extent.end_ns.max(inner.end_ns);
                extent.source = TimedBy::Children;
                extent.below_resolution &= inner.below_resolution;
            }
        }
    }

    /// Finds a scope's context and its parent, and what part of the device's work it stands for.
    fn link(&mut self, scopes: &[Scope], index: usize) {
        let scope = &scopes[index];
        let (root, parent) = match (&scope.context, scope.enclosing) {
            (Some(_), _) => (Some(index), None),
            (None, Some(outer)) if outer < index => {
                let above = &self.verdicts[outer];
                (above.root, above.interval.map(|_| outer).or(above.parent))
            }
            (None, _) => (None, None),
        };
        let is_covered = parent.is_some_and(|parent| self.verdicts[parent].own_work.is_some());
        let verdict = &mut self.verdicts[index];
        verdict.root = root;
        verdict.parent = parent;
        verdict.interval = root.and(verdict.interval);
        if scope.work.kind == ScopeKind::Sync {
            return;
        }
        if let Some(LongGroup::Whole { .. }) = scope.work.long_group {
            return;
        }
        let dispatches = scope.work.dispatches.count;
        match verdict.interval.map(|interval| interval.source) {
            Some(TimedBy::Device) if !verdict.encloses => {
                let count = dispatches.max(1).into();
                verdict.own_work = Some(Runs::timed_together(count, verdict.duration_ns()));
            }
            // A pass has dispatches besides those that were timed inside it.
            Some(TimedBy::Device) if dispatches > verdict.inner_dispatches => {
                let count = (dispatches - verdict.inner_dispatches).into();
                let own_ns = verdict.duration_ns().saturating_sub(verdict.inner_ns);
                verdict.own_work = Some(Runs::timed_together(count, own_ns));
            }
            None if !verdict.has_children && !is_covered => verdict.untimed = dispatches.max(1),
            _ => {}
        }
        if verdict.is_estimate(scope) {
            let one_run = |runs: Runs| Runs {
                max_ns: runs.max_ns / scope.work.runs(),
                ..runs
            };
            verdict.own_work = verdict.own_work.map(one_run).map(Runs::into_estimate);
        }
    }

    /// Counts a scope, and compares it with its label's history.
    fn measure(&mut self, scopes: &[Scope], index: usize, now_ns: u64) {
        let (scope, verdict) = (&scopes[index], &mut self.verdicts[index]);
        let context = verdict.root.and_then(|root| scopes[root].context.as_ref());
        let runs = scope.work.runs();
        let Some((interval, context)) = verdict.interval.zip(context) else {
            match scope.timing {
                Timing::Untimed => self.counts.untimed += 1,
                Timing::Invalid(_) => {
                    self.counts.measured += runs;
                    self.counts.invalid += runs;
                }
                _ => self.count_lost(runs),
            }
            return;
        };
        self.counts.measured += runs;
        let duration_ns = interval.duration_ns();
        if let Some(LongGroup::Whole { excess_ns, .. }) = scope.work.long_group {
            verdict.label = self.labels.note_run(scope.work.kind, LONG_GROUPS, now_ns);
            let row = self.labels.known[verdict.label].row;
            self.labels.table.rows[row.index].record(duration_ns);
            if scope.work.kind == ScopeKind::Kernel {
                verdict.excess_ns = excess_ns;
            }
            return;
        }
        verdict.label = self.labels.note_run(scope.work.kind, &scope.label, now_ns);
        let label = &mut self.labels.known[verdict.label];
        let row = &mut self.labels.table.rows[label.row.index];
        if verdict.is_estimate(scope) {
            label.recent_runs = label.recent_runs.saturating_add(scope.work.repeats);
            return row.record_estimate(runs, duration_ns);
        }
        let median_ns = row.record(duration_ns);
        if !label.row.is_shared {
            verdict.median_ns = median_ns;
        }
        if let Some(work) = verdict.own_work {
            row.on_device.record(work.total_ns);
        } else if interval.source == TimedBy::Host {
            row.on_host.record(duration_ns);
        }

        let is_first_run = label.history.is_empty();
        let run = Run {
            workgroups: scope.work.dispatches.workgroups,
            trace_id: context.trace_id,
            submission: self.submissions,
            now_ns,
        };
        let usual_ns = label.history.record(duration_ns, run);
        // A transfer's time depends on its size, and a wait's on other work.
        if scope.work.kind != ScopeKind::Kernel || interval.below_resolution {
            return;
        }
        if let Some(usual_ns) = usual_ns {
            verdict.excess_ns = duration_ns.saturating_sub(usual_ns);
            if label.row.is_shared {
                verdict.median_ns = usual_ns;
            }
        } else if is_first_run && !verdict.encloses && duration_ns > SLOW_FIRST_RUN_NS {
            verdict.excess_ns = duration_ns;
        }
    }

    /// The duration from which scopes are offered to the budget, and how many of just that duration are.
    ///
    /// That is the threshold, unless far more scopes pass it than the budget could ever take.
    fn cut_off(&self) -> (u64, usize) {
        let Some(limits) = self.settings.span_limits() else {
            return (0, usize::MAX);
        };
        let most = (limits.per_second.min(limits.per_trace) as usize).saturating_mul(MAX_OVERBID);
        let threshold_ns = self.settings.threshold_us.saturating_mul(1_000);
        if self.verdicts.len() <= most {
            return (threshold_ns, usize::MAX);
        }
        let durations = self.verdicts.iter().map(Verdict::duration_ns);
        let mut long = Vec::from_iter(durations.filter(|&ns| ns >= threshold_ns));
        if long.len() <= most {
            return (threshold_ns, usize::MAX);
        }
        let (longer, &mut cut_off_ns, _) = long.select_nth_unstable_by(most, |a, b| b.cmp(a));
        let ties = longer.iter().filter(|&&ns| ns == cut_off_ns).count();
        (cut_off_ns, ties)
    }

    /// Chooses the scopes that are offered to the budget, each with all its ancestors, and sums up the
    /// others on the nearest chosen scope around them.
    fn select(&mut self, scopes: &[Scope]) {
        let (cut_off_ns, mut ties_left) = self.cut_off();
        let threshold_ns = self.settings.threshold_us.saturating_mul(1_000);
        let limits = self.settings.span_limits();
        let has_budget = limits.is_none_or(|limits| limits.per_second.min(limits.per_trace) != 0);
        for index in (0..self.verdicts.len()).rev() {
            let verdict = &self.verdicts[index];
            let Some(duration_ns) = verdict.interval.map(Interval::duration_ns) else {
                continue;
            };
            let is_tie = duration_ns == cut_off_ns && ties_left != 0;
            ties_left -= usize::from(is_tie);
            let is_telling = || duration_ns >= threshold_ns && self.rank(verdict).is_telling();
            let work = &scopes[index].work;
            let may_have_span =
                has_budget && work.repeats == 0 && work.long_group != Some(LongGroup::Member);
            let export = verdict.export
                || may_have_span && (duration_ns > cut_off_ns || is_tie || is_telling());
            let (parent, omitted_inside) = (verdict.parent, verdict.omitted.count);
            self.verdicts[index].export = export;
            if export {
                self.counts.exported += 1;
            } else {
                self.counts.omitted += work.runs();
            }
            match parent.map(|parent| &mut self.verdicts[parent]) {
                Some(parent) if export => parent.export = true,
                Some(parent) => parent.omitted.count += work.runs() + omitted_inside,
                None => {}
            }
        }
        self.sum_omitted_time();
    }

    fn sum_omitted_time(&mut self) {
        let mut unions = foldhash::HashMap::<usize, Union>::default();
        for verdict in self.verdicts.iter().filter(|verdict| !verdict.export) {
            if let Some((interval, parent)) = verdict.interval.zip(verdict.parent)
                && let outer = &self.verdicts[parent]
                && let Some(around) = outer.interval.filter(|_| outer.export)
            {
                let inside =
                    interval.start_ns.max(around.start_ns)..interval.end_ns.min(around.end_ns);
                unions.entry(parent).or_default().add(inside);
            }
        }
        for (parent, mut union) in unions {
            self.verdicts[parent].omitted.duration_ns = union.total_ns();
        }
    }
}
