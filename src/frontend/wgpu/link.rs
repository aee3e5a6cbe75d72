//! The device and queue, used so that nothing that goes wrong in tenzr's own calls reaches the
//! program.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use wgpu::{ErrorFilter, ErrorScopeGuard, MapMode};
use wgpu_profiler::GpuProfiler;

use crate::frontend::rendering::FirstRenderPass;
use crate::sys::sync::lock;

#[derive(Debug)]
pub(super) struct Link {
    pub device: wgpu::Device,
    pub api: wgpu::Backend,
    pub period_ns: f64,
    pub first_render_pass: Arc<FirstRenderPass>,
    /// `None` once the front end has been dropped.
    queue: Mutex<Option<wgpu::Queue>>,
    /// Stays mapped for life. wgpu unmaps it when the device is lost, which tells us so without
    /// taking the program's one device-lost callback.
    mapped_buffer: wgpu::Buffer,
    refusal_is_quiet: bool,
    lost: AtomicBool,
    gl_wait_buffer: OnceLock<wgpu::Buffer>,
}

impl Link {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let mapped_buffer = small_buffer(device, true);
        Self {
            device: device.clone(),
            api: device.adapter_info().backend,
            period_ns: queue.get_timestamp_period().into(),
            first_render_pass: first_render_pass(device),
            queue: Mutex::new(Some(queue.clone())),
            // A browser answers later, and its one thread cannot wait for that.
            refusal_is_quiet: !cfg!(browser) && refusal_is_quiet(device, &mapped_buffer),
            mapped_buffer,
            lost: AtomicBool::new(false),
            gl_wait_buffer: OnceLock::new(),
        }
    }

    pub fn is_metal(&self) -> bool {
        self.api == wgpu::Backend::Metal
    }

    pub fn times_only_passes(&self) -> bool {
        let in_encoders = wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS;
        self.is_metal() || !self.device.features().contains(in_encoders)
    }

    pub fn queue(&self) -> Option<wgpu::Queue> {
        lock(&self.queue).clone()
    }

    /// Leaves the queue to the program. Dropping it then waits for the device and delivers the
    /// last results, as it does without tenzr.
    pub fn release_queue(&self) {
        let queue = lock(&self.queue).take();
        drop(queue);
    }

    /// An encoder for tenzr's own commands. A traced instance knows it by its label.
    pub fn encoder(&self) -> wgpu::CommandEncoder {
        let label = Some("tenzr timestamps");
        (self.device).create_command_encoder(&wgpu::CommandEncoderDescriptor { label })
    }

    /// A buffer that wgpu refuses to map, at once and with no error. Asking to map it on submit
    /// therefore gives a callback at the moment of the submit, which wgpu has no other hook for.
    pub fn unmappable(&self) -> Option<&wgpu::Buffer> {
        self.refusal_is_quiet.then_some(&self.mapped_buffer)
    }

    /// Runs calls on tenzr's own resources. Their errors stay out of the program's error handler,
    /// and their panics out of its threads: both wgpu and wgpu-profiler panic on a lost device.
    pub fn contain<T>(&self, calls: impl FnOnce() -> T) -> Option<T> {
        let _errors = catch_errors(&self.device);
        catch_unwind(AssertUnwindSafe(calls)).ok()
    }

    /// Lets wgpu run the callbacks that are due, without waiting. True if the queue is empty.
    /// The panic of one of the program's callbacks goes on to the caller.
    pub fn poll(&self) -> bool {
        if self.known_lost() {
            return false;
        }
        // No error scope here: the program's own callbacks run too, and their errors are its own.
        let poll = || self.device.poll(wgpu::PollType::Poll);
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(status) => status.is_ok_and(|status| status.is_queue_empty()),
            Err(panic) if self.check_alive() => resume_unwind(panic),
            Err(_) => false,
        }
    }

    /// Waits until no submit is under way, and returns false if that took long.
    ///
    /// A GL submit can hold the context for as long as the work takes, and wgpu panics after six
    /// seconds of waiting for it. A request to map waits for the submit with no such limit.
    pub fn wait_for_gl_submit(&self) -> bool {
        const LONG: Duration = Duration::from_millis(20);
        let Some(gl_wait_buffer) = self.gl_wait_buffer.get() else {
            return true;
        };
        let started = Instant::now();
        self.contain(|| {
            let refused = Arc::new(AtomicBool::new(false));
            let answer = Arc::clone(&refused);
            gl_wait_buffer.map_async(MapMode::Write, .., move |result| {
                answer.store(result.is_err(), Ordering::Relaxed);
            });
            if !refused.load(Ordering::Relaxed) {
                gl_wait_buffer.unmap();
            }
        });
        started.elapsed() < LONG
    }

    /// Makes what [`wait_for_gl_submit`](Self::wait_for_gl_submit) needs, on a thread of the program's.
    pub fn prepare_for_background(&self) {
        if self.api == wgpu::Backend::Gl {
            self.gl_wait_buffer
                .get_or_init(|| small_buffer(&self.device, false));
        }
    }

    pub fn lacks_features(&self) -> bool {
        !self
            .device
            .features()
            .contains(GpuProfiler::ALL_WGPU_TIMER_FEATURES)
    }

    pub fn describe_missing_features(&self) -> String {
        let missing = GpuProfiler::ALL_WGPU_TIMER_FEATURES - self.device.features();
        let names: Vec<_> = missing.iter_names().map(|(name, _)| name).collect();
        format!(
            "some GPU scopes cannot be timed, because the device lacks {}; each takes the extent \
             of the passes in it, or leaves no span",
            names.join(" and ")
        )
    }

    pub fn known_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    /// Whether mapped buffers can still be read.
    pub fn check_readable(&self) -> bool {
        self.check(&self.mapped_buffer)
    }

    /// Whether new resources can still be made. It costs a buffer, but notices a loss sooner.
    pub fn check_alive(&self) -> bool {
        !self.known_lost() && self.check(&small_buffer(&self.device, true))
    }

    fn check(&self, mapped: &wgpu::Buffer) -> bool {
        if mapped.get_mapped_range(..).is_err() {
            self.lost.store(true, Ordering::Relaxed);
        }
        !self.known_lost()
    }
}

fn first_render_pass(device: &wgpu::Device) -> Arc<FirstRenderPass> {
    #[cfg(all(feature = "wgpu-30-auto", not(browser)))]
    if let Some(shared) = super::auto::first_render_pass(device) {
        return shared;
    }
    let adapter = device.adapter_info();
    Arc::new(FirstRenderPass::new(&adapter.driver, &adapter.driver_info))
}

/// This is a fact about wgpu, so one yes holds for every device.
fn refusal_is_quiet(device: &wgpu::Device, mapped: &wgpu::Buffer) -> bool {
    static IS_QUIET: AtomicBool = AtomicBool::new(false);
    if IS_QUIET.load(Ordering::Relaxed) {
        return true;
    }
    let refused = Arc::new(AtomicBool::new(false));
    let errors = device.push_error_scope(ErrorFilter::Validation);
    mapped.map_async(MapMode::Write, .., {
        let refused = Arc::clone(&refused);
        move |_| refused.store(true, Ordering::Relaxed)
    });
    let is_quiet = pollster::block_on(errors.pop()).is_none() && refused.load(Ordering::Relaxed);
    IS_QUIET.fetch_or(is_quiet, Ordering::Relaxed);
    is_quiet
}

/// Error scopes for tenzr's own calls, in the order in which they have to be dropped.
///
/// A device keeps an entry for ever for each thread that has used one. So once many threads have
/// come by, a new thread gets scopes only when it has proved to be long-lived. The errors that they
/// catch come from a device that is out of memory, which the program is about to hear of anyway.
fn catch_errors(device: &wgpu::Device) -> Option<[ErrorScopeGuard; 2]> {
    const FIRST_THREADS: u32 = 256;
    const LONG_LIVED_CALLS: u32 = 256;
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });

    let one_more = |threads| (threads < FIRST_THREADS).then_some(threads + 1);
    let is_early = || THREADS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
    CALLS.set(match CALLS.get() {
        0 if is_early().is_ok() => LONG_LIVED_CALLS,
        calls => calls.saturating_add(1),
    });
    (CALLS.get() >= LONG_LIVED_CALLS).then(|| {
        let outer = device.push_error_scope(ErrorFilter::Validation);
        [device.push_error_scope(ErrorFilter::OutOfMemory), outer]
    })
}

fn small_buffer(device: &wgpu::Device, mapped_at_creation: bool) -> wgpu::Buffer {
    let _errors = catch_errors(device);
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("tenzr"),
        size: wgpu::MAP_ALIGNMENT,
        usage: wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC,
        mapped_at_creation,
    })
}
