//! Decides which kernels get timestamps of their own, and which share a pair.
//!
//! A timestamp costs about as much as a short kernel, and a kernel under the threshold gets no span
//! anyway. So a front end divides the work of a command buffer into *steps*, between which a
//! timestamp would be true. A step is one kernel, or several that may overlap. The [`Planner`] puts
//! steps that are known to be short into a *group* of about a threshold's length, with one timestamp
//! at each end. A step that is new or long is timed apart, and so is a random one now and then.
//! When the results arrive, [`KernelTimes`] learns from them.
//!
//! Nothing here reads a clock or takes a lock. The Vulkan layer compiles this file too, so it may use
//! only `std`, and must not panic.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The table of times has this many buckets, each of [`SLOTS_PER_BUCKET`] kernels.
const BUCKETS: usize = 4_096;
const SLOTS_PER_BUCKET: usize = 4;
/// One step in this many is timed apart, to keep its estimate fresh.
const REFRESH_STEPS: u64 = 128;
/// How many more runs are timed apart after a kernel's first one, or after one that was long.
const RUNS_TO_WATCH: u64 = 4;
/// A step is [merged](Step::absorb) only with one of so many before it.
pub const MERGE_REACH: usize = 32;
/// A run that takes this many times its estimate may have been stalled by something else.
const SURPRISE: u32 = 4;

/// Whether a group took so much longer than its members' estimates that one of them must have changed.
pub fn has_run_long(duration_ns: u64, expected_ns: u64, threshold_ns: u64) -> bool {
    duration_ns >= threshold_ns && duration_ns > expected_ns.saturating_mul(2)
}

/// Stands for work that should take about the same time whenever it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelKey(u64);

impl KernelKey {
    /// `size` is the number of workgroups, or of bytes for a copy.
    #[inline]
    pub fn new(pipeline: u64, size: u64) -> Self {
        Self(0).with(pipeline).with(size)
    }

    #[inline]
    fn with(self, number: u64) -> Self {
        let mixed = self.0.rotate_left(23) ^ number ^ 0x2545_F491_4F6C_DD1D;
        let product = u128::from(mixed) * 0x9E37_79B9_7F4A_7C15;
        Self((product >> 64) as u64 ^ product as u64)
    }

    /// The key of whichever step begins with `first` and comes after this one.
    #[inline]
    fn followed_by(self, first: Self) -> Self {
        self.with(!first.0)
    }

    /// What tells it from the other keys in its bucket. Zero marks an empty slot.
    #[inline]
    fn tag(self) -> u64 {
        self.0 >> Entry::TAG_SHIFT | 1
    }
}

/// A step that has been recorded. Keep it until its time is known, for [`KernelTimes::learn`].
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Of all its kernels. For a step of one kernel, it is that kernel's key.
    key: KernelKey,
    /// Of its first kernel and the step before it. The planner has to decide about the timestamp
    /// before a step when it has seen only this much.
    place: KernelKey,
    /// How many steps of its command buffer come before it.
    position: u32,
    has_several_kernels: bool,
    /// Only a later kernel of it showed that it should be timed apart, too late for a timestamp.
    has_missed_stamp: bool,
    /// Of all its runs. Zero if it has never been timed apart.
    pub expected_ns: u32,
    runs: u32,
}

impl Step {
    /// Tells it from the other steps at its place, as when it ends a long run of its first kernel.
    #[inline]
    fn exact_place(&self) -> KernelKey {
        self.place.with(self.position.into())
    }

    /// Takes over a later step of its group if that is the same kernel, and returns whether it did.
    /// Nothing could tell their times apart, so they need only one record.
    #[inline]
    pub fn absorb(&mut self, later: &Self) -> bool {
        let is_known_kernel = |step: &Self| !step.has_several_kernels && step.expected_ns != 0;
        let is_repeat = self.key == later.key && is_known_kernel(self) && is_known_kernel(later);
        if is_repeat {
            self.expected_ns = self.expected_ns.saturating_add(later.expected_ns);
            self.runs = self.runs.saturating_add(later.runs);
        }
        is_repeat
    }
}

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
}

impl Entry {
    const TAG_SHIFT: u32 = 42;

    #[inline]
    fn unpack(word: u64) -> Self {
        Self {
            estimate_ns: word as u32,
            runs_to_watch: (word >> 32) as u8,
            was_surprising: word >> 40 & 1 != 0,
            has_exact_places: word >> 41 & 1 != 0,
        }
    }

    fn pack(self, key: KernelKey) -> u64 {
        key.tag() << Self::TAG_SHIFT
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
            }
            return;
        }
        let expected_ns: u64 = steps.iter().map(|step| u64::from(step.expected_ns)).sum();
        let is_long = has_run_long(duration_ns, expected_ns, self.threshold_ns);
        let all_runs: u64 = steps.iter().map(|step| u64::from(step.runs)).sum();
        for step in steps {
            // It may be elsewhere in each command buffer, and so never be timed apart. If it is or
            // was long, the others' estimates are good enough to learn its time from.
            let own_ns = u64::from(step.expected_ns);
            let left_over_ns = duration_ns.saturating_sub(expected_ns - own_ns);
            if step.has_missed_stamp && left_over_ns.max(own_ns) >= self.threshold_ns {
                self.add_run(step.key, left_over_ns);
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
            entry.add_run(duration_ns.clamp(1, u32::MAX.into()) as u32);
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
            if word >> Entry::TAG_SHIFT == key.tag() {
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
    fn forecast(&self, key: KernelKey) -> Option<Forecast> {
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
        })
    }
}

/// The default is that of a step that has never been timed.
#[derive(Clone, Copy, Debug, Default)]
struct Forecast {
    estimate_ns: u32,
    may_share: bool,
    has_exact_places: bool,
}

/// Plans the timestamps of one command buffer.
///
/// For each step, call [`begin_step`](Self::begin_step) with its first kernel,
/// [`add_kernel`](Self::add_kernel) with any others, and then [`end_step`](Self::end_step).
#[derive(Debug)]
pub struct Planner {
    /// The step that is open, or else the one that ended last.
    step: Step,
    /// A timestamp must follow that step.
    is_apart: bool,
    /// One came before it.
    follows_stamp: bool,
    /// The sum of the estimates of the steps that have ended since the latest timestamp.
    group_ns: u64,
    random: KernelKey,
}

impl Planner {
    pub fn new(times: &KernelTimes) -> Self {
        Self {
            step: Step {
                key: KernelKey::default(),
                place: KernelKey::default(),
                position: u32::MAX,
                has_several_kernels: false,
                has_missed_stamp: false,
                expected_ns: 0,
                runs: 1,
            },
            is_apart: true,
            follows_stamp: true,
            group_ns: 0,
            random: KernelKey::new(times.plans.fetch_add(1, Relaxed), 0),
        }
    }

    /// Says that the next step gets a timestamp before it in any case, as when it has another parent.
    #[inline]
    pub fn end_group(&mut self) {
        self.is_apart = true;
    }

    /// Returns whether a timestamp must come between the step before and this one.
    #[inline]
    pub fn begin_step(&mut self, times: &KernelTimes, first: KernelKey) -> bool {
        let alone = times.forecast(first);
        self.step = Step {
            key: first,
            place: self.step.key.followed_by(first),
            position: self.step.position.wrapping_add(1),
            has_several_kernels: false,
            has_missed_stamp: false,
            expected_ns: alone.unwrap_or_default().estimate_ns,
            runs: 1,
        };
        let at_place = times.forecast(self.step.place);
        let forecast = (at_place.filter(|at_place| at_place.has_exact_places))
            .and_then(|_| times.forecast(self.step.exact_place()))
            .or(at_place)
            .or(alone)
            .unwrap_or_default();
        self.random = self.random.with(1);
        let is_apart = !forecast.may_share
            || alone.is_some_and(|alone| !alone.may_share)
            || self.random.0.is_multiple_of(REFRESH_STEPS);
        let is_full = self.group_ns + u64::from(forecast.estimate_ns / 2) > times.threshold_ns;
        let needs_stamp = self.is_apart || is_apart || is_full;
        if needs_stamp {
            self.group_ns = 0;
        }
        self.is_apart = is_apart;
        self.follows_stamp = needs_stamp;
        needs_stamp
    }

    /// Adds a kernel that may overlap the others of the open step.
    #[allow(dead_code, reason = "only the Vulkan layer sees barriers")]
    #[inline]
    pub fn add_kernel(&mut self, kernel: KernelKey) {
        self.step.key = self.step.key.with(kernel.0);
        self.step.has_several_kernels = true;
    }

    #[inline]
    pub fn end_step(&mut self, times: &KernelTimes) -> Step {
        if self.step.has_several_kernels {
            let forecast = times.forecast(self.step.key).unwrap_or_default();
            self.step.expected_ns = forecast.estimate_ns;
            self.step.has_missed_stamp = !forecast.may_share && !self.follows_stamp;
            self.is_apart |= !forecast.may_share;
        }
        // A group can have one step of unknown length, which is given the time that is left over.
        self.is_apart |= self.step.expected_ns == 0;
        self.group_ns += u64::from(self.step.expected_ns);
        self.step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLD_NS: u64 = 100_000;

    /// The pipelines of a step's kernels, and the step's microseconds.
    type Work = (&'static [u64], u64);

    /// Plans and runs one command buffer, and returns the indices of the steps in each group.
    fn run(times: &KernelTimes, buffer: &[Work]) -> Vec<Vec<usize>> {
        let mut planner = Planner::new(times);
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut steps = Vec::new();
        for (index, (pipelines, _)) in buffer.iter().enumerate() {
            if planner.begin_step(times, KernelKey::new(pipelines[0], 1)) {
                groups.push(Vec::new());
            }
            for &pipeline in &pipelines[1..] {
                planner.add_kernel(KernelKey::new(pipeline, 1));
            }
            steps.push(planner.end_step(times));
            groups.last_mut().unwrap().push(index);
        }
        for group in &groups {
            let members = Vec::from_iter(group.iter().map(|&index| steps[index]));
            let duration_us: u64 = group.iter().map(|&index| buffer[index].1).sum();
            times.learn(&members, duration_us * 1_000);
        }
        groups
    }

    fn warmed_up(buffer: &[Work]) -> KernelTimes {
        let times = KernelTimes::new(THRESHOLD_NS);
        for _ in 0..10 {
            run(&times, buffer);
        }
        times
    }

    fn short_kernels(count: usize) -> Vec<Work> {
        let kernels: [Work; 3] = [(&[1], 5), (&[2], 3), (&[3], 7)];
        kernels.into_iter().cycle().take(count).collect()
    }

    #[test]
    fn new_kernels_are_timed_apart_and_short_ones_then_share_a_stamp_for_each_threshold() {
        let buffer = short_kernels(1_000);
        let times = KernelTimes::new(THRESHOLD_NS);
        assert_eq!(run(&times, &buffer).len(), 1_000);
        run(&times, &buffer);
        for _ in 0..20 {
            let stamps = run(&times, &buffer).len();
            assert!((50..80).contains(&stamps), "{stamps} for 5 ms of work");
        }
    }

    #[test]
    fn a_long_step_is_timed_apart_even_if_it_begins_with_a_kernel_that_is_short_by_itself() {
        for long in [(&[9][..], 400), (&[1, 9], 400)] {
            let mut buffer = short_kernels(200);
            let times = warmed_up(&buffer);
            buffer[101] = long;
            run(&times, &buffer);
            for request in 0..300 {
                let groups = run(&times, &buffer);
                assert!(groups.contains(&vec![101]), "{long:?} in request {request}");
                assert!(request < 10 || groups.len() < 30, "{} stamps", groups.len());
            }
        }
    }

    /// A hundred of one short kernel, but the one at `position` overlaps another.
    fn run_of_one_kernel(position: usize, step_us: u64) -> Vec<Work> {
        let mut buffer: Vec<Work> = vec![(&[1], 2); 100];
        buffer[position] = (&[1, 9], step_us);
        buffer
    }

    #[test]
    fn a_long_step_is_timed_apart_after_a_run_of_its_first_kernel() {
        for warm_up_us in [4, 1_100] {
            let times = warmed_up(&run_of_one_kernel(70, warm_up_us));
            let buffer = run_of_one_kernel(70, 1_100);
            run(&times, &buffer);
            for request in 0..300 {
                let groups = run(&times, &buffer);
                assert!(groups.contains(&vec![70]), "request {request}");
                assert!(request < 10 || groups.len() < 30, "{} stamps", groups.len());
            }
        }
    }

    #[test]
    fn a_step_that_becomes_long_and_keeps_moving_still_gets_its_estimate() {
        let times = warmed_up(&run_of_one_kernel(50, 4));
        for position in 60..70 {
            run(&times, &run_of_one_kernel(position, 1_100));
        }
        let key = KernelKey::new(1, 1).with(KernelKey::new(9, 1).0);
        assert_eq!(times.forecast(key).unwrap().estimate_ns, 1_100_000);
    }

    #[test]
    fn short_steps_of_overlapping_kernels_share_stamps_too() {
        let buffer = [(&[1, 2][..], 6), (&[3, 4, 5], 4)].repeat(500);
        assert!(run(&warmed_up(&buffer), &buffer).len() < 80);
    }

    #[test]
    fn a_kernel_that_becomes_long_is_timed_apart_from_the_next_request_on() {
        let mut buffer = short_kernels(200);
        buffer[77] = (&[9], 5);
        let times = warmed_up(&buffer);
        buffer[77].1 = 2_000;
        run(&times, &buffer);
        for _ in 0..300 {
            assert!(run(&times, &buffer).contains(&vec![77]));
        }
    }

    #[test]
    fn a_kernel_that_is_long_in_one_place_only_is_timed_apart_there() {
        let mut buffer = short_kernels(900);
        buffer.extend([(&[8][..], 5), (&[1], 3_000)]);
        let times = warmed_up(&buffer);
        for _ in 0..100 {
            assert!(run(&times, &buffer).contains(&vec![901]));
        }
    }

    #[test]
    fn a_stall_in_every_request_costs_few_stamps() {
        let buffer = short_kernels(1_000);
        let times = warmed_up(&buffer);
        for request in 0..100 {
            let mut stalled = buffer.clone();
            stalled[request * 7].1 += 3_000;
            let stamps = run(&times, &stalled).len();
            assert!(stamps < 140, "{stamps} in request {request}");
        }
    }

    #[test]
    fn an_estimate_follows_a_change_that_is_too_small_to_make_a_group_run_long() {
        let mut buffer = short_kernels(30);
        buffer[10] = (&[9], 5);
        let times = warmed_up(&buffer);
        buffer[10].1 = 15;
        for _ in 0..3_000 {
            run(&times, &buffer);
        }
        let estimate_ns = times.forecast(KernelKey::new(9, 1)).unwrap().estimate_ns;
        assert!((14_000..=15_000).contains(&estimate_ns), "{estimate_ns}");
    }

    #[test]
    fn after_a_flood_of_sizes_that_occur_once_short_kernels_share_again() {
        let times = KernelTimes::new(THRESHOLD_NS);
        let mut planner = Planner::new(&times);
        for size in 0..100_000 {
            planner.begin_step(&times, KernelKey::new(7, size));
            times.learn(&[planner.end_step(&times)], 1_000_000);
        }
        let buffer = short_kernels(1_000);
        run(&times, &buffer);
        assert!(run(&times, &buffer).len() < 100);
    }

    #[test]
    fn with_a_threshold_of_zero_nothing_is_shared() {
        let times = KernelTimes::new(0);
        for _ in 0..10 {
            assert_eq!(run(&times, &short_kernels(100)).len(), 100);
        }
    }
}
