//! `tenzr run --cuda`, on a mock driver and a mock CUPTI. The traced programs are these tests themselves.
//! `scripts/gpu-check` runs those of `any_gpu` on the machine's driver.
#![cfg(all(feature = "cli", target_os = "linux", target_env = "gnu"))]

#[path = "../run/harness.rs"]
#[allow(dead_code, reason = "the rest is for Vulkan")]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod any_gpu;
mod driver;
mod harm;
mod mock;
mod programs;
#[path = "../run/server.rs"]
#[allow(dead_code, reason = "the rest is for the proxy's own tests")]
mod server;
mod serving;
mod work;
