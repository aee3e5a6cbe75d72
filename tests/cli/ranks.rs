//! Which rank the others wait for.

use serde_json::{Value, json};

use crate::cases::{assert_warns, path, read};
use crate::helpers::{advice, chrome, tenzr, text};

#[track_caller]
fn assert_straggler(found: &Value, rank: u64, cause: &str, excess_us: f64) {
    let slow = &found["straggler"];
    assert_eq!(
        (&slow["rank"], &slow["cause"], &slow["excess_us"]),
        (&json!(rank), &json!(cause), &json!(excess_us)),
        "{slow}"
    );
}

/// The report on a folder with one trace for each rank.
fn job(traces: &[String]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    for (rank, trace) in traces.iter().enumerate() {
        std::fs::write(folder.path().join(format!("rank{rank}.json")), trace).unwrap();
    }
    tenzr(&["report", text(folder.path()), "--json"], "").json()
}

/// Steps of 1,400 µs, each of which computes for `gemm_us` and spends the rest in `collective`.
fn rank(steps: std::ops::Range<u32>, gemm_us: u32, collective: &str) -> String {
    let names = Vec::from_iter(steps.clone().map(|step| format!("ProfilerStep#{step}")));
    let events = steps.zip(&names).flat_map(|(step, name)| {
        let (start, end) = (step * 1400, (step + 1) * 1400);
        [
            ("user_annotation", &**name, start, end),
            ("kernel", "gemm", start + 1, start + 1 + gemm_us),
            ("kernel", collective, start + 1 + gemm_us, end),
        ]
    });
    chrome(&Vec::from_iter(events))
}

#[test]
fn a_profiler_that_starts_late_does_not_make_a_straggler() {
    let found = read("start-skew");
    assert_straggler(&found, 1, "gemm", 3000.0);
    assert_warns(&found, &["rank 3 starts late"]);
    assert_eq!(found["bottleneck"]["primary_bottleneck"], "compute");
}

#[test]
fn the_collective_and_the_group_that_a_trace_states_outrank_a_kernels_name() {
    assert_straggler(&read("all-to-all"), 2, "gemm", 3000.0);
    let found = read("groups-hidden");
    assert_straggler(&found, 3, "gemm", 3000.0);
    assert_eq!(found["straggler"]["peers"], json!([2]));
}

#[test]
fn ranks_are_compared_over_the_steps_that_all_have() {
    let name = "ncclDevKernel_AllReduce";
    let found = job(&[
        rank(0..8, 1000, name),
        rank(0..6, 1300, name),
        rank(2..8, 1000, name),
    ]);
    assert_straggler(&found, 1, "gemm", 1200.0);
    assert_warns(&found, &["only steps 2 to 5"]);
}

#[test]
fn a_rank_whose_loader_is_slow_is_named_although_its_collectives_run_on_the_host() {
    let rank = |loader_us: u32| {
        let events = (0..5).flat_map(|step| {
            let start = step * 440_000;
            [
                (
                    "user_annotation",
                    "DataLoader.__next__",
                    start,
                    start + loader_us,
                ),
                (
                    "cpu_op",
                    "aten::mm",
                    start + loader_us,
                    start + loader_us + 170_000,
                ),
                (
                    "user_annotation",
                    "gloo:all_reduce",
                    start + loader_us + 170_000,
                    start + 440_000,
                ),
            ]
        });
        chrome(&Vec::from_iter(events))
    };
    let found = job(&[rank(1000), rank(260_000)]);
    assert_straggler(&found, 1, "DataLoader.__next__", 1_295_000.0);
    assert!(!advice(&found).contains("gloo"), "{found}");
}

#[test]
fn an_unknown_librarys_collective_is_told_by_its_words_or_gets_a_hint() {
    let of = |name| job(&[rank(0..5, 300, name), rank(0..5, 600, name)]);
    assert_straggler(&of("acme::internode::dispatch<8>(int*)"), 1, "gemm", 1500.0);
    let advice = advice(&of("acme::token_exchange(int*)"));
    assert!(
        advice.contains("--collective") && !advice.contains("speed that up"),
        "{advice}"
    );
}

#[test]
fn diff_takes_a_folder_of_ranks_as_one_run() {
    let ran = tenzr(
        &["diff", &path("all-to-all"), &path("all-to-all"), "--json"],
        "",
    );
    let found = ran.json();
    assert_eq!((ran.code, &found["base_runs"]), (0, &json!(1)));
    assert_eq!(
        found["total"]["base_us"],
        read("all-to-all")["total_duration_us"]
    );
    tenzr(&["convert", &path("all-to-all"), "-"], "").refused(&["is a folder"]);
}

#[test]
fn ranks_with_no_step_in_common_are_not_paired() {
    let found = job(&[
        rank(0..5, 1000, "ncclAllReduce"),
        rank(5..10, 1300, "ncclAllReduce"),
    ]);
    assert_warns(&found, &["no step in common"]);
    assert_eq!(found["straggler"], Value::Null);
}

/// Twenty steps of three ranks. Rank 1 always computes for longer, and `late_us` delays rank 2.
fn with_late_rank(late_us: impl Fn(u32) -> u32, transfer_us: u32) -> Value {
    let trace = |rank: u32| {
        let (mut events, mut start) = (Vec::new(), 0);
        for step in 0..20 {
            let from = start + if rank == 2 { late_us(step) } else { 0 };
            let until = from + if rank == 1 { 1300 } else { 1000 };
            start += (late_us(step) + 1000).max(1300) + transfer_us;
            events.extend([
                ("kernel", "gemm", from, until),
                ("kernel", "ncclAllReduce", until, start),
            ]);
        }
        chrome(&events)
    };
    job(&[0, 1, 2].map(trace))
}

#[test]
fn a_rank_that_is_late_twice_does_not_hide_the_one_that_always_is() {
    let found = with_late_rank(|step| if [5, 15].contains(&step) { 20_000 } else { 0 }, 50);
    assert_straggler(&found, 1, "gemm", 6000.0);
    assert_eq!(found["late_once"]["rank"], 2);
}

#[test]
fn a_slow_transfer_gets_advice_beside_the_straggler() {
    let advice = advice(&with_late_rank(|_| 0, 2000));
    assert!(
        advice.contains("Rank 1 is the straggler") && advice.contains("send less"),
        "{advice}"
    );
}

#[test]
fn a_rank_that_starts_late_is_no_regression() {
    let folders = [0, 15_000].map(|late_us| {
        let folder = tempfile::tempdir().unwrap();
        for rank in 0..2 {
            let step = |at: u32| {
                let start = at * 1050 + if at > 0 || rank == 1 { late_us } else { 0 };
                let end = (at + 1) * 1050 + late_us;
                [
                    ("kernel", "gemm", start, start + 1000),
                    ("kernel", "ncclAllReduce", start + 1000, end),
                ]
            };
            let trace = chrome(&Vec::from_iter((0..10).flat_map(step)));
            std::fs::write(folder.path().join(format!("rank{rank}.json")), trace).unwrap();
        }
        folder
    });
    let ran = tenzr(
        &["diff", text(folders[0].path()), text(folders[1].path())],
        "",
    );
    assert_eq!(ran.code, 0, "{ran:?}");
}
