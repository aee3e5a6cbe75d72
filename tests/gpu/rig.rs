//! A device, a layer and a collector, for one test.

use std::ops::Deref;

use tenzr::Builder;
use tenzr::wgpu_30::wgpu::{Backend, DeviceType, Features};
use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer, GpuTracerConfig};

use crate::kernel::{Kernel, open};
use crate::support::{self, Observer, Span, Spans, Val};

/// The defaults, whatever the environment says.
pub fn defaults() -> GpuTracerConfig {
    let config = GpuTracerConfig::default()
        .threshold_us(100)
        .trace_all(false)
        .capture(true);
    config
        .max_spans_per_second(1_000)
        .max_spans_per_trace(5_000)
}

pub fn all() -> GpuTracerConfig {
    defaults().trace_all(true)
}

/// Exported, omitted, invalid and lost, which must add up.
pub fn outcomes(gpu: &GpuTracer) -> [u64; 4] {
    let stats = gpu.stats();
    let outcomes = [stats.exported, stats.omitted, stats.invalid, stats.lost];
    assert_eq!(stats.measured, outcomes.iter().sum::<u64>());
    outcomes
}

/// Notes the time on the layer's own clock, as a span.
pub fn mark(name: &str) {
    tracing::info_span!("mark", otel.name = name);
}

/// A layer and a real device. It dereferences to the device's [`Kernel`].
pub struct Rig {
    kernel: Kernel,
    pub layer: Observer,
}

impl Rig {
    pub fn new(api: Backend) -> Self {
        Self::with(api, Features::all(), |it| it)
    }

    pub fn with(
        api: Backend,
        features: Features,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        Self {
            kernel: open(api, features),
            layer: Observer::new(configure),
        }
    }

    pub fn tracer(&self, config: GpuTracerConfig) -> GpuTracer {
        GpuTracer::new(&self.device, &self.queue, config).unwrap()
    }

    pub fn wrapper(&self, config: GpuTracerConfig) -> GpuProfilerWrapper {
        GpuProfilerWrapper::new(&self.device, &self.queue, config).unwrap()
    }

    /// Enough to occupy the whole device, so that more work takes more time.
    pub fn busy_workgroups(&self) -> u32 {
        match self.device.adapter_info().device_type {
            DeviceType::Cpu => 4 * std::thread::available_parallelism().unwrap().get() as u32,
            _ => 16_000,
        }
    }

    pub fn on_threads<T: Send>(&self, count: usize, run: impl Fn(usize) -> T + Sync) -> Vec<T> {
        self.layer.on_threads(count, run)
    }

    /// Waits for the device, and returns everything so far.
    pub fn spans(&self) -> Spans {
        self.wait();
        self.layer.spans()
    }

    /// Waits, and does nothing to help the spans along.
    #[track_caller]
    pub fn wait_until(&self, holds: impl Fn(&Spans) -> bool) {
        support::eventually("the spans arrive", || holds(&self.layer.collector.spans()));
    }

    pub fn messages(&self) -> Vec<String> {
        self.layer.messages()
    }
}

impl Deref for Rig {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl Span {
    pub fn has(&self, key: &str) -> bool {
        self.get(key) != Val::Absent
    }
}

impl Spans {
    /// The one child of `parent` with this name.
    #[track_caller]
    pub fn child(&self, parent: &Span, name: &str) -> &Span {
        let mut children = self.named(name);
        children.retain(|it| it.is_child_of(parent));
        assert_eq!(
            children.len(),
            1,
            "{name:?} under {:?} in {}",
            parent.name,
            self.tree()
        );
        children[0]
    }

    /// `span` lies between the marks `submit` and `done` of `request`.
    #[track_caller]
    pub fn assert_between_marks(&self, request: &Span, span: &Span) {
        let time = |name| self.child(request, name).start_time_unix_nano;
        let late_ns = span.start_time_unix_nano as i64 - time("submit") as i64;
        let early_ns = time("done") as i64 - span.end_time_unix_nano as i64;
        // Threads agree on the time to within a microsecond.
        assert!(
            late_ns >= -2_000 && early_ns >= -2_000,
            "{late_ns} ns, {early_ns} ns"
        );
    }
}
