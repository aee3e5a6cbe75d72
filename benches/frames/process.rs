//! Each subject runs in a process of its own, which takes a turn whenever it reads a line.
//!
//! In one process the subjects would share a heap, and `tenzr run` would trace them all.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use tenzr::TenzrLayer;

use crate::Result;
use crate::cpu::{self, Cost};
use crate::program::Program;
use crate::subjects::{Mode, Subject, Timer};
use crate::support::{self, Collector, Request, Span, Val};

/// Holds the subject, in the process that is to be it.
pub const SUBJECT_VARIABLE: &str = "FRAMES_SUBJECT";
pub const IDLE: Duration = Duration::from_secs(2);

/// An unsampled subject is meant to measure nothing.
fn report(message: &str) {
    if !message.contains("not sampled") {
        eprintln!("tenzr: {message}");
    }
}

/// The child's side. It answers each line with the cost of what that line asked for.
pub fn serve(subject: Subject) -> Result<()> {
    let mut guard = None;
    if subject.mode != Mode::NoLayer {
        let (dispatch, its_guard) = support::subscriber(TenzrLayer::builder().diagnostics(report));
        tracing::dispatcher::set_global_default(dispatch)?;
        guard = Some(its_guard);
    }
    let mut program = Program::new(subject)?;
    for line in std::io::stdin().lines() {
        let cost = if line? == "idle" {
            std::thread::sleep(IDLE / 2);
            Cost::of(|| std::thread::sleep(IDLE))
        } else {
            Cost::of(|| {
                (0..subject.frames_per_turn()).for_each(|_| program.frame());
                guard.iter().for_each(|guard| guard.flush().unwrap());
            })
        };
        println!("{}", serde_json::to_string(&cost)?);
    }
    Ok(())
}

pub struct Process {
    subject: Subject,
    child: Child,
    answers: BufReader<ChildStdout>,
    collector: Collector,
    frames: usize,
    /// The time of `tenzr run` itself, up to the end of the last turn.
    command_ns: u64,
}

impl Process {
    pub fn start(subject: Subject) -> Result<Self> {
        let (this, collector) = (std::env::current_exe()?, Collector::start());
        let mut command = Command::new(&this);
        if subject.timer == Timer::Command {
            command = Command::new(env!("CARGO_BIN_EXE_tenzr"));
            command.args(["run", "--"]).arg(&this);
        }
        support::clear_settings(&mut command);
        let traces_all = matches!(subject.mode, Mode::TraceAll | Mode::NoLayer);
        command
            .env(SUBJECT_VARIABLE, serde_json::to_string(&subject)?)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
            // For `tenzr run`. The other subjects set it in code.
            .env("TENZR_GPU_TRACE_ALL", traces_all.to_string())
            // Mesa's software driver meets all its raster threads at each timestamp, which makes a
            // run several times as long and as noisy.
            .env("LP_NUM_THREADS", "0");
        if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            // Without it, Mesa complains in every process.
            command.env("XDG_RUNTIME_DIR", std::env::temp_dir());
        }
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        Ok(Self {
            subject,
            answers: BufReader::new(child.stdout.take().ok_or("the child has no output")?),
            child,
            collector,
            frames: 0,
            command_ns: 0,
        })
    }

    pub fn take_turn(&mut self) -> Result<Cost> {
        self.frames += self.subject.frames_per_turn();
        let mut cost = self.ask("turn")?;
        if self.subject.timer == Timer::Command {
            // What it does after this turn counts in the next.
            let total_ns = cpu::threads_ns(self.child.id(), "");
            cost.process_ns += total_ns.saturating_sub(self.command_ns);
            self.command_ns = total_ns;
        }
        Ok(cost)
    }

    pub fn idle(&mut self) -> Result<Cost> {
        self.ask("idle")
    }

    fn ask(&mut self, request: &str) -> Result<Cost> {
        let input = self.child.stdin.as_mut().ok_or("the child has no input")?;
        writeln!(input, "{request}")?;
        let mut answer = String::new();
        match self.answers.read_line(&mut answer)? {
            0 => Err(format!("{:?} has failed", self.subject).into()),
            _ => Ok(serde_json::from_str(&answer)?),
        }
    }

    /// Ends the process, and fails if its scopes did not all reach the collector. A subject that is
    /// cheap because it lost some does not count.
    pub fn finish(mut self) -> Result<()> {
        let (subject, status) = (self.subject, self.child.wait()?);
        if !status.success() {
            return Err(format!("{subject:?} ended with {status}").into());
        }
        let is_summed = subject.is_counted_by_summaries();
        let prefix = if is_summed {
            "gpu_summary"
        } else {
            "gpu_kernel: "
        };
        let is_counted = |span: &Span| span.name.starts_with(prefix);
        let scopes_in = |span: Span| match span.get("gpu.omitted.count") {
            _ if is_summed => span.get("gpu.kernel_count").int() as usize,
            Val::Int(omitted) if subject.mode != Mode::TraceAll => 1 + omitted as usize,
            _ => 1,
        };
        let requests = self.collector.requests();
        let spans = requests.iter().flat_map(Request::spans);
        let delivered: usize = spans.filter(is_counted).map(scopes_in).sum();
        let expected = self.frames * subject.scopes_to_deliver();
        if delivered == expected {
            Ok(())
        } else {
            Err(format!("{subject:?} delivered {delivered} scopes of {expected}").into())
        }
    }
}
