//! One process's CUDA messages. A launch gets its parent when it arrives, and is `pending` until CUPTI's records
//! with its correlation id follow. Those become `scopes` for the engine of their device.

mod pending;
mod scopes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::pending::{DroppedRecords, Pending, Waiting};
use self::scopes::Maker;
use super::super::abi::Answer;
use super::super::wire::{CudaDevice, Launch, Message, Outlook, Record, Records};
use super::clock::monotonic_ns;
use super::losses::{Ending, Losses, UNFINISHED_IN_REPLAY};
use super::parents::Parents;
use super::shared::{Seat, Shared};
use crate::gpu::{Loss, Scope, loss};
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;

const GAVE_WAY: Loss = "the program's own profiler had CUPTI";
const GAPS: Loss = "stretches of time in which the program's own profiler had CUPTI";
const CUPTI_DROPPED: Loss = "CUPTI dropped their records";
const NO_RECORD: Loss = "CUPTI gave no record of them";
const NO_RECORD_BY_END: Loss = "the program ended before CUPTI had given their records";
/// Finding the requests in flight takes time for each of them, so launches this close share the answer.
const SAME_REQUESTS_NS: u64 = 100_000;

pub(super) struct Process<'a> {
    shared: &'a Shared,
    pub link_id: u128,
    devices: Vec<CudaDevice>,
    /// By the ordinal of each device that has had work.
    seats: BTreeMap<u32, Seat>,
    parents: Parents<'a>,
    /// When the requests in flight were last looked up.
    advanced_ns: u64,
    pending: Pending,
    maker: Maker,
    losses: Losses,
    dropped: DroppedRecords,
    is_flushed: bool,
}

impl<'a> Process<'a> {
    pub fn new(
        shared: &'a Shared,
        program: Arc<str>,
        devices: Vec<CudaDevice>,
        link_id: u128,
    ) -> Self {
        Self {
            shared,
            link_id,
            devices,
            seats: BTreeMap::new(),
            parents: Parents::new(shared, program, 0),
            advanced_ns: 0,
            pending: Pending::default(),
            maker: Maker::new(shared),
            losses: Losses::new(),
            dropped: DroppedRecords::default(),
            is_flushed: false,
        }
    }

    pub fn receive(&mut self, message: Message) {
        let handle = &self.shared.handle;
        let program = Arc::clone(&self.parents.program);
        let program = program.escape_debug();
        match message {
            Message::Launched { launches } => {
                self.losses.known_work += launches.len() as u64;
                launches.iter().for_each(|launch| self.launch(launch));
            }
            Message::Recorded { records } => {
                self.take_records(&records);
                self.expire(records.seen_ns);
            }
            Message::Dropped { count } => self.losses.count_dropped(count),
            Message::CuptiDropped { count } => {
                self.dropped.add(count);
                self.losses.count(CUPTI_DROPPED, count);
            }
            Message::GaveWay { duration_ns } => {
                loss::note_in_files(handle, GAPS, 1);
                handle.warn("cupti gap", || {
                    let seconds = duration_ns as f64 / 1e9;
                    format!("{program} had CUPTI for its own profiler for {seconds:.1} s, so that time is not traced")
                });
            }
            Message::Discarded => self.pending.expect_copies(),
            Message::Flushed => self.is_flushed = true,
            Message::NoCupti { why } => {
                self.shared.has_refusal.store(true, Relaxed);
                handle.say(format!("{program} runs with its CUDA work untraced: {why}"));
            }
            _ => {}
        }
        self.emit_due(false);
    }

    fn launch(&mut self, launch: &Launch) {
        self.dropped.note_launch(launch.time_ns);
        if launch.outlook == Outlook::Failed {
            if let Some(failed) = self.pending.remove(launch.correlation) {
                self.withdraw(&failed);
            }
            return;
        }
        // One call of the runtime's can make several of the driver's, which share its id.
        if self.pending.contains(launch.correlation) {
            return;
        }
        let waiting = self.find_parent(launch);
        if launch.outlook == Outlook::GaveWay {
            self.losses.count(GAVE_WAY, 1);
            return self.give_up(waiting);
        }
        self.pending.insert(launch.correlation, waiting);
        if let Some(oldest) = self.pending.take_overflow() {
            self.abandon(oldest, NO_RECORD);
        }
    }

    fn find_parent(&mut self, launch: &Launch) -> Waiting {
        let mut waiting = Waiting::new(launch);
        if launch.outlook == Outlook::Paused {
            return waiting;
        }
        if launch.parent.span_id == 0
            && launch.time_ns.abs_diff(self.advanced_ns) >= SAME_REQUESTS_NS
        {
            self.advanced_ns = launch.time_ns;
            self.parents.advance(launch.time_ns);
        }
        self.parents.begin_launch(launch.time_ns);
        waiting.context = self.parents.context(launch.parent, None);
        if self.parents.is_in_burst {
            waiting.burst = self.parents.bursts.add_batch(launch.thread_id.into(), 1);
        }
        waiting
    }

    fn take_records(&mut self, all: &Records) {
        let names = self.maker.demangle(&all.names);
        let mut finished = Vec::new();
        for record in &all.records {
            if !self.pending.contains(record.correlation) {
                let waiting = self.find_parent(&unseen_launch(record, all.seen_ns));
                self.pending.insert(record.correlation, waiting);
            }
            if let Some(waiting) = self.pending.get_mut(record.correlation) {
                finished.push(record.correlation);
                let scope = self.maker.scope(record, &names, waiting, all.seen_ns);
                waiting.is_graph |= record.is_graph_node;
                waiting.scopes.push((record.device, scope));
            }
        }
        // The rest of a graph's nodes may be in the next buffer.
        let last = all
            .records
            .last()
            .filter(|last| all.may_continue && last.is_graph_node);
        let unfinished = last.map(|last| last.correlation);
        finished.extend(self.pending.replace_unfinished_graph(unfinished));
        finished.retain(|&correlation| Some(correlation) != unfinished);
        let finished = finished
            .into_iter()
            .filter_map(|it| self.pending.remove(it));
        let finished = finished.collect();
        self.export(finished);
    }

    fn export(&mut self, mut finished: Vec<Waiting>) {
        // For each device, the work that is in a sampled trace, and the rest.
        let mut by_device = BTreeMap::<u32, (Vec<Scope>, Vec<Scope>)>::new();
        for waiting in finished
            .iter_mut()
            .filter(|it| it.outlook != Outlook::Paused)
        {
            let ends = waiting
                .scopes
                .iter()
                .filter_map(|(_, it)| it.timing.interval());
            let end_ns = ends.map(|interval| interval.end_ns).max().unwrap_or(0);
            self.parents.shared_work.extend_to(end_ns);
            self.finish_burst(waiting, end_ns);
            let mut graphs = BTreeMap::new();
            for (device, mut scope) in std::mem::take(&mut waiting.scopes) {
                let (scopes, unsampled) = by_device.entry(device).or_default();
                if waiting.context.is_none() {
                    unsampled.push(scope);
                    continue;
                }
                if waiting.is_graph {
                    let graph = *graphs.entry(device).or_insert_with(|| {
                        scopes.push(scopes::graph_around(&scope, waiting.context.clone()));
                        scopes.len() - 1
                    });
                    scopes::make_node(&mut scope, graph);
                } else {
                    scope.context = waiting.context.clone();
                }
                scopes.push(scope);
            }
        }
        let shared = self.shared;
        for (device, (sampled, unsampled)) in by_device {
            let seat = self.seat(device);
            seat.engine.add_busy_time(&shared.handle, &unsampled);
            if !shared.is_replay {
                let mut tally = lock(&shared.tally);
                tally.add_work(seat.card, &sampled, now_ns());
                tally.add_work(seat.card, &unsampled, now_ns());
            }
            seat.engine
                .export(&shared.handle, &sampled, loss::NO_RESULTS);
        }
    }

    fn finish_burst(&mut self, waiting: &Waiting, end_ns: u64) {
        if let Some(burst) = waiting.burst {
            self.parents.bursts.finish_batch(burst, end_ns);
        }
    }

    fn withdraw(&mut self, waiting: &Waiting) {
        if let Some(burst) = waiting.burst {
            self.parents.bursts.withdraw_batch(burst);
        }
    }

    fn seat(&mut self, ordinal: u32) -> &Seat {
        let is_first = self.seats.is_empty();
        self.seats.entry(ordinal).or_insert_with(|| {
            let known = self.devices.get(ordinal as usize);
            let unknown = || (format!("CUDA device {ordinal}").into(), 0);
            let card = known.map_or_else(unknown, |it| (Arc::clone(&it.name), it.uuid));
            let seat = self.shared.take_seat(card, "cuda", Some(ordinal));
            if is_first {
                self.parents.ordinal = seat.ordinal;
            }
            seat
        })
    }

    /// Only a record tells a launch's device, so what has none is charged to the process's first.
    fn first_seat(&mut self) -> &Seat {
        self.seat(self.seats.keys().next().copied().unwrap_or(0))
    }

    /// Notes in its parent's summary that a launch has no time.
    fn give_up(&mut self, waiting: Waiting) {
        self.finish_burst(&waiting, 0);
        if let Some(context) = waiting.context {
            let handle = &self.shared.handle;
            self.first_seat().engine.note_untimed(handle, context, 1);
        }
    }

    /// Stops waiting for a launch's records.
    fn abandon(&mut self, waiting: Waiting, cause: Loss) {
        if !waiting.scopes.is_empty() {
            self.export(vec![waiting]);
        } else if waiting.outlook == Outlook::WillHaveRecord {
            if !self.dropped.explain(waiting.launched_ns) {
                self.losses.count(cause, 1);
            }
            self.give_up(waiting);
        } else {
            self.withdraw(&waiting);
        }
    }

    fn expire(&mut self, now_ns: u64) {
        for waiting in self.pending.take_expired(now_ns) {
            self.abandon(waiting, NO_RECORD);
        }
    }

    pub fn unfinished_since_ns(&self) -> Option<u64> {
        self.pending.oldest_ns()
    }

    pub fn awaits_time(&self) -> bool {
        self.parents.awaits_time() || !self.pending.is_empty() || !self.losses.counts.is_empty()
    }

    pub fn idle(&mut self) {
        self.expire(monotonic_ns());
        self.parents.idle();
        self.advanced_ns = 0;
        self.emit_due(false);
    }

    fn emit_due(&mut self, is_last: bool) {
        self.parents.emit_due(is_last);
        if !self.shared.is_replay && !self.losses.counts.is_empty() {
            let engine = Arc::clone(&self.first_seat().engine);
            self.losses.report_if_due(&engine, is_last);
        }
    }

    pub fn close_replay(mut self, end_ns: u64) -> Vec<(Loss, u64)> {
        for waiting in self.pending.take_all() {
            if waiting.launched_ns < end_ns {
                self.abandon(waiting, UNFINISHED_IN_REPLAY);
            }
        }
        self.emit_due(true);
        self.losses.counts
    }

    pub fn close(mut self, ending: Ending) {
        if !self.is_flushed {
            self.pending.expect_copies();
        }
        for waiting in self.pending.take_all() {
            self.abandon(waiting, NO_RECORD_BY_END);
        }
        (self.losses).count_end(
            self.shared,
            &self.parents.program,
            ending,
            (NO_RECORD_BY_END, 0),
        );
        self.emit_due(true);
        for seat in self.seats.into_values() {
            self.shared.leave_seat(&seat, None);
        }
    }
}

/// Stands in for the launch of work that the device started itself, or that another subscriber was told of.
fn unseen_launch(record: &Record, seen_ns: u64) -> Launch {
    Launch {
        correlation: record.correlation,
        outlook: Outlook::Unseen,
        time_ns: match record.start_ns {
            0 => seen_ns,
            start_ns => start_ns.min(seen_ns),
        },
        thread_id: 0,
        parent: Answer::default(),
    }
}
