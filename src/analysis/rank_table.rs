//! The figures of a job's ranks and collectives, which `ranks` works out.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CollectiveRun {
    /// From the start of the run.
    pub start_ns: i64,
    pub duration_ns: i64,
    pub bytes: Option<u64>,
}

/// The runs of each collective on a device, in order, by its name and what stands for its ranks.
pub(super) type CollectiveRuns = BTreeMap<(String, u64), Vec<CollectiveRun>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ranks {
    pub rows: Vec<Rank>,
    pub straggler: Option<Straggler>,
    /// The longest wait that stands far above the others of its collective.
    pub late_once: Option<LateOnce>,
    pub collectives: Vec<Collective>,
    /// The rank that the rest of the report is about, if the ranks come from several files.
    pub shown: Option<u64>,
}

impl Ranks {
    /// The rank that waits longest for the straggler.
    pub fn longest_waiting(&self) -> Option<u64> {
        let peers = &self.straggler.as_ref()?.peers;
        let wait_us = |row: &Rank| row.collective_wait_us.unwrap_or(0.0);
        let rows = self.rows.iter().filter(|row| peers.contains(&row.rank));
        Some(rows.min_by(|a, b| wait_us(b).total_cmp(&wait_us(a)))?.rank)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Rank {
    pub rank: u64,
    pub device: String,
    pub total_us: f64,
    /// These two are `None` for a rank that has no GPU work.
    pub compute_us: Option<f64>,
    pub idle_us: Option<f64>,
    pub collective_us: f64,
    /// The part of its collectives in which it waited for another rank, less `left_out_ns`. `None` if
    /// the largest of them could not be paired with those of the other ranks.
    pub collective_wait_us: Option<f64>,
    /// When it waited for a rank that started late, or was late only once. From the start of its run.
    #[serde(skip)]
    pub left_out_ns: Vec<Range<i64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Straggler {
    pub rank: u64,
    /// The kernel, copy or host work in which it loses the most, if any accounts for much.
    pub cause: Option<String>,
    pub cause_is_on_host: bool,
    /// How much longer that takes than on the median rank.
    pub excess_us: f64,
    /// How much longer the median of the other ranks waits.
    pub others_wait_us: f64,
    /// The other ranks that wait hardly more than it does.
    pub as_late: Vec<u64>,
    /// The ranks that share a collective with it, and to which it is compared.
    pub peers: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct LateOnce {
    pub rank: u64,
    pub collective: String,
    /// Counted from 1.
    pub run: usize,
    pub wait_us: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Collective {
    pub name: String,
    pub count: u64,
    pub transfer_us: f64,
    /// Summed over the runs, for the mean rank.
    pub wait_us: f64,
    pub bytes: Option<u64>,
    /// The bytes over the transfer time.
    pub bytes_per_second: Option<f64>,
}
