//! An app for the desktop and the browser, with no `cfg`. It squares numbers on each wgpu front end.

use std::error::Error;

use tenzr::wgpu_30::wgpu::{self, BufferUsages};
use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer, GpuTracerConfig};
use tenzr::{SpanExt, TenzrLayer, marker};
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;
use wasm_bindgen::prelude::*;

const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const SIZE: u64 = 256;
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> numbers: array<u32>;
    @compute @workgroup_size(64)
    fn square(@builtin(global_invocation_id) id: vec3<u32>) { numbers[id.x] *= numbers[id.x]; }
";

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Kernel {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    numbers: wgpu::Buffer,
}

impl Kernel {
    fn new(device: &wgpu::Device) -> Self {
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some("square"),
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let numbers = buffer(device, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry {
                binding: 0,
                resource: numbers.as_entire_binding(),
            }],
        });
        Self {
            pipeline,
            bindings,
            numbers,
        }
    }

    fn dispatch(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }
}

fn buffer(device: &wgpu::Device, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: SIZE,
        usage: usage | BufferUsages::COPY_DST,
        mapped_at_creation: false,
    })
}

/// Squares 2 three times.
async fn compute() -> Outcome<u32> {
    let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    let instance = tenzr::wgpu_30::traced_instance(descriptor, GpuTracerConfig::default())?;
    let adapter = instance.request_adapter(&Default::default()).await?;
    let request = wgpu::DeviceDescriptor {
        required_features: tenzr::wgpu_30::timing_features(&adapter),
        ..Default::default()
    };
    let (device, queue) = adapter.request_device(&request).await?;
    let errors = device.push_error_scope(wgpu::ErrorFilter::Validation);
    let kernel = Kernel::new(&device);

    let tracer = GpuTracer::new(&device, &queue, GpuTracerConfig::default())?;
    tracer.write_buffer("input", &kernel.numbers, 0, &2_u32.to_le_bytes());
    let mut encoder = tracer.encoder("job");
    kernel.dispatch(&mut encoder.scoped_compute_pass("square"));
    tracer.wait("job", tracer.submit([encoder]))?;
    tracer.flush()?;
    assert!(tracer.stats().kernels.is_empty());

    let mut gpu = GpuProfilerWrapper::new(&device, &queue, GpuTracerConfig::default())?;
    let mut encoder = device.create_command_encoder(&Default::default());
    {
        let mut scope = gpu.profiler_mut().scope("frame", &mut encoder);
        kernel.dispatch(&mut scope.scoped_compute_pass("square"));
    }
    gpu.profiler_mut().resolve_queries(&mut encoder);
    queue.submit([encoder.finish()]);
    gpu.profiler_mut().end_frame()?;
    gpu.export_frame();

    let readback = buffer(&device, BufferUsages::MAP_READ);
    let mut encoder = device.create_command_encoder(&Default::default());
    kernel.dispatch(&mut encoder.begin_compute_pass(&Default::default()));
    encoder.copy_buffer_to_buffer(&kernel.numbers, 0, &readback, 0, SIZE);
    queue.submit([encoder.finish()]);
    let (sender, mapped) = futures_channel::oneshot::channel();
    readback.map_async(wgpu::MapMode::Read, .., |result| drop(sender.send(result)));
    mapped.await??;
    if let Some(error) = errors.pop().await {
        return Err(error.into());
    }
    let first = readback.get_mapped_range(..)?[..4].try_into()?;
    Ok(u32::from_le_bytes(first))
}

fn use_a_built_layer() -> Outcome<()> {
    for is_shut_down in [false, true] {
        let (layer, guard) = TenzrLayer::builder().service_name("app").build()?;
        let subscriber = tracing_subscriber::registry().with(layer);
        tracing::subscriber::with_default(subscriber, || drop(info_span!("load").entered()));
        guard.flush()?;
        if is_shut_down {
            guard.shutdown()?;
        }
    }
    Ok(())
}

async fn app() -> Outcome<String> {
    use_a_built_layer()?;
    tracing_subscriber::registry().with(TenzrLayer).init();

    let request = info_span!("request", user = 7);
    request.set_traceparent(TRACEPARENT)?;
    request.in_scope(|| {
        tenzr::range!("set-up");
        marker::mark("ready");
        tracing::error!("an event");
    });
    assert_eq!(request.traceparent().as_deref(), Some(TRACEPARENT));
    let result = compute().instrument(request).await?;
    info_span!("root").in_scope(|| assert_eq!(tenzr::current_ids(), None));
    let tenzr = tenzr::Handle::current().ok_or("there is no layer")?;
    tenzr.flush()?;
    Ok(format!("result {result}, {} spans", tenzr.stats().made()))
}

#[wasm_bindgen]
pub async fn run() -> Result<String, String> {
    console_error_panic_hook::set_once();
    app().await.map_err(|error| error.to_string())
}
