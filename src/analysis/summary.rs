//! The figures that describe a trace.

use super::idle::IdleCause;
use super::launchers::Launchers;
use super::rank_table::{CollectiveRuns, Ranks};
use super::requests::Request;
use super::samples::Samples;
use super::steady::{Reason, SetAside};
use super::steps::Step;
use crate::record::keys::gpu::{OTHER_KERNELS, UNSAMPLED_KERNELS};

/// Where the time of a trace went. Get one from [`Trace::summary`](crate::format::Trace::summary).
///
/// [`format_report`](Self::format_report) and [`to_json`](Self::to_json) also give the slowest
/// requests, the causes of idle time, device time by launcher, the steps and the ranks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProfileSummary {
    /// Spans, device work and instants. Counter samples are not events.
    pub total_events: u64,
    /// From the first start to the last end, on the host or any device. If only some steps or a window
    /// were read, it begins when the devices have finished the work that was left out.
    pub total_duration_us: f64,
    /// The devices that did work, by name.
    pub devices: Vec<DeviceSummary>,
    /// Kernels and collectives, by total time, without the scopes that enclose them.
    pub kernels: Vec<KernelSummary>,
    /// Copies and memsets, by total time.
    pub transfers: Vec<KernelSummary>,
    /// Spans on the host, by self time.
    pub host_spans: Vec<HostSpanStats>,
    /// The hardware that was sampled, by name.
    pub hardware: Vec<HardwareSummary>,
    /// Records that the producer lost. The other figures leave them out.
    pub lost_records: u64,
    /// See [`Trace::warnings`](crate::format::Trace::warnings).
    pub warnings: Vec<String>,
    /// Whether all device work has a place in time. If some is known only from the `gpu_summary`
    /// spans of a backend's download, nothing is said of the gaps in a device's work.
    pub has_whole_timeline: bool,
    /// The time in which any span was open. In a download, what lies between is not known.
    pub(super) traced_us: f64,
    /// The part of the total duration in which the profiler itself was starting or stopping.
    pub(super) profiler_us: f64,
    pub(super) requests: Vec<Request>,
    pub(super) launchers: Launchers,
    pub(super) steps: Vec<Step>,
    pub(super) ranks: Ranks,
    /// The process's number in its job, if the file says.
    pub(super) rank: Option<u64>,
    /// When the run starts, on the clock of the file.
    pub(super) start_ns: i64,
    pub(super) host_collectives: CollectiveRuns,
    pub(super) slow_step: Option<SlowStep>,
    pub(super) judged: Judged,
    pub(super) samples: Samples,
    /// The names of work whose duration cannot be trusted.
    pub(super) overruns: Vec<String>,
}

/// The time that the verdict and the advice rest on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Judged {
    pub total_us: f64,
    /// The rest of the run.
    pub set_aside: Vec<SetAside>,
    /// The devices within that time. Empty if nothing is set aside.
    pub devices: Vec<DeviceSummary>,
    /// The holes in that time in which missing work may have run.
    pub unknown_us: f64,
}

/// The slowest of the steps that are set aside.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SlowStep {
    pub position: usize,
    pub is_start_up: bool,
    /// How many more there are.
    pub others: usize,
    pub cause: StepCause,
}

/// What accounts for at least half of a step's extra time.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum StepCause {
    /// The device has no work, while the span of this name runs.
    Host(Option<String>),
    Work {
        name: String,
        is_collective: bool,
        /// The length of a run that is enough by itself.
        one_run_us: Option<f64>,
    },
    /// Many kernels together.
    MuchWork,
}

impl ProfileSummary {
    /// The total duration, less the profiler's own.
    pub(super) fn run_us(&self) -> f64 {
        self.total_duration_us - self.profiler_us
    }

    /// Whether a gap between a device's spans is time in which it had no work.
    pub(super) fn knows_idle_time(&self) -> bool {
        self.has_whole_timeline && !self.lacks_work()
    }

    /// Whether so much work is missing that the GPU may well have been busy, however idle it seems.
    pub(super) fn lacks_work(&self) -> bool {
        let Judged {
            total_us,
            unknown_us,
            ..
        } = self.judged;
        let busy_us = self.judged_device().map_or(0.0, |device| device.busy_us);
        unknown_us * 9.0 >= total_us.max(f64::MIN_POSITIVE)
            && total_us - busy_us < busy_us + unknown_us
    }

    /// Whether the busy time may be too low.
    pub(super) fn misses_any_work(&self) -> bool {
        self.lost_records > 0 || self.set_aside_us(Reason::MissingWork) > self.run_us() / 100.0
    }

    /// The time that is not judged for this reason.
    pub(super) fn set_aside_us(&self, reason: Reason) -> f64 {
        let part = self.judged.set_aside.iter().find(|it| it.reason == reason);
        part.map_or(0.0, |it| it.total_us)
    }

    /// The [busiest](Self::busiest) device, within the time that is judged.
    pub(super) fn judged_device(&self) -> Option<&DeviceSummary> {
        let whole = self.busiest()?;
        let mut devices = self.judged.devices.iter();
        devices.find(|it| it.name == whole.name).or(Some(whole))
    }

    pub(super) fn work(&self) -> impl Iterator<Item = &KernelSummary> {
        self.kernels.iter().chain(&self.transfers)
    }

    /// The device that the bottleneck and the idle causes are about. Waiting for a straggler makes
    /// the others look as busy as it is.
    pub(super) fn busiest(&self) -> Option<&DeviceSummary> {
        let slow = self.ranks.straggler.as_ref();
        let row = slow.and_then(|slow| self.ranks.rows.iter().find(|row| row.rank == slow.rank));
        let straggler =
            row.and_then(|row| self.devices.iter().find(|device| device.name == row.device));
        straggler.or_else(|| {
            self.devices
                .iter()
                .min_by(|a, b| b.busy_us.total_cmp(&a.busy_us))
        })
    }
}

/// The time of one GPU. Each figure is a union, so work on several queues at once counts once.
///
/// Work that is known only from summaries is added up instead, to at most the time that they span.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceSummary {
    /// The name that the trace gives it.
    pub name: String,
    /// From its first work's start to its last work's end.
    pub total_us: f64,
    /// Time with any kernel, copy or memset running.
    pub busy_us: f64,
    /// `total_us` less `busy_us`.
    pub idle_us: f64,
    /// Time with a memset, or a kernel that is not a collective, running.
    pub compute_us: f64,
    /// Time with a copy running.
    pub transfer_us: f64,
    /// Time with a collective running.
    pub collective_us: f64,
    /// Transfer time that neither compute nor a collective covers.
    pub exposed_transfer_us: f64,
    /// Collective time that compute does not cover.
    pub exposed_collective_us: f64,
    /// Time, anywhere in the trace, in which the host waited for a device while this one had no work.
    /// Zero without a [whole timeline](ProfileSummary::has_whole_timeline).
    pub exposed_sync_us: f64,
    pub(super) longest_gap: Option<Gap>,
    /// Its own part of the tables, by total time.
    pub(super) work: Vec<KernelSummary>,
    pub(super) kernel_runs: u64,
    /// The runs that took less than their launch, and that were not part of a graph.
    pub(super) brief_launches: u64,
    /// Whether the causes of its idle time were looked for.
    pub(super) is_explained: bool,
    pub(super) idle_causes: Vec<IdleCause>,
    pub(super) collective_runs: CollectiveRuns,
}

/// A stretch in which a device has no work.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gap {
    /// From the start of the trace.
    pub start_us: f64,
    pub length_us: f64,
    /// The work that ends it.
    pub before: String,
}

/// What kind of work a device did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum WorkKind {
    /// A kernel or a pass.
    Kernel,
    /// Communication between devices, such as an all-reduce.
    Collective,
    /// A copy.
    Transfer,
    /// Filling memory, which counts as compute.
    Memset,
}

impl WorkKind {
    /// The lower-case name, as in JSON reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Collective => "collective",
            Self::Transfer => "transfer",
            Self::Memset => "memset",
        }
    }
}

/// All runs of one kernel, collective or copy, on all devices.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelSummary {
    /// Its name in the trace. `(other)` stands for the kernels that a summary does not list.
    pub name: String,
    /// What kind of work it is.
    pub kind: WorkKind,
    /// How often it ran.
    pub count: u64,
    /// The sum over its runs.
    pub total_us: f64,
    /// The average run.
    pub mean_us: f64,
    /// The median run, unless [`is_summed`](Self::is_summed).
    pub median_us: Option<f64>,
    /// The shortest run, or zero if [`is_summed`](Self::is_summed).
    pub min_us: f64,
    /// The longest run.
    pub max_us: f64,
    /// The bytes moved in all, if every run says.
    pub bytes: Option<u64>,
    /// Whether some of its runs are known only by their sum, which does not give the shortest.
    pub is_summed: bool,
    /// Whether some of its time was apportioned from timestamps that it shared with other work. A
    /// comparison of two runs has no row for it.
    pub is_estimated: bool,
}

impl KernelSummary {
    pub(super) fn known_min_us(&self) -> Option<f64> {
        (!self.is_summed).then_some(self.min_us)
    }

    /// Whether the row is one kernel, and not whichever ones the summaries did not list.
    pub(super) fn is_named(&self) -> bool {
        self.name != OTHER_KERNELS && self.name != UNSAMPLED_KERNELS
    }
}

/// All host spans with one name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HostSpanStats {
    /// The spans' name.
    pub name: String,
    /// How many there are.
    pub count: u64,
    /// The sum of their durations. One that is entered many times counts its busy time.
    pub total_us: f64,
    /// The part of that which their children on the host do not cover.
    pub self_us: f64,
    /// Whether they wait for a device.
    pub is_sync: bool,
    /// The part of the self time in which they wait for a span on another thread.
    pub(super) waiting_us: f64,
    pub(super) longest_us: f64,
}

/// What the samples of one CPU or GPU say.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HardwareSummary {
    /// The sampled device.
    pub name: String,
    /// The energy used from its first sample to its last.
    pub energy_j: Option<f64>,
    /// The highest power sampled.
    pub peak_power_w: Option<f64>,
    /// The most memory seen in use.
    pub peak_memory_bytes: Option<u64>,
    /// One entry for each reason for which it was throttled.
    pub throttling: Vec<Throttling>,
}

/// The time for which a device was throttled for one reason.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Throttling {
    /// `power`, `thermal` or `other`.
    pub reason: String,
    /// How long, in all. A sample holds until the next.
    pub duration_us: f64,
    /// The kernels that ran slowly during it, by their total time then.
    pub slow_kernels: Vec<String>,
}
