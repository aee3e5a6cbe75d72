//! Why scopes were lost. Each text completes "GPU scopes were lost because".

pub(crate) type Loss = &'static str;

pub(crate) const NO_RESULTS: Loss = "their results did not arrive in time";
#[cfg(any(wgpu, run_receiver))]
pub(crate) const DEVICE_LOST: Loss = "the device was lost";
#[cfg(wgpu)]
pub(crate) const NEVER_SUBMITTED: Loss = "their encoder was never submitted";
#[cfg(wgpu)]
pub(crate) const NO_QUERY_SET: Loss =
    "too many were waiting for results (see GpuTracerConfig::max_query_sets)";
