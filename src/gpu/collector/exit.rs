//! Collects finished work at the process's exit, from front ends that were never dropped and from
//! those whose work outlived them.
//!
//! Exit handlers run in reverse order. The pipeline's was usually registered before the driver was
//! loaded, and so runs when the driver is gone. This one is registered after both, and again for each
//! front end, whose driver may have been loaded since. Only its latest registration does anything.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::{Duration, Instant};

use super::thread::ENDING;
use super::{Backend, Collector};
use crate::sys::process::Birthplace;
use crate::sys::sync::QuickLock;

const EXIT_TIME: Duration = Duration::from_millis(200);
/// How long the exit waits for the work of a front end that has been dropped.
const DROPPED_TIME: Duration = Duration::from_secs(1);
/// A registration cannot be taken back, and a program may make a front end for each request.
const MAX_REGISTRATIONS: usize = 1024;

static COLLECTORS: QuickLock<Vec<Weak<dyn Exiting>>> = QuickLock::new(Vec::new());
/// Dropped collectors with work outstanding and no thread, which a flush or the exit will finish.
static KEPT: QuickLock<Vec<Arc<dyn Exiting>>> = QuickLock::new(Vec::new());
/// The process that registered the handler, and whose threads [`ENDING`] counts.
static INSTALLED: OnceLock<Birthplace> = OnceLock::new();

/// A collector of any backend.
pub(super) trait Exiting: Send + Sync {
    /// Closes a dropped collector that has nothing more to wait for, and says whether it is closed.
    fn close_if_over(&self) -> bool;
    fn is_inherited(&self) -> bool;
    fn is_dropped(&self) -> bool;
    fn close_by(&self, deadline: Instant);
}

impl<B: Backend> Exiting for Collector<B> {
    fn close_if_over(&self) -> bool {
        if self.is_inherited() {
            return false;
        }
        let is_late = self.closing.get().is_some_and(|&end| Instant::now() >= end);
        if !self.collect_now(false).is_waiting() || is_late {
            self.close();
        }
        self.closed.load(Ordering::SeqCst)
    }

    fn is_inherited(&self) -> bool {
        Collector::is_inherited(self)
    }

    fn is_dropped(&self) -> bool {
        self.closing.get().is_some()
    }

    /// The exit is the last of all silences, so it polls if the last resort is allowed.
    fn close_by(&self, deadline: Instant) {
        if self.idle_poll || !B::POLLS {
            self.flush_until(deadline);
        } else if self.backend.allows_background() {
            // Another thread may be dropping the last queue, which delivers the results.
            while self.collect_now(false).is_waiting() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.close();
    }
}

impl<B: Backend> Collector<B> {
    /// Has the process's exit collect from it. Call it once there is a pipeline.
    #[inline]
    pub fn enlist(self: &Arc<Self>) {
        if self.enlisted.load(Ordering::Relaxed) || self.enlisted.swap(true, Ordering::Relaxed) {
            return;
        }
        register();
        // After a fork the lock may be held by a thread that is gone.
        match COLLECTORS.lock_patiently() {
            Some(mut collectors) => {
                collectors.retain(|other| other.strong_count() > 0);
                collectors.push(Arc::<Self>::downgrade(self));
            }
            None => self.enlisted.store(false, Ordering::Relaxed),
        }
    }
}

#[cold]
fn register() {
    static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);
    // A forked child has its parent's handler, and may find the C library's list locked.
    if !INSTALLED.get_or_init(Birthplace::here).is_inherited()
        && REGISTRATIONS.fetch_add(1, Ordering::Relaxed) < MAX_REGISTRATIONS
    {
        // SAFETY: `at_exit` is an `extern "C"` function of no arguments that does not unwind.
        unsafe { libc::atexit(at_exit) };
    }
}

pub(super) fn keep(collector: Arc<dyn Exiting>) {
    prune_kept();
    if let Some(mut kept) = KEPT.lock_patiently() {
        kept.push(collector);
    }
}

pub(super) fn prune_kept() {
    let taken = KEPT
        .lock_patiently()
        .map(|mut kept| std::mem::take(&mut *kept));
    let mut open = taken.unwrap_or_default();
    open.retain(|collector| !collector.close_if_over());
    if let Some(mut kept) = KEPT.lock_patiently() {
        kept.append(&mut open);
    }
}

extern "C" fn at_exit() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Ordering::Relaxed) {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        let started = Instant::now();
        close_all(started);
        // A thread that is freeing a device must not meet the driver's own teardown.
        let has_threads = INSTALLED.get().is_some_and(|place| !place.is_inherited());
        while has_threads && ENDING.load(Ordering::SeqCst) != 0 && started.elapsed() < DROPPED_TIME
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

fn close_all(started: Instant) {
    let Some(all) = COLLECTORS.lock_patiently().map(|all| all.clone()) else {
        return;
    };
    let alive = all.iter().filter_map(Weak::upgrade);
    // Never freed: that would free their devices, in the middle of the exit.
    let alive: &[_] = alive.collect::<Vec<_>>().leak();
    let collectors: Vec<_> = alive.iter().filter(|one| !one.is_inherited()).collect();
    // Work in flight is racing the driver's teardown, so only a drop earns it a wait.
    let patience = |collector: &dyn Exiting| match collector.is_dropped() {
        true => DROPPED_TIME,
        false => Duration::ZERO,
    };
    let Some(longest) = collectors.iter().map(|one| patience(&***one)).max() else {
        return;
    };
    // On another thread, because wgpu needs thread-locals and this one's are gone.
    let (done, finished) = mpsc::channel();
    let spawned = crate::sys::thread::spawn("tenzr-gpu-exit", move || {
        for collector in collectors {
            collector.close_by(started + patience(&**collector));
        }
        let _ = done.send(());
    });
    if spawned.is_ok() {
        let _ = finished.recv_timeout(longest + EXIT_TIME);
    }
}
