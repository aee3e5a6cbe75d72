//! The figures, the bottleneck and the report.

use serde_json::json;
use tenzr::analysis::{Bottleneck, WorkKind};

use crate::helpers::{FIXTURE, chrome, report, summary, tenzr};

#[test]
fn a_file_of_format_1_gives_its_known_figures() {
    let ran = report(FIXTURE);
    let found = ran.json();
    assert_eq!(
        (&found["total_events"], &found["total_duration_us"]),
        (&json!(15), &json!(1000.0))
    );
    let device = json!({
        "name": "Model X", "total_us": 900.0, "busy_us": 810.0, "idle_us": 90.0, "compute_us": 610.0,
        "transfer_us": 100.0, "collective_us": 150.0, "exposed_transfer_us": 100.0,
        "exposed_collective_us": 100.0, "exposed_sync_us": 30.0,
    });
    assert_eq!(found["devices"], json!([device]));
    let matmul = json!({
        "name": "matmul", "kind": "kernel", "count": 2, "total_us": 500.0, "mean_us": 250.0,
        "median_us": 250.0, "min_us": 200.0, "max_us": 300.0, "bytes": null, "is_estimated": false,
    });
    assert_eq!(found["kernels"][0], matmul);
    assert_eq!(found["transfers"][0]["bytes"], 4096);
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
    assert_eq!(found["lost_records"], 3);
    assert!(ran.stderr.contains("(queue full): 3"), "{ran:?}");
}

#[test]
fn the_report_gives_energy_and_peak_memory_and_names_throttled_kernels() {
    let text = tenzr(&["report", "-"], FIXTURE).stdout;
    assert!(
        text.contains("energy 0.25 J, peak power 300.0 W, peak memory 4.0 KiB"),
        "{text}"
    );
    let advice = summary(FIXTURE)
        .identify_bottlenecks()
        .recommendations
        .pop()
        .unwrap();
    assert!(
        advice.contains("throttled (thermal) for 500.00 µs, and `matmul` ran slowly"),
        "{advice}"
    );
}

#[test]
fn throttling_of_another_model_is_not_blamed() {
    let other = r#",{"ph":"M","name":"process_name","pid":99,"args":{"name":"gpu1 Model X"}},
        {"ph":"C","name":"hw.power","pid":99,"ts":0,"args":{"value":2}},
        {"ph":"C","name":"hw.power","pid":99,"ts":3e6,"args":{"value":4}}]}"#;
    let trace = FIXTURE
        .replace("gpu0 Model X", "gpu0 Model Y")
        .replace("\n]}", other);
    let hardware = summary(trace).hardware;
    assert_eq!(hardware[0].throttling[0].slow_kernels, [""; 0]);
    assert_eq!(
        hardware[1].energy_j,
        Some(9.0),
        "from power, where there is no energy counter"
    );
}

#[test]
fn every_spelling_of_a_collective_kernel_is_communication() {
    for name in [
        "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)",
        "ncclDevKernel_AllGather_RING_LL",
        "ncclkernel_allreduce",
        "void rccl_main_kernel<float>",
        "rcclGenericKernel",
    ] {
        let found = summary(chrome(&[
            ("kernel", "gemm", 0, 30),
            ("kernel", name, 20, 40),
        ]));
        let (device, verdict) = (&found.devices[0], found.identify_bottlenecks());
        assert_eq!(
            (
                device.compute_us,
                device.collective_us,
                device.exposed_collective_us
            ),
            (30.0, 20.0, 10.0)
        );
        assert_eq!(
            (
                verdict.compute_to_comm_ratio,
                verdict.collective_overlap_pct
            ),
            (Some(1.5), Some(50.0))
        );
        assert_eq!(
            (verdict.collective_comm_pct, found.kernels[1].kind),
            (50.0, WorkKind::Collective)
        );
    }
}

#[test]
fn with_no_collectives_nothing_is_said_of_them() {
    let trace = chrome(&[("kernel", "funccleanup", 0, 30)]);
    let text = tenzr(&["report", "-"], &trace).stdout;
    assert!(
        text.starts_with("Bottleneck: compute")
            && !text.contains("ollective")
            && !text.contains("NaN"),
        "{text}"
    );
    assert_eq!(
        report(&trace).json()["bottleneck"]["compute_to_comm_ratio"],
        json!(null)
    );
}

#[test]
fn each_bottleneck_is_named_with_advice_that_cites_the_trace() {
    for (category, name, expected) in [
        ("kernel", "attention", Bottleneck::Compute),
        ("gpu_memcpy", "Memcpy HtoD", Bottleneck::Transfer),
        ("kernel", "ncclKernel_AllReduce", Bottleneck::Collectives),
        (
            "cuda_runtime",
            "cudaStreamSynchronize",
            Bottleneck::Synchronization,
        ),
        ("cpu_op", "load_batch", Bottleneck::Idle),
    ] {
        let events = [
            ("kernel", "gemm", 0, 50),
            (category, name, 50, 950),
            ("kernel", "gemm", 950, 1000),
        ];
        let verdict = summary(chrome(&events)).identify_bottlenecks();
        assert_eq!(verdict.primary_bottleneck, expected);
        let cites = |advice: &String| advice.contains(name) && advice.contains("900.00 µs");
        assert!(verdict.recommendations.iter().any(cites), "{verdict}");
    }
    let host_only = summary(chrome(&[("cpu_op", "parse", 0, 5)]));
    assert_eq!(
        host_only.identify_bottlenecks().primary_bottleneck,
        Bottleneck::NoDeviceWork
    );
}

#[test]
fn an_idle_gpu_is_not_blamed_on_a_thread_that_launches_nothing() {
    let trace = chrome(&[
        ("cpu_op", "load_batch", 0, 800),
        ("cuda_runtime", "cudaLaunchKernel", 800, 810),
        ("kernel", "gemm", 820, 900),
    ]);
    let sleeper = r#"[{"ph":"X","name":"wait","pid":900,"tid":901,"ts":0,"dur":900},"#;
    let found = summary(trace.replacen('[', sleeper, 1));
    let advice = found.identify_bottlenecks().to_string();
    assert_eq!(found.host_spans[0].name, "wait");
    assert!(advice.contains("`load_batch` has the most"), "{advice}");
}

#[test]
fn starting_and_stopping_jaxs_profiler_is_neither_a_bottleneck_nor_a_regression() {
    let run = |stop_us: u32, step_us: u32| {
        let end = 5000 + step_us;
        summary(chrome(&[
            ("", "$profiler.py:91 start_trace", 0, 5000),
            ("", "step", 5000, end),
            ("kernel", "gemm", 5010, 5090),
            ("", "$profiler.py:193 stop_trace", end, end + stop_us),
        ]))
    };
    let (base, verdict) = (run(9000, 100), run(9000, 100).identify_bottlenecks());
    assert_eq!(base.total_duration_us, 14_100.0);
    assert_eq!(verdict.primary_bottleneck, Bottleneck::Compute);
    let advice = verdict.recommendations.join(" ");
    for part in [
        "(80.0% of",
        "`step` has the most",
        "14.00 ms in which the profiler",
    ] {
        assert!(advice.contains(part), "{advice}");
    }
    assert!(!run(20_000, 100).compare(&base, None).unwrap().regressed);
    assert!(run(9000, 200).compare(&base, None).unwrap().regressed);
}

#[test]
fn advice_gives_the_figures_of_one_gpu_and_says_which() {
    let gemm =
        |pid| json!({"ph": "X", "cat": "kernel", "name": "gemm", "pid": pid, "ts": 0, "dur": 10});
    let verdict = summary(json!([gemm(0), gemm(1)]).to_string()).identify_bottlenecks();
    let advice = &verdict.recommendations[0];
    assert!(
        advice.contains("on GPU 0") && advice.contains("(10.00 µs in 1 run)"),
        "{advice}"
    );
}

#[test]
fn waiting_for_a_busy_device_is_not_a_synchronisation_bottleneck() {
    let events = [
        ("kernel", "gemm", 10, 1000),
        ("cuda_runtime", "cudaDeviceSynchronize", 0, 1005),
    ];
    let found = summary(chrome(&events));
    assert_eq!(found.devices[0].exposed_sync_us, 15.0);
    assert_eq!(
        found.identify_bottlenecks().primary_bottleneck,
        Bottleneck::Compute
    );
}

#[test]
fn self_time_leaves_out_what_children_cover() {
    let self_times = |trace: &str| -> Vec<_> {
        summary(trace)
            .host_spans
            .into_iter()
            .map(|it| (it.name, it.self_us))
            .collect()
    };
    let nested = [
        ("op", "leaf", 20, 30),
        ("op", "step", 0, 100),
        ("op", "layer", 10, 50),
        ("op", "layer", 50, 60),
    ];
    assert_eq!(
        self_times(&chrome(&nested)),
        [
            ("step".into(), 50.0),
            ("layer".into(), 40.0),
            ("leaf".into(), 10.0)
        ]
    );
    // With ids, a task that runs during another is not its child, and kernels are not on the host.
    assert_eq!(
        self_times(FIXTURE)[..2],
        [("task".into(), 1330.0), ("request".into(), 670.0)]
    );
}

#[test]
fn unions_match_a_count_of_microseconds() {
    let mut rng = fastrand::Rng::with_seed(6);
    let kinds = [
        ("kernel", "k"),
        ("gpu_memset", "m"),
        ("kernel", "nccl"),
        ("gpu_memcpy", "c"),
        ("api", "cuCtxSynchronize"),
    ];
    for _ in 0..200 {
        let mut event = |(category, name)| {
            let start = rng.u32(0..200);
            (category, name, start, start + rng.u32(0..30))
        };
        let events: Vec<_> = kinds.repeat(4).into_iter().map(&mut event).collect();
        let on = |names: &[&str], us: u32| {
            events
                .iter()
                .any(|it| names.contains(&it.1) && (it.2..it.3).contains(&us))
        };
        let time = |these, not| (0..230).filter(|&us| on(these, us) && !on(not, us)).count() as f64;
        let found = summary(chrome(&events)).devices.remove(0);
        assert_eq!(found.busy_us, time(&["k", "m", "nccl", "c"], &[]));
        assert_eq!(found.compute_us, time(&["k", "m"], &[]));
        assert_eq!(found.exposed_collective_us, time(&["nccl"], &["k", "m"]));
        assert_eq!(found.exposed_transfer_us, time(&["c"], &["k", "m", "nccl"]));
        assert_eq!(
            found.exposed_sync_us,
            time(&["cuCtxSynchronize"], &["k", "m", "nccl", "c"])
        );
    }
}

#[test]
fn a_latency_check_allows_ten_percent_and_says_why() {
    let found = summary(chrome(&[("kernel", "gemm", 0, 110)]));
    assert!(
        !found
            .check_latency_regression(100.0, None)
            .unwrap()
            .regressed
    );
    let check = found.check_latency_regression(100.0, 5.0).unwrap();
    assert!(check.regressed);
    let start = "Regression: 110.00 µs against a baseline of 100.00 µs is +10.0%, over the threshold of 5%.";
    assert!(
        check.message.starts_with(start) && check.message.contains("gemm"),
        "{}",
        check.message
    );
    for (baseline_us, threshold_pct) in [
        (0.0, 1.0),
        (f64::NAN, 1.0),
        (f64::INFINITY, 1.0),
        (1.0, -1.0),
        (1.0, f64::NAN),
    ] {
        assert!(
            found
                .check_latency_regression(baseline_us, threshold_pct)
                .is_err()
        );
    }
}

#[test]
fn a_trace_that_is_empty_or_lacks_records_does_not_just_pass_for_a_fast_one() {
    let error = summary("[]")
        .check_latency_regression(100.0, None)
        .unwrap_err();
    assert_eq!(error.to_string(), "the trace has no events to compare");
    let check = summary(FIXTURE)
        .check_latency_regression(1e6, None)
        .unwrap();
    assert!(check.message.contains("lacks 3 records"), "{check:?}");
}

#[test]
fn names_cannot_act_on_a_terminal_or_end_the_script_of_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    assert!(!tenzr(&["report", "-"], FIXTURE).stdout.contains('\u{1b}'));
    assert_eq!(
        tenzr(
            &["report", "-", "--html", crate::helpers::text(&page)],
            FIXTURE
        )
        .code,
        0
    );
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("matmul") && !page.contains("<img") && !page.contains("://"));
}
