//! Takes a front end's submitted work to the engine, once the device has finished it.
//!
//! A front end implements [`Backend`], which knows one API's way to read timestamps. The inbox, the
//! thread, flushing, the process's exit and forks are the same for all of them, and are here.
//!
//! Only `flush` and `poll_and_collect` poll the device for their caller. Of the ways in which a
//! front end's life can end, only an orderly exit does.
//!
//! Locks are taken in this order: `waiting`, then `inbox` or the engine's.

mod thread;

use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError, Weak};
use std::time::{Duration, Instant};

use super::config::Settings;
use super::{DeviceInfo, Engine};
use crate::pipeline::{Flushable, Polling};
use crate::sys::clock::now_ns;
use crate::sys::process::ForkCount;
use crate::sys::sync::lock;
use crate::{Error, ErrorKind, Result};

/// How long a flush waits for the device.
const FLUSH_TIME: Duration = Duration::from_secs(5);
/// How long the work of a dropped front end waits for a poll. It keeps the device alive meanwhile.
const TIME_AFTER_DROP: Duration = Duration::from_secs(60);

/// One GPU API's way to get timestamps back.
pub(crate) trait Backend: Send + Sync + Sized + 'static {
    /// Work that has been handed in, and whose timestamps have not been read.
    type Pending: Send;
    /// What a round may use and keep. Only one round runs at a time.
    type State: Default + Send;

    /// Whether results need a [`poll`](Self::poll). If so, dropping the front end does not wait for
    /// them, and the thread collects them afterwards.
    const POLLS: bool = false;

    /// Removes what the device has finished from `pending`, and gives it to the engine. It calls
    /// [`Round::still_waiting`] for the rest, and never waits.
    fn collect(
        collector: &Collector<Self>,
        pending: &mut VecDeque<Self::Pending>,
        state: &mut Self::State,
        round: &mut Round,
    );

    /// Lets the API deliver results, if it needs a call for that. No lock is held, since the
    /// program's callbacks may run and call back into tenzr.
    fn poll(&self) {}

    /// Follows each poll, for a backend that has to submit something to get its results.
    fn after_poll(_: &Collector<Self>) {}

    /// Called on the thread before each round. It may wait, and false puts the round off.
    fn is_free(&self) -> bool {
        true
    }

    /// Whether the device may be used from a thread of tenzr's at all. If not, results are
    /// collected in [`Collector::wake`] and in flushes.
    fn allows_background(&self) -> bool {
        true
    }

    /// Called when the front end is dropped, while its work may still be outstanding.
    fn release(&self) {}

    /// Why a front end of this kind sees no work, and what to use. It follows "no GPU work was
    /// measured on (the device): ". `None` says nothing.
    fn advice_when_unused(&self) -> Option<&'static str> {
        Some("no scope was opened, and only work inside a scope is timed")
    }

    /// Counts work as lost at the end of the front end's life, unless dropping it does that.
    fn abandon(_: &Collector<Self>, _: Self::Pending) {}
}

/// What one round of collection did and left.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Round {
    /// It follows a poll of tenzr's own.
    #[cfg_attr(not(feature = "wgpu-30"), expect(dead_code))]
    pub polled: bool,
    pub collected: bool,
    /// It asked for results, which the next poll may bring.
    pub requested: bool,
    /// When the oldest work that is still on the device was begun.
    oldest_ns: Option<u64>,
}

impl Round {
    /// Notes unfinished work. A flush that was called after `begun_ns` waits for it.
    #[cfg(gpu_readback)]
    pub fn still_waiting(&mut self, begun_ns: u64) {
        self.oldest_ns = Some(self.oldest_ns.map_or(begun_ns, |ns| ns.min(begun_ns)));
    }

    fn is_waiting(&self) -> bool {
        self.oldest_ns.is_some()
    }
}

struct Waiting<B: Backend> {
    pending: VecDeque<B::Pending>,
    state: B::State,
}

/// It dereferences to its backend. Any thread may collect, and only `flush` waits.
pub(crate) struct Collector<B: Backend> {
    backend: B,
    pub engine: Arc<Engine>,
    fork_count: ForkCount,
    /// Apart from `waiting`, so that handing work in never waits for a round to end.
    inbox: Mutex<Vec<B::Pending>>,
    waiting: Mutex<Waiting<B>>,
    /// How many pieces of work `inbox` and `waiting` hold.
    outstanding: AtomicUsize,
    /// A round of collection is under way.
    is_exporting: AtomicBool,
    /// `None` only if a fork has left its lock held.
    background: Option<Arc<thread::Background>>,
    schedule: thread::Schedule,
    /// Set when the front end is dropped, to the time at which its work is given up.
    closing: OnceLock<Instant>,
    /// It keeps a dropped front end alive until its work has been collected or given up.
    keep_alive: Mutex<Option<Arc<Self>>>,
    /// The last collection is over.
    closed: AtomicBool,
}

impl<B: Backend> Collector<B> {
    /// True in a forked child, where neither the device nor our locks can be used.
    pub fn is_inherited(&self) -> bool {
        self.fork_count.is_inherited()
    }

    /// Takes work that is on its way to the device. Call [`wake`](Self::wake) afterwards.
    #[cfg(gpu_readback)]
    pub fn hand_in(&self, work: B::Pending) {
        self.outstanding.fetch_add(1, Ordering::SeqCst);
        lock(&self.inbox).push(work);
    }

    pub fn outstanding(&self) -> usize {
        self.outstanding.load(Ordering::SeqCst)
    }

    /// Exports whatever has finished, unless another thread is doing so.
    pub fn try_collect(&self) -> Round {
        let waiting = self.try_lock_waiting();
        waiting.map_or_else(Round::default, |mut waiting| {
            self.collect(&mut waiting, false)
        })
    }

    /// Shows `visit` all outstanding work. False if another thread is collecting.
    #[cfg(feature = "wgpu-30")]
    pub fn visit_pending(&self, visit: impl FnMut(&mut B::Pending)) -> bool {
        let Some(mut waiting) = self.try_lock_waiting() else {
            return false;
        };
        waiting.pending.extend(lock(&self.inbox).drain(..));
        waiting.pending.iter_mut().for_each(visit);
        true
    }

    fn try_lock_waiting(&self) -> Option<MutexGuard<'_, Waiting<B>>> {
        if self.is_inherited() {
            return None;
        }
        match self.waiting.try_lock() {
            Ok(waiting) => Some(waiting),
            Err(TryLockError::Poisoned(waiting)) => Some(waiting.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Runs the program's callbacks. It is only for calls that are documented to poll.
    pub fn poll_and_collect(&self) -> Round {
        self.poll_and_collect_with(|| self.backend.poll())
    }

    /// As [`poll_and_collect`](Self::poll_and_collect), with `poll` in place of the backend's.
    pub fn poll_and_collect_with(&self, poll: impl Fn()) -> Round {
        if self.is_inherited() {
            return Round::default();
        }
        let round = || {
            poll();
            B::after_poll(self);
            self.collect_now(true)
        };
        let first = round();
        if !first.requested {
            return first;
        }
        let second = round();
        Round {
            collected: first.collected || second.collected,
            ..second
        }
    }

    /// Waits for all that has been handed in, and exports it.
    #[cfg_attr(not(gpu_readback), expect(dead_code))]
    pub fn flush(&self) -> Result<()> {
        if self.is_inherited() {
            let message = "this tracer was made before a fork, and its device does not survive one";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        if cfg!(browser) || self.flush_until(Instant::now() + FLUSH_TIME, Polling::Allowed) {
            self.engine.settle_statistics();
            return Ok(());
        }
        let device = self.engine.device_name();
        let message = format!("{device} is still working after {FLUSH_TIME:?}");
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// Returns false if the deadline came first.
    fn flush_until(&self, deadline: Instant, polling: Polling) -> bool {
        let called_ns = now_ns();
        let round = || match polling {
            Polling::Allowed => self.poll_and_collect(),
            Polling::Never => self.collect_now(false),
        };
        let round = || crate::sys::thread::allowing_waits(round);
        let is_done =
            || self.outstanding() == 0 || round().oldest_ns.is_none_or(|ns| ns > called_ns);
        // Not a wait of the API's own. In wgpu, one with a timeout can panic while another thread
        // polls, and on GL it holds a lock that every submit needs.
        let (mut nap, mut finished) = (Duration::from_micros(50), is_done());
        while !finished && Instant::now() < deadline {
            std::thread::sleep(nap);
            nap = (nap * 2).min(Duration::from_millis(5));
            finished = is_done();
        }
        finished
    }

    /// Ends the front end's accounts. What has not been collected is counted as lost.
    fn close(&self) {
        // Held to the end, so that a second caller returns only when all has been said.
        let pending = &mut lock(&self.waiting).pending;
        pending.extend(lock(&self.inbox).drain(..));
        self.outstanding.fetch_sub(pending.len(), Ordering::SeqCst);
        pending.drain(..).for_each(|work| B::abandon(self, work));
        self.engine.report_total();
        if !self.closed.swap(true, Ordering::SeqCst) {
            self.engine.retire(self.backend.advice_when_unused());
        }
        // The caller has a reference too, so this one is not the last.
        lock(&self.keep_alive).take();
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    fn collect_now(&self, polled: bool) -> Round {
        self.collect(&mut lock(&self.waiting), polled)
    }

    fn collect(&self, waiting: &mut Waiting<B>, polled: bool) -> Round {
        let mut round = Round {
            polled,
            ..Round::default()
        };
        let Waiting { pending, state } = waiting;
        pending.extend(lock(&self.inbox).drain(..));
        let before = pending.len();
        if before != 0 {
            self.is_exporting.store(true, Ordering::Relaxed);
            B::collect(self, pending, state, &mut round);
            self.is_exporting.store(false, Ordering::Relaxed);
            let finished = before - pending.len();
            self.outstanding.fetch_sub(finished, Ordering::SeqCst);
            round.collected = finished != 0;
        }
        round
    }
}

impl<B: Backend> Deref for Collector<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.backend
    }
}

impl<B: Backend> Flushable for Collector<B> {
    fn flush(&self, mut deadline: Instant, polling: Polling) {
        let is_dropped = self.closing.get().is_some();
        if is_dropped && polling == Polling::Allowed {
            // The drop did not wait for the device, so this waits as long as the front end's own flush.
            deadline = Instant::now() + FLUSH_TIME;
        }
        let is_finished = self.flush_until(deadline, polling);
        if is_dropped && (is_finished || polling == Polling::Allowed) {
            self.close();
        }
    }

    fn finish(&self, deadline: Instant, polling: Polling) {
        if !self.is_closed() {
            self.flush_until(deadline, polling);
            self.close();
            // The program's other threads may go on, and nothing would read their timestamps.
            self.engine.set_capture(false);
        }
    }

    fn is_exporting(&self) -> bool {
        self.is_exporting.load(Ordering::Relaxed)
    }

    fn unread_submissions(&self) -> usize {
        if self.is_closed() {
            0
        } else {
            self.outstanding()
        }
    }
}

impl<B: Backend> fmt::Debug for Collector<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector")
            .field("device", &self.engine.device_name())
            .finish_non_exhaustive()
    }
}

/// Owns a collector. If the backend needs no poll, the drop waits five seconds for outstanding work.
/// Otherwise it does not wait, and the work is collected on the thread, in a flush or at exit.
#[derive(Debug)]
pub(crate) struct CollectorGuard<B: Backend>(Arc<Collector<B>>);

impl<B: Backend> CollectorGuard<B> {
    pub fn new(backend: B, device: DeviceInfo, settings: Settings) -> Self {
        let background = thread::Background::get();
        let collector = Arc::new_cyclic(|this: &Weak<Collector<B>>| Collector {
            backend,
            engine: {
                let mut sources: Vec<Weak<dyn Flushable>> = vec![this.clone()];
                sources.extend(background.iter().map(|shared| Arc::downgrade(shared) as _));
                Engine::new(device, settings, sources)
            },
            fork_count: ForkCount::now(),
            inbox: Mutex::default(),
            waiting: Mutex::new(Waiting {
                pending: VecDeque::new(),
                state: B::State::default(),
            }),
            outstanding: AtomicUsize::new(0),
            is_exporting: AtomicBool::new(false),
            background,
            schedule: thread::Schedule::default(),
            closing: OnceLock::new(),
            keep_alive: Mutex::default(),
            closed: AtomicBool::new(false),
        });
        collector.engine.handle();
        Self(collector)
    }
}

impl<B: Backend> Deref for CollectorGuard<B> {
    type Target = Arc<Collector<B>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<B: Backend> Drop for CollectorGuard<B> {
    fn drop(&mut self) {
        if self.is_inherited() {
            // A forked child has neither the thread nor the use of the device.
            return std::mem::forget(Arc::clone(&self.0));
        }
        if cfg!(browser) {
            return;
        }
        // The layer may have been installed after the front end's last call.
        let _ = self.engine.handle();
        if !B::POLLS {
            self.flush_until(Instant::now() + FLUSH_TIME, Polling::Allowed);
        }
        if !B::POLLS || !self.collect_now(false).is_waiting() {
            self.close();
        }
        let _ = self.closing.set(Instant::now() + TIME_AFTER_DROP);
        self.backend.release();
        // Checked under the lock, since a flush on another thread may be closing it.
        let mut keep_alive = lock(&self.keep_alive);
        if !self.is_closed() {
            *keep_alive = Some(Arc::clone(&self.0));
            self.list();
        }
    }
}
