//! Simulated devices behind wgpu's own interface, so that the real front ends run against what
//! hardware is reported to do. They know the true time of every pass.

mod api;
mod bench;
mod clock;
mod machine;
mod platform;
mod scopes;
mod sharing;
mod traced;

use platform::{METAL, Platform, VULKAN_CARD};
use tenzr::wgpu_30::wgpu;
