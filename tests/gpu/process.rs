//! What needs a process of its own: the environment, the exit, and the driver's settings.

use tenzr::TenzrLayer;
use tenzr::wgpu_30::wgpu::{Backend, Features};
use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig};
use tracing::info_span;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::kernel::open;
use crate::rig::all;
use crate::support::{Collector, rerun};

on_each_api!(
    finished_work_is_delivered_at_process_exit,
    work_in_flight_when_everything_is_dropped_is_delivered_at_exit,
);

fn work_in_flight_when_everything_is_dropped_is_delivered_at_exit(api: Backend) {
    let collector = Collector::start();
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url())];
    let Some(stderr) = rerun(&variables) else {
        tracing_subscriber::registry()
            .with(TenzrLayer)
            .with(LevelFilter::INFO)
            .init();
        let kernel = open(api, Features::all());
        let gpu = GpuTracer::new(&kernel.device, &kernel.queue, all()).unwrap();
        // The exit waits for a second, which the driver's compiler could use up.
        kernel.wait_for(kernel.submit(|encoder| {
            (kernel.pipeline).dispatch(&mut encoder.begin_compute_pass(&Default::default()), 1);
        }));
        let mut encoder = gpu.encoder("job");
        kernel.run(encoder.scoped_compute_pass("last"), 200);
        gpu.submit([encoder]);
        drop((gpu, kernel));
        std::process::exit(0);
    };
    let tree = collector.spans().tree();
    assert_eq!(tree, "gpu_kernel: job(gpu_kernel: last)", "{stderr}");
}

fn finished_work_is_delivered_at_process_exit(api: Backend) {
    let collector = Collector::start();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url()),
        ("TENZR_GPU_TRACE_ALL", "true"),
    ];
    let Some(stderr) = rerun(&variables) else {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(TenzrLayer))
            .unwrap();
        let kernel = open(api, Features::all());
        let gpu =
            GpuTracer::new(&kernel.device, &kernel.queue, GpuTracerConfig::default()).unwrap();
        drop(gpu.encoder("never submitted").finish());
        info_span!("request").in_scope(|| kernel.job(&gpu, "last"));
        kernel.wait();
        std::process::exit(0);
    };
    assert_eq!(
        collector.spans().tree(),
        "request(gpu_kernel: job(gpu_kernel: last))"
    );
    assert!(stderr.contains("1 GPU scope lost"), "{stderr}");
}

#[test]
fn a_bad_threshold_is_an_error_that_names_the_variable_and_its_value() {
    if rerun(&[("TENZR_GPU_THRESHOLD_US", "fast")]).is_none() {
        let kernel = open(Backend::Vulkan, Features::all());
        let error =
            GpuTracer::new(&kernel.device, &kernel.queue, GpuTracerConfig::default()).unwrap_err();
        assert_eq!(error.kind(), tenzr::ErrorKind::Config);
        assert!(
            error
                .to_string()
                .starts_with("TENZR_GPU_THRESHOLD_US=\"fast\""),
            "{error}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_tracers_thread_does_not_wake_while_there_is_nothing_to_collect() {
    if rerun(&[]).is_some() {
        return;
    }
    let rig = crate::rig::Rig::new(Backend::Vulkan);
    let gpu = rig.tracer(all());
    rig.job(&gpu, "pass");
    rig.wait();
    rig.wait_until(|spans| spans.len() == 2);
    let switches = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut all = tasks.flat_map(|it| std::fs::read_to_string(it.path().join("status")));
        let ours = all.find(|it| it.starts_with("Name:\ttenzr-gpu")).unwrap();
        ours[ours.find("voluntary_ctxt_switches").unwrap()..].to_owned()
    };
    // Several times its longest nap.
    crate::support::eventually("the thread sleeps", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_millis(500));
        switches() == before
    });
}
