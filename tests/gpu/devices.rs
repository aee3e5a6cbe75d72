//! Devices that lack features, get lost, or come in twos.

use tenzr::wgpu_30::wgpu::{Backend, Features};
use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer};
use tracing::info_span;

use crate::kernel::open;
use crate::rig::{Rig, all, outcomes};

on_each_api!(
    without_timestamps_the_work_runs_and_one_message_names_the_feature,
    with_pass_timestamps_only_an_outer_scope_takes_its_childrens_extent,
    a_device_lost_at_any_step_causes_no_panic_and_no_hang,
    two_devices_share_a_trace_and_keep_their_own_counts,
    without_a_layer_the_work_runs_and_no_query_is_issued,
    a_layer_installed_later_is_found,
);

fn without_timestamps_the_work_runs_and_one_message_names_the_feature(api: Backend) {
    let rig = Rig::with(api, Features::empty(), |it| it);
    let mut gpu = rig.wrapper(all());
    for _ in 0..3 {
        rig.frame(&mut gpu, "frame");
        gpu.export_frame();
        gpu.wait("job", rig.job(&gpu, "pass")).unwrap();
    }
    rig.assert_result();

    let spans = rig.spans();
    assert_eq!((spans.len(), spans.named("gpu_sync: job").len()), (3, 3));
    let messages = rig.messages();
    assert!(
        messages.len() == 1 && messages[0].contains("TIMESTAMP_QUERY"),
        "{messages:?}"
    );
}

fn with_pass_timestamps_only_an_outer_scope_takes_its_childrens_extent(api: Backend) {
    let rig = Rig::with(api, Features::TIMESTAMP_QUERY, |it| it);
    let gpu = rig.tracer(all());
    gpu.flush().unwrap();
    assert!(gpu.stats().clock_uncertainty.is_some());
    let mut encoder = gpu.encoder("outer");
    rig.run(encoder.scoped_compute_pass("first"), 2);
    rig.run(
        encoder.scoped_compute_pass("second").scope("inside a pass"),
        2,
    );
    gpu.submit([encoder]);
    rig.assert_result();

    let spans = rig.spans();
    let outer = spans.one("gpu_kernel: outer");
    let (first, second) = (
        spans.child(outer, "gpu_kernel: first"),
        spans.child(outer, "gpu_kernel: second"),
    );
    assert_eq!(
        (outer.start_time_unix_nano, outer.end_time_unix_nano),
        (first.start_time_unix_nano, second.end_time_unix_nano)
    );
    assert_eq!(
        [outer.get("gpu.timing"), first.get("gpu.timing")],
        ["children", "device"]
    );
    assert_eq!(second.get("gpu.workgroup_count").int(), 2);
    assert_eq!((spans.len(), gpu.stats().untimed), (3, 1));
    assert!(rig.messages()[0].contains("TIMESTAMP_QUERY_INSIDE_PASSES"));
}

fn a_device_lost_at_any_step_causes_no_panic_and_no_hang(api: Backend) {
    for case in 0..16 {
        let rig = Rig::new(api);
        // Without the first calibration, there is no query set yet when the device goes.
        let (fatal_step, calibrated) = (case / 2, case % 2 == 0);
        let mut gpu = rig.wrapper(all().capture(calibrated));
        gpu.set_capture(true);
        gpu.profiler_mut();
        let step = |number| {
            if number == fatal_step {
                rig.device.destroy();
            }
        };
        for _ in 0..3 {
            step(0);
            let (mut frame, mut job) = (rig.encoder(), gpu.encoder("job"));
            step(1);
            drop(gpu.profiler_mut().scope("scene", &mut frame));
            (0..20).for_each(|_| drop(job.scope("scope")));
            step(2);
            gpu.profiler_mut().resolve_queries(&mut frame);
            let commands = frame.finish();
            step(3);
            rig.queue.submit([commands]);
            step(4);
            gpu.submit([job]);
            step(5);
            gpu.profiler_mut().end_frame().unwrap();
            step(6);
            rig.wait();
            step(7);
            gpu.export_frame();
        }
        gpu.flush().unwrap();
        let stats = gpu.stats();
        assert!(
            stats.measured == 66 && stats.lost >= 44,
            "step {fatal_step}: {stats:?}"
        );
        let messages = rig.messages();
        assert!(
            messages.iter().any(|it| it.contains("device was lost")),
            "{messages:?}"
        );
    }
}

fn two_devices_share_a_trace_and_keep_their_own_counts(api: Backend) {
    let rig = Rig::new(api);
    let other = open(api, Features::all());
    let first = rig.tracer(all());
    let second = GpuTracer::new(&other.device, &other.queue, all()).unwrap();
    info_span!("request").in_scope(|| {
        rig.job(&first, "here");
        other.job(&second, "there");
        other.job(&second, "there");
    });
    rig.assert_result();
    other.assert_result();

    let spans = rig.spans();
    assert!(
        spans
            .iter()
            .all(|it| it.trace_id == spans.one("request").trace_id)
    );
    assert_eq!(
        (outcomes(&first), outcomes(&second)),
        ([2, 0, 0, 0], [4, 0, 0, 0])
    );
    let device = |label: &str| {
        let span = spans
            .iter()
            .find(|it| it.name == format!("gpu_kernel: {label}"))
            .unwrap();
        span.get("gpu.device.id").int()
    };
    assert_ne!(device("here"), device("there"));
}

fn without_a_layer_the_work_runs_and_no_query_is_issued(api: Backend) {
    let kernel = open(api, Features::all());
    let mut gpu = GpuProfilerWrapper::new(&kernel.device, &kernel.queue, all()).unwrap();
    for _ in 0..3 {
        kernel.frame(&mut gpu, "frame");
        gpu.export_frame();
        gpu.wait("job", kernel.job(&gpu, "pass")).unwrap();
    }
    kernel.assert_result();
    assert_eq!((gpu.stats(), kernel.query_sets()), Default::default());
}

fn a_layer_installed_later_is_found(api: Backend) {
    let rig = Rig::new(api);
    let mut gpu =
        tracing::dispatcher::with_default(&tracing::Dispatch::none(), || rig.wrapper(all()));
    rig.frame(&mut gpu, "frame");
    rig.job(&gpu, "pass");
    let spans = rig.spans();
    spans.one("gpu_kernel: frame");
    spans.one("gpu_kernel: pass");
}
