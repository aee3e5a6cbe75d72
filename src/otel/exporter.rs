//! A user's `SpanExporter` behind tenzr's batching and accounting.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::opentelemetry_sdk::trace::SpanExporter;
use super::{opentelemetry, span_data};
use crate::export::delivery::{Attempt, Flushed, Outcome, Transport};
use crate::export::otlp::Resource;

/// Exporters block or use tokio as they please, and a blocking thread of the runtime allows both.
pub(super) struct ExporterTransport<E>(Arc<E>);

impl<E: SpanExporter> ExporterTransport<E> {
    pub fn new(mut exporter: E, resource: &Resource) -> Self {
        exporter.set_resource(&span_data::resource(resource));
        Self(Arc::new(exporter))
    }
}

impl<E: SpanExporter + 'static> Transport for ExporterTransport<E> {
    fn send(&self, spans: Bytes) -> Attempt<'_> {
        Box::pin(async move {
            let (exporter, spans) = (self.0.clone(), span_data::spans(&spans));
            let export = move || {
                let _quiet = opentelemetry::Context::enter_telemetry_suppressed_scope();
                pollster::block_on(exporter.export(spans))
            };
            match spawn_blocking(export).await {
                Ok(Ok(())) => Outcome::Accepted {
                    rejected: 0,
                    warning: String::new(),
                },
                Ok(Err(error)) => Outcome::Refused(format!("the span exporter failed: {error}")),
                Err(_) => Outcome::Refused("the span exporter panicked".into()),
            }
        })
    }

    fn flushed(&self, last: bool) -> Option<Flushed> {
        let exporter = self.0.clone();
        // Every span has had its answer by now, so a failure here changes no count.
        let finish = move || {
            let _quiet = opentelemetry::Context::enter_telemetry_suppressed_scope();
            let flushed = exporter.force_flush();
            flushed.and(if last { exporter.shutdown() } else { Ok(()) })
        };
        Some(Box::pin(async {
            let error = spawn_blocking(finish).await.ok()?.err()?;
            Some(format!("the span exporter failed to flush: {error}"))
        }))
    }
}
