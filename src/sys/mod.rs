//! The process: its clock, threads, forks, locks, files and host. Nothing here knows of spans.

pub(crate) mod clock;
pub(crate) mod diagnostics;
pub(crate) mod env;
pub(crate) mod exit;
pub(crate) mod file;
#[cfg_attr(browser, path = "no_host.rs")]
pub(crate) mod host;
mod import;
pub(crate) mod memory;
pub(crate) mod panic;
pub(crate) mod primitives;
pub(crate) mod process;
pub(crate) mod run;
#[cfg(unix)]
pub(crate) mod signal;
#[cfg(unix)]
mod signal_mask;
pub(crate) mod stderr;
pub(crate) mod sync;
#[cfg(unix)]
pub(crate) mod teardown;
pub(crate) mod text;
pub(crate) mod thread;
