//! Timestamp queries, lent to encoders in blocks.
//!
//! Many encoders share one query set, since Metal allows a process only 32 sets.

use std::sync::Arc;

use super::wgpu::custom::{DispatchDevice, DispatchQuerySet};
use super::wgpu::{self, Features};
use crate::frontend::query_sets::SetLimit;
use crate::sys::sync::QuickLock;

/// The queries in a block. Their bytes are a multiple of the alignment that a resolve needs.
pub(super) const BLOCK: usize = 64;
/// It bounds the scopes that wait for results, and so their memory.
const MAX_BLOCKS: usize = 4_096;

/// Where a scope's timestamps are written, which decides the feature that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Site {
    PassBoundary,
    Encoder,
    InsidePass,
}

impl Site {
    pub fn feature(self) -> Features {
        match self {
            Self::PassBoundary => Features::TIMESTAMP_QUERY,
            Self::Encoder => Features::TIMESTAMP_QUERY_INSIDE_ENCODERS,
            Self::InsidePass => Features::TIMESTAMP_QUERY_INSIDE_PASSES,
        }
    }
}

/// Gives a device's query set the form that a pass's descriptor takes.
pub(super) type PublicForm =
    fn(&DispatchDevice, &DispatchQuerySet, &wgpu::QuerySetDescriptor<'_>) -> wgpu::QuerySet;

#[derive(Debug)]
pub(super) struct QuerySet {
    pub real: DispatchQuerySet,
    pub public: wgpu::QuerySet,
    limit: Arc<SetLimit>,
}

impl Drop for QuerySet {
    fn drop(&mut self) {
        self.limit.give_back(1);
    }
}

#[derive(Clone, Debug)]
pub(super) struct Query {
    pub set: Arc<QuerySet>,
    pub index: u32,
    /// Where its tick will be among those of its encoder.
    pub position: usize,
}

/// Two queries of one set, `2n` and `2n + 1`.
#[derive(Debug)]
pub(super) struct Pair {
    pub start: Query,
    pub end: Query,
}

#[derive(Debug)]
pub(super) struct Block {
    pub set: Arc<QuerySet>,
    pub first: u32,
    /// What its queries gave when they were last read. One that is not written gives that again.
    pub previous: Box<[u64; BLOCK]>,
}

/// The blocks that one encoder has taken.
#[derive(Debug, Default)]
pub(super) struct Taken {
    pub blocks: Vec<Block>,
    /// How many of their queries are in use.
    pub len: usize,
}

impl Taken {
    pub fn take_pair<E>(
        &mut self,
        take_block: impl FnOnce() -> Result<Block, E>,
    ) -> Result<Pair, E> {
        if self.len == self.blocks.len() * BLOCK {
            self.blocks.push(take_block()?);
        }
        let block = &self.blocks[self.len / BLOCK];
        let [start, end] = [self.len, self.len + 1].map(|position| Query {
            set: Arc::clone(&block.set),
            index: block.first + (position % BLOCK) as u32,
            position,
        });
        self.len += 2;
        Ok(Pair { start, end })
    }

    /// Replaces with `None` each tick that its query gave in its last use, and so was not written.
    pub fn fresh(&mut self, ticks: &[u64]) -> Vec<Option<u64>> {
        let previous = (self.blocks.iter_mut()).flat_map(|block| block.previous.iter_mut());
        let if_fresh = |(&tick, previous): (&u64, &mut u64)| {
            (std::mem::replace(previous, tick) != tick || tick == 0).then_some(tick)
        };
        ticks.iter().zip(previous).map(if_fresh).collect()
    }
}

#[derive(Debug, Default)]
struct Blocks {
    idle: Vec<Block>,
    made: usize,
}

/// It grows to what the program needs at once, and stays that size.
#[derive(Debug)]
pub(super) struct QueryPool {
    blocks: QuickLock<Blocks>,
    limit: Arc<SetLimit>,
    blocks_per_set: usize,
    max_blocks: usize,
    public_form: PublicForm,
}

impl QueryPool {
    pub fn new(max_sets: Option<u32>, is_metal: bool, public_form: PublicForm) -> Self {
        // wgpu walks a whole set for each render pass, so sets are large only where they are scarce.
        let blocks_per_set = if is_metal { 64 } else { 16 };
        Self {
            blocks: QuickLock::default(),
            limit: Arc::new(SetLimit::new(max_sets, is_metal)),
            blocks_per_set,
            public_form,
            // On Metal, most of the process's sets are left to other devices and front ends.
            max_blocks: if is_metal {
                8 * blocks_per_set
            } else {
                MAX_BLOCKS
            },
        }
    }

    pub fn take(&self) -> Option<Block> {
        self.blocks.lock().idle.pop()
    }

    pub fn put(&self, blocks: impl Iterator<Item = Block>) {
        self.blocks.lock().idle.extend(blocks);
    }

    /// Whether the limits allow another set. If so, [`make_set`](Self::make_set) must follow.
    pub fn reserve_set(&self) -> bool {
        self.blocks.lock().made < self.max_blocks && self.limit.try_take(1)
    }

    /// The set may be invalid: check the device's errors before it is [added](Self::add).
    pub fn make_set(&self, device: &DispatchDevice) -> QuerySet {
        let desc = wgpu::QuerySetDescriptor {
            label: Some("tenzr"),
            ty: wgpu::QueryType::Timestamp,
            count: (self.blocks_per_set * BLOCK) as u32,
        };
        let real = device.create_query_set(&desc);
        QuerySet {
            public: (self.public_form)(device, &real, &desc),
            real,
            limit: Arc::clone(&self.limit),
        }
    }

    /// Adds a set's blocks, and takes one of them.
    pub fn add(&self, set: QuerySet) -> Block {
        let set = Arc::new(set);
        let block = |number: usize| Block {
            set: Arc::clone(&set),
            first: (number * BLOCK) as u32,
            previous: Box::new([0; BLOCK]),
        };
        let others: Vec<_> = (1..self.blocks_per_set).rev().map(block).collect();
        let mut blocks = self.blocks.lock();
        blocks.made += self.blocks_per_set;
        blocks.idle.extend(others);
        block(0)
    }
}
