//! Work whose instructions are counted: `instructions spans|dispatches|passes bare|traced ROUNDS`.
//!
//! A round is 1,000 spans, or a request with 1,000 kernels of 5 µs on the tests' simulated card.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../../tests/gpu/model/api.rs"]
mod api;
mod clock;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../../tests/gpu/model/machine.rs"]
mod machine;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../../tests/gpu/model/platform.rs"]
mod platform;

use std::hint::black_box;
use std::sync::Arc;

use platform::Platform;
use tenzr::TenzrLayer;
use tenzr::wgpu_30::{GpuTracerConfig, wgpu};
use tracing::{info, info_span};
use tracing_subscriber::prelude::*;

/// What every `tracing` layer costs.
struct Floor;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Floor {}

fn main() {
    let [_, work, tracing, rounds] = &Vec::from_iter(std::env::args())[..] else {
        panic!("expected the work, `bare` or `traced`, and a number of rounds");
    };
    let is_traced = tracing == "traced";
    clock::install();
    let guard = if is_traced {
        let (layer, guard) = TenzrLayer::builder().build().unwrap();
        tracing_subscriber::registry().with(layer).init();
        Some(guard)
    } else {
        tracing_subscriber::registry().with(Floor).init();
        None
    };
    let round: Box<dyn Fn()> = match work.as_str() {
        "spans" => Box::new(|| (0..100).for_each(ten_spans)),
        "dispatches" => Box::new(request(is_traced, 1, 1_000)),
        "passes" => Box::new(request(is_traced, 1_000, 1)),
        _ => panic!("unknown work {work}"),
    };
    for _ in 0..rounds.parse().unwrap() {
        round();
        if let Some(guard) = &guard {
            guard.flush().unwrap();
        }
    }
}

/// The trace of the benchmarks.
#[inline(never)]
fn ten_spans(id: i64) {
    let route = black_box("/v1/infer");
    let _root = info_span!("request", id, route, cached = false).entered();
    info!("accepted");
    for index in 0..9_i64 {
        let _child = info_span!("step", index, op = black_box("matmul"), fused = true).entered();
    }
}

/// Four kernels take turns.
fn request(is_traced: bool, passes: usize, dispatches: usize) -> impl Fn() {
    let machine = machine::Machine::new(Platform {
        overlap: 0.0,
        ..platform::VULKAN_CARD
    });
    let (device, queue) = if is_traced {
        let real = wgpu::custom::DispatchAdapter::custom(api::Gpu(Arc::clone(&machine)));
        let adapter = tenzr::__internal::traced_adapter(real, GpuTracerConfig::default()).unwrap();
        pollster::block_on(adapter.request_device(&Default::default())).unwrap()
    } else {
        api::open(&machine)
    };
    let kernels = ["norm", "matmul", "rope", "add"].map(|label| api::pipeline(&device, label));
    move || {
        let _request = info_span!("request").entered();
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut kernels = kernels.iter().cycle();
        for _ in 0..passes {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for kernel in kernels.by_ref().take(dispatches) {
                pass.set_pipeline(kernel);
                pass.dispatch_workgroups(5, 1, 1);
            }
        }
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        machine.state().passes.clear();
    }
}
