//! `tenzr diff`.

use serde_json::{Value, json};

use crate::answers::span;
use crate::helpers::{Ran, chrome, otlp, tenzr, text};

/// A step of three kernels under an annotation, with time to spare after it.
fn step(softmax_us: u32, tiny_us: u32) -> String {
    let end = 5000 + softmax_us;
    chrome(&[
        ("user_annotation", "step", 0, 9000),
        ("gpu_user_annotation", "step", 0, end + tiny_us),
        ("kernel", "gemm", 0, 5000),
        ("kernel", "softmax", 5000, end),
        ("kernel", "tiny", end, end + tiny_us),
    ])
}

fn diff(base: &str, new: &str, options: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, base).unwrap();
    tenzr(&[&["diff", text(file.path()), "-"], options].concat(), new)
}

#[test]
fn a_kernel_that_is_twice_as_slow_ranks_first_and_its_annotation_is_not_counted() {
    let ran = diff(&step(200, 2), &step(400, 2), &["--json"]);
    let found = ran.json();
    assert_eq!(ran.code, 1);
    let names: Vec<_> = found["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["name"])
        .collect();
    assert_eq!(names, ["softmax", "gemm", "tiny"]);
    assert_eq!(found["kernels"][0]["change_pct"], 100.0);
    assert_eq!(
        (&found["busy"]["base_us"], &found["busy"]["new_us"]),
        (&5202.0.into(), &5402.0.into())
    );
    let table = diff(&step(200, 2), &step(400, 2), &[]).stdout;
    assert!(
        table.starts_with("Regression") && table.contains("+100.0%  1 → 1  softmax  ← regression"),
        "{table}"
    );
}

#[test]
fn the_exit_code_follows_the_threshold() {
    let base = step(200, 2);
    assert_eq!(diff(&base, &base, &["--threshold-pct", "0"]).code, 0);
    assert_eq!(diff(&base, &step(100, 2), &[]).code, 0, "faster");
    assert_eq!(
        diff(&base, &step(200, 6), &[]).code,
        0,
        "too small to tell from noise"
    );
    assert_eq!(
        diff(&base, &step(400, 2), &["--threshold-pct", "150"]).code,
        0
    );
    let host = |end| chrome(&[("op", "parse", 0, end)]);
    assert_eq!(
        [110, 111].map(|end| diff(&host(100), &host(end), &[]).code),
        [0, 1]
    );
}

#[test]
fn kernels_that_come_and_go_are_listed_and_compared_together() {
    let run = |name, end| {
        chrome(&[
            ("op", "step", 0, 9000),
            ("kernel", name, 0, end),
            ("kernel", "gemm", 1000, 5000),
        ])
    };
    let ran = diff(&run("unfused", 100), &run("fused", 90), &[]);
    assert!(
        ran.code == 0 && ran.stdout.contains("new  0 → 1  fused") && ran.stdout.contains("gone"),
        "{ran:?}"
    );
    let ran = diff(&run("unfused", 100), &run("fused", 200), &[]);
    assert!(
        ran.stdout
            .contains("(1 new kernel in place of 1)  ← regression"),
        "{ran:?}"
    );
    let ran = diff(&run("mm_3fa9c2", 100), &run("mm_77b01e", 200), &[]);
    assert!(
        ran.code == 1 && ran.stdout.contains("mm_3fa9c2 → mm_77b01e  ← regression"),
        "{ran:?}"
    );
}

/// Kernels that run one after another, each with its name, its length and its workgroups.
fn kernels(runs: impl IntoIterator<Item = (&'static str, u32, u32)>) -> String {
    let mut end = 0;
    let event = |(name, length, grid): (&str, u32, u32)| {
        end += length;
        json!({
            "ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": end - length, "dur": length,
            "args": {"grid": [grid, 1, 1]},
        })
    };
    runs.into_iter().map(event).collect::<Value>().to_string()
}

/// 400 runs of `gemm`, which take `time_us` of their position, with a `softmax` after each.
fn looped(time_us: impl Fn(u32) -> u32) -> String {
    kernels((0..400).flat_map(|at| [("gemm", time_us(at), 1), ("softmax", 900, 1)]))
}

#[test]
fn runs_that_cannot_be_compared_are_refused_with_the_reason() {
    let (whole, host) = (step(200, 2), chrome(&[("op", "step", 0, 9000)]));
    diff(&whole, &host, &[]).refused(&["new trace has no GPU work"]);
    diff(&host, &whole, &[]).refused(&["baseline trace has no GPU work"]);
    assert_eq!(diff(&host, &host, &[]).stderr, "");

    let steps = |count| kernels([("gemm", 100, 1), ("softmax", 10, 1)].repeat(count));
    diff(&steps(3), &steps(40), &[]).refused(&["13.3 times as often in the new", "--step-name"]);
    diff(&steps(40), &steps(3), &[]).refused(&["13.3 times as often in the baseline"]);
    diff(&steps(3), &kernels([("conv", 330, 1)]), &[]).refused(&["no kernel in common"]);
    let whole_graphs = kernels([("CUDA graph", 320, 1), ("softmax", 10, 1)]);
    diff(&steps(3), &whole_graphs, &[]).refused(&["new trace times groups", "granularity"]);
}

#[test]
fn a_stall_is_not_a_slower_kernel_but_a_steady_loss_is_one_despite_stalls() {
    let stalled = |usual_us: u32, from: u32| {
        looped(move |at| {
            if (from..from + 60).contains(&at) {
                usual_us * 3
            } else {
                usual_us
            }
        })
    };
    let ran = diff(&looped(|_| 100), &stalled(100, 120), &["--json"]);
    assert_eq!(
        (ran.code, &ran.json()["kernels"][0]["change_pct"]),
        (0, &json!(0.0))
    );
    let ran = diff(&stalled(100, 200), &stalled(125, 20), &["--json"]);
    assert_eq!(
        (ran.code, &ran.json()["kernels"][0]["change_pct"]),
        (1, &json!(25.0))
    );

    let uneven = looped(|at| [90, 100, 115, 115, 120, 130, 130, 140][at as usize / 50]);
    let ran = diff(&looped(|_| 100), &uneven, &[]);
    assert!(
        ran.code == 0
            && ran
                .stdout
                .contains("1 change over the threshold may be noise"),
        "{ran:?}"
    );
}

#[test]
fn a_slow_start_up_is_no_regression_without_steps_but_a_slower_loop_is() {
    // The host loads for a while, and pauses after the first kernel, as it does to compile the next.
    let run = |load_us: u32, compile_us: u32, period_us: u32| {
        let kernels = (0..400).map(|at| {
            let start_us = load_us + at.min(1) * compile_us + at * period_us;
            ("kernel", "gemm", start_us, start_us + 100)
        });
        let events = [("op", "load", 0, load_us)].into_iter().chain(kernels);
        chrome(&Vec::from_iter(events))
    };
    let total = |new: String| {
        let ran = diff(&run(10_000, 0, 200), &new, &["--json"]);
        (
            ran.code,
            ran.json()["total"]["change_pct"].as_f64().unwrap().round(),
        )
    };
    assert_eq!(total(run(900_000, 0, 200)), (0, 0.0));
    assert_eq!(total(run(10_000, 900_000, 200)), (0, 0.0));
    assert_eq!(total(run(10_000, 0, 300)), (1, 50.0));
}

#[test]
fn several_runs_on_a_side_tell_one_slow_run_from_a_change() {
    let folder = tempfile::tempdir().unwrap();
    let side = |name: &str, times_us: [u32; 3]| {
        let side = folder.path().join(name);
        std::fs::create_dir(&side).unwrap();
        for (at, time_us) in times_us.into_iter().enumerate() {
            std::fs::write(side.join(format!("{at}.json")), looped(|_| time_us)).unwrap();
        }
        text(&side).to_owned()
    };
    let base = side("base", [100, 104, 98]);
    let (same, slower) = (
        side("same", [101, 150, 99]),
        side("slower", [124, 127, 125]),
    );
    let ran = tenzr(&["diff", &base, &same, "--json"], "");
    assert_eq!((ran.code, &ran.json()["new_runs"]), (0, &json!(3)));
    assert_eq!(tenzr(&["diff", &base, &slower], "").code, 1);
    let files = [0, 1].map(|at| format!("{slower}/{at}.json"));
    let ran = tenzr(
        &["diff", "--base", &base, "--new", &files[0], &files[1]],
        "",
    );
    assert!(
        ran.code == 1
            && ran
                .stdout
                .contains("per run: the baseline has 3, and the new side 2"),
        "{ran:?}"
    );
}

#[test]
fn a_kernel_is_split_by_shape_where_the_mix_differs() {
    let run = |large: usize, small_us: u32| {
        let gemms = [
            vec![("gemm", 300, 512); large],
            vec![("gemm", small_us, 8); 100 - large],
        ];
        kernels(gemms.concat().into_iter().chain([("rest", 200_000, 1)]))
    };
    let ran = diff(&run(20, 100), &run(40, 100), &[]);
    assert!(
        ran.code == 0 && ran.stdout.contains("+0.0%  20 → 40  gemm [512 workgroups]"),
        "{ran:?}"
    );
    let ran = diff(&run(60, 100), &run(20, 150), &[]);
    assert!(
        ran.code == 1 && ran.stdout.contains("gemm [8 workgroups]  ← regression"),
        "{ran:?}"
    );
}

/// Five steps, in each of which an operator, a copy and a kernel follow each other.
fn steps([operator_us, copy_us, gemm_us]: [u32; 3]) -> String {
    let events = (0..5).flat_map(|at| {
        let start = at * (operator_us + copy_us + gemm_us);
        let (launched, copied) = (start + operator_us, start + operator_us + copy_us);
        [
            ("user_annotation", "step", start, copied + gemm_us),
            ("cpu_op", "aten::cat", start, launched),
            ("gpu_memcpy", "Memcpy HtoD", launched, copied),
            ("kernel", "gemm", copied, copied + gemm_us),
        ]
    });
    chrome(&Vec::from_iter(events))
}

#[test]
fn a_slower_copy_is_shown_but_passes_when_the_steps_are_faster() {
    let ran = diff(&steps([20, 100, 880]), &steps([20, 150, 630]), &[]);
    assert!(
        ran.code == 0 && ran.stdout.contains("+50.0%  5 → 5  Memcpy HtoD\n"),
        "{ran:?}"
    );
    assert_eq!(
        diff(&steps([20, 100, 880]), &steps([20, 150, 880]), &[]).code,
        1
    );
}

#[test]
fn a_slower_operator_on_the_host_has_a_row() {
    let ran = diff(&steps([100, 10, 890]), &steps([150, 10, 890]), &[]);
    assert!(
        ran.code == 0 && ran.stdout.contains("+50.0%  5 → 5  aten::cat"),
        "{ran:?}"
    );
}

#[test]
fn a_server_is_judged_by_its_requests_and_not_by_the_time_between_them() {
    let server = |count: u32, period_us: u64, request_us: u64| {
        let request = |trace: u32| {
            let start = u64::from(trace) * period_us;
            [
                span(trace, (1, 0), "request", (start, start + request_us), &[]),
                span(
                    trace,
                    (2, 1),
                    "gpu_kernel: matmul",
                    (start, start + 500),
                    &[],
                ),
            ]
        };
        otlp(&Vec::from_iter((1..=count).flat_map(request)))
    };
    assert_eq!(
        diff(&server(5, 2000, 1000), &server(30, 90_000, 1000), &[]).code,
        0
    );
    assert_eq!(
        diff(&server(30, 90_000, 1000), &server(5, 2000, 1500), &[]).code,
        1
    );
}

#[test]
fn names_stay_text_in_markdown() {
    let name = "a|b\\|c`d <img src=x> @all\n# [e](f)";
    let ran = diff(
        &kernels([(name, 100, 1)]),
        &kernels([(name, 200, 1)]),
        &["--markdown"],
    );
    assert!(
        ran.code == 1 && ran.stdout.starts_with("### Regression"),
        "{ran:?}"
    );
    let row =
        r"| `a\|b\ \|c'd <img src=x> @all\n# [e](f)` **regression** | 100.00 µs | 200.00 µs |";
    assert!(ran.stdout.contains(row), "{}", ran.stdout);
}

#[test]
fn bad_input_is_neither_a_pass_nor_a_regression() {
    let base = step(200, 2);
    diff(&base, "[]", &[]).refused(&["new trace has no events"]);
    diff(&base, "oops", &[]).refused(&["standard input", "not a trace"]);
    diff(&base, &base, &["--threshold-pct", "-5"]).refused(&["-5%"]);
    diff(&base, &base, &["--threshold-pct", "NaN"]).refused(&["NaN"]);
    tenzr(&["diff", "-", "-"], &base).refused(&["only one"]);
}

#[test]
fn a_slowdown_that_recurs_or_lasts_to_the_end_is_a_regression() {
    let recurs = looped(|at| if at % 80 < 12 { 600 } else { 100 });
    let [lasts, mostly] = [240, 120].map(|from| looped(|at| if at < from { 100 } else { 1000 }));
    for slower in [recurs, lasts, mostly] {
        let ran = diff(&looped(|_| 100), &slower, &["--json"]);
        assert_eq!(ran.json()["kernels"][0]["regressed"], true, "{ran:?}");
    }
}

#[test]
fn kernels_whose_numbers_have_shifted_are_compared_together() {
    let base = kernels([("gemm", 900, 1), ("fusion_1", 100, 1), ("fusion_2", 500, 1)]);
    let new = |last_us| {
        kernels([
            ("gemm", 900, 1),
            ("fusion_2", 100, 1),
            ("fusion_3", last_us, 1),
        ])
    };
    assert_eq!(diff(&base, &new(500), &[]).code, 0);
    let row = &diff(&base, &new(620), &["--json"]).json()["kernels"][0];
    assert_eq!(row["name"], "fusion (renumbered)");
    assert_eq!(
        (&row["change_pct"], &row["regressed"]),
        (&json!(20.0), &json!(true))
    );
}

#[test]
fn a_run_with_copies_and_no_kernels_is_refused() {
    let copy = ("gpu_memcpy", "Memcpy HtoD", 0, 20);
    let ran = diff(
        &chrome(&[copy, ("kernel", "gemm", 20, 900)]),
        &chrome(&[copy]),
        &[],
    );
    assert!(
        ran.code == 2 && ran.stderr.contains("new trace has no kernels"),
        "{ran:?}"
    );
}
