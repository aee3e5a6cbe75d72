//! A queue that is never idle, on a driver whose clock is 12 s ahead and 500 ppm fast.

use tenzr::wgpu_30::wgpu::{self, Backend};
use tenzr::wgpu_30::{Encoder, GpuTracer};
use tracing::info_span;

use crate::rig::{Rig, all, mark, outcomes};
use crate::shifted_clock;

const REQUESTS_EACH: usize = 40;

/// Eight threads each run requests that end when `submit_and_wait` returns.
fn no_kernel_ends_after_its_wait(submit_and_wait: impl Fn(&Rig, &GpuTracer, Encoder) + Sync) {
    shifted_clock::run(|| {
        let rig = Rig::new(Backend::Vulkan);
        let gpu = rig.tracer(all());
        rig.on_threads(8, |_| {
            for _ in 0..REQUESTS_EACH {
                let _request = info_span!("request").entered();
                mark("submit");
                let mut encoder = gpu.encoder("infer");
                rig.run(encoder.scoped_compute_pass("matmul"), 2);
                submit_and_wait(&rig, &gpu, encoder);
                mark("done");
            }
        });
        let spans = rig.spans();
        assert_eq!(outcomes(&gpu)[1..], [0; 3]);
        let mut uncertainties_us = Vec::new();
        for request in spans.named("request") {
            let infer = spans.child(request, "gpu_kernel: infer");
            spans.assert_between_marks(request, infer);
            uncertainties_us.push(infer.get("gpu.clock_uncertainty_us").int());
        }
        uncertainties_us.sort();
        assert_eq!(uncertainties_us.len(), 8 * REQUESTS_EACH);
        eprintln!(
            "median uncertainty: {} µs",
            uncertainties_us[4 * REQUESTS_EACH]
        );
    });
}

#[test]
fn no_kernel_ends_after_the_tracers_wait() {
    no_kernel_ends_after_its_wait(|_, gpu, encoder| {
        gpu.wait("infer", gpu.submit([encoder])).unwrap();
    });
}

#[test]
fn no_kernel_ends_after_a_readback() {
    no_kernel_ends_after_its_wait(|rig, gpu, mut encoder| {
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let readback = crate::kernel::buffer(&rig.device, 16, usage);
        encoder.clear_buffer(&readback, 0, None);
        gpu.submit([encoder]);
        gpu.read_buffer("result", &readback).unwrap();
    });
}

#[test]
fn no_kernel_ends_after_the_programs_own_wait() {
    no_kernel_ends_after_its_wait(|rig, _, encoder| {
        rig.wait_for(Some(rig.queue.submit([encoder.finish()])));
    });
}
