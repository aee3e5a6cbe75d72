//! What has been learned about how long each kernel takes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{KernelKey, Step, has_run_long};

/// The table of times has this many buckets, each of [`SLOTS_PER_BUCKET`] kernels.
const BUCKETS: usize = 4_096;
const SLOTS_PER_BUCKET: usize = 4;
/// How many more runs are timed apart after a kernel's first one, or after one that was long.
const RUNS_TO_WATCH: u64 = 4;
/// A run that takes this many times its estimate may have been stalled by something else.
const SURPRISE: u32 = 4;

/// What is known about one key. It fits in one word, with the key's tag.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    estimate_ns: u32,
    /// So many of its next runs are timed apart, however short its estimate is.
    runs_to_watch: u8,
    /// Its latest run was far longer than the estimate, and has been left out of that.
    was_surprising: bool,
    /// For a place: some step there has an entry for its [exact place](Step::exact_place).
    has_exact_places: bool,
    /// For a place: a long step has come there at a position where none was expected. Since it may
    /// come at any, every step there gets a timestamp before it.
    has_moving_long_step: bool,
}

impl Entry {
    const TAG_SHIFT: u32 = 43;

    /// What tells a key from the others in its bucket. Zero marks an empty slot.
    #[inline]
    fn tag(key: KernelKey) -> u64 {
        key.0 >> Self::TAG_SHIFT | 1
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        Self {
            estimate_ns: word as u32,
            runs_to_watch: (word >> 32) as u8,
            was_surprising: word >> 40 & 1 != 0,
            has_exact_places: word >> 41 & 1 != 0,
            has_moving_long_step: word >> 42 & 1 != 0,
        }
    }

    fn pack(self, key: KernelKey) -> u64 {
        Entry::tag(key) << Self::TAG_SHIFT
            | u64::from(self.has_moving_long_step) << 42
            | u64::from(self.has_exact_places) << 41
            | u64::from(self.was_surprising) << 40
            | u64::from(self.runs_to_watch) << 32
            | u64::from(self.estimate_ns)
    }

    fn watch(&mut self, runs: u64) {
        let runs = u8::try_from(runs).unwrap_or(u8::MAX);
        self.runs_to_watch = self.runs_to_watch.max(runs);
    }

    /// One stall leaves the estimate alone. A second long run in a row replaces it.
    fn add_run(&mut self, duration_ns: u32) {
        let is_surprising = duration_ns / SURPRISE > self.estimate_ns;
        let is_far_shorter = duration_ns < self.estimate_ns / SURPRISE;
        if self.estimate_ns == 0 || is_far_shorter || (is_surprising && self.was_surprising) {
            self.estimate_ns = duration_ns;
            self.was_surprising = false;
        } else if is_surprising {
            self.was_surprising = true;
        } else {
            self.estimate_ns = self.estimate_ns - self.estimate_ns / 4 + duration_ns / 4;
            self.was_surprising = false;
        }
    }
}

/// How long each kernel takes on one device, in a table of fixed size that any thread may use.
///
/// A kernel that is pushed out of the table is new again. Of two changes that race, one is lost,
/// which only makes an estimate a little older.
#[derive(Debug)]
pub struct KernelTimes {
    pub threshold_ns: u64,
    buckets: Box<[[AtomicU64; SLOTS_PER_BUCKET]]>,
    /// Gives each planner different random numbers.
    plans: AtomicU64,
}

impl KernelTimes {
    pub fn new(threshold_ns: u64) -> Self {
        Self {
            threshold_ns,
            buckets: (0..BUCKETS).map(|_| Default::default()).collect(),
            plans: AtomicU64::new(0),
        }
    }

    /// Differs at each call.
    pub(super) fn next_seed(&self) -> u64 {
        self.plans.fetch_add(1, Relaxed)
    }

    /// Takes in the time between two timestamps, and the steps that ran in it.
    pub fn learn(&self, steps: &[Step], duration_ns: u64) {
        if let [step @ Step { runs: 1, .. }] = steps {
            self.add_run(step.key, duration_ns);
            if step.has_several_kernels || self.find(step.place).is_some() {
                self.add_run(step.place, duration_ns);
                let is_long = step.has_several_kernels && duration_ns >= self.threshold_ns;
                if is_long || self.find(step.exact_place()).is_some() {
                    self.add_run(self.mark_exact_place(step), duration_ns);
                }
                if !is_long && u64::from(step.expected_ns) >= self.threshold_ns {
                    self.update(step.place, |entry| entry.has_moving_long_step = false);
                }
            }
            return;
        }
        let expected_ns: u64 = steps.iter().map(|step| u64::from(step.expected_ns)).sum();
        let is_long = has_run_long(duration_ns, expected_ns, self.threshold_ns);
        let all_runs: u64 = steps.iter().map(|step| u64::from(step.runs)).sum();
        for step in steps {
            // If it is or was long, the others' estimates are good enough to learn its time from.
            let own_ns = u64::from(step.expected_ns);
            let left_over_ns = duration_ns.saturating_sub(expected_ns - own_ns);
            if step.has_missed_stamp && left_over_ns.max(own_ns) >= self.threshold_ns {
                self.add_run(step.key, left_over_ns);
                // It was already suspected of being long, so this was no stall.
                if own_ns != 0 && left_over_ns >= self.threshold_ns {
                    self.update(step.key, |entry| {
                        entry.estimate_ns = as_estimate(left_over_ns)
                    });
                    self.update(step.place, |entry| entry.has_moving_long_step = true);
                }
            }
            if is_long || step.expected_ns == 0 || step.has_missed_stamp {
                let runs = self.runs_to_watch(duration_ns / all_runs.max(1));
                let own = (is_long || step.expected_ns == 0).then_some([step.key, step.place]);
                let exact = (step.has_several_kernels).then(|| self.mark_exact_place(step));
                for key in own.into_iter().flatten().chain(exact) {
                    self.update(key, |entry| {
                        if entry.estimate_ns == 0 {
                            entry.estimate_ns = step.expected_ns / step.runs.max(1);
                        }
                        entry.watch(runs);
                    });
                }
            }
        }
    }

    /// Has the planner look for the step's exact place from now on, and returns that.
    fn mark_exact_place(&self, step: &Step) -> KernelKey {
        self.update(step.place, |entry| {
            entry.has_exact_places = true;
            if entry.estimate_ns == 0 {
                entry.estimate_ns = step.expected_ns;
            }
        });
        step.exact_place()
    }

    /// A long run pays for one more timestamp with each threshold's length that it took.
    fn runs_to_watch(&self, duration_ns: u64) -> u64 {
        RUNS_TO_WATCH.saturating_add(duration_ns / self.threshold_ns.max(1))
    }

    fn add_run(&self, key: KernelKey, duration_ns: u64) {
        self.update(key, |entry| {
            if entry.estimate_ns == 0 || duration_ns >= self.threshold_ns {
                entry.watch(self.runs_to_watch(duration_ns));
            }
            entry.add_run(as_estimate(duration_ns));
        });
    }

    #[inline]
    fn bucket(&self, key: KernelKey) -> &[AtomicU64] {
        let bucket = self.buckets.get(key.0 as usize % BUCKETS);
        bucket.map_or(&[], |slots| slots)
    }

    #[inline]
    fn find(&self, key: KernelKey) -> Option<(&AtomicU64, Entry)> {
        for slot in self.bucket(key) {
            let word = slot.load(Relaxed);
            if word >> Entry::TAG_SHIFT == Entry::tag(key) {
                return Some((slot, Entry::unpack(word)));
            }
            // Slots fill in order, and are never emptied.
            if word == 0 {
                break;
            }
        }
        None
    }

    fn update(&self, key: KernelKey, change: impl FnOnce(&mut Entry)) {
        let known = self.find(key);
        let mut entry = known.map(|(_, entry)| entry).unwrap_or_default();
        change(&mut entry);
        let bucket = self.bucket(key);
        // The slot that is given up varies, so that two keys cannot push each other out for ever.
        let any_slot = || bucket.get(self.plans.load(Relaxed) as usize % SLOTS_PER_BUCKET);
        let empty_slot = || bucket.iter().find(|slot| slot.load(Relaxed) == 0);
        let own_slot = known.map(|(slot, _)| slot);
        if let Some(slot) = own_slot.or_else(empty_slot).or_else(any_slot) {
            slot.store(entry.pack(key), Relaxed);
        }
    }

    /// Looks up a key for a run that is being recorded, which counts as one of the runs to watch.
    #[inline]
    pub(super) fn forecast(&self, key: KernelKey) -> Option<Forecast> {
        let (slot, mut entry) = self.find(key)?;
        let is_watched = entry.runs_to_watch != 0;
        if is_watched {
            entry.runs_to_watch -= 1;
            slot.store(entry.pack(key), Relaxed);
        }
        let is_short = entry.estimate_ns != 0 && u64::from(entry.estimate_ns) < self.threshold_ns;
        Some(Forecast {
            estimate_ns: entry.estimate_ns,
            may_share: is_short && !is_watched,
            has_exact_places: entry.has_exact_places,
            has_moving_long_step: entry.has_moving_long_step,
        })
    }
}

/// The default is that of a step that has never been timed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Forecast {
    pub estimate_ns: u32,
    pub may_share: bool,
    pub has_exact_places: bool,
    pub has_moving_long_step: bool,
}

fn as_estimate(duration_ns: u64) -> u32 {
    duration_ns.clamp(1, u32::MAX.into()) as u32
}
