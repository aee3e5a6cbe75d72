//! The thread that empties the queue into the sinks.
//!
//! It runs a tokio runtime of its own, so the program needs none. With nothing to do, it sleeps
//! with no timer set.

mod stages;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::accounts::Account;
use super::command::{Command, Reply, SinkId};
use super::gpu::GpuStage;
use super::offload::Offloaded;
use super::offsets::{Offsets, began_ns};
use super::queue::{Queue, TIDY_PERIOD};
use super::settle::SettleReason;
use super::sink::{Sink, SinkContext, WorkerSource, guarded};
use super::tail::Tail;
use crate::record::{Batch, Named, Note};
use crate::settings::Settings;
use crate::spans::OpenSpans;
use crate::sys::{clock, exit, thread};
use crate::{Error, Result};

/// Lends the open spans to its argument, unless the pipeline is gone.
pub(super) type ReadOpen = Box<dyn Fn(&mut dyn FnMut(&OpenSpans)) + Send>;

/// Names remembered for sinks that are attached later.
const MAX_NAMES: usize = 16_384;
/// The longest time between two selections of kernels. Their budget holds only a second's worth, so a
/// long schedule delay must not make them rarer.
const SELECTION_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    queue: Arc<Queue>,
    context: SinkContext,
    /// The sinks that it started with have no id.
    sinks: Vec<(Option<SinkId>, Box<dyn Sink>)>,
    has_exporter: bool,
    /// With no exporter, a span is delivered once the other sinks have had it.
    no_exporter: Option<Account>,
    sources: Vec<Arc<dyn WorkerSource>>,
    names: BTreeMap<Named, String>,
    read_open: ReadOpen,
    gpu: GpuStage,
    /// `None` while every trace is exported.
    tail: Option<Tail>,
    /// What the queue's budget is charged for the two stages above.
    staged_bytes: usize,
    offsets: Offsets,
    /// How many steps of the wall clock `offsets` knows of.
    known_steps: usize,
    next_tidy: Option<Instant>,
    schedule_delay: Duration,
    metric_interval: Option<Duration>,
}

impl Worker {
    pub fn spawn(
        queue: Arc<Queue>,
        settings: &Settings,
        context: SinkContext,
        sinks: Vec<Box<dyn Sink>>,
        read_open: ReadOpen,
    ) -> Result<()> {
        let failed = |error| Error::io("cannot start the worker", &error);
        if settings.keep.is_some() {
            queue.accounts.add_verdicts(0, 0, 0);
        }
        let mut worker = Self {
            has_exporter: settings.has_exporter,
            no_exporter: (!settings.has_exporter).then(|| context.open_account()),
            queue,
            context,
            sinks: Vec::new(),
            read_open,
            gpu: GpuStage::new(settings),
            tail: settings.keep.map(Tail::new),
            staged_bytes: 0,
            offsets: Offsets::default(),
            known_steps: 0,
            next_tidy: None,
            sources: Vec::new(),
            names: BTreeMap::new(),
            schedule_delay: settings.schedule_delay,
            metric_interval: settings.metric_interval,
        };
        for sink in sinks {
            let sink = worker.make_safe(sink).map_err(failed)?;
            worker.sinks.push((None, sink));
        }
        // The runtime is built over there: dropping one inside the program's own would panic.
        let run = move || {
            thread::mute();
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            // tenzr's sockets do without the I/O driver, which takes part in tokio's signals.
            runtime.enable_time().thread_name("tenzr-io");
            match runtime.on_thread_start(thread::mute).build() {
                Ok(runtime) => {
                    let queue = worker.queue.clone();
                    runtime.block_on(worker.run());
                    runtime.shutdown_background();
                    queue.free_spares();
                    // This drops the waker, and with it the runtime's descriptors.
                    queue.wake.notify();
                }
                Err(error) => worker.context.diagnostics.say(&failed(error).to_string()),
            }
        };
        thread::spawn("tenzr", run).map(drop).map_err(failed)
    }

    /// Gives a sink that can block a thread of its own.
    fn make_safe(&mut self, sink: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        let Some(blocking) = sink.blocking() else {
            return Ok(sink);
        };
        let offloaded = Offloaded::start(sink, blocking, self.no_exporter.clone(), &self.context)?;
        self.no_exporter = None;
        Ok(Box::new(offloaded))
    }

    async fn run(mut self) {
        let mut next_tick = None;
        let mut next_selection = None;
        let mut next_metrics = self.metric_interval.and_then(from_now);
        loop {
            // A command is queued before its wake-up, so none is missed between here and the wait.
            if let Some(reply) = self.obey_all().await {
                return self.close(&reply).await;
            }
            let now = Instant::now();
            if next_tick.is_some_and(|at| at <= now) {
                next_tick = None;
                self.prepare_for_the_end();
                let mut again = false;
                self.queue.tick(|| again = self.release_held(false));
                self.drain().await;
                again |= self.settle(SettleReason::Tick).await;
                next_selection = None;
                self.each_sink(|sink| again |= sink.tick(now));
                if again {
                    self.queue.wake.request_tick();
                }
            }
            if next_selection.take_if(|at| *at <= now).is_some() {
                self.drain().await;
                self.settle(SettleReason::Tick).await;
            }
            if next_metrics.is_some_and(|at| at <= now) {
                next_metrics = self.metric_interval.and_then(from_now);
                self.collect_metrics();
            }
            if self.next_tidy.is_some_and(|at| at <= now) {
                self.next_tidy = self.queue.tidy().and_then(from_now);
            }
            self.drain().await;
            self.keep_stages_in_bounds().await;
            if next_selection.is_none() && self.gpu.is_waiting() {
                next_selection = from_now(SELECTION_PERIOD);
            }
            if next_tick.is_none() && self.queue.wake.wants_tick() {
                next_tick = from_now(self.schedule_delay);
            }
            let woken = self.queue.wake.notified();
            match [next_tick, next_selection, next_metrics, self.next_tidy]
                .into_iter()
                .flatten()
                .min()
            {
                Some(at) => drop(tokio::time::timeout_at(at.into(), woken).await),
                None => woken.await,
            }
        }
    }

    /// The program may have loaded a driver since the last tick, and its set-up is probably over.
    fn prepare_for_the_end(&self) {
        static TICKS: exit::Renewals = exit::Renewals::new();
        TICKS.renew();
        #[cfg(unix)]
        if self.queue.has_traces.load(Relaxed) {
            crate::sys::signal::catch_terminate();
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
            Command::Attach(id, sink, reply) => {
                self.complete_recorders().await;
                let mut sink = match self.make_safe(sink) {
                    Ok(sink) => sink,
                    Err(error) => {
                        let error = Error::io("cannot start the thread for a trace file", &error);
                        self.context.diagnostics.say(&error.to_string());
                        reply.give(Err(error));
                        return None;
                    }
                };
                let mut names = Batch::default();
                for (named, name) in &self.names {
                    names.push_note(Note::Name(*named, name.clone()));
                }
                sink.write(&names);
                self.sinks.push((Some(id), sink));
                reply.give(Ok(()));
            }
            Command::Detach(id, reply) => {
                self.complete_recorders().await;
                let answer = self.flush(true, |sink| sink == Some(id));
                self.sinks.retain(|(sink, _)| *sink != Some(id));
                reply.give(answer);
            }
            Command::AddSource(source) => {
                self.sources.push(source);
                // Its first request may have been served before it was known.
                self.queue.wake.request_tick();
            }
            Command::Sync(reply) => {
                self.complete_recorders().await;
                reply.give(self.flush(false, |sink| sink.is_some()));
            }
            Command::SelectKernels(reply) => {
                self.drain().await;
                self.summarize_gpu_work(SettleReason::Statistics).await;
                self.select_kernels(SettleReason::Statistics).await;
                reply.give(Ok(()));
            }
            Command::Flush(reply) => self.flush_all(false, reply).await,
            Command::Close(reply) => return Some(reply),
        }
        None
    }

    async fn close(mut self, reply: &Arc<Reply>) {
        self.release_held(true);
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
        if last {
            self.settle(SettleReason::Shutdown).await;
        } else {
            self.settle(SettleReason::Flush).await;
        }
        self.collect_metrics();
        let mut answer = self.flush(last, |_| true);
        // Each is a task of its own, so that a sink that is stuck does not keep another from finishing.
        let mut outcomes = Vec::new();
        self.each_sink(|sink| outcomes.extend(sink.outcome().map(tokio::spawn)));
        let queue = self.queue.clone();
        tokio::spawn(async move {
            for outcome in outcomes {
                answer = answer.and(outcome.await.unwrap_or(Ok(())));
            }
            reply.give(answer);
            queue.wake.notify();
        });
    }

    fn flush(&mut self, last: bool, chosen: impl Fn(Option<SinkId>) -> bool) -> Result<()> {
        let mut answer = Ok(());
        for (_, sink) in self.sinks.iter_mut().filter(|(id, _)| chosen(*id)) {
            let flushed = guarded(&self.context.diagnostics, || sink.flush(last));
            answer = answer.and(flushed.unwrap_or(Ok(())));
        }
        answer
    }

    /// Returns whether any source still has records.
    fn release_held(&self, all: bool) -> bool {
        let mut holds_more = false;
        for source in &self.sources {
            holds_more |=
                guarded(&self.context.diagnostics, || source.release_records(all)) == Some(true);
        }
        holds_more
    }

    async fn drain_lanes(&mut self) {
        self.release_held(true);
        self.queue.sweep();
        self.drain().await;
    }

    /// Gives captures and trace files all that has ended, with the spans that wait to be judged.
    async fn complete_recorders(&mut self) {
        self.drain_lanes().await;
        self.summarize_gpu_work(SettleReason::Flush).await;
    }

    /// Writes the batches that are waiting now.
    async fn drain(&mut self) {
        let (queue, mut batches) = (self.queue.clone(), Vec::new());
        queue.take_batches(&mut batches);
        self.take_gpu_records();
        self.follow_wall_clock(&mut batches);
        let missed = queue.take_missed();
        if missed > 0 && queue.has_been_full.load(Relaxed) {
            self.context.diagnostics.warn("queue full", || {
                "the queue is full, so spans are being dropped; sample fewer traces or raise \
                 max_queue_bytes"
                    .into()
            });
        }
        if missed > 0 {
            self.each_sink(|sink| sink.missed(missed));
        }
        if batches.is_empty() {
            return;
        }
        for (index, batch) in batches.into_iter().enumerate() {
            if queue.has_gpu_work.load(Relaxed) {
                self.gpu.note_roots(&batch, clock::now_ns());
            }
            if self.tail.is_some() {
                self.hold(batch).await;
            } else {
                queue.recycle(batch, |batch| {
                    self.offsets.apply(batch);
                    self.write(batch);
                });
            }
            if index % 4 == 0 {
                // Lets requests make progress while a backlog is worked off.
                tokio::task::yield_now().await;
            }
        }
        self.plan_tidy();
    }

    /// They keep their place in the queue's budget for as long as the stage has them.
    fn take_gpu_records(&mut self) {
        let now_ns = clock::now_ns();
        for record in self.queue.take_gpu_records() {
            self.staged_bytes += record.size();
            self.gpu.take(record, now_ns);
        }
    }

    fn plan_tidy(&mut self) {
        self.next_tidy = self
            .next_tidy
            .into_iter()
            .chain(from_now(TIDY_PERIOD))
            .min();
    }

    /// After a step, finds the traces that were under way. A span moves from the table through a lane
    /// to the queue, so looking in that order misses none. What was queued is added to `batches`.
    fn follow_wall_clock(&mut self, batches: &mut Vec<Batch>) {
        let count = clock::step_count();
        if count == self.known_steps {
            return;
        }
        self.known_steps = count;
        let mut unwritten = Vec::new();
        (self.read_open)(&mut |spans| unwritten = spans.beginnings());
        unwritten.extend(self.tail.iter().flat_map(Tail::beginnings));
        self.queue.sweep();
        self.queue.take_batches(batches);
        self.take_gpu_records();
        unwritten.extend(self.gpu.beginnings());
        let queued = batches.iter().flat_map(Batch::spans);
        unwritten.extend(queued.map(|span| (span.head.trace_id, began_ns(span.head))));
        self.offsets.update(clock::steps(count), unwritten);
    }

    fn remember_names(&mut self, batch: &Batch) {
        for note in batch.notes() {
            if let Note::Name(named, name) = note
                && (self.names.len() < MAX_NAMES || self.names.contains_key(named))
            {
                self.names.insert(*named, name.clone());
            }
        }
    }

    fn write(&mut self, batch: &Batch) {
        self.remember_names(batch);
        self.each_sink(|sink| sink.write(batch));
        if let Some(account) = &self.no_exporter {
            account.delivered(batch.exported());
        }
    }

    fn collect_metrics(&mut self) {
        let mut metrics = Vec::new();
        self.sources.retain(|source| {
            let alive = Arc::strong_count(source) > 1;
            guarded(&self.context.diagnostics, || {
                source.collect_metrics(&mut metrics)
            });
            alive
        });
        self.gpu.complete_metrics(&mut metrics, clock::now_ns());
        metrics.retain(|metric| !metric.points.is_empty());
        if !metrics.is_empty() {
            self.each_sink(|sink| sink.metrics(&metrics));
        }
    }

    fn each_sink(&mut self, mut call: impl FnMut(&mut dyn Sink)) {
        for (_, sink) in &mut self.sinks {
            guarded(&self.context.diagnostics, || call(sink.as_mut()));
        }
    }
}

fn from_now(delay: Duration) -> Option<Instant> {
    Instant::now().checked_add(delay)
}
