//! GPU work as spans, whatever API timed it: its kinds and its statistics.
//!
//! A front end, such as `tenzr::wgpu_30`, takes a `GpuTracerConfig` and reports [`GpuStats`].

// A front end owns a `Collector`, which holds an `Engine`, and for each piece of work it:
//
// 1. asks `Engine::origin` whether to record it, and under which span;
// 2. lists the results as `Scope`s, with raw ticks and the host times that bound them;
// 3. calls `Engine::place` (`placement`, `calibration`), then `Engine::export` (`selection`,
//    `labels`, `stats`, `outlier`), which hands the worker what each span launched (`submissions`,
//    `spans`).
//
// One that can ask the driver for the counter's value also calls `Engine::calibrate_if_due`.
//
// Only `collector` and `engine` read a clock or touch the pipeline. The rest is pure.

mod calibration;
mod collector;
#[cfg(gpu_readback)]
pub(crate) mod completions;
pub(crate) mod config;
mod counter;
pub(crate) mod describe;
mod device;
mod engine;
#[cfg(any(traced_instance, run_receiver))]
mod groups;
mod labels;
pub(crate) mod loss;
mod metrics;
#[cfg(explicit_scopes)]
pub(crate) mod nesting;
mod outlier;
pub(crate) mod own_queries;
mod placement;
mod scope;
mod selection;
#[cfg(any(traced_instance, run_receiver))]
#[cfg_attr(
    not(traced_instance),
    expect(dead_code, unused_imports, reason = "the layer plans the groups")
)]
pub(crate) mod sharing;
mod spans;
mod stats;
mod submissions;

pub(crate) use collector::{Backend, Collector, CollectorGuard, Round};
#[cfg(any(traced_instance, run_receiver))]
pub(crate) use counter::ClockReading;
pub(crate) use device::DeviceInfo;
pub(crate) use engine::Engine;
pub(crate) use loss::Loss;
pub(crate) use placement::Storage;
#[cfg(any(wgpu, run_receiver))]
pub(crate) use scope::Fault;
pub use scope::{Direction, ScopeKind};
pub(crate) use scope::{Scope, Timing, Window, Work};
pub use stats::{GpuStats, KernelStats};
#[cfg(any(gpu_readback, run_receiver))]
pub(crate) use {device::DeviceUuid, scope::Dispatches};
#[cfg(run_receiver)]
pub(crate) use {groups::scope_for_all, scope::Edges, scope::LongGroup};

#[cfg(test)]
mod tests;
