//! How much slower some runs are than others, and how much of that may be chance.
//!
//! Each run's times are cut into a few blocks, and each block is compared with the one in the same
//! place of every run on the other side. The change is the median of these ratios, so a start-up or a
//! stall does not move it. The noise is how far below that median the lowest fifth of them lies.

use crate::analysis::samples::PARTS;
use crate::analysis::units::sum;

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

/// `None` if no run of the baseline took any time, or if the other side has no run.
pub(super) fn estimate(base: &[Series], new: &[Series]) -> Option<Estimate> {
    let mut ratios = Vec::new();
    for (base, new) in base
        .iter()
        .flat_map(|base| new.iter().map(move |new| (base, new)))
    {
        let count = PARTS.min(base.len()).min(new.len());
        for (base_us, new_us) in block_means(base, count).zip(block_means(new, count)) {
            if base_us > 0.0 {
                ratios.push(Ratio {
                    pct: (new_us - base_us) / base_us * 100.0,
                    // A block that a stall has stretched on one side gains no weight by it.
                    weight: base_us.min(new_us),
                });
            }
        }
    }
    ratios.sort_by(|a, b| a.pct.total_cmp(&b.pct));
    let change_pct = quantile(&ratios, 0.5)?;
    Some(Estimate {
        change_pct,
        noise_pct: change_pct - quantile(&ratios, 0.2)?,
    })
}

struct Ratio {
    pct: f64,
    weight: f64,
}

fn quantile(sorted: &[Ratio], share: f64) -> Option<f64> {
    let mut left = sum(sorted.iter().map(|it| it.weight)) * share;
    let reached = sorted.iter().find(|ratio| {
        left -= ratio.weight;
        left <= 0.0
    });
    reached.map(|ratio| ratio.pct)
}

/// `count` is at most the length of `series`.
pub(super) fn block_means(series: &[f64], count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |at| {
        let block = &series[at * series.len() / count..(at + 1) * series.len() / count];
        sum(block.iter().copied()) / block.len() as f64
    })
}
