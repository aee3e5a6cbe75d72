//! Names what limits a run.

use std::fmt;

use super::units::{percent, sum};
use super::{DeviceSummary, ProfileSummary};

/// What takes the largest part of a trace, as its busiest device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bottleneck {
    /// Kernels.
    Compute,
    /// Copies that nothing hides.
    Transfer,
    /// Communication that compute does not hide.
    Collectives,
    /// The host is in a synchronising call while the device has no work.
    Synchronization,
    /// The device has no work, and waits for the host.
    Idle,
    /// The trace holds no device work.
    NoDeviceWork,
    /// The device's work is not the largest part, and the trace has no
    /// [whole timeline](ProfileSummary::has_whole_timeline) to tell what the rest is.
    Unknown,
}

impl Bottleneck {
    /// The name in JSON reports: `compute`, `transfer`, `collectives`, `synchronization`, `idle`,
    /// `no_device_work` or `unknown`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Transfer => "transfer",
            Self::Collectives => "collectives",
            Self::Synchronization => "synchronization",
            Self::Idle => "idle",
            Self::NoDeviceWork => "no_device_work",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Transfer => "memory transfer",
            Self::Collectives => "collective communication",
            Self::Idle => "an idle GPU",
            Self::NoDeviceWork => "unknown, as there is no GPU work",
            Self::Unknown => "unknown, as the trace has only part of the GPU's timeline",
            Self::Compute | Self::Synchronization => self.name(),
        })
    }
}

/// The result of [`ProfileSummary::identify_bottlenecks`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BottleneckReport {
    /// The largest cause.
    pub primary_bottleneck: Bottleneck,
    /// Compute time over collective time, on all devices. `None` if there are no collectives.
    pub compute_to_comm_ratio: Option<f64>,
    /// Transfer time as a percentage of busy time, on all devices.
    pub memory_transfer_pct: f64,
    /// Collective time as a percentage of busy time, on all devices.
    pub collective_comm_pct: f64,
    /// The percentage of collective time that compute hides. `None` if there are no collectives.
    pub collective_overlap_pct: Option<f64>,
    /// What to try, the most promising first.
    pub recommendations: Vec<String>,
}

impl BottleneckReport {
    /// The report as text, as `Display` gives it.
    pub fn format(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for BottleneckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Bottleneck: {}", self.primary_bottleneck)?;
        for (number, advice) in (1..).zip(&self.recommendations) {
            write!(f, "\n{number:>3}.")?;
            let mut column = 4;
            for word in advice.split(' ') {
                let width = word.chars().count() + 1;
                if column + width > 100 && column > 4 {
                    f.write_str("\n    ")?;
                    column = 4;
                }
                write!(f, " {word}")?;
                column += width;
            }
        }
        if !self.recommendations.is_empty() {
            writeln!(f)?;
        }
        if let Some((ratio, overlap)) = self.compute_to_comm_ratio.zip(self.collective_overlap_pct)
        {
            let collective = self.collective_comm_pct;
            writeln!(
                f,
                "\nCollectives take {collective:.1}% of busy time, and compute hides {overlap:.1}% of them. \
                 Compute to communication: {ratio:.2} to 1."
            )?;
        }
        Ok(())
    }
}

impl ProfileSummary {
    /// Finds what limits the run.
    ///
    /// The trace is split into five parts, as the busiest device sees it: compute, exposed
    /// collectives, exposed transfers, exposed synchronisation, and the idle rest. The largest is
    /// the primary bottleneck. Only the steady state is judged: a start-up, a rare slow step, the time
    /// between a server's requests and the time in which missing work may have run are left out.
    ///
    /// Without a [whole timeline](Self::has_whole_timeline), the last two parts give way to one: the
    /// rest of the time in which any span was open, which is [`Bottleneck::Unknown`].
    pub fn identify_bottlenecks(&self) -> BottleneckReport {
        let total = |figure: fn(&DeviceSummary) -> f64| sum(self.devices.iter().map(figure));
        let (busy_us, collective_us) = (
            total(|device| device.busy_us),
            total(|device| device.collective_us),
        );
        let hidden_us = collective_us - total(|device| device.exposed_collective_us);
        BottleneckReport {
            primary_bottleneck: self
                .parts()
                .first()
                .map_or(Bottleneck::NoDeviceWork, |part| part.0),
            compute_to_comm_ratio: (collective_us > 0.0)
                .then(|| total(|device| device.compute_us) / collective_us),
            memory_transfer_pct: percent(total(|device| device.transfer_us), busy_us),
            collective_comm_pct: percent(collective_us, busy_us),
            collective_overlap_pct: (collective_us > 0.0)
                .then(|| percent(hidden_us.max(0.0), collective_us)),
            recommendations: self
                .advice()
                .into_iter()
                .map(|advice| advice.text)
                .collect(),
        }
    }

    /// The judged time as the busiest device sees it, the largest part first.
    pub(super) fn parts(&self) -> Vec<(Bottleneck, f64)> {
        let Some(device) = self.judged_device() else {
            return Vec::new();
        };
        let idle_us = (self.judged.total_us - device.busy_us).max(0.0);
        let sync_us = device.exposed_sync_us.min(idle_us);
        let mut parts = vec![
            (Bottleneck::Compute, device.compute_us),
            (Bottleneck::Collectives, device.exposed_collective_us),
            (Bottleneck::Transfer, device.exposed_transfer_us),
        ];
        // Where kernels are missing from the trace, the device only seems to have no work.
        if !self.has_whole_timeline {
            parts.push((Bottleneck::Unknown, self.traced_us - device.busy_us));
        } else if !self.lacks_work() {
            parts.extend([
                (Bottleneck::Synchronization, sync_us),
                (Bottleneck::Idle, idle_us - sync_us),
            ]);
        }
        parts.sort_by(|a, b| b.1.total_cmp(&a.1));
        parts
    }
}
