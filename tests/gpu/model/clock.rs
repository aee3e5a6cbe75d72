//! The virtual time that the simulated devices and tenzr's spans share. It passes only when a test sleeps,
//! waits or polls, so a stall of the real machine changes no outcome.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// No two readings are the same.
const READING_NS: u64 = 10;

static NOW_NS: AtomicU64 = AtomicU64::new(1_800_000_000_000_000_000);

/// It holds for the whole process.
pub fn install() {
    tenzr::__internal::simulate_clock(|| NOW_NS.fetch_add(READING_NS, SeqCst));
}

/// The time since the Unix epoch.
pub fn now() -> Duration {
    Duration::from_nanos(NOW_NS.fetch_add(READING_NS, SeqCst))
}

pub fn sleep(duration: Duration) {
    sleep_until(now() + duration);
}

/// As on a machine with a core to spare, tenzr's collecting thread first finishes what it is doing.
pub fn sleep_until(time: Duration) {
    while is_collecting() {
        std::thread::sleep(Duration::from_micros(100));
    }
    NOW_NS.fetch_max(time.as_nanos() as u64, SeqCst);
}

/// False where the system does not say.
fn is_collecting() -> bool {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let state = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("stat"));
    (threads.flatten().flat_map(state)).any(|state| state.contains("(tenzr-gpu) R"))
}
