//! The command encoder, which writes the timestamps that its recording asks for.

use std::sync::Arc;

use super::names::named;
use super::pass::ComputePass;
use super::queries::Site;
use super::queue::CommandBuffer;
use super::recording::Recording;
use super::render::{self, RenderPass};
use super::timer::Collector;
use super::waits::Call;
use super::wgpu::custom::*;
use super::wgpu::{self, BufferAddress, BufferUsages, Extent3d, wgt};
use crate::gpu::{Direction, Work};
use crate::sys::sync::QuickLock;

#[derive(Debug)]
pub(super) struct Encoder {
    real: DispatchCommandEncoder,
    /// Shared with the open compute pass, which may outlive the encoder.
    recording: Arc<QuickLock<Recording>>,
    /// Where the program last resolved queries to.
    resolved: QuickLock<Option<DispatchBuffer>>,
}

impl Encoder {
    pub fn new(
        real: DispatchCommandEncoder,
        collector: &Arc<Collector>,
        label: Option<&str>,
    ) -> Self {
        let mut recording = Recording::new(Arc::clone(collector), named(label));
        // An encoder of a `GpuTracer`'s own, such as a probe of the clock.
        if collector.is_shared() && label.is_some_and(|label| label.starts_with("tenzr ")) {
            recording.mute();
        }
        Self {
            real,
            recording: Arc::new(QuickLock::new(recording)),
            resolved: QuickLock::default(),
        }
    }

    /// Tells the recording of the next command, and writes the timestamps that must come before that.
    #[inline]
    fn before_command<T>(&self, tell: impl FnOnce(&mut Recording) -> T) -> T {
        let mut recording = self.recording.lock();
        let (output, due) = (tell(&mut recording), recording.take_due());
        drop(recording);
        for query in due {
            self.real.write_timestamp(&query.set.real, query.index);
        }
        output
    }

    fn before_untimed_command(&self) {
        self.before_command(Recording::end_chain);
    }

    /// Returns whether the next command is timed.
    fn time(&self, label: &str, work: impl FnOnce(&Collector) -> Work) -> bool {
        self.before_command(|recording| recording.add_command(label, work))
    }

    /// Begins the real pass, and returns whether it is timed.
    fn begin_real_render_pass(
        &self,
        desc: &wgpu::RenderPassDescriptor<'_>,
    ) -> (DispatchRenderPass, bool) {
        let label = named(desc.label).unwrap_or(render::UNLABELLED);
        self.recording.lock().collector.first_render_pass.note();
        let work = || Work {
            is_render_pass: true,
            ..Work::default()
        };
        if let Some(writes) = &desc.timestamp_writes {
            let is_tracers = self.recording.lock().collector.is_tracers(writes.query_set);
            if is_tracers {
                self.before_untimed_command();
            }
            let is_timed = !is_tracers && self.time(label, |_| work());
            return (self.real.begin_render_pass(desc), is_timed);
        }
        let pair = self.before_command(|recording| recording.begin_render_pass(label, work()));
        let real = self.real.begin_render_pass(&wgpu::RenderPassDescriptor {
            timestamp_writes: pair.as_ref().map(|pair| wgpu::RenderPassTimestampWrites {
                query_set: &pair.start.set.public,
                beginning_of_pass_write_index: Some(pair.start.index),
                end_of_pass_write_index: Some(pair.end.index),
            }),
            ..desc.clone()
        });
        (real, pair.is_some())
    }

    fn copies_tracer_results(&self, source: &DispatchBuffer) -> bool {
        self.resolved.lock().as_ref() == Some(source)
    }
}

fn direction(source: BufferUsages, destination: BufferUsages) -> Direction {
    let from_host = source.contains(BufferUsages::MAP_WRITE);
    Direction::of_copy(from_host, destination.contains(BufferUsages::MAP_READ))
}

fn texture_copy(
    direction: Direction,
    texture: wgpu::TexelCopyTextureInfo<'_>,
    size: Extent3d,
) -> Work {
    let format = texture.texture.format();
    let (block_width, block_height) = format.block_dimensions();
    // A format with no defined layout is counted as wgpu estimates it.
    let block_bytes = format.block_copy_size(Some(texture.aspect)).map_or_else(
        || format.theoretical_memory_footprint(Extent3d::default()),
        u64::from,
    );
    let blocks = [
        size.width.div_ceil(block_width),
        size.height.div_ceil(block_height),
        size.depth_or_array_layers,
    ];
    let bytes = (blocks.map(u64::from).into_iter()).fold(block_bytes, u64::saturating_mul);
    Work::transfer(direction, bytes)
}

impl CommandEncoderInterface for Encoder {
    fn begin_compute_pass(&self, desc: &wgpu::ComputePassDescriptor<'_>) -> DispatchComputePass {
        let (pair, is_muted) = self.before_command(|recording| {
            let writes = desc.timestamp_writes.as_ref();
            let is_muted = writes.is_some_and(|it| recording.collector.is_tracers(it.query_set));
            if is_muted {
                recording.mute();
            }
            let site = writes.map_or(Site::PassBoundary, |_| Site::Encoder);
            (
                recording.begin_compute_pass(site, named(desc.label)),
                is_muted,
            )
        });
        let mut desc = desc.clone();
        if let Some(pair) = &pair {
            desc.timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                query_set: &pair.start.set.public,
                beginning_of_pass_write_index: Some(pair.start.index),
                end_of_pass_write_index: Some(pair.end.index),
            });
        }
        let recording = Arc::clone(&self.recording);
        // A pass is large. One call, straight into its place, spares it several copies.
        DispatchComputePass::custom(ComputePass::new(
            self.real.begin_compute_pass(&desc),
            recording,
            is_muted,
        ))
    }

    fn begin_render_pass(&self, desc: &wgpu::RenderPassDescriptor<'_>) -> DispatchRenderPass {
        let (real, is_timed) = self.begin_real_render_pass(desc);
        if !is_timed || named(desc.label).is_some() {
            return real;
        }
        let Some(scope) = self.recording.lock().last_scope() else {
            return real;
        };
        DispatchRenderPass::custom(RenderPass::new(real, desc, &self.recording, scope))
    }

    fn copy_buffer_to_buffer(
        &self,
        source: &DispatchBuffer,
        source_offset: BufferAddress,
        destination: &DispatchBuffer,
        destination_offset: BufferAddress,
        size: Option<BufferAddress>,
    ) {
        if self.copies_tracer_results(source) {
            self.before_untimed_command();
        } else {
            self.time("copy_buffer_to_buffer", |collector| {
                let (source_size, source_usage) = collector.size_and_usage(source);
                let (_, destination_usage) = collector.size_and_usage(destination);
                let bytes = size.unwrap_or(source_size.saturating_sub(source_offset));
                Work::transfer(direction(source_usage, destination_usage), bytes)
            });
        }
        (self.real).copy_buffer_to_buffer(
            source,
            source_offset,
            destination,
            destination_offset,
            size,
        );
    }

    fn copy_buffer_to_texture(
        &self,
        source: wgpu::TexelCopyBufferInfo<'_>,
        destination: wgpu::TexelCopyTextureInfo<'_>,
        size: Extent3d,
    ) {
        self.time("copy_buffer_to_texture", |_| {
            let direction = direction(source.buffer.usage(), BufferUsages::empty());
            texture_copy(direction, destination, size)
        });
        self.real.copy_buffer_to_texture(source, destination, size);
    }

    fn copy_texture_to_buffer(
        &self,
        source: wgpu::TexelCopyTextureInfo<'_>,
        destination: wgpu::TexelCopyBufferInfo<'_>,
        size: Extent3d,
    ) {
        self.time("copy_texture_to_buffer", |_| {
            let direction = direction(BufferUsages::empty(), destination.buffer.usage());
            texture_copy(direction, source, size)
        });
        self.real.copy_texture_to_buffer(source, destination, size);
    }

    fn copy_texture_to_texture(
        &self,
        source: wgpu::TexelCopyTextureInfo<'_>,
        destination: wgpu::TexelCopyTextureInfo<'_>,
        size: Extent3d,
    ) {
        self.time("copy_texture_to_texture", |_| {
            texture_copy(Direction::GpuToGpu, source, size)
        });
        self.real.copy_texture_to_texture(source, destination, size);
    }

    fn build_acceleration_structures<'a>(
        &self,
        blas: &mut dyn Iterator<Item = &'a wgpu::BlasBuildEntry<'a>>,
        tlas: &mut dyn Iterator<Item = &'a wgpu::Tlas>,
    ) {
        self.time("build_acceleration_structures", |_| Work::default());
        self.real.build_acceleration_structures(blas, tlas);
    }

    fn finish(&mut self) -> DispatchCommandBuffer {
        self.before_untimed_command();
        let mut recording = self.recording.lock();
        let (batch, collector) = (recording.finish(), Arc::clone(&recording.collector));
        drop(recording);
        let finished = batch.and_then(|batch| batch.finish(&mut self.real));
        let real = collector.watch(Call::Other("finish"), || self.real.finish());
        match finished {
            Some(finished) => DispatchCommandBuffer::custom(CommandBuffer::new(real, finished)),
            None => real,
        }
    }

    fn clear_texture(&self, texture: &DispatchTexture, range: &wgpu::ImageSubresourceRange) {
        self.before_untimed_command();
        self.real.clear_texture(texture, range);
    }

    fn clear_buffer(
        &self,
        buffer: &DispatchBuffer,
        offset: BufferAddress,
        size: Option<BufferAddress>,
    ) {
        self.before_untimed_command();
        self.real.clear_buffer(buffer, offset, size);
    }

    fn push_debug_group(&self, label: &str) {
        self.recording.lock().push_group(label);
        self.real.push_debug_group(label);
    }

    fn pop_debug_group(&self) {
        self.recording.lock().pop_group();
        self.real.pop_debug_group();
    }

    fn write_timestamp(&self, set: &DispatchQuerySet, query: u32) {
        self.before_untimed_command();
        self.recording.lock().saw_timestamp(set, query);
        self.real.write_timestamp(set, query);
    }

    fn resolve_query_set(
        &self,
        set: &DispatchQuerySet,
        first: u32,
        count: u32,
        destination: &DispatchBuffer,
        offset: BufferAddress,
    ) {
        self.before_untimed_command();
        let is_tracers = self.recording.lock().collector.is_tracers(set);
        let _earlier = is_tracers.then(|| self.resolved.lock().replace(destination.clone()));
        (self.real).resolve_query_set(set, first, count, destination, offset);
    }

    fn mark_acceleration_structures_built<'a>(
        &self,
        blas: &mut dyn Iterator<Item = &'a wgpu::Blas>,
        tlas: &mut dyn Iterator<Item = &'a wgpu::Tlas>,
    ) {
        self.real.mark_acceleration_structures_built(blas, tlas);
    }

    fn transition_resources<'a>(
        &mut self,
        buffers: &mut dyn Iterator<Item = wgt::BufferTransition<&'a DispatchBuffer>>,
        textures: &mut dyn Iterator<Item = wgt::TextureTransition<&'a DispatchTexture>>,
    ) {
        self.before_untimed_command();
        self.real.transition_resources(buffers, textures);
    }

    forward! { fn insert_debug_marker(&self, label: &str); }

    versioned! {
        30 => {}
        31 => {
            fn begin_ray_tracing_pass(
                &self,
                desc: &wgpu::RayTracingPassDescriptor<'_>,
            ) -> DispatchRayTracingPass {
                let label = named(desc.label).unwrap_or("ray tracing pass");
                self.time(label, |_| Work::default());
                self.real.begin_ray_tracing_pass(desc)
            }
        }
    }
}
