//! `GpuTracer`.

use std::time::Duration;

use tenzr::wgpu_30::wgpu::Backend;
use tracing::info_span;

use crate::rig::{Rig, all, mark};

on_each_api!(
    eighty_requests_on_eight_threads_each_get_their_own_kernels,
    scopes_nested_on_four_threads_and_submitted_in_reverse_stay_paired,
    a_pending_scope_does_not_lengthen_the_cpu_span,
    a_last_submission_arrives_while_the_program_is_idle,
    an_engine_can_submit_for_itself,
    queue_wait_explains_the_time_behind_another_request,
    one_encoder_can_carry_the_passes_of_several_requests,
    work_outside_any_span_starts_a_trace,
    dropping_the_tracer_collects_what_is_outstanding,
    spans_describe_the_device_and_the_dispatches,
);

fn eighty_requests_on_eight_threads_each_get_their_own_kernels(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    rig.on_threads(8, |_| {
        for _ in 0..10 {
            let _request = info_span!("request").entered();
            let mut encoder = gpu.encoder("infer");
            rig.run(encoder.scope("layer").scoped_compute_pass("matmul"), 2);
            mark("submit");
            gpu.wait("infer", gpu.submit([encoder])).unwrap();
            gpu.flush().unwrap();
            mark("done");
        }
    });
    rig.assert_result();

    let spans = rig.spans();
    assert_eq!(spans.named("request").len(), 80);
    assert_eq!(spans.named("gpu_kernel: matmul").len(), 80);
    for request in spans.named("request") {
        let infer = spans.child(request, "gpu_kernel: infer");
        let matmul = spans.child(
            spans.child(infer, "gpu_kernel: layer"),
            "gpu_kernel: matmul",
        );
        spans.assert_between_marks(request, infer);
        assert!(
            infer.start_time_unix_nano <= matmul.start_time_unix_nano
                && matmul.end_time_unix_nano <= infer.end_time_unix_nano
        );
    }
    assert_eq!(rig.messages(), [""; 0]);
}

fn scopes_nested_on_four_threads_and_submitted_in_reverse_stay_paired(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    let encoders = rig.on_threads(4, |thread| {
        let mut encoder = gpu.encoder(format!("outer{thread}"));
        rig.run(encoder.scoped_compute_pass(format!("inner{thread}")), 2);
        encoder
    });
    gpu.submit(encoders.into_iter().rev());

    let spans = rig.spans();
    for thread in 0..4 {
        spans.child(
            spans.one(&format!("gpu_kernel: outer{thread}")),
            &format!("gpu_kernel: inner{thread}"),
        );
    }
    let (first, last) = (
        spans.one("gpu_kernel: outer3"),
        spans.one("gpu_kernel: outer0"),
    );
    // Each encoder is placed by itself, with what was known of the clock by then.
    let [first_us, last_us] = [first, last].map(|span| span.get("gpu.queue_wait_us").int());
    let slack_us = [first, last].map(|span| span.get("gpu.clock_uncertainty_us").int());
    assert!(first_us <= last_us + slack_us.iter().sum::<i64>());
}

fn a_pending_scope_does_not_lengthen_the_cpu_span(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    let mut encoder = info_span!("request").in_scope(|| gpu.encoder("late"));
    assert_eq!(
        rig.spans().len(),
        1,
        "the request has ended, and is delivered"
    );
    rig.run(encoder.scoped_compute_pass("pass"), 2);
    gpu.submit([encoder]);

    let spans = rig.spans();
    let request = spans.one("request");
    let late = spans.child(request, "gpu_kernel: late");
    spans.child(late, "gpu_kernel: pass");
    assert!(request.end_time_unix_nano <= late.start_time_unix_nano);
}

fn a_last_submission_arrives_while_the_program_is_idle(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    for round in 1..=2 {
        rig.job(&gpu, "last");
        rig.wait();
        rig.wait_until(|spans| spans.named("gpu_kernel: last").len() == round);
    }
}

fn an_engine_can_submit_for_itself(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    info_span!("request").in_scope(|| {
        let mut encoder = gpu.wrap_encoder("engine", rig.encoder());
        rig.run(encoder.scoped_compute_pass("pass"), 2);
        let commands = encoder.finish();
        // Long enough for the tracer's thread to map the results too early, if it would.
        std::thread::sleep(Duration::from_millis(60));
        gpu.flush().unwrap();
        mark("submit");
        rig.queue.submit([commands]);
        rig.wait();
        rig.wait_until(|spans| spans.named("gpu_kernel: pass").len() == 1);
        mark("done");
    });
    rig.assert_result();

    let spans = rig.spans();
    let request = spans.one("request");
    let engine = spans.child(request, "gpu_kernel: engine");
    let slack_ns = 1_000 * engine.get("gpu.clock_uncertainty_us").int() as u64;
    let submit_ns = spans.child(request, "submit").start_time_unix_nano;
    assert!(submit_ns <= engine.start_time_unix_nano + slack_ns);
    let since_submit_ns = engine.start_time_unix_nano.saturating_sub(submit_ns);
    assert!(engine.get("gpu.queue_wait_us").int() as u64 <= since_submit_ns / 1_000 + 1);
}

fn one_encoder_can_carry_the_passes_of_several_requests(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    let requests = [info_span!("first"), info_span!("second")];
    let mut encoder = info_span!("batcher").in_scope(|| gpu.encoder("batch"));
    for request in requests {
        request.in_scope(|| rig.run(encoder.scoped_compute_pass("pass"), 2));
    }
    gpu.submit([encoder]);

    let spans = rig.spans();
    spans.child(spans.one("batcher"), "gpu_kernel: batch");
    spans.child(spans.one("first"), "gpu_kernel: pass");
    spans.child(spans.one("second"), "gpu_kernel: pass");
}

fn work_outside_any_span_starts_a_trace(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    rig.job(&gpu, "pass");
    let spans = rig.spans();
    let job = spans.one("gpu_kernel: job");
    assert!(job.parent_span_id.is_empty());
    spans.child(job, "gpu_kernel: pass");
}

fn dropping_the_tracer_collects_what_is_outstanding(api: Backend) {
    let rig = Rig::new(api);
    rig.job(&rig.tracer(all()), "service");
    rig.frame(&mut rig.wrapper(all()), "frame");
    let spans = rig.spans();
    spans.one("gpu_kernel: service");
    spans.one("gpu_kernel: frame");
}

fn spans_describe_the_device_and_the_dispatches(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all().slow_threshold_us(0));
    let label = String::from("gemm \"α\"\n");
    for _ in 0..2 {
        let mut encoder = gpu.encoder("job");
        let mut pass = encoder.scoped_compute_pass(&label);
        rig.bind(&mut pass);
        pass.set_workgroup_size([64, 1, 1]);
        pass.set_elements(512);
        pass.set_attribute("model.layer", 7);
        pass.set_attribute("gpu.backend", "mine");
        pass.dispatch_workgroups(3, 2, 1);
        pass.scope("tail").dispatch_workgroups(2, 1, 1);
        drop(pass);
        gpu.submit([encoder]);
        gpu.flush().unwrap();
    }

    let spans = rig.spans();
    let passes = spans.named(&format!("gpu_kernel: {label}"));
    let (pass, job) = (passes[0], spans.named("gpu_kernel: job")[0]);
    let texts = [
        "gpu.kernel",
        "gpu.backend",
        "gpu.api",
        "gpu.device.name",
        "gpu.workgroup_size",
        "gpu.timing",
    ];
    let name = rig.device.adapter_info().name;
    assert_eq!(
        texts.map(|key| pass.get(key)),
        [
            label.as_str(),
            "wgpu",
            api.to_str(),
            name.as_str(),
            "64x1x1",
            "device"
        ]
    );
    let numbers = [
        "gpu.dispatch_count",
        "gpu.workgroup_count",
        "gpu.elements",
        "model.layer",
    ];
    assert_eq!(numbers.map(|key| pass.get(key).int()), [2, 8, 512, 7]);
    assert_eq!(
        pass.get("gpu.duration_us").int() as u64,
        (pass.duration_ns() + 500) / 1_000
    );
    assert_eq!(pass.get("gpu.is_slow"), true);
    assert!(
        !pass.has("gpu.slowdown"),
        "a first run has nothing to be compared with"
    );
    let ratio = passes[1].duration_ns() as f64 / pass.duration_ns() as f64;
    assert!((passes[1].get("gpu.slowdown").float() - ratio).abs() < 0.001);

    assert!(job.has("gpu.queue_wait_us") && !pass.has("gpu.queue_wait_us"));
    assert!(!job.has("gpu.workgroup_count"));
    let reports_memory = rig.device.generate_allocator_report().is_some();
    assert_eq!(job.has("gpu.memory.allocated_bytes"), reports_memory);
    assert_eq!(gpu.stats().memory_reserved_bytes.is_some(), reports_memory);
}

fn queue_wait_explains_the_time_behind_another_request(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    let (mut ahead, mut behind) = (gpu.encoder("ahead"), gpu.encoder("behind"));
    rig.run(ahead.scoped_compute_pass("long"), rig.busy_workgroups());
    rig.run(behind.scoped_compute_pass("short"), 1);
    gpu.submit([ahead, behind]);

    let spans = rig.spans();
    let behind = spans.one("gpu_kernel: behind");
    let explained_us =
        behind.get("gpu.queue_wait_us").int() + behind.get("gpu.clock_uncertainty_us").int();
    assert!(explained_us >= spans.one("gpu_kernel: long").get("gpu.duration_us").int());
}
