//! The places that devices are found in.

use super::probe::Probe;
use super::{SamplerConfig, amd, cpu, drm, intel, nvidia};
use crate::{Error, Result};

/// A family of devices that are found and read in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The processors and main memory, as one device.
    Cpu,
    /// NVIDIA GPUs, through the driver's NVML library.
    Nvidia,
    /// GPUs of Linux's `amdgpu` driver, through sysfs.
    Amd,
    /// GPUs of Linux's `i915` and `xe` drivers, through sysfs and Level Zero.
    Intel,
}

impl Source {
    /// Every source.
    pub const ALL: &'static [Self] = &[Self::Cpu, Self::Nvidia, Self::Amd, Self::Intel];

    /// `cpu`, `nvidia`, `amd` or `intel`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
            Self::Intel => "intel",
        }
    }

    /// Whether this machine has a device of this source that can be sampled. To learn why not,
    /// read the error of [`Sampler::device`](super::Sampler::device).
    pub fn is_available(self, config: &SamplerConfig) -> bool {
        self.discover(config, &mut Vec::new())
            .iter()
            .any(Result::is_ok)
    }

    /// Each device by its index, or why it cannot be read. A source without devices gives one
    /// error. Sensors that exist but are closed to this process are reported in `skipped`.
    pub(super) fn discover(
        self,
        config: &SamplerConfig,
        skipped: &mut Vec<Error>,
    ) -> Vec<Result<Probe>> {
        match self {
            Self::Cpu => vec![cpu::probe(config, skipped)],
            Self::Nvidia => nvidia::probes(config),
            Self::Amd => drm::probes(config, "AMD", &["amdgpu"], amd::add_sensors),
            Self::Intel => drm::probes(config, "Intel", &["i915", "xe"], |probe, card| {
                intel::add_sensors(probe, card, skipped)
            }),
        }
    }
}
