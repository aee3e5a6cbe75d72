//! Exports through opentelemetry-otlp, in place of tenzr's own OTLP client.
//!
//! `cargo run --example otlp_exporter --features otel-0_33` sends one trace to
//! `OTEL_EXPORTER_OTLP_ENDPOINT`, or to `http://localhost:4318`.

use std::time::Duration;

use tenzr::TenzrLayer;
use tenzr::device::Work;
use tenzr::otel_0_33::BuilderExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()?;
    let (layer, guard) = TenzrLayer::builder()
        .span_exporter(exporter)
        // tenzr reads the same variable, and would send each span a second time.
        .otlp(false)
        .build()?;
    // The filter keeps out the spans of the exporter's client, which would be exported in turn.
    tracing_subscriber::registry()
        .with(layer.with_filter(LevelFilter::INFO))
        .init();

    tracing::info_span!("request", user = 7).in_scope(|| {
        tracing::info!("accepted");
        Work::kernel("matmul").record(Duration::from_micros(250))
    })?;
    Ok(guard.shutdown()?)
}
