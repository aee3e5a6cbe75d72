//! A device, a layer and a collector, for one test.

use std::ops::Deref;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tenzr::wgpu_30::wgpu::{self, Backend, DeviceType, Features};
use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer, GpuTracerConfig, timing_features};
use tenzr::{Builder, Guard};
use tracing::dispatcher::{self, DefaultGuard, Dispatch};

use crate::kernel::Kernel;
use crate::support::{self, Collector, Span, Spans, Val};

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

const CHILD: &str = "TENZR_TEST_CHILD";

/// Runs the calling test again in a child process, and returns its stderr. There it returns `None`.
pub fn rerun(variables: &[(&str, &str)]) -> Option<String> {
    if std::env::var_os(CHILD).is_some() {
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("OTEL_")) {
        command.env_remove(name);
    }
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
    ]);
    let output = command
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}: {stderr}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    Some(stderr)
}

/// Runs `test` in a child process.
pub fn isolated(test: impl FnOnce()) {
    isolated_with(&[], test);
}

pub fn isolated_with(variables: &[(&str, &str)], test: impl FnOnce()) {
    match rerun(variables) {
        Some(stderr) => eprint!("{stderr}"),
        None => test(),
    }
}

/// A device with those of its adapter's timestamp features that are in `features`.
pub fn open(api: Backend, features: Features) -> Kernel {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: api.into(),
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let is_software = |it: &&wgpu::Adapter| it.get_info().device_type == DeviceType::Cpu;
    let adapters = pollster::block_on(instance.enumerate_adapters(api.into()));
    let adapter = match std::env::var_os("TENZR_TEST_HARDWARE") {
        Some(_) => adapters.iter().find(|it| !is_software(it)),
        None => adapters.iter().find(is_software).or(adapters.first()),
    };
    let adapter =
        adapter.unwrap_or_else(|| panic!("no {api} adapter; scripts/test installs Mesa's"));
    let request = wgpu::DeviceDescriptor {
        required_features: timing_features(adapter) & features,
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&request)).unwrap();
    Kernel::new(instance, device, queue)
}

/// A layer that is this thread's subscriber, and what it has sent and said.
pub struct Layer {
    _entered: DefaultGuard,
    dispatch: Dispatch,
    pub guard: Guard,
    pub collector: Collector,
    messages: Arc<Mutex<Vec<String>>>,
}

impl Layer {
    pub fn new(configure: impl FnOnce(Builder) -> Builder) -> Self {
        let (collector, messages) = (Collector::start(), Arc::<Mutex<Vec<_>>>::default());
        let heard = Arc::clone(&messages);
        let builder = collector
            .builder()
            .diagnostics(move |text| heard.lock().unwrap().push(text.into()));
        let (dispatch, guard) = support::subscriber(configure(builder));
        Self {
            _entered: dispatcher::set_default(&dispatch),
            dispatch,
            guard,
            collector,
            messages,
        }
    }

    pub fn on_threads<T: Send>(&self, count: usize, run: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let (dispatch, run) = (&self.dispatch, &run);
        std::thread::scope(|scope| {
            let spawn = |at| scope.spawn(move || dispatcher::with_default(dispatch, || run(at)));
            let threads: Vec<_> = (0..count).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        })
    }

    /// Everything so far. The layer's flush collects from the GPU too.
    pub fn spans(&self) -> Spans {
        self.guard.flush().unwrap();
        self.collector.spans()
    }

    pub fn messages(&self) -> Vec<String> {
        self.guard.flush().unwrap();
        self.messages.lock().unwrap().clone()
    }
}

/// A layer and a real device. It dereferences to the device's [`Kernel`].
pub struct Rig {
    kernel: Kernel,
    pub layer: Layer,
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
            layer: Layer::new(configure),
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
