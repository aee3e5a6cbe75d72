//! Working beside the `opentelemetry` crates of version 0.33.
//!
//! Any [`SpanExporter`] can be a sink. With context activation, spans made through the
//! OpenTelemetry API and logs from opentelemetry-appender-tracing join the trace.
//!
//! ```
//! use opentelemetry_sdk::trace::InMemorySpanExporter;
//! use tenzr::TenzrLayer;
//! use tenzr::otel_0_33::BuilderExt;
//! use tracing_subscriber::prelude::*;
//!
//! let exporter = InMemorySpanExporter::default();
//! let (layer, guard) = TenzrLayer::builder()
//!     .ignore_environment()
//!     .span_exporter(exporter.clone())
//!     .activate_context(true)
//!     .build()?;
//! tracing_subscriber::registry().with(layer).init();
//!
//! tracing::info_span!("request").in_scope(|| {});
//! guard.flush()?;
//! assert_eq!(exporter.get_finished_spans().unwrap()[0].name, "request");
//! # Ok::<(), tenzr::Error>(())
//! ```

mod context;
mod exporter;

use std::sync::Arc;

pub use opentelemetry;
pub use opentelemetry_sdk;
use opentelemetry_sdk::trace::SpanExporter;

pub use context::{context_of, set_parent};

use crate::Builder;

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Builder {}
}

/// The settings of a [`Builder`] that involve OpenTelemetry's types.
pub trait BuilderExt: sealed::Sealed {
    /// Adds an exporter as a sink.
    ///
    /// It is called with one batch at a time, on a thread where it may block and where tokio is at
    /// hand. Retrying is up to it: the spans of a batch that fails are counted as rejected.
    ///
    /// tenzr cannot mute the threads that the exporter starts or borrows. If its client runs on one
    /// of those, filter that client's spans out of the layer, or each export makes more to export.
    #[must_use]
    fn span_exporter(self, exporter: impl SpanExporter + 'static) -> Self;

    /// Makes each entered span OpenTelemetry's current `Context`, and takes a span that is current
    /// there as the parent of new `tracing` spans. Off by default, since it allocates on each entry.
    ///
    /// Any code can then read the ids of an entered span, so its remote parent has to be set
    /// before it is first entered.
    #[must_use]
    fn activate_context(self, on: bool) -> Self;
}

impl BuilderExt for Builder {
    fn span_exporter(mut self, exporter: impl SpanExporter + 'static) -> Self {
        self.transports.push(Box::new(|resource| {
            Arc::new(exporter::ExporterTransport::new(exporter, resource))
        }));
        self
    }

    fn activate_context(mut self, on: bool) -> Self {
        self.bridge = on.then_some(&context::Activate);
        self
    }
}
