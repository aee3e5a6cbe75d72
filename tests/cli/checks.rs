//! Traces that break what must be true: a launch has its work, and the work follows its launch.

use serde_json::{Value, json};

use crate::cases::{assert_warns, diff, path, read};
use crate::helpers::{advice, report, tenzr};

/// `kernels-all.json`, with each kernel changed by `edit`. One for which that is false is dropped.
fn edited(mut edit: impl FnMut(usize, &mut Value) -> bool) -> Value {
    let mut trace: Value =
        serde_json::from_slice(&std::fs::read(path("kernels-all.json")).unwrap()).unwrap();
    let mut kernels = 0..;
    let events = trace["traceEvents"].as_array_mut().unwrap();
    events.retain_mut(|it| it["cat"] != "kernel" || edit(kernels.next().unwrap(), it));
    report(trace.to_string()).json()
}

fn shift(event: &mut Value, by_us: f64) {
    event["ts"] = json!(event["ts"].as_f64().unwrap() + by_us);
}

#[test]
fn missing_kernels_are_not_idle_time_wherever_they_are_missing() {
    let dropped = [
        read("kernels-dropped.json"),
        edited(|at, _| at >= 16),
        edited(|at, _| at % 3 == 0),
    ];
    for found in dropped {
        assert_warns(&found, &["16 of 24 launches have no kernels"]);
        assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
        let advice = advice(&found);
        assert!(
            !advice.contains("has no work") && !advice.contains("less often"),
            "{advice}"
        );
    }
    assert_eq!(read("kernels-all.json")["warnings"], json!([]));
}

#[test]
fn missing_kernels_are_no_regression_in_either_direction() {
    let names = ["kernels-dropped.json", "kernels-all.json"];
    for (base, new) in [(names[0], names[1]), (names[1], names[0])] {
        let ran = diff(base, new);
        assert_eq!(
            (ran.code, &ran.json()["busy"]["change_pct"]),
            (0, &json!(0.0)),
            "{ran:?}"
        );
        let text = tenzr(&["diff", &path(base), &path(new)], "").stdout;
        assert!(text.contains("lacks some of its work"), "{text}");
    }
}

#[test]
fn a_kernel_long_before_its_launch_or_after_the_rest_is_left_out() {
    let late = |by_us| {
        edited(|at, kernel| {
            shift(kernel, if at == 5 { by_us } else { 0.0 });
            true
        })
    };
    let unfinished = edited(|at, kernel| {
        kernel["dur"] = json!(if at > 5 { 0 } else { 245 });
        true
    });
    for found in [
        read("kernel-before-launch.json"),
        late(1e11),
        late(5e5),
        unfinished,
    ] {
        assert_warns(&found, &["left out", "gemm"]);
        assert_eq!(found["total_duration_us"], 6000.0);
        assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
    }
}

#[test]
fn a_device_on_another_clock_is_moved_to_follow_its_launches() {
    for by_us in [-5e5, 5e6, 3e9] {
        let found = edited(|_, kernel| {
            shift(kernel, by_us);
            true
        });
        assert_warns(&found, &["clock"]);
        assert_eq!(found["total_duration_us"], 6000.0);
        assert_eq!(found["devices"][0]["busy_us"], 5880.0);
    }
}
