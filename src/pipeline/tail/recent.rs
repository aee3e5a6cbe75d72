//! Remembers the latest decisions, for spans that come after them.

use foldhash::HashSet;

/// It remembers at least so many traces, and at most twice that. Each set then takes 288 KiB.
pub(super) const GENERATION: usize = 25_000;

#[derive(Debug, Default)]
pub(super) struct Recent {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Recent {
    pub fn insert(&mut self, key: u64) {
        if self.newer.len() >= GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key);
    }

    pub fn contains(&self, key: u64) -> bool {
        self.newer.contains(&key) || self.older.contains(&key)
    }

    /// As [`contains`](Self::contains), and a key that it finds is remembered for longer.
    pub fn renew(&mut self, key: u64) -> bool {
        let is_known = self.contains(key);
        if is_known {
            self.insert(key);
        }
        is_known
    }
}
