//! The recent past, in bounded memory: the layer's messages as they came, and the requests that ended.
//!
//! Keeping them costs a copy. They become a trace only when one is asked for, in a [replay](super::replay).

use std::collections::VecDeque;
use std::sync::Arc;

use super::requests::Request;

/// It holds about 400,000 kernels that were timed apart, and more of those that were not.
const MAX_BYTES: usize = 32 << 20;
/// What an entry takes beyond its content, with its allocations.
const ENTRY_BYTES: usize = 128;

/// One device's connection.
#[derive(Debug)]
pub(super) struct Source {
    pub id: u128,
    /// The message that it began with, which a replay needs even if the history has lost it.
    pub introduction: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(super) enum Entry {
    /// Whole messages, each after its length.
    Messages(Arc<Source>, Arc<[u8]>),
    Request(Arc<Request>),
}

impl Entry {
    fn size(&self) -> usize {
        ENTRY_BYTES
            + match self {
                Self::Messages(_, bytes) => bytes.len(),
                Self::Request(request) => request.size(),
            }
    }
}

/// Entries are numbered from zero, in the order of their arrival.
#[derive(Debug, Default)]
pub(super) struct History {
    /// Each with the time of its arrival.
    entries: VecDeque<(u64, Entry)>,
    bytes: usize,
    forgotten: u64,
    /// When the latest of those came.
    pub forgotten_until_ns: Option<u64>,
}

impl History {
    pub fn add(&mut self, entry: Entry, now_ns: u64) {
        self.bytes += entry.size();
        self.entries.push_back((now_ns, entry));
        while self.bytes > MAX_BYTES
            && let Some((time_ns, oldest)) = self.entries.pop_front()
        {
            self.bytes -= oldest.size();
            self.forgotten += 1;
            self.forgotten_until_ns = Some(time_ns);
        }
    }

    /// The number of the first entry that came at this time or later.
    pub fn number_at(&self, time_ns: u64) -> u64 {
        self.forgotten + self.entries.partition_point(|entry| entry.0 < time_ns) as u64
    }

    /// The entries from the number `next` on, which it moves past them, and how many of those are forgotten.
    pub fn read(&self, next: &mut u64) -> (Vec<Entry>, u64) {
        let missed = self.forgotten.saturating_sub(*next);
        let first = next.saturating_sub(self.forgotten) as usize;
        *next = self.forgotten + self.entries.len() as u64;
        let entries = self.entries.range(first..).map(|(_, entry)| entry.clone());
        (entries.collect(), missed)
    }
}
