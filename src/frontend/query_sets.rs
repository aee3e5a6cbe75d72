//! The limit on timestamp query sets. Metal loses the device at a process's 33rd, so there all
//! front ends share one allowance.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Metal's limit, less eight for the program's own sets and for scopes on a bare profiler.
const METAL_MOST: u32 = 24;
const DEFAULT: u32 = 1_024;

static METAL_SETS: AtomicU32 = AtomicU32::new(0);

/// Counts one front end's query sets. Take from it before making a set, and give back after
/// dropping one.
#[derive(Debug)]
pub(crate) struct SetLimit {
    max: u32,
    live: AtomicU32,
    /// The count that `max` applies to, where that is the whole process's.
    shared: Option<&'static AtomicU32>,
}

impl SetLimit {
    /// `configured` is `Settings::max_query_sets`.
    pub fn new(configured: Option<u32>, is_metal: bool) -> Self {
        Self {
            max: if is_metal {
                configured.unwrap_or(METAL_MOST).min(METAL_MOST)
            } else {
                configured.unwrap_or(DEFAULT)
            },
            live: AtomicU32::new(0),
            shared: is_metal.then_some(&METAL_SETS),
        }
    }

    /// The sets of this front end.
    #[cfg(feature = "wgpu-30")]
    pub fn live(&self) -> u32 {
        self.live.load(Relaxed)
    }

    pub fn try_take(&self, sets: u32) -> bool {
        let add = |live: u32| live.checked_add(sets).filter(|&sum| sum <= self.max);
        let limited = self.shared.unwrap_or(&self.live);
        let taken = limited.fetch_update(Relaxed, Relaxed, add).is_ok();
        if taken && self.shared.is_some() {
            self.live.fetch_add(sets, Relaxed);
        }
        taken
    }

    /// For sets that were made without asking.
    #[cfg(feature = "wgpu-30")]
    pub fn take_anyway(&self, sets: u32) {
        for count in self.counts() {
            count.fetch_add(sets, Relaxed);
        }
    }

    pub fn give_back(&self, sets: u32) {
        for count in self.counts() {
            count.fetch_sub(sets, Relaxed);
        }
    }

    /// Whether sets that were made without asking have taken a shared allowance past its limit.
    #[cfg(feature = "wgpu-30")]
    pub fn is_overdrawn(&self) -> bool {
        (self.shared).is_some_and(|shared| shared.load(Relaxed) > self.max)
    }

    /// Whether an idle set may be kept for later. No front end can free another's, so half of a
    /// shared allowance is left to sets that are in use.
    #[cfg(feature = "wgpu-30")]
    pub fn may_keep_idle(&self) -> bool {
        (self.shared).is_none_or(|shared| shared.load(Relaxed) <= self.max / 2)
    }

    fn counts(&self) -> impl Iterator<Item = &AtomicU32> {
        [&self.live].into_iter().chain(self.shared)
    }
}
