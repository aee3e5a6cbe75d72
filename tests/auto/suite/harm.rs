//! The program behaves as it does on a plain instance, and what is lost is counted.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tenzr::TenzrLayer;
use tracing::info_span;
use tracing_subscriber::prelude::*;

use super::rig::{Engine, Rig, adapter, all, buffer, descriptor, pass};
use super::wgpu::{self, Backend, BufferUsages as Usage, Features};
use super::{GpuTracerConfig, traced_instance};
use crate::support::{Collector, eventually, rerun};

on_each_api!(
    with_no_layer_the_engine_just_runs,
    the_device_shows_only_the_features_that_the_engine_asked_for,
    a_request_that_wgpu_refuses_gets_the_same_error,
    the_last_spans_of_an_idle_program_arrive,
    dropping_the_device_delivers_work_in_flight,
    work_that_is_never_submitted_is_counted_as_lost,
    a_refused_submission_leaves_no_span_and_spoils_no_other,
    a_destroyed_device_raises_no_error_of_tenzrs,
    work_beyond_the_query_sets_runs_untimed_and_is_counted,
    finished_work_is_delivered_at_process_exit,
);

fn errors_of(device: &wgpu::Device) -> Arc<Mutex<Vec<String>>> {
    let errors = Arc::<Mutex<Vec<_>>>::default();
    let heard = Arc::clone(&errors);
    device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
        heard.lock().unwrap().push(error.to_string());
    }));
    errors
}

fn with_no_layer_the_engine_just_runs(api: Backend) {
    let engine = Engine::new(
        &traced_instance(descriptor(api), all()).unwrap(),
        Features::empty(),
    );
    engine.job();
    engine.assert_result();
}

fn the_device_shows_only_the_features_that_the_engine_asked_for(api: Backend) {
    for asked in [Features::empty(), Features::TIMESTAMP_QUERY] {
        let plain = Engine::new(&wgpu::Instance::new(descriptor(api)), asked);
        let traced = Engine::new(&traced_instance(descriptor(api), all()).unwrap(), asked);
        assert_eq!(traced.device.features(), plain.device.features());
        assert_eq!(traced.device.limits(), plain.device.limits());
    }
}

fn a_request_that_wgpu_refuses_gets_the_same_error(api: Backend) {
    let refusal = |instance: wgpu::Instance| {
        let mut request = wgpu::DeviceDescriptor::default();
        request.required_limits.max_texture_dimension_2d = u32::MAX;
        let refused = pollster::block_on(adapter(&instance).request_device(&request));
        refused.unwrap_err().to_string()
    };
    let traced = refusal(traced_instance(descriptor(api), all()).unwrap());
    assert_eq!(traced, refusal(wgpu::Instance::new(descriptor(api))));
}

fn the_last_spans_of_an_idle_program_arrive(api: Backend) {
    let rig = Rig::new(api);
    info_span!("request").in_scope(|| rig.job());
    rig.wait();
    let arrived = || rig.layer.collector.spans().tree() == "request(gpu_kernel: churn)";
    eventually("the kernel arrives", arrived);
}

/// Leaves a callback for the next poll or submit to run, and returns whether it has run.
fn callback_due(engine: &Engine) -> Arc<AtomicBool> {
    let called = Arc::<AtomicBool>::default();
    let (flag, mapped) = (
        Arc::clone(&called),
        buffer(&engine.device, 8, Usage::MAP_READ),
    );
    let kept = mapped.clone();
    mapped.map_async(wgpu::MapMode::Read, .., move |_| {
        flag.store(true, SeqCst);
        drop(kept);
    });
    called
}

#[test]
fn on_vulkan_tenzr_never_runs_a_callback_of_the_programs() {
    let rig = Rig::new(Backend::Vulkan);
    info_span!("request").in_scope(|| rig.job());
    let called = callback_due(&rig);
    eventually("the kernel arrives", || {
        rig.layer.collector.spans().len() == 2
    });
    rig.layer.guard.flush().unwrap();
    assert!(!called.load(SeqCst));
    rig.wait();
    assert!(called.load(SeqCst));
}

#[test]
fn spans_on_gl_wait_for_the_programs_poll() {
    let rig = Rig::with(descriptor(Backend::Gl), all(), Features::empty());
    rig.job();
    let called = callback_due(&rig);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(!called.load(SeqCst));
    rig.wait();
    eventually("the kernel arrives", || {
        rig.layer.collector.spans().len() == 1
    });
}

fn dropping_the_device_delivers_work_in_flight(api: Backend) {
    let Rig { engine, layer } = Rig::new(api);
    info_span!("request").in_scope(|| (0..3).for_each(|_| _ = engine.job()));
    drop(engine);
    assert_eq!(layer.spans().named("gpu_kernel: churn").len(), 3);
    assert_eq!(layer.messages(), [""; 0]);
}

fn work_that_is_never_submitted_is_counted_as_lost(api: Backend) {
    let Rig { engine, layer } = Rig::new(api);
    tenzr::profiler::start().unwrap();
    engine.churn(&mut pass(&mut engine.encoder(), ""));
    let mut finished = engine.encoder();
    engine.churn(&mut pass(&mut finished, ""));
    drop(finished.finish());
    engine.job();
    drop(engine);
    tenzr::profiler::stop().unwrap();
    // It never ran, so a profile is whole without it.
    assert_eq!(tenzr::profiler::analyze_trace().unwrap().lost_records, 0);
    assert_eq!(layer.spans().tree(), "gpu_kernel: churn");
    layer.assert_says("never submitted");
    layer.assert_says("2 GPU scopes lost in all");
}

fn a_refused_submission_leaves_no_span_and_spoils_no_other(api: Backend) {
    let mistake = |engine: &Engine| {
        let errors = errors_of(&engine.device);
        let gone = buffer(&engine.device, 256, Usage::COPY_DST);
        let mut encoder = engine.encoder();
        engine.churn(&mut pass(&mut encoder, "refused"));
        encoder.copy_buffer_to_buffer(&engine.output, 0, &gone, 0, None);
        let commands = encoder.finish();
        gone.destroy();
        engine.queue.submit([commands]);
        errors.lock().unwrap().clone()
    };
    let rig = Rig::new(api);
    // The refused work gets this one's queries and buffers, with its timestamps still in them.
    rig.submit(|encoder| (0..3).for_each(|_| rig.churn(&mut pass(encoder, ""))));
    rig.spans();
    let errors = mistake(&rig);
    rig.job();
    assert_eq!(rig.tree(), "churn churn churn churn");
    rig.layer
        .assert_says(" lost because wgpu refused their submission");
    let plain = Engine::new(&wgpu::Instance::new(descriptor(api)), Features::empty());
    assert_eq!((errors.len(), errors), (1, mistake(&plain)));
}

fn a_destroyed_device_raises_no_error_of_tenzrs(api: Backend) {
    let life = |engine: Engine| {
        let errors = errors_of(&engine.device);
        engine.job();
        let mut early = engine.encoder();
        pass(&mut early, "begun before");
        engine.device.destroy();
        engine.wait();
        pass(&mut early, "begun after");
        engine.queue.submit([early.finish()]);
        engine.submit(|encoder| drop(pass(encoder, "late")));
        drop(engine);
        errors.lock().unwrap().clone()
    };
    let plain = life(Engine::new(
        &wgpu::Instance::new(descriptor(api)),
        Features::empty(),
    ));
    let Rig { engine, layer } = Rig::new(api);
    assert_eq!(life(engine), plain);
    assert!(!layer.spans().tree().contains("begun"));
    layer.assert_says("the device was lost");
}

fn work_beyond_the_query_sets_runs_untimed_and_is_counted(api: Backend) {
    let config = all().max_query_sets(1);
    let Rig { engine, layer } = Rig::with(descriptor(api), config, Features::empty());
    let encode = |_| {
        let mut encoder = engine.encoder();
        drop(pass(&mut encoder, "held"));
        encoder.finish()
    };
    // One set serves sixteen encoders at once.
    tenzr::profiler::start().unwrap();
    info_span!("request").in_scope(|| engine.queue.submit((0..20).map(encode)));
    engine.wait();
    tenzr::profiler::stop().unwrap();
    assert_eq!(tenzr::profiler::analyze_trace().unwrap().lost_records, 4);
    let spans = layer.spans_and_summaries();
    assert_eq!(spans.named("gpu_kernel: held").len(), 16);
    assert_eq!(spans.one("gpu_summary").get("gpu.untimed_count"), 4);
    engine.job();
    engine.assert_result();
    drop(engine);
    assert_eq!(layer.spans().len(), 19);
    layer.assert_says("max_query_sets");
    layer.assert_says("4 GPU scopes lost in all");
}

fn finished_work_is_delivered_at_process_exit(api: Backend) {
    let collector = Collector::start();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url()),
        ("TENZR_GPU_TRACE_ALL", "true"),
    ];
    let Some(stderr) = rerun(&variables) else {
        let subscriber = tracing_subscriber::registry().with(TenzrLayer);
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let instance = traced_instance(descriptor(api), GpuTracerConfig::default()).unwrap();
        let engine = Engine::new(&instance, Features::empty());
        info_span!("request").in_scope(|| engine.wait_for(engine.job()));
        std::process::exit(0);
    };
    assert_eq!(
        collector.spans().tree(),
        "request(gpu_kernel: churn)",
        "{stderr}"
    );
}

#[test]
fn a_bad_variable_is_named() {
    if rerun(&[("TENZR_GPU_THRESHOLD_US", "soon")]).is_none() {
        let refused = traced_instance(descriptor(Backend::Vulkan), GpuTracerConfig::default());
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains("TENZR_GPU_THRESHOLD_US")
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_forked_child_can_flush_and_drop_nothing_of_its_parents() {
    if rerun(&[]).is_some() {
        return;
    }
    let rig = Rig::new(Backend::Vulkan);
    for _ in 0..20 {
        rig.job();
        // SAFETY: the child only flushes, and leaves without running a destructor.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // SAFETY: the alarm only ends a child that hangs.
            unsafe { libc::alarm(60) };
            let _ = rig.layer.guard.flush();
            // SAFETY: it does not return.
            unsafe { libc::_exit(0) };
        }
        let mut status = -1;
        // SAFETY: the process is this one's child, and `status` can be written.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
    }
    assert_eq!(rig.spans().len(), 20);
}

#[test]
#[cfg(target_os = "linux")]
fn as_hal_gives_none_on_a_traced_device_and_still_works_on_its_buffers() {
    use wgpu::hal::api::Vulkan;
    let rig = Rig::new(Backend::Vulkan);
    // SAFETY: nothing is done with either handle.
    unsafe {
        assert!(rig.device.as_hal::<Vulkan>().is_none());
        assert!(rig.output.as_hal::<Vulkan>().is_some());
    }
}
