//! One device's calibration, sampler and statistics, tied to the pipeline. Front ends call this.

mod reports;
mod statistics;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::config::Settings;
use super::counter::ClockReading;
use super::metrics::Metrics;
use super::placement::{DeviceClock, Storage};
use super::selection::Selector;
use super::spans::{Conditions, Source};
use super::submissions::{Judged, Submitter};
use super::{DeviceInfo, Loss, Scope, Timing, loss};
use crate::pipeline::{Flushable, Handle};
use crate::record::{Attributes, Extent, GpuDevice, Named, Note, SpanContext, Submission};
use crate::sys::clock::now_ns;
use crate::sys::process::ForkCount;
use crate::sys::sync::lock;

#[derive(Debug)]
struct State {
    clock: DeviceClock,
    #[cfg(any(traced_instance, run_receiver))]
    groups: super::groups::Groups,
    selector: Selector,
    submitter: Submitter,
    memory: Option<(u64, u64)>,
}

/// The pipelines that this engine has met, and what it has told them.
#[derive(Debug, Default)]
struct Pipelines {
    latest: Option<Handle>,
    joined: Vec<u64>,
    metrics: Vec<Arc<Metrics>>,
    topics: Vec<&'static str>,
    reported_lost: u64,
}

/// What all the engines of one pipeline have in common.
#[derive(Debug, Default)]
struct Siblings {
    /// One of them has measured something, or has said why it did not.
    accounted_for: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct Engine {
    device: DeviceInfo,
    /// The same device, as the worker knows it.
    for_worker: Arc<GpuDevice>,
    sources: Vec<Weak<dyn Flushable>>,
    fork_count: ForkCount,
    capture: AtomicBool,
    /// Some work was passed over, because its trace was not sampled.
    met_unsampled: AtomicBool,
    has_exported: AtomicBool,
    reading_due_ns: AtomicU64,
    #[cfg(wgpu)]
    memory_due_ns: AtomicU64,
    /// The id of `Pipelines::latest`.
    pipeline: AtomicU64,
    pipelines: Mutex<Pipelines>,
    state: Mutex<State>,
}

impl Engine {
    /// Pipelines call `sources` when they flush, and when the process ends.
    pub fn new(
        device: DeviceInfo,
        settings: Settings,
        sources: Vec<Weak<dyn Flushable>>,
    ) -> Arc<Self> {
        let mut attributes = Attributes::default();
        device.describe(&mut attributes);
        Arc::new(Self {
            for_worker: Arc::new(GpuDevice {
                ordinal: device.ordinal,
                attributes,
                limits: settings.span_limits(),
                ..GpuDevice::default()
            }),
            device,
            sources,
            fork_count: ForkCount::now(),
            capture: AtomicBool::new(settings.capture),
            met_unsampled: AtomicBool::new(false),
            has_exported: AtomicBool::new(false),
            reading_due_ns: AtomicU64::new(0),
            #[cfg(wgpu)]
            memory_due_ns: AtomicU64::new(0),
            pipeline: AtomicU64::new(0),
            pipelines: Mutex::default(),
            state: Mutex::new(State {
                clock: DeviceClock::default(),
                #[cfg(any(traced_instance, run_receiver))]
                groups: Default::default(),
                selector: Selector::new(settings),
                submitter: Submitter::default(),
                memory: None,
            }),
        })
    }

    /// The current subscriber's pipeline, unless capture is off or this is a forked child.
    #[inline]
    pub fn handle(self: &Arc<Self>) -> Option<Handle> {
        let is_usable = self.capture() && !self.fork_count.is_inherited();
        let handle = is_usable.then(Handle::current)??;
        if self.pipeline.load(Relaxed) != handle.id() && !handle.is_orphaned() {
            self.join(&handle);
        }
        Some(handle)
    }

    /// Where work begun here and now belongs. `None` means: issue no queries for it.
    #[inline]
    pub fn origin(self: &Arc<Self>) -> Option<(Handle, SpanContext)> {
        let handle = self.handle()?;
        let context = self.sampled_parent(&handle)?;
        Some((handle, context))
    }

    /// The second half of [`origin`](Self::origin), for a caller that has the pipeline.
    #[inline]
    pub fn sampled_parent(&self, handle: &Handle) -> Option<SpanContext> {
        let context = handle.spans().parent_for_gpu_work();
        if context.is_none() && !self.met_unsampled.load(Relaxed) {
            self.met_unsampled.store(true, Relaxed);
        }
        context
    }

    /// `None` in a forked child, if the lock was held at the fork: it would never be released.
    fn state(&self) -> Option<MutexGuard<'_, State>> {
        if self.fork_count.is_inherited() {
            self.state.try_lock().ok()
        } else {
            Some(lock(&self.state))
        }
    }

    #[cold]
    fn join(self: &Arc<Self>, handle: &Handle) {
        let mut pipelines = lock(&self.pipelines);
        pipelines.latest = Some(handle.clone());
        self.pipeline.store(handle.id(), Relaxed);
        if !pipelines.joined.contains(&handle.id()) {
            pipelines.joined.push(handle.id());
            for source in &self.sources {
                handle.add_source(source.clone());
            }
            let metrics = Metrics::join(handle, &self.device, Arc::downgrade(self) as _);
            pipelines.metrics.extend(metrics);
            handle.note(Note::Name(
                Named::Device(self.device.ordinal),
                self.device.name.clone(),
            ));
        }
    }

    pub fn device_name(&self) -> &str {
        &self.device.name
    }

    #[inline]
    pub fn capture(&self) -> bool {
        self.capture.load(Relaxed)
    }

    pub fn set_capture(&self, capture: bool) {
        self.capture.store(capture, Relaxed);
    }

    #[cfg(explicit_scopes)]
    pub fn set_threshold_us(&self, threshold_us: u64) {
        if let Some(mut state) = self.state() {
            state.selector.settings.threshold_us = threshold_us;
        }
    }

    /// Has `read` give the device's allocated and reserved bytes, if that is due. wgpu lists every
    /// allocation under a lock to answer. So it is asked once a second at most, and for a thousandth of
    /// the time at most.
    #[cfg(wgpu)]
    pub fn read_memory_if_due(&self, read: impl FnOnce() -> Option<(u64, u64)>) {
        let before_ns = now_ns();
        if before_ns < self.memory_due_ns.load(Relaxed) {
            return;
        }
        if let Some(memory) = read() {
            lock(&self.state).memory = Some(memory);
        }
        let pause_ns = (now_ns().saturating_sub(before_ns) * 1_000).max(1_000_000_000);
        self.memory_due_ns.store(before_ns + pause_ns, Relaxed);
    }

    /// The uncertainty of work that runs now. It grows while nothing is placed.
    #[cfg_attr(not(feature = "wgpu-30"), expect(dead_code))]
    pub fn uncertainty_ns(&self) -> Option<u64> {
        self.state()?.clock.forecast_ns(now_ns())
    }

    /// Says how many bits of a timestamp count, as Vulkan's `timestampValidBits` does. Call it
    /// before the first ticks. Of several widths, the narrowest holds.
    #[cfg_attr(not(any(traced_instance, run_receiver)), expect(dead_code))]
    pub fn set_valid_bits(&self, valid_bits: u32) {
        lock(&self.state).clock.set_valid_bits(valid_bits);
    }

    /// Takes in a driver's reading of the counter. Any number may be given, in the order of time.
    pub fn calibrate(&self, reading: ClockReading) {
        if let Some(mut state) = self.state() {
            let pause_ns = state.clock.take_reading(reading);
            let due_ns = reading.after_ns.saturating_add(pause_ns);
            self.reading_due_ns.store(due_ns, Relaxed);
        }
    }

    /// Has `read` ask the driver for the counter, if a reading is due. Call it when the device is
    /// made, at submits and before [`place`](Self::place). Most calls cost one look at the clock.
    #[cfg_attr(not(traced_instance), expect(dead_code))]
    pub fn calibrate_if_due(&self, mut read: impl FnMut() -> Option<ClockReading>) {
        const ATTEMPTS: usize = 4;
        if now_ns() < self.reading_due_ns.load(Relaxed) {
            return;
        }
        for reading in std::iter::from_fn(&mut read).take(ATTEMPTS) {
            self.calibrate(reading);
            if reading.is_tight() {
                break;
            }
        }
    }

    /// Puts ticks of `period_ns` each on the host's clock, and learns from their windows. Scopes
    /// that are only there to calibrate need not be exported afterwards.
    pub fn place(&self, scopes: &mut [Scope], period_ns: f64, storage: &mut Storage) {
        let clock = &mut lock(&self.state).clock;
        clock.place(scopes, period_ns, storage);
        if clock.is_disputed() {
            self.reading_due_ns.store(0, Relaxed);
        }
    }

    /// Divides the time of each [group](super::groups) among its members. Call it between
    /// [`place`](Self::place) and [`export`](Self::export). It may add scopes.
    #[cfg(any(traced_instance, run_receiver))]
    pub fn apportion(&self, scopes: &mut Vec<Scope>) {
        let mut state = lock(&self.state);
        let threshold_ns = state.selector.settings.threshold_us.saturating_mul(1_000);
        state.groups.apportion(scopes, threshold_ns, now_ns());
    }

    /// Counts placed scopes that are in no sampled trace towards `gpu.busy.time`.
    #[cfg(run_receiver)]
    pub fn add_busy_time(&self, handle: &Handle, scopes: &[Scope]) {
        let mut intervals = scopes
            .iter()
            .filter_map(|scope| scope.timing.interval())
            .peekable();
        let Some(first) = intervals.peek() else {
            return;
        };
        if handle.settings().metric_interval.is_none() {
            return;
        }
        let mut submission = Submission::of_busy_time(Arc::clone(&self.for_worker), first.start_ns);
        for interval in intervals {
            let start_ns = interval.device_start_ns;
            submission
                .summary
                .busy
                .add(start_ns..start_ns + interval.duration_ns());
        }
        handle.submit(submission);
    }

    /// Exports a wait or a copy that this thread has timed on the host.
    #[cfg_attr(not(gpu_readback), expect(dead_code))]
    pub fn export_host(
        &self,
        (handle, parent): (Handle, SpanContext),
        label: impl Into<String>,
        work: super::Work,
        time_ns: std::ops::Range<u64>,
    ) {
        let scope = Scope {
            label: label.into(),
            context: Some(parent),
            timing: Timing::host(time_ns.start, time_ns.end),
            thread_id: crate::sys::thread::id(),
            work,
            ..Scope::default()
        };
        self.export(&handle, &[scope], loss::NO_RESULTS);
    }

    /// Counts placed scopes, and hands them to the worker. `why_lost` is for those that
    /// are [`Timing::Lost`].
    pub fn export(&self, handle: &Handle, scopes: &[Scope], why_lost: Loss) {
        if self.fork_count.is_inherited() {
            return;
        }
        let (mut fault, mut invalid, mut lost) = (None, 0, 0);
        for scope in scopes {
            match scope.timing {
                Timing::Invalid(found) => {
                    fault = fault.or(Some((found, &scope.label)));
                    invalid += scope.work.runs();
                }
                Timing::Lost => lost += scope.work.runs(),
                _ => {}
            }
        }
        if let Some((fault, label)) = fault {
            self.say_once("invalid", || {
                let (device, fault) = (&self.device.name, fault.describe());
                format!(
                    "{device} gave GPU scope {label:?} {fault}; scopes with invalid timestamps are \
                     left out, and counted in the GPU statistics"
                )
            });
        }
        self.report_lost(lost, why_lost);
        loss::note_in_files(handle, why_lost, lost);
        loss::note_in_files(handle, loss::INVALID, invalid);

        let mut state = lock(&self.state);
        state.selector.judge(scopes, now_ns());
        if state.selector.counts.measured != 0 && !self.has_exported.swap(true, Relaxed) {
            let siblings = handle.extension::<Siblings>();
            siblings.accounted_for.store(true, Relaxed);
        }
        let mut submitter = std::mem::take(&mut state.submitter);
        submitter.gather(&Judged {
            device: &self.for_worker,
            scopes,
            selector: &state.selector,
            wants_all: handle.has_recorder(),
        });
        let source = Source {
            device: &self.for_worker,
            conditions: Conditions {
                uncertainty_ns: state.clock.uncertainty_ns(),
                memory: state.memory,
            },
            settings: state.selector.settings,
        };
        // Writing can wait for a trace file, and the program's threads take this lock too.
        drop(state);
        submitter.submit(handle, scopes, &source);
        lock(&self.state).submitter = submitter;
    }

    /// Notes in the summary of `parent` that work under it ran with no timestamps. The statistics count
    /// that in [`count_lost`](Self::count_lost).
    pub fn note_untimed(&self, handle: &Handle, parent: SpanContext, count: u64) {
        let extent = Extent::at(now_ns());
        let mut submission = Submission::new(parent, Arc::clone(&self.for_worker), extent);
        submission.summary.untimed_count = count;
        handle.submit(submission);
    }

    /// For a scope that is being opened under the current span, and has to run untimed.
    #[cold]
    #[cfg_attr(not(explicit_scopes), expect(dead_code))]
    pub fn refuse_scope(self: &Arc<Self>, why: Loss) {
        self.count_lost(1, why);
        if let Some((handle, parent)) = self.origin() {
            self.note_untimed(&handle, parent, 1);
        }
    }

    /// For scopes that will never reach [`export`](Self::export). It leaves their summaries alone.
    pub fn count_lost(&self, scopes: u64, why: Loss) {
        if scopes != 0 && !self.fork_count.is_inherited() {
            lock(&self.state).selector.count_lost(scopes);
            self.report_lost(scopes, why);
            let latest = lock(&self.pipelines).latest.clone();
            if let Some(handle) = latest {
                loss::note_in_files(&handle, why, scopes);
            }
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.fork_count.is_inherited() {
            self.leave_metrics();
        }
    }
}
