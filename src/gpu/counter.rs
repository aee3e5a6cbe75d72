//! A device's timestamp counter: the driver's readings of it, and how it wraps.

/// The driver's reading of the counter, as from `vkGetCalibratedTimestampsEXT`, between two
/// readings of the host's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockReading {
    pub ticks: u64,
    pub period_ns: f64,
    pub before_ns: u64,
    pub after_ns: u64,
}

impl ClockReading {
    /// A reading that took longer was interrupted, and another is worth taking.
    const TIGHT_NS: u64 = 20_000;

    pub(super) fn is_tight(&self) -> bool {
        self.after_ns.saturating_sub(self.before_ns) <= Self::TIGHT_NS
    }
}

/// The length of a tick, in fixed point: an `f64` cannot hold a large tick count exactly.
#[derive(Clone, Copy, Debug)]
pub(super) struct Period(u64);

impl Period {
    const FRACTION_BITS: u32 = 32;

    pub fn new(period_ns: f64) -> Option<Self> {
        let fixed = (period_ns * (1u64 << Self::FRACTION_BITS) as f64) as u64;
        (fixed != 0).then_some(Self(fixed))
    }

    pub fn ns(self, ticks: u64) -> i128 {
        ((u128::from(ticks) * u128::from(self.0)) >> Self::FRACTION_BITS) as i128
    }

    fn ticks(self, ns: i128) -> i128 {
        (ns << Self::FRACTION_BITS) / i128::from(self.0)
    }
}

/// Extends a narrow counter to 64 bits. The host's clock tells how often it has wrapped.
#[derive(Debug)]
pub(super) struct Counter {
    mask: u64,
    /// Extended ticks, and about when the counter showed them.
    latest: Option<(u64, u64)>,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            mask: u64::MAX,
            latest: None,
        }
    }
}

impl Counter {
    /// The narrowest width that it is given holds. Zero, a queue without timestamps, is ignored.
    pub fn narrow(&mut self, valid_bits: u32) {
        if (1..63).contains(&valid_bits) {
            self.mask = self.mask.min((1 << valid_bits) - 1);
        }
    }

    pub fn valid_part(&self, ticks: u64) -> u64 {
        ticks & self.mask
    }

    /// The extended value of `ticks` that is nearest to what the counter showed at `host_ns`.
    pub fn extend(&mut self, ticks: u64, host_ns: u64, period: Period) -> u64 {
        if self.mask == u64::MAX {
            return ticks;
        }
        // The first value starts one lap up, to leave room for work from before it.
        let first = (self.valid_part(ticks) + self.mask + 1, host_ns);
        let (known, known_ns) = *self.latest.get_or_insert(first);
        let elapsed = period.ticks(i128::from(host_ns) - i128::from(known_ns));
        let earliest = (known.wrapping_add(elapsed as u64)).saturating_sub(self.mask / 2);
        earliest.wrapping_add(ticks.wrapping_sub(earliest) & self.mask)
    }

    /// The extended value of `end`, which followed the extended `start` by less than a lap.
    pub fn extend_after(&self, start: u64, end: u64) -> u64 {
        start.wrapping_add(end.wrapping_sub(start) & self.mask)
    }

    /// Notes a pair that has proved true, so that drift never adds up to half a lap.
    pub fn confirm(&mut self, extended: u64, host_ns: u64) {
        if self.mask != u64::MAX {
            self.latest = Some((extended, host_ns));
        }
    }
}
