//! What one device's wrappers share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::facts::Facts;
use super::names::Names;
use super::queries::{Block, PublicForm, QueryPool, Site};
use super::readback::{Delivery, Readback, ReadbackPool, Written};
use super::vulkan::Vulkan;
use super::wgpu::custom::*;
use super::wgpu::{self, BufferUsages, ErrorFilter, Features};
use crate::frontend::rendering::FirstRenderPass;
use crate::gpu::completions::Completions;
use crate::gpu::config::Settings;
use crate::gpu::sharing::KernelTimes;
use crate::gpu::{self, CollectorGuard, DeviceInfo, DeviceUuid, Loss, loss};
use crate::pipeline::Handle;
use crate::sys::sync::lock;

const MAX_BUFFERS: usize = 1 << 20;
const NO_MEMORY: Loss = "the device had no memory for their timestamps";

pub(super) type Collector = gpu::Collector<Timer>;

pub(super) type SubmitOutput = versioned! { 30 => { u64 } 31 => { Option<u64> } };

/// The index of a submission. wgpu 30 gives one even to a submission that it refuses.
pub(super) fn index_of(output: SubmitOutput) -> Option<u64> {
    versioned! { 30 => { Some(output) } 31 => { output } }
}

/// How timestamps get back to the host.
#[derive(Debug)]
pub(super) enum Route {
    /// The command buffer copies them to memory that the host watches. It needs no poll.
    Marker(Vulkan),
    /// The command buffer copies them, and the program's next poll or submit maps the copy.
    Mapping,
    /// As `Mapping`, but a later submission copies them. On Metal, a resolve gives the ticks of the
    /// use before unless their command buffer has completed.
    AfterCompletion,
}

/// A real device, before it is wrapped.
pub(super) struct Opened {
    pub device: DispatchDevice,
    pub queue: Arc<DispatchQueue>,
    /// The features that tenzr asked for and the program did not.
    pub added: Features,
    pub route: Route,
}

impl Opened {
    pub fn new(
        instance: &DispatchInstance,
        device: DispatchDevice,
        queue: DispatchQueue,
        added: Features,
    ) -> Self {
        let route = match Vulkan::new(instance, &device, queue.get_timestamp_period().into()) {
            Some(vulkan) => Route::Marker(vulkan),
            None if device.adapter_info().backend == wgpu::Backend::Metal => Route::AfterCompletion,
            None => Route::Mapping,
        };
        Self {
            device,
            queue: Arc::new(queue),
            added,
            route,
        }
    }
}

/// Counts the calls of one kind.
#[derive(Debug, Default)]
pub(super) struct Calls {
    begun: AtomicU32,
    under_way: AtomicU32,
}

impl Calls {
    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        self.begun.fetch_add(1, Relaxed);
        self.under_way.fetch_add(1, SeqCst);
        scopeguard::defer!(self.under_way.fetch_sub(1, SeqCst););
        call()
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.load(SeqCst) != 0
    }

    pub fn begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }
}

#[derive(Debug)]
pub(crate) struct Timer {
    pub(super) device: DispatchDevice,
    pub(super) route: Route,
    pub(super) period_ns: f64,
    pub(super) queries: QueryPool,
    pub(super) readbacks: ReadbackPool,
    pub(super) completions: Arc<Completions>,
    pub(super) names: Names,
    pub(super) first_render_pass: Arc<FirstRenderPass>,
    /// Whether each query set is one of a `GpuTracer`.
    pub(super) tracer_sets: Facts<bool>,
    this: OnceLock<Weak<Collector>>,
    /// Weak, because the program's drop of its queue waits for the device and runs its callbacks.
    pub(super) queue: Weak<DispatchQueue>,
    pub(super) is_gl: bool,
    features: Features,
    settings: Settings,
    kernel_times: OnceLock<Arc<KernelTimes>>,
    added: Features,
    /// The size and usage of each buffer. wgpu 31 can be asked for those.
    buffers: versioned! { 30 => { Facts<(u64, BufferUsages)> } 31 => { () } },
    /// For `Route::AfterCompletion`: what is still to be resolved.
    pub(super) unresolved: Mutex<Vec<(Delivery, Vec<Written>)>>,
    latest_submission: AtomicU64,
    /// `Surface::configure`, which fails if anything is submitted meanwhile.
    pub(super) configuring: Calls,
    /// The program's polls and submits. On GL they hold the lock that a poll would wait for.
    pub(super) in_driver: Calls,
    /// A `GpuTracer` times work on this device too.
    pub(super) shared: AtomicBool,
    lost: AtomicBool,
    /// The program has called `destroy`. It is locked while a mapping is read.
    destroyed: Mutex<bool>,
    queue_dropped: AtomicBool,
}

impl Timer {
    pub(super) fn start(
        opened: Opened,
        settings: Settings,
        public_form: PublicForm,
    ) -> CollectorGuard<Self> {
        let adapter = opened.device.adapter_info();
        let is_metal = adapter.backend == wgpu::Backend::Metal;
        let timer = Self {
            route: opened.route,
            period_ns: opened.queue.get_timestamp_period().into(),
            queries: QueryPool::new(settings.max_query_sets, is_metal, public_form),
            readbacks: ReadbackPool::default(),
            completions: Arc::default(),
            names: Names::new(),
            first_render_pass: FirstRenderPass::new(&adapter.driver, &adapter.driver_info).into(),
            tracer_sets: Facts::new(MAX_BUFFERS),
            this: OnceLock::new(),
            queue: Arc::downgrade(&opened.queue),
            is_gl: adapter.backend == wgpu::Backend::Gl,
            features: opened.device.features(),
            settings,
            kernel_times: OnceLock::new(),
            added: opened.added,
            buffers: versioned! { 30 => { Facts::new(MAX_BUFFERS) } 31 => { () } },
            unresolved: Mutex::default(),
            latest_submission: AtomicU64::new(0),
            configuring: Calls::default(),
            in_driver: Calls::default(),
            shared: AtomicBool::new(false),
            lost: AtomicBool::new(false),
            destroyed: Mutex::new(false),
            queue_dropped: AtomicBool::new(false),
            device: opened.device,
        };
        let info = DeviceInfo::of_wgpu(adapter.backend.to_str(), adapter.name, timer.uuid());
        let collector = CollectorGuard::new(timer, info, settings);
        collector.this.get_or_init(|| Arc::downgrade(&collector));
        if let Route::Marker(vulkan) = &collector.route {
            if let Some(bits) = vulkan.valid_bits() {
                collector.engine.set_valid_bits(bits);
            }
            collector.engine.calibrate_if_due(|| vulkan.read_clock());
        }
        collector
    }

    pub(super) fn collector(&self) -> Option<Arc<Collector>> {
        self.this.get()?.upgrade()
    }

    pub(super) fn uuid(&self) -> Option<DeviceUuid> {
        match &self.route {
            Route::Marker(vulkan) => vulkan.uuid(),
            Route::Mapping | Route::AfterCompletion => None,
        }
    }

    pub(super) fn can_time(&self, site: Site) -> bool {
        self.features.contains(site.feature())
            && !(self.settings.passes_only && site == Site::InsidePass)
    }

    /// How long this device's kernels take, unless each is to have timestamps of its own.
    pub(super) fn kernel_times(&self, handle: &Handle) -> Option<Arc<KernelTimes>> {
        let is_sharing =
            self.can_time(Site::InsidePass) && !self.settings.trace_all && !handle.has_recorder();
        let new = || {
            Arc::new(KernelTimes::new(
                self.settings.threshold_us.saturating_mul(1_000),
            ))
        };
        is_sharing.then(|| Arc::clone(self.kernel_times.get_or_init(new)))
    }

    pub(super) fn skips_empty_passes(&self) -> bool {
        matches!(self.route, Route::AfterCompletion)
    }

    /// An engine may choose its code by the device's features, so it sees those that it asked for.
    pub(super) fn hidden_features(&self) -> Features {
        if self.is_shared() {
            Features::empty()
        } else {
            self.added
        }
    }

    pub(super) fn is_tracers(&self, set: &impl std::hash::Hash) -> bool {
        self.is_shared() && self.tracer_sets.get(set) == Some(true)
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared.load(Relaxed)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    pub(super) fn note_buffer(&self, buffer: &DispatchBuffer, desc: &wgpu::BufferDescriptor<'_>) {
        versioned! {
            30 => { self.buffers.set(buffer, (desc.size, desc.usage)); }
            31 => { let _ = (self.buffers, buffer, desc); }
        }
    }

    pub(super) fn size_and_usage(&self, buffer: &DispatchBuffer) -> (u64, BufferUsages) {
        versioned! {
            30 => { self.buffers.get(buffer).unwrap_or((0, BufferUsages::empty())) }
            31 => { (buffer.size(), buffer.usage()) }
        }
    }

    pub(super) fn latest_submission(&self) -> u64 {
        self.latest_submission.load(SeqCst)
    }

    /// A callback for when all that has been submitted so far is done.
    pub(super) fn completion_callback(&self) -> impl FnOnce() + Send + use<> {
        let (completions, latest) = (Arc::clone(&self.completions), self.latest_submission());
        move || completions.note(latest)
    }

    pub(super) fn note_queue_dropped(&self) {
        self.queue_dropped.store(true, SeqCst);
    }

    pub(super) fn is_over(&self, submission: u64) -> bool {
        self.queue_dropped.load(SeqCst) || self.completions.time_of(submission).is_some()
    }

    /// Destroying a device ends its mappings, so it waits for `read`.
    pub(super) fn unless_destroyed<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let destroyed = lock(&self.destroyed);
        (!*destroyed).then(read)
    }

    /// Makes resources of tenzr's own. An invalid one would spoil the program's command buffer.
    fn make<T>(&self, make: impl FnOnce(&DispatchDevice) -> T) -> Result<T, Loss> {
        let filters = [
            ErrorFilter::Validation,
            ErrorFilter::OutOfMemory,
            ErrorFilter::Internal,
        ];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let made = gpu::own_queries::make(|| make(&self.device));
        // A lost device raises no error, but its new buffers cannot be mapped.
        let mapped_buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("tenzr"),
            size: wgpu::MAP_ALIGNMENT,
            usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            mapped_at_creation: true,
        });
        let is_alive = mapped_buffer
            .get_mapped_range(0..wgpu::MAP_ALIGNMENT)
            .is_ok();
        let pop = |scope| pollster::block_on(self.device.pop_error_scope(scope));
        if scopes.into_iter().rev().filter_map(pop).count() != 0 {
            return Err(NO_MEMORY);
        }
        if !is_alive {
            self.lost.store(true, Relaxed);
            return Err(loss::DEVICE_LOST);
        }
        Ok(made)
    }

    pub(super) fn take_readback(&self, ticks: usize) -> Result<Readback, Loss> {
        if self.is_lost() {
            return Err(loss::DEVICE_LOST);
        }
        let readback = match self.readbacks.take(ticks) {
            Some(readback) => readback,
            None => self.make(|device| Readback::new(device, ticks))?,
        };
        match &self.route {
            Route::Marker(vulkan) if !readback.set_marker(vulkan) => Err(loss::DEVICE_LOST),
            _ => Ok(readback),
        }
    }
}

impl Collector {
    pub(super) fn note_submission(&self, index: u64) {
        self.latest_submission.fetch_max(index, SeqCst);
    }

    pub(super) fn before_destroy(&self) {
        if !self.is_inherited() {
            self.try_collect();
            self.lost.store(true, Relaxed);
            *lock(&self.destroyed) = true;
        }
    }

    pub(super) fn take_block(&self) -> Result<Block, Loss> {
        if self.is_lost() {
            return Err(loss::DEVICE_LOST);
        }
        if let Some(block) = self.queries.take() {
            return Ok(block);
        }
        if self.queries.reserve_set() {
            let set = self.make(|device| self.queries.make_set(device))?;
            return Ok(self.queries.add(set));
        }
        self.try_collect();
        self.queries.take().ok_or(loss::NO_QUERY_SET)
    }

    pub(super) fn explain_untimed(&self, site: Site) {
        self.engine.say_once("untimed", || {
            let device = self.engine.device_name();
            if self.can_time(Site::PassBoundary) && site == Site::Encoder {
                format!(
                    "copies on {device}, and passes that have the program's own timestamps, leave \
                 no span, because it lacks wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS"
                )
            } else {
                format!(
                    "GPU work on {device} cannot be timed, because it lacks \
                 wgpu::Features::TIMESTAMP_QUERY; another backend or driver may have it"
                )
            }
        });
    }

    /// Brings the clock and the memory figures up to date.
    pub(super) fn before_placing(&self) {
        if let Route::Marker(vulkan) = &self.route {
            self.engine.calibrate_if_due(|| vulkan.read_clock());
        }
        self.engine.read_memory_if_due(|| {
            let report = self.device.generate_allocator_report()?;
            Some((report.total_allocated_bytes, report.total_reserved_bytes))
        });
    }
}
