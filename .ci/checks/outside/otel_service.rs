//! An axum service with the usual OpenTelemetry middleware, which calls itself over gRPC and HTTP.
//!
//! It prints its address and then each log record, and stops when its standard input ends. `LAYERS`
//! says where tracing-opentelemetry's layer goes: `sdk-first`, `tenzr-first`, or `replace` for none.

#[rustfmt::skip]
mod common;
#[allow(dead_code, reason = "the examples use more of it")]
#[rustfmt::skip]
mod model;

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::get;
use axum_tracing_opentelemetry::middleware::OtelAxumLayer;
use opentelemetry::propagation::TextMapCompositePropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::logs::{LogBatch, LogExporter, SdkLoggerProvider};
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tenzr::TenzrLayer;
use tenzr::otel_0_33::BuilderExt;
use tokio::net::TcpListener;
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::pb::health_client::HealthClient;
use tonic_tracing_opentelemetry::middleware::{client, server};
use tracing::{Instrument, Level, Span, debug_span, info};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Debug)]
struct PrintLogs;

impl LogExporter for PrintLogs {
    async fn export(&self, batch: LogBatch<'_>) -> OTelSdkResult {
        for (record, _) in batch.iter() {
            let ids = record.trace_context().expect("a log record has ids");
            let Some(opentelemetry::logs::AnyValue::String(body)) = record.body() else {
                panic!("a log record has a message");
            };
            println!("{} {} {body}", ids.trace_id, ids.span_id);
        }
        Ok(())
    }
}

struct Service {
    model: model::Model,
    grpc: Channel,
    #[cfg_attr(not(feature = "reqwest"), allow(dead_code))]
    url: String,
}

async fn infer(State(service): State<Arc<Service>>) {
    info!("accepted");
    Span::current().set_attribute("batch.rows", 32);
    let (pass, on_gpu) = (tracing::info_span!("infer"), service.clone());
    let work = move || pass.in_scope(|| on_gpu.model.infer(&model::input(0, 32)));
    tokio::task::spawn_blocking(work).await.unwrap().unwrap();
    // The filter leaves this span off. If tenzr turned it on, the calls would lose their context.
    call_out(&service).instrument(debug_span!("calls")).await;
}

async fn call_out(service: &Service) {
    Span::current().add_event("calling", Vec::new());
    let channel = tower::Layer::layer(&client::OtelGrpcLayer, service.grpc.clone());
    let request = tonic_health::pb::HealthCheckRequest::default();
    HealthClient::new(channel).check(request).await.unwrap();

    #[cfg(feature = "reqwest")]
    {
        let direct = reqwest::Client::builder().no_proxy().build().unwrap();
        let tracing = reqwest_tracing::TracingMiddleware::default();
        let client = reqwest_middleware::ClientBuilder::new(direct).with(tracing);
        let request = client.build().get(format!("{}/stock", service.url));
        request.send().await.unwrap().error_for_status().unwrap();
    }
}

async fn stock(headers: HeaderMap) {
    info!("http got {:?}", headers.get("baggage"));
}

fn log_baggage(request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
    info!("grpc got {:?}", request.metadata().get("baggage"));
    Ok(request)
}

async fn serve() -> common::Result<()> {
    let http = TcpListener::bind("127.0.0.1:0").await?;
    let grpc = TcpListener::bind("127.0.0.1:0").await?;
    let (device, queue) = common::device().await?;
    let service = Service {
        model: model::Model::new(device, &queue)?,
        grpc: Channel::from_shared(format!("http://{}", grpc.local_addr()?))?.connect_lazy(),
        url: format!("http://{}", http.local_addr()?),
    };
    println!("{}", service.url);

    let (_reporter, health) = tonic_health::server::health_reporter();
    let grpc_server = Server::builder()
        .layer(server::OtelGrpcLayer::default())
        .layer(InterceptorLayer::new(log_baggage))
        .serve_with_incoming(health, TcpIncoming::from(grpc));
    tokio::spawn(grpc_server);

    let routes = axum::Router::new()
        .route("/infer", get(infer))
        .route("/stock", get(stock))
        .layer(OtelAxumLayer::default())
        .with_state(Arc::new(service));
    let end_of_input = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
    let server = axum::serve(http, routes);
    Ok(server
        .with_graceful_shutdown(async { drop(end_of_input.await) })
        .await?)
}

fn main() -> common::Result<()> {
    opentelemetry::global::set_text_map_propagator(TextMapCompositePropagator::new(vec![
        Box::new(TraceContextPropagator::new()),
        Box::new(BaggagePropagator::new()),
    ]));
    let resource = Resource::builder()
        .with_attribute(opentelemetry::KeyValue::new("service.version", "1.2"))
        .build();
    let logs = SdkLoggerProvider::builder().with_simple_exporter(PrintLogs);
    let logs = OpenTelemetryTracingBridge::new(&logs.build())
        .with_filter(Targets::new().with_target(module_path!(), Level::INFO));
    let filter = Targets::new()
        .with_default(Level::INFO)
        .with_target("otel::tracing", Level::TRACE);

    let (tenzr, guard) = TenzrLayer::builder().resource(&resource).build()?;
    let registry = tracing_subscriber::registry().with(logs);
    let layers = std::env::var("LAYERS")?;
    let provider = if layers != "replace" {
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http();
        let provider = SdkTracerProvider::builder()
            .with_resource(resource)
            .with_batch_exporter(exporter.build()?)
            .build();
        let tracer = provider.tracer("service");
        if layers == "sdk-first" {
            let theirs = tracing_opentelemetry::layer().with_tracer(tracer);
            registry.with(theirs.with_filter(filter)).with(tenzr).init();
        } else {
            let theirs = tracing_opentelemetry::layer().with_tracer(tracer);
            registry.with(tenzr).with(theirs.with_filter(filter)).init();
        }
        Some(provider)
    } else {
        registry.with(tenzr.with_filter(filter)).init();
        None
    };

    tokio::runtime::Runtime::new()?.block_on(serve())?;
    provider.map(|provider| provider.shutdown()).transpose()?;
    Ok(guard.shutdown()?)
}
