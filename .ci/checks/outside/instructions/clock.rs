//! Virtual time, so that valgrind's slowness changes nothing that tenzr decides.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

static NOW_NS: AtomicU64 = AtomicU64::new(1_800_000_000_000_000_000);

fn now_ns() -> u64 {
    NOW_NS.fetch_add(10, Relaxed)
}

pub fn install() {
    tenzr::__internal::simulate_clock(now_ns);
}

pub fn now() -> Duration {
    Duration::from_nanos(now_ns())
}

pub fn sleep_until(time: Duration) {
    NOW_NS.fetch_max(time.as_nanos() as u64, Relaxed);
}
