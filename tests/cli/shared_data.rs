//! Published figures of public traces, from AMD-AGI/TraceLens, facebookresearch/HolisticTraceAnalysis,
//! GindaChen/nsys-ai, openxla/xprof and open-telemetry/opentelemetry-proto.
//! `TENZR_TEST_DATA` names the folder that holds `traces/`.

use serde_json::Value;

use crate::helpers::{column, report, tenzr};

pub fn path(name: &str) -> String {
    format!(
        "{}/traces/{name}",
        std::env::var("TENZR_TEST_DATA").expect("TENZR_TEST_DATA is not set")
    )
}

/// The report of a file, which must be that of its conversion too.
fn read(name: &str) -> Value {
    let ran = tenzr(&["report", &path(name), "--json"], "");
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
    assert_eq!(
        report(tenzr(&["convert", &path(name), "-"], "").stdout).json(),
        ran.json()
    );
    ran.json()
}

/// The published figures hold the rounding of floats.
#[track_caller]
fn assert_figures(device: &Value, figures: &[(&str, f64)]) {
    for (key, us) in figures {
        assert!(
            (device[key].as_f64().unwrap() - us).abs() <= 0.1,
            "{key} of {device} is not {us}"
        );
    }
}

fn runs(table: &Value, kind: &str) -> u64 {
    let rows = table
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["kind"] == kind);
    rows.map(|row| row["count"].as_u64().unwrap()).sum()
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn pytorch_bert_on_an_h100() {
    let found = read("kineto_h100_bert_small.json.gz");
    let [device] = &found["devices"].as_array().unwrap()[..] else {
        panic!("{found}")
    };
    assert_eq!(device["name"], "GPU 0 (NVIDIA H100 80GB HBM3)");
    assert_figures(
        device,
        &[
            ("total_us", 3907.825),
            ("busy_us", 309.438),
            ("idle_us", 3598.387),
            ("compute_us", 307.198),
            ("exposed_transfer_us", 2.240),
        ],
    );
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "idle");
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn jax_on_two_mi300s_as_xplane_and_as_json() {
    let [xplane, json] = ["jax_conv_mi300.xplane.pb", "jax_conv_mi300.json.gz"].map(read);
    let [first, second] = &xplane["devices"].as_array().unwrap()[..] else {
        panic!("{xplane}")
    };
    assert_figures(first, &[("busy_us", 889.028), ("total_us", 27867.728)]);
    assert_figures(second, &[("busy_us", 3586.493), ("total_us", 15761.301)]);
    assert_eq!(
        (
            runs(&xplane["kernels"], "kernel"),
            runs(&xplane["transfers"], "transfer")
        ),
        (25, 53)
    );
    for key in ["devices", "kernels", "transfers"] {
        assert_eq!(xplane[key], json[key]);
    }
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn pytorch_resnet_with_nccl() {
    let found = read("kineto_nccl_resnet.json.gz");
    assert_eq!(runs(&found["kernels"], "collective"), 21);
    assert_figures(
        &found["devices"][0],
        &[
            ("total_us", 660551.005),
            ("busy_us", 157500.014),
            ("compute_us", 116046.564),
            ("collective_us", 46876.493),
            ("exposed_collective_us", 39529.327),
            ("transfer_us", 2262.781),
            ("exposed_transfer_us", 1924.123),
        ],
    );
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn the_example_of_the_otlp_specification() {
    let found = read("otlp_example_trace.json");
    assert_eq!(
        (&found["total_events"], &found["total_duration_us"]),
        (&1.into(), &1e6.into())
    );
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn nsight_systems_on_two_h100s() {
    let found = read("nsys_h100_2gpu.sqlite.gz");
    assert_eq!(
        runs(&found["kernels"], "kernel") + runs(&found["kernels"], "collective"),
        2 * 1721
    );
    assert_figures(
        &found["devices"][0],
        &[("busy_us", 962890.247), ("total_us", 969447.605)],
    );
    assert_figures(
        &found["devices"][1],
        &[("busy_us", 962810.705), ("total_us", 969258.578)],
    );
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn rocprofv3_on_an_mi350() {
    let found = read("rocprofv3_results.json.gz");
    assert_eq!(
        runs(&found["kernels"], "kernel") + runs(&found["kernels"], "collective"),
        43_915
    );
    let sum_us: f64 = column(&found["kernels"], "total_us")
        .iter()
        .map(|row| row.1)
        .sum();
    assert!((sum_us - 4441741.378).abs() <= 0.1, "{sum_us}");
    assert_figures(
        &found["devices"][0],
        &[("busy_us", 4233112.334), ("total_us", 15122023.494)],
    );
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn inference_on_four_tpus() {
    let found = read("xprof_tpu_inference.xplane.pb");
    let busy_s = column(&found["devices"], "busy_us")
        .into_iter()
        .map(|row| format!("{:.1}", row.1 / 1e6));
    assert_eq!(Vec::from_iter(busy_s), ["78.8"; 4]);
}
