//! Tells whether a call into wgpu was blocked, and for how long.
//!
//! wgpu holds some locks until the device has finished earlier work, and then a call such as
//! `Queue::write_buffer` blocks on another thread. There are three known ways:
//!
//! - A submit holds the queue's pending writes while it is in the driver, and Mesa's software driver
//!   keeps it there until the submit before it is done.
//! - A poll holds the lock on destroying resources, shared, while it waits. A `destroy` or a present
//!   queues for it exclusively, and every later call queues behind that. This is so on any driver.
//! - On GL, a submit or a poll holds the context.
//!
//! A call can also take long because it copies much, or because its thread was preempted. The
//! thread's own counters tell these apart.

use std::cell::Cell;
use std::ops::Range;

use crate::sys::clock::now_ns;

/// A shorter delay is ordinary contention between threads.
const MIN_WAIT_NS: u64 = 1_000_000;
/// How long one preemption may keep a thread from running on a busy machine.
const PREEMPTION_NS: u64 = 30_000_000;
/// How many times its own CPU time a thread may spend preempted. The count of preemptions alone
/// would explain too much: a thread yields several times before it sleeps on a lock.
const MAX_SLOWDOWN: u64 = 10;
/// From this size on, a copy can be preempted for longer than any estimate allows. The scheduler's
/// own figure is read then, which takes some microseconds.
const LARGE_COPY_BYTES: usize = 4 << 20;
/// Reading the counters takes two system calls, so calls in quick succession share one reading.
const MAX_READING_AGE_NS: u64 = 100_000;
/// Where there are no counters, a copy is allowed this long for each byte, which is 100 MB/s.
const SLOWEST_COPY_NS_PER_BYTE: u64 = 10;

thread_local! {
    /// The latest reading, after the time at which it was taken.
    static LATEST: Cell<Option<(u64, Usage)>> = const { Cell::new(None) };
    static IS_WATCHING: Cell<bool> = const { Cell::new(false) };
}

/// What the system has counted for a thread.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    cpu_ns: u64,
    sleeps: u64,
    preemptions: u64,
}

/// When a call ran, and how much of that it was blocked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Watched {
    pub start_ns: u64,
    pub end_ns: u64,
    blocked_ns: u64,
}

impl Watched {
    /// When it was blocked, if it was. The counters give only a length, so the caller says whether
    /// this call does its own work before it takes wgpu's locks.
    pub fn wait(self, works_first: bool) -> Option<Range<u64>> {
        if self.blocked_ns == 0 {
            None
        } else if works_first {
            Some(self.end_ns - self.blocked_ns..self.end_ns)
        } else {
            Some(self.start_ns..self.start_ns + self.blocked_ns)
        }
    }
}

/// Runs a call that copies `bytes`. Of two nested watches, only the outer one finds a wait, so a
/// `GpuTracer` on a traced device gives one span for it.
pub(super) fn watch<T>(bytes: usize, call: impl FnOnce() -> T) -> (T, Watched) {
    let is_nested = IS_WATCHING.replace(true);
    scopeguard::defer!(IS_WATCHING.set(is_nested));
    let start_ns = now_ns();
    let before = recent_usage(start_ns);
    let queued_before_ns = if bytes >= LARGE_COPY_BYTES {
        run_queue_ns()
    } else {
        None
    };
    let output = call();
    let end_ns = now_ns().max(start_ns);
    let mut watched = Watched {
        start_ns,
        end_ns,
        blocked_ns: 0,
    };
    if end_ns - start_ns >= MIN_WAIT_NS && !is_nested {
        let queued_ns = queued_before_ns.and_then(|before| run_queue_ns()?.checked_sub(before));
        watched.blocked_ns = match (before, Usage::read()) {
            (Some(before), Some(after)) => {
                after.since(before).blocked_ns(end_ns - start_ns, queued_ns)
            }
            _ => blocked_ns_by_size(bytes, end_ns - start_ns),
        };
    }
    (output, watched)
}

/// For systems that do not count a thread's sleeps.
fn blocked_ns_by_size(bytes: usize, elapsed_ns: u64) -> u64 {
    let copy_ns = (bytes as u64).saturating_mul(SLOWEST_COPY_NS_PER_BYTE);
    let rest_ns = elapsed_ns.saturating_sub(copy_ns);
    if rest_ns > PREEMPTION_NS { rest_ns } else { 0 }
}

/// How long this thread has been ready to run without a core, on Linux.
fn run_queue_ns() -> Option<u64> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    figures.split(' ').nth(1)?.parse().ok()
}

fn recent_usage(now_ns: u64) -> Option<Usage> {
    if let Some((read_ns, usage)) = LATEST.get()
        && now_ns.saturating_sub(read_ns) < MAX_READING_AGE_NS
    {
        return Some(usage);
    }
    let usage = Usage::read()?;
    LATEST.set(Some((now_ns, usage)));
    Some(usage)
}

impl Usage {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    fn read() -> Option<Self> {
        // SAFETY: both structures hold only numbers, and each call writes to the one that it is given.
        let (usage, cpu) = unsafe {
            let (mut usage, mut cpu) = (std::mem::zeroed(), std::mem::zeroed());
            // The times in `rusage` are only brought up to date at the scheduler's ticks.
            if libc::getrusage(libc::RUSAGE_THREAD, &mut usage) != 0
                || libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut cpu) != 0
            {
                return None;
            }
            (usage, cpu)
        };
        Some(Self {
            cpu_ns: cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64,
            sleeps: usage.ru_nvcsw as u64,
            preemptions: usage.ru_nivcsw as u64,
        })
    }

    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    fn read() -> Option<Self> {
        None
    }

    fn since(self, before: Self) -> Self {
        Self {
            cpu_ns: self.cpu_ns.saturating_sub(before.cpu_ns),
            sleeps: self.sleeps.saturating_sub(before.sleeps),
            preemptions: self.preemptions.saturating_sub(before.preemptions),
        }
    }

    /// Zero unless the thread slept, and was off its core for longer than preemption explains.
    /// `queued_ns` is how long it was preempted, if that is known.
    fn blocked_ns(self, elapsed_ns: u64, queued_ns: Option<u64>) -> u64 {
        let off_core_ns = elapsed_ns.saturating_sub(self.cpu_ns + queued_ns.unwrap_or(0));
        let explained_ns = match queued_ns {
            // Its page faults can sleep too.
            Some(_) => self.cpu_ns,
            None => (self.preemptions.saturating_mul(PREEMPTION_NS))
                .min(self.cpu_ns.saturating_mul(MAX_SLOWDOWN)),
        };
        if self.sleeps == 0 || off_core_ns.saturating_sub(explained_ns) < MIN_WAIT_NS {
            return 0;
        }
        off_core_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn only_sleep_counts_as_blocked_and_neither_copying_nor_preemption_does() {
        let blocked_ms = |elapsed_ms, cpu_ms, sleeps, preemptions| {
            let usage = Usage {
                cpu_ns: cpu_ms * MS,
                sleeps,
                preemptions,
            };
            usage.blocked_ns(elapsed_ms * MS, None) / MS
        };
        assert_eq!(blocked_ms(200, 0, 1, 0), 200);
        assert_eq!(blocked_ms(200, 1, 1, 7), 199, "yields, and then a wait");
        assert_eq!(blocked_ms(220, 20, 1, 5), 200, "a copy, and then a wait");
        assert_eq!(blocked_ms(200, 200, 1, 0), 0, "a copy");
        assert_eq!(blocked_ms(200, 0, 0, 1), 0, "a preempted thread");
        assert_eq!(blocked_ms(200, 100, 1, 30), 0, "a copy on a busy machine");
    }

    #[test]
    fn the_schedulers_own_figure_is_left_out_of_a_large_copys_wait() {
        let usage = Usage {
            cpu_ns: 20 * MS,
            sleeps: 1,
            preemptions: 13,
        };
        assert_eq!(usage.blocked_ns(480 * MS, Some(459 * MS)), 0);
        assert_eq!(usage.blocked_ns(480 * MS, Some(60 * MS)), 400 * MS);
    }

    #[test]
    fn without_counters_a_call_is_blocked_only_if_its_size_cannot_explain_it() {
        assert!(blocked_ns_by_size(256, 200 * MS) > 199 * MS);
        assert_eq!(blocked_ns_by_size(256, 5 * MS), 0);
        assert_eq!(blocked_ns_by_size(64 << 20, 200 * MS), 0);
    }
}
