//! `--from` and `--to`.

use crate::helpers::{chrome, column, tenzr};

/// A slow start, and then a kernel of 100 µs in each millisecond.
fn with_warm_up() -> Vec<(&'static str, &'static str, u32, u32)> {
    let mut events = vec![
        ("user_annotation", "main", 0, 10_000),
        ("kernel", "gemm", 100, 4_200),
    ];
    events.extend((5..10).map(|ms| ("kernel", "gemm", ms * 1_000, ms * 1_000 + 100)));
    events
}

#[test]
fn a_window_cuts_spans_and_keeps_parts_of_kernels_apart_from_whole_runs() {
    let trace = chrome(&with_warm_up());
    let report = tenzr(
        &["report", "--json", "--from", "4ms", "--to", "8.05ms", "-"],
        &trace,
    )
    .json();
    assert_eq!(
        column(&report["kernels"], "count"),
        [("gemm", 3.0), ("gemm (part)", 2.0)]
    );
    assert_eq!(
        column(&report["kernels"], "total_us"),
        [("gemm", 300.0), ("gemm (part)", 250.0)]
    );
    assert_eq!(report["devices"][0]["busy_us"], 550.0);
    assert_eq!(
        column(&report["host_spans"], "total_us"),
        [("main", 4_050.0)]
    );

    let converted = tenzr(
        &["convert", "--from", "4ms", "--to", "8.05ms", "-", "-"],
        &trace,
    )
    .stdout;
    let again = tenzr(&["report", "--json", "-"], converted).json();
    assert_eq!(again["kernels"], report["kernels"]);
}

#[test]
fn diff_can_leave_a_slower_start_out() {
    let mut slow_start = with_warm_up();
    slow_start[1].3 = 4_900;
    let base = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&base, chrome(&with_warm_up())).unwrap();
    let diff = [
        "diff",
        crate::helpers::text(base.path()),
        "-",
        "--from",
        "5ms",
    ];
    assert_eq!(tenzr(&diff[..3], chrome(&slow_start)).code, 1);
    assert_eq!(tenzr(&diff, chrome(&slow_start)).code, 0);
}

#[test]
fn a_step_that_the_window_cuts_is_left_out_unless_the_window_is_inside_it() {
    let mut events = vec![("user_annotation", "main", 0, 4_000)];
    for start in [0, 1_000, 2_000, 3_000] {
        events.push(("user_annotation", "step", start, start + 990));
        events.push(("kernel", "first", start + 100, start + 200));
        events.push(("kernel", "second", start + 700, start + 900));
    }
    let window = |from, to| {
        tenzr(
            &["report", "--json", "--from", from, "--to", to, "-"],
            chrome(&events),
        )
        .json()
    };
    let steps = window("500us", "3500us");
    assert_eq!(column(&steps["steps"], "total_us"), [("step", 990.0); 2]);
    assert_eq!(
        column(&steps["kernels"], "count"),
        [("second", 2.0), ("first", 2.0)]
    );
    assert_eq!(
        column(&window("1500us", "1950us")["kernels"], "count"),
        [("second", 1.0)]
    );
}

#[test]
fn a_window_that_holds_nothing_or_has_no_unit_is_refused() {
    let report = |options: &[&str]| {
        tenzr(
            &[&["report", "-"], options].concat(),
            chrome(&with_warm_up()),
        )
    };
    report(&["--from", "1h"]).refused(&["nothing is in the window", "to 10ms"]);
    report(&["--from", "3ms", "--to", "2ms"]).refused(&["must begin before it ends"]);
    let no_unit = report(&["--to", "5"]);
    assert!(no_unit.code == 2 && no_unit.stderr.contains("a number and a unit"));
}

#[test]
fn a_window_inside_one_kernel_has_a_busy_device() {
    let report = tenzr(
        &["report", "--json", "--from", "1ms", "--to", "2ms", "-"],
        chrome(&with_warm_up()),
    )
    .json();
    assert_eq!(report["devices"][0]["busy_us"], 1_000.0);
}

#[test]
fn the_ranks_of_a_job_have_one_window_unless_their_clocks_are_unrelated() {
    for (later_us, expected) in [(2_000, [3_000.0, 4_000.0]), (900_000, [3_000.0; 2])] {
        let folder = tempfile::tempdir().unwrap();
        for (rank, start) in [0, later_us].into_iter().enumerate() {
            let trace = chrome(&[("kernel", "gemm", start, start + 4_000)]);
            std::fs::write(folder.path().join(format!("rank-{rank}.json")), trace).unwrap();
        }
        let report = tenzr(
            &[
                "report",
                "--json",
                "--from",
                "1ms",
                crate::helpers::text(folder.path()),
            ],
            "",
        )
        .json();
        let rows = report["ranks"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(rows.map(|row| row["compute_us"].as_f64().unwrap())),
            expected,
            "{report}"
        );
    }
}
