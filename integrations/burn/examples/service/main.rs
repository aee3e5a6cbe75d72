//! An axum service on burn, with each request's kernels under that request.
//!
//! ```sh
//! cargo run --example service -- 127.0.0.1:3000
//! curl 127.0.0.1:3000/score/64/4
//! ```
//!
//! Set `OTEL_EXPORTER_OTLP_ENDPOINT` to say where the traces go.

mod model;

use std::error::Error;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use model::Model;
use tenzr::{SpanExt, TenzrLayer};
use tenzr_burn::{GpuTracerConfig, TracedDevice};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

struct App {
    gpu: TracedDevice,
    model: Model,
}

async fn score(
    State(app): State<Arc<App>>,
    Path((rows, depth)): Path<(usize, usize)>,
    headers: HeaderMap,
) -> Result<String, (StatusCode, String)> {
    if !(1..=4096).contains(&rows) || !(1..=256).contains(&depth) {
        let message = "ask for 1 to 4096 rows, and a depth of 1 to 256\n";
        return Err((StatusCode::BAD_REQUEST, message.into()));
    }
    let request = tracing::info_span!("GET /score", otel.kind = "server", rows, depth);
    // A request with no valid `traceparent` begins a trace.
    let _ = request.extract_headers(&headers);
    let infer =
        move || request.in_scope(|| app.gpu.in_current_span(|| app.model.score(rows, depth)));
    match tokio::task::spawn_blocking(infer).await {
        Ok(score) => Ok(format!("{score}\n")),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    (tracing_subscriber::registry().with(TenzrLayer.with_filter(LevelFilter::INFO))).init();

    let gpu = TracedDevice::new(GpuTracerConfig::default())?;
    let model = Model::new(gpu.device());
    let routes = Router::new()
        .route("/score/{rows}/{depth}", get(score))
        .with_state(Arc::new(App { gpu, model }));

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
