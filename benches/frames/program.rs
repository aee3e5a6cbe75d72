//! The program that is measured: the same frame, through each of the things that are compared.

use std::hint::black_box;

use tenzr::SpanExt;
use tenzr::wgpu_30::wgpu_profiler::GpuProfiler;
use tenzr::wgpu_30::{
    GpuProfilerWrapper, GpuTracer, GpuTracerConfig, timing_features, traced_instance, wgpu,
};

use crate::Result;
use crate::subjects::{Mode, Subject, Timer, Work};

const KERNEL: &str = "step";
const LABELS: [&str; 8] = [
    "embed",
    "qkv",
    "attention",
    "softmax",
    "project",
    "norm",
    "up",
    "down",
];
const UNSAMPLED: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";

struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// They are used in turn.
    pipelines: Vec<wgpu::ComputePipeline>,
    bindings: Option<wgpu::BindGroup>,
}

impl Gpu {
    fn new(instance: &wgpu::Instance, subject: Subject) -> Result<Self> {
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
        let request = wgpu::DeviceDescriptor {
            required_features: timing_features(&adapter),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request))?;
        let is_bound = subject.work == Work::Dispatches || subject.has_short_kernels();
        let body = match subject.kernel_steps {
            _ if !is_bound => String::new(),
            0 => "out = 1u;".into(),
            steps => format!(
                "var x = out; for (var i = 0u; i < {steps}u; i++) {{ x = (x ^ (x >> 7u)) * 747796405u + i; }} out = x;"
            ),
        };
        let kernels = if subject.work == Work::VariedKernels {
            16
        } else {
            1
        };
        let mut source = "@group(0) @binding(0) var<storage, read_write> out: u32;".to_owned();
        for number in 0..kernels {
            source += &format!("@compute @workgroup_size(1) fn {KERNEL}{number}() {{ {body} }}");
        }
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &[wgpu::BindGroupLayoutEntry {
                binding: 0,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: wgpu::BufferBindingType::Storage { read_only: false },
                    has_dynamic_offset: false,
                    min_binding_size: wgpu::BufferSize::new(4),
                },
                count: None,
            }],
        });
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&layout)],
            ..Default::default()
        });
        let pipeline = |number| {
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: is_bound.then_some(&pipeline_layout),
                module: &module,
                entry_point: Some(&format!("{KERNEL}{number}")),
                compilation_options: Default::default(),
                cache: None,
            })
        };
        let bind = || {
            let output = device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: 4,
                usage: wgpu::BufferUsages::STORAGE,
                mapped_at_creation: false,
            });
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &layout,
                entries: &[wgpu::BindGroupEntry {
                    binding: 0,
                    resource: output.as_entire_binding(),
                }],
            })
        };
        Ok(Self {
            bindings: is_bound.then(bind),
            pipelines: (0..kernels).map(pipeline).collect(),
            device,
            queue,
        })
    }

    fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    fn dispatch(&self, pass: &mut wgpu::ComputePass<'_>, dispatches: usize) {
        if dispatches != 0 {
            pass.set_pipeline(&self.pipelines[0]);
            if let Some(bindings) = &self.bindings {
                pass.set_bind_group(0, bindings, &[]);
            }
            for pipeline in self.pipelines.iter().cycle().take(dispatches) {
                if self.pipelines.len() > 1 {
                    pass.set_pipeline(pipeline);
                }
                pass.dispatch_workgroups(1, 1, 1);
            }
        }
    }

    fn wait(&self) {
        let wait = wgpu::PollType::wait_indefinitely;
        while self.device.poll(wait()).is_err() {}
    }
}

/// The scopes that the program opens by hand.
enum Scopes {
    None,
    WgpuProfiler(Box<GpuProfiler>),
    Wrapper(Box<GpuProfilerWrapper>),
    Tracer(GpuTracer),
}

pub struct Program {
    subject: Subject,
    scopes: Scopes,
    gpu: Gpu,
}

impl Program {
    pub fn new(subject: Subject) -> Result<Self> {
        let config = GpuTracerConfig::default()
            .trace_all(subject.mode == Mode::TraceAll)
            .capture(subject.mode != Mode::CaptureOff);
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let instance = match subject.timer {
            Timer::Instance => traced_instance(descriptor, config.clone())?,
            _ => wgpu::Instance::new(descriptor),
        };
        let gpu = Gpu::new(&instance, subject)?;
        let Gpu { device, queue, .. } = &gpu;
        let scopes = match subject.timer {
            Timer::Nothing | Timer::Instance | Timer::Command => Scopes::None,
            Timer::WgpuProfiler => {
                Scopes::WgpuProfiler(GpuProfiler::new(device, Default::default())?.into())
            }
            Timer::Wrapper => {
                Scopes::Wrapper(GpuProfilerWrapper::new(device, queue, config)?.into())
            }
            Timer::Tracer => Scopes::Tracer(GpuTracer::new(device, queue, config)?),
        };
        Ok(Self {
            subject,
            scopes,
            gpu,
        })
    }

    /// Encodes a frame, submits it, waits for it and collects its timestamps.
    #[inline(never)]
    pub fn frame(&mut self) {
        let (gpu, Subject { work, size, .. }) = (&self.gpu, self.subject);
        let span = tracing::info_span!("frame");
        if self.subject.mode == Mode::Unsampled {
            span.set_traceparent(UNSAMPLED).unwrap();
        }
        let _entered = span.enter();
        let (passes, dispatches) = match work {
            Work::EmptyPasses => (size - 1, 0),
            Work::FullPasses => (size - 1, 1),
            Work::ShortPasses => (size, 1),
            Work::Dispatches
            | Work::UnboundDispatches
            | Work::ShortKernels
            | Work::VariedKernels => (1, size),
        };
        let labels = LABELS.into_iter().cycle().take(passes);

        // The wrapper has wgpu-profiler's calls, but not its type.
        macro_rules! profile {
            ($profiler:expr) => {
                let mut encoder = gpu.encoder();
                let mut root = $profiler.scope("frame", &mut encoder);
                for label in labels {
                    gpu.dispatch(&mut root.scoped_compute_pass(label), dispatches);
                }
                drop(root);
                $profiler.resolve_queries(&mut encoder);
                gpu.queue.submit([encoder.finish()]);
                $profiler.end_frame().unwrap();
                gpu.wait();
            };
        }
        match &mut self.scopes {
            Scopes::None => {
                let mut encoder = gpu.encoder();
                encoder.push_debug_group("frame");
                for label in labels.map(Some) {
                    let descriptor = wgpu::ComputePassDescriptor {
                        label,
                        timestamp_writes: None,
                    };
                    gpu.dispatch(&mut encoder.begin_compute_pass(&descriptor), dispatches);
                }
                encoder.pop_debug_group();
                gpu.queue.submit([encoder.finish()]);
                gpu.wait();
            }
            Scopes::WgpuProfiler(profiler) => {
                profile!(profiler);
                let results = profiler.process_finished_frame(gpu.queue.get_timestamp_period());
                assert_eq!(black_box(results).unwrap()[0].nested_queries.len(), passes);
            }
            Scopes::Wrapper(wrapper) => {
                profile!(wrapper.profiler_mut());
                wrapper.export_frame();
            }
            Scopes::Tracer(tracer) => {
                let mut encoder = tracer.encoder("frame");
                for label in labels {
                    gpu.dispatch(&mut encoder.scoped_compute_pass(label), dispatches);
                }
                tracer.submit([encoder]);
                gpu.wait();
            }
        }
    }
}
