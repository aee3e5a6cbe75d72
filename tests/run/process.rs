//! The program as a process: what passes through, where spans go, and how it ends.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Output, Stdio};

use ash::vk::CommandBufferUsageFlags as Usage;

use crate::harness::{gpu_spans, program, program_name, tenzr_run, wait_until};
use crate::raw::Gpu;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn one_kernel() {
    let gpu = Gpu::open();
    gpu.submit(0, &[gpu.counting(Usage::empty(), 7)]);
    assert_eq!(gpu.total(), 7);
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[test]
fn arguments_streams_and_the_exit_code_pass_through_and_nothing_is_left() {
    let temporary = tempfile::tempdir().unwrap();
    let deep = temporary.path().join("a long name ".repeat(12));
    std::fs::create_dir(&deep).unwrap();
    let script = r#"cat; printf '[%s]' "$@"; echo oops >&2; exit 42"#;
    let mut child = (tenzr_run().args(["sh", "-c", script, "sh", "--output", "a b", "--", ""]))
        .env("TMPDIR", &deep)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"input ").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert_eq!(output.stdout, b"input [--output][a b][--][]");
    assert!(stderr(&output).starts_with("oops\ntenzr: no Vulkan device was seen"));
    assert_eq!(std::fs::read_dir(deep).unwrap().count(), 0);
}

#[test]
fn a_signal_reaches_the_program_and_its_death_is_the_commands() {
    let signalled = |script: &str, signal| {
        let mut command = tenzr_run();
        command.args(["--", "sh", "-c", script]);
        let mut child = (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()).unwrap();
        let mut ready = BufReader::new(child.stdout.take().unwrap());
        ready.read_line(&mut String::new()).unwrap();
        // SAFETY: the process is this test's child, and has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        child.wait().unwrap()
    };
    let handles = "trap 'exit 9' TERM USR1; echo; while :; do sleep 0.05; done";
    assert_eq!(signalled(handles, libc::SIGTERM).code(), Some(9));
    assert_eq!(signalled(handles, libc::SIGUSR1).code(), Some(9));
    let dies = signalled("echo; exec sleep 60", libc::SIGTERM);
    assert_eq!(dies.signal(), Some(libc::SIGTERM));
}

#[test]
fn what_cannot_be_run_is_named_and_a_bad_setting_stops_the_start() {
    for (program, code) in [("no-such-program", 127), ("/", 126)] {
        let output = tenzr_run().arg(program).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert!(stderr(&output).starts_with(&format!("tenzr: cannot run {program}:")));
    }
    for (name, value) in [
        ("TENZR_GPU_THRESHOLD_US", "soon"),
        ("TMPDIR", "/no/such/folder"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = tenzr_run();
        command
            .args(["-o", "page.html", "echo", "ran"])
            .current_dir(&folder);
        let output = command.env(name, value).output();
        let output = output.unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(stderr(&output).contains(name) && stderr(&output).contains(value));
    }
}

#[test]
fn a_crash_keeps_what_had_finished_and_counts_the_rest() {
    let outcome = program(|| {
        let gpu = Gpu::open();
        let held = gpu.counting(Usage::empty(), 1);
        (0..5).for_each(|_| gpu.submit(0, &[gpu.counting(Usage::empty(), 1)]));
        assert_eq!(gpu.total(), 5);
        gpu.submit_held(held);
        // SAFETY: it ends the process, with no chance to clean up.
        unsafe { libc::raise(libc::SIGKILL) };
    })
    .outcome();
    assert_eq!(outcome.status.signal(), Some(libc::SIGKILL));
    assert_eq!(gpu_spans(&outcome.spans).len(), 5);
    let line = "1 GPU scope lost because the program ended before the device had finished them";
    assert!(outcome.stderr.contains(line), "{}", outcome.stderr);
}

#[test]
fn an_exit_waits_for_work_in_flight_and_counts_what_does_not_end_in_time() {
    let outcome = program(|| {
        // It is never dropped, since that would unload the driver.
        let gpu = Box::leak(Box::new(Gpu::open()));
        let semaphore = gpu.submit_held(gpu.counting(Usage::empty(), 1));
        gpu.submit_held(gpu.counting(Usage::empty(), 2));
        let device = gpu.device.clone();
        std::thread::spawn(move || {
            // By then the process is exiting, and without the wait it would be gone.
            std::thread::sleep(std::time::Duration::from_millis(100));
            let signal = ash::vk::SemaphoreSignalInfo::default().semaphore(semaphore);
            // SAFETY: the semaphore is the device's, and is still at zero.
            unsafe { device.signal_semaphore(&signal.value(1)) }.unwrap();
        });
    })
    .succeed();
    assert_eq!(
        outcome
            .spans
            .one("gpu_kernel: count")
            .get("gpu.workgroup_count"),
        1
    );
    assert_eq!(outcome.lost_because("the program ended before"), 1);
}

#[test]
fn an_exit_while_the_driver_compiles_a_kernel_does_not_crash() {
    let run = program(|| {
        let gpu = Box::leak(Box::new(Gpu::open()));
        let slow = crate::lavapipe::slow_kernel(gpu);
        gpu.submit(0, &[gpu.record(Usage::ONE_TIME_SUBMIT, slow)]);
    });
    let outcome = run.env("MESA_SHADER_CACHE_DISABLE", "true").succeed();
    let timed = outcome.spans.named("gpu_kernel: slow").len() as i64;
    assert_eq!(timed + outcome.lost_because("the program ended before"), 1);
}

#[test]
fn work_that_is_never_waited_for_reaches_the_file_while_the_program_runs() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("trace.json");
    let run = program(|| {
        let (gpu, file) = (Gpu::open(), std::env::var("FILE").unwrap());
        gpu.submit(0, &[gpu.counting(Usage::empty(), 1)]);
        wait_until("the kernel and its root are in the file", || {
            let text = std::fs::read_to_string(&file).unwrap();
            text.contains("count") && text.matches(&program_name()).count() >= 2
        });
    });
    let run = run.env(ENDPOINT, "").env("FILE", &file);
    let outcome = run.option("--output", &file).succeed();
    assert!(!outcome.stderr.contains("Kernels"), "{}", outcome.stderr);
    let trace = tenzr::format::TraceReader::new().read(std::fs::File::open(file).unwrap());
    assert_eq!(trace.unwrap().summary().devices.len(), 1);
}

#[test]
fn with_no_destination_the_report_goes_to_standard_error() {
    let run = program(one_kernel).env(ENDPOINT, "");
    let outcome = run.env("TENZR_GPU_TRACE_ALL", "").succeed();
    let is_row = |line: &str| line.ends_with(" count") && line.contains("100.0%");
    assert!(outcome.stderr.lines().any(is_row), "{}", outcome.stderr);
    assert!(!outcome.stdout.contains("Kernels"));
    assert!(!outcome.stderr.contains("tenzr:"), "{}", outcome.stderr);
}

#[test]
fn child_processes_are_traced_under_traceparent() {
    let header = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let run = program(one_kernel).through_shell(r#""$@" & "$@"; wait"#);
    let spans = run
        .env("TRACEPARENT", header)
        .env("TRACESTATE", "a=b")
        .spans();
    assert_eq!(spans.0.len(), 2);
    for span in &spans.0 {
        assert_eq!(
            span.trace_id,
            0x0af7651916cd43dd8448eb211c80319c_u128.to_be_bytes()
        );
        assert_eq!(span.parent_span_id, 0xb7ad6b7169203331_u64.to_be_bytes());
        assert_eq!(span.trace_state, "a=b");
    }
}

#[test]
fn a_malformed_traceparent_is_said_and_ignored() {
    let outcome = program(one_kernel).env("TRACEPARENT", "00-bad").succeed();
    assert!(outcome.stderr.contains("00-bad"), "{}", outcome.stderr);
    let kernel = outcome.spans.one("gpu_kernel: count");
    assert!(kernel.is_child_of(outcome.spans.one(&program_name())));
}

#[test]
fn the_sampler_the_threshold_and_the_switches_hold() {
    for (name, value) in [
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("TENZR_GPU_CAPTURE", "false"),
        ("OTEL_SDK_DISABLED", "true"),
    ] {
        let run = program(one_kernel).env("TENZR_GPU_TRACE_ALL", "");
        assert!(run.env(name, value).spans().0.is_empty(), "{name}");
    }
    let run = program(one_kernel).env("TENZR_GPU_TRACE_ALL", "");
    let spans = run.env("TENZR_GPU_THRESHOLD_US", "60000000").spans();
    assert_eq!(spans.tree(), program_name());
}

#[test]
fn a_program_with_tenzr_in_it_does_not_write_over_the_trace_file() {
    let run = program(|| {
        let (_layer, _guard) = tenzr::TenzrLayer::builder().build().unwrap();
        one_kernel();
    });
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("trace.json");
    run.env("TENZR_TRACE_FILE", &file).spans();
    let trace = tenzr::format::TraceReader::new().read(std::fs::File::open(file).unwrap());
    assert_eq!(trace.unwrap().summary().devices.len(), 1);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_child_of_the_program_goes_on_if_the_command_is_stopped_or_killed() {
    let run = program(|| {
        let command: i32 = std::env::var("COMMAND").unwrap().parse().unwrap();
        let gpu = Gpu::open();
        let commands = gpu.record(Usage::SIMULTANEOUS_USE, |commands| {
            (0..20).for_each(|_| gpu.dispatch(commands, gpu.count, 1));
        });
        for signal in [libc::SIGSTOP, libc::SIGKILL] {
            // SAFETY: it is the command that this test started.
            unsafe {
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                libc::kill(command, signal);
            }
            // More than a socket holds.
            (0..300).for_each(|_| gpu.submit(0, &[commands]));
            gpu.wait().unwrap();
        }
        println!("total: {}", gpu.total());
        gpu.destroy();
    });
    let temporary = tempfile::tempdir().unwrap();
    let run = run.through_shell(r#"COMMAND=$PPID "$@"; exit"#);
    let stdout = run.env("TMPDIR", temporary.path()).outcome().stdout;
    assert!(stdout.contains("total: 12000"), "{stdout}");
}

#[test]
fn signals_that_the_program_ignores_neither_end_it_nor_stop_the_command() {
    let script = r#"trap '' PIPE; exec "$0" run -- sh -c 'kill -PIPE $$; trap "" TSTP; kill -TSTP $PPID; sleep 0.2; exit 7'"#;
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", script, env!("CARGO_BIN_EXE_tenzr")])
        .env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
    assert_eq!(command.output().unwrap().status.code(), Some(7));
}
