//! Lends out events, and takes closed scopes to the engine once the device has passed them.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::stream::SideStream;
use super::timeline::{Entry, Timeline};
use super::{Device, Event, Stream};
use crate::gpu::completions::Completions;
use crate::gpu::{self, Backend, Round, Storage, Timing};
use crate::pipeline::Handle;
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;
use crate::{Error, Result};

/// Scopes that may be open or waiting for the device at once. Each holds two events.
const MAX_SCOPES: usize = 16_384;
const PROBE_PAUSE: Duration = Duration::from_millis(250);
const PROBE_WATCH: Duration = Duration::from_micros(200);
const PROBES: usize = 3;
/// A program that makes a stream for each request would add to the logs of waits without end.
const MAX_WAITED_STREAMS: usize = 1024;

/// A root scope, followed by all that were opened inside it.
#[derive(Debug)]
pub(super) struct Tree {
    pub handle: Handle,
    pub stream: Stream,
    pub entries: Vec<Entry>,
}

pub(super) type Collector = gpu::Collector<Events>;

#[derive(Debug, Default)]
pub(super) struct Clock {
    timeline: Timeline,
    probed: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Events {
    pub device: Device,
    side: SideStream,
    scopes: AtomicUsize,
    spare_events: Mutex<Vec<Event>>,
    /// The program's waits for each stream, by the time at which they began.
    waits: Mutex<HashMap<Stream, Completions>>,
}

impl Events {
    pub fn new(device: Device, side: SideStream) -> Self {
        Self {
            device,
            side,
            scopes: AtomicUsize::new(0),
            spare_events: Mutex::default(),
            waits: Mutex::default(),
        }
    }

    /// Notes a wait that has just succeeded, for all that was on the stream when it began.
    pub fn note_wait(&self, stream: Stream, begun_ns: u64) {
        if stream.is_per_thread() {
            return;
        }
        let mut waits = lock(&self.waits);
        if waits.len() == MAX_WAITED_STREAMS && !waits.contains_key(&stream) {
            waits.clear();
        }
        waits.entry(stream).or_default().note(begun_ns);
    }

    /// The earliest time by which complete work, closed at `closed_ns`, is known to have ended.
    fn ended_by_ns(&self, stream: Stream, closed_ns: u64) -> u64 {
        let waits = lock(&self.waits);
        let waited_ns = waits
            .get(&stream)
            .and_then(|log| log.time_of(closed_ns + 1));
        waited_ns.unwrap_or_else(now_ns)
    }
}

impl Backend for Events {
    /// A tree, and when it was closed.
    type Pending = (u64, Tree);
    type State = Clock;

    fn collect(
        collector: &Collector,
        pending: &mut VecDeque<(u64, Tree)>,
        clock: &mut Clock,
        round: &mut Round,
    ) {
        let read = || collector.round(pending, clock);
        if let Err(error) = collector.device.beside_captures(read) {
            collector.report(&error);
            for (_, tree) in pending.drain(..) {
                collector.give_up(tree, "the CUDA context cannot be used");
            }
        }
        for (closed_ns, _) in pending {
            round.still_waiting(*closed_ns);
        }
    }

    /// At exit, a driver that has shut down already fails each call, and its scopes end up here.
    fn abandon(collector: &Collector, (_, tree): (u64, Tree)) {
        let why = "the CUDA device had not finished them at the end";
        collector.give_up(tree, why);
    }
}

impl Collector {
    /// Makes room for one more entry, or counts it as lost.
    pub(super) fn admit(&self) -> bool {
        let one_more = |scopes| (scopes < MAX_SCOPES).then_some(scopes + 1);
        let admitted = self.scopes.fetch_update(Relaxed, Relaxed, one_more).is_ok();
        if !admitted {
            let why = "16,384 CUDA scopes were already open or waiting for the device";
            self.engine.refuse_scope(why);
        }
        admitted
    }

    /// Records an event, unless the stream is being captured into a graph.
    pub(super) fn mark(&self, stream: Stream) -> Result<Option<Event>> {
        let current = self.device.enter()?;
        if stream.is_capturing(current.driver) {
            return Ok(None);
        }
        let spare = lock(&self.spare_events).pop();
        let event = spare.map_or_else(|| Event::new(&self.device), Ok)?;
        event.record(stream)?;
        Ok(Some(event))
    }

    pub(super) fn report(&self, error: &Error) {
        self.engine
            .say_once("cuda", || format!("cannot time CUDA work: {error}"));
    }

    fn give_up(&self, tree: Tree, why: &'static str) {
        self.scopes.fetch_sub(tree.entries.len(), Relaxed);
        let lose = |entry: Entry| gpu::Scope {
            timing: Timing::Lost,
            ..entry.scope
        };
        let scopes = Vec::from_iter(tree.entries.into_iter().map(lose));
        self.engine.export(&tree.handle, &scopes, why);
    }

    fn round(&self, pending: &mut VecDeque<(u64, Tree)>, clock: &mut Clock) {
        // A stream works in order, so once it is behind there is no need to ask about the rest.
        // The per-thread handle stands for many streams, of which only some may be behind.
        let mut behind = Vec::new();
        for (closed_ns, mut tree) in std::mem::take(pending) {
            let complete = if behind.contains(&tree.stream) {
                Ok(false)
            } else {
                is_complete(&tree.entries)
            };
            if let Ok(false) = complete {
                if !tree.stream.is_per_thread() && !behind.contains(&tree.stream) {
                    behind.push(tree.stream);
                }
                pending.push_back((closed_ns, tree));
                continue;
            }
            let seen_ns = self.ended_by_ns(tree.stream, closed_ns);
            let read = complete.and_then(|_| {
                self.calibrate(clock)?;
                clock.timeline.read(&mut tree.entries, seen_ns)
            });
            if let Err(error) = read {
                self.report(&error);
            }
            self.scopes.fetch_sub(tree.entries.len(), Relaxed);
            let scopes = self.place(tree.entries);
            self.engine
                .export(&tree.handle, &scopes, "CUDA gave no times for them");
        }
    }

    fn place(&self, entries: Vec<Entry>) -> Vec<gpu::Scope> {
        let mut spare = lock(&self.spare_events);
        let take_scope = |Entry { scope, start, end }| {
            spare.extend(start.into_iter().chain(end));
            scope
        };
        let mut scopes: Vec<_> = entries.into_iter().map(take_scope).collect();
        drop(spare);
        // CUDA refuses to time an event that was not reached, so no reading can be stale.
        self.engine.place(&mut scopes, 1.0, &mut Storage::default());
        scopes
    }

    /// The program's scopes are seen complete only at the next round, which bounds the clock
    /// loosely. Events on an idle stream of our own, watched closely, bound it tightly.
    fn calibrate(&self, clock: &mut Clock) -> Result<()> {
        if clock.probed.is_some_and(|at| at.elapsed() < PROBE_PAUSE) {
            return Ok(());
        }
        clock.probed = Some(Instant::now());
        for _ in 0..PROBES {
            let mut probe = [Entry::default()];
            let [entry] = &mut probe;
            entry.scope.submitted_ns = Some(now_ns());
            entry.start = self.mark(self.side.stream)?;
            entry.end = self.mark(self.side.stream)?;
            let watched = Instant::now();
            while !is_complete(&probe)? {
                if watched.elapsed() > PROBE_WATCH {
                    return Ok(());
                }
                std::hint::spin_loop();
            }
            clock.timeline.read(&mut probe, now_ns())?;
            self.place(probe.into());
        }
        Ok(())
    }
}

/// The first end in a tree is the last that was recorded on its stream, unless that scope lost it.
fn is_complete(entries: &[Entry]) -> Result<bool> {
    for entry in entries {
        if let Some((_, end)) = entry.events() {
            let complete = end.is_complete()?;
            if !complete || entry.scope.enclosing.is_none() {
                return Ok(complete);
            }
        }
    }
    Ok(true)
}
