//! For the authors of GPU engines: spans from timestamps that the engine took itself.
//!
//! An engine asks its [`Tracer`] for a [`Parent`] where work is begun, and sends that along with the
//! work. Once the device has finished, any thread hands the raw ticks in. They are put on the host's
//! clock, checked, sampled and counted like those of tenzr's own front ends.
//!
//! ```
//! use std::time::Instant;
//! use tenzr::engine::{GpuTracerConfig, Scope, Tracer};
//! # use tracing_subscriber::prelude::*;
//! # let (layer, _guard) = tenzr::TenzrLayer::builder().ignore_environment().otlp(false).build()?;
//! # tracing_subscriber::registry().with(layer).init();
//! # fn run_with_timestamps() -> (u64, u64) {
//! #     std::thread::sleep(std::time::Duration::from_millis(1));
//! #     (5_001, 9_002)
//! # }
//!
//! // This device's counter ticks every 40 ns.
//! let tracer = Tracer::new("my-engine", "Model X", 40.0, GpuTracerConfig::default())?;
//!
//! // `None` means that the trace is not sampled, so the work needs no timestamps.
//! if let Some(parent) = tracing::info_span!("request").in_scope(|| tracer.parent()) {
//!     let submitted = Instant::now();
//!     let (start, end) = run_with_timestamps();
//!     let scopes = [Scope::kernel(parent, "matmul", start..end)];
//!     tracer.record(scopes, submitted..Instant::now());
//! }
//! assert_eq!(tracer.stats().kernels[0].count, 1);
//! # Ok::<(), tenzr::Error>(())
//! ```
//!
//! Work of which only the duration or the host's time is known goes to [`device`](crate::device).
//! An engine on wgpu can leave the timestamps to `traced_instance`, with [`choose_parents`] if it
//! encodes on a thread of its own.

mod parent;
mod tracer;

pub use crate::gpu::config::GpuTracerConfig;
#[cfg(traced_instance)]
pub(crate) use parent::Chooser;
pub use parent::{Parent, choose_parents};
pub use tracer::{Scope, Tracer};
