//! Whether a run is far longer than its kernel's runs usually get.
//!
//! One name often serves very different sizes: a language model's output projection is the same kernel
//! as its small products, and takes a hundred times as long in every token. So a run is not compared
//! with the typical run. It is compared with the *peaks* of earlier requests, which are the longest run
//! that each had of this kernel. A long run that every request has is then no outlier, and a rare one is.
//!
//! Such a peak would hide a request in which all the small runs are slow. So their [`Sums`] are
//! compared too.
//!
//! Where there are no requests to compare, as in a loop under one span, submissions take their place.
//! A program's first requests are judged that way too, and nothing says yet which sizes every request
//! has. So until there are many submissions, a dispatch that is larger than others is not judged.

use std::collections::VecDeque;

use crate::record::TraceId;

/// How many of the latest peaks count, so that a lasting change soon becomes the usual.
const WINDOW: usize = 256;
/// With fewer runs than this, or fewer submissions where those are compared, nothing is an outlier.
const MIN_RUNS: usize = 8;
/// A kernel that has run in this many other traces is compared with them.
const MIN_OTHER_TRACES: usize = 2;
/// With fewer peaks than this, a length that two of them have reached is usual.
const MIN_PEAKS_FOR_NOISE: usize = 16;
/// Once the window is this long, the limit is found again only after as many peaks, or a long run.
const REFRESH_PEAKS: usize = 32;
/// For this many peaks after a severe outlier, a noisy kernel has to do worse to have another.
const STRICT_PEAKS: usize = 100;
/// A severe outlier takes this many times the median.
const SEVERE: f32 = 8.0;
/// A run of this many times the median is an outlier even if one request in twenty has one.
const EXTREME: f32 = 50.0;
/// How many traces can take turns on the device, and still have one peak each.
const MAX_CURRENT_TRACES: usize = 64;
/// A trace that has been running a kernel for this long is a loop, and no request.
const LOOP_NS: u64 = 60_000_000_000;

/// What is known about a run apart from its duration.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// Zero where the front end does not know.
    pub workgroups: u64,
    pub trace_id: TraceId,
    /// Any number that differs from one submission to the next.
    pub submission: u64,
    pub now_ns: u64,
}

#[derive(Debug)]
struct CurrentTrace {
    id: TraceId,
    began_ns: u64,
    /// Its number in `History::by_trace`.
    peak: usize,
}

/// The latest durations of one label.
#[derive(Debug, Default)]
pub(super) struct History {
    runs: usize,
    fewest_workgroups: Option<u64>,
    by_trace: Peaks,
    sums: Sums,
    /// The one that ran the kernel last is at the back.
    current_traces: VecDeque<CurrentTrace>,
    by_submission: Peaks,
    latest_submission: Option<u64>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.runs == 0
    }

    /// Adds a run. If it is far longer than usual, returns how long it would usually take at most.
    #[inline(always)]
    pub fn record(&mut self, duration_ns: u64, run: Run) -> Option<u64> {
        let duration_ns = duration_ns as f32;
        self.runs += 1;
        let fewest = self.fewest_workgroups.get_or_insert(run.workgroups);
        *fewest = run.workgroups.min(*fewest);
        let is_larger = run.workgroups / 2 > *fewest;
        if self.latest_submission != Some(run.submission) {
            self.latest_submission = Some(run.submission);
            self.by_submission.begin();
        }
        let submission = self.by_submission.count - 1;
        let among_submissions =
            (self.by_submission).record(submission, duration_ns, Among::Submissions);

        let trace = self.current_trace(run);
        let is_loop = run.now_ns.saturating_sub(trace.began_ns) > LOOP_NS;
        let peak = trace.peak;
        if !is_loop {
            let among_traces = self.by_trace.record(peak, duration_ns, Among::Traces);
            // One stall says nothing about the request's other runs.
            let counted_ns = among_traces.map_or(duration_ns, |usual_ns| usual_ns as f32);
            let among_sums = self.sums.record(peak, counted_ns);
            if self.by_trace.count > MIN_OTHER_TRACES {
                return among_traces.or(among_sums).filter(|_| self.runs > MIN_RUNS);
            }
        }
        let min_submissions = if is_larger { WINDOW } else { MIN_RUNS };
        among_submissions.filter(|_| submission >= min_submissions)
    }

    #[inline(always)]
    fn current_trace(&mut self, run: Run) -> &CurrentTrace {
        let traces = &mut self.current_traces;
        if traces.back().is_none_or(|last| last.id != run.trace_id) {
            let known = traces.iter().rposition(|trace| trace.id == run.trace_id);
            let trace = known.and_then(|index| traces.remove(index));
            let trace = trace.unwrap_or_else(|| {
                self.sums.begin();
                CurrentTrace {
                    id: run.trace_id,
                    began_ns: run.now_ns,
                    peak: self.by_trace.begin(),
                }
            });
            if traces.len() == MAX_CURRENT_TRACES {
                traces.pop_front();
            }
            traces.push_back(trace);
        }
        &traces[traces.len() - 1]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Among {
    Traces,
    Submissions,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    /// A longer run is an outlier.
    longest_ns: f32,
    median_ns: f32,
}

/// The longest run in each of the latest traces, or in each of the latest submissions.
#[derive(Debug, Default)]
struct Peaks {
    /// Nanoseconds, in a ring.
    ring: Vec<f32>,
    /// How many have begun.
    count: usize,
    limit: Option<Limit>,
    is_limit_stale: bool,
    /// Of all runs so far. No limit is under five times this, so most runs need none.
    shortest_ns: Option<f32>,
    /// The numbers of the peaks that are judged strictly.
    strict: std::ops::Range<usize>,
}

impl Peaks {
    /// Starts a peak, and returns its number.
    fn begin(&mut self) -> usize {
        match self.ring.get_mut(self.count % WINDOW) {
            Some(oldest) => *oldest = 0.0,
            None => self.ring.push(0.0),
        }
        self.count += 1;
        if self.count <= REFRESH_PEAKS || self.count.is_multiple_of(REFRESH_PEAKS) {
            self.is_limit_stale = true;
        }
        self.count - 1
    }

    /// Adds a run to a peak. If it is far longer than the other peaks, returns their median.
    #[inline]
    fn record(&mut self, number: usize, duration_ns: f32, among: Among) -> Option<u64> {
        let shortest_ns = self.shortest_ns.unwrap_or(duration_ns).min(duration_ns);
        self.shortest_ns = Some(shortest_ns);
        // A long trace can outlast its place in the ring.
        let own = (self.count - number <= WINDOW).then_some(number % WINDOW);
        let mut is_new_peak = true;
        if let Some(peak_ns) = own.map(|index| &mut self.ring[index]) {
            is_new_peak = duration_ns > *peak_ns;
            *peak_ns = peak_ns.max(duration_ns);
        }
        if duration_ns <= 5.0 * shortest_ns {
            return None;
        }
        // Other peaks may have grown since the limit was found, so a run that passes it is checked again.
        let passes = |limit: &Limit| duration_ns > limit.longest_ns;
        if self.is_limit_stale || is_new_peak && self.limit.as_ref().is_none_or(passes) {
            self.limit = limit(&self.ring, own, self.strict.contains(&number), among);
            self.is_limit_stale = false;
        }
        let passed = self.limit.filter(passes)?;
        if duration_ns > SEVERE * passed.median_ns {
            self.strict = number + 1..number + 1 + STRICT_PEAKS;
        }
        Some(passed.median_ns as u64)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    total_ns: f32,
    runs: f32,
    is_slow: bool,
}

/// All the runs in each of the latest traces. They have the same numbers as the traces' peaks.
///
/// A trace is slow if both its total and its mean are far over the others'. The total alone would flag
/// a longer answer, and the mean alone a request whose usual long run comes first.
#[derive(Debug, Default)]
struct Sums {
    ring: Vec<Sum>,
    count: usize,
    /// Of the total, and of the mean.
    limits: Option<(Limit, Limit)>,
}

impl Sums {
    fn begin(&mut self) {
        match self.ring.get_mut(self.count % WINDOW) {
            Some(oldest) => *oldest = Sum::default(),
            None => self.ring.push(Sum::default()),
        }
        let is_due = self.count == MIN_RUNS || self.count.is_multiple_of(REFRESH_PEAKS);
        if is_due {
            self.find_limits(self.count % WINDOW);
        }
        self.count += 1;
    }

    fn find_limits(&mut self, own: usize) {
        let limit_of = |value: fn(&Sum) -> f32| {
            let values = Vec::from_iter(self.ring.iter().map(value));
            limit(&values, Some(own), false, Among::Traces)
        };
        let mean_limit = limit_of(|sum| sum.total_ns / sum.runs.max(1.0));
        self.limits = limit_of(|sum| sum.total_ns).zip(mean_limit);
    }

    /// Adds a run to a trace. Once that is slow, returns the usual mean.
    #[inline]
    fn record(&mut self, number: usize, duration_ns: f32) -> Option<u64> {
        let own = (self.count - number <= WINDOW).then_some(number % WINDOW)?;
        self.ring[own].total_ns += duration_ns;
        self.ring[own].runs += 1.0;
        let sum = self.ring[own];
        let passes = |(total, mean): &(Limit, Limit)| {
            sum.runs > 1.0 && sum.total_ns > total.longest_ns.max(sum.runs * mean.longest_ns)
        };
        self.limits.filter(passes)?;
        if !sum.is_slow {
            // Other traces may have been as slow since the limits were found.
            self.find_limits(own);
        }
        let (_, mean) = self.limits.filter(passes)?;
        self.ring[own].is_slow = true;
        Some(mean.median_ns as u64)
    }
}

/// A ratio to the median alone would flag every noisy kernel, and a percentile alone would flag a steady
/// one for its jitter. So an outlier takes five times the median peak, and three times as long as all
/// peaks but one. Or it takes eight times the median, and a quarter more than all but a few: two of a
/// short history, and four of a full window.
///
/// The peaks that are passed over allow for a slow first launch and for earlier outliers. Whatever the
/// distribution, a peak is among the five longest of 256 less than 2% of the time.
///
/// Stalls of [`EXTREME`] length can be more frequent than that, and still be what a search is for.
/// That holds only among traces: one submission in twenty may have the long run that ends each token.
///
/// A short history has too few peaks for that bound. So while `is_strict`, the second way is closed to
/// a kernel that has more than those few peaks above twice its median.
fn limit(ring: &[f32], own: Option<usize>, is_strict: bool, among: Among) -> Option<Limit> {
    let mut others = ring.to_vec();
    if let Some(own) = own {
        others.swap_remove(own);
    }
    if others.len() < MIN_OTHER_TRACES {
        return None;
    }
    others.sort_unstable_by(|left, right| right.total_cmp(left));
    let median_ns = others[others.len() / 2];
    let mut longest_ns = (5.0 * median_ns).max(3.0 * others[1]);
    if others.len() >= MIN_PEAKS_FOR_NOISE {
        let high_ns = others[(ring.len() / 64).max(2)];
        if !is_strict || high_ns <= 2.0 * median_ns {
            longest_ns = longest_ns.min((SEVERE * median_ns).max(1.25 * high_ns));
        }
        if among == Among::Traces {
            let common_ns = others[(ring.len() / 20).max(4)];
            longest_ns = longest_ns.min((EXTREME * median_ns).max(1.25 * common_ns));
        }
    }
    Some(Limit {
        longest_ns,
        median_ns,
    })
}

#[cfg(test)]
mod tests;
