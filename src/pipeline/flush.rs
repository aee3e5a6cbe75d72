//! Waiting for the worker: flush, shutdown, and attaching a sink.
//!
//! The caller keeps the deadline, so that it holds even if the worker is stuck in a sink. Nothing
//! here may use a thread-local or a tokio runtime: it runs in `atexit` handlers and async tasks.
//!
//! In a browser there is no worker and no `Instant`, so every wait is over at once.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::accounts::Accounts;
use super::command::{Command, Reply, SinkId};
use super::handle::{Handle, next_id};
use super::sink::{Flushable, Polling, Sink};
use super::stats::Losses;
use crate::sys::sync::lock;
use crate::sys::thread;
use crate::{Error, ErrorKind, Result};

/// How long to wait with no answer from any destination. With the sources' time, under 5 s.
const PATIENCE: Duration = Duration::from_millis(4500);
/// How long to wait while answers keep coming.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const SOURCE_TIME: Duration = Duration::from_secs(1);
/// How long a guard's drop waits for a destination that is failing, and how long the exit waits for one
/// that the drop has just given up on.
const SHORT_PATIENCE: Duration = Duration::from_millis(350);

/// When a wait for the worker gives up.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    started: Instant,
    /// With no answer from any destination.
    silence: Duration,
    /// The same, once an attempt has failed.
    silence_after_failure: Duration,
    deadline: Instant,
}

impl Patience {
    pub fn since(started: Instant) -> Self {
        Self {
            started,
            silence: PATIENCE,
            silence_after_failure: PATIENCE,
            deadline: started + LONGEST_WAIT,
        }
    }

    pub fn until(self, deadline: Instant) -> Self {
        Self { deadline, ..self }
    }

    fn is_over(&self, accounts: &Accounts) -> bool {
        let since_start = |at: &Instant| *at > self.started;
        let last_answer = accounts.answered_at().filter(since_start);
        let silence = match accounts.failed_at().filter(since_start) {
            Some(_) => self.silence_after_failure,
            None => self.silence,
        };
        last_answer.unwrap_or(self.started).elapsed() > silence || Instant::now() > self.deadline
    }
}

impl Handle {
    /// Waits until every span that has ended is delivered or lost.
    ///
    /// It gives up after 5 s with no answer from the destination, or 30 s in all. It can be called
    /// from any thread or async runtime, which it blocks meanwhile.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Lost`] if spans were lost since the last flush, with their number and the
    /// cause. [`ErrorKind::Timeout`] if it gave up: those spans stay queued. If both happened, the kind
    /// is `Lost`, and the message tells of both.
    pub fn flush(&self) -> Result<()> {
        if cfg!(browser) {
            return Ok(());
        }
        if self.is_orphaned() {
            // A forked child that has started no pipeline of its own has nothing to deliver.
            let own = Some(self.latest()).filter(|own| !own.is_orphaned());
            return own.map_or(Ok(()), Self::flush);
        }
        let patience = self.collect_before_waiting(Polling::Allowed);
        let answer = self.ask_within(patience, Command::Flush);
        let answer = answer.and_then(|()| self.sit_out_shutdown(patience));
        // After a shutdown, this is what counts the spans that the threads still hold.
        self.0.queue.sweep();
        self.0.diagnostics.wait_until_written();
        with_losses(self.0.queue.accounts.take_new_losses(), answer)
    }

    /// As [`flush`](Self::flush), but leaves the losses for the program's own next one to report.
    #[cfg(unix)]
    pub(super) fn flush_quietly(&self) {
        self.collect_sources(Polling::Never);
        let _ = self.ask(Command::Flush);
    }

    /// A worker that is shutting down takes no commands, but may still be delivering.
    fn sit_out_shutdown(&self, patience: Patience) -> Result<()> {
        let flushing = &self.0.flushing;
        if flushing.closing.load(Ordering::SeqCst) {
            let waited = self.wait(patience, &flushing.close_reply);
            if !self.has_stopped() {
                return waited;
            }
            self.0.queue.accounts.close();
        }
        Ok(())
    }

    /// Waits until the captures have all that was emitted. It waits for no exporter and no file.
    pub(crate) fn sync(&self) -> Result<()> {
        self.collect_sources(Polling::Allowed);
        self.ask(Command::Sync)
    }

    /// Waits until each kernel that has been handed in is known to be exported or left out.
    pub(crate) fn select_kernels(&self) -> Result<()> {
        self.ask(Command::SelectKernels)
    }

    /// Adds a capture or a trace file. It gets every record emitted after this returns, and perhaps
    /// a few from just before.
    pub(crate) fn attach(&self, sink: Box<dyn Sink>) -> SinkId {
        let id = SinkId(next_id());
        self.0.recorders.fetch_add(1, Ordering::Relaxed);
        if !self.is_orphaned() {
            // What was emitted before must not reach it, so the worker empties the queue first.
            let _ = self.ask(|reply| Command::Attach(id, sink, reply));
        }
        id
    }

    /// Gives a sink all that has been emitted and its last flush, and drops it. Call it once.
    pub(crate) fn detach(&self, id: SinkId, polling: Polling) -> Result<()> {
        self.collect_sources(polling);
        self.0.recorders.fetch_sub(1, Ordering::Relaxed);
        self.ask(|reply| Command::Detach(id, reply))
    }

    pub(super) fn sources(&self) -> Vec<Arc<dyn Flushable>> {
        if self.is_orphaned() {
            return Vec::new();
        }
        let sources = lock(&self.0.sources);
        sources.iter().filter_map(Weak::upgrade).collect()
    }

    /// Without a poll, it takes only the results that are there already.
    fn collect_sources(&self, polling: Polling) {
        if cfg!(browser) {
            return;
        }
        let deadline = match polling {
            Polling::Allowed => Instant::now() + SOURCE_TIME,
            Polling::Never => Instant::now(),
        };
        for source in self.sources() {
            source.flush(deadline, polling);
        }
    }

    /// Collects from the sources, and returns the patience for the sinks. A front end that has been
    /// dropped can overrun its share of the time, which must not cost them theirs.
    fn collect_before_waiting(&self, polling: Polling) -> Patience {
        let started = Instant::now();
        self.collect_sources(polling);
        Patience::since(started + started.elapsed().saturating_sub(SOURCE_TIME))
    }

    fn ask(&self, command: impl FnOnce(Arc<Reply>) -> Command) -> Result<()> {
        if cfg!(browser) {
            return Ok(());
        }
        let answer = self.ask_within(Patience::since(Instant::now()), command);
        if !self.is_orphaned() {
            self.0.diagnostics.wait_until_written();
        }
        answer
    }

    fn ask_within(
        &self,
        patience: Patience,
        command: impl FnOnce(Arc<Reply>) -> Command,
    ) -> Result<()> {
        if self.is_orphaned() {
            let message = "this was begun before a fork, and belongs to the parent process";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let reply = Arc::<Reply>::default();
        match self.0.queue.send(command(reply.clone())) {
            Ok(()) => self.wait(patience, &reply),
            // Shutdown flushes every sink.
            Err(_) => Ok(()),
        }
    }

    fn wait(&self, patience: Patience, reply: &Reply) -> Result<()> {
        if thread::is_muted() {
            let message = "tenzr's own thread cannot wait for itself";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let accounts = &self.0.queue.accounts;
        loop {
            if let Some(answer) = reply.wait(Duration::from_millis(50)) {
                return answer;
            }
            if self.0.flushing.closed.get().is_some() {
                // A shutdown has overtaken this wait, and settled every span.
                return reply.wait(Duration::ZERO).unwrap_or(Ok(()));
            }
            if patience.is_over(accounts) {
                let stats = accounts.stats();
                let causes = [accounts.blocked_sink(), stats.last_error().map(Into::into)];
                let cause = match Vec::from_iter(causes.into_iter().flatten()).join("; ") {
                    cause if cause.is_empty() => "the destination has not answered".into(),
                    cause => cause,
                };
                let message = format!(
                    "gave up waiting with {} spans pending: {cause}",
                    stats.pending()
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
    }

    /// Tells the worker to deliver what there is and stop. It does not wait.
    pub(crate) fn begin_shutdown(&self) {
        if !self.is_orphaned() && !self.0.flushing.closing.swap(true, Ordering::SeqCst) {
            self.spans().emit_unfinished();
            let reply = self.0.flushing.close_reply.clone();
            let _ = self.0.queue.send(Command::Close(reply));
        }
    }

    /// Whether the worker has finished its last flush.
    pub(super) fn has_stopped(&self) -> bool {
        self.0.flushing.close_reply.is_given()
    }

    /// Waits for a shutdown that has begun, and closes the accounts.
    pub(super) fn finish_shutdown(&self, mut patience: Patience) -> Result<()> {
        let flushing = &self.0.flushing;
        if let Some(answer) = flushing.closed.get() {
            return answer.clone();
        }
        let is_recent = |at: &Instant| at.elapsed() < 2 * SOURCE_TIME;
        if flushing.drop_gave_up_at.get().is_some_and(is_recent) {
            patience.started = Instant::now();
            patience.silence = SHORT_PATIENCE;
        }
        let answer = self.wait(patience, &flushing.close_reply);
        // If the wait ran out, this releases a worker that is still retrying.
        flushing.close_reply.give(answer.clone());
        self.0.queue.sweep();
        self.0.queue.stop();
        self.0.queue.wake.notify();
        self.0.queue.accounts.close();
        flushing.closed.get_or_init(|| answer).clone()
    }

    /// Delivers what there is and stops. The error covers every loss in the pipeline's life.
    pub(crate) fn shutdown(&self, polling: Polling) -> Result<()> {
        if self.is_orphaned() || cfg!(browser) {
            // Keeps a forked child from starting a pipeline of its own later.
            self.0.flushing.closing.store(true, Ordering::SeqCst);
            return Ok(());
        }
        let patience = self.collect_before_waiting(polling);
        self.begin_shutdown();
        let answer = self.finish_shutdown(patience);
        self.0.diagnostics.wait_until_written();
        match (self.loss_line(), answer) {
            // What was still pending is among the losses now.
            (Some(losses), Err(error)) if error.kind() == ErrorKind::Timeout => {
                with_losses(Some(losses), Ok(()))
            }
            (losses, answer) => with_losses(losses, answer),
        }
    }

    /// Notes that the layer or its guard is gone, and returns whether both are.
    pub(crate) fn lose_owner(&self) -> bool {
        self.0.flushing.has_one_owner.swap(true, Ordering::SeqCst)
    }

    /// Delivers what has ended, for a guard that is dropped while its layer goes on. What a failing
    /// destination has not taken stays queued, and losses are left for the line at exit.
    pub(crate) fn flush_for_drop(&self) -> Result<()> {
        if self.is_orphaned() || cfg!(browser) {
            return Ok(());
        }
        let mut patience = self.collect_before_waiting(Polling::Never);
        patience.silence_after_failure = SHORT_PATIENCE;
        match self.ask_within(patience, Command::Flush) {
            Err(error) if error.kind() == ErrorKind::Timeout => {
                let _ = self.0.flushing.drop_gave_up_at.set(Instant::now());
                Ok(())
            }
            answer => answer,
        }
    }

    pub(super) fn loss_line(&self) -> Option<String> {
        self.stats().losses_since(&Losses::default())
    }
}

/// Losses decide the kind of the error, and any other failure is told after them.
fn with_losses(losses: Option<String>, answer: Result<()>) -> Result<()> {
    match (losses, answer) {
        (None, answer) => answer,
        (Some(losses), Ok(())) => Err(Error::new(ErrorKind::Lost, losses)),
        (Some(losses), Err(other)) => Err(Error::new(
            ErrorKind::Lost,
            format!("{losses}; and {other}"),
        )),
    }
}
