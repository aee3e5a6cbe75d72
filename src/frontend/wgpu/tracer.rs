//! The front end for services, and all that the two front ends share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::collector::{Collector, Readback};
use super::link::Link;
use super::probe;
use crate::Result;
use crate::frontend::query_sets::SetLimit;
use crate::gpu::config::GpuTracerConfig;
use crate::gpu::{CollectorGuard, DeviceInfo, DeviceUuid, GpuStats};
use crate::pipeline::Handle;
use crate::record::SpanContext;

/// Traces the GPU work of a concurrent service. It has no frames, and holds no lock while a request
/// encodes. Clones share one tracer.
///
/// A thread of its own collects the results that the program's polls and submits deliver. It never
/// polls, because that would run the program's callbacks, so the last results of an idle program wait for
/// its next poll, a [flush](Self::flush) or the exit. Dropping the last clone neither polls nor waits:
/// work that has been submitted is collected for a minute more.
///
/// ```no_run
/// # use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig, wgpu};
/// # fn run(device: wgpu::Device, queue: wgpu::Queue, matmul: wgpu::ComputePipeline) -> tenzr::Result<()> {
/// let gpu = GpuTracer::new(&device, &queue, GpuTracerConfig::default())?;
///
/// let _request = tracing::info_span!("request").entered();
/// let mut encoder = gpu.encoder("infer");
/// {
///     let mut pass = encoder.scoped_compute_pass("matmul");
///     pass.set_pipeline(&matmul);
///     pass.dispatch_workgroups(32, 8, 1);
/// }
/// let submission = gpu.submit([encoder]);
/// gpu.wait("infer", submission)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GpuTracer(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    collector: CollectorGuard<Readback>,
    queue: wgpu::Queue,
    has_timestamps: bool,
}

impl GpuTracer {
    /// Makes a tracer for a device that was requested with [`timing_features`](super::timing_features).
    /// On one without them, it says so once and traces only what the host can time.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) if a `TENZR_GPU_*` variable has a value that cannot be used.
    pub fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        config: GpuTracerConfig,
    ) -> Result<Self> {
        let settings = config.check()?;
        // Until this call, a traced device hides the timestamp features that it added.
        #[cfg(all(feature = "wgpu-30-auto", not(browser)))]
        super::auto::share_with_tracer(device);
        let adapter = device.adapter_info();
        let is_metal = adapter.backend == wgpu::Backend::Metal;
        let limit = SetLimit::new(settings.max_query_sets, is_metal);
        let info = DeviceInfo::of_wgpu(adapter.backend.to_str(), adapter.name, uuid(device));
        let link = Link::new(device, queue);
        let tracer = Self(Arc::new(Owner {
            collector: CollectorGuard::new(Readback::new(link, limit), info, settings),
            queue: queue.clone(),
            has_timestamps: device.features().contains(wgpu::Features::TIMESTAMP_QUERY),
        }));
        if tracer.is_sampling() {
            let collector = tracer.collector();
            collector.probes.pipeline(&collector.link);
        }
        Ok(tracer)
    }

    /// Waits for all that has been submitted, and hands its spans to the layer. The layer's own
    /// flush and shutdown do this too. It polls the device.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) if the device has not finished after five seconds. Its spans are still
    /// collected when it does.
    pub fn flush(&self) -> Result<()> {
        let collector = self.collector();
        collector.flush()?;
        if collector.engine.uncertainty_ns().is_none() && self.is_sampling() {
            let _ = catch_unwind(AssertUnwindSafe(|| probe::if_due(collector)));
            collector.flush()?;
        }
        Ok(())
    }

    /// The counts and the per-kernel statistics of all that has been collected.
    pub fn stats(&self) -> GpuStats {
        GpuStats {
            query_sets: self.collector().limit.live(),
            ..self.collector().engine.stats()
        }
    }

    /// Changes the threshold, for every scope that is collected from now on.
    pub fn set_threshold_us(&self, threshold_us: u64) {
        self.collector().engine.set_threshold_us(threshold_us);
    }

    /// Turns timing on or off, for root scopes that are opened from now on. While it is off no
    /// query is issued, and results that were pending still arrive.
    pub fn set_capture(&self, capture: bool) {
        self.collector().engine.set_capture(capture);
    }

    #[inline]
    pub(super) fn collector(&self) -> &Arc<Collector> {
        &self.0.collector
    }

    pub(super) fn queue(&self) -> &wgpu::Queue {
        &self.0.queue
    }

    /// Whether there is a layer that may want this device's spans.
    pub(super) fn is_sampling(&self) -> bool {
        let samples =
            |handle: Handle| !handle.is_suspended() && handle.settings().sampler.ratio > 0.0;
        self.handle().is_some_and(samples)
    }

    /// The pipeline, if there is one and the device can time anything for it.
    #[inline]
    pub(super) fn handle(&self) -> Option<Handle> {
        let engine = &self.collector().engine;
        let handle = engine.handle()?;
        if !self.0.has_timestamps && !handle.is_suspended() {
            engine.say_once("no timestamps", || {
                "GPU kernels cannot be timed, because the device lacks \
                 wgpu::Features::TIMESTAMP_QUERY; request it with tenzr::wgpu_30::timing_features"
                    .into()
            });
        }
        self.0.has_timestamps.then_some(handle)
    }

    #[inline]
    pub(super) fn origin(&self) -> Option<(Handle, SpanContext)> {
        let handle = self.handle()?;
        let context = self.collector().engine.sampled_parent(&handle)?;
        Some((handle, context))
    }
}

/// Of wgpu's backends, only Vulkan gives one.
#[allow(unused_variables, reason = "wgpu has no Vulkan on some platforms")]
fn uuid(device: &wgpu::Device) -> Option<DeviceUuid> {
    #[cfg(all(feature = "wgpu-30-auto", not(browser)))]
    if let Some(uuid) = super::auto::traced_uuid(device) {
        return Some(uuid);
    }
    #[cfg(any(
        windows,
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd"
    ))]
    // SAFETY: the device is only asked questions.
    if let Some(raw) = unsafe { device.as_hal::<wgpu::hal::api::Vulkan>() } {
        let (shared, physical) = (raw.shared_instance(), raw.raw_physical_device());
        let (instance, version) = (shared.raw_instance(), shared.instance_api_version());
        // SAFETY: all three come from one living device.
        return unsafe { crate::frontend::physical_device::uuid(instance, version, physical) };
    }
    None
}
