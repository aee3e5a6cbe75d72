//! GPU work in the distributed traces that you already read.
//!
//! [`TenzrLayer`](struct@TenzrLayer) turns `tracing` spans into OTLP spans, for Jaeger, Tempo or any
//! collector. The GPU front ends add each kernel under the span that launched it.
//!
//! ```no_run
//! use tenzr::TenzrLayer;
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(TenzrLayer).init();
//! tracing::info_span!("request", user = 7).in_scope(|| tracing::info!("hello"));
//! ```
//!
//! | To | See |
//! |---|---|
//! | Set the layer up in code, flush it, read its counts | [`Builder`], [`Guard`], [`Stats`] |
//! | Carry a trace across services | [`SpanExt`] |
//! | Put trace ids on log lines | [`with_trace_ids`] |
//! | Work beside OpenTelemetry | `otel_0_32` and `otel_0_33`, behind their features |
//! | Trace GPU work | `wgpu_30`, `wgpu_31` and `cuda`, behind their features, and [`gpu`] |
//! | Add tracing to a GPU engine | [`engine`] |
//! | Mark ranges, or record work that was timed elsewhere | [`marker`], [`device`] |
//! | Profile with no backend | [`profiler`], [`analysis`], [`format`](mod@format) |
//! | Watch the hardware, or use vendors' tools | `hardware`, `nvtx`, `roctx` and `pjrt`, behind their features |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(
    browser,
    allow(dead_code, unused_imports, reason = "nothing is timed or sent there")
)]

mod bridge;
mod error;
mod export;
mod frontend;
mod layer;
#[cfg(doctest)]
mod manual;
mod pipeline;
mod record;
mod settings;
mod setup;
mod spans;
mod sys;

#[doc(hidden)]
#[path = "internal.rs"]
pub mod __internal;
pub mod analysis;
pub mod device;
pub mod format;
pub mod gpu;
#[cfg(feature = "hardware")]
pub mod hardware;
pub mod marker;
#[cfg(feature = "otel-0_32")]
#[path = "otel/v0_32.rs"]
pub mod otel_0_32;
#[cfg(feature = "otel-0_33")]
#[path = "otel/mod.rs"]
pub mod otel_0_33;
pub mod profiler;

#[cfg(feature = "nvtx")]
pub use bridge::nvtx;
#[cfg(feature = "pjrt")]
pub use bridge::pjrt;
#[cfg(feature = "roctx")]
pub use bridge::roctx;
pub use error::{Error, ErrorKind, Result};
pub use export::otlp::Protocol;
#[cfg(feature = "cuda")]
pub use frontend::cuda;
pub use frontend::engine;
#[cfg(feature = "wgpu-30")]
pub use frontend::wgpu_30;
#[cfg(feature = "wgpu-31")]
pub use frontend::wgpu_31;
pub use layer::{SpanExt, Status, TenzrLayer, WithTraceIds, current_ids, with_trace_ids};
pub use pipeline::{Handle, LossReason, Stats};
pub use record::{Sampler, SpanId, TraceId, Value};
pub use setup::{Builder, Guard, TenzrLayer};
