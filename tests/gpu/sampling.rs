//! The threshold, the budget and the capture switch, end to end.

use std::time::Instant;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use tenzr::wgpu_30::wgpu::{Backend, BufferUsages, Features};
use tenzr::{Sampler, SpanExt, marker};
use tracing::info_span;

use crate::kernel::buffer;
use crate::rig::{Rig, all, defaults, outcomes};
use crate::support::attributes;

on_each_api!(
    a_threshold_above_every_kernel_gives_no_span_and_can_be_lowered,
    a_flood_stays_in_budget_and_still_shows_the_rare_kernel,
    a_trace_over_its_cap_gets_a_summary_with_the_true_count,
    an_unsampled_trace_issues_no_queries,
    capture_can_be_toggled_with_frames_in_flight,
    a_pause_leaves_out_a_pass_on_a_tracers_open_encoder,
    a_pause_leaves_out_a_pass_in_a_wrappers_open_scope,
    omitted_kernels_are_in_the_histogram_once_metrics_are_on,
    a_sampler_that_keeps_nothing_spares_even_the_calibration,
    uploads_that_the_host_timed_are_held_to_the_cap_and_are_no_work_of_the_devices,
);

fn a_threshold_above_every_kernel_gives_no_span_and_can_be_lowered(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(
        defaults()
            .threshold_us(3_600_000_000)
            .slow_threshold_us(u64::MAX),
    );
    info_span!("request").in_scope(|| rig.job(&gpu, "pass"));
    assert_eq!(rig.spans().len(), 1);
    assert_eq!(outcomes(&gpu), [0, 2, 0, 0]);

    gpu.set_threshold_us(0);
    rig.job(&gpu, "pass");
    assert_eq!(
        rig.spans().one("gpu_kernel: pass").get("gpu.is_slow"),
        false
    );
    assert_eq!(gpu.stats().kernel("pass").unwrap().count, 2);
}

fn a_flood_stays_in_budget_and_still_shows_the_rare_kernel(api: Backend) {
    let rig = Rig::new(api);
    let started = Instant::now();
    let gpu = rig.tracer(defaults().threshold_us(0).max_spans_per_second(50));
    for step in 0..50 {
        let _request = info_span!("request").entered();
        let mut encoder = gpu.encoder("step");
        (0..100).for_each(|_| drop(encoder.scoped_compute_pass("common")));
        if step == 40 {
            drop(encoder.scoped_compute_pass("rare"));
        }
        gpu.submit([encoder]);
    }
    let spans = rig.spans();
    let on_gpu = spans.len() - 50;
    assert!(
        on_gpu as f64 <= 50.0 * (1.0 + started.elapsed().as_secs_f64()),
        "{on_gpu}"
    );
    let rare = spans.one("gpu_kernel: rare");
    let step = spans
        .named("gpu_kernel: step")
        .into_iter()
        .find(|it| rare.is_child_of(it))
        .unwrap();
    let siblings = spans
        .named("gpu_kernel: common")
        .iter()
        .filter(|it| it.is_child_of(step))
        .count();
    assert_eq!(step.get("gpu.omitted.count").int() as usize, 100 - siblings);
    assert_eq!(gpu.stats().kernel("common").unwrap().count, 5_000);
}

fn a_trace_over_its_cap_gets_a_summary_with_the_true_count(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(defaults().threshold_us(0).max_spans_per_trace(10));
    info_span!("request").in_scope(|| (0..30).for_each(|_| _ = rig.job(&gpu, "pass")));
    rig.wait();
    // With no flush: the summary follows by itself once the work is in.
    let arrived = || rig.layer.collector.spans_and_summaries();
    rig.wait_until(|_| !arrived().named("gpu_summary").is_empty());
    let spans = rig.layer.spans_and_summaries();
    assert!(spans.iter().filter(|it| it.has("gpu.kernel")).count() <= 10);
    let summary = spans.summary_of(spans.one("request"));
    let total_us = gpu.stats().kernel("pass").unwrap().total.as_micros() as i64;
    assert_eq!(summary.get("gpu.kernel_count"), 30);
    assert!(summary.get("gpu.busy_us").int().abs_diff(total_us) <= 1 + total_us as u64 / 500);
}

fn an_unsampled_trace_issues_no_queries(api: Backend) {
    let rig = Rig::new(api);
    // Made with capture off, so that not even a calibration has needed a query set.
    let mut gpu = rig.wrapper(all().capture(false));
    gpu.set_capture(true);
    let request = info_span!("request");
    request
        .set_traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00")
        .unwrap();
    request.in_scope(|| {
        gpu.wait("job", rig.job(&gpu, "pass")).unwrap();
        let mut encoder = rig.scene(&mut gpu, "pass");
        let query = gpu.profiler_mut().begin_pass_query("manual", &mut encoder);
        assert!(query.compute_pass_timestamp_writes().is_none());
        gpu.profiler_mut().end_query(&mut encoder, query);
        rig.present(&mut gpu, encoder);
    });
    drop(request);
    rig.assert_result();
    assert_eq!(rig.spans().len(), 0);
    assert_eq!((gpu.stats().measured, rig.query_sets()), (0, 0));
}

fn capture_can_be_toggled_with_frames_in_flight(api: Backend) {
    let rig = Rig::new(api);
    let mut gpu = rig.wrapper(all().capture(false));
    rig.frame(&mut gpu, "off");
    assert_eq!(rig.query_sets(), 0);

    gpu.set_capture(true);
    rig.frame(&mut gpu, "in flight");
    let half_done = rig.scene(&mut gpu, "half done");
    gpu.set_capture(false);
    rig.present(&mut gpu, half_done);
    rig.frame(&mut gpu, "off");
    rig.job(&gpu, "off");
    assert!(
        !tenzr::wgpu_30::wgpu_profiler::GpuProfiler::settings(gpu.profiler_mut())
            .enable_timer_queries
    );
    gpu.profiler_mut().end_frame().unwrap();
    let spans = rig.spans();
    spans.one("gpu_kernel: in flight");
    spans.one("gpu_kernel: half done");

    gpu.set_capture(true);
    rig.frame(&mut gpu, "again");
    rig.spans().one("gpu_kernel: again");
    assert_eq!(outcomes(&gpu), [6, 0, 0, 0]);
}

fn omitted_kernels_are_in_the_histogram_once_metrics_are_on(api: Backend) {
    for on in [false, true] {
        let rig = Rig::with(
            api,
            Features::all(),
            |it| if on { it.metrics(true) } else { it },
        );
        let gpu = rig.tracer(defaults().max_spans_per_second(0));
        (0..7).for_each(|_| _ = rig.job(&gpu, "pass"));
        assert_eq!(rig.spans().len(), 0);

        let mut metrics = rig.layer.collector.metrics().into_iter();
        let metric = metrics.rfind(|it| it.name == "gpu.kernel.duration");
        assert_eq!(metric.is_some(), on);
        let Some(Data::Histogram(histogram)) = metric.and_then(|it| it.data) else {
            assert!(!on, "it is no histogram");
            continue;
        };
        let mut points = histogram.data_points.iter();
        let point = points
            .find(|it| attributes(&it.attributes)["gpu.kernel"] == "pass")
            .unwrap();
        assert_eq!((point.count, point.bucket_counts.iter().sum()), (7, 7));
        let total = gpu.stats().kernel("pass").unwrap().total;
        assert!((point.sum() - total.as_secs_f64()).abs() < 1e-9);
    }
}

fn a_sampler_that_keeps_nothing_spares_even_the_calibration(api: Backend) {
    let rig = Rig::with(api, Features::all(), |it| it.sampler(Sampler::always_off()));
    let mut gpu = rig.wrapper(all());
    rig.frame(&mut gpu, "pass");
    rig.job(&gpu, "pass");
    rig.assert_result();
    assert_eq!((rig.spans().len(), rig.query_sets()), (0, 0));
}

fn uploads_that_the_host_timed_are_held_to_the_cap_and_are_no_work_of_the_devices(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(defaults().threshold_us(0).max_spans_per_trace(1));
    let target = buffer(&rig.device, 4, BufferUsages::COPY_DST);
    let upload = |_| gpu.write_buffer("upload", &target, 0, &[0; 4]);
    info_span!("request").in_scope(|| (0..2).for_each(upload));
    // A write that had to sleep on one of wgpu's locks begins with a wait, which the host timed too.
    let tree = rig.layer.spans_and_summaries().tree();
    assert_eq!(
        tree.replace("gpu_sync", "gpu_transfer"),
        "request(gpu_transfer: upload)"
    );
}

fn a_pause_leaves_out_a_pass_on_a_tracers_open_encoder(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    info_span!("request").in_scope(|| {
        let mut encoder = gpu.encoder("job");
        rig.run(encoder.scoped_compute_pass("before"), 2);
        marker::pause();
        rig.run(encoder.scoped_compute_pass("paused"), 2);
        marker::resume();
        rig.run(encoder.scoped_compute_pass("after"), 2);
        gpu.submit([encoder]);
    });
    let tree = rig.spans().tree().replace("gpu_kernel: ", "");
    assert_eq!(tree, "request(job(before after))");
    assert_eq!(outcomes(&gpu), [3, 0, 0, 0]);
}

fn a_pause_leaves_out_a_pass_in_a_wrappers_open_scope(api: Backend) {
    let rig = Rig::new(api);
    let mut gpu = rig.wrapper(all());
    info_span!("frame").in_scope(|| {
        let mut encoder = rig.encoder();
        let profiler = gpu.profiler_mut();
        let mut scene = profiler.scope("scene", &mut encoder);
        rig.run(scene.scoped_compute_pass("before"), 2);
        marker::pause();
        rig.run(scene.scoped_compute_pass("paused"), 2);
        let manual = profiler.begin_query("paused", &mut *scene);
        let manual = manual.with_parent(scene.query());
        profiler.end_query(&mut *scene, manual);
        marker::resume();
        rig.run(scene.scoped_compute_pass("after"), 2);
        drop(scene);
        rig.present(&mut gpu, encoder);
    });
    let tree = rig.spans().tree().replace("gpu_kernel: ", "");
    assert_eq!(tree, "frame(scene(before after))");
    assert_eq!(outcomes(&gpu), [3, 0, 0, 0]);
}
