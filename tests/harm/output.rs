//! Standard output, standard error, a trace file and a reporter that take nothing.

use std::ffi::CString;
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use tenzr::{ErrorKind, LossReason, profiler};

use crate::program::{PROTOCOLS, ends_within, install, install_with, program, spans, variable};
use crate::support::{Answer, Collector, eventually};

/// The promised 5 s, with room to start a process.
const EXIT_LIMIT: Duration = Duration::from_secs(5 + 10);

fn redirect(descriptor: RawFd, to: &impl AsRawFd) {
    // SAFETY: both descriptors are open.
    let result = unsafe { libc::dup2(to.as_raw_fd(), descriptor) };
    assert_eq!(result, descriptor);
}

/// Makes the descriptor a full pipe that is never read.
fn clog(descriptor: RawFd) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the descriptor is an open pipe, and the call takes no pointer.
    let size = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![b'x'; size as usize]).unwrap();
    redirect(descriptor, &writer);
    std::mem::forget(reader);
}

fn failing_once() -> Collector {
    let collector = Collector::start();
    collector.answer(|request| match request.index {
        0 => Answer::unavailable(),
        _ => Answer::Accept,
    });
    collector
}

#[test]
fn a_full_stderr_holds_up_neither_the_export_nor_the_exit() {
    let program = program(|| {
        clog(libc::STDERR_FILENO);
        install();
        spans(500);
        tenzr::Handle::current().unwrap().flush().unwrap();
        spans(500);
    });
    for protocol in PROTOCOLS {
        ends_within(EXIT_LIMIT, || {
            let collector = failing_once();
            // The bad setting makes the set-up speak too.
            let program = program.with("OTEL_BSP_SCHEDULE_DELAY", "soon");
            let ended = program.sending_to(&collector, protocol).succeeds();
            assert_eq!(collector.spans().len(), 1000);
            ended
        });
    }
}

#[test]
fn a_reporter_that_never_returns_holds_nothing_up() {
    let program = program(|| {
        let never_return = |_: &str| std::thread::sleep(Duration::MAX);
        let guard = install_with(|builder| builder.diagnostics(never_return));
        spans(500);
        guard.flush().unwrap();
        drop(guard);
        spans(1);
    });
    ends_within(EXIT_LIMIT, || {
        let collector = failing_once();
        let ended = program.sending_to(&collector, PROTOCOLS[0]).succeeds();
        assert_eq!(collector.spans().len(), 501);
        ended
    });
}

#[test]
fn a_stderr_with_no_reader_does_not_kill_a_program_that_takes_sigpipe() {
    let program = program(|| {
        // SAFETY: the default action is valid for any signal.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        redirect(libc::STDERR_FILENO, &std::io::pipe().unwrap().1);
        install();
        spans(10);
    });
    for protocol in PROTOCOLS {
        let collector = Collector::start();
        collector.answer(|_| Answer::invalid());
        program.sending_to(&collector, protocol).succeeds();
        assert!(!collector.requests().is_empty());
    }
}

#[test]
fn a_full_stdout_costs_the_collector_nothing() {
    let program = program(|| {
        clog(libc::STDOUT_FILENO);
        install();
        for _ in 0..4 {
            spans(1000);
            // The console prints a trace once it has been quiet for a second.
            std::thread::sleep(Duration::from_millis(600));
        }
    });
    let program = program.with("OTEL_TRACES_EXPORTER", "otlp,console");
    for protocol in PROTOCOLS {
        ends_within(EXIT_LIMIT + Duration::from_secs(3), || {
            let collector = Collector::start();
            let ended = program.sending_to(&collector, protocol).succeeds();
            assert_eq!(collector.spans().len(), 4000);
            let total =
                "4000 spans lost (undelivered: 4000): a write to standard output is blocked";
            assert!(ended.stderr.contains(total), "{ended:?}");
            ended
        });
    }
}

fn named_pipe(folder: &tempfile::TempDir) -> String {
    let path = folder.path().join("trace.json").display().to_string();
    let name = CString::new(&*path).unwrap();
    // SAFETY: the name ends in a zero.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
    path
}

#[test]
fn a_trace_file_that_blocks_holds_up_no_other_sink_and_is_named() {
    let program = program(|| {
        install();
        profiler::start().unwrap();
        spans(1000);
        // One that waited for the file would give up with an error.
        assert_eq!(profiler::analyze_trace().unwrap().total_events, 1000);
    });
    for protocol in PROTOCOLS {
        ends_within(EXIT_LIMIT, || {
            let (collector, folder) = (Collector::start(), tempfile::tempdir().unwrap());
            let program = program.with("TENZR_TRACE_FILE", named_pipe(&folder));
            let ended = program.sending_to(&collector, protocol).succeeds();
            assert_eq!(collector.spans().len(), 1000);
            let cause = "a write to the trace file is blocked";
            assert!(ended.stderr.contains(cause), "{ended:?}");
            ended
        });
    }
}

#[test]
fn a_trace_file_that_falls_behind_is_bounded_and_its_losses_are_counted() {
    let program = program(|| {
        let path = variable("PIPE");
        let guard = install_with(|builder| {
            let builder = builder.otlp(false).max_queue_bytes(256 << 10);
            builder.trace_file(&path)
        });
        eventually("the file's backlog is full", || {
            spans(100);
            guard.stats().lost_by(LossReason::QueueFull) > 0
        });
        assert_eq!(guard.stats().delivered(), 0);

        let reader = std::thread::spawn(|| std::fs::read_to_string(path).unwrap());
        let handle = guard.handle();
        assert_eq!(guard.shutdown().unwrap_err().kind(), ErrorKind::Lost);
        let (stats, text) = (handle.stats(), reader.join().unwrap());
        assert_eq!(text.matches("\"work\"").count() as u64, stats.delivered());
        assert_eq!(stats.lost(), stats.lost_by(LossReason::QueueFull));
        serde_json::from_str::<serde_json::Value>(&text).unwrap();
    });
    let folder = tempfile::tempdir().unwrap();
    program.with("PIPE", named_pipe(&folder)).succeeds();
}
