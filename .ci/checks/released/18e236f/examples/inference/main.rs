//! A small inference service, with each request's GPU kernels in that request's trace.
//!
//! ```sh
//! OTEL_TRACES_EXPORTER=console cargo run --features wgpu-30 --example inference [REQUESTS]
//! ```

#[path = "../common/mod.rs"]
mod common;
mod model;

use std::sync::Arc;

use common::Result;
use model::Model;
use tenzr::TenzrLayer;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

#[tokio::main]
async fn main() -> Result<()> {
    // The filter keeps out wgpu's log line for every call.
    tracing_subscriber::registry()
        .with(TenzrLayer)
        .with(LevelFilter::INFO)
        .init();

    let requests = match std::env::args().nth(1) {
        Some(text) => text
            .parse()
            .map_err(|_| format!("{text:?} is not a number of requests"))?,
        None => 4,
    };
    let (device, queue) = common::device().await?;
    let model = Arc::new(Model::new(device, &queue)?);

    let tasks: Vec<_> = (0..requests)
        .map(|id| tokio::spawn(request(model.clone(), id)))
        .collect();
    for task in tasks {
        task.await??;
    }
    println!("{requests} requests served, and every result matches the CPU's");
    Ok(())
}

#[tracing::instrument(skip(model), fields(otel.kind = "server"), err)]
async fn request(model: Arc<Model>, id: u64) -> Result<()> {
    let span = tracing::Span::current();
    let answer = move || {
        let _request = span.enter();
        let batch = model::batch(id);
        let probabilities = model.infer(&batch)?;
        match model.check(&batch, &probabilities) {
            true => Ok(()),
            false => Err("the GPU's result differs from the CPU's".into()),
        }
    };
    tokio::task::spawn_blocking(answer).await?
}
