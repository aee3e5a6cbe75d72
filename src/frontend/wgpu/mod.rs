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
//!
//! # Limits
//!
//! - A dispatch on a plain `&mut wgpu::ComputePass` is timed with its pass, but is not counted.
//! - wgpu-profiler passes ticks as `f64`, so times are rounded to 256 ns on a driver that counts
//!   nanoseconds from 1970.
//! - `submit`, `wait`, `read_buffer` and `export_frame` pass on the panic of a callback that their poll
//!   runs. Flushes and the exit stop it. A drop polls only if it frees the last `Queue`.
//! - wgpu panics when it polls a lost device. tenzr catches that in its own polls, except under
//!   `panic = "abort"`.
//! - A front end that a forked child inherits times nothing there, and its flushes return an error.
//!
//! # Platforms
//!
//! - **GL.** wgpu panics on a thread that waits six seconds for the context, so tenzr's thread sits out each
//!   submit. Under `panic = "abort"` there is no such thread, and an idle program's last spans wait for its
//!   next traced submit, a flush or the exit. With Mesa 22.3, timestamps after a render pass can be
//!   reversed, which `LP_NUM_THREADS=0` prevents.
//! - **Metal.** An empty pass is invalid. An early resolve gives old ticks, so tenzr resolves on a later
//!   encoder or in a poll, and the spans are lost if that encoder is dropped. tenzr's front ends share 24 of
//!   the process's 32 query sets, and scopes on a bare `GpuProfiler` use the rest. A program that resolves and
//!   ends its frames on that does so too early, and most of its scopes are invalid. It should call
//!   `export_frame` in every frame, since only three such frames are kept.
//! - **Browsers.** The layer only passes trace context on, and scopes are plain wgpu calls. This feature
//!   turns on wgpu's `fragile-send-sync-non-atomic-wasm` there.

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
