//! How the simulated card runs commands. It follows Mesa's drivers for AMD and Intel cards:
//!
//! - Work starts as soon as the queue reaches it, beside any earlier work that is still running.
//! - A barrier holds the queue until the earlier work of its source stages has ended.
//! - A timestamp is written when all earlier work has ended, and holds nothing back.
//! - A reset of queries, a copy of their results or a render pass waits for all earlier work.
//! - Nothing waits between the command buffers of a submit. A submit waits for the one before it.
//!
//! The clock moves only when the program submits, waits or reads the counter. The card panics at a
//! use of queries that Vulkan forbids.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};

use ash::vk::{self, PipelineStageFlags2 as Stages};

pub const PERIOD_NS: u64 = 10;
const DRIFT_PPM: u64 = 500;
const SUBMIT_NS: u64 = 10_000;
const PASS_NS: u64 = 80_000;
const READING_NS: u64 = 2_000;

static NOW_NS: AtomicU64 = AtomicU64::new(0);

pub extern "C" fn now_ns() -> u64 {
    NOW_NS.load(SeqCst)
}

#[derive(Clone, Copy)]
pub struct Model {
    pub valid_bits: u32,
    /// What the counter shows at the start. A query gets only the valid bits, and a reading all.
    pub first_ticks: u64,
    /// How many queues its first family has.
    pub queues: u32,
    /// It has a second family, which is only for transfers.
    pub has_transfer_queue: bool,
    pub has_host_reset: bool,
    /// It can read its counter for the host.
    pub has_device_domain: bool,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            valid_bits: 64,
            first_ticks: 1 << 50,
            queues: 2,
            has_transfer_queue: false,
            has_host_reset: true,
            has_device_domain: true,
        }
    }
}

/// A pool and an index in it.
pub type Query = (u64, u32);

#[derive(Clone)]
pub enum Command {
    Work {
        stage: Stages,
        duration_us: u64,
    },
    Barrier {
        source: Stages,
    },
    /// A part of a render pass.
    Pass {
        is_resumed: bool,
        is_suspended: bool,
    },
    Stamp(Query),
    Reset(u64, Range<u32>),
    CopyResults(u64, Range<u32>, usize),
    Fill {
        address: usize,
        word: u32,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum QueryState {
    Reset,
    Written { at_ns: u64 },
}

#[derive(Default)]
pub struct Card {
    pub model: Model,
    /// When each piece of work ran, in the order of submission.
    pub runs_ns: Vec<Range<u64>>,
    /// How many timestamps it has been given.
    pub stamps: u64,
    /// And how many command buffers.
    pub buffers: usize,
    /// Work of this size takes so many microseconds instead.
    pub slow_size: Option<(u64, u64)>,
    pub is_host_reset_on: bool,
    pub transfer_queue: vk::Queue,
    pub fences_ns: HashMap<vk::Fence, u64>,
    started_ns: u64,
    queries: HashMap<Query, QueryState>,
    /// For each queue, when its latest submit ends.
    idle_ns: HashMap<vk::Queue, u64>,
    /// The bytes that are yet to be written to memory, each with its time and its address.
    writes: Vec<(u64, usize, Vec<u8>)>,
}

pub fn card() -> MutexGuard<'static, Card> {
    static CARD: LazyLock<Mutex<Card>> = LazyLock::new(Mutex::default);
    CARD.lock().unwrap()
}

pub fn start(model: Model) {
    let started_ns = crate::shifted_clock::monotonic_ns() as u64;
    NOW_NS.store(started_ns, SeqCst);
    *card() = Card {
        model,
        started_ns,
        ..Card::default()
    };
}

impl Card {
    fn ticks(&self, at_ns: u64) -> u64 {
        let elapsed_ns = (at_ns - self.started_ns) * (1_000_000 + DRIFT_PPM) / 1_000_000;
        self.model.first_ticks + elapsed_ns / PERIOD_NS
    }

    fn query_ticks(&self, at_ns: u64) -> u64 {
        self.ticks(at_ns) & u64::MAX >> (64 - self.model.valid_bits)
    }

    /// `None` until the query has been written.
    pub fn result(&self, query: Query) -> Option<u64> {
        match self.queries.get(&query).expect("a query was never reset") {
            &QueryState::Written { at_ns } if at_ns <= now_ns() => Some(self.query_ticks(at_ns)),
            _ => None,
        }
    }

    pub fn read_counter(&mut self) -> u64 {
        assert!(
            self.model.has_device_domain,
            "the time domain is not offered"
        );
        let ticks = self.ticks(now_ns() + READING_NS / 4);
        self.advance_to(now_ns() + READING_NS);
        ticks
    }

    pub fn advance_to(&mut self, time_ns: u64) {
        NOW_NS.fetch_max(time_ns, SeqCst);
        for (_, address, bytes) in self.writes.extract_if(.., |write| write.0 <= now_ns()) {
            // SAFETY: the address is in a buffer's memory, which the card never frees.
            unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }

    pub fn wait_until_idle(&mut self) {
        self.advance_to(self.idle_ns.values().copied().max().unwrap_or(0));
    }

    pub fn submit(&mut self, queue: vk::Queue, commands: &[Command], fence: vk::Fence) {
        self.advance_to(now_ns() + SUBMIT_NS);
        // When the queue reaches the next command, and when the work of each stage so far ends.
        let mut front_ns = now_ns().max(self.idle_ns.get(&queue).copied().unwrap_or(0));
        let mut ends_ns = HashMap::<Stages, u64>::new();
        let mut all_end_ns = front_ns;
        let mut is_pass_suspended = false;
        for command in commands {
            let resumes = matches!(
                command,
                Command::Pass {
                    is_resumed: true,
                    ..
                }
            );
            assert_eq!(
                resumes, is_pass_suspended,
                "a suspended pass must be resumed next"
            );
            let needs_shaders = matches!(command, Command::Reset(..) | Command::CopyResults(..));
            assert!(
                !needs_shaders || queue != self.transfer_queue,
                "a queue for transfers can only write queries"
            );
            match command.clone() {
                Command::Work { stage, duration_us } => {
                    let slow = self.slow_size.filter(|&(size, _)| size == duration_us);
                    let end_ns =
                        front_ns + slow.map_or(duration_us, |(_, slow_us)| slow_us) * 1_000;
                    self.runs_ns.push(front_ns..end_ns);
                    let latest_ns = ends_ns.entry(stage).or_default();
                    *latest_ns = end_ns.max(*latest_ns);
                    all_end_ns = all_end_ns.max(end_ns);
                }
                Command::Barrier { source } => {
                    for (&stage, &end_ns) in &ends_ns {
                        if source.intersects(stage | Stages::ALL_COMMANDS | Stages::BOTTOM_OF_PIPE)
                        {
                            front_ns = front_ns.max(end_ns);
                        }
                    }
                }
                Command::Pass { is_suspended, .. } => {
                    is_pass_suspended = is_suspended;
                    all_end_ns += PASS_NS;
                    front_ns = all_end_ns;
                }
                Command::Stamp(query) => {
                    self.stamps += 1;
                    let written = QueryState::Written { at_ns: all_end_ns };
                    let before = self.queries.insert(query, written);
                    assert!(before == Some(QueryState::Reset), "a query was not reset");
                }
                Command::Reset(pool, indices) => {
                    front_ns = all_end_ns;
                    self.reset(pool, indices);
                }
                Command::CopyResults(pool, indices, address) => {
                    front_ns = all_end_ns;
                    let ticks = indices.map(|index| match self.queries.get(&(pool, index)) {
                        Some(&QueryState::Written { at_ns }) => self.query_ticks(at_ns),
                        _ => panic!("a copy waits for a query that is never written"),
                    });
                    let bytes = ticks.flat_map(u64::to_ne_bytes).collect();
                    self.writes.push((front_ns, address, bytes));
                }
                Command::Fill { address, word } => {
                    let bytes = word.to_ne_bytes().into();
                    self.writes.push((front_ns, address, bytes));
                }
            }
        }
        self.idle_ns.insert(queue, all_end_ns);
        self.fences_ns.insert(fence, all_end_ns);
    }

    pub fn reset_on_host(&mut self, pool: u64, indices: Range<u32>) {
        assert!(self.is_host_reset_on, "hostQueryReset is off");
        for index in indices.clone() {
            if let Some(&QueryState::Written { at_ns }) = self.queries.get(&(pool, index)) {
                assert!(at_ns <= now_ns(), "a query is reset while it is in use");
            }
        }
        self.reset(pool, indices);
    }

    fn reset(&mut self, pool: u64, indices: Range<u32>) {
        for index in indices {
            self.queries.insert((pool, index), QueryState::Reset);
        }
    }
}
