//! From the threads to the worker: a lane for each thread, and one bounded queue of batches.
//!
//! A lane is always locked before the queue, and stays locked until its batch is queued, so a
//! record is never out of a flush's sight.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::accounts::{Accounts, Budget};
use super::command::Command;
use super::stats::LossReason;
use crate::record::{Batch, SpanRecord};
use crate::sys::sync::{QuickLock, lock};

/// A lane is handed over once it holds this much.
const BATCH_BYTES: usize = 32 << 10;
/// The worker is woken early once this many batches wait. Waking it is a system call.
const WAKE_AT_BATCHES: usize = 8;
/// Emptied batches kept for reuse, so that threads need not allocate.
const SPARE_BATCHES: usize = 64;

/// One thread's unfinished batch, on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Lane(QuickLock<Batch>);

#[derive(Default)]
struct State {
    full: VecDeque<Batch>,
    spare: Vec<Batch>,
    commands: Vec<Command>,
    /// Keyed by address.
    lanes: HashMap<usize, Arc<Lane>>,
    missed: u64,
    stopped: bool,
}

pub(super) struct Queue {
    /// For threads whose thread-locals are gone.
    pub common_lane: Lane,
    state: Mutex<State>,
    /// The worker's timer is running, so it will sweep the lanes without being told.
    pub timer_set: AtomicBool,
    pub wake: Notify,
    pub accounts: Arc<Accounts>,
    pub budget: Arc<Budget>,
}

impl Queue {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            common_lane: Lane::default(),
            state: Mutex::default(),
            timer_set: AtomicBool::new(false),
            wake: Notify::new(),
            accounts: Arc::default(),
            budget: Arc::new(Budget::new(max_bytes)),
        }
    }

    pub fn open_lane(&self) -> Arc<Lane> {
        let lane = Arc::<Lane>::default();
        lock(&self.state)
            .lanes
            .insert(Arc::as_ptr(&lane).addr(), lane.clone());
        lane
    }

    /// Takes over what an ending thread leaves. It joins the common lane, so that ten thousand
    /// short-lived threads make a few full batches and not ten thousand empty ones.
    pub fn close_lane(&self, lane: &Arc<Lane>) {
        let mut left = lane.0.lock();
        if !left.is_empty() {
            self.write(&self.common_lane, |batch| batch.append(&mut left));
        }
        lock(&self.state).lanes.remove(&Arc::as_ptr(lane).addr());
    }

    #[inline]
    pub fn write(&self, lane: &Lane, push: impl FnOnce(&mut Batch)) {
        let mut batch = lane.0.lock();
        let was_empty = batch.is_empty();
        push(&mut batch);
        if batch.size() >= BATCH_BYTES {
            self.hand_over(&mut batch);
        }
        drop(batch);
        if was_empty && !self.timer_set.swap(true, Ordering::SeqCst) {
            self.wake.notify_one();
        }
    }

    /// A large span gets a batch of its own, so that it takes no other with it if there is no room.
    #[inline(never)]
    pub fn push_any(&self, batch: &mut Batch, span: &SpanRecord) {
        let span = span.view();
        let size = span.size();
        if size > Batch::MAX_SPAN_BYTES.min(self.budget.side_limit()) {
            lock(&self.state).missed += 1;
            let exported = span.head.export.into();
            return self.accounts.enter(exported, Some(LossReason::TooLarge));
        }
        if size >= BATCH_BYTES && !batch.is_empty() {
            self.hand_over(batch);
        }
        batch.push(span);
    }

    #[cold]
    fn hand_over(&self, batch: &mut Batch) {
        let mut state = lock(&self.state);
        let refused = match state.stopped {
            true => Some(LossReason::AfterShutdown),
            false => (!self.budget.take(batch.size())).then_some(LossReason::QueueFull),
        };
        self.accounts.enter(batch.exported(), refused);
        if refused.is_some() {
            state.missed += batch.len() as u64;
            return recycle(batch);
        }
        if let Some(last) = state.full.back_mut()
            && last.size() + batch.size() <= BATCH_BYTES
        {
            // Sweeps bring small batches, and each would tie up a whole buffer.
            return last.append(batch);
        }
        let fresh = state
            .spare
            .pop()
            .unwrap_or_else(|| Batch::with_room(BATCH_BYTES));
        state.full.push_back(mem::replace(batch, fresh));
        let wake = state.full.len() == WAKE_AT_BATCHES;
        drop(state);
        if wake {
            self.wake.notify_one();
        }
    }

    /// Queues whatever the lanes hold.
    pub fn sweep(&self) {
        let lanes: Vec<_> = lock(&self.state).lanes.values().cloned().collect();
        for lane in lanes.iter().map(Arc::as_ref).chain([&self.common_lane]) {
            let mut batch = lane.0.lock();
            if !batch.is_empty() {
                self.hand_over(&mut batch);
            }
        }
    }

    /// The number of waiting batches, and of records dropped since the last call.
    pub fn backlog(&self) -> (usize, u64) {
        let mut state = lock(&self.state);
        (state.full.len(), mem::take(&mut state.missed))
    }

    /// Whether the backlog is past the point at which a producer wakes the worker.
    pub fn is_behind(&self) -> bool {
        lock(&self.state).full.len() >= WAKE_AT_BATCHES
    }

    /// Lends the oldest batch to `read`.
    pub fn pop(&self, read: impl FnOnce(&Batch)) {
        let Some(mut batch) = lock(&self.state).full.pop_front() else {
            return;
        };
        self.budget.give_back(batch.size());
        read(&batch);
        recycle(&mut batch);
        let mut state = lock(&self.state);
        if state.spare.len() < SPARE_BATCHES {
            state.spare.push(batch);
        }
    }

    /// Gives the command back if the worker has stopped.
    pub fn send(&self, command: Command) -> Result<(), Command> {
        let mut state = lock(&self.state);
        if state.stopped {
            return Err(command);
        }
        state.commands.push(command);
        drop(state);
        self.wake.notify_one();
        Ok(())
    }

    pub fn take_commands(&self) -> Vec<Command> {
        mem::take(&mut lock(&self.state).commands)
    }

    /// Refuses all further batches and commands.
    pub fn stop(&self) {
        let mut state = lock(&self.state);
        state.stopped = true;
        state.spare = Vec::new();
    }
}

/// Empties a batch, and frees it if one giant span has stretched it.
fn recycle(batch: &mut Batch) {
    batch.clear();
    if batch.capacity() > 8 * BATCH_BYTES {
        *batch = Batch::default();
    }
}
