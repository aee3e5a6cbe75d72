//! A [`Machine`] as a custom backend of wgpu's. It has what the front ends call, and no more.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::clock;
use super::machine::{self, Command, Machine, Mapping, Memory, Queries, Slot};
use super::wgpu::{self, custom::*};

/// Methods that nothing here calls.
macro_rules! absent {
    ($([$($head:tt)*] ($($argument:ty),*) $(-> $output:ty)?;)*) => {
        $($($head)* (&self $(, _: $argument)*) $(-> $output)? { unreachable!() })*
    };
}

/// Methods that make no difference to time.
macro_rules! ignored {
    ($($name:ident($($argument:ty),*);)*) => { $(fn $name(&mut self $(, _: $argument)*) {})* };
}

pub fn open(machine: &Arc<Machine>) -> (wgpu::Device, wgpu::Queue) {
    (
        wgpu::Device::from_custom(Gpu(machine.clone())),
        wgpu::Queue::from_custom(Gpu(machine.clone())),
    )
}

/// Its kernels take a microsecond for each workgroup.
pub fn pipeline(device: &wgpu::Device, label: &str) -> wgpu::ComputePipeline {
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl("".into()),
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(label),
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    })
}

#[derive(Debug)]
pub struct Gpu(pub Arc<Machine>);

#[rustfmt::skip]
impl AdapterInterface for Gpu {
    fn request_device(&self, _: &wgpu::DeviceDescriptor<'_>) -> Pin<Box<dyn RequestDeviceFuture>> {
        let gpu = || Self(self.0.clone());
        Box::pin(std::future::ready(Ok((DispatchDevice::custom(gpu()), DispatchQueue::custom(gpu())))))
    }

    fn features(&self) -> wgpu::Features {
        self.0.platform.features
    }

    absent! {
        [fn is_surface_supported](&DispatchSurface) -> bool;
        [fn limits]() -> wgpu::Limits;
        [fn downlevel_capabilities]() -> wgpu::DownlevelCapabilities;
        [fn get_info]() -> wgpu::AdapterInfo;
        [fn get_texture_format_features](wgpu::TextureFormat) -> wgpu::TextureFormatFeatures;
        [fn get_presentation_timestamp]() -> wgpu::PresentationTimestamp;
        [fn cooperative_matrix_properties]() -> Vec<wgpu::wgt::CooperativeMatrixProperties>;
    }
}

#[rustfmt::skip]
impl DeviceInterface for Gpu {
    fn features(&self) -> wgpu::Features {
        self.0.platform.features
    }

    fn limits(&self) -> wgpu::Limits {
        wgpu::Limits::default()
    }

    fn adapter_info(&self) -> wgpu::AdapterInfo {
        let info = wgpu::AdapterInfo::new(wgpu::DeviceType::DiscreteGpu, self.0.platform.api);
        wgpu::AdapterInfo { name: "a model".into(), ..info }
    }

    fn create_shader_module(&self, _: wgpu::ShaderModuleDescriptor<'_>, _: wgpu::ShaderRuntimeChecks) -> DispatchShaderModule {
        DispatchShaderModule::custom(Shader)
    }

    fn create_compute_pipeline(&self, _: &wgpu::ComputePipelineDescriptor<'_>) -> DispatchComputePipeline {
        DispatchComputePipeline::custom(Shader)
    }

    fn create_buffer(&self, descriptor: &wgpu::BufferDescriptor<'_>) -> DispatchBuffer {
        let memory = Memory {
            bytes: vec![0; descriptor.size as usize],
            mapping: if descriptor.mapped_at_creation { Mapping::Mapped } else { Mapping::Unmapped },
            busy_until: clock::now(),
        };
        DispatchBuffer::custom(Buffer(self.0.clone(), Arc::new(Mutex::new(memory))))
    }

    fn create_query_set(&self, descriptor: &wgpu::QuerySetDescriptor<'_>) -> DispatchQuerySet {
        DispatchQuerySet::custom(QuerySet(Arc::new(Queries::new(descriptor.count))))
    }

    fn create_command_encoder(&self, _: &wgpu::CommandEncoderDescriptor<'_>) -> DispatchCommandEncoder {
        DispatchCommandEncoder::custom(Commands::default())
    }

    fn push_error_scope(&self, _: wgpu::ErrorFilter) -> u32 {
        0
    }

    fn pop_error_scope(&self, _: u32) -> Pin<Box<dyn PopErrorScopeFuture>> {
        Box::pin(std::future::ready(None))
    }

    fn poll(&self, poll: wgpu::wgt::PollType<u64>) -> Result<wgpu::PollStatus, wgpu::PollError> {
        if let wgpu::wgt::PollType::Wait { submission_index, .. } = poll {
            let of_index = |index| self.0.state().submissions[index as usize - 1];
            let end = submission_index.map_or_else(|| self.0.busy_until(), of_index);
            clock::sleep_until(end);
        } else {
            self.0.spin();
        }
        Ok(if self.0.poll() { wgpu::PollStatus::QueueEmpty } else { wgpu::PollStatus::Poll })
    }

    fn generate_allocator_report(&self) -> Option<wgpu::AllocatorReport> {
        None
    }

    absent! {
        [unsafe fn create_shader_module_passthrough](&wgpu::ShaderModuleDescriptorPassthrough<'_>) -> DispatchShaderModule;
        [fn create_bind_group_layout](&wgpu::BindGroupLayoutDescriptor<'_>) -> DispatchBindGroupLayout;
        [fn create_bind_group](&wgpu::BindGroupDescriptor<'_>) -> DispatchBindGroup;
        [fn create_pipeline_layout](&wgpu::PipelineLayoutDescriptor<'_>) -> DispatchPipelineLayout;
        [fn create_render_pipeline](&wgpu::RenderPipelineDescriptor<'_>) -> DispatchRenderPipeline;
        [fn create_mesh_pipeline](&wgpu::MeshPipelineDescriptor<'_>) -> DispatchRenderPipeline;
        [unsafe fn create_pipeline_cache](&wgpu::PipelineCacheDescriptor<'_>) -> DispatchPipelineCache;
        [fn create_texture](&wgpu::TextureDescriptor<'_>) -> DispatchTexture;
        [fn create_external_texture](&wgpu::ExternalTextureDescriptor<'_>, &[&wgpu::TextureView]) -> DispatchExternalTexture;
        [fn create_blas](&wgpu::CreateBlasDescriptor<'_>, wgpu::BlasGeometrySizeDescriptors) -> (Option<u64>, DispatchBlas);
        [fn create_tlas](&wgpu::CreateTlasDescriptor<'_>) -> DispatchTlas;
        [fn create_sampler](&wgpu::SamplerDescriptor<'_>) -> DispatchSampler;
        [fn create_render_bundle_encoder](&wgpu::RenderBundleEncoderDescriptor<'_>) -> DispatchRenderBundleEncoder;
        [fn set_device_lost_callback](BoxDeviceLostCallback);
        [fn on_uncaptured_error](Arc<dyn wgpu::UncapturedErrorHandler>);
        [unsafe fn start_graphics_debugger_capture]();
        [unsafe fn stop_graphics_debugger_capture]();
        [fn get_internal_counters]() -> wgpu::InternalCounters;
        [fn destroy]();
    }
}

impl QueueInterface for Gpu {
    fn submit(&self, buffers: &mut dyn Iterator<Item = DispatchCommandBuffer>) -> u64 {
        let take = |buffer: DispatchCommandBuffer| {
            std::mem::take(&mut *buffer.as_custom::<Commands>().unwrap().0.lock().unwrap())
        };
        let index = self.0.submit(buffers.flat_map(take).collect());
        self.0.poll();
        index
    }

    fn get_timestamp_period(&self) -> f32 {
        self.0.platform.period_ns
    }

    fn on_submitted_work_done(&self, callback: BoxSubmittedWorkDoneCallback) {
        let due = self.0.busy_until();
        self.0.state().callbacks.push((due, callback));
    }

    absent! {
        [fn write_buffer](&DispatchBuffer, u64, &[u8]);
        [fn create_staging_buffer](wgpu::BufferSize) -> Option<DispatchQueueWriteBuffer>;
        [fn validate_write_buffer](&DispatchBuffer, u64, wgpu::BufferSize) -> Option<()>;
        [fn write_staging_buffer](&DispatchBuffer, u64, &DispatchQueueWriteBuffer);
        [fn write_texture](wgpu::TexelCopyTextureInfo<'_>, &[u8], wgpu::TexelCopyBufferLayout, wgpu::Extent3d);
        [fn compact_blas](&DispatchBlas) -> (Option<u64>, DispatchBlas);
        [fn present](&DispatchSurfaceOutputDetail);
    }
}

#[derive(Debug)]
struct Shader;

impl ShaderModuleInterface for Shader {
    absent! { [fn get_compilation_info]() -> Pin<Box<dyn ShaderCompilationInfoFuture>>; }
}

impl ComputePipelineInterface for Shader {
    absent! { [fn get_bind_group_layout](u32) -> DispatchBindGroupLayout; }
}

#[derive(Debug)]
struct QuerySet(Arc<Queries>);

impl QuerySetInterface for QuerySet {
    absent! { [fn destroy](); }
}

fn queries(set: &DispatchQuerySet) -> Arc<Queries> {
    set.as_custom::<QuerySet>().unwrap().0.clone()
}

#[derive(Debug)]
struct Buffer(Arc<Machine>, machine::Buffer);

fn memory(buffer: &DispatchBuffer) -> machine::Buffer {
    buffer.as_custom::<Buffer>().unwrap().1.clone()
}

impl BufferInterface for Buffer {
    fn map_async(&self, _: wgpu::MapMode, _: Range<u64>, callback: BufferMapCallback) {
        let mut memory = self.1.lock().unwrap();
        if memory.mapping != Mapping::Unmapped {
            drop(memory);
            return callback(Err(wgpu::BufferAsyncError));
        }
        memory.mapping = Mapping::Requested;
        let (due, shared) = (memory.busy_until, self.1.clone());
        drop(memory);
        let map = move || {
            shared.lock().unwrap().mapping = Mapping::Mapped;
            callback(Ok(()));
        };
        self.0.state().callbacks.push((due, Box::new(map)));
    }

    fn get_mapped_range(
        &self,
        range: Range<u64>,
    ) -> Result<DispatchBufferMappedRange, wgpu::MapRangeError> {
        let memory = self.1.lock().unwrap();
        assert_eq!(memory.mapping, Mapping::Mapped);
        let bytes = memory.bytes[range.start as usize..range.end as usize].to_vec();
        Ok(DispatchBufferMappedRange::custom(View(bytes)))
    }

    fn unmap(&self) {
        self.1.lock().unwrap().mapping = Mapping::Unmapped;
    }

    absent! { [fn destroy](); }
}

#[derive(Debug)]
struct View(Vec<u8>);

impl BufferMappedRangeInterface for View {
    fn len(&self) -> usize {
        self.0.len()
    }

    unsafe fn read_slice(&self) -> &[u8] {
        &self.0
    }

    unsafe fn write_slice(&mut self) -> wgpu::WriteOnly<'_, [u8]> {
        unreachable!()
    }
}

/// An encoder, and the command buffer that it becomes.
#[derive(Clone, Debug, Default)]
struct Commands(Arc<Mutex<Vec<Command>>>);

impl Commands {
    fn push(&self, command: Command) {
        self.0.lock().unwrap().push(command);
    }
}

impl CommandBufferInterface for Commands {}

#[rustfmt::skip]
impl CommandEncoderInterface for Commands {
    fn copy_buffer_to_buffer(&self, from: &DispatchBuffer, from_offset: u64, to: &DispatchBuffer, to_offset: u64, size: Option<u64>) {
        let [from_offset, to_offset, size] = [from_offset, to_offset, size.unwrap()].map(|n| n as usize);
        self.push(Command::Copy(memory(from), from_offset, memory(to), to_offset, size));
    }

    fn begin_compute_pass(&self, descriptor: &wgpu::ComputePassDescriptor<'_>) -> DispatchComputePass {
        let writes = descriptor.timestamp_writes.as_ref();
        let set = writes.map(|writes| writes.query_set.as_custom::<QuerySet>().unwrap().0.clone());
        let begin = set.clone().zip(writes.and_then(|writes| writes.beginning_of_pass_write_index));
        let end = set.zip(writes.and_then(|writes| writes.end_of_pass_write_index));
        self.push(Command::BeginPass(descriptor.label.unwrap_or_default().into(), begin));
        DispatchComputePass::custom(Pass(self.clone(), end))
    }

    fn finish(&mut self) -> DispatchCommandBuffer {
        DispatchCommandBuffer::custom(self.clone())
    }

    fn push_debug_group(&self, _: &str) {}

    fn pop_debug_group(&self) {}

    fn write_timestamp(&self, set: &DispatchQuerySet, index: u32) {
        self.push(Command::Stamp((queries(set), index)));
    }

    fn resolve_query_set(&self, set: &DispatchQuerySet, first: u32, count: u32, to: &DispatchBuffer, offset: u64) {
        self.push(Command::Resolve(queries(set), first..first + count, memory(to), offset as usize));
    }

    fn transition_resources<'a>(
        &mut self,
        _: &mut dyn Iterator<Item = wgpu::BufferTransition<&'a DispatchBuffer>>,
        _: &mut dyn Iterator<Item = wgpu::TextureTransition<&'a DispatchTexture>>,
    ) {}

    absent! {
        [fn copy_buffer_to_texture](wgpu::TexelCopyBufferInfo<'_>, wgpu::TexelCopyTextureInfo<'_>, wgpu::Extent3d);
        [fn copy_texture_to_buffer](wgpu::TexelCopyTextureInfo<'_>, wgpu::TexelCopyBufferInfo<'_>, wgpu::Extent3d);
        [fn copy_texture_to_texture](wgpu::TexelCopyTextureInfo<'_>, wgpu::TexelCopyTextureInfo<'_>, wgpu::Extent3d);
        [fn begin_render_pass](&wgpu::RenderPassDescriptor<'_>) -> DispatchRenderPass;
        [fn clear_texture](&DispatchTexture, &wgpu::ImageSubresourceRange);
        [fn clear_buffer](&DispatchBuffer, u64, Option<u64>);
        [fn insert_debug_marker](&str);
        [fn mark_acceleration_structures_built<'a>](&mut dyn Iterator<Item = &'a wgpu::Blas>, &mut dyn Iterator<Item = &'a wgpu::Tlas>);
        [fn build_acceleration_structures<'a>](&mut dyn Iterator<Item = &'a wgpu::BlasBuildEntry<'a>>, &mut dyn Iterator<Item = &'a wgpu::Tlas>);
    }
}

/// A compute pass, and the query that its end writes.
#[derive(Debug)]
struct Pass(Commands, Option<Slot>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.push(Command::EndPass(self.1.take()));
    }
}

impl ComputePassInterface for Pass {
    fn write_timestamp(&mut self, set: &DispatchQuerySet, index: u32) {
        self.0.push(Command::Stamp((queries(set), index)));
    }

    /// The model has no resources, so a marker says that a dispatch is independent of the one before.
    fn insert_debug_marker(&mut self, _: &str) {
        self.0.push(Command::NoBarrier);
    }

    fn dispatch_workgroups(&mut self, x: u32, y: u32, z: u32) {
        let duration = Duration::from_micros((x * y * z).into());
        self.0.push(Command::Dispatch(duration));
    }

    fn transition_resources<'a>(
        &mut self,
        _: &mut dyn Iterator<Item = wgpu::BufferTransition<&'a DispatchBuffer>>,
        _: &mut dyn Iterator<Item = wgpu::TextureTransition<&'a DispatchTextureView>>,
    ) {
    }

    ignored! {
        set_pipeline(&DispatchComputePipeline);
        set_bind_group(u32, Option<&DispatchBindGroup>, &[u32]);
        set_immediates(u32, &[u8]);
        push_debug_group(&str);
        pop_debug_group();
        begin_pipeline_statistics_query(&DispatchQuerySet, u32);
        end_pipeline_statistics_query();
        dispatch_workgroups_indirect(&DispatchBuffer, u64);
    }
}
