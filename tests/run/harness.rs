//! Runs a program under the command, with a collector of its own.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::metrics::v1::Metric;

use crate::support::{Collector, Span, Spans, Val};

const IS_PROGRAM: &str = "TENZR_TEST_IS_PROGRAM";

/// `tenzr run`, with no setting from the environment.
pub fn tenzr_run() -> Command {
    // `scripts/gpu-check` runs on a machine that did not build the tests.
    let packed = std::env::var_os("TENZR_TEST_COMMAND");
    let mut command = Command::new(packed.unwrap_or(env!("CARGO_BIN_EXE_tenzr").into()));
    for (name, _) in std::env::vars() {
        if name.starts_with("OTEL_") || name.starts_with("TENZR_") || name.starts_with("TRACE") {
            command.env_remove(name);
        }
    }
    command.arg("run");
    command
}

/// The calling test, to be run again under the command. There it does `program` and exits.
pub fn program(program: impl FnOnce()) -> Run {
    if std::env::var_os(IS_PROGRAM).is_some() {
        program();
        std::process::exit(0);
    }
    let collector = Collector::start();
    let mut command = tenzr_run();
    command
        .env(IS_PROGRAM, "1")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
        .env("TENZR_GPU_TRACE_ALL", "true")
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .env(
            "VK_LAYER_ENABLES",
            "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        );
    Run {
        command,
        collector,
        launcher: Vec::new(),
        executable: std::env::current_exe().unwrap(),
    }
}

pub struct Run {
    command: Command,
    collector: Collector,
    launcher: Vec<OsString>,
    executable: PathBuf,
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    /// Without the closing line of a good run, which is `result`.
    pub stderr: String,
    pub result: String,
    pub spans: Spans,
    pub summaries: Vec<Span>,
    pub metrics: Vec<Metric>,
    /// All the spans, as a backend would give them back in OTLP's JSON.
    pub download: String,
}

impl Outcome {
    pub fn of(output: Output, collector: &Collector) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let (result, stderr): (String, String) =
            (stderr.split_inclusive('\n')).partition(|line| line.starts_with("tenzr: traced "));
        let is_invalid = ["VUID-", "SYNC-HAZARD", "UNASSIGNED-"].map(|mark| stdout.contains(mark));
        assert!(!is_invalid.contains(&true), "{stdout}");
        Self {
            status: output.status,
            stdout,
            stderr,
            result,
            metrics: collector.metrics(),
            download: collector
                .requests()
                .iter()
                .filter(|request| request.path.ends_with("traces"))
                .map(|request| serde_json::to_string(&request.traces()).unwrap() + "\n")
                .collect(),
            spans: collector.spans(),
            summaries: (collector.spans_and_summaries().0.into_iter())
                .filter(|span| span.name == "gpu_summary")
                .collect(),
        }
    }

    /// The sum of a count over all summaries.
    pub fn summed(&self, key: &str) -> i64 {
        let counts = self.summaries.iter().map(|summary| summary.get(key));
        let counts = counts.filter(|count| *count != Val::Absent);
        counts.map(|count| count.int()).sum()
    }

    /// The numbers that the program printed, each on a line `name: number`.
    pub fn printed(&self, name: &str) -> Vec<u64> {
        let prefix = format!("{name}: ");
        let values = self
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix));
        values.map(|value| value.parse().unwrap()).collect()
    }

    /// How many scopes the command says were lost for a cause that begins with these words.
    pub fn lost_because(&self, cause: &str) -> i64 {
        let ending = format!(" lost because {cause}");
        let Some((before, _)) = self.stderr.split_once(&ending) else {
            return 0;
        };
        before.rsplit(' ').nth(2).unwrap().parse().unwrap()
    }
}

impl Run {
    /// An empty value removes the variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        if value.as_ref().is_empty() {
            self.command.env_remove(name);
        } else {
            self.command.env(name, value);
        }
        self
    }

    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(name).arg(value);
        self
    }

    #[allow(dead_code, reason = "only the tests of CUDA have one")]
    pub fn flag(mut self, name: &str) -> Self {
        self.command.arg(name);
        self
    }

    /// Runs a shell script, in which `"$@"` is the program.
    pub fn through_shell(mut self, script: &str) -> Self {
        self.launcher = ["sh", "-c", script, "sh"].map(OsString::from).into();
        self
    }

    /// Runs another command in place of this one, on a copy of these tests' executable.
    pub fn replace(self, command: impl FnOnce(Command) -> Command, executable: PathBuf) -> Self {
        Self {
            command: command(self.command),
            executable,
            ..self
        }
    }

    pub fn outcome(self) -> Outcome {
        let (mut command, collector) = self.into_parts();
        Outcome::of(command.output().unwrap(), &collector)
    }

    pub fn into_parts(mut self) -> (Command, Collector) {
        (self.command.arg("--").args(self.launcher))
            .arg(self.executable)
            .arg(std::thread::current().name().unwrap())
            .args(["--exact", "--include-ignored", "--nocapture", "--quiet"]);
        (self.command, self.collector)
    }

    /// The program must succeed.
    pub fn succeed(self) -> Outcome {
        let outcome = self.outcome();
        assert!(outcome.status.success(), "{}", outcome.stderr);
        outcome
    }

    /// The program must succeed, and tenzr must have had nothing to say.
    pub fn spans(self) -> Spans {
        let outcome = self.succeed();
        assert!(!outcome.stderr.contains("tenzr:"), "{}", outcome.stderr);
        outcome.spans
    }
}

/// Waits for one thing that another process will do. The limit only ends a test that has failed.
#[track_caller]
pub fn wait_until(what: &str, has_happened: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !has_happened() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The GPU spans, in the order of their starts.
pub fn gpu_spans(spans: &Spans) -> Vec<&Span> {
    let mut found = Vec::from_iter(spans.0.iter().filter(|span| span.name.starts_with("gpu_")));
    found.sort_by_key(|span| (span.start_time_unix_nano, !span.end_time_unix_nano));
    found
}

pub fn gpu_names(spans: &Spans) -> Vec<&str> {
    Vec::from_iter(gpu_spans(spans).iter().map(|span| span.name.as_str()))
}

pub fn is_inside(inner: &Span, outer: &Span) -> bool {
    inner.is_child_of(outer)
        && outer.start_time_unix_nano <= inner.start_time_unix_nano
        && inner.end_time_unix_nano <= outer.end_time_unix_nano
}

/// As the command names the traces of the calling test.
pub fn program_name() -> String {
    let path = std::env::current_exe().unwrap();
    path.file_name().unwrap().to_str().unwrap().into()
}
