//! Profiles a small training loop with no backend: prints a report, and writes a file for Perfetto.
//!
//! ```sh
//! cargo run --example capture [FILE]
//! ```
//!
//! It needs no GPU: sleeps stand in for calls that block on one. Built with `--features nvtx` or
//! `roctx`, it also shows its ranges in the vendor's profiler. With an OTLP endpoint in the
//! environment, it also sends them there.

use std::thread::sleep;
use std::time::Duration;

use tenzr::device::Work;
use tenzr::gpu::Direction;
use tenzr::profiler::{self, TraceSession};
use tenzr::{TenzrLayer, marker};
use tracing_subscriber::prelude::*;

fn main() -> tenzr::Result<()> {
    let has_endpoint = std::env::var_os("OTEL_EXPORTER_OTLP_ENDPOINT").is_some();
    let (layer, guard) = TenzrLayer::builder()
        .service_name("train")
        .otlp(has_endpoint)
        .build()?;
    let subscriber = tracing_subscriber::registry().with(layer);
    #[cfg(feature = "nvtx")]
    let subscriber = subscriber.with(tenzr::nvtx::NvtxLayer::new().ok());
    #[cfg(feature = "roctx")]
    let subscriber = subscriber.with(tenzr::roctx::RoctxLayer::new().ok());
    subscriber.init();

    marker::name_thread("trainer");
    marker::name_device(0, "simulated GPU");
    marker::name_stream(0, 1, "copies");

    let path = std::env::args_os()
        .nth(1)
        .unwrap_or("capture.trace.json".into());
    let session = TraceSession::start(&path)?;
    let epoch = tracing::info_span!("epoch");
    for step in 0..3 {
        epoch.in_scope(|| train(step));
    }
    drop(epoch);
    let checkpoint = marker::range_start("checkpoint");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            device_time(2);
            marker::range_stop(checkpoint);
        });
    });
    session.finish()?;

    let summary = profiler::analyze_trace()?;
    println!("{}", summary.format_report());
    println!("Open {} in Perfetto.", path.display());
    guard.shutdown()
}

fn train(step: u32) {
    tenzr::range!("step {step}");
    let batch = Work::transfer("batch", Direction::CpuToGpu, 64 << 20);
    batch.stream(1).time(|| device_time(6));
    marker::mark("batch ready");
    for name in ["forward", "backward"] {
        let kernel = Work::kernel(name).grid([256, 1, 1]).block([128, 1, 1]);
        kernel.time(|| device_time(2));
    }
    Work::collective("all_reduce", 8 << 20).time(|| device_time(1));
}

fn device_time(millis: u64) {
    sleep(Duration::from_millis(millis));
}
