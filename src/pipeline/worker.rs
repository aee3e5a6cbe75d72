//! The thread that empties the queue into the sinks.
//!
//! It runs a tokio runtime of its own, so the program needs none. With nothing to do, it sleeps
//! with no timer set.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::accounts::Account;
use super::command::{Command, Reply, SinkId};
use super::diagnostics::Diagnostics;
use super::queue::Queue;
use super::settings::Settings;
use super::sink::{MetricSource, Sink, SinkContext};
use crate::record::{Batch, Named, Note};
use crate::sys::thread;
use crate::{Error, ErrorKind, Result};

/// Names remembered for sinks that are attached later.
const MAX_NAMES: usize = 16_384;

pub(super) struct Worker {
    queue: Arc<Queue>,
    diagnostics: Diagnostics,
    /// The sinks that it started with have no id.
    sinks: Vec<(Option<SinkId>, Box<dyn Sink>)>,
    /// With no exporter, a span is delivered once the other sinks have had it.
    no_exporter: Option<Account>,
    metric_sources: Vec<Arc<dyn MetricSource>>,
    names: BTreeMap<Named, String>,
    schedule_delay: Duration,
    metric_interval: Option<Duration>,
}

impl Worker {
    pub fn spawn(
        queue: Arc<Queue>,
        settings: &Settings,
        context: SinkContext,
        sinks: Vec<Box<dyn Sink>>,
    ) -> Result<()> {
        let failed = |error| Error::new(ErrorKind::Io, format!("cannot start the worker: {error}"));
        let worker = Self {
            no_exporter: (!queue.accounts.has_exporter()).then(|| context.open_account()),
            queue,
            diagnostics: context.diagnostics,
            sinks: sinks.into_iter().map(|sink| (None, sink)).collect(),
            metric_sources: Vec::new(),
            names: BTreeMap::new(),
            schedule_delay: settings.schedule_delay,
            metric_interval: settings.metric_interval,
        };
        // The runtime is built over there: dropping one inside the program's own would panic.
        let run = move || {
            thread::mute();
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().thread_name("tenzr-io");
            match runtime.on_thread_start(thread::mute).build() {
                Ok(runtime) => {
                    runtime.block_on(worker.run());
                    runtime.shutdown_background();
                }
                Err(error) => worker.diagnostics.say(&failed(error).to_string()),
            }
        };
        thread::spawn("tenzr", run).map(drop).map_err(failed)
    }

    async fn run(mut self) {
        let mut next_tick = None;
        let mut next_metrics = self.metric_interval.and_then(from_now);
        loop {
            // A command is queued before its wake-up, so none is missed between here and the wait.
            if let Some(reply) = self.obey_all().await {
                return self.close(&reply).await;
            }
            let now = Instant::now();
            if next_tick.is_some_and(|at| at <= now) {
                next_tick = None;
                // Cleared before the sweep: a record that the sweep misses sets it again.
                self.queue.timer_set.store(false, Ordering::SeqCst);
                self.drain_lanes().await;
                let mut again = false;
                self.each_sink(|sink| again |= sink.tick(now));
                self.queue.timer_set.fetch_or(again, Ordering::SeqCst);
            }
            if next_metrics.is_some_and(|at| at <= now) {
                next_metrics = self.metric_interval.and_then(from_now);
                self.collect_metrics();
            }
            let behind = self.drain().await;
            if next_tick.is_none() && self.queue.timer_set.load(Ordering::SeqCst) {
                next_tick = from_now(self.schedule_delay);
            }
            let woken = self.queue.wake.notified();
            match next_tick.into_iter().chain(next_metrics).min() {
                _ if behind => {}
                Some(at) => drop(tokio::time::timeout_at(at.into(), woken).await),
                None => woken.await,
            }
        }
    }

    /// Returns the reply to give if one of the commands is to close.
    async fn obey_all(&mut self) -> Option<Arc<Reply>> {
        let mut close = None;
        for command in self.queue.take_commands() {
            close = self.obey(command).await.or(close);
        }
        close
    }

    async fn obey(&mut self, command: Command) -> Option<Arc<Reply>> {
        match command {
            Command::Attach(id, mut sink, reply) => {
                self.drain_lanes().await;
                let mut names = Batch::default();
                for (named, name) in &self.names {
                    names.push_note(Note::Name(*named, name.clone()));
                }
                sink.write(&names);
                self.sinks.push((Some(id), sink));
                reply.give(Ok(()));
            }
            Command::Detach(id, reply) => {
                self.drain_lanes().await;
                let answer = self.flush(true, |sink| sink == Some(id));
                self.sinks.retain(|(sink, _)| *sink != Some(id));
                reply.give(answer);
            }
            Command::AddMetrics(source) => self.metric_sources.push(source),
            Command::Say(message) => self.diagnostics.say(&message),
            Command::Sync(reply) => {
                self.drain_lanes().await;
                reply.give(self.flush(false, |sink| sink.is_some()));
            }
            Command::Flush(reply) => self.flush_all(false, reply).await,
            Command::Close(reply) => return Some(reply),
        }
        None
    }

    async fn close(mut self, reply: &Arc<Reply>) {
        self.queue.sweep();
        self.queue.stop();
        self.obey_all().await;
        self.flush_all(true, reply.clone()).await;
        while !reply.is_given() {
            self.queue.wake.notified().await;
        }
        // A plain layer that was dropped has nobody waiting to do this.
        self.queue.accounts.close();
    }

    async fn flush_all(&mut self, last: bool, reply: Arc<Reply>) {
        self.drain_lanes().await;
        self.collect_metrics();
        let answer = self.flush(last, |_| true);
        let mut background = Vec::new();
        self.each_sink(|sink| background.extend(sink.settled()));
        let queue = self.queue.clone();
        tokio::spawn(async move {
            for settled in background {
                settled.await;
            }
            reply.give(answer);
            queue.wake.notify_one();
        });
    }

    fn flush(&mut self, last: bool, chosen: impl Fn(Option<SinkId>) -> bool) -> Result<()> {
        let mut answer = Ok(());
        for (_, sink) in self.sinks.iter_mut().filter(|(id, _)| chosen(*id)) {
            let flushed = guarded(&self.diagnostics, || sink.flush(last));
            answer = answer.and(flushed.unwrap_or(Ok(())));
        }
        answer
    }

    async fn drain_lanes(&mut self) {
        self.queue.sweep();
        self.drain().await;
    }

    /// Takes the batches that are waiting now. Returns whether many more have come meanwhile.
    async fn drain(&mut self) -> bool {
        let queue = self.queue.clone();
        let (batches, missed) = queue.backlog();
        if missed > 0 {
            self.diagnostics.warn("queue full", || {
                "the queue is full, so spans are being dropped; sample fewer traces or raise \
                 max_queue_bytes"
                    .into()
            });
            self.each_sink(|sink| sink.missed(missed));
        }
        for index in 0..batches {
            queue.pop(|batch| self.write(batch));
            if index % 4 == 3 {
                // Lets requests make progress while a backlog is worked off.
                tokio::task::yield_now().await;
            }
        }
        queue.is_behind()
    }

    fn write(&mut self, batch: &Batch) {
        for note in batch.notes() {
            if let Note::Name(named, name) = note
                && (self.names.len() < MAX_NAMES || self.names.contains_key(named))
            {
                self.names.insert(*named, name.clone());
            }
        }
        self.each_sink(|sink| sink.write(batch));
        if let Some(account) = &self.no_exporter {
            account.delivered(batch.exported());
        }
    }

    fn collect_metrics(&mut self) {
        let mut metrics = Vec::new();
        self.metric_sources.retain(|source| {
            let alive = Arc::strong_count(source) > 1;
            guarded(&self.diagnostics, || source.collect(&mut metrics));
            alive
        });
        metrics.retain(|metric| !metric.points.is_empty());
        if !metrics.is_empty() {
            self.each_sink(|sink| sink.metrics(&metrics));
        }
    }

    fn each_sink(&mut self, mut call: impl FnMut(&mut dyn Sink)) {
        for (_, sink) in &mut self.sinks {
            guarded(&self.diagnostics, || call(sink.as_mut()));
        }
    }
}

/// A panic in one sink must not stop the others. Its spans stay pending, and shutdown counts them.
fn guarded<T>(diagnostics: &Diagnostics, call: impl FnOnce() -> T) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(call)).ok();
    if result.is_none() {
        diagnostics.warn("sink panicked", || {
            "a sink panicked; this is a bug in tenzr".into()
        });
    }
    result
}

fn from_now(delay: Duration) -> Option<Instant> {
    Instant::now().checked_add(delay)
}
