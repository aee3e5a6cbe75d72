//! The one path from producers to sinks.
//!
//! A span is [open](crate::spans) until it ends, and is then [emitted](emitter) into its thread's lane. Full lanes
//! go to a bounded [queue]. One [worker] empties the queue into the [sinks](Sink), and sweeps the
//! lanes of quiet threads. GPU work is [submitted](submit) to the same queue, and [summed up](gpu) on the
//! worker. While only slow traces are kept, the [tail] stands before the exporters.
//! The [accounts] follow every span until it is delivered or counted as lost.
//! Producers reach all of it through a [`Handle`], which the [registry] starts. It runs until it is
//! [shut down](flush), or until the [process ends](ending).
//!
//! # Lock order
//!
//! A thread that holds one of these takes only those below it.
//!
//! 1. A span's lock, in its slot. While a new span's fields are formatted, the program's code can
//!    take other spans' locks, but no other thread knows the new one yet.
//! 2. The list of lanes, which is never held together with a lane.
//! 3. A half of a thread's lane.
//! 4. A half of the common lane.
//! 5. A half of the queue's inbox, or of its list of new lanes.
//! 6. An exporter's outbox, which only the worker takes.
//! 7. Any one of the rest: the accounts, the commands, the spares, an overflow map, the pauses and the
//!    diagnostics. The list of pipelines is held only to read it, or to look a range up.
//!
//! No lock is held during I/O or a call of a user's reporter. Closing a span takes 1, 3 and 5, an
//! overflow map if the span is in one, and only tries for the spares. The worker holds at most one
//! of any two [halves], and reads the open spans only once after each step of the wall clock.
//!
//! A forked child takes none of them but the list of pipelines, which is held across the fork.
//! The slot, the first entry and [wake] each say who may touch their lock-free fields, and `tests/`
//! checks that with loom.

mod accounts;
mod command;
mod discovery;
mod emitter;
mod ending;
mod flush;
mod gpu;
mod gpu_record;
mod halves;
mod handle;
mod offload;
mod offsets;
mod queue;
mod registry;
mod settle;
mod sink;
mod spares;
mod stats;
mod submit;
mod tail;
#[cfg(test)]
mod tests;
mod wake;
mod worker;

use crate::sys::primitives;

pub(crate) use accounts::{Account, Budget};
pub(crate) use command::SinkId;
pub(crate) use ending::IN_PLACE_OF_HANDLERS;
pub use handle::Handle;
pub(crate) use sink::{Blocking, Flushable, Outcome, Polling, Sink, SinkContext, WorkerSource};
pub(crate) use stats::TOO_LARGE_FOR_QUEUE;
pub use stats::{LossReason, Stats};
