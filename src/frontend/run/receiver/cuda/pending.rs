//! The launches whose records have not come yet. Times are the library's.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::super::super::wire::{Launch, Outlook};
use super::super::clock::SECOND_NS;
use crate::gpu::Scope;
use crate::record::SpanContext;

/// A stream holds only about a thousand launches, so this many means that records are not coming.
const MAX_WAITING: usize = 1 << 17;
/// One kernel that runs for long holds up all the records in its buffer.
const PATIENCE_NS: u64 = 60 * SECOND_NS;
/// A launch that may never run, as into a graph, keeps its request's summary waiting for only this long.
const HOLD_IN_DOUBT_NS: u64 = 2 * SECOND_NS;
const SWEEP_PERIOD_NS: u64 = SECOND_NS;

pub(super) struct Waiting {
    pub outlook: Outlook,
    pub launched_ns: u64,
    pub thread_id: u32,
    /// `None` if it is in no sampled trace.
    pub context: Option<SpanContext>,
    pub burst: Option<u64>,
    pub is_graph: bool,
    /// What has come so far, each with the ordinal of its device.
    pub scopes: Vec<(u32, Scope)>,
}

impl Waiting {
    pub fn new(launch: &Launch) -> Self {
        Self {
            outlook: launch.outlook,
            launched_ns: launch.time_ns,
            thread_id: launch.thread_id,
            context: None,
            burst: None,
            is_graph: false,
            scopes: Vec::new(),
        }
    }
}

/// The records that CUPTI has said it dropped. They are counted then, so their launches must not be.
#[derive(Default)]
pub(super) struct DroppedRecords {
    count: u64,
    /// They were of launches up to this time.
    until_ns: u64,
    latest_launch_ns: u64,
}

impl DroppedRecords {
    pub fn note_launch(&mut self, time_ns: u64) {
        self.latest_launch_ns = self.latest_launch_ns.max(time_ns);
    }

    pub fn add(&mut self, count: u64) {
        self.count += count;
        self.until_ns = self.latest_launch_ns;
    }

    /// Whether one of them can be the record that a launch lacks. Each serves once.
    pub fn explain(&mut self, launched_ns: u64) -> bool {
        let can = self.count != 0 && launched_ns <= self.until_ns;
        self.count -= u64::from(can);
        can
    }
}

#[derive(Default)]
pub(super) struct Pending {
    /// By correlation id.
    waiting: HashMap<u32, Waiting>,
    /// The ids in the order of their arrival. The first is waiting, and later ones may have gone.
    order: VecDeque<u32>,
    unfinished_graph: Option<u32>,
    swept_ns: u64,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn contains(&self, correlation: u32) -> bool {
        self.waiting.contains_key(&correlation)
    }

    pub fn get_mut(&mut self, correlation: u32) -> Option<&mut Waiting> {
        self.waiting.get_mut(&correlation)
    }

    pub fn insert(&mut self, correlation: u32, waiting: Waiting) {
        if self.order.len() >= 2 * MAX_WAITING {
            self.order.retain(|id| self.waiting.contains_key(id));
        }
        self.order.push_back(correlation);
        self.waiting.insert(correlation, waiting);
    }

    pub fn remove(&mut self, correlation: u32) -> Option<Waiting> {
        let removed = self.waiting.remove(&correlation);
        let has_gone = |id: &mut u32| !self.waiting.contains_key(id);
        while self.order.pop_front_if(has_gone).is_some() {}
        removed
    }

    /// Notes the graph that the latest buffer ended in, and returns the one before it.
    pub fn replace_unfinished_graph(&mut self, correlation: Option<u32>) -> Option<u32> {
        std::mem::replace(&mut self.unfinished_graph, correlation)
    }

    /// Records have been lost, so a copy that gets none is no longer taken for an empty one.
    pub fn expect_copies(&mut self) {
        for waiting in self
            .waiting
            .values_mut()
            .filter(|it| it.outlook == Outlook::Copy)
        {
            waiting.outlook = Outlook::WillHaveRecord;
        }
    }

    pub fn oldest_ns(&self) -> Option<u64> {
        Some(self.waiting.get(self.order.front()?)?.launched_ns)
    }

    pub fn take_overflow(&mut self) -> Option<Waiting> {
        let oldest = *self
            .order
            .front()
            .filter(|_| self.waiting.len() > MAX_WAITING)?;
        self.remove(oldest)
    }

    /// Also lets the summaries go that wait for a launch which is in doubt. That keeps its parent, in case.
    pub fn take_expired(&mut self, now_ns: u64) -> Vec<Waiting> {
        if now_ns < self.swept_ns + SWEEP_PERIOD_NS {
            return Vec::new();
        }
        self.swept_ns = now_ns;
        let mut expired = Vec::new();
        for (&correlation, waiting) in &mut self.waiting {
            let age_ns = now_ns.saturating_sub(waiting.launched_ns);
            if age_ns < HOLD_IN_DOUBT_NS {
                continue;
            }
            let is_in_doubt = matches!(waiting.outlook, Outlook::MayHaveRecord | Outlook::Copy);
            if age_ns >= PATIENCE_NS || waiting.is_graph || (is_in_doubt && waiting.burst.is_some())
            {
                expired.push(correlation);
            } else if is_in_doubt && let Some(context) = &mut waiting.context {
                context.hold = None;
            }
        }
        expired
            .into_iter()
            .filter_map(|id| self.remove(id))
            .collect()
    }

    pub fn take_all(&mut self) -> Vec<Waiting> {
        self.order.clear();
        self.waiting.drain().map(|(_, waiting)| waiting).collect()
    }
}
