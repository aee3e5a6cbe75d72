//! From the threads to the worker: a lane for each thread, and one bounded queue of batches.
//!
//! A lane stays locked until its records are queued, so none is ever out of a flush's sight. All
//! that a producer locks is in [`Halves`], so it never waits for the worker.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::accounts::{Accounts, Budget};
use super::command::Command;
use super::gpu_record::GpuRecord;
use super::halves::Halves;
use super::primitives::{QuickGuard, QuickLock};
use super::spares::Spares;
use super::stats::LossReason;
use super::wake::Wake;
use crate::record::{Batch, SpanRecord};
use crate::sys::clock::{nanos, now_ns};
use crate::sys::sync::lock;

/// A lane is handed over once it holds this much, or a sixteenth of a small queue.
const BATCH_BYTES: usize = 32 << 10;
/// The worker is woken early once this much waits, or an eighth of a small queue. Waking it is a
/// system call.
const WAKE_BYTES: usize = 256 << 10;
/// A batch that one giant span has stretched beyond this is never reused.
const GIANT_BYTES: usize = 256 << 10;
/// How often the worker looks for memory to give back, while there may be some.
pub(super) const TIDY_PERIOD: Duration = Duration::from_millis(500);
/// A lane that has been quiet for this long keeps at most `QUIET_LANE_BYTES`.
const QUIET_TIME: Duration = Duration::from_secs(5);
const QUIET_LANE_BYTES: usize = 4 << 10;
/// The list of lanes is pruned at each sweep, and after so many threads have ended.
const PRUNE_AFTER_LANES: u64 = 256;

#[derive(Debug, Default)]
struct Buffer {
    batch: Batch,
    handed_over_ns: u64,
}

/// One thread's unfinished batch, on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Lane {
    buffers: Halves<Buffer>,
    /// Its thread sets this as it ends, once the buffers are empty.
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    batches: Vec<Batch>,
    gpu_records: Vec<GpuRecord>,
    bytes: usize,
}

pub(super) struct Queue {
    /// For threads whose thread-locals are gone.
    pub common_lane: Lane,
    /// Lanes that no sweep has seen yet.
    new_lanes: Halves<Vec<Arc<Lane>>>,
    lanes: QuickLock<Vec<Arc<Lane>>>,
    closed_lanes: AtomicU64,
    inbox: Halves<Inbox>,
    spares: Spares,
    commands: Mutex<Vec<Command>>,
    /// Records dropped since the worker last asked.
    missed: AtomicU64,
    /// Some record has been dropped for want of room.
    pub has_been_full: AtomicBool,
    /// Set under the lock of `commands`, and read under that or the inbox's.
    is_stopped: AtomicBool,
    /// A trace has begun, so there may be an open span to lose.
    pub has_traces: AtomicBool,
    /// Some work has been given a parent, so the worker notes how long requests take.
    pub has_gpu_work: AtomicBool,
    batch_bytes: usize,
    wake_bytes: usize,
    pub wake: Wake,
    pub accounts: Arc<Accounts>,
    pub budget: Arc<Budget>,
}

impl Queue {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            common_lane: Lane::default(),
            new_lanes: Halves::default(),
            lanes: QuickLock::default(),
            closed_lanes: AtomicU64::new(0),
            inbox: Halves::default(),
            spares: Spares::default(),
            commands: Mutex::default(),
            missed: AtomicU64::new(0),
            has_been_full: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            has_traces: AtomicBool::new(false),
            has_gpu_work: AtomicBool::new(false),
            batch_bytes: (max_bytes / 16).clamp(1, BATCH_BYTES),
            wake_bytes: (max_bytes / 8).clamp(1, WAKE_BYTES),
            wake: Wake::default(),
            accounts: Arc::default(),
            budget: Arc::new(Budget::new(max_bytes)),
        }
    }

    pub fn open_lane(&self) -> Arc<Lane> {
        let lane = Arc::<Lane>::default();
        self.new_lanes.lock_either().push(lane.clone());
        lane
    }

    /// Takes over what an ending thread leaves. It joins the common lane, so that ten thousand
    /// short-lived threads make a few full batches and not ten thousand small ones.
    pub fn close_lane(&self, lane: &Lane) {
        lane.buffers.for_each(|buffer| {
            let mut left = mem::take(&mut buffer.batch);
            if !left.is_empty() {
                self.write(&self.common_lane, |batch| batch.append(&mut left));
            }
        });
        lane.is_closed.store(true, Relaxed);
        if (self.closed_lanes.fetch_add(1, Relaxed) + 1).is_multiple_of(PRUNE_AFTER_LANES) {
            self.open_lanes();
        }
    }

    /// Brings the list up to date, and returns a copy.
    fn open_lanes(&self) -> Vec<Arc<Lane>> {
        let mut lanes = self.lanes.lock();
        self.new_lanes.for_each(|new| lanes.extend(mem::take(new)));
        lanes.retain(|lane| !lane.is_closed.load(Relaxed));
        let room = 2 * lanes.len();
        lanes.shrink_to(room);
        lanes.clone()
    }

    /// The common lane comes last, since the records of an ending thread move there.
    fn each_buffer(&self, mut visit: impl FnMut(&mut Buffer)) {
        let lanes = self.open_lanes();
        for lane in lanes.iter().map(Arc::as_ref).chain([&self.common_lane]) {
            lane.buffers.for_each(&mut visit);
        }
    }

    #[inline(always)]
    pub fn write(&self, lane: &Lane, push: impl FnOnce(&mut Batch)) {
        let mut buffer = lane.buffers.lock_either();
        let was_empty = buffer.batch.is_empty();
        push(&mut buffer.batch);
        if buffer.batch.size() >= self.batch_bytes {
            self.empty(&mut buffer);
        }
        drop(buffer);
        if was_empty {
            self.wake.request_tick();
        }
    }

    /// A large span gets a batch of its own, so that it takes no other with it if there is no room.
    #[inline(never)]
    pub fn push_any(&self, batch: &mut Batch, span: &SpanRecord) {
        let span = span.with_short_names();
        let span = span.view();
        let size = span.size();
        if size > Batch::MAX_SPAN_BYTES.min(self.budget.side_limit()) {
            self.missed.fetch_add(1, Relaxed);
            let exported = span.head.export.into();
            return self.accounts.enter(exported, Some(LossReason::TooLarge));
        }
        if size >= self.batch_bytes && !batch.is_empty() {
            self.hand_over(batch);
        }
        batch.push(span);
    }

    #[cold]
    fn empty(&self, buffer: &mut Buffer) {
        buffer.handed_over_ns = now_ns();
        self.hand_over(&mut buffer.batch);
    }

    /// Queues the records in a batch that fits them closely, and charges the queue what that holds.
    fn hand_over(&self, batch: &mut Batch) {
        let size = batch.size();
        if self.is_stopped.load(Relaxed) {
            return self.refuse(batch, LossReason::AfterShutdown);
        }
        if !self.budget.take(size) {
            self.has_been_full.store(true, Relaxed);
            return self.refuse(batch, LossReason::QueueFull);
        }
        let mut full = match size {
            GIANT_BYTES.. => mem::take(batch).tightened(),
            // A sweep finds few records. They are copied, and the thread keeps its buffer.
            _ if size < self.batch_bytes => batch.clone(),
            _ => {
                let spare = self.spares.take().sized_like(batch);
                mem::replace(batch, spare).tightened()
            }
        };
        batch.clear();
        let bytes = full.footprint();
        self.budget.adjust(size, bytes);

        let mut inbox = self.inbox.lock_either();
        if self.is_stopped.load(Relaxed) {
            self.budget.give_back(bytes);
            return self.refuse(&mut full, LossReason::AfterShutdown);
        }
        self.accounts.enter(full.exported(), None);
        inbox.batches.push(full);
        self.count_in(inbox, bytes);
    }

    /// Queues GPU work, or counts its summary as lost.
    pub fn push_gpu(&self, mut record: GpuRecord) {
        let mut bytes = record.size();
        if !self.budget.take(bytes) {
            record.drop_detail();
            bytes = record.size();
            if !self.budget.take(bytes) {
                self.has_been_full.store(true, Relaxed);
                self.missed.fetch_add(1, Relaxed);
                return (self.accounts).enter(record.summaries(), Some(LossReason::QueueFull));
            }
        }
        let mut inbox = self.inbox.lock_either();
        if self.is_stopped.load(Relaxed) {
            drop(inbox);
            self.budget.give_back(bytes);
            record.drop_detail();
            return (self.accounts).enter(record.summaries(), Some(LossReason::AfterShutdown));
        }
        let added_bytes = record.append_to(&mut inbox.gpu_records, bytes);
        self.budget.adjust(bytes, added_bytes);
        self.count_in(inbox, added_bytes);
        self.wake.request_tick();
    }

    /// Unlocks the inbox, and wakes the worker if these bytes have made enough for it.
    fn count_in(&self, mut inbox: QuickGuard<'_, Inbox>, bytes: usize) {
        let bytes_before = inbox.bytes;
        inbox.bytes += bytes;
        drop(inbox);
        if (bytes_before + 1..=bytes_before + bytes).contains(&self.wake_bytes) {
            self.wake.notify();
        }
    }

    fn refuse(&self, batch: &mut Batch, reason: LossReason) {
        self.accounts.enter(batch.exported(), Some(reason));
        self.missed.fetch_add(batch.len() as u64, Relaxed);
        match batch.footprint() {
            GIANT_BYTES.. => *batch = Batch::default(),
            _ => batch.clear(),
        }
    }

    /// Queues whatever the lanes hold.
    pub fn sweep(&self) {
        self.each_buffer(|buffer| {
            if !buffer.batch.is_empty() {
                self.empty(buffer);
            }
        });
    }

    /// The worker's timer has run out. The request is cleared before the sweep, so that a record
    /// which the sweep misses makes a new one.
    pub fn tick(&self, release_held: impl FnOnce()) {
        self.wake.clear_tick();
        release_held();
        self.sweep();
    }

    /// Adds the waiting batches to `batches`. Each must come back through [`recycle`](Self::recycle).
    pub fn take_batches(&self, batches: &mut Vec<Batch>) {
        self.inbox.for_each(|inbox| {
            batches.append(&mut inbox.batches);
            inbox.bytes = 0;
        });
    }

    /// Each record keeps its [size](GpuRecord::size) in the budget, for the caller to give back.
    pub fn take_gpu_records(&self) -> Vec<GpuRecord> {
        let mut records = Vec::new();
        (self.inbox).for_each(|inbox| records.extend(mem::take(&mut inbox.gpu_records)));
        records
    }

    pub fn take_missed(&self) -> u64 {
        self.missed.swap(0, Relaxed)
    }

    /// Frees the batch's place in the queue, lends it to `read`, and keeps it as a spare. Spares
    /// may take only the room that waiting records leave, so the limit covers them too.
    pub fn recycle(&self, mut batch: Batch, read: impl FnOnce(&mut Batch)) {
        self.budget.give_back(batch.footprint());
        read(&mut batch);
        self.keep_as_spare(batch);
    }

    /// For a batch that has no place in the queue any more.
    pub fn keep_as_spare(&self, batch: Batch) {
        if (self.batch_bytes..GIANT_BYTES).contains(&batch.size()) {
            self.spares.put(batch);
        } else {
            batch.discard();
        }
        self.spares.trim_to(self.budget.unused());
    }

    /// Gives back the memory of a burst that is over. Returns when to call it again.
    pub fn tidy(&self) -> Option<Duration> {
        let (now_ns, mut has_large_lane) = (now_ns(), false);
        self.each_buffer(|buffer| {
            if buffer.batch.footprint() > QUIET_LANE_BYTES {
                let is_quiet = now_ns.saturating_sub(buffer.handed_over_ns) >= nanos(QUIET_TIME);
                if is_quiet && buffer.batch.is_empty() {
                    mem::take(&mut buffer.batch).discard();
                } else {
                    has_large_lane = true;
                }
            }
        });
        let for_spares = self.spares.tidy().then_some(TIDY_PERIOD);
        for_spares.or(has_large_lane.then_some(QUIET_TIME))
    }

    /// Gives the command back if the worker has stopped.
    pub fn send(&self, command: Command) -> Result<(), Command> {
        let mut commands = lock(&self.commands);
        if self.is_stopped.load(Relaxed) {
            return Err(command);
        }
        commands.push(command);
        drop(commands);
        self.wake.notify();
        Ok(())
    }

    pub fn take_commands(&self) -> Vec<Command> {
        mem::take(&mut lock(&self.commands))
    }

    /// Refuses all further batches and commands.
    pub fn stop(&self) {
        let _commands = lock(&self.commands);
        self.is_stopped.store(true, Relaxed);
    }

    /// Frees what a worker that has ended no longer needs.
    pub fn free_spares(&self) {
        self.spares.trim_to(0);
    }
}
