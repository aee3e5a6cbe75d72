//! GPU spans for wgpu 31.
//!
//! `traced_instance`, behind the feature `wgpu-31-auto`, times every pass, dispatch and copy of the
//! engine that it is handed to. Scopes that are opened by hand need wgpu-profiler, and so wgpu 30.

/// Keeps the code for this version of wgpu.
#[cfg(all(feature = "wgpu-31-auto", not(browser)))]
macro_rules! versioned {
    (30 => { $($other:tt)* } 31 => { $($kept:tt)* }) => { $($kept)* };
}

#[cfg(feature = "wgpu-31-auto")]
#[allow(clippy::duplicate_mod, reason = "one source serves each version")]
#[cfg_attr(not(browser), path = "auto/mod.rs")]
#[cfg_attr(browser, path = "untraced.rs")]
mod auto;

#[cfg(feature = "wgpu-31-auto")]
pub use auto::traced_instance;
pub use wgpu31 as wgpu;

pub use crate::gpu::config::GpuTracerConfig;
