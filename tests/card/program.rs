//! The program that is measured, which is the test's own executable run again.

use std::ops::Deref;
use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig, traced_instance, wgpu};
use tenzr::{Guard, TenzrLayer};
use tracing_subscriber::prelude::*;

use crate::support::{self, Collector, Spans};
use crate::workload::{self, CHURN, Workload};

const TRACING: &str = "TENZR_TEST_TRACING";
const ANSWER: &str = "TENZR_TEST_ANSWER";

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
        let mut command = match self {
            Self::Command => support::this_test(&[&tenzr_command(), "run", "--"]),
            _ => support::this_test(&[]),
        };
        command
            .env(TRACING, format!("{self:?}"))
            .env(ANSWER, answer.path())
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
        configure(&mut command);
        support::assert_passes(&mut command);
        let answer = serde_json::from_slice(&std::fs::read(answer.path()).unwrap()).unwrap();
        (answer, collector.spans())
    }
}

/// The path of `tenzr`, which `scripts/gpu-check` may have brought from another machine.
pub fn tenzr_command() -> String {
    std::env::var("TENZR_TEST_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_tenzr").into())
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

/// It dereferences to its [`Workload`].
pub struct Program {
    tracer: Option<GpuTracer>,
    pub adapter: wgpu::AdapterInfo,
    workload: Workload,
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
        let descriptor = workload::descriptor(wgpu::Backend::Vulkan);
        let adapter = workload::adapter(&match tracing {
            Tracing::Instance => traced_instance(descriptor, GpuTracerConfig::default()).unwrap(),
            _ => wgpu::Instance::new(descriptor),
        });
        let features =
            wgpu::Features::TIMESTAMP_QUERY | wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS;
        let workload = Workload::new(&adapter, features, rounds);
        let Workload { device, queue, .. } = &workload;
        Self {
            tracer: (tracing == Tracing::Tracer)
                .then(|| GpuTracer::new(device, queue, GpuTracerConfig::default()).unwrap()),
            adapter: adapter.get_info(),
            workload,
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
            self.pipeline.bind(pass);
            (0..dispatches).for_each(|_| pass.dispatch_workgroups(workgroups, 1, 1));
        };
        if let Some(tracer) = &self.tracer {
            let mut encoder = tracer.encoder("job");
            stamp(&mut encoder, 0);
            dispatch(&mut encoder.scoped_compute_pass(CHURN));
            stamp(&mut encoder, 1);
            return tracer.submit([encoder]);
        }
        let mut encoder = self.encoder();
        stamp(&mut encoder, 0);
        dispatch(&mut encoder.begin_compute_pass(&Default::default()));
        stamp(&mut encoder, 1);
        self.queue.submit([encoder.finish()])
    }
}

impl Deref for Program {
    type Target = Workload;

    fn deref(&self) -> &Workload {
        &self.workload
    }
}
