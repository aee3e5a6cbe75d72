//! How much slower some runs are than others, and how much of that may be chance.
//!
//! Each run's times are cut into blocks, and each block is compared with the one in the same place on
//! the other side. The change is the median of these ratios, so a start-up or a stall does not move it.
//! The noise is how far below that median the lowest fifth of them lies.
//!
//! A median also misses a slowdown that is only in some blocks. If that keeps coming back, or lasts to the
//! end, it is no stall, and the change is that of the mean.

use crate::analysis::units::{median, percent, sum};

const BLOCKS: usize = 32;
/// A block is slow if it has grown by this much, and by far more than the baseline's blocks differ.
const SLOW_BLOCK_PCT: f64 = 20.0;
/// This many separate stretches of slow blocks are a pattern.
const RECURRING: usize = 4;
/// The least noise of such a pattern, and of one slow stretch at the end, which a machine makes more easily.
const RECURRING_NOISE_PCT: f64 = 5.0;
const LASTING_NOISE_PCT: f64 = 15.0;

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
    let (usual_base, usual_new) = (median_run(&base, count)?, median_run(&new, count)?);
    let mut estimate = of_blocks(&usual_base, &usual_new)?;
    if let Some(partial) = of_slow_blocks(&usual_base, &usual_new)
        && partial.change_pct - partial.noise_pct > estimate.change_pct - estimate.noise_pct
    {
        estimate = partial;
    }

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
    let base = median_run(base, count)?;
    let estimate = of_blocks(&base, &median_run(new, count)?)?;
    let relative_pct = estimate.noise_pct / (1.0 + estimate.change_pct.max(0.0) / 100.0);
    // If the baseline's runs are all alike, the differences are the new side's own doing.
    Some(relative_pct.min(2.0 * unevenness_pct(&base)))
}

/// How far the times lie from their median, on average.
fn unevenness_pct(times: &[f64]) -> f64 {
    let middle = median(times.iter().copied());
    let distances = times.iter().map(|time| (time - middle).abs());
    percent(sum(distances), sum(times.iter().copied()))
}

/// The change of the mean, if slow blocks keep coming or last to the end.
fn of_slow_blocks(base: &[f64], new: &[f64]) -> Option<Estimate> {
    let uneven_pct = unevenness_pct(base);
    let limit_pct = SLOW_BLOCK_PCT + 3.0 * uneven_pct;
    let blocks = Vec::from_iter(base.iter().zip(new).map(|(base, new)| {
        let added_us = new - base;
        (percent(added_us, *base) > limit_pct, added_us)
    }));
    let added_us = |blocks: &[(bool, f64)]| sum(blocks.iter().map(|block| block.1));
    let stretches = blocks.chunk_by(|a, b| a.0 == b.0);
    let slow = Vec::from_iter(stretches.filter(|stretch| stretch[0].0));
    let is_lasting = blocks.last()?.0 && slow.last()?.len() >= (blocks.len() / 4).max(RECURRING);
    let (stall_us, least_noise_pct) = if slow.len() >= RECURRING {
        // The worst may still be a start-up or a stall.
        let worst_us = slow.iter().map(|it| added_us(it)).fold(0.0, f64::max);
        (worst_us, RECURRING_NOISE_PCT)
    } else if is_lasting {
        (0.0, LASTING_NOISE_PCT)
    } else {
        return None;
    };
    let base_us = sum(base.iter().copied());
    let faster_pct = percent(sum(blocks.iter().map(|it| (-it.1).max(0.0))), base_us);
    Some(Estimate {
        change_pct: percent(added_us(&blocks) - stall_us, base_us),
        noise_pct: least_noise_pct.max(2.0 * uneven_pct.max(faster_pct)),
    })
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
