//! How much slower some runs are than others, and how much of that may be chance.
//!
//! Each run's times are cut into blocks, and each block is compared with the one in the same place on
//! the other side. The change is the median of these ratios, so a start-up or a stall does not move it.
//! The noise is how far below that median the lowest fifth of them lies.

use crate::analysis::units::sum;

const BLOCKS: usize = 32;

/// The times that something took in one run, in order.
pub(super) type Series = Vec<f64>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Estimate {
    pub change_pct: f64,
    pub noise_pct: f64,
}

impl Estimate {
    pub fn exact(change_pct: f64) -> Self {
        Self {
            change_pct,
            noise_pct: 0.0,
        }
    }

    /// Whether the change is over the threshold, and would be over half of it without its noise.
    pub fn exceeds(self, threshold_pct: f64) -> bool {
        // Exactly at the threshold passes, however the division rounds.
        self.change_pct > threshold_pct + 1e-9
            && self.change_pct - self.noise_pct > threshold_pct / 2.0
    }
}

/// `None` if the baseline took no time, or if the other side has no run. With several runs on a side,
/// each block has their median, and the noise is at least what their own differences suggest.
pub(super) fn estimate(base: &[Series], new: &[Series]) -> Option<Estimate> {
    let [base, new] =
        [base, new].map(|runs| Vec::from_iter(runs.iter().filter(|it| !it.is_empty())));
    let count = base
        .iter()
        .chain(&new)
        .map(|it| it.len())
        .fold(BLOCKS, usize::min);
    let [base, new] = [base, new].map(|runs| {
        Vec::from_iter(
            runs.iter()
                .map(|it| Series::from_iter(block_means(it, count))),
        )
    });
    let mut estimate = of_blocks(&median_run(&base, count)?, &median_run(&new, count)?)?;

    let pairs = base
        .iter()
        .flat_map(|base| new.iter().map(move |new| (base, new)));
    let changes = pairs.filter_map(|(base, new)| Some((of_blocks(base, new)?.change_pct, 1.0)));
    let between_pct = of_changes(changes.collect()).map_or(0.0, |it| it.noise_pct);
    let runs = base.len().min(new.len());
    estimate.noise_pct = estimate.noise_pct.max(between_pct / (runs as f64).sqrt());
    Some(estimate)
}

/// How much single runs of the same work differ, if both sides have the same runs.
pub(super) fn jitter_pct(base: &[Series], new: &[Series]) -> Option<f64> {
    let count = base.first()?.len();
    if base.iter().chain(new).any(|run| run.len() != count) {
        return None;
    }
    Some(of_blocks(&median_run(base, count)?, &median_run(new, count)?)?.noise_pct)
}

fn median_run(runs: &[Series], count: usize) -> Option<Series> {
    let last = runs.len().checked_sub(1)?;
    let median = |at: usize| {
        let mut times = Vec::from_iter(runs.iter().map(|run| run[at]));
        times.sort_by(f64::total_cmp);
        f64::midpoint(times[last / 2], times[last.div_ceil(2)])
    };
    Some((0..count).map(median).collect())
}

fn of_blocks(base: &[f64], new: &[f64]) -> Option<Estimate> {
    let pairs = base.iter().zip(new).filter(|(base_us, _)| **base_us > 0.0);
    // A block that a stall has stretched on one side gains no weight by it.
    let changes = pairs.map(|(base, new)| ((new - base) / base * 100.0, base.min(*new)));
    of_changes(changes.collect())
}

/// Takes changes in percent, each with its weight.
pub(super) fn of_changes(mut changes: Vec<(f64, f64)>) -> Option<Estimate> {
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let quantile = |share: f64| {
        let mut left = sum(changes.iter().map(|(_, weight)| *weight)) * share;
        let reached = changes.iter().find(|(_, weight)| {
            left -= weight;
            left <= 0.0
        });
        reached.map(|(pct, _)| *pct)
    };
    let change_pct = quantile(0.5)?;
    Some(Estimate {
        change_pct,
        noise_pct: change_pct - quantile(0.2)?,
    })
}

/// `count` is at most the length of `series`.
pub(super) fn block_means(series: &[f64], count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |at| {
        let block = &series[at * series.len() / count..(at + 1) * series.len() / count];
        sum(block.iter().copied()) / block.len() as f64
    })
}
