//! The GPU front ends. Each knows one API, and hands its timestamps to [`crate::gpu`].

#[cfg(feature = "cuda")]
pub mod cuda;
pub mod engine;
pub mod vulkan;
#[cfg(feature = "wgpu-30")]
#[path = "wgpu/mod.rs"]
pub mod wgpu_30;
#[cfg(feature = "wgpu-31")]
pub mod wgpu_31;
