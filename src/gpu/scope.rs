//! What a front end hands over: a list of scopes, each after the one that encloses it.

use crate::record::{Attributes, SpanContext, keys};

/// What a scope does. It decides the prefix of the span's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScopeKind {
    /// A pass, a kernel or a scope around several: `gpu_kernel:`.
    #[default]
    Kernel,
    /// An upload, a copy or a readback: `gpu_transfer:`.
    Transfer,
    /// The host waiting for the device: `gpu_sync:`.
    Sync,
}

impl ScopeKind {
    pub(super) const ALL: [Self; 3] = [Self::Kernel, Self::Transfer, Self::Sync];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Kernel => "gpu_kernel",
            Self::Transfer => keys::gpu::TRANSFER_KIND,
            Self::Sync => "gpu_sync",
        }
    }
}

/// Which way a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// An upload.
    CpuToGpu,
    /// A readback.
    GpuToCpu,
    /// A copy within the device's memory.
    GpuToGpu,
}

impl Direction {
    /// Each argument says whether that end is memory which the host maps.
    #[cfg(any(wgpu, run_receiver))]
    pub(crate) fn of_copy(from_host: bool, to_host: bool) -> Self {
        match (from_host, to_host) {
            (_, true) => Self::GpuToCpu,
            (true, false) => Self::CpuToGpu,
            (false, false) => Self::GpuToGpu,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CpuToGpu => "cpu_to_gpu",
            Self::GpuToCpu => "gpu_to_cpu",
            Self::GpuToGpu => "gpu_to_gpu",
        }
    }
}

/// One piece of device work, or a scope around several.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    pub label: String,
    /// The index of the scope around this one. It must be smaller than this one's.
    pub enclosing: Option<usize>,
    /// The span to hang under, where that is not the enclosing scope. A root needs one.
    pub context: Option<SpanContext>,
    pub timing: Timing,
    /// When the work was handed to the queue, if that is known.
    pub submitted_ns: Option<u64>,
    /// The thread that recorded it; zero if that is not known.
    pub thread_id: u64,
    /// The device's queue or stream that ran it.
    pub stream: u64,
    pub work: Work,
}

/// What the program said or showed about a scope.
#[derive(Debug, Default)]
pub(crate) struct Work {
    pub kind: ScopeKind,
    /// A transfer's direction, and its bytes if they are known.
    pub transfer: Option<(Direction, Option<u64>)>,
    pub dispatches: Dispatches,
    #[cfg_attr(not(wgpu), expect(dead_code))]
    pub is_render_pass: bool,
    /// The ends of its time that no timestamp gives truly. Such a time is marked `gpu.estimated`, and
    /// stays out of histograms and of its label's history.
    pub estimated: Edges,
    /// For a member of a group, how long it usually takes. With zero, it gets what the others leave over.
    #[cfg_attr(not(any(traced_instance, run_receiver)), expect(dead_code))]
    pub expected_ns: u32,
    /// How many more runs of the same kernel in its group it stands for. It has their time and dispatches.
    pub repeats: u32,
    pub long_group: Option<LongGroup>,
    /// Further attributes. They cannot replace the built-in ones.
    pub attributes: Option<Box<Attributes>>,
}

impl Work {
    pub fn runs(&self) -> u64 {
        u64::from(self.repeats) + 1
    }

    /// The host waits for the device.
    #[cfg(gpu_readback)]
    pub fn sync() -> Self {
        Self {
            kind: ScopeKind::Sync,
            ..Self::default()
        }
    }

    pub fn transfer(direction: Direction, bytes: impl Into<Option<u64>>) -> Self {
        Self {
            kind: ScopeKind::Transfer,
            transfer: Some((direction, bytes.into())),
            ..Self::default()
        }
    }

    #[cfg(any(traced_instance, run_receiver))]
    pub fn of(dispatches: Dispatches) -> Self {
        Self {
            dispatches,
            ..Self::default()
        }
    }

    #[cfg(explicit_scopes)]
    pub fn set_transfer(&mut self, direction: Direction, bytes: u64) {
        self.kind = ScopeKind::Transfer;
        self.transfer = Some((direction, Some(bytes)));
    }
}

/// Something that can hold of a scope's start, and of its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Edges {
    pub start: bool,
    pub end: bool,
}

impl Edges {
    pub fn any(self) -> bool {
        self.start || self.end
    }
}

/// A scope's part in a group of short kernels that took far longer than expected.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(any(traced_instance, run_receiver)), expect(dead_code))]
pub(crate) enum LongGroup {
    /// It is counted, but its share says too little for a span. A CUDA graph's nodes are marked so too.
    Member,
    /// It has the span. `excess_ns` is zero unless other requests' groups run far less long.
    Whole { members: u64, excess_ns: u64 },
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dispatches {
    pub count: u32,
    pub workgroups: u64,
    /// Some took their size from a buffer, so `workgroups` is not the whole.
    pub indirect: bool,
}

impl Dispatches {
    /// One dispatch of so many workgroups. `None` is for one that takes its size from a buffer.
    #[inline]
    #[cfg(any(gpu_readback, run_receiver))]
    pub fn one(size: Option<[u32; 3]>) -> Self {
        let product = |size: [u32; 3]| size.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        Self {
            count: 1,
            workgroups: size.map_or(0, product),
            indirect: size.is_none(),
        }
    }

    #[cfg(any(wgpu, run_receiver))]
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.workgroups = self.workgroups.saturating_add(other.workgroups);
        self.indirect |= other.indirect;
    }
}

/// What is known about when a scope ran.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Timing {
    /// Raw readings of the device's counter. Zero means that none was written.
    Ticks {
        start: u64,
        end: u64,
        window: Window,
    },
    /// It lies between the same two timestamps as the work before it, with which it forms a group.
    #[cfg(any(traced_instance, run_receiver))]
    Shared,
    /// On the host's clock.
    Placed(Interval),
    /// The device cannot time such a scope. It takes the extent of its children, if it has any.
    #[default]
    Untimed,
    /// It should have been timed, and no reading came back.
    #[cfg_attr(not(any(gpu_readback, run_receiver)), expect(dead_code))]
    Lost,
    Invalid(Fault),
}

impl Timing {
    /// For work that the host timed itself.
    pub fn host(start_ns: u64, end_ns: u64) -> Self {
        if end_ns < start_ns {
            return Self::Invalid(Fault::Reversed);
        }
        Self::Placed(Interval {
            start_ns,
            end_ns,
            device_start_ns: start_ns,
            source: TimedBy::Host,
            below_resolution: false,
        })
    }

    /// For work whose times the driver has put on the host's clock already.
    #[cfg(run_receiver)]
    pub fn on_device(start_ns: u64, end_ns: u64) -> Self {
        Self::Placed(Interval {
            start_ns,
            end_ns,
            device_start_ns: start_ns,
            source: TimedBy::Device,
            below_resolution: false,
        })
    }

    pub fn interval(&self) -> Option<Interval> {
        match self {
            Self::Placed(interval) => Some(*interval),
            _ => None,
        }
    }
}

/// Host times between which some work certainly ran. The tighter, the better the calibration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    /// Read before the work was submitted.
    pub not_before_ns: u64,
    /// Read after it was seen to be complete.
    pub not_after_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The start on the device's own clock, which no calibration moves.
    pub device_start_ns: u64,
    pub source: TimedBy,
    /// Shorter than two steps of the device's counter.
    pub below_resolution: bool,
}

impl Interval {
    pub fn duration_ns(self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

/// Where an interval comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimedBy {
    Device,
    Children,
    Host,
}

impl TimedBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Children => "children",
            Self::Host => "host",
        }
    }
}

/// Why a reading cannot be true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Zero,
    Reversed,
    Stale,
    OutOfBounds,
    #[cfg_attr(not(wgpu), expect(dead_code))]
    AfterRendering,
}

impl Fault {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Zero => "a timestamp of zero",
            Self::Reversed => "an end before its start",
            Self::Stale => "the timestamps of earlier work",
            Self::OutOfBounds => "times that do not fit between submit and completion",
            Self::AfterRendering => {
                "a start that is read too late, as Mesa 22's software driver does for dispatches \
                 and copies once a render pass has run, and newer versions do not"
            }
        }
    }
}
