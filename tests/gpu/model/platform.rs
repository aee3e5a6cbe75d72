//! What each platform is reported to do.

use std::time::Duration;

use super::wgpu::{Backend, Features};

/// How a platform times work. Each value is given with its source, where there is one.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    pub api: Backend,
    pub features: Features,
    pub period_ns: f32,
    pub valid_bits: u32,
    /// What the counter shows when the device is made.
    pub first_ticks: u64,
    pub drift_ppm: f64,
    /// From a submit to the start of its work on an idle device.
    pub launch: Duration,
    /// The share of a pass that is still to run when the next one starts.
    pub overlap: f64,
    /// A pass that does nothing leaves its queries as they were.
    pub skips_empty_passes: bool,
    /// How many in a hundred of the resolves that are queued before their work is complete see it.
    pub early_resolves_valid: u32,
    pub max_query_sets: usize,
    /// Every timestamp is zero.
    pub is_broken: bool,
}

/// Apple silicon.
pub const METAL: Platform = Platform {
    api: Backend::Metal,
    // It samples only at stage boundaries: https://github.com/playcanvas/engine/issues/8350
    features: Features::TIMESTAMP_QUERY,
    // wgpu-hal 30, src/metal/adapter.rs
    period_ns: 1.0,
    valid_bits: 64,
    first_ticks: 86_400_000_000_000,
    drift_ppm: 20.0,
    launch: Duration::from_micros(60),
    // https://github.com/playcanvas/engine/pull/8903
    overlap: 0.5,
    // https://github.com/gfx-rs/wgpu-native/issues/625
    skips_empty_passes: true,
    // https://github.com/gfx-rs/wgpu/issues/9414, and https://github.com/bevyengine/bevy/pull/25227
    // for the stale ticks that the others see.
    early_resolves_valid: 4,
    // https://github.com/gpuweb/gpuweb/issues/3652, and for the whole process:
    // https://github.com/WebKit/WebKit/pull/48756
    max_query_sets: 32,
    is_broken: false,
};

/// A discrete card. It takes any number of submissions, so its queue gets as deep as a test likes.
pub const VULKAN_CARD: Platform = Platform {
    api: Backend::Vulkan,
    features: Features::TIMESTAMP_QUERY
        .union(Features::TIMESTAMP_QUERY_INSIDE_ENCODERS)
        .union(Features::TIMESTAMP_QUERY_INSIDE_PASSES),
    // Vulkan's `timestampPeriod` is the device's own. This one is of a 19.2 MHz counter.
    period_ns: 52.083,
    // The least that Vulkan allows for `timestampValidBits`, and that wgpu-hal 30 accepts.
    valid_bits: 36,
    first_ticks: 1 << 30,
    drift_ppm: -300.0,
    launch: Duration::from_micros(30),
    // Vulkan starts commands in order, and lets them overlap where no barrier lies between.
    overlap: 0.25,
    skips_empty_passes: false,
    early_resolves_valid: 100,
    max_query_sets: usize::MAX,
    is_broken: false,
};
