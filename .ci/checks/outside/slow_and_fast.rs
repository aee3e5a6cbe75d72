//! Two services that share only a `traceparent` header, with fast requests and some worth keeping.
//!
//! It prints the kind and the trace id of each, and then `sent`. At the end of its input it submits
//! more GPU work for the slow request.

#[rustfmt::skip]
mod common;

use std::time::{Duration, Instant};

use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig, wgpu};
use tenzr::{Guard, SpanExt, TenzrLayer};
use tracing::dispatcher::{Dispatch, set_default, with_default};
use tracing::{Span, error, info_span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The check's threshold is one second.
const SLOW: Duration = Duration::from_millis(1200);
const SURELY_FAST: Duration = Duration::from_millis(300);

fn service(name: &str) -> common::Result<(Dispatch, Guard)> {
    let (layer, guard) = TenzrLayer::builder().service_name(name).build()?;
    let own = Targets::new().with_target(module_path!(), tracing::Level::INFO);
    Ok((
        tracing_subscriber::registry().with(layer).with(own).into(),
        guard,
    ))
}

/// A flush gives up on a slow machine, but leaves its spans queued.
fn patiently(flush: impl Fn() -> tenzr::Result<()>) -> tenzr::Result<()> {
    (0..10).fold(flush(), |outcome, _| outcome.or_else(|_| flush()))
}

fn main() -> common::Result<()> {
    let ((gateway, gateway_guard), (worker, worker_guard)) =
        (service("gateway")?, service("worker")?);
    let _worker = set_default(&worker);
    let (device, queue) = pollster::block_on(common::device())?;
    let gpu = GpuTracer::new(&device, &queue, GpuTracerConfig::default().trace_all(true))?;
    // Each label is new, so that no kernel has a history to be an outlier in.
    let record = |label: &str| {
        let label = format!("{label} {}", Span::current().span_id().unwrap());
        let mut encoder = gpu.encoder(&label);
        drop(encoder.scoped_compute_pass(format!("pass of {label}")));
        encoder
    };
    let request = |serve: &mut dyn FnMut()| {
        with_default(&gateway, || {
            let call = info_span!("call").entered();
            let header = call.traceparent().unwrap();
            with_default(&worker, || {
                let span = info_span!("serve");
                span.set_traceparent(&header).unwrap();
                span.in_scope(serve);
            });
            call.trace_id().unwrap()
        })
    };
    let infer = || {
        gpu.submit([record("infer")]);
    };

    let mut fast = 0;
    while fast < 10 {
        let started = Instant::now();
        let trace = request(&mut || infer());
        device.poll(wgpu::PollType::wait_indefinitely())?;
        // A busy machine can make any request slow.
        let is_fast = started.elapsed() < SURELY_FAST;
        println!("{} {trace}", if is_fast { "fast" } else { "unsure" });
        fast += u32::from(is_fast);
    }
    let trace = request(&mut || {
        infer();
        error!("out of memory");
    });
    println!("failed {trace}");
    let trace = request(&mut || {
        infer();
        Span::current().set_attribute("gpu.is_outlier", true);
    });
    println!("flagged {trace}");

    let (mut queued, mut last) = (None, None);
    println!(
        "slow-gpu {}",
        request(&mut || queued = Some(record("infer")))
    );
    let trace = request(&mut || {
        infer();
        last = Some(record("last"));
        std::thread::sleep(SLOW);
    });
    println!("slow {trace}");
    gpu.submit(queued);

    let flush = || -> common::Result<()> {
        device.poll(wgpu::PollType::wait_indefinitely())?;
        patiently(|| gpu.flush())?;
        patiently(|| worker_guard.flush())?;
        patiently(|| gateway_guard.flush())?;
        Ok(())
    };
    flush()?;
    println!("sent");
    std::io::read_to_string(std::io::stdin())?;
    gpu.submit(last);
    flush()?;
    worker_guard.shutdown()?;
    gateway_guard.shutdown()?;
    Ok(())
}
