//! Turns counters into totals and rates. Pure: the time is passed in.

use std::time::{Duration, Instant};

/// The moment of a sample.
#[derive(Clone, Copy)]
pub(super) struct Tick {
    pub now: Instant,
    /// Sampling was off until now, so nothing may be averaged since the last tick.
    pub after_gap: bool,
    /// The sampler is paused or stopped, so the energy since the last tick is not counted.
    pub resting: bool,
}

/// A hardware counter, made to rise for ever.
#[derive(Default)]
pub(super) struct Counter {
    /// The value at which it starts again from zero, where the driver gives one.
    range: Option<u64>,
    last: Option<u64>,
    total: u64,
}

impl Counter {
    pub fn wrapping_at(range: Option<u64>) -> Self {
        Self {
            range,
            ..Self::default()
        }
    }

    pub fn total(&mut self, raw: u64) -> u64 {
        let last = self.last.replace(raw).unwrap_or(0);
        let step = match (raw.checked_sub(last), self.range) {
            (Some(step), _) => step,
            (None, Some(range)) => range.saturating_sub(last).saturating_add(raw),
            // The driver reset it. What was used since the last reading is not known.
            (None, None) => 0,
        };
        self.total = self.total.saturating_add(step);
        self.total
    }
}

/// How fast a total rises, per second.
#[derive(Default)]
pub(super) struct Rate {
    patience: Duration,
    shortest: Duration,
    base: Option<(Instant, f64)>,
    rate: Option<f64>,
}

impl Rate {
    /// For energy, which a device may publish less often than it is read: a total that stands
    /// still for a moment is not a power of zero.
    pub fn of_energy() -> Self {
        Self {
            patience: Duration::from_secs(1),
            ..Self::default()
        }
    }

    /// For a total that rises in coarse steps, one of which would make a short time look steep.
    pub fn over_at_least(self, shortest: Duration) -> Self {
        Self { shortest, ..self }
    }

    pub fn per_second(&mut self, total: f64, tick: Tick) -> Option<f64> {
        match self
            .base
            .filter(|&(_, base)| !tick.after_gap && total >= base)
        {
            Some((since, base)) => {
                let elapsed = tick.now.saturating_duration_since(since);
                if elapsed <= self.shortest || (total == base && elapsed < self.patience) {
                    return self.rate;
                }
                self.rate = Some((total - base) / elapsed.as_secs_f64());
            }
            None => self.rate = None,
        }
        self.base = Some((tick.now, total));
        self.rate
    }
}

/// The energy used while sampling: from the device's counter, or else the area under its power.
#[derive(Default)]
pub(super) struct EnergyUsed {
    last: Option<(Instant, Option<f64>, Option<f64>)>,
    joules: f64,
}

impl EnergyUsed {
    pub fn add(&mut self, counter_j: Option<f64>, power_w: Option<f64>, tick: Tick) -> Option<f64> {
        let last = self.last.filter(|_| !tick.after_gap && !tick.resting);
        // A counter goes on counting while it cannot be read, so its last value still holds.
        let held_j = last.and_then(|last| last.1).filter(|_| power_w.is_none());
        self.last = Some((tick.now, counter_j.or(held_j), power_w));
        if let Some((since, last_j, last_w)) = last {
            let seconds = tick.now.saturating_duration_since(since).as_secs_f64();
            let counted = counter_j.zip(last_j).map(|(now, then)| now - then);
            let integrated = power_w
                .zip(last_w)
                .map(|(now, then)| now.midpoint(then) * seconds);
            self.joules += counted.or(integrated).unwrap_or(0.0).max(0.0);
        }
        counter_j.or(power_w).map(|_| self.joules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(u64, bool) -> Tick {
        let start = Instant::now();
        move |ms, after_gap| Tick {
            now: start + Duration::from_millis(ms),
            after_gap,
            resting: false,
        }
    }

    #[test]
    fn a_counter_rises_through_a_wrap_and_stands_still_at_a_reset() {
        let mut wrapping = Counter::wrapping_at(Some(1000));
        assert_eq!(
            [900, 990, 40].map(|raw| wrapping.total(raw)),
            [900, 990, 1040]
        );
        let mut reset = Counter::default();
        assert_eq!([900, 10, 30].map(|raw| reset.total(raw)), [900, 900, 920]);
    }

    #[test]
    fn power_spans_the_ticks_at_which_the_energy_counter_had_not_moved() {
        let (at, mut rate) = (clock(), Rate::of_energy());
        let watts = [(0, 5.0), (250, 5.0), (500, 55.0), (750, 55.0), (1500, 55.0)]
            .map(|(ms, joules)| rate.per_second(joules, at(ms, false)));
        assert_eq!(watts, [None, None, Some(100.0), Some(100.0), Some(0.0)]);
        assert_eq!(rate.per_second(900.0, at(9000, true)), None);
    }

    #[test]
    fn energy_is_the_area_under_the_power_and_leaves_out_pauses() {
        let (at, mut used) = (clock(), EnergyUsed::default());
        assert_eq!(used.add(None, None, at(0, true)), None);
        assert_eq!(used.add(None, Some(100.0), at(0, false)), Some(0.0));
        assert_eq!(used.add(None, Some(200.0), at(2000, false)), Some(300.0));
        assert_eq!(
            used.add(Some(7000.0), Some(200.0), at(60_000, true)),
            Some(300.0)
        );
        assert_eq!(
            used.add(Some(7010.0), Some(200.0), at(61_000, false)),
            Some(310.0)
        );
    }
}
