//! What an engine remembers about each label: its name, its history and how often it runs.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use super::ScopeKind;
use super::outlier::History;
use super::stats::{Row, Table};
use crate::record::KernelName;

/// Past this many labels, the half that ran longest ago is forgotten, and those that ran only once go
/// first. So labels that hold a request's id cannot keep a new kernel from having a history.
const MAX_LABELS: usize = 2_048;
const RECENT_HALF_LIFE_NS: u64 = 10_000_000_000;

#[derive(Debug)]
pub(super) struct Label {
    /// A hash of the kind and the whole label.
    pub key: u64,
    pub name: Arc<KernelName>,
    pub row: Row,
    pub history: History,
    /// About how often it ran in the last twenty seconds.
    pub recent_runs: u32,
    has_run_again: bool,
    last_run_ns: u64,
}

#[derive(Debug, Default)]
pub(super) struct Labels {
    pub known: Vec<Label>,
    pub table: Table,
    /// By the label's key.
    indices: HashMap<u64, usize>,
    aged_at_ns: u64,
}

impl Labels {
    /// Counts a run, and returns the index of its label. That holds until the next [`age`](Self::age).
    #[inline(always)]
    pub fn note_run(&mut self, kind: ScopeKind, label: &str, now_ns: u64) -> usize {
        let key = foldhash::quality::FixedState::default().hash_one((kind, label));
        let index = *self.indices.entry(key).or_insert_with(|| {
            let name = Arc::new(KernelName::new(label));
            self.known.push(Label {
                key,
                row: self.table.row_for(kind, &name),
                name,
                history: History::default(),
                recent_runs: 0,
                has_run_again: false,
                last_run_ns: now_ns,
            });
            self.known.len() - 1
        });
        let known = &mut self.known[index];
        known.has_run_again = !known.history.is_empty();
        known.recent_runs = known.recent_runs.saturating_add(1);
        known.last_run_ns = now_ns;
        index
    }

    /// Lets time pass, and makes room for new labels.
    pub fn age(&mut self, now_ns: u64) {
        let half_lives = now_ns.saturating_sub(self.aged_at_ns) / RECENT_HALF_LIFE_NS;
        if half_lives != 0 {
            self.aged_at_ns = now_ns;
            for label in &mut self.known {
                label.recent_runs >>= half_lives.min(31);
            }
        }
        if self.known.len() > MAX_LABELS {
            self.forget_half();
        }
    }

    #[cold]
    fn forget_half(&mut self) {
        let known = &mut self.known;
        known.sort_unstable_by_key(|label| {
            std::cmp::Reverse((label.has_run_again, label.last_run_ns))
        });
        known.truncate(MAX_LABELS / 2);
        known.shrink_to(2 * MAX_LABELS);
        let indices = known.iter().enumerate();
        self.indices = indices.map(|(index, label)| (label.key, index)).collect();
    }
}
