//! The GPU front ends. Each knows one API, and hands its timestamps to [`crate::gpu`].

#[cfg(wgpu)]
mod blocked;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod engine;
#[cfg(any(traced_instance, run_receiver))]
mod labels;
#[cfg(wgpu)]
mod mesa;
#[cfg(any(traced_instance, run_receiver))]
#[cfg_attr(
    not(all(feature = "wgpu-30-auto", feature = "cli", target_os = "linux")),
    allow(dead_code, unused_imports, reason = "each of the two uses a part")
)]
mod naming;
#[cfg(wgpu)]
mod physical_device;
#[cfg(wgpu)]
mod query_sets;
#[cfg(wgpu)]
mod rendering;
pub mod run;
#[cfg(any(traced_instance, run_receiver))]
mod tree;
#[cfg(feature = "wgpu-30")]
#[path = "wgpu/mod.rs"]
pub mod wgpu_30;
#[cfg(feature = "wgpu-31")]
pub mod wgpu_31;
