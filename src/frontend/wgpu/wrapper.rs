//! The front end for render loops.

use std::ops::Deref;

use super::{GpuTracer, Profiler, probe};
use crate::Result;
use crate::gpu::config::GpuTracerConfig;

/// Traces a render loop through the wgpu-profiler calls that it already has.
///
/// [`export_frame`](Self::export_frame) collects the results. If the loop stands still for a
/// quarter of a second, a thread takes over, so that the last frames arrive too. It dereferences
/// to a [`GpuTracer`] for statistics, settings, uploads and readbacks, and is dropped as one is.
///
/// ```no_run
/// # use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracerConfig, wgpu};
/// # fn run(device: wgpu::Device, queue: wgpu::Queue) -> Result<(), Box<dyn std::error::Error>> {
/// let mut gpu = GpuProfilerWrapper::new(&device, &queue, GpuTracerConfig::default())?;
/// loop {
///     let _frame = tracing::info_span!("frame").entered();
///     let mut encoder = device.create_command_encoder(&Default::default());
///     {
///         let mut scope = gpu.profiler_mut().scope("post", &mut encoder);
///         let mut pass = scope.scoped_compute_pass("blur");
///         // Set a pipeline and dispatch.
///     }
///     gpu.profiler_mut().resolve_queries(&mut encoder);
///     queue.submit([encoder.finish()]);
///     gpu.profiler_mut().end_frame()?;
///     gpu.export_frame();
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct GpuProfilerWrapper(Profiler);

impl GpuProfilerWrapper {
    /// As [`GpuTracer::new`].
    pub fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        config: GpuTracerConfig,
    ) -> Result<Self> {
        Profiler::new(GpuTracer::new(device, queue, config)?).map(Self)
    }

    /// The profiler, to use as wgpu-profiler's `GpuProfiler`.
    #[inline]
    pub fn profiler_mut(&mut self) -> &mut Profiler {
        self.0.refresh();
        &mut self.0
    }

    /// Turns the frames that the GPU has finished into spans, without waiting for the others. Call
    /// it after `end_frame`, in every frame or every few. It polls the device, and now and then
    /// submits a little work of its own.
    pub fn export_frame(&mut self) {
        self.collector().stand_by();
        self.0.end_lent_frame();
        let collector = self.collector();
        if collector.outstanding() != 0 {
            collector.poll_and_collect_with(|| _ = collector.link.poll());
            probe::if_due(collector);
        }
    }
}

impl Deref for GpuProfilerWrapper {
    type Target = GpuTracer;

    fn deref(&self) -> &GpuTracer {
        &self.0.tracer
    }
}
