//! The program that is measured, which is the test's own executable run again.

use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig, traced_instance, wgpu};
use tenzr::{Guard, TenzrLayer};
use tracing_subscriber::prelude::*;

use crate::support::{Collector, Spans};

const TRACING: &str = "TENZR_TEST_TRACING";
const ANSWER: &str = "TENZR_TEST_ANSWER";

/// The entry point, the pipeline and the pass all have this name.
pub const KERNEL: &str = "churn";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracing {
    /// The bare program.
    Off,
    /// Scopes written by hand, with `GpuTracer`.
    Tracer,
    /// `traced_instance`.
    Instance,
    /// The bare program under `tenzr run`.
    Command,
}

impl Tracing {
    /// Runs the calling test in a child, where it must call [`serve`]. Returns the child's answer
    /// and the spans that it exported.
    pub fn run<T: DeserializeOwned>(self, configure: impl FnOnce(&mut Command)) -> (T, Spans) {
        let (collector, answer) = (Collector::start(), tempfile::NamedTempFile::new().unwrap());
        let this = std::env::current_exe().unwrap();
        let mut command = Command::new(&this);
        if self == Self::Command {
            let packed = std::env::var_os("TENZR_TEST_COMMAND");
            command = Command::new(packed.unwrap_or(env!("CARGO_BIN_EXE_tenzr").into()));
            command.args(["run", "--"]).arg(&this);
        }
        for (name, _) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let is_setting = name.starts_with("TENZR_") && !name.starts_with("TENZR_TEST_");
            if is_setting || name.starts_with("OTEL_") {
                command.env_remove(&*name);
            }
        }
        command
            .arg(std::thread::current().name().unwrap())
            .args(["--exact", "--nocapture", "--include-ignored"])
            .env(TRACING, format!("{self:?}"))
            .env(ANSWER, answer.path())
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
        configure(&mut command);
        let output = command.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}: {errors}", output.status);
        let answer = serde_json::from_slice(&std::fs::read(answer.path()).unwrap()).unwrap();
        (answer, collector.spans())
    }
}

/// In the child, does the work with a kernel of so many `rounds`, and returns true.
pub fn serve<T: Serialize>(rounds: u32, work: impl FnOnce(&Program) -> T) -> bool {
    let Ok(name) = std::env::var(TRACING) else {
        return false;
    };
    let mut in_process = [Tracing::Tracer, Tracing::Instance].into_iter();
    let tracing = in_process.find(|tracing| format!("{tracing:?}") == name);
    let program = Program::new(tracing.unwrap_or(Tracing::Off), rounds);
    let answer = serde_json::to_vec(&work(&program)).unwrap();
    if let Some(guard) = &program.guard {
        guard.flush().unwrap();
    }
    std::fs::write(std::env::var_os(ANSWER).unwrap(), answer).unwrap();
    true
}

pub struct Program {
    tracer: Option<GpuTracer>,
    pub adapter: wgpu::AdapterInfo,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    guard: Option<Guard>,
}

impl Program {
    fn new(tracing: Tracing, rounds: u32) -> Self {
        let guard = (tracing != Tracing::Off).then(|| {
            let (layer, guard) = TenzrLayer::builder().build().unwrap();
            let subscriber = tracing_subscriber::registry().with(layer);
            tracing::subscriber::set_global_default(subscriber).unwrap();
            guard
        });
        let adapter = adapter(tracing);
        let request = wgpu::DeviceDescriptor {
            required_features: wgpu::Features::TIMESTAMP_QUERY
                | wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request)).unwrap();
        let source = format!(
            "@group(0) @binding(0) var<storage, read_write> out: u32;
             @compute @workgroup_size(64)
             fn {KERNEL}(@builtin(global_invocation_id) id: vec3<u32>) {{
                 var x = id.x + 1u;
                 for (var i = 0u; i < {rounds}u; i++) {{ x = (x ^ (x >> 7u)) * 1664525u + i; }}
                 if x == 0u {{ out = id.x; }}
             }}"
        );
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(KERNEL),
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let output = buffer(&device, 4, wgpu::BufferUsages::STORAGE);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry {
                binding: 0,
                resource: output.as_entire_binding(),
            }],
        });
        Self {
            tracer: (tracing == Tracing::Tracer)
                .then(|| GpuTracer::new(&device, &queue, GpuTracerConfig::default()).unwrap()),
            adapter: adapter.get_info(),
            device,
            queue,
            pipeline,
            group,
            guard,
        }
    }

    /// Submits one pass under a span of its own. `stamp` is called with 0 just before the pass, and
    /// with 1 just after it.
    pub fn request(
        &self,
        dispatches: u32,
        workgroups: u32,
        stamp: impl Fn(&mut wgpu::CommandEncoder, u32),
    ) -> wgpu::SubmissionIndex {
        let _request = tracing::info_span!("request").entered();
        let dispatch = |pass: &mut wgpu::ComputePass<'_>| {
            pass.set_pipeline(&self.pipeline);
            pass.set_bind_group(0, &self.group, &[]);
            (0..dispatches).for_each(|_| pass.dispatch_workgroups(workgroups, 1, 1));
        };
        if let Some(tracer) = &self.tracer {
            let mut encoder = tracer.encoder("job");
            stamp(&mut encoder, 0);
            dispatch(&mut encoder.scoped_compute_pass(KERNEL));
            stamp(&mut encoder, 1);
            return tracer.submit([encoder]);
        }
        let mut encoder = self.device.create_command_encoder(&Default::default());
        stamp(&mut encoder, 0);
        dispatch(&mut encoder.begin_compute_pass(&Default::default()));
        stamp(&mut encoder, 1);
        self.queue.submit([encoder.finish()])
    }

    /// Waits for a submission, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) {
        let wait = wgpu::PollType::Wait {
            submission_index,
            timeout: None,
        };
        self.device.poll(wait).unwrap();
    }
}

fn adapter(tracing: Tracing) -> wgpu::Adapter {
    let descriptor = wgpu::InstanceDescriptor {
        backends: wgpu::Backends::VULKAN,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let instance = match tracing {
        Tracing::Instance => traced_instance(descriptor, GpuTracerConfig::default()).unwrap(),
        _ => wgpu::Instance::new(descriptor),
    };
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
    let is_software =
        |adapter: &&wgpu::Adapter| adapter.get_info().device_type == wgpu::DeviceType::Cpu;
    let adapter = match std::env::var_os("TENZR_TEST_HARDWARE") {
        Some(_) => adapters.iter().find(|adapter| !is_software(adapter)),
        None => adapters.iter().find(is_software).or(adapters.first()),
    };
    adapter.expect("no suitable Vulkan adapter").clone()
}

pub fn buffer(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}
