//! Trace files, their analysis and the `tenzr` command, as a user meets them.

mod analysis;
mod answers;
mod cases;
mod checks;
mod convert;
mod devices;
mod diff;
mod download;
mod exported;
mod fuzz;
mod helpers;
mod other_formats;
mod ranks;
mod readers;
mod refusals;
mod send;
mod shared_data;
mod steady;
mod summaries;
#[path = "../support/mod.rs"]
mod support;
mod throttling;
mod vendors;
mod waits;
mod window;
