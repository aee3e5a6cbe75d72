//! One Vulkan device's messages, and the engine that they go to.

use std::collections::HashMap;

use super::super::wire::{Batch, Event, Message, Untimed};
use super::intervals::{Cause, Intervals, Timed};
use super::losses::{Ending, Losses, UNFINISHED_AT_END, UNFINISHED_IN_REPLAY};
use super::parents::Parents;
use super::shared::{Seat, Shared};
use crate::frontend::labels::Role;
use crate::frontend::naming::{Claims, LabelStack};
use crate::gpu::{ClockReading, Edges, Loss, Storage, Window, loss};
use crate::record::keys::gpu::UNSAMPLED_KERNELS;
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;

const UNUSED: &str = "outside any pause, the program submitted no dispatch, render pass or copy to it in a sampled trace";

struct Pending {
    intervals: Intervals,
    submitted_ns: u64,
    queue: u32,
    burst: Option<u64>,
    has_unsampled_pieces: bool,
}

pub(super) struct Device<'a> {
    shared: &'a Shared,
    seat: Seat,
    pub link_id: u128,
    period_ns: f64,
    /// Those that are open on each queue. They can stay open across command buffers and submits.
    labels: HashMap<u32, LabelStack>,
    label_claims: Claims,
    pending: HashMap<u64, Pending>,
    parents: Parents<'a>,
    losses: Losses,
    has_work: bool,
    is_lost: bool,
}

impl<'a> Device<'a> {
    /// `None` unless this is the message that a connection begins with.
    pub fn new(shared: &'a Shared, first: Message) -> Option<Self> {
        let Message::Device {
            name,
            uuid,
            program,
            period_ns,
            valid_bits,
            link_id,
        } = first
        else {
            return None;
        };
        let seat = shared.take_seat((name, uuid), "vulkan", None);
        let parents = Parents::new(shared, program, seat.ordinal);
        seat.engine.set_valid_bits(valid_bits);
        Some(Self {
            shared,
            seat,
            link_id,
            period_ns: period_ns.into(),
            labels: HashMap::new(),
            label_claims: Claims::default(),
            pending: HashMap::new(),
            parents,
            losses: Losses::new(),
            has_work: false,
            is_lost: false,
        })
    }

    pub fn receive(&mut self, message: Message) {
        let offset = self.shared.offset;
        let host = |monotonic_ns: u64| offset.apply(monotonic_ns);
        match message {
            Message::Submitted { batch } => self.submit(host(batch.submitted_ns), batch),
            Message::Finished { id, seen_ns, ticks } => self.finish(id, host(seen_ns), &ticks),
            Message::Clock {
                before_ns,
                ticks,
                after_ns,
            } => self.seat.engine.calibrate(ClockReading {
                ticks,
                period_ns: self.period_ns,
                before_ns: host(before_ns),
                after_ns: host(after_ns),
            }),
            Message::Presented { time_ns } => self.parents.present(host(time_ns)),
            Message::Dropped { count } => self.losses.count_dropped(count),
            Message::DeviceLost => self.is_lost = true,
            _ => {}
        }
        self.emit_due(false);
    }

    fn submit(&mut self, submitted_ns: u64, mut batch: Batch) {
        let handle = &self.shared.handle;
        for event in &batch.events {
            if let Event::Work { work } = event {
                self.losses.known_work += u64::from(work.kind.count());
            }
        }
        let has_unsampled_pieces = self.parents.begin_batch(&mut batch);
        let context = |given| self.parents.context(given, Some(&self.seat.engine));
        let (id, queue) = (batch.id, batch.queue);
        let labels = self.labels.entry(queue).or_default();
        let mut intervals = Intervals::of(batch, labels, self.shared.granularity, context);
        let scopes = &intervals.tree.entries;
        self.has_work |= intervals.has_own || !scopes.is_empty() || !intervals.untimed.is_empty();
        let mut burst = None;
        if self.parents.is_in_burst
            && let Some(first) = scopes.first()
        {
            burst = self.parents.bursts.add_batch(first.thread_id, scopes.len());
        }
        for untimed in std::mem::take(&mut intervals.untimed) {
            self.losses.count(describe(untimed.cause), untimed.count);
            self.seat
                .engine
                .note_untimed(handle, untimed.parent, untimed.count);
        }
        if intervals.needs_ticks() {
            let pending = Pending {
                intervals,
                submitted_ns,
                queue,
                burst,
                has_unsampled_pieces,
            };
            self.pending.insert(id, pending);
        }
    }

    fn finish(&mut self, id: u64, seen_ns: u64, ticks: &[u64]) {
        let Some(pending) = self.pending.remove(&id) else {
            return;
        };
        let window = Window {
            not_before_ns: pending.submitted_ns,
            not_after_ns: seen_ns,
        };
        let Timed {
            mut scopes,
            mut only_busy,
        } = pending
            .intervals
            .with_ticks(ticks, window, &self.label_claims);
        for scope in &mut scopes {
            scope.submitted_ns = Some(pending.submitted_ns);
            scope.stream = pending.queue.into();
            // It is any mix of kernels, so it must stay out of the histories of kernels.
            if pending.has_unsampled_pieces && scope.label == UNSAMPLED_KERNELS {
                scope.work.estimated = Edges {
                    start: true,
                    end: true,
                };
            }
        }
        let (engine, handle) = (&self.seat.engine, &self.shared.handle);
        let exported = scopes.len();
        scopes.append(&mut only_busy);
        // Every query was reset for this very batch, so none can hold an earlier run's ticks.
        engine.place(&mut scopes, self.period_ns, &mut Storage::default());
        engine.add_busy_time(handle, &scopes[exported..]);
        let only_busy = scopes.split_off(exported);
        engine.apportion(&mut scopes);
        if !self.shared.is_replay {
            let mut tally = lock(&self.shared.tally);
            tally.add_work(self.seat.card, &scopes, now_ns());
            tally.add_work(self.seat.card, &only_busy, now_ns());
        }
        if scopes.is_empty() {
            return;
        }
        engine.export(handle, &scopes, loss::NO_RESULTS);
        let ends = scopes.iter().filter_map(|scope| scope.timing.interval());
        let end_ns = ends.map(|interval| interval.end_ns).max().unwrap_or(0);
        self.parents.shared_work.extend_to(end_ns);
        if let Some(burst) = pending.burst {
            self.parents.bursts.finish_batch(burst, end_ns);
        }
    }

    pub fn unfinished_since_ns(&self) -> Option<u64> {
        let oldest_ns = self.pending.values().map(|it| it.submitted_ns).min()?;
        Some(self.shared.offset.undo(oldest_ns))
    }

    pub fn awaits_time(&self) -> bool {
        self.parents.awaits_time() || !self.losses.counts.is_empty()
    }

    pub fn idle(&mut self) {
        self.parents.idle();
        self.emit_due(false);
    }

    fn emit_due(&mut self, is_last: bool) {
        self.parents.emit_due(is_last);
        if !self.shared.is_replay {
            self.losses.report_if_due(&self.seat.engine, is_last);
        }
    }

    pub fn close_replay(mut self, end_ns: u64) -> Vec<(Loss, u64)> {
        let end_ns = self.shared.offset.apply(end_ns);
        self.pending.retain(|_, it| it.submitted_ns < end_ns);
        let unfinished = self.give_up_pending();
        self.losses.count(UNFINISHED_IN_REPLAY, unfinished);
        self.emit_due(true);
        self.losses.counts
    }

    /// Returns how much work the batches had that are still on the device.
    fn give_up_pending(&mut self) -> u64 {
        let mut unfinished = 0;
        for pending in std::mem::take(&mut self.pending).into_values() {
            let tree = &pending.intervals.tree;
            for (index, entry) in tree.entries.iter().enumerate() {
                if !matches!(entry.role, Role::Group) {
                    let count = entry.work.dispatches.count.max(1).into();
                    unfinished += count;
                    self.seat.engine.note_untimed(
                        &self.shared.handle,
                        tree.parent_of(index).clone(),
                        count,
                    );
                }
            }
        }
        unfinished
    }

    pub fn close(mut self, ending: Ending) {
        let cause = if self.is_lost {
            loss::DEVICE_LOST
        } else {
            UNFINISHED_AT_END
        };
        let unfinished = (cause, self.give_up_pending());
        (self.losses).count_end(self.shared, &self.parents.program, ending, unfinished);
        self.emit_due(true);
        // A server need not have had a sampled request.
        let is_unused = !self.has_work && !self.shared.has_proxy();
        self.shared
            .leave_seat(&self.seat, is_unused.then_some(UNUSED));
    }
}

/// It completes "GPU scopes were lost because".
fn describe(cause: Cause) -> &'static str {
    match cause {
        Cause::Batch(Untimed::Queue) => "their queue has no timestamps",
        Cause::Batch(Untimed::NoHostReset) => {
            "their queue is only for transfers, and hostQueryReset could not be turned on for it"
        }
        Cause::Batch(Untimed::Protected) => "they are protected work, which cannot be timed",
        Cause::Batch(Untimed::DeviceGroup) => "they were submitted to a device group",
        Cause::Batch(Untimed::Resources) => "there was no room for more timestamps",
        Cause::BesideOtherWork => {
            "no timestamp could be put between them and the work of another span or of a pause"
        }
        Cause::BesideOwnTimestamps => {
            "no timestamp divides them from work that the program times itself, as with --granularity submit"
        }
    }
}
