//! What a trace shows of an engine's work.

use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use tenzr::{Sampler, SpanExt, marker};
use tracing::info_span;

use super::rig::{Engine, Rig, all, buffer, descriptor, is_spoiled_by_rendering, pass};
use super::traced_instance;
use super::wgpu::{self, Backend, BufferUsages as Usage, Features};
use crate::support::{Observer, Val};

on_each_api!(
    eighty_requests_on_eight_threads_each_hold_their_kernel,
    debug_groups_nest_passes_and_dispatches,
    an_unlabelled_pass_takes_the_name_of_its_pipeline,
    a_first_dispatch_runs_in_its_place_whatever_follows_it,
    copies_have_their_direction_and_bytes,
    a_render_pass_is_timed_and_draws_the_same,
    each_pass_is_under_the_span_that_recorded_it,
    sampled_and_unsampled_work_can_share_an_encoder,
    work_in_no_span_shares_a_trace_with_its_encoder,
    a_pause_leaves_out_work_on_an_open_encoder,
    a_pause_leaves_out_work_whose_parent_an_engine_chooses,
    a_pass_keeps_the_timestamps_of_its_engine_and_is_timed_as_well,
    hundreds_of_passes_in_one_encoder_all_arrive_in_order,
    short_work_is_left_out_and_summed_up,
    a_pass_and_its_dispatches_count_once_in_the_summary_and_in_the_metrics,
);

pub fn eighty_requests(rig: &Rig) {
    let engine = &rig.engine;
    rig.layer.on_threads(8, |_| {
        for _ in 0..10 {
            info_span!("request").in_scope(|| engine.wait_for(engine.job()));
        }
    });
    let spans = rig.spans();
    let (requests, kernels) = (spans.named("request"), spans.named("gpu_kernel: churn"));
    // On a busy machine, one thread's call can be blocked behind another's.
    let others = (spans.iter().filter(|it| !it.name.starts_with("gpu_sync: "))).count();
    assert_eq!((requests.len(), kernels.len(), others), (80, 80, 160));
    for request in requests {
        let own: Vec<_> = (kernels.iter().filter(|kernel| kernel.is_child_of(request))).collect();
        let [kernel] = own[..] else {
            panic!("{} kernels in a request", own.len());
        };
        assert!(kernel.start_time_unix_nano >= request.start_time_unix_nano);
        assert!(kernel.end_time_unix_nano <= request.end_time_unix_nano);
        assert_eq!(kernel.get("gpu.timing"), "device");
    }
    assert_eq!(rig.layer.messages(), [""; 0]);
}

fn eighty_requests_on_eight_threads_each_hold_their_kernel(api: Backend) {
    let rig = Rig::new(api);
    eighty_requests(&rig);
    rig.assert_result();
}

fn debug_groups_nest_passes_and_dispatches(api: Backend) {
    let rig = Rig::new(api);
    let (softmax, arguments) = (
        rig.kernel(Some("softmax")),
        buffer(&rig.device, 12, Usage::INDIRECT | Usage::COPY_DST),
    );
    rig.queue
        .write_buffer(&arguments, 0, bytemuck::cast_slice(&[3u32, 1, 1]));
    let request = info_span!("request").entered();
    rig.submit(|encoder| {
        encoder.push_debug_group("empty");
        encoder.pop_debug_group();
        encoder.push_debug_group("model");
        {
            let mut pass = pass(encoder, "attention");
            softmax.dispatch(&mut pass, 5);
            pass.push_debug_group("head");
            rig.churn(&mut pass);
            pass.pop_debug_group();
        }
        {
            let mut pass = pass(encoder, "sample");
            softmax.bind(&mut pass);
            pass.dispatch_workgroups_indirect(&arguments, 0);
        }
        encoder.pop_debug_group();
    });
    drop(request);
    let spans = rig.spans();
    let (attention, sample) = (
        spans.one("gpu_kernel: attention"),
        spans.one("gpu_kernel: sample"),
    );
    assert_eq!(attention.get("gpu.dispatch_count"), 2);
    assert_eq!(attention.get("gpu.workgroup_count"), 7);
    assert_eq!(sample.get("gpu.workgroup_count"), Val::Absent);
    if rig.times_dispatches {
        assert_eq!(
            rig.tree(),
            "request(model(attention(softmax head(churn)) sample(softmax)))"
        );
        assert_eq!(spans.one("gpu_kernel: churn").get("gpu.workgroup_count"), 2);
    } else {
        assert_eq!(rig.tree(), "request(model(attention sample))");
    }
    for span in spans.iter().filter(|span| span.name != "request") {
        let parent = spans.parent_of(span).unwrap();
        assert!(span.start_time_unix_nano >= parent.start_time_unix_nano);
        assert!(parent.name == "request" || span.end_time_unix_nano <= parent.end_time_unix_nano);
    }
}

fn an_unlabelled_pass_takes_the_name_of_its_pipeline(api: Backend) {
    let rig = Rig::new(api);
    let nameless = rig.kernel(None);
    rig.submit(|encoder| {
        rig.churn(&mut pass(encoder, ""));
        nameless.dispatch(&mut pass(encoder, ""), 1);
        let mut mixed = pass(encoder, "");
        rig.churn(&mut mixed);
        nameless.dispatch(&mut mixed, 1);
    });
    let inside = if rig.times_dispatches {
        "(churn churn.wgsl)"
    } else {
        ""
    };
    assert_eq!(rig.tree(), format!("churn churn.wgsl compute pass{inside}"));
}

fn a_first_dispatch_runs_in_its_place_whatever_follows_it(api: Backend) {
    let rig = Rig::new(api);
    let other = rig.kernel_on(&buffer(&rig.device, 256, Usage::STORAGE), Some("other"));
    rig.submit(|encoder| {
        // Were it to run after the next pipeline is bound, the output would stay unwritten.
        let mut rebound = pass(encoder, "rebound");
        rig.churn(&mut rebound);
        other.bind(&mut rebound);
        drop(rebound);
        // They put a sole dispatch at every place in a block of queries.
        (0..70).for_each(|_| other.dispatch(&mut pass(encoder, "alone"), 1));
    });
    let spans = rig.spans();
    for pass in spans.named("gpu_kernel: alone") {
        let inside: Vec<_> = spans.iter().filter(|span| span.is_child_of(pass)).collect();
        assert_eq!(inside.len(), usize::from(rig.times_dispatches));
        for dispatch in inside {
            assert_eq!(dispatch.get("gpu.timing"), "device");
            assert_eq!(dispatch.duration_ns(), pass.duration_ns());
        }
    }
    assert_eq!(spans.len(), if rig.times_dispatches { 142 } else { 71 });
    rig.assert_result();
    assert_eq!(rig.layer.messages(), [""; 0]);
}

fn rows(buffer: &wgpu::Buffer) -> wgpu::TexelCopyBufferInfo<'_> {
    let layout = wgpu::TexelCopyBufferLayout {
        bytes_per_row: Some(256),
        ..Default::default()
    };
    wgpu::TexelCopyBufferInfo { buffer, layout }
}

fn copies_have_their_direction_and_bytes(api: Backend) {
    let rig = Rig::new(api);
    let staging = buffer(&rig.device, 4_096, Usage::MAP_WRITE | Usage::COPY_SRC);
    let storage = buffer(&rig.device, 4_096, Usage::COPY_DST | Usage::COPY_SRC);
    let readback = buffer(&rig.device, 4_096, Usage::MAP_READ | Usage::COPY_DST);
    let (first, second) = (rig.texture(), rig.texture());
    rig.submit(|encoder| {
        encoder.copy_buffer_to_buffer(&staging, 96, &storage, 0, None);
        encoder.copy_buffer_to_texture(rows(&storage), first.as_image_copy(), first.size());
        encoder.copy_texture_to_texture(
            first.as_image_copy(),
            second.as_image_copy(),
            first.size(),
        );
        encoder.copy_texture_to_buffer(second.as_image_copy(), rows(&readback), first.size());
        encoder.copy_buffer_to_buffer(&storage, 0, &readback, 2_048, 512);
    });
    let spans = rig.spans();
    assert_eq!(spans.len(), 5, "{}", spans.tree());
    for (name, direction, bytes) in [
        ("buffer_to_buffer", "cpu_to_gpu", 4_000),
        ("buffer_to_texture", "gpu_to_gpu", 1_024),
        ("texture_to_texture", "gpu_to_gpu", 1_024),
        ("texture_to_buffer", "gpu_to_cpu", 1_024),
        ("buffer_to_buffer", "gpu_to_cpu", 512),
    ] {
        let copies = spans.named(&format!("gpu_transfer: copy_{name}"));
        let copy = copies
            .iter()
            .find(|copy| copy.get("gpu_transfer.bytes") == bytes);
        assert_eq!(copy.expect(name).get("gpu_transfer.direction"), direction);
    }
}

fn a_render_pass_is_timed_and_draws_the_same(api: Backend) {
    let rig = Rig::new(api);
    let (target, pixels) = (
        rig.texture(),
        buffer(&rig.device, 1_024, Usage::MAP_READ | Usage::COPY_DST),
    );
    info_span!("frame").in_scope(|| rig.submit(|encoder| rig.clear(encoder, "sky", &target)));
    assert_eq!(rig.tree(), "frame(sky)");
    rig.submit(|encoder| {
        encoder.copy_texture_to_buffer(target.as_image_copy(), rows(&pixels), target.size())
    });
    assert_eq!(rig.read(&pixels), [0, 255, 0, 255].repeat(256));
}

fn each_pass_is_under_the_span_that_recorded_it(api: Backend) {
    let rig = Rig::new(api);
    let mut encoder = rig.encoder();
    encoder.push_debug_group("batch");
    info_span!("first").in_scope(|| rig.churn(&mut pass(&mut encoder, "")));
    {
        let mut pass = info_span!("second").in_scope(|| pass(&mut encoder, "shared"));
        info_span!("third").in_scope(|| rig.churn(&mut pass));
        rig.churn(&mut pass);
    }
    encoder.pop_debug_group();
    info_span!("submit").in_scope(|| rig.queue.submit([encoder.finish()]));
    let expected = if rig.times_dispatches {
        "first(batch(churn)) second(batch(shared(churn))) third(churn) submit"
    } else {
        "first(batch(churn)) second(batch(shared)) third submit"
    };
    assert_eq!(rig.tree(), expected);
}

fn sampled_and_unsampled_work_can_share_an_encoder(api: Backend) {
    let rig = Rig::new(api);
    let unsampled = info_span!("unsampled");
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";
    unsampled.set_traceparent(parent).unwrap();
    rig.submit(|encoder| {
        unsampled.in_scope(|| (0..2).for_each(|_| drop(pass(encoder, "unseen"))));
        info_span!("request").in_scope(|| rig.churn(&mut pass(encoder, "")));
        unsampled.in_scope(|| (0..2).for_each(|_| drop(pass(encoder, "unseen"))));
        drop(pass(encoder, "in no span"));
    });
    assert_eq!(rig.tree(), "request(churn) in no span");
}

fn work_in_no_span_shares_a_trace_with_its_encoder(api: Backend) {
    let rig = Rig::new(api);
    rig.submit(|encoder| (0..3).for_each(|_| rig.churn(&mut pass(encoder, ""))));
    rig.job();
    let mut traces: Vec<_> = rig
        .spans()
        .iter()
        .map(|span| span.trace_id.clone())
        .collect();
    assert_eq!(traces.len(), 4);
    traces.sort_unstable();
    traces.dedup();
    assert_eq!(traces.len(), 2);
}

fn a_pass_keeps_the_timestamps_of_its_engine_and_is_timed_as_well(api: Backend) {
    let rig = Rig::with(descriptor(api), all(), Features::TIMESTAMP_QUERY);
    let set = rig.device.create_query_set(&wgpu::QuerySetDescriptor {
        label: None,
        ty: wgpu::QueryType::Timestamp,
        count: 2,
    });
    let resolved = buffer(&rig.device, 16, Usage::QUERY_RESOLVE | Usage::COPY_SRC);
    let readback = buffer(&rig.device, 16, Usage::MAP_READ | Usage::COPY_DST);
    rig.submit(|encoder| {
        rig.churn(
            &mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                label: Some("profiled"),
                timestamp_writes: Some(wgpu::ComputePassTimestampWrites {
                    query_set: &set,
                    beginning_of_pass_write_index: Some(0),
                    end_of_pass_write_index: Some(1),
                }),
            }),
        );
        encoder.resolve_query_set(&set, 0..2, &resolved, 0);
        encoder.copy_buffer_to_buffer(&resolved, 0, &readback, 0, None);
    });
    let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(&rig.read(&readback));
    assert!(0 < start && start < end);
    let own_ns = (end - start) as f64 * f64::from(rig.queue.get_timestamp_period());
    assert!(rig.spans().one("gpu_kernel: profiled").duration_ns() as f64 >= own_ns * 0.99);
}

fn hundreds_of_passes_in_one_encoder_all_arrive_in_order(api: Backend) {
    let rig = Rig::new(api);
    // Twice, so that the second time uses queries again. It takes several query sets.
    for round in 0..2 {
        rig.submit(|encoder| {
            for number in 0..600 {
                rig.churn(&mut pass(
                    encoder,
                    &format!("step {:04}", round * 600 + number),
                ));
            }
        });
        rig.spans();
    }
    let spans = rig.spans();
    let steps: Vec<_> = (spans.iter().map(|span| &span.name))
        .filter(|name| name.contains("step"))
        .collect();
    assert_eq!(steps.len(), 1_200);
    assert!(steps.is_sorted());
    assert_eq!(rig.layer.messages(), [""; 0]);
}

fn short_work_is_left_out_and_summed_up(api: Backend) {
    let config = all().trace_all(false).threshold_us(60_000_000);
    let rig = Rig::with(descriptor(api), config, Features::empty());
    info_span!("request").in_scope(|| rig.job());
    assert_eq!(rig.tree(), "request");
}

#[test]
fn an_unsampled_request_leaves_no_span_and_the_same_result() {
    let layer = Observer::new(|builder| builder.sampler(Sampler::always_off()));
    let instance = traced_instance(descriptor(Backend::Vulkan), all()).unwrap();
    let engine = Engine::new(&instance, Features::empty());
    info_span!("request").in_scope(|| engine.job());
    engine.assert_result();
    assert_eq!(layer.spans().tree(), "");
}

#[test]
fn an_instance_that_no_engine_used_says_so_once() {
    let layer = Observer::new(|builder| builder);
    for _ in 0..2 {
        drop(traced_instance(descriptor(Backend::Vulkan), all()).unwrap());
    }
    layer.assert_says("no device was requested");
}

#[test]
fn a_device_that_ran_nothing_says_what_to_use() {
    let Rig { engine, layer } = Rig::new(Backend::Vulkan);
    drop(engine);
    layer.assert_says("`tenzr run`");
}

fn a_pass_and_its_dispatches_count_once_in_the_summary_and_in_the_metrics(api: Backend) {
    let layer = Observer::new(|builder| builder.variable("OTEL_METRICS_EXPORTER", "otlp"));
    let instance = traced_instance(descriptor(api), all()).unwrap();
    let engine = Engine::new(&instance, Features::empty());
    info_span!("request").in_scope(|| {
        engine.wait_for(engine.submit(|encoder| {
            let mut three = pass(encoder, "three");
            (0..3).for_each(|_| engine.churn(&mut three));
        }));
    });
    let spans = layer.spans_and_summaries();
    let kernels = spans.named("gpu_kernel: churn");
    let total_us = kernels
        .iter()
        .map(|kernel| kernel.duration_ns())
        .sum::<u64>() as f64
        / 1e3;
    let summary = spans.one("gpu_summary");
    assert_eq!(summary.get("gpu.kernel_count"), 3);
    assert!((summary.get("gpu.busy_us").int() as f64 - total_us).abs() <= 1.0 + total_us / 500.0);

    let mut metrics = layer.collector.metrics().into_iter();
    let durations = metrics.rfind(|metric| metric.name == "gpu.kernel.duration");
    let Some(Data::Histogram(durations)) = durations.unwrap().data else {
        panic!("it is no histogram");
    };
    let seconds: f64 = durations.data_points.iter().map(|point| point.sum()).sum();
    assert!((seconds * 1e6 - total_us).abs() < 1.0, "{seconds} s");
}

fn a_pause_leaves_out_work_on_an_open_encoder(api: Backend) {
    for span in [|| info_span!("request"), tracing::Span::none] {
        let rig = Rig::new(api);
        let paused = rig.kernel(Some("paused"));
        let copy = buffer(&rig.device, 256, Usage::COPY_DST);
        let entered = span().entered();
        rig.submit(|encoder| {
            let mut before = pass(encoder, "before");
            rig.churn(&mut before);
            marker::pause();
            paused.dispatch(&mut before, 1);
            drop(before);
            paused.dispatch(&mut pass(encoder, "paused"), 1);
            encoder.copy_buffer_to_buffer(&rig.output, 0, &copy, 0, None);
            marker::resume();
            drop(pass(encoder, "after"));
        });
        drop(entered);
        let tree = rig.tree();
        assert!(tree.contains("before") && tree.contains("after"), "{tree}");
        assert!(!tree.contains("paused") && !tree.contains("copy"), "{tree}");
    }
}

fn a_pause_leaves_out_work_whose_parent_an_engine_chooses(api: Backend) {
    // Once any thread has chosen parents, no device of the process says that it was unused.
    if crate::support::rerun(&[]).is_some() {
        return;
    }
    let rig = Rig::new(api);
    let parent = info_span!("request").in_scope(tenzr::engine::Parent::current);
    let engine = &rig.engine;
    rig.layer.on_threads(1, |_| {
        let parent = parent.clone();
        tenzr::engine::choose_parents(move |_| parent.clone());
        engine.submit(|encoder| {
            drop(pass(encoder, "before"));
            marker::pause();
            drop(pass(encoder, "paused"));
            marker::resume();
        });
    });
    assert_eq!(rig.tree(), "request(before)");
}

#[test]
fn a_kernel_after_a_render_pass_has_its_true_time_or_is_counted_invalid() {
    // The kernel takes at least 10 ms on any CPU, and Mesa 22's fault makes it read as about 0.1 ms.
    const LEAST_TRUE_NS: u64 = 2_000_000;
    let rig = Rig::new(Backend::Vulkan);
    let slow = |label| {
        let _request = info_span!("request", otel.name = label).entered();
        rig.submit(|encoder| rig.pipeline.dispatch(&mut pass(encoder, ""), 1_000));
    };
    slow("before");
    // A pass that is not timed has the same effect.
    marker::pause();
    rig.submit(|encoder| rig.clear(encoder, "unseen", &rig.texture()));
    marker::resume();
    slow("after");
    rig.submit(|encoder| rig.clear(encoder, "sky", &rig.texture()));

    rig.wait();
    let spans = rig.layer.spans_and_summaries();
    spans.one("gpu_kernel: sky");
    let kernels = spans.named("gpu_kernel: churn");
    assert!(kernels.iter().all(|it| it.duration_ns() >= LEAST_TRUE_NS));
    if is_spoiled_by_rendering(&rig.device) {
        assert!(kernels.len() == 1 && kernels[0].is_child_of(spans.one("before")));
        let summary = spans.summary_of(spans.one("after"));
        assert_eq!(summary.get("gpu.untimed_count"), 1);
        rig.layer.assert_says("Mesa 22");
    } else {
        assert_eq!(kernels.len(), 2);
    }
}
