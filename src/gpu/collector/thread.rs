//! The thread that collects a front end's results, so that they arrive even if the program goes idle.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use super::{Backend, Collector};
use crate::sys::clock::now_ns;
use crate::sys::sync::lock;

const FIRST_NAP: Duration = Duration::from_millis(5);
const LONGEST_NAP: Duration = Duration::from_millis(100);
/// A poll runs the program's callbacks on this thread. So while the program's own polls and
/// submits bring results in, the thread leaves the device alone.
const POLL_AFTER: Duration = Duration::from_millis(20);
/// How long the thread keeps out of the way of a program that collects for itself.
const STANDBY_NS: u64 = 250_000_000;

/// Starts on first use, and sleeps without a timer while nothing is outstanding.
#[derive(Debug, Default)]
pub(super) struct Background {
    /// `None` inside if it could not be started.
    thread: OnceLock<Option<Thread>>,
    join: Mutex<Option<JoinHandle<()>>>,
    parked: AtomicBool,
    stop: AtomicBool,
    standby_until_ns: AtomicU64,
}

impl<B: Backend> Collector<B> {
    /// To be called after handing something in.
    pub fn wake(self: &Arc<Self>) {
        match self.thread.thread.get_or_init(|| self.spawn()) {
            Some(thread) if self.thread.parked.swap(false, Ordering::SeqCst) => thread.unpark(),
            Some(_) => {}
            None => drop(self.try_collect()),
        }
    }

    /// To be called from a render loop, which is likely to collect for itself soon.
    pub fn stand_by(&self) {
        let until_ns = now_ns() + STANDBY_NS;
        (self.thread.standby_until_ns).store(until_ns, Ordering::Relaxed);
    }

    fn spawn(self: &Arc<Self>) -> Option<Thread> {
        let collector = Arc::clone(self);
        let builder = thread::Builder::new().name("tenzr-gpu".into());
        match builder.spawn(move || run(&collector)) {
            Ok(join) => Some(lock(&self.thread.join).insert(join).thread().clone()),
            Err(error) => {
                self.engine.say_once("no thread", || {
                    format!(
                        "cannot start the thread that collects GPU spans ({error}), so they wait \
                         for the next submit or flush"
                    )
                });
                None
            }
        }
    }
}

impl Background {
    /// Waits for the thread, lest it be inside the driver when the process exits.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::SeqCst);
        let join = lock(&self.join).take();
        if let Some(join) = join.filter(|join| join.thread().id() != thread::current().id()) {
            join.thread().unpark();
            let _ = join.join();
        }
    }
}

fn run<B: Backend>(collector: &Collector<B>) {
    let flags = &collector.thread;
    let standby = || {
        let until_ns = flags.standby_until_ns.load(Ordering::Relaxed);
        Duration::from_nanos(until_ns.saturating_sub(now_ns()))
    };
    let mut nap = FIRST_NAP;
    while !flags.stop.load(Ordering::SeqCst) {
        if !standby().is_zero() {
            thread::park_timeout(standby());
            nap = FIRST_NAP;
            continue;
        }
        // Set before the check, so that work handed in after it finds the flag and unparks.
        flags.parked.store(true, Ordering::SeqCst);
        if collector.outstanding() == 0 && !collector.engine.has_summaries() {
            thread::park();
            nap = FIRST_NAP;
            continue;
        }
        flags.parked.store(false, Ordering::SeqCst);
        thread::park_timeout(nap);
        if !standby().is_zero() {
            continue;
        }
        let mut collected = collector.try_collect().collected;
        if !collected && nap >= POLL_AFTER && collector.outstanding() != 0 {
            collected = collector.poll_and_collect().collected;
        }
        collector.engine.export_summaries(false);
        nap = if collected {
            FIRST_NAP
        } else {
            (nap * 2).min(LONGEST_NAP)
        };
    }
}
