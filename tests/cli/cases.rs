//! Traces on which reports are known to go wrong, each with its right result.

use serde_json::{Value, json};

use crate::helpers::{Ran, advice, chrome, column, report, tenzr, text};

pub fn path(name: &str) -> String {
    format!("{}/tests/fixtures/cases/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn read(name: &str) -> Value {
    let ran = tenzr(&["report", &path(name), "--json"], "");
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.json()
}

pub fn diff(base: &str, new: &str) -> Ran {
    tenzr(&["diff", &path(base), &path(new), "--json"], "")
}

#[track_caller]
pub fn assert_warns(found: &Value, parts: &[&str]) {
    let warnings = found["warnings"].to_string();
    assert!(
        parts.iter().all(|part| warnings.contains(part)),
        "{warnings}"
    );
}

#[test]
fn an_engines_own_all_reduce_is_a_collective() {
    let device = &read("custom-allreduce.json")["devices"][0];
    assert_eq!(
        [&device["exposed_collective_us"], &device["compute_us"]],
        [700.0, 300.0]
    );
}

#[test]
fn idle_time_goes_to_the_work_that_starves_the_gpu_and_not_to_a_copy_that_waits() {
    let found = read("blocking-copy.json");
    assert_eq!(
        column(&found["idle_causes"], "idle_us")[..2],
        [("decode_jpeg", 600.0), ("to_json", 300.0)]
    );
    let advice = advice(&found);
    assert!(
        advice.contains("`decode_jpeg`") && !advice.contains("cudaMemcpy"),
        "{advice}"
    );
}

#[test]
fn the_profilers_own_bracket_is_not_idle_time() {
    let files = ["profiler-bracket.json", "profiler-bracket-slowstop.json"];
    for file in files {
        assert_eq!(read(file)["bottleneck"]["primary_bottleneck"], "compute");
    }
    assert_eq!(diff(files[0], files[1]).code, 0);
}

#[test]
fn a_kernel_at_time_zero_costs_only_itself() {
    let found = read("zero-ts.json");
    assert_eq!(found["total_duration_us"], 910.0);
    assert_warns(&found, &["time zero", "gemm"]);
}

#[test]
fn the_straggler_and_its_kernel_are_named_and_nobody_is_told_to_send_less() {
    let found = read("straggler");
    assert_eq!(
        (&found["straggler"]["rank"], &found["straggler"]["cause"]),
        (&json!(5), &json!("gemm"))
    );
    for (rank, row) in found["ranks"].as_array().unwrap().iter().enumerate() {
        let wait_us = if rank == 5 { 0.0 } else { 1800.0 };
        assert_eq!(
            (&row["rank"], &row["collective_wait_us"]),
            (&json!(rank), &json!(wait_us))
        );
    }
    assert_eq!(found["collectives"][0]["transfer_us"], 240.0);
    let alone = read("straggler/rank-0.json");
    assert!(
        advice(&found).starts_with("Rank 5 is the straggler"),
        "{found}"
    );
    assert!(!advice(&found).contains("send less") && !advice(&alone).contains("send less"));

    let even = [0, 1].map(|rank| path(&format!("straggler/rank-{rank}.json")));
    let found = tenzr(&["report", &even[0], &even[1], "--json"], "").json();
    assert_eq!(found.get("straggler"), Some(&Value::Null));
    assert!(advice(&found).contains("send less"), "{found}");
}

#[test]
fn runs_with_more_and_fewer_steps_compare_per_step() {
    for ran in [
        diff("two-steps.json", "straggler/rank-0.json"),
        diff("straggler/rank-0.json", "two-steps.json"),
    ] {
        assert_eq!(
            (ran.code, &ran.json()["total"]["change_pct"]),
            (0, &json!(0.0)),
            "{ran:?}"
        );
    }
    assert_eq!(diff("two-steps.json", "straggler/rank-5.json").code, 1);
}

#[test]
fn steps_have_their_own_figures_and_can_be_chosen() {
    let file = path("straggler/rank-5.json");
    let steps = [("ProfilerStep#1", 980.0), ("ProfilerStep#2", 980.0)];
    let found = tenzr(&["report", &file, "--json", "--steps", "1-"], "").json();
    assert_eq!(column(&found["steps"], "busy_us"), steps);
    assert_eq!(
        [&found["total_duration_us"], &found["devices"][0]["busy_us"]],
        [2000.0, 1960.0]
    );
    tenzr(&["report", &file, "--steps", "7"], "").refused(&["no step from 7", "0 to 2"]);
    tenzr(&["report", &file, "--steps", "3-1"], "").refused(&["a range such as"]);
    tenzr(&["report", &path("mtia.json"), "--steps", "0"], "").refused(&["--step-name"]);
    let named = tenzr(&["report", &file, "--json", "--step-name", "aten::mm"], "").json();
    assert_eq!(column(&named["steps"], "busy_us"), [("aten::mm", 900.0); 3]);
}

#[test]
fn merged_ranks_keep_their_launches_and_their_figures_apart() {
    let found = read("merged-ranks.json");
    assert_eq!(
        column(&found["launchers"], "device_us"),
        [("op_rank1", 550.0), ("op_rank0", 100.0)]
    );
    assert_eq!(found["straggler"]["cause"], "gemm_rank1");
    for sentence in found["bottleneck"]["recommendations"].as_array().unwrap() {
        let has = |part| sentence.as_str().unwrap().contains(part);
        assert!(
            !(has("gemm_rank1") && (has("gemm_rank0") || has("[TP00]"))),
            "{sentence}"
        );
    }
    let converted = tenzr(&["convert", &path("merged-ranks.json"), "-"], "").stdout;
    assert_eq!(report(converted).json(), found);
}

#[test]
fn a_kernel_that_overruns_its_stream_has_its_sum_and_its_union_told_apart() {
    let found = read("overrun.json");
    assert_eq!(found["devices"][0]["busy_us"], 1e6);
    assert_warns(&found, &["stuck", "sums to 1010000", "union is 1000000"]);
    assert!(!advice(&found).contains("speed that up"), "{found}");
}

#[test]
fn a_program_that_replays_a_graph_is_not_told_to_use_one() {
    let found = read("graph-advice.json");
    assert!(
        advice(&found).contains("`prepare`") && !advice(&found).contains("graph"),
        "{found}"
    );
    let one_by_one = std::fs::read_to_string(path("graph-advice.json")).unwrap();
    let found = report(one_by_one.replace("cudaGraphLaunch", "cudaLaunchKernel")).json();
    assert!(advice(&found).contains("as a graph"), "{found}");
}

#[test]
fn graphs_whose_kernels_were_dropped_are_not_taken_for_idle_time() {
    let found = read("graph-dropped.json");
    assert_warns(&found, &["8 of 10 launches have no kernels", "graphs"]);
    assert!(!advice(&found).contains("has no work"), "{found}");
}

#[test]
fn onnx_runtimes_copies_and_mtias_work_are_recognised() {
    let device = &read("ort-cuda.json")["devices"][0];
    assert_eq!(
        (&device["name"], &device["transfer_us"]),
        (&json!("GPU"), &json!(600.0))
    );
    assert_eq!(
        column(&read("mtia.json")["devices"], "busy_us"),
        [("GPU 17", 900.0)]
    );
}

#[test]
fn device_work_of_an_unknown_category_counts_with_a_warning() {
    let trace = std::fs::read_to_string(path("mtia.json")).unwrap();
    let found = report(trace.replace("mtia_ccp_events", "npu_events")).json();
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
    assert_warns(&found, &["category tenzr does not know"]);
}

#[test]
fn a_collectives_bytes_come_from_its_elements() {
    assert_eq!(read("nccl-bytes.json")["kernels"][0]["bytes"], 4_194_304);
}

#[test]
fn circles_of_parents_and_duplicate_spans_leave_self_time_true() {
    let found = read("self-parent.json");
    assert_eq!(
        column(&found["host_spans"], "self_us"),
        [("self", 10.0), ("b", 6.0), ("a", 4.0)]
    );
    assert_warns(&found, &["its own parent or ancestor: 2"]);
    let found = read("duplicate-span.json");
    assert_eq!(
        column(&found["host_spans"], "self_us"),
        [("child", 6.0), ("parent", 4.0)]
    );
    assert_warns(&found, &["duplicate spans left out: 2"]);
}

#[test]
fn a_damaged_event_costs_only_itself() {
    let found = read("quote-name.json");
    assert_eq!(found["devices"][0]["busy_us"], 90.0);
    assert_warns(&found, &["damaged events left out: 1"]);

    let kernel = r#"{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":1,"dur":2,"args":{}}"#;
    let damaged = r#"{"ph":"X","name":"a["b"]","ts":0,"dur":5,"args":{"c":{}}}"#;
    let mut events = vec![damaged];
    (0..3000).for_each(|_| events.extend([kernel, damaged]));
    let found = report(format!("[{}]", events.join(",\n"))).json();
    assert_eq!(found["total_events"], 3000);
    assert_warns(&found, &["damaged events left out: 3001"]);
}

#[test]
fn jaegers_download_and_the_collectors_files_open() {
    assert_eq!(
        column(&read("jaeger-ui.json")["host_spans"], "total_us"),
        [("parent", 10.0)]
    );
    for name in ["collector.json.zst", "collector-framed.zst"] {
        assert_eq!(read(name)["total_events"], 2);
        let bytes = std::fs::read(path(name)).unwrap();
        assert_eq!(
            report(bytes.repeat(2)).json()["warnings"],
            json!(["duplicate spans left out: 2"])
        );
    }
}

/// The report on a folder of ranks, each of which computes for so long before one collective.
fn ranks(collective: &str, compute_us: &[u32], other_files: &[(&str, &str)]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (rank, &us) in compute_us.iter().enumerate() {
        let trace = chrome(&[("kernel", "gemm", 0, us), ("kernel", collective, us, 1000)]);
        let name = format!("rank{rank}.170000000{rank}.pt.trace.json");
        std::fs::write(folder.path().join(name), trace).unwrap();
    }
    for (name, content) in other_files {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    tenzr(&["report", text(folder.path()), "--json"], "")
}

#[test]
fn a_rank_that_waits_for_many_is_not_told_to_send_less() {
    let found = ranks("ncclAllReduce", &[100, 900, 900, 900], &[]).json();
    assert!(
        advice(&found).contains("even out") && !advice(&found).contains("send less"),
        "{found}"
    );
    let found = ranks("ncclAllReduce", &[100, 100, 900, 900], &[]).json();
    assert_eq!(
        (&found["straggler"]["rank"], &found["straggler"]["as_late"]),
        (&json!(2), &json!([3]))
    );
}

#[test]
fn waiting_that_cannot_be_known_is_not_given_as_none() {
    let found = ranks("ncclDevKernel_SendRecv", &[100, 900], &[]).json();
    assert_eq!(
        found["ranks"][0].get("collective_wait_us"),
        Some(&Value::Null)
    );
    assert!(advice(&found).contains("waiting is unknown"), "{found}");
}

#[test]
fn a_folders_other_files_cost_only_themselves_and_a_rank_cannot_be_there_twice() {
    let found = ranks(
        "ncclAllReduce",
        &[100, 900],
        &[("config.json", r#"{"lr":1}"#)],
    )
    .json();
    assert_eq!(found["straggler"]["rank"], 1);
    assert_warns(&found, &["left out", "config.json"]);
    let twice = [path("two-steps.json"), path("straggler/rank-0.json")];
    tenzr(&["report", &twice[0], &twice[1]], "").refused(&["both rank 0"]);
}
