//! Calls the functions that the README shows.

use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer, GpuTracerConfig, timing_features, wgpu};

const SHADER: &str = "
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    data[id.x] = sin(data[id.x] + 1.0);
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instance = set_up::set_up()?;
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: timing_features(&adapter),
        ..Default::default()
    }))?;

    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("sine"),
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let data = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 1 << 20,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    });
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry {
            binding: 0,
            resource: data.as_entire_binding(),
        }],
    });

    tracing::info_span!("engine").in_scope(|| {
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(8, 1, 1);
        drop(pass);
        queue.submit([encoder.finish()]);
    });

    let gpu = GpuTracer::new(&device, &queue, GpuTracerConfig::default())?;
    request::request(&gpu, &pipeline, &bindings);
    let mut frames = GpuProfilerWrapper::new(&device, &queue, GpuTracerConfig::default())?;
    let encoder = device.create_command_encoder(&Default::default());
    frame::frame(&mut frames, &queue, encoder, &pipeline, &bindings)
}

// The check writes each snippet to the file that is named for its function.
#[rustfmt::skip]
mod frame;
#[rustfmt::skip]
mod request;
#[rustfmt::skip]
mod set_up;
