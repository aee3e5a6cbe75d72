//! The verdict is about the steady state, and an exception is reported as one.

use serde_json::{Value, json};

use crate::answers::span;
use crate::cases::path;
use crate::helpers::{advice, chrome, otlp, report, tenzr};

/// Steps that each prepare on the host for some time, and then run a kernel for some time.
fn steps(times_us: &[(u32, u32)]) -> Value {
    let (mut events, mut start) = (Vec::new(), 0);
    for &(host_us, kernel_us) in times_us {
        let end = start + host_us + kernel_us;
        events.extend([
            ("user_annotation", "step", start, end),
            ("cpu_op", "compile", start, start + host_us),
            ("kernel", "gemm", start + host_us, end),
        ]);
        start = end;
    }
    report(chrome(&events)).json()
}

#[test]
fn a_slow_start_is_named_and_does_not_decide_the_verdict() {
    let mut times_us = [(10, 1000); 10];
    times_us[0].0 = 500_000;
    let found = steps(&times_us);
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
    assert_eq!(found["typical_step"]["elapsed_us"], 1010.0);
    let first = found["bottleneck"]["recommendations"][0].as_str().unwrap();
    assert!(
        first.contains("at start-up") && first.contains("`compile`"),
        "{first}"
    );
}

#[test]
fn one_long_run_of_a_kernel_is_named_and_the_table_has_the_median() {
    let runs = (0..15).map(|at| ("kernel", "scan", at * 100_000, (at + 1) * 100_000));
    let mut runs = Vec::from_iter(runs);
    runs[14].3 = 12_500_000;
    let found = report(chrome(&runs)).json();
    assert_eq!(found["kernels"][0]["median_us"], 100_000.0);
    let advice = advice(&found);
    assert!(
        advice.contains("one run of 11.10 s") && !advice.contains("speed that up"),
        "{advice}"
    );
}

#[test]
fn a_server_that_waits_between_requests_is_not_told_that_its_gpu_is_idle() {
    let request = |trace: u32| {
        let start = u64::from(trace) * 1_000_000;
        [
            span(trace, (1, 0), "request", (start, start + 1050), &[]),
            span(
                trace,
                (2, 1),
                "gpu_kernel: matmul",
                (start + 25, start + 1025),
                &[],
            ),
        ]
    };
    let found = report(otlp(&[1, 2, 3, 4].map(request).concat())).json();
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
    assert!(!advice(&found).contains("has no work"), "{found}");
    assert_eq!(found["set_aside"][0]["reason"], "between_requests");
}

#[test]
fn a_wait_for_another_thread_leads_to_the_span_that_it_waits_for() {
    the_wait_leads_to_a_system_on(2);
}

#[test]
fn a_wait_in_which_the_thread_runs_another_task_leads_to_that_task() {
    the_wait_leads_to_a_system_on(1);
}

fn the_wait_leads_to_a_system_on(systems_thread: u64) {
    let frame = |trace: u32| {
        let start = u64::from(trace) * 10_000 + if trace > 5 { 3_000_000 } else { 0 };
        let end = start + 8000 + if trace == 5 { 3_000_000 } else { 0 };
        let on =
            |thread: u64, ids, name: &str, us| span(trace, ids, name, us, &[("thread.id", thread)]);
        [
            on(1, (1, 0), "frame", (start, end + 2000)),
            on(1, (2, 1), "schedule: Render", (start, end)),
            span(
                trace + 100,
                (9, 0),
                "system: load_level",
                (start + 100, end - 100),
                &[("thread.id", systems_thread)],
            ),
            on(1, (4, 1), "gpu_kernel: main pass", (end, end + 2000)),
        ]
    };
    let found = report(otlp(&Vec::from_iter((1..10).flat_map(frame)))).json();
    let advice = advice(&found);
    assert!(
        advice.contains("`system: load_level`") && !advice.contains("Render"),
        "{advice}"
    );
}

#[test]
fn an_excerpt_has_one_base_for_every_share() {
    let found = tenzr(
        &["report", &path("lagging.json"), "--steps", "2", "--json"],
        "",
    )
    .json();
    assert_eq!(
        [&found["total_duration_us"], &found["judged_us"]],
        [&json!(1000.0); 2]
    );
    assert!(
        advice(&found).contains("1.00 ms (100.0% of the trace)"),
        "{found}"
    );
}

#[test]
fn a_stall_in_every_eighth_step_is_the_steady_state() {
    let times_us = Vec::from_iter((0..80).map(|at| (if at % 8 == 0 { 30_000 } else { 10 }, 1000)));
    let found = steps(&times_us);
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "idle");
    assert_eq!(found["set_aside"], json!([]));
}

#[test]
fn a_slow_step_names_its_kernel_wherever_the_traces_clock_begins() {
    let step = |at: u32| {
        let start = 1_000_000 + at * 1000 + if at > 3 { 49_000 } else { 0 };
        let end = start + if at == 3 { 50_000 } else { 1000 };
        [
            ("user_annotation", "step", start, end),
            ("kernel", "gemm", start, end),
        ]
    };
    let found = report(chrome(&Vec::from_iter((0..10).flat_map(step)))).json();
    assert!(
        advice(&found).contains("one run of 50.00 ms of `gemm`"),
        "{found}"
    );
}

#[test]
fn two_long_runs_are_named_in_place_of_advice_to_tune_their_kernel() {
    let end = |at: u32| at * 14_000 + at.min(2) * 5_486_000;
    let runs = Vec::from_iter((0..100).map(|at| ("kernel", "conv", end(at), end(at + 1))));
    let advice = advice(&report(chrome(&runs)).json());
    assert!(advice.contains("2 runs take 11.00 s of that"), "{advice}");
}
