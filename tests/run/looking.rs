//! `tenzr top` and `tenzr capture`.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use crate::harness::wait_until;
use crate::obedient::obedient;
use crate::server::{OK, Server};

fn tenzr(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenzr"));
    command.args(arguments).env_clear();
    command
}

fn into(server: &Server, arguments: &[&str]) -> Command {
    let mut command = tenzr(arguments);
    command.arg(server.child.id().to_string());
    command
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// What `top` prints once it has heard of `text`.
fn top_with(server: &Server, text: &str) -> String {
    let top = || printed(into(server, &["top"]).output().unwrap());
    wait_until("top has the latest work", || top().contains(text));
    top()
}

#[track_caller]
fn row<'t>(text: &'t str, start: &str) -> Vec<&'t str> {
    let line = text
        .lines()
        .find(|line| line.starts_with(start))
        .expect(text);
    line.split("  ")
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .collect()
}

fn report(file: &Path) -> Value {
    let output = tenzr(&["report", "--json"]).arg(file).output().unwrap();
    serde_json::from_str(&printed(output)).unwrap()
}

fn kernel_counts(report: &Value) -> Vec<(&str, u64)> {
    let rows = report["kernels"].as_array().unwrap().iter();
    let mut counts = Vec::from_iter(
        rows.map(|it| (it["name"].as_str().unwrap(), it["count"].as_u64().unwrap())),
    );
    counts.sort();
    counts
}

/// Returns once the layer has been told of the capture.
fn start_capture(server: &Server, time: &str, file: &Path) -> Child {
    let mut command = into(server, &["capture", "--next", time]);
    let capture = command
        .arg("-o")
        .arg(file)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the capture has begun", || is_capturing(server));
    capture
}

fn is_capturing(server: &Server) -> bool {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.child.id())).unwrap();
    let mut paths = descriptors.map(|entry| entry.unwrap().path());
    let demand = paths.find(|path| path.read_link().is_ok_and(|to| to.ends_with("demand")));
    std::fs::read(demand.unwrap()).unwrap()[0] & 2 != 0
}

#[test]
fn top_prints_the_device_the_kernels_and_the_slowest_requests() {
    let mut server = Server::start(obedient());
    let mut done = server.call("POST /done?SECRET", 0xab, true);
    server.tell("run 12 mat\u{1b}[2Jmul");
    done.answer(OK);
    let mut unsampled = server.call("POST /open", 2, false);
    server.tell("run 5 hidden");
    let top = top_with(&server, "(unsampled)");
    assert!(row(&top, "llvmpipe")[1].ends_with('%'));
    assert_eq!(row(&top, "mat\\u{1b}[2Jmul")[3], "12");
    assert_eq!(
        row(&top, "POST /done")[2..],
        ["200", "000000000000000000000000000000ab"]
    );
    assert_eq!(row(&top, "POST /open")[2..], ["in flight", "-"]);
    assert!(row(&top, "cpu").len() > 1);
    assert!(
        !top.contains(['\u{1b}']) && !top.contains("SECRET"),
        "{top}"
    );
    unsampled.answer(OK);
    server.finish();
}

#[test]
fn on_a_narrow_terminal_top_fits_sorts_by_key_and_leaves_the_terminal_as_it_was() {
    let mut server = Server::without_proxy(obedient());
    server.tell(&format!("run 3 {}", "長".repeat(50)));
    top_with(&server, "長");
    let size = libc::winsize {
        ws_row: 6,
        ws_col: 40,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the call gets valid places, and its two descriptors are new.
    let (mut outside, inside) = unsafe {
        let (mut outside, mut inside) = (0, 0);
        libc::openpty(
            &mut outside,
            &mut inside,
            std::ptr::null_mut(),
            std::ptr::null(),
            &size,
        );
        // Unlike these, their clones are not inherited.
        let own = |descriptor| File::from_raw_fd(descriptor).try_clone().unwrap();
        (own(outside), own(inside))
    };
    let start = |arguments: &[&str]| {
        let mut command = into(&server, arguments);
        // SAFETY: the call is safe between a fork and an exec. It leaves the test's own terminal.
        unsafe { command.pre_exec(|| Ok(_ = libc::setsid())) };
        let [stdin, stdout] = [(); 2].map(|()| inside.try_clone().unwrap());
        command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut reader = outside.try_clone().unwrap();
    let mut read_until = |text: &str| {
        let mut shown = Vec::new();
        while !shown.ends_with(text.as_bytes()) {
            shown.push(0);
            reader
                .read_exact(shown.last_chunk_mut::<1>().unwrap())
                .unwrap();
        }
        String::from_utf8(shown).unwrap()
    };
    assert!(start(&["top", "--once"]).wait().unwrap().success());
    let once = read_until("SLOWEST REQUESTS");
    let cells = row(&once, "長");
    assert!(cells[0].ends_with('…') && cells[2] == "100%", "{once}");
    let width = |line: &str| line.chars().count() + line.matches('長').count();
    assert!(once.lines().all(|line| width(line) <= 40), "{once}");

    let mut top = start(&["top"]);
    read_until("TIME▾");
    outside.write_all(b"m").unwrap();
    read_until("X▾");
    outside.write_all(b"q").unwrap();
    read_until("\u{1b}[?1049l");
    assert!(top.wait().unwrap().success());

    let mut top = start(&["top"]);
    read_until("TIME▾");
    drop((outside, reader));
    wait_until("top has noticed that its terminal is gone", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", top.id()));
        status.unwrap().contains("(zombie)")
    });
    top.wait().unwrap();
    server.finish();
}

#[test]
fn a_capture_of_the_past_has_requests_that_are_over_in_flight_or_unsampled() {
    let mut server = Server::start(obedient().env("TENZR_GPU_THRESHOLD_US", "1000000"));
    let folder = tempfile::tempdir().unwrap();
    let mut unsampled = server.call("POST /", 1, false);
    server.tell("run 4 hidden");
    unsampled.answer(OK);
    let mut open = server.call("POST /", 2, true);
    // Soon these share timestamps, and their repeats are sent as one.
    (0..6).for_each(|_| server.tell("run 100 matmul"));
    top_with(&server, "matmul");
    for name in ["t.json.gz", "t.html"] {
        let mut command = into(&server, &["capture", "--last", "10m", "-o", name]);
        printed(command.current_dir(&folder).output().unwrap());
    }
    let report = report(&folder.path().join("t.json.gz"));
    assert_eq!(
        kernel_counts(&report),
        [("(unsampled)", 1), ("matmul", 600)]
    );
    let requests = report["requests"].as_array().unwrap();
    assert_eq!(requests.len(), 2);
    assert!(
        requests
            .iter()
            .all(|it| it["device_us"].as_f64() > Some(0.0)),
        "{requests:?}"
    );
    assert!(
        !report["advice"].to_string().contains("On the host"),
        "{report}"
    );
    let page = std::fs::read_to_string(folder.path().join("t.html")).unwrap();
    assert!(page.contains("<script") && page.contains("matmul"));
    server.tell("run 1 matmul");
    open.answer(OK);
    let outcome = server.finish();
    assert_eq!(
        (outcome.summaries.len(), outcome.summed("gpu.kernel_count")),
        (1, 601)
    );
}

#[test]
fn a_capture_of_what_comes_next_has_every_kernel_whatever_the_sampler_says_and_exports_none() {
    let mut server = Server::start(obedient().env("OTEL_TRACES_SAMPLER", "always_off"));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.json");
    server.tell("run 300 before");
    let capture = start_capture(&server, "1h", &file);
    let mut calls = [1, 2].map(|trace| server.call("POST /", trace, false));
    (0..10).for_each(|_| server.tell("run 300 short"));
    calls.iter_mut().for_each(|call| call.answer(OK));
    server.tell("run 2 between");
    let outcome = server.finish();
    assert!(outcome.spans.0.is_empty() && outcome.summaries.is_empty());
    printed(capture.wait_with_output().unwrap());
    let report = report(&file);
    assert_eq!(kernel_counts(&report), [("between", 2), ("short", 3_000)]);
    let text = std::fs::read_to_string(file).unwrap();
    assert!(!text.contains("gpu.estimated") && text.contains("gpu.batch.size"));
    let posts = report["requests"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["name"] == "POST");
    assert_eq!(
        posts
            .filter(|it| it["device_us"].as_f64() > Some(0.0))
            .count(),
        2
    );
}

#[test]
fn the_detail_ends_with_the_capture_even_if_that_is_killed() {
    let mut server = Server::without_proxy(obedient());
    server.tell("run 1 kernel");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.json");
    let mut capture = start_capture(&server, "1h", &file);
    capture.kill().unwrap();
    capture.wait().unwrap();
    wait_until("the detail has ended", || !is_capturing(&server));

    std::fs::write(&file, "earlier").unwrap();
    let empty = into(&server, &["capture", "--next", "10ms"])
        .arg("-o")
        .arg(&file)
        .output()
        .unwrap();
    assert_eq!(empty.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&empty.stderr).contains("finished no GPU work"));
    assert_eq!(std::fs::read_to_string(file).unwrap(), "earlier");
    assert!(!is_capturing(&server));
    server.finish();
}

#[test]
fn a_run_is_found_by_its_programs_id_and_several_are_listed() {
    let mut servers = [(); 2].map(|()| Server::without_proxy(obedient()));
    servers
        .iter_mut()
        .for_each(|server| server.tell("run 1 kernel"));
    let id = servers[0].child.id();
    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let program = children.split(' ').next().unwrap();
    assert!(
        printed(tenzr(&["top", program]).output().unwrap()).contains(&format!("tenzr run {id}"))
    );
    let said = String::from_utf8(tenzr(&["top"]).output().unwrap().stderr).unwrap();
    assert!(said.contains("several runs"), "{said}");
    for server in servers {
        assert!(
            said.contains(&format!(" {} (", server.child.id())),
            "{said}"
        );
        server.finish();
    }
}

#[test]
fn with_no_run_they_say_how_to_start_one() {
    let own_id = std::process::id().to_string();
    for arguments in [&["top"][..], &["capture", "--last", "1s", "-o", "t.json"]] {
        let output = tenzr(arguments).arg(&own_id).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("`tenzr run -- PROGRAM`"));
    }
}
