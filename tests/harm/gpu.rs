//! GPU work at the end of a process, and the program's callbacks.

use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::time::Duration;

use tenzr::wgpu_30::wgpu::{self, Backend, BufferUsages, Features};
use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig, timing_features, traced_instance};
use tracing::info_span;

use crate::program::{PROTOCOLS, Program, install, install_with, program, variable};
use crate::signals::send_to_self;
use crate::support::Collector;
use workload::{ROUNDS, Workload, adapter, buffer, descriptor};

#[path = "../workload/mod.rs"]
mod workload;

/// The ways of timing whose results need a poll, and the one whose results do not.
const FRONT_ENDS: [&str; 3] = ["tracer on Vulkan", "instance on GL", "instance on Vulkan"];

/// A device, with the front end that the variable names.
struct Gpu {
    work: Workload,
    tracer: Option<GpuTracer>,
}

impl Gpu {
    fn open() -> Self {
        let front_end = variable("FRONT_END");
        let api = if front_end.ends_with("GL") {
            Backend::Gl
        } else {
            Backend::Vulkan
        };
        let config = GpuTracerConfig::default();
        if front_end.starts_with("instance") {
            let instance = traced_instance(descriptor(api), config).unwrap();
            let work = Workload::new(&adapter(&instance), Features::empty(), ROUNDS);
            return Self { work, tracer: None };
        }
        let adapter = adapter(&wgpu::Instance::new(descriptor(api)));
        let work = Workload::new(&adapter, timing_features(&adapter), ROUNDS);
        let tracer = GpuTracer::new(&work.device, &work.queue, config).ok();
        Self { work, tracer }
    }

    /// Submits one kernel in a request of its own, and does not wait for it.
    fn request(&self) {
        let _request = info_span!("request").entered();
        let pipeline = &self.work.pipeline;
        if let Some(tracer) = &self.tracer {
            let mut encoder = tracer.encoder("job");
            pipeline.dispatch(&mut encoder.scoped_compute_pass("churn"), 8);
            tracer.submit([encoder]);
        } else {
            self.work.submit(|encoder| {
                pipeline.dispatch(&mut encoder.begin_compute_pass(&Default::default()), 8);
            });
        }
    }

    /// Has the next poll of anyone's run `callback`.
    fn on_next_poll(&self, callback: impl FnOnce() + Send + 'static) -> wgpu::Buffer {
        let buffer = buffer(&self.work.device, 4, BufferUsages::MAP_READ);
        buffer.map_async(wgpu::MapMode::Read, .., |_| callback());
        buffer
    }
}

fn on(front_end: &str, program: &Program, collector: &Collector) -> Program {
    let program = program.sending_to(collector, PROTOCOLS[0]);
    program
        .with("FRONT_END", front_end)
        .with("XDG_RUNTIME_DIR", std::env::temp_dir().display())
}

fn kernels_in_summaries(collector: &Collector) -> i64 {
    let spans = collector.spans_and_summaries();
    let summaries = spans.named("gpu_summary").into_iter();
    summaries
        .map(|summary| summary.get("gpu.kernel_count").int())
        .sum()
}

#[test]
fn a_callback_runs_in_the_programs_own_poll_whatever_it_drops_and_however_long_it_pauses() {
    let program = program(|| {
        let guard = install_with(|builder| builder);
        let mut gpu = Gpu::open();
        let session = tenzr::profiler::TraceSession::start("/dev/null").unwrap();
        gpu.request();
        let (sender, ran_on) = mpsc::channel();
        let _buffer = gpu.on_next_poll(move || sender.send(std::thread::current().id()).unwrap());
        std::thread::sleep(Duration::from_secs(2));
        drop((session, gpu.tracer.take(), guard));
        std::thread::sleep(Duration::from_millis(300));
        assert!(ran_on.try_recv().is_err(), "tenzr polled");
        gpu.work.wait();
        assert_eq!(ran_on.try_recv(), Ok(std::thread::current().id()));
    });
    for front_end in FRONT_ENDS {
        let collector = Collector::start();
        on(front_end, &program, &collector).succeeds();
        assert_eq!(kernels_in_summaries(&collector), 1, "{front_end}");
    }
}

#[test]
fn work_that_is_in_flight_at_exit_is_waited_for() {
    let program = program(|| {
        install();
        let gpu = Gpu::open();
        // The driver compiles the kernel in its first run.
        gpu.request();
        gpu.work.wait();
        gpu.request();
        std::mem::forget(gpu);
    });
    for front_end in FRONT_ENDS {
        let collector = Collector::start();
        let ended = on(front_end, &program, &collector).succeeds();
        assert_eq!(
            kernels_in_summaries(&collector),
            2,
            "{front_end}: {ended:?}"
        );
    }
}

#[test]
fn a_signal_never_polls_and_counts_the_results_that_need_one() {
    let program = program(|| {
        install();
        let gpu = Gpu::open();
        gpu.request();
        gpu.work.wait();
        gpu.request();
        let _buffer = gpu.on_next_poll(|| eprintln!("tenzr polled"));
        send_to_self(libc::SIGTERM);
        std::thread::sleep(Duration::MAX);
    });
    let collector = Collector::start();
    let ended = on(FRONT_ENDS[0], &program, &collector).run();
    assert_eq!(ended.status.signal(), Some(libc::SIGTERM));
    assert!(!ended.stderr.contains("tenzr polled"), "{ended:?}");
    let spans = collector.spans_and_summaries();
    let counts = spans.named("gpu_summary").into_iter().map(|summary| {
        summary.get("gpu.kernel_count").int() + summary.get("gpu.untimed_count").int()
    });
    assert_eq!(Vec::from_iter(counts), [1, 1], "{ended:?}");
}

/// Whether each core has had over two threads to run, in the last minute.
fn is_overloaded() -> bool {
    let mut load = 0.0;
    // SAFETY: there is room for the one figure that is asked for.
    unsafe { libc::getloadavg(&mut load, 1) };
    load > 2.0 * std::thread::available_parallelism().unwrap().get() as f64
}

#[test]
fn a_hundred_thousand_kernels_just_before_exit_are_all_in_the_summary_and_in_the_trace_file() {
    let program = program(|| {
        install();
        let instance = traced_instance(descriptor(Backend::Vulkan), Default::default()).unwrap();
        let work = Workload::new(&adapter(&instance), Features::empty(), 1);
        info_span!("request").in_scope(|| {
            work.wait_for(work.submit(|encoder| {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                work.pipeline.bind(&mut pass);
                (0..100_000).for_each(|_| pass.dispatch_workgroups(1, 1, 1));
            }));
        });
        std::mem::forget(work);
    });
    let (collector, folder) = (Collector::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("run.json");
    let program = on("", &program, &collector).with("LP_NUM_THREADS", 0);
    let ended = program.with("TENZR_TRACE_FILE", file.display()).succeeds();
    // An exit exports for 20 s at most, and a debug build needs longer on an overloaded machine.
    if ended.took > Duration::from_secs(20) && is_overloaded() && !ended.stderr.is_empty() {
        return assert!(ended.stderr.contains("could not be read in time"));
    }
    assert_eq!(ended.stderr, "");
    assert_eq!(kernels_in_summaries(&collector), 100_000);
    let summary = tenzr::format::Trace::open(&file).unwrap().summary();
    assert_eq!(
        (summary.kernels[0].count, summary.lost_records),
        (100_000, 0)
    );
}

#[test]
fn one_thread_collects_for_all_devices() {
    let program = program(|| {
        install();
        let gpus = [(); 4].map(|()| Gpu::open());
        for gpu in &gpus {
            gpu.request();
            gpu.work.wait();
        }
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let names =
            tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
        assert!(names.filter(|name| name == "tenzr-gpu\n").count() <= 1);
    });
    let collector = Collector::start();
    on(FRONT_ENDS[2], &program, &collector).succeeds();
    assert_eq!(kernels_in_summaries(&collector), 4);
}
