//! Decides which kernels get timestamps of their own, and which share a pair.
//!
//! A timestamp costs about as much as a short kernel, and a kernel under the threshold gets no span
//! anyway. So a front end divides the work of a command buffer into *steps*, between which a
//! timestamp would be true. A step is one kernel, or several that may overlap. The [`Planner`] puts
//! steps that are known to be short into a *group* of about a threshold's length, with one timestamp
//! at each end. A step that is new or long is timed apart, and so is a random one now and then.
//! When the results arrive, [`KernelTimes`] learns from them.
//!
//! Nothing here reads a clock or takes a lock. The Vulkan layer compiles this folder too, so it may use
//! only `std`, and must not panic.

mod planner;
#[cfg(test)]
mod tests;
mod times;

pub use planner::Planner;
pub use times::KernelTimes;

/// A step is [merged](Step::absorb) only with one of so many before it.
pub const MERGE_REACH: usize = 32;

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
