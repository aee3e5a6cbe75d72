//! Cheap host time.
//!
//! [`now_ns`] is the system's monotonic clock, counted from the Unix epoch as the wall clock gave
//! it at the first reading. Reading the system clock costs too much to do three times a span, so
//! each thread reads it at most once a millisecond and counts processor cycles in between. The
//! cycle counter therefore has no time to drift, and need not agree between cores.

mod anchor;
mod counter;
mod wall;

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use anchor::Anchor;
use counter::cycles;
pub(crate) use wall::{Step, step_count, steps, wall_correction_ns};

const STEP_CHECK_PERIOD_NS: u64 = 900_000;

static EPOCH: OnceLock<(Instant, u64)> = OnceLock::new();
/// A simulation sets this before the first reading, to replace [`now_ns`].
pub(crate) static SIMULATED: OnceLock<fn() -> u64> = OnceLock::new();

thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor::NONE) };
    /// The latest time that this thread was given.
    static FLOOR_NS: Cell<u64> = const { Cell::new(0) };
    /// When this thread next looks for a step of the wall clock.
    static STEP_CHECK_NS: Cell<u64> = const { Cell::new(0) };
}

/// The time, in nanoseconds since the Unix epoch. It never goes back on one thread, and threads
/// agree to within a microsecond.
#[inline(always)]
pub(crate) fn now_ns() -> u64 {
    // `try_with` is inlined, and `get` and `set` are not.
    let counted = ANCHOR.try_with(|anchor| anchor.get().time_at(cycles()));
    let now = counted.ok().flatten().unwrap_or_else(read_and_anchor);
    let not_before_floor = |floor: &Cell<u64>| {
        floor.set(floor.get().max(now));
        floor.get()
    };
    FLOOR_NS.try_with(not_before_floor).unwrap_or(now)
}

#[cold]
fn read_and_anchor() -> u64 {
    if cfg!(browser) {
        return 0;
    }
    if let Some(simulated) = SIMULATED.get() {
        return simulated();
    }
    let (ns, anchor) = (at(Instant::now()), ANCHOR.get());
    if ns >= STEP_CHECK_NS.get() {
        STEP_CHECK_NS.set(ns + STEP_CHECK_PERIOD_NS);
        wall::look_for_step(ns);
    }
    if anchor.is_due(ns) {
        let (before, cycles, after) = (Instant::now(), cycles(), Instant::now());
        ANCHOR.set(anchor.renewed(at(before), cycles, at(after)));
    }
    ns
}

/// An `Instant` on the scale of [`now_ns`].
pub(crate) fn at(instant: Instant) -> u64 {
    let (started, started_ns) = *EPOCH.get_or_init(|| (Instant::now(), wall_ns()));
    match instant.checked_duration_since(started) {
        Some(after) => started_ns.saturating_add(nanos(after)),
        None => started_ns.saturating_sub(nanos(started - instant)),
    }
}

/// A duration in nanoseconds, saturating.
pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Nanoseconds to the nearest microsecond.
pub(crate) fn micros(ns: u64) -> u64 {
    ns.saturating_add(500) / 1_000
}

fn wall_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_stay_with_the_system_clock_and_never_go_back() {
        let mut last = 0;
        for _ in 0..200_000 {
            let (before, now, after) = (at(Instant::now()), now_ns(), at(Instant::now()));
            assert!(now >= last);
            assert!(before <= now + 20_000 && now <= after + 20_000);
            last = now;
        }
    }

    /// A cycle count between two system readings: the closest pair of many, so that load does not
    /// matter.
    fn closest_reading() -> (u64, u64, u64) {
        let readings = (0..100).map(|_| (Instant::now(), cycles(), Instant::now()));
        let closest = readings.min_by_key(|(before, _, after)| *after - *before);
        let (before, cycles, after) = closest.unwrap();
        (at(before), cycles, at(after))
    }

    /// An emulator's system clock is too slow for `now_ns` to anchor to, so this makes the anchors.
    #[test]
    fn a_steady_counter_comes_to_be_trusted_and_then_gives_the_system_time() {
        let (mut anchor, started) = (Anchor::NONE, Instant::now());
        while counter::is_steady() {
            assert!(started.elapsed().as_secs() < 120, "it was never trusted");
            std::thread::sleep(Duration::from_millis(20));
            let (before_ns, count, after_ns) = closest_reading();
            let (ns, width_ns) = (before_ns.midpoint(after_ns), after_ns - before_ns);
            anchor = anchor.renewed(ns, count, ns);
            while let (before, count, after) = (Instant::now(), cycles(), Instant::now())
                && let Some(counted_ns) = anchor.time_at(count)
            {
                let slack_ns = width_ns + 5_000;
                assert!((at(before) - slack_ns..at(after) + slack_ns).contains(&counted_ns));
                if counted_ns > ns + 900_000 {
                    return;
                }
            }
        }
        // Every reading then comes from the system clock.
        assert!(!anchor.is_due(now_ns()));
    }
}
