//! Which kernels the report blames on throttling.

use serde_json::{Value, json};

use crate::helpers::tenzr;

/// The report on runs of `matmul`, each a start and a length, and on samples of the power cap, each
/// a time and a flag. Times are in microseconds.
fn report_on(runs: &[(u32, u32)], samples: &[(u32, u8)]) -> String {
    let process =
        |pid, name| json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}});
    let mut events = vec![process(1, "Model X"), process(2, "gpu0 Model X")];
    events[0]["tenzr"] = json!({"device": true});
    events.extend(runs.iter().map(|(start, length)| -> Value {
        json!({
            "ph": "X", "name": "matmul", "cat": "kernel", "pid": 1, "tid": 1, "ts": start,
            "dur": length, "tenzr": {"kind": "kernel"},
        })
    }));
    events.extend(samples.iter().map(|(time, flag)| {
        json!({"ph": "C", "name": "hw.throttled.power", "pid": 2, "ts": time, "args": {"value": flag}})
    }));
    let trace = json!({"tenzr": {"format": 1}, "traceEvents": events}).to_string();
    let text = tenzr(&["report", "-"], &*trace).stdout;
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(text.contains("throttled (power) for"), "{text}");
    text
}

const BLAME: &str = "`matmul` ran slowly";

#[test]
fn a_kernel_that_is_slower_under_throttling_than_without_is_blamed() {
    let runs = [(0, 200), (1000, 200), (2000, 300), (3000, 300)];
    let report = report_on(&runs, &[(0, 0), (1500, 1)]);
    assert!(report.contains(BLAME), "{report}");
}

#[test]
fn a_power_cap_that_is_always_on_is_blamed_for_nothing() {
    let report = report_on(&[(0, 200), (1000, 300)], &[(0, 1), (500, 1), (1500, 1)]);
    assert!(!report.contains(BLAME), "{report}");
}

#[test]
fn runs_from_before_the_first_sample_are_not_taken_for_unthrottled() {
    let report = report_on(&[(0, 200), (1000, 300)], &[(500, 1), (1500, 1)]);
    assert!(!report.contains(BLAME), "{report}");
}

#[test]
fn one_long_run_does_not_make_throttling_the_cause() {
    let runs = [
        (0, 200),
        (1000, 200),
        (2000, 200),
        (3000, 200),
        (4000, 9000),
    ];
    let report = report_on(&runs, &[(0, 0), (1500, 1)]);
    assert!(!report.contains(BLAME), "{report}");
}
