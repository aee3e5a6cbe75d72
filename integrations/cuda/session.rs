//! Who has CUPTI: tenzr, or the program's own profiler.
//!
//! CUPTI has one pair of buffer callbacks, one clock and one subscriber. Before the program's profiler touches
//! any of them, tenzr takes its buffers back and restores what that profiler has set. It resumes once the
//! profiler has turned all its records off and has been quiet for a moment.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use super::cupti::{Clock, Cupti, FLUSH_FORCED, Subscriber};
use super::records::{CONCURRENT_KERNEL, GRAPH_TRACE, MEMCPY, MEMSET, PEER_MEMCPY};
use super::{buffers, launches, outbox, records};
use crate::sys::{lock, now_ns};

/// A profiler turns its records off first, and then collects them.
const QUIET_NS: u64 = 500_000_000;

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

pub struct Session {
    cupti: &'static Cupti,
    kinds: &'static [u32],
    subscriber: Option<Subscriber>,
    /// `None` while tenzr has the records.
    gave_way_at_ns: Option<u64>,
    /// How long it has given way since the command was last told.
    gap_ns: u64,
    pub theirs: Theirs,
}

/// What the program's own profiler has done.
#[derive(Default)]
pub struct Theirs {
    pub kinds: BTreeSet<u32>,
    pub clock: Option<Clock>,
    pub is_subscribed: bool,
    last_call_ns: u64,
}

/// What the command is to hear of, besides launches and records.
#[derive(Default)]
pub struct News {
    pub dropped_records: u64,
    pub gap_ns: u64,
    /// The session has more to do, even if the program launches nothing.
    pub is_busy: bool,
}

pub fn start(cupti: &'static Cupti, times_whole_graphs: bool) -> Result<&'static Cupti, String> {
    let mut session = Session {
        cupti,
        kinds: if times_whole_graphs {
            &[CONCURRENT_KERNEL, MEMCPY, MEMSET, PEER_MEMCPY, GRAPH_TRACE]
        } else {
            &[CONCURRENT_KERNEL, MEMCPY, MEMSET, PEER_MEMCPY]
        },
        subscriber: Some(launches::subscribe(cupti)?),
        gave_way_at_ns: None,
        gap_ns: 0,
        theirs: Theirs::default(),
    };
    if let Some(why) = cupti.earlier_user(CONCURRENT_KERNEL) {
        session.unsubscribe();
        return Err(why);
    }
    session.take_records().inspect_err(|_| session.leave())?;
    *lock(&SESSION) = Some(session);
    Ok(cupti)
}

/// `None` once the session is over, and in a call that CUPTI makes from inside one of the session's.
pub fn with<T>(work: impl FnOnce(&mut Session) -> T) -> Option<T> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if IS_INSIDE.replace(true) {
        return None;
    }
    let result = lock(&SESSION).as_mut().map(work);
    IS_INSIDE.set(false);
    result
}

/// Collects all that CUPTI has, for the process's exit.
pub fn collect_at_exit() -> News {
    with(|session| session.collect(FLUSH_FORCED)).unwrap_or_default()
}

/// For when the command has gone. The program goes on with no cost from CUPTI's records.
pub fn end() {
    with(Session::leave);
    *lock(&SESSION) = None;
}

/// CUPTI's default on Linux.
extern "C" fn wall_clock_ns() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_nanos() as u64)
}

impl Session {
    fn take_records(&mut self) -> Result<(), String> {
        let cupti = self.cupti;
        // SAFETY: the callbacks have the types that CUPTI expects, and this library is never unloaded.
        unsafe {
            if self.theirs.clock.is_some() {
                (cupti.register_clock)(wall_clock_ns);
            }
            records::compare_clocks(cupti);
            let status = (cupti.register_buffers)(buffers::requested, buffers::completed);
            cupti.check("take buffers", status)?;
            for &kind in self.kinds {
                cupti.check(&format!("record activity {kind}"), (cupti.enable)(kind))?;
            }
        }
        Ok(())
    }

    /// Call it before each call of the program's profiler.
    pub fn give_way(&mut self) {
        self.theirs.last_call_ns = now_ns();
        if self.gave_way_at_ns.is_some() {
            return;
        }
        self.gave_way_at_ns = Some(now_ns());
        launches::IS_GIVING_WAY.store(true, Relaxed);
        let (cupti, their_buffers) = (self.cupti, *lock(&buffers::THEIRS));
        // SAFETY: the callbacks are those that the program has given CUPTI before.
        unsafe {
            for &kind in self.kinds {
                (cupti.disable)(kind);
            }
            // CUPTI would go on filling a buffer of ours, and their profiler would discard it.
            (cupti.flush)(FLUSH_FORCED);
            if let Some((requested, completed)) = their_buffers {
                (cupti.register_buffers)(requested, completed);
            }
            if let Some(clock) = self.theirs.clock {
                (cupti.register_clock)(clock);
            }
        }
        outbox::wake_sender();
    }

    pub fn unsubscribe(&mut self) {
        if let Some(subscriber) = self.subscriber.take() {
            // SAFETY: the subscriber is ours.
            unsafe { (self.cupti.unsubscribe)(subscriber) };
        }
    }

    fn leave(&mut self) {
        self.give_way();
        self.unsubscribe();
    }

    fn resume(&mut self) {
        // SAFETY: it has no preconditions. The last buffers go to the profiler that asked for them.
        unsafe { (self.cupti.flush)(FLUSH_FORCED) };
        self.gave_way_at_ns = None;
        if self.subscriber.is_none() && !self.theirs.is_subscribed {
            self.subscriber = launches::subscribe(self.cupti).ok();
        }
        launches::IS_GIVING_WAY.store(false, Relaxed);
        if self.take_records().is_err() {
            self.give_way();
        }
    }

    /// Has CUPTI hand back its buffers, or sees whether the program's profiler has finished.
    pub fn collect(&mut self, flush_flags: u32) -> News {
        let mut dropped = 0;
        if let Some(since_ns) = &mut self.gave_way_at_ns {
            let now_ns = now_ns();
            self.gap_ns += now_ns - std::mem::replace(since_ns, now_ns);
            let is_over =
                self.theirs.kinds.is_empty() && now_ns - self.theirs.last_call_ns > QUIET_NS;
            if is_over && flush_flags != FLUSH_FORCED {
                self.resume();
            }
        } else {
            records::compare_clocks(self.cupti);
            // SAFETY: a null context stands for all.
            unsafe {
                (self.cupti.flush)(flush_flags);
                (self.cupti.dropped_records)(std::ptr::null_mut(), 0, &mut dropped);
            }
        }
        let is_in_gap = self.gave_way_at_ns.is_some() && flush_flags != FLUSH_FORCED;
        News {
            dropped_records: dropped as u64,
            gap_ns: if is_in_gap {
                0
            } else {
                std::mem::take(&mut self.gap_ns)
            },
            is_busy: is_in_gap || buffers::are_any_lent(),
        }
    }
}
