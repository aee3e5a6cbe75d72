//! The front end for services, and all that the two front ends share.

use std::sync::Arc;

use super::collector::{Collector, Readback};
use super::link::Link;
use super::{Encoder, Label, probe};
use crate::Result;
use crate::gpu::{CollectorGuard, DeviceInfo, GpuStats, GpuTracerConfig, SetLimit};
use crate::pipeline::Handle;
use crate::record::SpanContext;

/// Traces the GPU work of a concurrent service. It has no frames, and holds no lock while a request
/// encodes. Clones share one tracer.
///
/// A thread of its own collects the results, so they arrive even if the program goes idle.
/// Dropping the last clone waits up to five seconds for work that has been submitted.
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
    has_timestamps: bool,
}

impl GpuTracer {
    /// Makes a tracer for a device that was requested with [`timing_features`](super::timing_features).
    /// On one without them, it says so once and traces only what the host can time.
    ///
    /// It takes up to 100 ms to calibrate the device's clock, and usually far less.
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
        let adapter = device.adapter_info();
        let is_metal = adapter.backend == wgpu::Backend::Metal;
        let limit = SetLimit::new(settings.max_query_sets, is_metal);
        let info = DeviceInfo::of_wgpu(adapter.backend.to_str(), adapter.name);
        let link = Link::new(device, queue);
        let tracer = Self(Arc::new(Owner {
            collector: CollectorGuard::new(Readback::new(link, limit), info, settings),
            has_timestamps: device.features().contains(wgpu::Features::TIMESTAMP_QUERY),
        }));
        // Otherwise the first traced submit, if there is one, makes the first calibration.
        let samples = |it: Handle| !it.is_suspended() && it.settings().sampler.ratio > 0.0;
        if tracer.handle().is_some_and(samples) {
            probe::at_startup(tracer.collector());
        }
        Ok(tracer)
    }

    /// Creates a command encoder, which is also a scope. Its span is a child of the current
    /// `tracing` span. In an unsampled trace, neither it nor any scope in it issues a query.
    pub fn encoder(&self, label: impl Label) -> Encoder {
        let descriptor = wgpu::CommandEncoderDescriptor {
            label: Some(label.as_ref()),
        };
        let encoder = self
            .collector()
            .link
            .device
            .create_command_encoder(&descriptor);
        self.wrap_encoder(label, encoder)
    }

    /// As [`encoder`](Self::encoder), for one that was made elsewhere on the same device. The scope
    /// covers what is encoded from now on.
    pub fn wrap_encoder(&self, label: impl Label, encoder: wgpu::CommandEncoder) -> Encoder {
        Encoder::new(self, label, encoder)
    }

    /// Finishes the encoders and submits them in order, as `queue.submit` does. It does not wait.
    pub fn submit(&self, encoders: impl IntoIterator<Item = Encoder>) -> wgpu::SubmissionIndex {
        let mut traced = Vec::new();
        let close = |encoder: Encoder| {
            let (commands, recording) = encoder.close();
            traced.extend(recording);
            commands
        };
        let commands: Vec<_> = encoders.into_iter().map(close).collect();
        for (recording, _) in &mut traced {
            recording.stamp_unsubmitted(true);
        }
        let index = self.collector().link.queue.submit(commands);
        for (recording, tracer) in traced {
            tracer.collector().hand_in_submitted(recording);
            tracer.wake();
        }
        index
    }

    /// Waits for all that has been submitted, and hands its spans to the layer. The layer's own
    /// flush and shutdown do this too.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) if the device has not finished after five seconds. Its spans are still
    /// collected when it does.
    pub fn flush(&self) -> Result<()> {
        self.collector().flush()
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

    pub(super) fn wake(&self) {
        self.collector().wake();
    }

    pub(super) fn stand_by(&self) {
        self.collector().stand_by();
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
        self.collector().enlist();
        self.0.has_timestamps.then_some(handle)
    }

    #[inline]
    pub(super) fn origin(&self) -> Option<(Handle, SpanContext)> {
        let handle = self.handle()?;
        let context = self.collector().engine.sampled_parent(&handle)?;
        Some((handle, context))
    }
}
