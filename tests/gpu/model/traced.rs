//! `traced_instance` on the simulated platforms.

use super::bench::{Bench, on_traced};
use super::{METAL, VULKAN_CARD, wgpu};
use crate::rig::all;

/// A pass that takes this many microseconds. With zero it is empty.
fn encode(bench: &Bench, label: &str, micros: u32) -> wgpu::CommandBuffer {
    let mut encoder = bench.encoder();
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
        label: Some(label),
        timestamp_writes: None,
    });
    if micros != 0 {
        pass.dispatch_workgroups(micros, 1, 1);
    }
    drop(pass);
    encoder.finish()
}

fn run(bench: &Bench, buffers: impl IntoIterator<Item = wgpu::CommandBuffer>) {
    bench.queue.submit(buffers);
    bench.wait();
}

/// Each pass has another length, so the ticks of an earlier one would show.
fn every_pass_has_its_true_time(bench: &Bench) {
    for number in 0..40 {
        run(
            bench,
            [encode(bench, &format!("pass {number}"), 200 + 50 * number)],
        );
    }
    assert_eq!(bench.assert_true(&bench.layer.spans()).0, 40);
    assert_eq!(bench.layer.messages(), [""; 0]);
}

#[test]
fn on_metal_every_pass_has_its_own_ticks() {
    on_traced(METAL, all(), every_pass_has_its_true_time);
}

#[test]
fn on_a_card_with_its_own_period_every_pass_has_its_true_length() {
    on_traced(VULKAN_CARD, all(), every_pass_has_its_true_time);
}

#[test]
fn on_metal_an_empty_pass_is_untimed_and_not_a_fault() {
    on_traced(METAL, all(), |bench| {
        run(
            bench,
            [encode(bench, "empty", 0), encode(bench, "full", 300)],
        );
        run(bench, [encode(bench, "full", 300)]);
        assert_eq!(
            bench.layer.spans().tree(),
            "gpu_kernel: full gpu_kernel: full"
        );
        assert_eq!(bench.layer.messages(), [""; 0]);
    });
}

#[test]
fn on_metal_a_burst_of_encoders_stays_within_the_query_sets() {
    on_traced(METAL, all(), |bench| {
        let request = tracing::info_span!("request");
        request.in_scope(|| run(bench, (0..3_000).map(|_| encode(bench, "burst", 10))));
        drop(request);
        let spans = bench.layer.spans_and_summaries();
        let summary = spans.summary_of(spans.one("request"));
        assert_eq!(summary.get("gpu.kernel_count"), 512);
        assert_eq!(summary.get("gpu.untimed_count"), 3_000 - 512);
    });
}
