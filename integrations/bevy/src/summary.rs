//! What a frame exports of its short systems: their sum, or each of them if the frame was slow.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bevy_platform::time::Instant;
use tenzr::__internal::{HeldRun, Runs, lock};
use tracing_core::span::Id;

use crate::named::Named;

/// How many of the latest frames say what a usual one takes.
const HISTORY: usize = 64;
/// With pipelined rendering, a frame overlaps the one before it and the one after it.
const OVERLAPPING: usize = 3;
/// How many systems a frame's summary names.
const LISTED: usize = 10;
/// A frame that is slower than usual by less than this is no hitch, however fast the usual one is.
const SMALLEST_HITCH: Duration = Duration::from_millis(2);

/// The runs of one frame that have ended, on any thread.
pub(crate) struct FrameLog {
    pub number: u64,
    began: Instant,
    short: Mutex<Vec<Short>>,
    /// In the order in which they ended.
    grown: Mutex<Vec<Grown>>,
}

/// A system, a schedule or a system's commands.
pub(crate) struct Short {
    pub named: Arc<Named>,
    pub run: HeldRun,
    /// Without the systems that it ran itself. It is `None` for a schedule, which is no work of its own.
    pub own_time: Option<Duration>,
}

/// A system that took noticeably longer than in its run before.
struct Grown {
    named: Arc<Named>,
    by: Duration,
    ended: Instant,
}

impl FrameLog {
    pub fn add_short(&self, short: Short) {
        lock(&self.short).push(short);
    }

    pub fn note_growth(&self, named: &Arc<Named>, by: Duration) {
        if by >= SMALLEST_HITCH / 2 {
            let (named, ended) = (Arc::clone(named), Instant::now());
            lock(&self.grown).push(Grown { named, by, ended });
        }
    }

    /// The system whose extra time since a moment explains at least half of a delay. Any that had to wait for
    /// it end after it.
    fn cause(&self, since: Instant, delay: Duration) -> Option<Arc<Named>> {
        let explains = |it: &&Grown| it.by.min(it.ended.duration_since(since)) >= delay / 2;
        Some(Arc::clone(&lock(&self.grown).iter().find(explains)?.named))
    }
}

#[derive(Default)]
pub(crate) struct History {
    /// Of the latest sampled frames.
    lengths: Mutex<VecDeque<Duration>>,
    latest: Mutex<VecDeque<Arc<FrameLog>>>,
}

impl History {
    pub fn begin_frame(&self) -> Arc<FrameLog> {
        let mut latest = lock(&self.latest);
        let log = Arc::new(FrameLog {
            number: latest.back().map_or(0, |last| last.number + 1),
            began: Instant::now(),
            // This is room for the systems of `DefaultPlugins`.
            short: Mutex::new(Vec::with_capacity(384)),
            grown: Mutex::default(),
        });
        if latest.len() == OVERLAPPING {
            latest.pop_front();
        }
        latest.push_back(Arc::clone(&log));
        log
    }

    /// What a slow frame waited for. Frames share threads and hand the render world to each other, so a
    /// system that stalls holds up the frame beside its own too.
    fn explain(&self, frame: &FrameLog, delay: Duration) -> Option<String> {
        if let Some(own) = frame.cause(frame.began, delay) {
            return Some(format!("slowed by: {}", own.name));
        }
        lock(&self.latest).iter().find_map(|other| {
            let name = &other.cause(frame.began, delay)?.name;
            Some(format!("slowed by: {name} in frame {}", other.number))
        })
    }

    /// Adds a frame, and returns the median of those before it.
    fn add(&self, length: Duration) -> Option<Duration> {
        let mut lengths = lock(&self.lengths);
        let mut sorted = Vec::from(lengths.clone());
        if lengths.len() == HISTORY {
            lengths.pop_front();
        }
        lengths.push_back(length);
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied()
    }
}

/// Completes a frame's span, just before that ends.
pub(crate) fn finish_frame(runs: Runs<'_>, frame: &Id, log: &FrameLog, history: &History) {
    let Some(length) = runs.age(frame) else {
        return;
    };
    let short = std::mem::take(&mut *lock(&log.short));
    let usual = history.add(length);
    let is_slow = usual.is_none_or(|usual| length >= usual + usual.max(SMALLEST_HITCH))
        || runs.keep_threshold().is_some_and(|limit| length >= limit);
    runs.set_attribute(frame, "bevy.is_slow", is_slow);
    if !is_slow {
        sum_up(runs, frame, &short);
    } else if let Some(usual) = usual
        && length >= usual + SMALLEST_HITCH
        && let Some(cause) = history.explain(log, length - usual)
    {
        runs.mark_start(frame, &cause);
    }
    for Short { named, run, .. } in short {
        runs.release(run, &named.span_name, is_slow);
    }
}

fn sum_up(runs: Runs<'_>, frame: &Id, short: &[Short]) {
    let mut times: Vec<_> = short
        .iter()
        .filter_map(|short| Some((&short.named, short.own_time?)))
        .collect();
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    let total: Duration = times.iter().map(|(_, time)| *time).sum();
    runs.set_attribute(frame, "bevy.short_systems.count", times.len() as u64);
    runs.set_attribute(frame, "bevy.short_systems.duration_us", micros(total));

    times.sort_unstable_by_key(|(named, _)| Arc::as_ptr(named));
    let mut systems: Vec<(&str, usize, Duration)> = times
        .chunk_by(|a, b| Arc::ptr_eq(a.0, b.0))
        .map(|same| {
            let time = same.iter().map(|(_, time)| *time).sum();
            (same[0].0.span_name.as_str(), same.len(), time)
        })
        .collect();
    systems.sort_unstable_by_key(|&(_, _, time)| std::cmp::Reverse(time));
    if systems.len() > LISTED {
        let rest = systems.split_off(LISTED);
        let count = rest.iter().map(|&(_, count, _)| count).sum();
        systems.push((
            "(other)",
            count,
            rest.iter().map(|&(_, _, time)| time).sum(),
        ));
    }
    for (name, count, time) in systems {
        let values = [
            ("bevy.count", (count as u64).into()),
            ("bevy.duration_us", micros(time).into()),
        ];
        runs.add_event(frame, name, &values);
    }
}
