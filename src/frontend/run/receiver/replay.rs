//! Makes a trace from a part of the [history](super::history), by passing it through a pipeline of its own.
//!
//! A capture does this in the process that asked for it, so the run spends neither time nor memory on it.

use std::collections::hash_map;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::super::wire::{Event, Granularity, Kind, Message, Wire};
use super::feed::Feed;
use super::history::Entry;
use super::live::Live;
use super::requests::Request;
use super::shared::{Parentless, Shared};
use super::stream::whole_messages;
use crate::format::{QUEUE_FULL, Trace, TraceRecorder};
use crate::gpu::config::GpuTracerConfig;
use crate::pipeline::{Handle, Polling, Sink};
use crate::record::{Batch, SpanContext};
use crate::settings::Settings;
use crate::sys::diagnostics::Diagnostics;
use crate::sys::sync::lock;
use crate::{Error, ErrorKind, Result};

/// The replay waits for its worker after so many bytes of messages, which bounds its queue.
const BYTES_BETWEEN_WAITS: usize = 1 << 20;

/// What a replay needs to know of the run, and which part of it is wanted.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Facts {
    threshold_us: u64,
    slow_threshold_us: Option<u64>,
    granularity: Vec<u8>,
    has_proxy: bool,
    pub from_ns: u64,
    pub to_ns: u64,
    /// More was asked for, but the history no longer had it.
    pub is_cut: bool,
    /// How many entries were forgotten before a slow reader had taken them.
    pub missed: u64,
}

impl Facts {
    /// For the time from `from_ns` to `to_ns`, or for as much of it as the history has now.
    pub fn of(live: &Live, from_ns: u64, to_ns: u64) -> Self {
        let shared = &live.shared;
        let forgotten_until_ns = lock(&live.history).forgotten_until_ns.unwrap_or(0);
        let mut granularity = Vec::new();
        shared.granularity.put(&mut granularity);
        Self {
            threshold_us: shared.settings.threshold_us,
            slow_threshold_us: shared.settings.slow_threshold_us,
            granularity,
            has_proxy: shared.has_proxy(),
            from_ns: from_ns.max(live.start_ns).max(forgotten_until_ns),
            to_ns,
            is_cut: forgotten_until_ns > from_ns,
            missed: 0,
        }
    }
}

/// A part of a run.
#[derive(Debug)]
pub struct Recording {
    pub(super) facts: Facts,
    pub(super) entries: Vec<Entry>,
}

struct Recorder(Arc<Mutex<Option<TraceRecorder>>>);

impl Sink for Recorder {
    fn write(&mut self, batch: &Batch) {
        if let Some(recorder) = &mut *lock(&self.0) {
            recorder.batch(batch);
        }
    }
}

impl Recording {
    /// How much of the run it covers.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.facts.to_ns.saturating_sub(self.facts.from_ns))
    }

    /// Whether more was asked for than the run still had.
    pub fn is_cut(&self) -> bool {
        self.facts.is_cut
    }

    /// A report needs no attributes, and they take most of the memory.
    ///
    /// # Errors
    ///
    /// If no thread can be started, or if the messages are damaged.
    pub fn into_trace(self, keeps_attributes: bool) -> Result<Trace> {
        let settings = Settings {
            max_queue_bytes: 1 << 30,
            ..Settings::default()
        };
        // The run has said all that there is to say about this work.
        let silent = Diagnostics::new(Some(Arc::new(|_| {})));
        let handle = Handle::start(settings, silent, |_| Vec::new())?;
        let recorder = Arc::new(Mutex::new(Some(TraceRecorder::new(keeps_attributes))));
        handle.attach(Box::new(Recorder(Arc::clone(&recorder))));
        let shared = self.shared(handle)?;
        let played = play(&shared, self.entries, self.facts.to_ns);
        let finished = shared.handle.shutdown(Polling::Never);
        let mut lost = played?;
        finished.or_else(|error| match error.kind() {
            ErrorKind::Lost => Ok(()),
            _ => Err(error),
        })?;
        lost.push((QUEUE_FULL.into(), shared.handle.stats().lost()));
        lost.push(("the capture could not keep up".into(), self.facts.missed));
        let mut recorder = lock(&recorder).take().ok_or_else(damaged)?;
        recorder.set_lost(&lost);
        let mut trace = recorder.finish();
        let in_trace = |time_ns| shared.offset.apply(time_ns) as i64 - trace.base_ns;
        trace.keep_window(in_trace(self.facts.from_ns)..in_trace(self.facts.to_ns));
        Ok(trace)
    }

    fn shared(&self, handle: Handle) -> Result<Shared> {
        let facts = &self.facts;
        let mut settings = GpuTracerConfig::from_variables(|_| None).check()?;
        settings.threshold_us = facts.threshold_us;
        settings.slow_threshold_us = facts.slow_threshold_us;
        let granularity =
            Granularity::take(&mut facts.granularity.as_slice()).ok_or_else(damaged)?;
        let parentless = if facts.has_proxy {
            Parentless::UnderRequests
        } else {
            Parentless::InBursts
        };
        Ok(Shared {
            is_replay: true,
            ..Shared::new(handle, settings, granularity, parentless)
        })
    }
}

fn damaged() -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        "what the run has sent cannot be read",
    )
}

/// The layer sends the runs of one kernel in a group as one piece. In a trace, that would be one long run.
fn separate_runs(mut event: Event) -> impl Iterator<Item = Event> {
    let mut runs = 1;
    if let Event::Work { work } = &mut event
        && let Kind::Dispatches { count, workgroups } = &mut work.kind
    {
        runs = std::mem::take(&mut work.repeats).saturating_add(1);
        *count /= runs;
        *workgroups = workgroups.map(|all| all / u64::from(runs));
        work.expected_ns /= runs;
    }
    std::iter::repeat_n(event, runs as usize)
}

/// Returns how much work is missing, by cause.
fn play(shared: &Shared, entries: Vec<Entry>, end_ns: u64) -> Result<Vec<(String, u64)>> {
    let mut requests = Vec::from_iter(entries.iter().filter_map(|entry| match entry {
        Entry::Request(request) => Some(Arc::clone(request)),
        Entry::Messages(..) => None,
    }));
    // One that ended as the capture did can be there twice, and the one with its end counts.
    requests.sort_by_key(|it| (it.start_ns, it.first_id, it.end_ns.is_none()));
    requests.dedup_by_key(|request| request.first_id);
    let mut requests = requests.into_iter().peekable();
    let mut begin_requests = |until_ns: u64| {
        let mut timeline = lock(&shared.timeline);
        while let Some(request) = requests.next_if(|it| it.start_ns <= until_ns) {
            let mut request: Request = Arc::unwrap_or_clone(request);
            request.flags |= SpanContext::SAMPLED;
            timeline.begin(request.clone());
            request.emit(&shared.handle, shared.offset, end_ns);
        }
        timeline.forget_ended(until_ns);
    };

    let mut feeds = HashMap::<u128, Feed<'_>>::default();
    let mut bytes_since_wait = 0;
    for entry in entries {
        let Entry::Messages(source, bytes) = entry else {
            continue;
        };
        let feed = match feeds.entry(source.id) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => {
                let first = Message::take(&mut source.introduction.as_slice());
                let feed = first.and_then(|first| Feed::new(shared, first));
                new.insert(feed.ok_or_else(damaged)?)
            }
        };
        let played = whole_messages(&bytes, |mut message| {
            if let Message::Submitted { batch } = &mut message {
                begin_requests(batch.submitted_ns);
                batch.events = batch.events.drain(..).flat_map(separate_runs).collect();
            } else if let Message::Launched { launches } = &message {
                begin_requests(launches.iter().map(|it| it.time_ns).max().unwrap_or(0));
            }
            feed.receive(message);
        });
        bytes_since_wait += played.map_err(|_| damaged())?;
        if bytes_since_wait > BYTES_BETWEEN_WAITS {
            bytes_since_wait = 0;
            shared.handle.select_kernels()?;
        }
    }
    begin_requests(u64::MAX);
    let mut lost = HashMap::<String, u64>::default();
    for (cause, count) in feeds.into_values().flat_map(|it| it.close_replay(end_ns)) {
        *lost.entry(cause.into()).or_default() += count;
    }
    Ok(lost.into_iter().collect())
}
