//! The simulated hardware. It works out a submission's times at the submit, and shows the results
//! once the clock has reached them. A dispatch of `n` workgroups takes `n` microseconds.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::{Platform, clock};

/// A reading of the [`clock`].
type Time = Duration;

pub type Callback = Box<dyn FnOnce() + Send>;

const FIRST_POLL_TIME: Duration = Duration::from_micros(1);
const LONGEST_POLL_TIME: Duration = Duration::from_millis(20);

/// The query sets of the process, now and at their peak.
static LIVE_SETS: AtomicUsize = AtomicUsize::new(0);
pub static MOST_SETS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, Default)]
struct Query {
    ticks: u64,
    earlier_ticks: u64,
    /// When the submission that wrote `ticks` is complete.
    settled: Option<Time>,
}

#[derive(Debug)]
pub struct Queries(Mutex<Vec<Query>>);

impl Queries {
    pub fn new(count: u32) -> Self {
        MOST_SETS.fetch_max(LIVE_SETS.fetch_add(1, SeqCst) + 1, SeqCst);
        Self(Mutex::new(vec![Query::default(); count as usize]))
    }
}

impl Drop for Queries {
    fn drop(&mut self) {
        LIVE_SETS.fetch_sub(1, SeqCst);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mapping {
    Unmapped,
    Requested,
    Mapped,
}

#[derive(Debug)]
pub struct Memory {
    pub bytes: Vec<u8>,
    pub mapping: Mapping,
    pub busy_until: Time,
}

pub type Buffer = Arc<Mutex<Memory>>;
pub type Slot = (Arc<Queries>, u32);

#[derive(Debug)]
pub enum Command {
    BeginPass(String, Option<Slot>),
    Dispatch(Duration),
    /// The next dispatch shares no resource with the one before it, so wgpu puts no barrier between.
    NoBarrier,
    EndPass(Option<Slot>),
    Stamp(Slot),
    Resolve(Arc<Queries>, std::ops::Range<u32>, Buffer, usize),
    Copy(Buffer, usize, Buffer, usize, usize),
}

/// When a pass really ran.
#[derive(Clone, Debug)]
pub struct Truth {
    pub label: String,
    pub start: Time,
    pub end: Time,
}

pub struct State {
    pub passes: Vec<Truth>,
    /// Timestamps of encoders and inside passes, each of which drains the device.
    pub drains: usize,
    /// Those of passes' own.
    pub pass_stamps: usize,
    /// Added to the next dispatch.
    pub stall: Duration,
    /// What wgpu's validation would have refused.
    pub errors: Vec<&'static str>,
    /// When each submission is complete. The first has the index 1.
    pub submissions: Vec<Time>,
    pub callbacks: Vec<(Time, Callback)>,
    /// How long the next poll of a busy device takes. It doubles, so a loop of polls soon ends.
    poll_time: Duration,
    random: fastrand::Rng,
}

pub struct Machine {
    pub platform: Platform,
    made: Time,
    state: Mutex<State>,
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.platform.fmt(f)
    }
}

impl Machine {
    pub fn new(platform: Platform) -> Arc<Self> {
        Arc::new(Self {
            platform,
            made: clock::now(),
            state: Mutex::new(State {
                passes: Vec::new(),
                drains: 0,
                pass_stamps: 0,
                stall: Duration::ZERO,
                errors: Vec::new(),
                submissions: Vec::new(),
                callbacks: Vec::new(),
                poll_time: FIRST_POLL_TIME,
                random: fastrand::Rng::with_seed(9),
            }),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn busy_until(&self) -> Time {
        self.state()
            .submissions
            .last()
            .copied()
            .unwrap_or(self.made)
    }

    /// Lets a poll's time pass.
    pub fn spin(&self) {
        let mut state = self.state();
        let poll_time = state.poll_time;
        state.poll_time = (2 * poll_time).min(LONGEST_POLL_TIME);
        drop(state);
        clock::sleep_until((clock::now() + poll_time).min(self.busy_until()));
    }

    /// Runs the callbacks that are due, and says whether the queue is empty.
    pub fn poll(&self) -> bool {
        let (mut state, now) = (self.state(), clock::now());
        let due: Vec<_> = state
            .callbacks
            .extract_if(.., |(at, _)| *at <= now)
            .collect();
        let is_empty = state.submissions.last().is_none_or(|&end| end <= now);
        drop(state);
        due.into_iter().for_each(|(_, callback)| callback());
        is_empty
    }

    pub fn submit(&self, commands: Vec<Command>) -> u64 {
        let (mut state, now) = (self.state(), clock::now());
        let launch = now + self.platform.launch;
        let first = (state.submissions.last()).map_or(launch, |&end| end.max(launch));
        let (stamps, end) = self.schedule(&commands, first, &mut state);
        let sees_early = state.random.u32(..100) < self.platform.early_resolves_valid;
        for (command, stamp) in commands.iter().zip(stamps) {
            let mut write = |buffer: &Buffer, offset: usize, bytes: &[u8]| {
                let mut memory = buffer.lock().unwrap();
                if memory.mapping != Mapping::Unmapped {
                    state.errors.push("a submitted buffer is mapped");
                }
                memory.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
                memory.busy_until = end;
            };
            match (command, stamp) {
                (
                    Command::BeginPass(_, Some((set, index)))
                    | Command::EndPass(Some((set, index)))
                    | Command::Stamp((set, index)),
                    Some(at),
                ) => {
                    let query = &mut set.0.lock().unwrap()[*index as usize];
                    query.earlier_ticks = std::mem::replace(&mut query.ticks, self.ticks(at));
                    query.settled = Some(end);
                }
                (Command::Resolve(set, range, to, offset), _) => {
                    let queries = set.0.lock().unwrap();
                    let read = |index| match queries[index as usize] {
                        query if sees_early || query.settled <= Some(now) => query.ticks,
                        query => query.earlier_ticks,
                    };
                    let ticks: Vec<u64> = range.clone().map(read).collect();
                    write(to, *offset, bytemuck::cast_slice(&ticks));
                }
                (Command::Copy(from, from_offset, to, to_offset, size), _) => {
                    let bytes = from.lock().unwrap().bytes[*from_offset..][..*size].to_vec();
                    write(to, *to_offset, &bytes);
                }
                _ => {}
            }
        }
        state.poll_time = FIRST_POLL_TIME;
        state.submissions.push(end);
        state.submissions.len() as u64
    }

    /// The time that each command stamps, if it does, and the end of them all.
    fn schedule(
        &self,
        commands: &[Command],
        first: Time,
        state: &mut State,
    ) -> (Vec<Option<Time>>, Time) {
        let mut stamps = vec![None; commands.len()];
        // Where the next pass starts, how far the current one has got, and the end of all so far.
        let (mut next, mut cursor, mut end) = (first, first, first);
        let mut begun = (0, "");
        // When the latest dispatch began, while the next may begin beside it.
        let (mut latest_start, mut may_overlap) = (None, false);
        for (index, command) in commands.iter().enumerate() {
            match command {
                Command::BeginPass(label, slot) => {
                    state.pass_stamps += 2 * usize::from(slot.is_some());
                    begun = (index, label.as_str());
                    cursor = next;
                    latest_start = None;
                }
                Command::NoBarrier => may_overlap = true,
                Command::Dispatch(duration) => {
                    let start = latest_start
                        .filter(|_| std::mem::take(&mut may_overlap))
                        .unwrap_or(cursor);
                    latest_start = Some(start);
                    cursor = cursor.max(start + *duration + std::mem::take(&mut state.stall));
                    end = end.max(cursor);
                }
                Command::EndPass(_) if cursor == next && self.platform.skips_empty_passes => {}
                Command::EndPass(_) => {
                    (stamps[begun.0], stamps[index]) = (Some(next), Some(cursor));
                    state.passes.push(Truth {
                        label: begun.1.into(),
                        start: next,
                        end: cursor,
                    });
                    next = cursor - (cursor - next).mul_f64(self.platform.overlap);
                }
                // wgpu resets the query first, which Mesa's drivers for cards do after all earlier work.
                Command::Stamp(_) => {
                    state.drains += 1;
                    stamps[index] = Some(end);
                    latest_start = None;
                    may_overlap = false;
                    cursor = end;
                }
                Command::Resolve(..) | Command::Copy(..) => {}
            }
        }
        (stamps, end + Duration::from_micros(5))
    }

    fn ticks(&self, at: Time) -> u64 {
        let platform = &self.platform;
        let elapsed_ns = (at - self.made).as_nanos() as f64 * (1.0 + platform.drift_ppm / 1e6);
        let ticks = platform.first_ticks + (elapsed_ns / f64::from(platform.period_ns)) as u64;
        if platform.is_broken {
            0
        } else {
            ticks & (u64::MAX >> (64 - platform.valid_bits))
        }
    }
}
