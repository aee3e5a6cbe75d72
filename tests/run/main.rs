//! `tenzr run`, on Mesa's software driver and on a simulated card. The traced programs are these
//! tests themselves.
#![cfg(all(feature = "cli", feature = "wgpu-30", target_os = "linux"))]

#[path = "../shifted_clock/mod.rs"]
mod shifted_clock;
#[path = "../support/mod.rs"]
mod support;
#[path = "../workload/mod.rs"]
mod workload;

mod clock;
mod commands;
mod devices;
mod folder;
mod harness;
mod keep;
mod lavapipe;
mod looking;
mod names;
mod obedient;
mod output;
mod pause;
mod process;
mod proxy;
mod proxy_http2;
mod raw;
mod requests;
mod server;
mod service;
mod sharing;
mod signals;
mod simulated;
mod spirv;
mod stopped;
mod timing;

use tenzr::wgpu_30::wgpu;
