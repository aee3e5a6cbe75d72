//! The few attributes of an event that the analysis goes by. A trace keeps them even when it is
//! read without attributes, in tables that hold only the events that have them.

use std::hash::BuildHasher;

use super::classify::{self, Exchange};
use super::json;
use crate::record::keys;

/// What the attributes of one event say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    /// How long device work waited after it was submitted.
    pub queue_wait_ns: Option<i64>,
    /// How long a span was entered, in all.
    pub busy_ns: Option<i64>,
    pub trace_id: Option<u128>,
    /// Stands for the ranks that take part in a collective.
    pub process_group: Option<u64>,
    pub line: Option<u32>,
    /// On a batch's span, and on its requests' spans and copies of its kernels.
    pub batch_id: Option<u64>,
    pub device_id: Option<u32>,
    /// Its figures are sums over much work, so its wait need not lie just before its start.
    pub has_sums: bool,
    /// Its time was apportioned, and not measured.
    pub is_estimated: bool,
    /// How many dispatches were timed together as this one event.
    pub dispatch_count: Option<u32>,
    /// How many workgroups, or blocks, a kernel was launched with.
    pub workgroups: Option<u32>,
    /// What the profiler says that a collective does.
    pub exchange: Option<Exchange>,
}

impl Facts {
    pub(super) const KEYS: [&'static str; 13] = [
        keys::gpu::QUEUE_WAIT_US,
        keys::BUSY_NS,
        "trace_id",
        "Process Group Ranks",
        keys::gpu::BATCH_ID,
        keys::gpu::DEVICE_ID,
        keys::gpu::BUSY_US,
        keys::gpu::ESTIMATED,
        keys::gpu::DISPATCH_COUNT,
        keys::gpu::WORKGROUP_COUNT,
        "Collective name",
        "Process Group Name",
        keys::CODE_LINE,
    ];

    #[cfg(feature = "formats")]
    pub(super) fn of_size(workgroups: Option<u64>) -> Self {
        let mut facts = Self::default();
        facts.set_size(workgroups);
        facts
    }

    pub(super) fn set_size(&mut self, workgroups: Option<u64>) {
        self.workgroups = workgroups.map(|count| count.try_into().unwrap_or(u32::MAX));
    }

    /// Takes the text of the attribute at this position in [`KEYS`](Self::KEYS).
    pub(super) fn set(&mut self, position: usize, text: &[u8]) {
        let number = |scale| json::fixed_point(text, scale).filter(|number| *number >= 0);
        match position {
            0 => self.queue_wait_ns = number(3),
            1 => self.busy_ns = number(0),
            2 => {
                let hex = str::from_utf8(text).unwrap_or_default();
                self.trace_id = u128::from_str_radix(hex, 16).ok();
            }
            // Either may be missing, and a long list of ranks is cut short.
            3 | 11 => {
                let hash = foldhash::quality::FixedState::default().hash_one((position, text));
                self.process_group = Some(self.process_group.unwrap_or(0) ^ hash);
            }
            4 => {
                self.batch_id =
                    u64::from_str_radix(str::from_utf8(text).unwrap_or_default(), 16).ok()
            }
            5 => self.device_id = number(0).and_then(|id| id.try_into().ok()),
            6 => self.has_sums = true,
            7 => self.is_estimated = text == b"true",
            8 => self.dispatch_count = number(0).and_then(|count| count.try_into().ok()),
            9 => self.set_size(number(0).map(i64::unsigned_abs)),
            10 if text.is_empty() => {}
            10 => self.exchange = Some(classify::exchange(&String::from_utf8_lossy(text))),
            _ => self.line = number(0).and_then(|line| line.try_into().ok()),
        }
    }
}

/// Values by `Event::serial`, in that order.
#[derive(Clone)]
pub(crate) struct SideTable<T>(pub(super) Vec<(u32, T)>);

impl<T> Default for SideTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> SideTable<T> {
    pub(super) fn push(&mut self, serial: u32, value: Option<T>) {
        self.0.extend(value.map(|value| (serial, value)));
    }

    pub fn get(&self, serial: u32) -> Option<T> {
        self.position(serial).map(|position| self.0[position].1)
    }

    pub(super) fn get_mut(&mut self, serial: u32) -> Option<&mut T> {
        self.position(serial)
            .map(|position| &mut self.0[position].1)
    }

    fn position(&self, serial: u32) -> Option<usize> {
        // In a table that has every event, which is usual for ids, the serial is the position.
        match self.0.get(serial as usize) {
            Some(entry) if entry.0 == serial => Some(serial as usize),
            _ => self.0.binary_search_by_key(&serial, |entry| entry.0).ok(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
