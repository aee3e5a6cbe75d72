//! A simulated device beside a layer. Each test has a process of its own, because the clock and Metal's
//! query sets are the whole process's.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer, GpuTracerConfig, wgpu};

use super::machine::{MOST_SETS, Machine};
use super::{Platform, api, clock};
use crate::support::{Observer, Span, Spans, isolated};

pub struct Bench {
    pub layer: Observer,
    pub machine: Arc<Machine>,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

pub fn on(platform: Platform, test: impl FnOnce(&Bench)) {
    run(platform, api::open, test);
}

/// The device is one of a `traced_instance`.
pub fn on_traced(platform: Platform, config: GpuTracerConfig, test: impl FnOnce(&Bench)) {
    let open = |machine: &Arc<Machine>| {
        let real = wgpu::custom::DispatchAdapter::custom(api::Gpu(Arc::clone(machine)));
        let adapter = tenzr::__internal::traced_adapter(real, config).unwrap();
        pollster::block_on(adapter.request_device(&Default::default())).unwrap()
    };
    run(platform, open, test);
}

fn run(
    platform: Platform,
    open: impl FnOnce(&Arc<Machine>) -> (wgpu::Device, wgpu::Queue),
    test: impl FnOnce(&Bench),
) {
    isolated(|| {
        clock::install();
        let (layer, machine) = (Observer::new(|builder| builder), Machine::new(platform));
        let (device, queue) = open(&machine);
        let bench = Bench {
            layer,
            machine,
            device,
            queue,
        };
        test(&bench);
        assert_eq!(bench.machine.state().errors, [""; 0]);
        let most_sets = MOST_SETS.load(SeqCst);
        assert!(most_sets <= platform.max_query_sets, "{most_sets} sets");
    });
}

impl Bench {
    pub fn tracer(&self, config: GpuTracerConfig) -> GpuTracer {
        GpuTracer::new(&self.device, &self.queue, config).unwrap()
    }

    pub fn wrapper(&self, config: GpuTracerConfig) -> GpuProfilerWrapper {
        GpuProfilerWrapper::new(&self.device, &self.queue, config).unwrap()
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn wait(&self) {
        (self.device.poll(wgpu::PollType::wait_indefinitely())).unwrap();
    }

    pub fn frame(&self, gpu: &mut GpuProfilerWrapper, label: &str, micros: u32) {
        let mut encoder = self.encoder();
        let mut scene = gpu.profiler_mut().scope("scene", &mut encoder);
        (scene.scoped_compute_pass(label)).dispatch_workgroups(micros, 1, 1);
        drop(scene);
        self.present(gpu, encoder);
    }

    pub fn present(&self, gpu: &mut GpuProfilerWrapper, mut encoder: wgpu::CommandEncoder) {
        gpu.profiler_mut().resolve_queries(&mut encoder);
        self.queue.submit([encoder.finish()]);
        gpu.profiler_mut().end_frame().unwrap();
    }

    /// Checks each span of a pass against the truth, and returns how many there are, with their
    /// median error. Passes have labels of their own.
    pub fn assert_true(&self, spans: &Spans) -> (usize, Duration) {
        let mut errors = Vec::new();
        for truth in self.machine.state().passes.clone() {
            let Some(&span) = spans.named(&format!("gpu_kernel: {}", truth.label)).first() else {
                continue;
            };
            let true_ns = (truth.end - truth.start).as_nanos() as u64;
            assert!(
                span.duration_ns().abs_diff(true_ns) <= true_ns / 500 + 1_000,
                "{} lasts {} ns for {true_ns}",
                span.name,
                span.duration_ns()
            );
            let error_ns = span
                .start_time_unix_nano
                .abs_diff(truth.start.as_nanos() as u64);
            let root = spans.iter().find(|root| span.is_child_of(root));
            let reports = |span: &&Span| span.has("gpu.clock_uncertainty_us");
            let reporter = root.into_iter().chain([span]).find(reports).unwrap();
            let allowed_ns = 1_000 * reporter.get("gpu.clock_uncertainty_us").int() as u64;
            assert!(
                error_ns <= allowed_ns + true_ns / 500 + 5_000,
                "{} is {error_ns} ns off, and allows {allowed_ns}",
                span.name
            );
            errors.push(Duration::from_nanos(error_ns));
        }
        errors.sort();
        let median = errors.get(errors.len() / 2).copied().unwrap_or_default();
        (errors.len(), median)
    }
}
