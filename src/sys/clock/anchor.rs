//! The processor's cycle counter, tied to the system clock for a millisecond at a time.
//!
//! The counter's rate is measured between one anchor and the next, and is trusted only while two
//! measurements in a row agree. So a counter that jumps, on another core or after a suspend, is
//! noticed, and nothing spins at start-up, as quanta does for up to 200 ms to calibrate.

use super::counter;

/// How long an anchor is trusted.
const LIFE_NS: u64 = 1_000_000;
/// A reading that took longer than this was interrupted, and makes a poor anchor.
const MAX_READING_NS: u64 = 500;
/// Two rates agree if they differ by less than one part in this many.
const AGREEMENT: u64 = 2_000;

/// A system reading, and the cycle count at that moment.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    cycles: u64,
    ns: u64,
    /// In units of 2^-32.
    ns_per_cycle: u64,
    /// Zero while the rate is not trusted.
    life_cycles: u64,
    /// When an anchor was last taken, or tried for.
    tried_ns: u64,
}

impl Anchor {
    pub const NONE: Self = Self {
        cycles: 0,
        ns: 0,
        ns_per_cycle: 0,
        life_cycles: 0,
        tried_ns: 0,
    };

    /// The time at a cycle count, if the anchor still holds then.
    #[inline(always)]
    pub fn time_at(&self, cycles: u64) -> Option<u64> {
        // A counter that went back wraps to a large number, and so ends the anchor's life too.
        let cycles = cycles.wrapping_sub(self.cycles);
        (cycles < self.life_cycles).then(|| self.ns + ((cycles * self.ns_per_cycle) >> 32))
    }

    /// Whether it is time to take another.
    pub fn is_due(&self, now_ns: u64) -> bool {
        (self.life_cycles != 0 || now_ns.abs_diff(self.tried_ns) >= LIFE_NS) && counter::is_steady()
    }

    /// The anchor that follows from a cycle count between two system readings.
    pub fn renewed(self, before_ns: u64, cycles: u64, after_ns: u64) -> Self {
        if after_ns.abs_diff(before_ns) > MAX_READING_NS {
            return Self {
                life_cycles: 0,
                tried_ns: after_ns,
                ..self
            };
        }
        let ns = before_ns.midpoint(after_ns);
        let elapsed = u128::from(ns.saturating_sub(self.ns)) << 32;
        let rate = elapsed.checked_div(cycles.saturating_sub(self.cycles).into());
        let ns_per_cycle = rate.and_then(|rate| rate.try_into().ok()).unwrap_or(0u64);
        let agrees = ns_per_cycle.abs_diff(self.ns_per_cycle) < ns_per_cycle / AGREEMENT;
        Self {
            cycles,
            ns,
            tried_ns: ns,
            ns_per_cycle,
            life_cycles: if agrees {
                (LIFE_NS << 32) / ns_per_cycle
            } else {
                0
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 1_800_000_000_000_000_000;

    /// Takes an anchor at each millisecond, from a 3 GHz counter that is off by these amounts, and
    /// returns each one's error half a millisecond on.
    fn errors<const N: usize>(offsets: [u64; N]) -> [Option<u64>; N] {
        let (mut anchor, mut elapsed) = (Anchor::NONE, 0);
        offsets.map(|offset| {
            elapsed += LIFE_NS;
            let (ns, cycles) = (START_NS + elapsed, 3 * elapsed + offset);
            anchor = anchor.renewed(ns - 20, cycles, ns + 20);
            assert_eq!(anchor.time_at(cycles - 1), None);
            assert_eq!(anchor.time_at(cycles + 3 * LIFE_NS + 10), None);
            let later = anchor.time_at(cycles + 3 * LIFE_NS / 2)?;
            Some(later.abs_diff(ns + LIFE_NS / 2) / 10)
        })
    }

    #[test]
    fn a_rate_is_trusted_only_while_two_measurements_agree() {
        let (far, exact) = (1 << 40, Some(0));
        assert_eq!(errors([far; 4]), [None, None, exact, exact]);
        for jumped in [0, far + 30_000, 2 * far] {
            let errors = errors([far, far, far, jumped, jumped, jumped]);
            assert_eq!(errors[2..], [exact, None, None, exact]);
        }
    }

    /// 24 MHz is common on Arm. One tick is then 42 ns, and no anchor falls exactly on one.
    #[test]
    fn a_coarse_counter_is_trusted_and_good_to_two_ticks() {
        let cycles_at = |elapsed_ns: u64| elapsed_ns * 24 / 1_000;
        let mut anchor = Anchor::NONE;
        for round in 1..100 {
            let elapsed = round * (LIFE_NS + 17);
            let ns = START_NS + elapsed;
            anchor = anchor.renewed(ns - 20, cycles_at(elapsed), ns + 20);
            if round >= 3 {
                let later = anchor.time_at(cycles_at(elapsed + 900_000)).unwrap();
                assert!(later.abs_diff(ns + 900_000) <= 84, "round {round}");
            }
        }
    }

    #[test]
    fn an_interrupted_reading_is_not_an_anchor() {
        let anchor = Anchor::NONE.renewed(START_NS, 1 << 40, START_NS + 10_000);
        assert_eq!(anchor.ns, 0);
        assert!(
            !anchor.is_due(START_NS + 20_000),
            "a slow system clock is not read thrice for each time"
        );
    }
}
