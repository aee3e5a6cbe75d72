//! The one thread that collects all front ends' results, so that they arrive even if the program goes
//! idle.
//!
//! A poll runs the program's callbacks on the thread that makes it, so this thread never polls. It takes
//! only what needs no poll, and what the program's own polls and submits have delivered.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Backend, Collector};
use crate::pipeline::{Flushable, Polling};
use crate::sys::clock::now_ns;
use crate::sys::process::ForkCount;
use crate::sys::sync::{QuickLock, lock};

/// The time between two looks at a front end is a quarter of the time since it last had results.
const SHORTEST_NAP_NS: u64 = 5_000_000;
const LONGEST_NAP_NS: u64 = 1_000_000_000;
/// How long the thread keeps out of the way of a program that collects for itself.
const STANDBY_NS: u64 = 250_000_000;

/// A collector's own part in the schedule.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// It is in the thread's list.
    is_listed: AtomicBool,
    /// When work was last handed in or collected.
    active_ns: AtomicU64,
    due_ns: AtomicU64,
    standby_until_ns: AtomicU64,
}

/// A collector of any backend.
trait Scheduled: Send + Sync {
    /// Collects if that is due. Returns when to call it again, or `None` if it has left the list.
    fn step(&self) -> Option<u64>;
}

pub(super) struct Background {
    fork_count: ForkCount,
    /// `None` inside if it could not be started.
    thread: OnceLock<Option<Thread>>,
    /// Collectors that have work again, for the thread to add to its list. The list keeps none
    /// alive, so a device is freed by the thread that drops it, and never waits here for its turn.
    newly_listed: Mutex<Vec<Weak<dyn Scheduled>>>,
    /// Held while the thread may be inside a driver.
    round: Mutex<()>,
}

impl Background {
    /// That of this process. A forked child gets a new one.
    pub fn get() -> Option<Arc<Self>> {
        static CURRENT: QuickLock<Option<Arc<Background>>> = QuickLock::new(None);
        // After a fork the lock may be held by a thread that is gone.
        let mut current = CURRENT.lock_or_give_up()?;
        std::mem::forget(current.take_if(|old| old.fork_count.is_inherited()));
        let new = || Self {
            fork_count: ForkCount::now(),
            thread: OnceLock::new(),
            newly_listed: Mutex::default(),
            round: Mutex::default(),
        };
        Some(Arc::clone(current.get_or_insert_with(|| Arc::new(new()))))
    }

    fn thread(self: &Arc<Self>) -> Option<&Thread> {
        let spawn = || {
            let background = Arc::clone(self);
            let spawned = crate::sys::thread::spawn("tenzr-gpu", move || background.run());
            Some(spawned.ok()?.thread().clone())
        };
        self.thread.get_or_init(spawn).as_ref()
    }

    /// With nothing outstanding, it sleeps with no timer set.
    fn run(&self) {
        let mut listed = Vec::new();
        loop {
            let round = lock(&self.round);
            listed.extend(std::mem::take(&mut *lock(&self.newly_listed)));
            let mut next_ns = u64::MAX;
            listed.retain(|collector| {
                // A panic in one front end must not stop the others.
                let due_ns = catch_unwind(AssertUnwindSafe(|| collector.upgrade()?.step()));
                let due_ns = due_ns.unwrap_or_else(|_| Some(now_ns() + LONGEST_NAP_NS));
                next_ns = next_ns.min(due_ns.unwrap_or(u64::MAX));
                due_ns.is_some()
            });
            drop(round);
            if listed.is_empty() {
                thread::park();
            } else {
                thread::park_timeout(Duration::from_nanos(next_ns.saturating_sub(now_ns())));
            }
        }
    }
}

impl Flushable for Background {
    fn flush(&self, _: Instant, _: Polling) {}

    /// The thread may be freeing the device of a front end that was dropped, and that must not meet the
    /// driver's own teardown.
    fn finish(&self, _: Instant, _: Polling) {
        drop(lock(&self.round));
    }
}

impl<B: Backend> Collector<B> {
    /// To be called after handing something in.
    #[cfg_attr(not(gpu_readback), expect(dead_code))]
    pub fn wake(self: &Arc<Self>) {
        if !self.list() || !self.backend.allows_background() {
            self.try_collect();
        }
    }

    /// Has the thread look after this collector. Returns false if there is no thread.
    pub(super) fn list(self: &Arc<Self>) -> bool {
        let Some((background, thread)) = (self.background.as_ref())
            .and_then(|background| Some((background, background.thread()?)))
        else {
            self.engine.say_once("no thread", || {
                "cannot start the thread that collects GPU spans, so they wait for the next submit \
                 or flush"
                    .into()
            });
            return false;
        };
        let schedule = &self.schedule;
        let now_ns = now_ns();
        schedule.active_ns.store(now_ns, Ordering::Relaxed);
        let soon_ns = (now_ns + SHORTEST_NAP_NS).max(self.standby_until_ns());
        if !schedule.is_listed.swap(true, Ordering::SeqCst) {
            schedule.due_ns.store(soon_ns, Ordering::Relaxed);
            lock(&background.newly_listed).push(Arc::downgrade(self) as _);
            thread.unpark();
        } else if schedule.due_ns.fetch_min(soon_ns, Ordering::Relaxed) > soon_ns {
            thread.unpark();
        }
        true
    }

    /// To be called from a render loop, which is likely to collect for itself soon.
    #[cfg_attr(not(feature = "wgpu-30"), expect(dead_code))]
    pub fn stand_by(&self) {
        let until_ns = now_ns() + STANDBY_NS;
        (self.schedule.standby_until_ns).store(until_ns, Ordering::Relaxed);
    }

    fn standby_until_ns(&self) -> u64 {
        match self.closing.get() {
            Some(_) => 0,
            None => self.schedule.standby_until_ns.load(Ordering::Relaxed),
        }
    }

    fn collect_in_background(&self) {
        let mut is_waiting = true;
        if self.backend.allows_background() && self.backend.is_free() {
            let round = self.collect_now(false);
            if round.collected {
                self.schedule.active_ns.store(now_ns(), Ordering::Relaxed);
            }
            is_waiting = round.is_waiting();
        }
        let is_over = |&deadline: &Instant| !is_waiting || Instant::now() >= deadline;
        if self.closing.get().is_some_and(is_over) {
            self.close();
        }
    }

    fn needs_thread(&self) -> bool {
        !self.is_closed() && (self.outstanding() != 0 || self.closing.get().is_some())
    }
}

impl<B: Backend> Scheduled for Collector<B> {
    fn step(&self) -> Option<u64> {
        let schedule = &self.schedule;
        let due_ns = (schedule.due_ns.load(Ordering::Relaxed)).max(self.standby_until_ns());
        if now_ns() < due_ns && !self.is_closed() {
            return Some(due_ns);
        }
        if self.needs_thread() {
            self.collect_in_background();
        }
        let now_ns = now_ns();
        let quiet_ns = now_ns.saturating_sub(schedule.active_ns.load(Ordering::Relaxed));
        let due_ns = now_ns + (quiet_ns / 4).clamp(SHORTEST_NAP_NS, LONGEST_NAP_NS);
        schedule.due_ns.store(due_ns, Ordering::Relaxed);
        if self.needs_thread() {
            return Some(due_ns);
        }
        // Cleared before the second check, so that work handed in after that lists it again.
        schedule.is_listed.store(false, Ordering::SeqCst);
        let stays = self.needs_thread() && !schedule.is_listed.swap(true, Ordering::SeqCst);
        stays.then_some(due_ns)
    }
}
