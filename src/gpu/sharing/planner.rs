//! Chooses the timestamps of a command buffer while it is recorded.

use super::{KernelKey, KernelTimes, Step};

/// One step in this many is timed apart, to keep its estimate fresh.
const REFRESH_STEPS: u64 = 128;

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
            random: KernelKey::new(times.next_seed(), 0),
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
        let may_be_long = at_place.is_some_and(|at_place| at_place.has_moving_long_step);
        let needs_stamp = self.is_apart || is_apart || is_full || may_be_long;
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
