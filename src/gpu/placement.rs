//! Turns raw device ticks into host times, and refuses the ticks that cannot be true.

use std::ops::RangeInclusive;

use super::calibration::{Bound, Calibration, Fit};
use super::counter::{ClockReading, Counter, Period};
use super::scope::{Fault, Interval, Scope, TimedBy, Timing, Window};

/// A reading this far outside what the calibration allows is garbage, not calibration error.
const OUTLIER_NS: u64 = 1_000_000;
/// A common factor of the ticks above this is a coincidence: no real timer is so coarse.
const MAX_RESOLUTION_NS: u64 = 1_000_000;
/// With an uncertainty above this, a submit says more about when work began than the fit does.
const LOOSE_NS: u64 = 250_000;
/// About how long after its submit an idle device begins work.
const LAUNCH_NS: u64 = 50_000;
/// When this many batches in a row contradict the driver's readings, the readings are wrong.
const MAX_DISPUTES: u32 = 8;
/// When this many batches in a row then agree with the latest reading, readings are used again.
const AGREEMENTS_FOR_TRUST: u32 = 8;

/// What some reusable timestamp storage has held. A query that was never written gives that back.
#[derive(Debug, Default)]
pub(crate) struct Storage {
    held: Option<RangeInclusive<u64>>,
    spoiled: bool,
}

impl Storage {
    /// Whether stale and fresh ticks in it can still be told apart. If not, use new storage.
    #[cfg(feature = "wgpu-30")]
    pub fn is_reusable(&self) -> bool {
        !self.spoiled
    }

    fn is_stale(&mut self, start: u64, end: u64) -> bool {
        let Some(held) = &self.held else { return false };
        // Ticks that go back are stale, or the counter has restarted and will cross `held` again.
        self.spoiled |= end <= *held.end();
        // A coarse counter may not have moved between the last end and this start.
        held.contains(&start) && (start < *held.end() || held.contains(&end))
    }

    fn hold(&mut self, (start, end): (u64, u64)) {
        let held = self.held.take().unwrap_or(start..=end);
        self.held = Some(start.min(*held.start())..=end.max(*held.end()));
    }
}

/// One scope's ticks, as device nanoseconds.
#[derive(Clone, Copy, Debug)]
struct Reading {
    index: usize,
    ticks: (u64, u64),
    start_ns: i128,
    end_ns: i128,
    window: Window,
}

impl Reading {
    /// The least and greatest shift that put `map(self)` inside its window.
    fn room(&self, map: impl Fn(i128) -> i128) -> (i128, i128) {
        (
            i128::from(self.window.not_before_ns) - map(self.start_ns),
            i128::from(self.window.not_after_ns) - map(self.end_ns),
        )
    }
}

/// Everything known about one device's timestamp counter.
#[derive(Debug, Default)]
pub(crate) struct DeviceClock {
    calibration: Calibration,
    counter: Counter,
    /// The batches in a row that have contradicted the driver's readings.
    disputes: u32,
    /// While readings are not trusted: the latest one, and the batches in a row that agreed with them.
    doubted_reading: Option<Bound>,
    agreements: u32,
    /// The greatest common divisor of all ticks so far: the step in which the counter moves.
    step_ticks: u64,
    resolution_ns: u64,
    /// Where the work that was placed last ended, in device time.
    last_end_ns: Option<i128>,
    readings: Vec<Reading>,
}

impl DeviceClock {
    /// How far the latest spans may be from their true place, once any were placed.
    pub fn uncertainty_ns(&self) -> Option<u64> {
        let fit = self.calibration.fit()?;
        let spread_ns = self.last_end_ns.map_or(0, |end_ns| fit.spread_ns(end_ns));
        Some((fit.uncertainty_ns + self.resolution_ns).saturating_add(spread_ns))
    }

    /// How far spans of work that runs at `host_ns` may be, unless the clock is calibrated again.
    pub fn forecast_ns(&self, host_ns: u64) -> Option<u64> {
        let fit = self.calibration.fit()?;
        Some(fit.forecast_ns(host_ns).saturating_add(self.resolution_ns))
    }

    pub fn set_valid_bits(&mut self, valid_bits: u32) {
        self.counter.narrow(valid_bits);
    }

    /// Takes in a driver's reading, and returns how long after it the next is worth taking.
    pub fn take_reading(&mut self, reading: ClockReading) -> u64 {
        let is_usable =
            reading.before_ns <= reading.after_ns && self.counter.valid_part(reading.ticks) != 0;
        let Some(period) = Period::new(reading.period_ns).filter(|_| is_usable) else {
            return 1_000_000_000;
        };
        let ticks = self
            .counter
            .extend(reading.ticks, reading.before_ns, period);
        let device_ns = period.ns(ticks);
        if self.disputes >= MAX_DISPUTES {
            self.doubted_reading = Some(Bound {
                device_ns,
                host_ns: reading.before_ns,
            });
            return 100_000_000;
        }
        self.counter.confirm(ticks, reading.before_ns);
        // Threads agree on the host's time to within a microsecond.
        let slack_ns = period.ns(1).max(self.resolution_ns.into()) + 1_000;
        let not_before = Bound {
            device_ns: device_ns + slack_ns,
            host_ns: reading.before_ns,
        };
        let not_after = Bound {
            device_ns: device_ns - slack_ns,
            host_ns: reading.after_ns,
        };
        self.calibration.observe_reading(not_before, not_after);
        self.calibration.reading_pause_ns()
    }

    /// Whether the latest batch contradicted the driver's readings, so that a new one is needed.
    pub fn is_disputed(&self) -> bool {
        (1..MAX_DISPUTES).contains(&self.disputes)
    }

    /// Replaces every [`Timing::Ticks`] with [`Timing::Placed`] or [`Timing::Invalid`]. A placed
    /// scope always lies inside its window.
    pub fn place(&mut self, scopes: &mut [Scope], period_ns: f64, storage: &mut Storage) {
        let offered = self.read(scopes, period_ns, storage);
        self.drop_outliers();
        self.restore_trust();
        // The true ticks of a refused scope may yet reach the storage, and pass for the next use's.
        storage.spoiled |= self.readings.len() < offered;
        let Some(fit) = self.calibrate() else { return };
        let fit = self.lean_towards_submit(fit, scopes);
        self.last_end_ns = self.readings.iter().map(|r| r.end_ns).max();

        // The fit honours the tightest bounds up to the clock's resolution. Moving the batch as a
        // whole takes up the rest without changing a duration.
        let rooms = self.readings.iter().map(|r| r.room(|ns| fit.host_ns(ns)));
        let (least, most) = rooms.fold((0, i128::MAX), |a, b| (a.0.max(b.0), a.1.min(b.1)));
        let shift = least.min(most);
        for reading in &self.readings {
            let place = |device_ns| {
                (fit.host_ns(device_ns) + shift)
                    .min(reading.window.not_after_ns.into())
                    .max(reading.window.not_before_ns.into()) as u64
            };
            storage.hold(reading.ticks);
            self.counter
                .confirm(reading.ticks.0, place(reading.start_ns));
            let measured_ns = reading.end_ns - reading.start_ns;
            scopes[reading.index].timing = Timing::Placed(Interval {
                start_ns: place(reading.start_ns),
                end_ns: place(reading.end_ns),
                // The remainder leaves room to add a duration.
                device_start_ns: reading.start_ns.rem_euclid(1 << 62) as u64,
                source: TimedBy::Device,
                below_resolution: measured_ns < 2 * i128::from(self.resolution_ns),
            });
        }
    }

    /// Collects the plausible readings, and returns how many scopes had ticks. All are marked
    /// invalid until they are placed.
    fn read(&mut self, scopes: &mut [Scope], period_ns: f64, storage: &mut Storage) -> usize {
        let period = Period::new(period_ns);
        let mut offered = 0;
        self.readings.clear();
        for (index, scope) in scopes.iter_mut().enumerate() {
            let Timing::Ticks { start, end, window } = scope.timing else {
                continue;
            };
            offered += 1;
            let (raw_start, raw_end) =
                (self.counter.valid_part(start), self.counter.valid_part(end));
            let Some(period) = period.filter(|_| raw_start != 0 && raw_end != 0) else {
                scope.timing = Timing::Invalid(Fault::Zero);
                continue;
            };
            let middle_ns = window.not_before_ns.midpoint(window.not_after_ns);
            let start = self.counter.extend(raw_start, middle_ns, period);
            let end = self.counter.extend_after(start, raw_end);
            let fault = if end < start {
                Fault::Reversed
            } else if storage.is_stale(start, end) {
                Fault::Stale
            } else {
                self.step_ticks = gcd(gcd(self.step_ticks, raw_start), raw_end);
                self.readings.push(Reading {
                    index,
                    ticks: (start, end),
                    start_ns: period.ns(start),
                    end_ns: period.ns(end),
                    window,
                });
                Fault::OutOfBounds
            };
            scope.timing = Timing::Invalid(fault);
        }
        let step_ns = period.map_or(1, |period| period.ns(self.step_ticks));
        self.resolution_ns = step_ns.clamp(1, MAX_RESOLUTION_NS.into()) as u64;
        offered
    }

    /// Leaves only readings that one offset puts inside all their windows.
    fn drop_outliers(&mut self) {
        if let Some(fit) = self.calibration.fit() {
            let expected = |reading: &Reading| {
                let (least, most) = reading.room(|ns| fit.host_ns(ns));
                let slack = i128::from(fit.tolerance_ns(reading.window.not_after_ns) + OUTLIER_NS);
                least <= slack && most >= -slack
            };
            // If none is as expected, it is the counter that has jumped. Where the driver reads
            // the counter, its next reading will show that.
            let trusts_driver = self.calibration.has_readings() && self.disputes < MAX_DISPUTES;
            if self.readings.iter().any(expected) {
                self.readings.retain(expected);
                self.disputes *= u32::from(!trusts_driver);
            } else if trusts_driver && !self.readings.is_empty() {
                self.readings.clear();
                self.disputes += 1;
            }
        }
        // Newest first: should the counter jump within a batch, what follows the jump is kept.
        let resolution_ns = self.resolution_ns;
        let mut shared = (i128::MIN, i128::MAX);
        self.readings.reverse();
        self.readings.retain(|reading| {
            let window = reading.window;
            let drift_ns = window.not_after_ns.saturating_sub(window.not_before_ns) / 1024;
            let slack = i128::from(resolution_ns + drift_ns);
            let (least, most) = reading.room(|ns| ns);
            let narrowed = (shared.0.max(least - slack), shared.1.min(most + slack));
            let fits = narrowed.0 <= narrowed.1;
            if fits {
                shared = narrowed;
            }
            fits
        });
    }

    /// Trusts the driver's readings again once they fit the batches.
    fn restore_trust(&mut self) {
        let Some(doubted) = self.doubted_reading.filter(|_| !self.readings.is_empty()) else {
            return;
        };
        let agrees = |reading: &Reading| {
            let offset_ns = i128::from(doubted.host_ns) - doubted.device_ns;
            let (least, most) = reading.room(|ns| ns + offset_ns);
            let drift_ns = reading.window.not_after_ns.abs_diff(doubted.host_ns) / 1024;
            let slack = i128::from(drift_ns + OUTLIER_NS / 2);
            least <= slack && most >= -slack
        };
        self.agreements = if self.readings.iter().all(agrees) {
            self.agreements + 1
        } else {
            0
        };
        if self.agreements == AGREEMENTS_FOR_TRUST {
            self.doubted_reading = None;
            self.agreements = 0;
            self.disputes = 0;
        }
    }

    /// A completion that is seen late leaves a wide range, whose middle is far too late for work
    /// that found the device idle. Such work is put just after its submit, if the bounds allow it.
    fn lean_towards_submit(&mut self, fit: Fit, scopes: &[Scope]) -> Fit {
        let half_width = i128::from(fit.uncertainty_ns);
        if fit.uncertainty_ns <= LOOSE_NS {
            return fit;
        }
        let Some(first) = self.readings.iter().min_by_key(|r| r.start_ns) else {
            return fit;
        };
        let was_idle =
            (self.last_end_ns).is_none_or(|end_ns| first.start_ns - end_ns >= half_width);
        let mut outwards = std::iter::successors(scopes.get(first.index), |scope| {
            scopes.get(scope.enclosing?)
        })
        .take(scopes.len());
        let submitted_ns = outwards.find_map(|scope| scope.submitted_ns);
        let Some(submitted_ns) = submitted_ns.filter(|_| was_idle) else {
            return fit;
        };
        let shift = fit.host_ns(first.start_ns) - i128::from(submitted_ns + LAUNCH_NS);
        // If the bounds put it well after its submit, it waited behind work that was not timed.
        if shift <= 0 || shift > half_width + i128::from(LOOSE_NS) {
            return fit;
        }
        let fit = fit.earlier_by(shift.min(half_width) as u64);
        self.calibration.replace_fit(fit);
        fit
    }

    fn calibrate(&mut self) -> Option<Fit> {
        let first = self.readings.iter().max_by_key(|r| r.room(|ns| ns).0)?;
        let last = self.readings.iter().min_by_key(|r| r.room(|ns| ns).1)?;
        let resolution_ns = i128::from(self.resolution_ns);
        let not_before = Bound {
            device_ns: first.start_ns + resolution_ns,
            host_ns: first.window.not_before_ns,
        };
        let not_after = Bound {
            device_ns: last.end_ns - resolution_ns,
            host_ns: last.window.not_after_ns,
        };
        Some(self.calibration.observe(not_before, not_after))
    }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    if a == 1 {
        return 1;
    }
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
