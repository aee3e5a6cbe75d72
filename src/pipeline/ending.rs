//! The one way in which all pipelines end with their process: at exit, in a panic that aborts, or on a
//! signal that would kill it.
//!
//! 1. The front ends collect the GPU work that has finished, wait a moment for the rest, and count
//!    what is left.
//! 2. Open spans are emitted as unfinished, and each worker delivers what it has.
//! 3. One line says what was lost.
//!
//! Each step has a time limit, and can be taken twice: a signal may come during the exit.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use super::flush::Patience;
use super::handle::Handle;
use super::registry::pipelines;
use super::sink::{Flushable, Polling};
#[cfg(unix)]
use crate::settings::Signals;
use crate::sys::{exit, panic, process, thread};
use crate::{Error, ErrorKind};

/// What an exit handler of `tenzr run`'s library does, for the endings that run no such handlers.
pub(crate) static IN_PLACE_OF_HANDLERS: OnceLock<fn()> = OnceLock::new();

/// How much time an ending may take, and what it may do in that.
#[derive(Clone, Copy)]
struct Terms {
    /// For work that is still on a device.
    device: Duration,
    total: Duration,
    polling: Polling,
}

impl Terms {
    const EXIT: Self = Self {
        device: Duration::from_secs(1),
        total: Duration::from_secs(30),
        polling: Polling::Allowed,
    };
    /// For a process that was expected to be dead by now.
    const SUDDEN: Self = Self {
        device: Duration::from_millis(300),
        total: Duration::from_millis(1_800),
        polling: Polling::Never,
    };
}

impl Handle {
    /// Has the process end its pipelines in every way that it can die and still run code.
    pub(crate) fn end_with_process(&self) {
        if cfg!(browser) {
            return;
        }
        exit::at_exit(at_exit);
        if self.settings().disabled {
            return;
        }
        exit::watch_calls(fail_spans_if_panicking);
        #[cfg(target_os = "linux")]
        exit::watch_daemon(end_suddenly);
        panic::watch(before_abort);
        #[cfg(unix)]
        if let Err(error) = on_signal::arrange(self.settings().signals) {
            self.say(format!("a signal will lose the last spans: {error}"));
        }
    }
}

fn at_exit() {
    end(Terms::EXIT);
    // The program ran on while a signal's delivery was under way, and must not outlive that signal.
    #[cfg(unix)]
    crate::sys::signal::die_if_caught();
    #[cfg(unix)]
    crate::sys::teardown::hold_threads_that_crash();
}

/// For a process that is about to abort, or to call `_exit`.
fn end_suddenly() {
    end_without_handlers(Terms::SUDDEN);
}

fn end_without_handlers(terms: Terms) {
    end(terms);
    // It comes last, because other threads launch work until the process is gone.
    if let Some(&task) = IN_PLACE_OF_HANDLERS.get() {
        run_for_at_most(Terms::SUDDEN.device, "tenzr-run-exit", task);
    }
}

fn run_for_at_most(limit: Duration, thread_name: &'static str, task: fn()) {
    let (done, finished) = mpsc::channel();
    let started = thread::spawn(thread_name, move || {
        task();
        let _ = done.send(());
    });
    if started.is_ok() {
        let _ = finished.recv_timeout(limit);
    }
}

/// For a panic that will not unwind through its spans, because it aborts or the program's hook exits.
fn fail_spans_if_panicking() {
    if std::thread::panicking() {
        for pipeline in pipelines() {
            pipeline.spans().fail_entered();
        }
    }
}

/// The panicking thread may hold any lock, so another does the work, and this one waits only so long.
fn before_abort() {
    fail_spans_if_panicking();
    run_for_at_most(
        Terms::SUDDEN.total + LAST_WORDS,
        "tenzr-abort",
        end_suddenly,
    );
}

/// The time for the last line, beyond the terms' total.
const LAST_WORDS: Duration = Duration::from_millis(400);

fn end(terms: Terms) {
    let began = Instant::now();
    let pipelines = pipelines();
    let mut lines = finish_sources(&pipelines, terms);
    // The wait for a device counts as time without an answer, but the work of exporting does not.
    let silent_since = began + began.elapsed().saturating_sub(terms.device);
    pipelines.iter().for_each(Handle::begin_shutdown);
    for pipeline in &pipelines {
        let patience = Patience::since(silent_since).until(began + terms.total);
        let answer = pipeline.finish_shutdown(patience);
        let losses = pipeline.loss_line();
        // A wait that ran out is told by the losses that it left, if it left any.
        let is_news = |error: &Error| match error.kind() {
            ErrorKind::Timeout => losses.is_none(),
            kind => kind == ErrorKind::Io,
        };
        let unheard = answer.err().filter(is_news).map(|error| error.to_string());
        let told = unheard.into_iter().chain(losses);
        lines.extend(told.map(|line| (pipeline, line)));
    }
    if process::set_exiting() {
        for (pipeline, line) in lines {
            pipeline.0.diagnostics.post(&line);
        }
    }
    for pipeline in &pipelines {
        pipeline.0.diagnostics.wait_until_written();
    }
}

/// Ends the front ends. Returns a line for each that was stuck, and so could not count its own losses.
fn finish_sources(pipelines: &[Handle], terms: Terms) -> Vec<(&Handle, String)> {
    let began = Instant::now();
    let mut sources = Vec::new();
    for pipeline in pipelines {
        sources.extend(
            pipeline
                .sources()
                .into_iter()
                .map(|source| (pipeline, source)),
        );
    }
    if sources.is_empty() {
        return Vec::new();
    }
    // A front end that also serves a pipeline which has stopped is finished for the running one first.
    sources.sort_by_key(|(pipeline, _)| pipeline.is_closing());
    let jobs = (sources.iter()).map(|(pipeline, source)| (source.clone(), pipeline.is_closing()));
    // Never freed: that could free their devices, in the middle of the exit.
    let jobs: &[(Arc<dyn Flushable>, bool)] = Vec::from_iter(jobs).leak();
    // On another thread, because wgpu needs thread-locals, and those of an exiting thread are gone.
    let (done, finished) = mpsc::channel::<()>();
    let _ = thread::spawn("tenzr-gpu-exit", move || {
        let _done = done;
        for (source, has_no_destination) in jobs {
            if *has_no_destination {
                source.finish(began, Polling::Never);
            } else {
                source.finish(began + terms.device, terms.polling);
            }
        }
    });
    let mut deadline = began + 2 * terms.device;
    while finished.recv_timeout(Duration::from_millis(10)) == Err(mpsc::RecvTimeoutError::Timeout) {
        let now = Instant::now();
        if jobs.iter().any(|(source, _)| source.is_exporting()) {
            deadline = deadline.max(now + terms.device);
        }
        if now >= deadline.min(began + terms.total * 2 / 3) {
            break;
        }
    }
    let stuck = sources.iter().filter_map(|(pipeline, source)| {
        let count = Some(source.unread_submissions()).filter(|&count| count != 0)?;
        let line = format!("the GPU results of {count} submissions could not be read in time");
        Some((*pipeline, line))
    });
    stuck.collect()
}

#[cfg(unix)]
mod on_signal {
    use super::*;
    use crate::sys::signal;
    use crate::sys::stderr::to_stderr;

    /// Kubernetes follows SIGTERM with SIGKILL after 30 s.
    const WHEN_ASKED_FOR: Duration = Duration::from_secs(25);

    pub fn arrange(signals: Signals) -> std::io::Result<()> {
        match signals {
            Signals::Terminate if signal::is_fatal() => signal::before_dying(deliver),
            Signals::None | Signals::Terminate => Ok(()),
            Signals::TerminateAndInterrupt => {
                signal::before_dying(deliver)?;
                signal::catch_both();
                Ok(())
            }
        }
    }

    fn deliver() {
        if !signal::is_fatal() {
            return pipelines().iter().for_each(Handle::flush_quietly);
        }
        let mut terms = Terms::SUDDEN;
        let asks =
            |pipeline: &Handle| pipeline.settings().signals == Signals::TerminateAndInterrupt;
        if pipelines().iter().any(asks) {
            terms.total = WHEN_ASKED_FOR;
        }
        if let Some(&halt_program) = signal::HALT_PROGRAM.get() {
            let _ = thread::spawn("tenzr-halt", halt_program);
        }
        let _ = thread::spawn("tenzr-grace", move || {
            std::thread::sleep(terms.total + LAST_WORDS);
            to_stderr("the delivery on a signal ran out of time; the last spans may be lost");
            signal::die_if_caught();
        });
        end_without_handlers(terms);
    }
}
