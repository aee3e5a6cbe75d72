//! wgpu's part of collecting: reads finished recordings, and lends out idle ones.

mod late;
mod probes;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use wgpu_profiler::GpuTimerQueryResult;

use self::probes::Probes;
use super::link::Link;
use super::recording::{MUTED, Purpose, QuerySetSource, Recording};
use super::results::{Join, RAW_TICKS, restore};
use super::waits::Waits;
use crate::frontend::query_sets::SetLimit;
use crate::gpu::{self, Backend, Round, Scope, Timing, loss};
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;

/// What is left of a burst beyond this many idle recordings is freed.
const MAX_IDLE: usize = 64;
/// How many frames of results are kept for a program that reads them itself.
const MAX_KEPT_FRAMES: usize = 4;
/// Results that no poll has brought this long after their work never come. That happens when a
/// callback of the program's panics: wgpu then drops all the others that were due.
const GIVE_UP_NS: u64 = 1_000_000_000;

pub(super) type Collector = gpu::Collector<Readback>;

#[derive(Debug)]
pub(super) struct Readback {
    pub link: Link,
    pub limit: Arc<SetLimit>,
    pub probes: Probes,
    pub waits: Waits,
    /// Some outstanding recording may still need a late resolve.
    pub has_unresolved: AtomicBool,
    /// `None` until the program first asks for a frame's results.
    pub kept_frames: Mutex<Option<VecDeque<Vec<GpuTimerQueryResult>>>>,
    #[expect(
        clippy::vec_box,
        reason = "recordings are large, and move between threads"
    )]
    idle: Mutex<Vec<Box<Recording>>>,
    serial: AtomicU32,
}

impl Readback {
    pub fn new(link: Link, limit: SetLimit) -> Self {
        Self {
            link,
            limit: Arc::new(limit),
            probes: Probes::default(),
            waits: Waits::default(),
            has_unresolved: AtomicBool::new(false),
            kept_frames: Mutex::default(),
            idle: Mutex::default(),
            serial: AtomicU32::new(0),
        }
    }

    fn take_idle(&self) -> Option<Box<Recording>> {
        lock(&self.idle).pop()
    }

    fn keep_idle(&self, recording: Box<Recording>) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(recording);
        }
    }
}

impl Backend for Readback {
    type Pending = Box<Recording>;
    type State = Vec<Scope>;

    const POLLS: bool = true;

    fn collect(
        collector: &Collector,
        pending: &mut VecDeque<Box<Recording>>,
        scopes: &mut Vec<Scope>,
        round: &mut Round,
    ) {
        collector.link.contain(|| {
            for _ in 0..pending.len() {
                let next = pending.pop_front();
                pending.extend(next.and_then(|next| collector.advance(next, scopes, round)));
            }
        });
    }

    /// A flush may be part of a drop, and tenzr's threads have no one to pass a panic to.
    fn poll(&self) {
        let _ = catch_unwind(AssertUnwindSafe(|| self.link.poll()));
    }

    fn after_poll(collector: &Collector) {
        collector.submit_late();
    }

    fn is_free(&self) -> bool {
        self.link.wait_for_gl_submit()
    }

    /// A long GL submit can still begin just after `is_free`. Unwinding survives wgpu's panic then.
    fn allows_background(&self) -> bool {
        self.link.prepare_for_background();
        !(cfg!(panic = "abort") && self.link.api == wgpu::Backend::Gl)
    }

    fn release(&self) {
        if !self.has_unresolved.load(Ordering::SeqCst) {
            self.link.release_queue();
        }
    }

    fn advice_when_unused(&self) -> Option<&'static str> {
        Some(
            "no scope was opened, and this tracer times only its own scopes. For an engine that \
             makes its own encoders, give it the instance from traced_instance, or start the \
             program with `tenzr run`",
        )
    }
}

impl QuerySetSource for Collector {
    fn link(&self) -> &Link {
        &self.link
    }

    fn take_sets(&self, sets: u32) -> bool {
        let take = || loop {
            if self.limit.try_take(sets) {
                return true;
            }
            if self.take_idle().is_none() {
                return false;
            }
        };
        take() || (self.try_collect().collected && take())
    }
}

impl Collector {
    pub(super) fn begin(self: &Arc<Self>, purpose: Purpose) -> Option<Box<Recording>> {
        let idle = self.take_idle().filter(|_| self.link.check_readable());
        let mut recording = idle.or_else(|| Recording::new(self, &self.engine, &self.limit))?;
        recording.restart(purpose, self.serial.fetch_add(1, Ordering::Relaxed));
        recording.configure(true, purpose != Purpose::Calibration);
        Some(recording)
    }

    /// Hands in a recording that has just been submitted, so that the program's own next poll
    /// brings its results.
    pub(super) fn hand_in_submitted(self: &Arc<Self>, mut recording: Box<Recording>) {
        // Not contained: a buffer that was good enough to submit raises no error here.
        recording.request_results();
        let is_late = recording.current.unresolved;
        self.hand_in_recording(recording);
        if is_late {
            self.request_late_results();
        }
    }

    /// For work that the program submits itself. The recording waits in the command buffer, and so is
    /// dropped with one that is never submitted.
    pub(super) fn hand_in_on_submit(
        self: &Arc<Self>,
        recording: Box<Recording>,
        commands: &wgpu::CommandBuffer,
    ) {
        let Some(buffer) = self.link.unmappable() else {
            return self.hand_in_recording(recording);
        };
        let collector = Arc::downgrade(self);
        commands.map_buffer_on_submit(buffer, wgpu::MapMode::Write, .., move |_| {
            if let Some(collector) = collector.upgrade() {
                collector.hand_in_submitted(recording);
            }
        });
    }

    pub(super) fn hand_in_recording(self: &Arc<Self>, recording: Box<Recording>) {
        if self.is_inherited() {
            return std::mem::forget(recording);
        }
        let unresolved = recording.current.unresolved;
        self.hand_in(recording);
        if unresolved {
            self.has_unresolved.store(true, Ordering::SeqCst);
        }
        self.wake();
    }

    /// Returns the recording if it has to wait longer.
    fn advance(
        &self,
        mut recording: Box<Recording>,
        scopes: &mut Vec<Scope>,
        round: &mut Round,
    ) -> Option<Box<Recording>> {
        if !self.link.check_readable() {
            recording.current.cause_of_loss = loss::DEVICE_LOST;
            return None;
        }
        let was_mapping = recording.current.mapping;
        recording.request_results();
        if recording.current.error.is_some() {
            return None;
        }
        if !recording.current.mapping {
            if recording.current.resolves_here || !recording.awaits_submit() {
                round.still_waiting(recording.current.started_ns);
            }
            return Some(recording);
        }
        round.requested |= !was_mapping;

        // Frames that the program ended itself are all readable once the work behind them is done.
        let lent = recording
            .current
            .bare
            .as_ref()
            .is_some_and(|frame| frame.lent_mutably);
        let ready = !(lent && recording.is_on_the_device());
        match ready.then(|| recording.profiler.process_finished_frame(RAW_TICKS)) {
            Some(Some(results)) => self.export(recording, results, scopes),
            _ if round.polled && has_timed_out(&mut recording) => {}
            _ => {
                round.still_waiting(recording.current.started_ns);
                return Some(recording);
            }
        }
        None
    }

    fn export(
        &self,
        mut recording: Box<Recording>,
        mut results: Vec<GpuTimerQueryResult>,
        scopes: &mut Vec<Scope>,
    ) {
        let mut reusable = true;
        while let Some(more) = recording.profiler.process_finished_frame(RAW_TICKS) {
            results.extend(more);
            reusable = false;
        }
        results.retain(|result| result.pid != MUTED || !result.label.is_empty());
        // Before the waits are noted: one that returns after that is no earlier than this.
        let read_ns = now_ns();
        recording.note_waits(&self.waits);
        let period_ns = self.link.period_ns;
        let purpose = recording.current.purpose;
        if purpose == Purpose::Frame {
            self.keep(&results, period_ns);
        }

        scopes.clear();
        let opened = recording.scopes();
        let (frame, log) = recording.parts();
        let mut join = Join::new(frame, log, scopes, read_ns);
        join.add(results);
        let Join {
            seen,
            noted,
            has_unsubmitted_encoder,
            ..
        } = join;
        let handle = recording.current.handle.take();
        let why_lost = if recording.current.refused {
            loss::NO_QUERY_SET
        } else {
            loss::NEVER_SUBMITTED
        };
        recording.settle(seen);
        recording.restart(purpose, 0);

        // A probe's timestamps bound the clock even if they are read late.
        if purpose != Purpose::Calibration {
            self.link.first_render_pass.invalidate_later_work(scopes);
        }
        self.engine.place(scopes, period_ns, &mut recording.storage);
        if purpose == Purpose::Calibration {
            self.probes.judge(&self.engine, scopes);
        }
        if let Some(handle) = handle {
            self.engine.read_memory_if_due(|| {
                let report = self.link.device.generate_allocator_report()?;
                Some((report.total_allocated_bytes, report.total_reserved_bytes))
            });
            if self.link.lacks_features()
                && scopes.iter().any(|scope| scope.timing == Timing::Untimed)
            {
                self.engine
                    .say_once("untimed", || self.link.describe_missing_features());
            }
            self.engine
                .count_lost(opened.saturating_sub(noted).into(), loss::NEVER_SUBMITTED);
            self.engine.export(&handle, scopes, why_lost);
        }
        scopes.clear();
        if reusable
            && !has_unsubmitted_encoder
            && recording.storage.is_reusable()
            && self.limit.may_keep_idle()
        {
            self.keep_idle(recording);
        }
    }

    fn keep(&self, results: &[GpuTimerQueryResult], period_ns: f64) {
        if let Some(frames) = &mut *lock(&self.kept_frames) {
            let mut copy = results.to_vec();
            restore(&mut copy, period_ns);
            if frames.len() == MAX_KEPT_FRAMES {
                frames.pop_front();
            }
            frames.push_back(copy);
        }
    }
}

fn has_timed_out(recording: &mut Box<Recording>) -> bool {
    if recording.is_on_the_device() {
        return false;
    }
    let now_ns = now_ns();
    let since_ns = *recording.current.overdue_since_ns.get_or_insert(now_ns);
    now_ns.saturating_sub(since_ns) > GIVE_UP_NS
}
