//! The builder's settings that take OpenTelemetry's types.

use std::sync::Arc;

use super::bridge::activation::Activation;
use super::exporter::ExporterTransport;
use super::opentelemetry::Value;
use super::opentelemetry_sdk::Resource;
use super::opentelemetry_sdk::trace::SpanExporter;
use crate::Builder;
use crate::layer::ContextActivation;

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Builder {}
}

/// The settings of a [`Builder`] that involve OpenTelemetry's types.
pub trait BuilderExt: sealed::Sealed {
    /// Takes every attribute of the resource that the program's SDK has, so that tenzr's spans
    /// belong to the same service. An attribute that is an array becomes text.
    #[must_use]
    fn resource(self, resource: &Resource) -> Self;

    /// Adds an exporter as a sink.
    ///
    /// It is called with one batch at a time, on a thread where it may block and where tokio is at
    /// hand. Retrying is up to it: the spans of a batch that fails are counted as rejected.
    ///
    /// A process in which tokio has done I/O shares tokio's signals with the children that it forks,
    /// and an exporter is of no use to them. So a server that forks should build the layer afterwards.
    ///
    /// tenzr makes no spans on that thread, but cannot tell the threads that the exporter starts
    /// or borrows from the program's own. If its client runs on one
    /// of those, filter that client's spans out of the layer, or each export makes more to export.
    #[must_use]
    fn span_exporter(self, exporter: impl SpanExporter + 'static) -> Self;

    /// Makes each entered span OpenTelemetry's current `Context`, and takes a span that is current
    /// there as the parent of new `tracing` spans. That allocates on each entry, so by default it is
    /// on only where tenzr [stands in for tracing-opentelemetry](Builder::otel_span_ext).
    ///
    /// tenzr cannot tell when the `Context` is read. Set a span's remote parent before any code in it
    /// logs or makes spans through OpenTelemetry's API, or those stay in its earlier trace.
    #[must_use]
    fn activate_context(self, on: bool) -> Self;
}

impl BuilderExt for Builder {
    fn resource(self, resource: &Resource) -> Self {
        resource.iter().fold(self, |builder, (key, value)| {
            let value: crate::Value<'_> = match value {
                Value::Bool(flag) => (*flag).into(),
                Value::I64(int) => (*int).into(),
                Value::F64(float) => (*float).into(),
                text => text.as_str().into(),
            };
            builder.resource_attribute(key.as_str(), value)
        })
    }

    fn span_exporter(mut self, exporter: impl SpanExporter + 'static) -> Self {
        self.transports.push(Box::new(|resource| {
            Arc::new(ExporterTransport::new(exporter, resource))
        }));
        self
    }

    fn activate_context(mut self, on: bool) -> Self {
        self.activation = Some(if on {
            ContextActivation::In(&Activation)
        } else {
            ContextActivation::Off
        });
        self
    }
}
