//! GPU spans for wgpu 30, from timestamp queries.
//!
//! To time an engine that owns its encoders, hand it a `traced_instance`, behind the feature
//! `wgpu-30-auto`. To open scopes by hand, request the device with [`timing_features`], and pick a
//! front end:
//!
//! - [`GpuTracer`] for a service, whose requests encode and submit concurrently;
//! - [`GpuProfilerWrapper`] for a render loop, which keeps its wgpu-profiler calls.
//!
//! Each scope at or above the threshold becomes a `gpu_kernel: {label}` span. Its parent is the
//! `tracing` span that was current when the scope opened, and its times are when the GPU did the
//! work. With no [`TenzrLayer`](struct@crate::TenzrLayer) installed, scopes are plain wgpu calls.

/// Keeps the code for this version of wgpu.
#[cfg(all(feature = "wgpu-30-auto", not(browser)))]
macro_rules! versioned {
    (30 => { $($kept:tt)* } 31 => { $($other:tt)* }) => { $($kept)* };
}

#[cfg(feature = "wgpu-30-auto")]
#[cfg_attr(not(browser), path = "../auto/mod.rs")]
#[cfg_attr(browser, path = "../untraced.rs")]
pub(crate) mod auto;
mod collector;
mod encoder;
mod host;
mod link;
mod open;
mod probe;
mod profiler;
mod recording;
mod results;
mod scope;
mod tracer;
mod waits;
mod watch;
mod wrapper;

#[cfg(feature = "wgpu-30-auto")]
pub use auto::traced_instance;
pub use encoder::Encoder;
pub use open::Label;
pub use profiler::Profiler;
pub use scope::Scope;
pub use tracer::GpuTracer;
pub use watch::Recorder;
pub use wrapper::GpuProfilerWrapper;
pub use {wgpu, wgpu_profiler};

pub use crate::gpu::config::GpuTracerConfig;

/// The timestamp features that `adapter` has, to add to a device's `required_features`.
pub fn timing_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    adapter.features() & wgpu_profiler::GpuProfiler::ALL_WGPU_TIMER_FEATURES
}
