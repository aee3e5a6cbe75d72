//! Runs a closure of a test as a process of its own.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tenzr::{Builder, Guard, TenzrLayer};
use tracing_subscriber::prelude::*;

use crate::support::Collector;

pub const PROTOCOLS: &[&str] = &[
    "http/protobuf",
    #[cfg(feature = "grpc")]
    "grpc",
];

const IS_PROGRAM: &str = "HARM_IS_PROGRAM";
/// It only ends a program that hangs.
const LIMIT: Duration = Duration::from_secs(240);

#[derive(Clone)]
pub struct Program {
    test: &'static str,
    variables: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stderr: String,
    pub took: Duration,
}

/// Call it first in a test. In the child process it runs `main`, and exits.
pub fn program<F: FnOnce()>(main: F) -> Program {
    if std::env::var_os(IS_PROGRAM).is_some() {
        mask_signals(libc::SIG_UNBLOCK);
        main();
        std::process::exit(0);
    }
    let closure = std::any::type_name::<F>().trim_start_matches("harm::");
    Program {
        test: closure.trim_end_matches("::{{closure}}"),
        variables: Vec::new(),
    }
}

/// The test harness keeps the main thread. It is born with these blocked, so that the thread of the
/// test is the program's only one that takes them.
fn mask_signals(how: libc::c_int) {
    // SAFETY: zeroes are an empty set, and each pointer is to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::sigaddset(&mut set, libc::SIGINT);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}

impl Program {
    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut program = self.clone();
        program.variables.push((name, value.to_string()));
        program
    }

    pub fn sending_to(&self, collector: &Collector, protocol: &str) -> Self {
        self.with("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
            .with("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    }

    pub fn run(&self) -> Ended {
        let started = Instant::now();
        let mut command = Command::new(std::env::current_exe().unwrap());
        let prepare = || {
            mask_signals(libc::SIG_BLOCK);
            // SAFETY: the default action is valid for any signal. A shell's background job ignores this.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        let mut child = unsafe { command.pre_exec(prepare) }
            .args(["--exact", self.test, "--nocapture", "--test-threads=1"])
            .env_clear()
            .env(IS_PROGRAM, "1")
            .envs(self.variables.iter().cloned())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none() && started.elapsed() < LIMIT {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = child.kill();
        let (status, took, mut stderr) = (child.wait().unwrap(), started.elapsed(), String::new());
        child.stderr.unwrap().read_to_string(&mut stderr).unwrap();
        assert!(took < LIMIT, "the program hung: {stderr}");
        Ended {
            status,
            stderr,
            took,
        }
    }

    /// For a program that must end well.
    #[track_caller]
    pub fn succeeds(&self) -> Ended {
        let ended = self.run();
        assert!(ended.status.success(), "{}: {}", ended.status, ended.stderr);
        ended
    }
}

#[track_caller]
pub fn ends_within(limit: Duration, run: impl FnOnce() -> Ended) {
    let ended = run();
    assert!(ended.took < limit, "{ended:?}");
}

/// Installs the plain layer, which the environment sets up.
pub fn install() {
    tracing_subscriber::registry().with(TenzrLayer).init();
}

pub fn install_with(configure: impl FnOnce(Builder) -> Builder) -> Guard {
    let (layer, guard) = configure(TenzrLayer::builder()).build().unwrap();
    tracing_subscriber::registry().with(layer).init();
    guard
}

pub fn spans(count: usize) {
    (0..count).for_each(|index| drop(tracing::info_span!("work", index)));
}

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}
