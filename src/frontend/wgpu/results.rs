//! Joins wgpu-profiler's results with tenzr's notes, into the scopes that `gpu` takes.

use wgpu_profiler::GpuTimerQueryResult;

use super::recording::{Cycle, Details, Log, Note, OURS};
use super::watch::Progress;
use crate::gpu::{Scope, Timing, Window, Work};
use crate::record::SpanId;

/// Given this as the period, wgpu-profiler's "seconds" are the raw ticks.
pub(super) const RAW_TICKS: f32 = 1e9;

/// What a scope passes on to those inside it.
#[derive(Clone, Copy)]
struct Outer {
    index: usize,
    span_id: SpanId,
    window: Option<Window>,
}

pub(super) struct Join<'a> {
    frame: &'a Cycle,
    log: &'a mut Log,
    scopes: &'a mut Vec<Scope>,
    /// When the timestamps were known to be final. `None` if they were never copied out.
    final_ns: Option<u64>,
    /// How many results there were, those of unsampled traces included.
    pub seen: u32,
    /// How many of them had notes.
    pub noted: u32,
    /// An encoder with queries of this frame has not run, and might yet write to them.
    pub has_unsubmitted_encoder: bool,
}

impl<'a> Join<'a> {
    pub fn new(
        frame: &'a Cycle,
        log: &'a mut Log,
        scopes: &'a mut Vec<Scope>,
        now_ns: u64,
    ) -> Self {
        let mut resolves = log.watches.iter().filter(|watch| watch.resolves);
        let final_ns = resolves.try_fold(None, |latest: Option<u64>, watch| {
            let done_ns = watch.done_ns().unwrap_or(now_ns);
            (watch.progress() != Progress::Dropped).then_some(latest.max(Some(done_ns)))
        });
        Self {
            frame,
            has_unsubmitted_encoder: log
                .watches
                .iter()
                .any(|watch| watch.window(now_ns).is_none()),
            log,
            scopes,
            final_ns: final_ns.map(|latest| latest.unwrap_or(now_ns)),
            seen: 0,
            noted: 0,
        }
    }

    pub fn add(&mut self, mut roots: Vec<GpuTimerQueryResult>) {
        self.add_all(&mut roots, None);
    }

    fn add_all(&mut self, results: &mut [GpuTimerQueryResult], outer: Option<&Outer>) {
        for result in results {
            self.add_one(result, outer);
        }
    }

    #[inline(always)]
    fn add_one(&mut self, result: &mut GpuTimerQueryResult, outer: Option<&Outer>) {
        self.seen += 1;
        let index = self.frame.note_index(result.pid);
        let noted = index
            .and_then(|at| self.log.notes.get_mut(at))
            .map(std::mem::take);
        self.noted += u32::from(noted.is_some());
        let bare = self.frame.bare.as_ref();
        let mut note = noted.unwrap_or_else(|| Note {
            details: (bare.filter(|_| outer.is_none()))
                .and_then(|bare| Some(Details::under(bare.context.clone()?, None))),
            ..Note::default()
        });
        let mut details = note.details.as_deref_mut();
        let context = details.as_mut().and_then(|details| details.context.take());
        if outer.is_none() && context.is_none() {
            return self.add_all(&mut result.nested_queries, None);
        }

        let watch = (details.as_ref()).and_then(|details| self.log.watches.get(details.watch?));
        let window = self.final_ns.and_then(|final_ns| match (watch, outer) {
            (Some(watch), _) => watch.window(final_ns),
            (None, Some(outer)) => outer.window,
            (None, None) => bare.map(|bare| Window {
                not_before_ns: bare.since_ns,
                not_after_ns: final_ns,
            }),
        });
        let timing = match (&result.time, window) {
            (Some(ticks), Some(window)) => Timing::Ticks {
                start: ticks.start as u64,
                end: ticks.end as u64,
                window,
            },
            (None, Some(_)) if !self.frame.refused => Timing::Untimed,
            _ => Timing::Lost,
        };
        let context = context
            .filter(|own| outer.is_none_or(|outer| own.is_span() && own.span_id != outer.span_id));
        let own_span = context.as_ref().map(|context| context.span_id);
        let this = Outer {
            index: self.scopes.len(),
            span_id: own_span
                .or(outer.map(|outer| outer.span_id))
                .unwrap_or(SpanId::NONE),
            window,
        };
        self.scopes.push(Scope {
            label: std::mem::take(&mut result.label),
            enclosing: outer.map(|outer| outer.index),
            context,
            timing,
            submitted_ns: watch.and_then(|watch| watch.submitted_ns()),
            thread_id: note.thread_id,
            stream: 0,
            work: Work {
                dispatches: note.dispatches,
                ..details.map_or_else(Work::default, |details| std::mem::take(&mut details.work))
            },
        });
        if !result.nested_queries.is_empty() {
            self.add_all(&mut result.nested_queries, Some(&this));
        }
        if let Some(outer) = outer.filter(|_| note.inside_pass) {
            let dispatches = self.scopes[this.index].work.dispatches;
            self.scopes[outer.index].work.dispatches.add(dispatches);
        }
    }
}

/// Makes a copy of the results read as they would without tenzr.
pub(super) fn restore(results: &mut [GpuTimerQueryResult], period_ns: f64) {
    for result in results {
        if result.pid & OURS != 0 {
            result.pid = crate::sys::process::id();
        }
        if let Some(time) = &mut result.time {
            *time = time.start * period_ns / 1e9..time.end * period_ns / 1e9;
        }
        restore(&mut result.nested_queries, period_ns);
    }
}
