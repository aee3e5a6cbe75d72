//! `CLOCK_MONOTONIC`, on which the layer, the requests and the history all give their times.

use std::time::Instant;

use crate::sys::clock;

pub(super) const SECOND_NS: u64 = 1_000_000_000;

pub(super) fn monotonic_ns() -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// Turns such a time into tenzr's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offset(u64);

impl Offset {
    /// `Instant` is the same clock, but does not show its value. The quickest of some readings of both
    /// gives the difference.
    pub fn measure() -> Self {
        let reading = |_| {
            let before = clock::at(Instant::now());
            let monotonic_ns = monotonic_ns();
            let after = clock::at(Instant::now());
            (
                after - before,
                before.midpoint(after).wrapping_sub(monotonic_ns),
            )
        };
        Self((0..16).map(reading).min().map_or(0, |(_, offset)| offset))
    }

    pub fn undo(self, time_ns: u64) -> u64 {
        time_ns.wrapping_sub(self.0)
    }

    pub fn apply(self, monotonic_ns: u64) -> u64 {
        monotonic_ns.wrapping_add(self.0)
    }
}
