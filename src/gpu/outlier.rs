//! Whether a run is far above its kernel's own history.
//!
//! A ratio to the median alone would flag every noisy kernel, and a percentile alone would flag a
//! steady one for its jitter. An outlier has to pass both.

/// How many of the latest runs count, so that a lasting change soon becomes the usual.
const WINDOW: usize = 256;
/// With fewer runs than this, nothing is an outlier.
const MIN_RUNS: usize = 8;
/// Once the window is this long, the limit is found again only after as many runs, or an outlier.
const REFRESH_RUNS: usize = 32;
/// For this many runs after a severe outlier, a noisy kernel has to do worse to have another.
const STRICT_RUNS: usize = 100;
/// A severe outlier takes this many times the median.
const SEVERE: f32 = 8.0;

#[derive(Clone, Copy, Debug)]
struct Limit {
    /// A longer run is an outlier.
    longest_ns: f32,
    median_ns: f32,
}

/// The latest durations of one label.
#[derive(Debug, Default)]
pub(super) struct History {
    /// Nanoseconds, in a ring.
    latest: Vec<f32>,
    runs: usize,
    limit: Option<Limit>,
    strict_runs_left: usize,
    /// The limit has to be found again before it is used.
    is_limit_stale: bool,
    /// Of all runs so far. No limit is under five times this, so most runs need none.
    shortest_ns: Option<f32>,
}

impl History {
    /// Adds a run, and returns whether it is an outlier among those before it.
    pub fn record(&mut self, duration_ns: u64) -> bool {
        let duration_ns = duration_ns as f32;
        let shortest_ns = self.shortest_ns.unwrap_or(duration_ns).min(duration_ns);
        self.shortest_ns = Some(shortest_ns);
        let is_long = duration_ns > 5.0 * shortest_ns;
        if is_long && std::mem::take(&mut self.is_limit_stale) {
            self.limit = limit(&self.latest, self.strict_runs_left != 0);
        }
        let passed = (self.limit).filter(|limit| is_long && duration_ns > limit.longest_ns);
        let is_outlier = passed.is_some();
        self.strict_runs_left = match passed {
            Some(limit) if duration_ns > SEVERE * limit.median_ns => STRICT_RUNS,
            _ => self.strict_runs_left.saturating_sub(1),
        };
        match self.latest.get_mut(self.runs % WINDOW) {
            Some(oldest) => *oldest = duration_ns,
            None => self.latest.push(duration_ns),
        }
        self.runs = self.runs.wrapping_add(1);
        if is_outlier || self.runs < REFRESH_RUNS || self.runs.is_multiple_of(REFRESH_RUNS) {
            self.is_limit_stale = true;
        }
        is_outlier
    }
}

/// An outlier takes five times the median, and three times as long as all runs but one. Or it takes
/// eight times the median, and a quarter more than all but a few runs: two of a short history, and
/// four of a full window.
///
/// The runs that are passed over allow for a slow first launch and for earlier outliers. Whatever
/// the distribution, a run is among the five longest of 257 less than 2% of the time.
///
/// A short history has too few runs for that bound. So while `is_strict`, the second way is closed to
/// a kernel that has more than those few runs above twice its median.
fn limit(latest: &[f32], is_strict: bool) -> Option<Limit> {
    if latest.len() < MIN_RUNS {
        return None;
    }
    let mut window = [0.0; WINDOW];
    let window = &mut window[..latest.len()];
    window.copy_from_slice(latest);
    let longest_first = |a: &f32, b: &f32| b.total_cmp(a);
    let (longer, &mut median, _) = window.select_nth_unstable_by(latest.len() / 2, longest_first);
    let passed_over = (latest.len() / 64).max(2);
    let (longest, &mut high, _) = longer.select_nth_unstable_by(passed_over, longest_first);
    let (_, &mut second, _) = longest.select_nth_unstable_by(1, longest_first);
    let when_steady = (5.0 * median).max(3.0 * second);
    let when_noisy = match is_strict && high > 2.0 * median {
        true => f32::INFINITY,
        false => (SEVERE * median).max(1.25 * high),
    };
    Some(Limit {
        longest_ns: when_steady.min(when_noisy),
        median_ns: median,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: f64 = 1e6;

    fn normal(rng: &mut fastrand::Rng) -> f64 {
        (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
    }

    type Draw = fn(&mut fastrand::Rng) -> f64;

    /// Each has a median of about 1.
    const STEADY: [(&str, Draw); 4] = [
        ("constant", |_| 1.0),
        ("jitter of 5%", |rng| 0.95 + rng.f64() / 10.0),
        ("log-normal, 0.5", |rng| (0.5 * normal(rng)).exp()),
        ("preempted in one run of ten", |rng| match rng.u8(..10) {
            0 => 2.0 + 4.0 * rng.f64(),
            _ => 1.0,
        }),
    ];
    const WILD: [(&str, Draw); 3] = [
        ("log-normal, 1.5", |rng| (1.5 * normal(rng)).exp()),
        ("Pareto, 1", |rng| 0.5 / (1.0 - rng.f64())),
        (
            "two shapes",
            |rng| if rng.u8(..5) == 0 { 20.0 } else { 1.0 },
        ),
    ];

    fn flagged(history: &mut History, runs: usize, seed: u64, draw: Draw) -> usize {
        let mut rng = fastrand::Rng::with_seed(seed);
        let flags = (0..runs).map(|_| history.record((draw(&mut rng) * MS) as u64));
        flags.filter(|&is_outlier| is_outlier).count()
    }

    #[test]
    fn under_two_percent_of_runs_are_outliers_however_noisy_the_kernel() {
        for (name, draw) in STEADY.into_iter().chain(WILD) {
            let count = flagged(&mut History::default(), 10_000, 1, draw);
            assert!(count < 200, "{name}: {count}");
        }
    }

    /// The first long runs of a wild kernel cannot be told from those of a steady one.
    #[test]
    fn in_the_first_hundred_runs_a_steady_kernel_has_under_one_outlier_and_a_wild_one_under_three()
    {
        for (kernels, most) in [(&STEADY[..], 30), (&WILD[..], 90)] {
            for &(name, draw) in kernels {
                let young = (0..30).map(|seed| flagged(&mut History::default(), 100, seed, draw));
                let count: usize = young.sum();
                assert!(count < most, "{name}: {count} in 30 histories");
            }
        }
    }

    #[test]
    fn a_run_that_takes_ten_times_as_long_is_one_even_after_a_slow_first_launch() {
        for (name, draw) in STEADY {
            for runs in [20, 100, 1_000] {
                let mut history = History::default();
                history.record((500.0 * MS) as u64);
                flagged(&mut history, runs, 2, draw);
                assert!(history.record((10.0 * MS) as u64), "{name} after {runs}");
            }
        }
    }

    #[test]
    fn one_such_run_in_a_hundred_is_found_every_time() {
        let mut history = History::default();
        for seed in 0..50 {
            flagged(&mut history, 99, seed, STEADY[1].1);
            assert!(history.record((10.0 * MS) as u64), "round {seed}");
        }
    }

    #[test]
    fn a_lasting_change_is_flagged_a_few_times_and_becomes_the_usual() {
        let mut history = History::default();
        flagged(&mut history, 1_000, 0, |_| 1.0);
        assert_eq!(flagged(&mut history, 1_000, 0, |_| 10.0), 5);
        assert_eq!(flagged(&mut history, 300, 0, |_| 0.1), 0);
        assert!(history.record(MS as u64));
    }
}
