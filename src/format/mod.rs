//! Trace files, in and out.
//!
//! A [`Trace`] is read from tenzr's own files, any Chrome trace, PyTorch's and JAX's profiles,
//! XPlane protobuf or OTLP JSON. It can be [analysed](Trace::summary), written as Chrome trace
//! JSON for Perfetto, or [sent](Trace::send) to a tracing backend.
//!
//! ```no_run
//! let trace = tenzr::format::Trace::open("profile.xplane.pb")?;
//! println!("{}", trace.summary().format_report());
//! trace.export_chrome_trace("profile.json.gz")?;
//! # Ok::<(), tenzr::Error>(())
//! ```

mod accounts;
mod builder;
mod check;
pub(crate) mod classify;
mod copies;
mod errors;
mod facts;
pub(crate) mod json;
mod kind;
mod read;
mod records;
mod repair;
mod send;
mod sink;
mod steps;
mod summed;
mod sums;
#[cfg(test)]
mod tests;
mod trace;
mod tree;
mod union;
mod window;
mod write;

pub(crate) use accounts::{Account, Accounts, MAX_NESTING};
use builder::TraceBuilder;
pub(crate) use classify::Exchange;
use facts::Facts;
pub(crate) use kind::Kind;
pub use read::TraceReader;
pub(crate) use records::TraceRecorder;
pub use send::{SendOptions, SendReport};
pub(crate) use sink::{FileSink, QUEUE_FULL};
pub(crate) use steps::{Steps, split_number};
pub(crate) use summed::OMITTED;
pub(crate) use sums::{KERNELS, KernelSums, Sums};
pub use trace::Trace;
pub(crate) use trace::{Counter, Event};
use trace::{FlowPhase, Ids, Slice};
pub(crate) use tree::{Nesting, parents_first};
pub(crate) use union::{Cover, Union};
use write::TraceFile;

/// The version of the files that are written. It rises when an older reader would misread them.
const FORMAT_VERSION: i64 = 1;

/// The category and name of the arrow from a launch to its kernel.
const LAUNCH: &str = "launch";

/// Where events go: into a [`Trace`], or straight into a file. Both take the same calls, which is
/// why a capture and its file give the same analysis.
trait Output {
    fn group(&mut self, name: &str, is_device: bool) -> u32;
    /// `thread_id` is unique within the group, or zero.
    fn track(&mut self, group: u32, name: &str, thread_id: u64) -> u32;
    fn rename_group(&mut self, group: u32, name: &str);
    fn rename_track(&mut self, track: u32, name: &str);
    fn event(&mut self, slice: &Slice);
    /// A point of an arrow, at the start of `at`. An end comes after the event that it points at.
    fn flow(&mut self, at: &Slice, id: u64, phase: FlowPhase);
    fn sample(&mut self, group: u32, name: &str, time_ns: i64, value: f64);
    /// Sets how many records have been lost in all, by cause.
    fn lost(&mut self, counts: &[(String, u64)]);
}
