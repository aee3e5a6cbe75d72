//! Allows for a machine whose speed wanders, so that all kernels are slower in one run than in another.
//!
//! Such a machine shows in how much single runs of the same work differ. A change that all kernels
//! share is put down to it, up to that much.

use super::change::Change;
use super::rows::Row;
use super::spread::of_changes;

/// The kernels from whose changes the shared one is taken.
const LARGEST_ROWS: usize = 32;

pub(super) fn allow_for_drift(rows: &mut [Row], overall: [&mut Change; 2]) {
    let jitters = rows
        .iter()
        .filter_map(|it| Some((it.jitter_pct?, it.change.base_us)));
    let jitter_pct = of_changes(jitters.collect()).map_or(0.0, |it| it.change_pct);
    for change in overall {
        change.noise_pct = change.noise_pct.max(jitter_pct);
    }

    let changes = rows.iter().enumerate();
    let changes =
        changes.filter_map(|(at, it)| Some((at, it.change.change_pct?, it.change.base_us)));
    let mut largest = Vec::from_iter(changes);
    largest.sort_by(|a, b| b.2.total_cmp(&a.2));
    largest.truncate(LARGEST_ROWS);
    for (at, row) in rows
        .iter_mut()
        .enumerate()
        .filter(|it| it.1.change.change_pct.is_some())
    {
        let others = largest.iter().filter(|other| other.0 != at);
        let shared = of_changes(others.map(|&(_, pct, time_us)| (pct, time_us)).collect());
        let drift_pct = shared
            .map_or(0.0, |it| it.change_pct)
            .min(jitter_pct)
            .max(-jitter_pct);
        row.change.noise_pct = (row.change.noise_pct + drift_pct).max(0.0);
    }
}
