//! The one path from producers to sinks.
//!
//! A span is [open] until it ends, and is then [emitted](emitter) into its thread's lane. Full lanes
//! go to a bounded [queue]. One [worker] empties the queue into the [sinks](Sink), and sweeps the
//! lanes of quiet threads. The [accounts] follow every span until it is delivered or counted as
//! lost. Producers reach all of it through a [`Handle`], which the [registry] starts and ends.
//!
//! The files import each other without a circle, in the order of `.ci/checks/imports.py`.

mod accounts;
mod command;
mod diagnostics;
mod discovery;
mod emitter;
mod flush;
mod handle;
mod open;
mod queue;
mod registry;
mod settings;
mod sink;
mod stats;
mod worker;

pub(crate) use accounts::{Account, Budget};
pub(crate) use command::SinkId;
pub(crate) use diagnostics::{Diagnostics, Reporter};
pub use handle::Handle;
#[allow(unused_imports)]
pub(crate) use open::{OpenSpan, OpenSpans, PauseScope, SpanKey};
pub(crate) use settings::Settings;
pub(crate) use sink::{MetricSource, Settled, Sink, SinkContext, Source};
pub(crate) use stats::TOO_LARGE_FOR_QUEUE;
pub use stats::{LossReason, Stats};
