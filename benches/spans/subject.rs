//! Each tracer, set up as its documentation shows, with default batching.
//!
//! A name is the tracer and its options: `tenzr`, `otel+lean`, `tenzr+grpc`, `otel+unsampled`.

use std::borrow::Cow;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tenzr::{Protocol, Sampler, TenzrLayer};
use tracing_subscriber::prelude::*;

use crate::workload;

pub struct Subject {
    pub trace: fn(i64),
    /// Whether its spans go anywhere, so that a burst has to wait for them.
    pub exports: bool,
    pub flush: Box<dyn Fn() + Sync>,
}

struct Floor;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Floor {}

fn exporter(url: &str, grpc: bool) -> SpanExporter {
    if grpc {
        // tonic needs a runtime of the program's.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let _inside = Box::leak(Box::new(runtime.unwrap())).enter();
        return SpanExporter::builder()
            .with_tonic()
            .with_endpoint(url)
            .build()
            .unwrap();
    }
    let http = SpanExporter::builder()
        .with_http()
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary);
    http.with_endpoint(format!("{url}/v1/traces"))
        .build()
        .unwrap()
}

impl Subject {
    pub fn start(name: &str, url: &str) -> Self {
        let has = |option| name.split('+').any(|it| it == option);
        let registry = tracing_subscriber::registry();
        // The gRPC client makes spans of its own, which tracing-opentelemetry would export. So over
        // gRPC both subjects have a filter, and elsewhere neither.
        let filter = has("grpc").then_some(tracing_subscriber::filter::LevelFilter::INFO);
        let flush: Box<dyn Fn() + Sync> = if has("floor") {
            registry.with(Floor).init();
            Box::new(|| {})
        } else if has("tenzr") {
            let sampler = Sampler::ratio(if has("unsampled") { 0.0 } else { 1.0 }).parent_based();
            let protocol = if has("grpc") {
                Protocol::Grpc
            } else {
                Protocol::HttpProtobuf
            };
            let mut builder = TenzrLayer::builder()
                .otlp_endpoint(url)
                .otlp_protocol(protocol);
            for (option, variable, value) in [
                ("length-limit", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "32"),
                ("keep-slow", "TENZR_KEEP_SLOWER_THAN_MS", "10000"),
            ] {
                if has(option) {
                    builder = builder.variable(variable, value);
                }
            }
            let (layer, guard) = builder
                .sampler(sampler)
                .diagnostics(|_| {})
                .build()
                .unwrap();
            match filter {
                Some(filter) => registry.with(layer).with(filter).init(),
                None => registry.with(layer).init(),
            }
            Box::new(move || drop(guard.flush()))
        } else if has("otel") {
            let mut provider =
                SdkTracerProvider::builder().with_batch_exporter(exporter(url, has("grpc")));
            if has("unsampled") {
                use opentelemetry_sdk::trace::Sampler::{ParentBased, TraceIdRatioBased};
                provider = provider.with_sampler(ParentBased(Box::new(TraceIdRatioBased(0.0))));
            }
            let (provider, full) = (provider.build(), !has("lean"));
            let layer = tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("bench"))
                .with_location(full)
                .with_threads(full)
                .with_target(full)
                .with_tracked_inactivity(full)
                .with_context_activation(full);
            match filter {
                Some(filter) => registry.with(layer).with(filter).init(),
                None => registry.with(layer).init(),
            }
            Box::new(move || drop(provider.force_flush()))
        } else {
            let resource = Cow::Owned(opentelemetry_sdk::Resource::builder().build());
            let scope = opentelemetry::InstrumentationScope::builder("bench").build();
            let reporter = fastrace_opentelemetry::OpenTelemetryReporter::new(
                exporter(url, false),
                resource,
                scope,
            );
            fastrace::set_reporter(reporter, fastrace::collector::Config::default());
            if has("fastrace-tracing") {
                registry
                    .with(fastrace_tracing::FastraceCompatLayer::new())
                    .init();
            }
            Box::new(fastrace::flush)
        };
        let trace = match () {
            () if has("fastrace") => workload::native_fastrace,
            () if has("debug") => workload::debug,
            () if has("async") => workload::futures,
            () => workload::plain,
        };
        Self {
            trace,
            exports: !has("floor") && !has("unsampled"),
            flush,
        }
    }
}
