//! Pairs the runs of a collective across the ranks, and splits each into waiting and transfer.
//!
//! A collective ends on all ranks at about the same time, so the rank that comes last spends the
//! least time in it. That least time is the transfer, and the rest is waiting. If the ranks ran it
//! equally often, only durations are compared, so their clocks need not agree.

use std::ops::Range;

use crate::analysis::rank_table::CollectiveRun;

/// The few longest waits in a collective are exceptions if they are this many times the next.
const EXCEPTIONAL: i64 = 10;
/// Each exception needs this many runs, or it cannot be told from the rule.
const LEAST_RUNS: usize = 4;
const MAX_EXCEPTIONS: usize = 3;

/// One rank's part in a collective.
pub(super) struct Taker<'r> {
    /// Its position among the members.
    pub member: usize,
    pub runs: &'r [CollectiveRun],
    /// What its runs' starts count from.
    pub origin_ns: i64,
    /// When its first collective of any name starts.
    pub first_ns: i64,
}

impl Taker<'_> {
    fn end_ns(&self, run: &CollectiveRun) -> i64 {
        (self.origin_ns).saturating_add(run.start_ns + run.duration_ns)
    }
}

/// Cuts the takers' runs to those that all have. Returns false if they cannot be told.
pub(super) fn align(takers: &mut [Taker]) -> bool {
    let count = takers[0].runs.len();
    if takers.iter().all(|taker| taker.runs.len() == count) {
        return true;
    }
    let first_ends_ns = takers.iter().map(|taker| taker.end_ns(&taker.runs[0]));
    let first_ns = first_ends_ns.max().unwrap_or(0);
    for taker in takers.iter_mut() {
        let distance = |&at: &usize| taker.end_ns(&taker.runs[at]).abs_diff(first_ns);
        taker.runs = &taker.runs[(0..taker.runs.len()).min_by_key(distance).unwrap_or(0)..];
    }
    let count = takers.iter().map(|it| it.runs.len()).min().unwrap_or(0);
    takers.iter_mut().for_each(|it| it.runs = &it.runs[..count]);
    // They are the same runs if their ends are much nearer to each other than to the run before.
    let end_together = |&run: &usize| {
        let end_ns = takers[0].end_ns(&takers[0].runs[run]);
        let since_ns = end_ns.abs_diff(takers[0].end_ns(&takers[0].runs[run - 1]));
        (takers.iter()).all(|it| it.end_ns(&it.runs[run]).abs_diff(end_ns) <= since_ns / 10)
    };
    count >= LEAST_RUNS && (1..count).filter(end_together).count() * 10 >= (count - 1) * 9
}

/// The aligned runs of one collective.
pub(super) struct Paired<'t> {
    takers: &'t [Taker<'t>],
    /// For each run, the taker that comes last.
    lasts: Vec<usize>,
    /// The runs whose waits stand far above all others, the longest first.
    pub exceptions: Vec<usize>,
}

impl<'t> Paired<'t> {
    pub fn new(takers: &'t [Taker<'t>]) -> Self {
        let last =
            |run: usize| (0..takers.len()).min_by_key(|&at| takers[at].runs[run].duration_ns);
        let mut paired = Self {
            takers,
            lasts: (0..takers[0].runs.len()).filter_map(last).collect(),
            exceptions: Vec::new(),
        };
        let mut longest =
            Vec::from_iter(paired.runs().map(|run| (paired.longest_wait_ns(run), run)));
        longest.sort_unstable_by(|a, b| b.cmp(a));
        let stand_out = |&count: &usize| {
            let (wait_ns, run) = longest[count - 1];
            wait_ns / EXCEPTIONAL > longest[count].0.max(paired.transfer_ns(run))
        };
        let most = MAX_EXCEPTIONS.min(longest.len() / LEAST_RUNS);
        let count = (1..=most).rfind(stand_out).unwrap_or(0);
        paired.exceptions = longest[..count].iter().map(|(_, run)| *run).collect();
        paired
    }

    pub fn runs(&self) -> Range<usize> {
        0..self.lasts.len()
    }

    pub fn last(&self, run: usize) -> &Taker<'t> {
        &self.takers[self.lasts[run]]
    }

    pub fn transfer_ns(&self, run: usize) -> i64 {
        self.last(run).runs[run].duration_ns
    }

    /// The part of a taker's wait that is due only to the last rank's profile beginning later. In the
    /// first collective, that rank is late by no more than the extra time that its profile shows.
    pub fn late_start_ns(&self, taker: &Taker, run: usize) -> i64 {
        let (own, last) = (&taker.runs[run], &self.last(run).runs[run]);
        if last.start_ns != self.last(run).first_ns {
            return 0;
        }
        let shown_ns = (last.start_ns - own.start_ns).max(0);
        (own.duration_ns - last.duration_ns - shown_ns).max(0)
    }

    pub fn wait_ns(&self, taker: &Taker, run: usize) -> i64 {
        taker.runs[run].duration_ns - self.transfer_ns(run) - self.late_start_ns(taker, run)
    }

    pub fn longest_wait_ns(&self, run: usize) -> i64 {
        let waits_ns = self.takers.iter().map(|taker| self.wait_ns(taker, run));
        waits_ns.max().unwrap_or(0)
    }
}
