//! Which request was slow, why the GPU was idle, and who launched its work.

use serde_json::{Value, json};
use tenzr::analysis::WorkKind;
use tenzr::format::TraceReader;

use crate::helpers::{EPOCH_NS, advice, chrome, column, otlp, report, summary, tenzr};

/// A span of the trace with this number, with times in microseconds.
pub fn span(
    trace: u32,
    (id, parent): (u32, u32),
    name: &str,
    us: (u64, u64),
    attributes: &[(&str, u64)],
) -> Value {
    let attribute = |(key, value): &(&str, u64)| json!({"key": key, "value": {"intValue": value}});
    json!({
        "traceId": format!("{trace:032x}"), "spanId": format!("{id:016x}"), "name": name,
        "parentSpanId": if parent == 0 { String::new() } else { format!("{parent:016x}") },
        "startTimeUnixNano": EPOCH_NS + us.0 * 1000, "endTimeUnixNano": EPOCH_NS + us.1 * 1000,
        "attributes": attributes.iter().map(attribute).collect::<Value>(),
    })
}

/// A request that prepares for 100 µs, waits in the queue, runs a kernel and a copy, and replies.
fn request(trace: u32, start: u64, wait: u64) -> [Value; 5] {
    let ran = start + 100 + wait;
    [
        span(trace, (1, 0), "request", (start, ran + 300), &[]),
        span(trace, (2, 1), "tokenize", (start, start + 100), &[]),
        span(
            trace,
            (3, 1),
            "gpu_kernel: infer",
            (ran, ran + 250),
            &[("gpu.queue_wait_us", wait)],
        ),
        span(trace, (4, 3), "gpu_kernel: matmul", (ran, ran + 200), &[]),
        span(
            trace,
            (5, 3),
            "gpu_transfer: read",
            (ran + 200, ran + 250),
            &[],
        ),
    ]
}

#[test]
fn the_slow_request_is_split_into_its_parts_beside_a_typical_one() {
    let mut spans = [
        request(1, 0, 0),
        request(2, 1000, 0),
        request(3, 2000, 4000),
    ]
    .concat();
    spans.push(span(4, (1, 0), "reindex", (1900, 2000), &[]));
    spans.push(span(4, (2, 1), "gpu_kernel: embed", (2000, 6100), &[]));
    spans.push(span(5, (1, 0), "housekeeping", (0, 6400), &[]));
    let trace = otlp(&spans);
    let found = report(&trace).json();
    let slow = &found["requests"][0];
    assert_eq!(slow["trace_id"], format!("{:032x}", 3));
    let parts = [
        "total_us",
        "device_us",
        "queue_wait_us",
        "transfer_us",
        "host_us",
    ];
    assert_eq!(
        parts.map(|key| &slow[key]),
        [4400.0, 200.0, 4000.0, 50.0, 150.0]
    );
    assert_eq!(
        parts.map(|key| &slow["typical"][key]),
        [400.0, 200.0, 0.0, 50.0, 150.0]
    );
    assert_eq!(
        [&slow["behind"]["kernel"], &slow["behind"]["request"]],
        ["embed", "reindex"]
    );
    assert!(
        advice(&found).contains("4.00 ms more waiting in the GPU's queue, behind `embed`"),
        "{found}"
    );
    assert_eq!(
        column(&found["launchers"], "device_us"),
        [("reindex", 4100.0), ("request", 750.0)]
    );
    assert!(
        tenzr(&["report", "-"], &trace)
            .stdout
            .contains("a typical request")
    );
    assert_eq!(
        report(tenzr(&["convert", "-", "-"], &trace).stdout).json(),
        found
    );
}

#[test]
fn a_gap_before_a_request_arrives_is_not_blamed_on_it() {
    let found = report(otlp(&[request(1, 0, 0), request(2, 5000, 0)].concat())).json();
    let causes = [
        ("(no request)", 4600.0),
        ("tokenize", 200.0),
        ("request", 100.0),
    ];
    assert_eq!(column(&found["idle_causes"], "idle_us"), causes);
    assert!(
        advice(&found).contains("leaves out 4.60 ms between requests"),
        "{found}"
    );
}

#[test]
fn a_span_that_is_entered_many_times_counts_its_busy_time() {
    let system = |id| {
        span(
            id,
            (1, 0),
            "system",
            (0, 1_000_000),
            &[("busy_ns", 2_000_000)],
        )
    };
    let mut spans = Vec::from_iter((1..=100).map(system));
    spans.push(span(1, (2, 1), "query", (10, 510), &[("busy_ns", 499_000)]));
    let found = report(otlp(&spans)).json();
    assert_eq!(
        column(&found["host_spans"], "self_us"),
        [("system", 199_500.0), ("query", 500.0)]
    );
}

/// PyTorch's events, as (category, name, thread, start, end, correlation).
fn pytorch(events: &[(&str, &str, u32, u32, u32, u32)]) -> String {
    let events = events.iter().map(|&(category, name, thread, start, end, correlation)| {
        json!({"ph": "X", "cat": category, "name": name, "pid": if category == "kernel" { 0 } else { 9 },
            "tid": thread, "ts": start, "dur": end - start, "args": {"correlation": correlation}})
    });
    events.collect::<Value>().to_string()
}

#[test]
fn a_gap_goes_to_the_thread_that_launches_next_and_then_to_latency_or_the_queue() {
    let found = report(pytorch(&[
        ("user_annotation", "## backward ##", 1, 0, 3000, 0),
        ("cpu_op", "sleep", 3, 0, 3000, 0),
        ("user_annotation", "next(loader)", 2, 0, 900, 0),
        ("cpu_op", "aten::div", 2, 100, 800, 0),
        ("cuda_runtime", "cudaLaunchKernel", 2, 900, 910, 1),
        ("kernel", "gemm", 7, 930, 1000, 1),
        ("cuda_runtime", "cudaLaunchKernel", 2, 920, 925, 2),
        ("kernel", "gemm", 7, 1500, 3000, 2),
    ]))
    .json();
    let causes = [
        ("next(loader)", 900.0),
        ("(queued, waiting on the device)", 500.0),
        ("(launch latency)", 20.0),
        ("cudaLaunchKernel", 10.0),
    ];
    assert_eq!(column(&found["idle_causes"], "idle_us"), causes);
}

#[test]
fn idle_causes_add_up_to_the_idle_time() {
    let mut rng = fastrand::Rng::with_seed(16);
    for _ in 0..200 {
        let mut events = Vec::new();
        for correlation in 1..8 {
            let (at, thread, ran) = (rng.u32(0..900), rng.u32(1..3), rng.u32(5..90));
            events.push((
                "cpu_op",
                "op",
                thread,
                at.saturating_sub(rng.u32(0..200)),
                at + rng.u32(5..50),
                0,
            ));
            events.push((
                "cuda_runtime",
                "cudaLaunchKernel",
                thread,
                at,
                at + 5,
                correlation,
            ));
            events.push((
                "kernel",
                "k",
                correlation,
                at + ran,
                at + ran + rng.u32(1..60),
                correlation,
            ));
        }
        let found: Value = serde_json::from_str(&summary(pytorch(&events)).to_json()).unwrap();
        let causes_us: f64 = column(&found["idle_causes"], "idle_us")
            .iter()
            .map(|cause| cause.1)
            .sum();
        assert_eq!(
            found["total_duration_us"],
            causes_us + found["devices"][0]["busy_us"].as_f64().unwrap()
        );
    }
}

#[test]
fn device_time_is_given_by_operation_module_and_the_programs_own_line() {
    let found = report(pytorch(&[
        ("python_function", "nn.Module: Linear_0", 1, 0, 100, 0),
        ("python_function", "model.py(12): forward", 1, 1, 99, 0),
        (
            "python_function",
            "torch/nn/modules/linear.py(124): forward",
            1,
            2,
            98,
            0,
        ),
        ("cpu_op", "aten::addmm", 1, 3, 97, 0),
        ("cuda_runtime", "cudaLaunchKernel", 1, 4, 9, 1),
        ("kernel", "gemm", 7, 10, 310, 1),
    ]))
    .json();
    for (list, name) in [
        ("launchers", "aten::addmm"),
        ("launchers_by_module", "Linear_0"),
        ("launchers_by_line", "model.py(12): forward"),
    ] {
        assert_eq!(column(&found[list], "device_us"), [(name, 300.0)]);
    }
}

#[test]
fn collectives_are_told_from_kernels_with_similar_names() {
    let kind = |reader: TraceReader, name| {
        let trace = reader
            .read(chrome(&[("kernel", name, 0, 9)]).as_bytes())
            .unwrap();
        trace.summary().kernels[0].kind
    };
    for name in [
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)",
        "void tensorrt_llm::kernels::twoShotAllReduceKernel<half>(int)",
        "all_reduce_two_shot_kernel<float>",
        "aiter::cross_device_reduce_1stage<half, 8>",
        "void deep_ep::internode_ll::dispatch<true>(void*)",
        "moeA2ADispatchKernel",
        "EpCombineIntraNodeKernel",
        "all-gather-start.3",
        "collective-permute.12",
    ] {
        assert_eq!(
            kind(TraceReader::new(), name),
            WorkKind::Collective,
            "{name}"
        );
    }
    for name in [
        "smallReduceKernel",
        "triton_poi_fused_all_gather_into_tensor_0",
        "void at::native::reduce_kernel<512, all_reduce_op>(int)",
        "deep_ep::layout::get_dispatch_layout<256>",
        "flash_fwd_mla_combine_kernel",
        "%fusion.3 = f32[8] fusion(%all-reduce.1)",
        "my_ring",
    ] {
        assert_eq!(kind(TraceReader::new(), name), WorkKind::Kernel, "{name}");
    }
    assert_eq!(
        kind(TraceReader::new().collective("ring"), "my_ring"),
        WorkKind::Collective
    );
}

#[test]
fn each_platforms_waits_are_synchronisation() {
    for name in [
        "hipStreamSynchronize",
        "zeEventHostSynchronize",
        "urEventWait",
        "synchronizeStream",
    ] {
        assert!(
            summary(chrome(&[("runtime", name, 0, 9)])).host_spans[0].is_sync,
            "{name}"
        );
    }
}

#[test]
fn a_chain_of_100_000_spans_is_converted_and_analysed() {
    let chain = (1..=100_000).map(|id| {
        span(
            1,
            (id, id - 1),
            "call",
            (id.into(), 300_000 - u64::from(id)),
            &[],
        )
    });
    let converted = tenzr(&["convert", "-", "-"], otlp(&Vec::from_iter(chain))).stdout;
    assert_eq!(
        column(&report(converted).json()["host_spans"], "self_us"),
        [("call", 299_998.0)]
    );
}

#[test]
fn a_chosen_step_of_a_gpu_that_runs_behind_the_host_is_not_idle() {
    let steps = ["ProfilerStep#0", "ProfilerStep#1", "ProfilerStep#2"];
    let events = (0..).zip(steps).flat_map(|(step, name)| {
        [
            ("user_annotation", name, 1, step * 100, step * 100 + 100, 0),
            (
                "cuda_runtime",
                "cudaLaunchKernel",
                1,
                step * 100 + 1,
                step * 100 + 5,
                step + 1,
            ),
            (
                "kernel",
                "gemm",
                7,
                step * 1000 + 10,
                step * 1000 + 1010,
                step + 1,
            ),
        ]
    });
    let found = tenzr(
        &["report", "-", "--json", "--steps", "2"],
        pytorch(&Vec::from_iter(events)),
    )
    .json();
    assert_eq!(found["idle_causes"], json!([]));
    assert!(
        advice(&found).contains("(100.0% of") && !advice(&found).contains("profiler"),
        "{found}"
    );
}

#[test]
fn concurrent_steps_stay_apart_and_a_wait_for_the_display_is_no_fault() {
    let step = |trace, end| span(trace, (1, 0), "step", (0, end), &[]);
    let found = report(otlp(&[step(1, 90), step(2, 50)])).json();
    assert_eq!(
        column(&found["steps"], "total_us"),
        [("step", 90.0), ("step", 50.0)]
    );
    let found = report(chrome(&[
        ("kernel", "draw", 0, 3),
        ("api", "vkQueuePresentKHR", 3, 16),
    ]))
    .json();
    assert!(advice(&found).contains("is no fault"), "{found}");
}
