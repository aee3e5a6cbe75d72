//! The recent past, in bounded memory: the layer's messages as they came, and the requests that ended.
//!
//! Keeping them costs a copy. They become a trace only when one is asked for, in a [replay](super::replay).

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::requests::Request;

/// It holds about 400,000 kernels that were timed apart, and more of those that were not.
const MAX_BYTES: usize = 32 << 20;
/// What an entry takes beyond its content, with its allocations.
const ENTRY_BYTES: usize = 128;
/// A replay starts this much earlier than it must, to have a reading of the device's clock.
const LEAD_NS: u64 = 100_000_000;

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

#[derive(Debug)]
struct Arrival {
    entry: Entry,
    time_ns: u64,
    /// When the oldest work was submitted that was still on a device after it.
    unfinished_since_ns: Option<u64>,
}

/// Entries are numbered from zero, in the order of their arrival.
#[derive(Debug, Default)]
pub(super) struct History {
    entries: VecDeque<Arrival>,
    /// By source, when the oldest work was submitted that is still on its device.
    unfinished_since_ns: HashMap<u128, u64>,
    bytes: usize,
    forgotten: u64,
    /// When the latest of those came.
    pub forgotten_until_ns: Option<u64>,
}

impl History {
    pub fn add(&mut self, entry: Entry, now_ns: u64) {
        self.bytes += entry.size();
        self.entries.push_back(Arrival {
            entry,
            time_ns: now_ns,
            unfinished_since_ns: self.unfinished_since_ns.values().copied().min(),
        });
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.entry.size();
            self.forgotten += 1;
            self.forgotten_until_ns = Some(oldest.time_ns);
        }
    }

    /// Call it before adding a source's messages, and when its device has gone.
    pub fn note_unfinished(&mut self, source: u128, since_ns: Option<u64>) {
        match since_ns {
            Some(since_ns) => self.unfinished_since_ns.insert(source, since_ns),
            None => self.unfinished_since_ns.remove(&source),
        };
    }

    /// The number of the entry to read from, for all the work that ran at this time or later.
    pub fn first_needed_for(&self, time_ns: u64) -> u64 {
        let count_before = |time_ns| self.entries.partition_point(|it| it.time_ns < time_ns);
        let latest = self.entries.range(..count_before(time_ns)).next_back();
        let since_ns = latest
            .and_then(|it| it.unfinished_since_ns)
            .unwrap_or(time_ns);
        self.forgotten + count_before(since_ns.saturating_sub(LEAD_NS)) as u64
    }

    /// The entries from the number `next` on, which it moves past them, and how many of those are forgotten.
    pub fn read(&self, next: &mut u64) -> (Vec<Entry>, u64) {
        let missed = self.forgotten.saturating_sub(*next);
        let first = next.saturating_sub(self.forgotten) as usize;
        *next = self.forgotten + self.entries.len() as u64;
        let entries = self.entries.range(first..).map(|it| it.entry.clone());
        (entries.collect(), missed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn add(history: &mut History, second: u64, bytes: usize, unfinished_since: Option<u64>) {
        let source = Arc::new(Source {
            id: 1,
            introduction: Vec::new(),
        });
        history.note_unfinished(1, unfinished_since.map(|since| since * SECOND));
        history.add(
            Entry::Messages(source, vec![0; bytes].into()),
            second * SECOND,
        );
    }

    #[test]
    fn a_window_is_read_from_the_submit_of_the_oldest_work_that_reaches_into_it() {
        let mut history = History::default();
        for (second, unfinished_since) in
            [(1, None), (2, Some(2)), (5, Some(2)), (9, None), (12, None)]
        {
            add(&mut history, second, 1, unfinished_since);
        }
        let first = [0, 7, 10, 13].map(|second| history.first_needed_for(second * SECOND));
        assert_eq!(first, [0, 1, 4, 5]);
    }

    #[test]
    fn a_reader_that_falls_behind_is_told_how_much_it_has_missed() {
        let (mut history, mut next) = (History::default(), 0);
        (1..=40).for_each(|second| add(&mut history, second, 1 << 20, None));
        let (entries, missed) = history.read(&mut next);
        assert_eq!((entries.len(), missed, next), (31, 9, 40));
        assert_eq!(history.forgotten_until_ns, Some(9 * SECOND));
    }
}
