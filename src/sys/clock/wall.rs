//! Steps of the wall clock, as after a suspend or when the clock is set.
//!
//! A thread that reads the time looks for one at most once a millisecond, so a step is dated to
//! within that for whatever is being traced. Nothing here takes a lock that anyone waits for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::Instant;

use super::{at, wall_ns};

/// The latest steps, each at its number modulo this.
const KEPT_STEPS: usize = 32;

static STEPS: [(AtomicU64, AtomicI64); KEPT_STEPS] =
    [const { (AtomicU64::new(0), AtomicI64::new(0)) }; KEPT_STEPS];
static STEP_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Only the thread that has set this may write the other two.
static IS_WRITING: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// When it was noticed, on the scale of [`now_ns`](super::now_ns).
    pub at_ns: u64,
    /// What to add to such a time from then on.
    pub correction_ns: i64,
}

fn step(number: usize) -> Step {
    let (at_ns, correction_ns) = &STEPS[number % KEPT_STEPS];
    Step {
        at_ns: at_ns.load(Relaxed),
        correction_ns: correction_ns.load(Relaxed),
    }
}

/// How many steps have been noticed.
pub(crate) fn step_count() -> usize {
    STEP_COUNT.load(Acquire)
}

/// The latest of the first `count` steps, oldest first.
pub(crate) fn steps(count: usize) -> Vec<Step> {
    // The oldest place is left out, since the next step is written there.
    (count.saturating_sub(KEPT_STEPS - 1)..count)
        .map(step)
        .collect()
}

/// What to add to a time from [`now_ns`](super::now_ns) to get wall-clock time. It is zero until the
/// machine is suspended or its clock is set, and it changes only in such steps.
pub(crate) fn wall_correction_ns() -> i64 {
    look_for_step(at(Instant::now()))
}

/// `before_ns` is a reading of the system's monotonic clock from just now. Returns the correction.
pub(super) fn look_for_step(before_ns: u64) -> i64 {
    let count = step_count();
    let current = count
        .checked_sub(1)
        .map_or(0, |last| step(last).correction_ns);
    let correction = corrected(current, before_ns, wall_ns(), at(Instant::now()));
    if correction != current && !IS_WRITING.swap(true, Acquire) {
        if step_count() == count {
            let (at_ns, correction_ns) = &STEPS[count % KEPT_STEPS];
            at_ns.store(before_ns, Relaxed);
            correction_ns.store(correction, Relaxed);
            STEP_COUNT.store(count + 1, Release);
        }
        IS_WRITING.store(false, Release);
    }
    correction
}

/// The correction that follows from a wall-clock reading between two monotonic ones.
fn corrected(current: i64, before: u64, wall: u64, after: u64) -> i64 {
    const STEP_NS: u64 = 20_000_000;
    let measured = wall.wrapping_sub(before.midpoint(after)) as i64;
    let precise = after.saturating_sub(before) < STEP_NS / 100;
    if precise && measured.abs_diff(current) > STEP_NS {
        measured
    } else {
        current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_of_the_wall_clock_moves_the_correction() {
        let (t, hour) = (1_000_000_000_000_000, 3_600_000_000_000);
        assert_eq!(corrected(0, t, t + 5_000_000, t), 0);
        assert_eq!(corrected(0, t, t + hour, t), hour as i64);
        assert_eq!(corrected(0, t, t - hour, t), -(hour as i64));
        assert_eq!(
            corrected(0, t, t + hour, t + hour),
            0,
            "an interrupted reading"
        );
    }
}
