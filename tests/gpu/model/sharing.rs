//! Where `traced_instance` writes timestamps on a card, and what its short kernels share.

use std::time::Duration;

use tracing::info_span;

use super::api::pipeline;
use super::bench::{Bench, on_traced};
use super::{Platform, VULKAN_CARD, wgpu};
use crate::rig::{all, defaults};
use crate::support::{Span, Spans};

/// The timestamps of one request.
#[derive(Debug, PartialEq)]
struct Stamps {
    drains: usize,
    of_passes: usize,
}

fn request(bench: &Bench, name: &str, encode: impl FnOnce(&mut wgpu::CommandEncoder)) -> Stamps {
    let _request = info_span!("request", otel.name = name).entered();
    let mut encoder = bench.encoder();
    encode(&mut encoder);
    bench.queue.submit([encoder.finish()]);
    bench.wait();
    bench.layer.guard.flush().unwrap();
    let mut state = bench.machine.state();
    Stamps {
        drains: std::mem::take(&mut state.drains),
        of_passes: std::mem::take(&mut state.pass_stamps),
    }
}

/// One pass with a dispatch of each pipeline, which takes so many microseconds.
fn pass(encoder: &mut wgpu::CommandEncoder, kernels: &[(&wgpu::ComputePipeline, u32)]) {
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for (pipeline, micros) in kernels {
        pass.set_pipeline(pipeline);
        pass.dispatch_workgroups(*micros, 1, 1);
    }
}

fn warm_up(bench: &Bench, encode: impl Fn(&mut wgpu::CommandEncoder)) {
    for _ in 0..12 {
        request(bench, "warm-up", &encode);
    }
}

fn micros(span: &Span) -> u64 {
    (span.duration_ns() + 500) / 1_000
}

#[track_caller]
fn assert_summary(spans: &Spans, request: &str, kernels: i64, busy_us: i64) {
    let summary = spans.summary_of(spans.one(request));
    assert_eq!(summary.get("gpu.kernel_count"), kernels);
    assert_eq!(summary.get("gpu.untimed_count"), 0);
    let found_us = summary.get("gpu.busy_us").int();
    assert!(
        (found_us - busy_us).abs() <= 1 + busy_us / 500,
        "{found_us} µs"
    );
}

#[test]
fn a_long_and_a_short_kernel_with_no_barrier_between_them_have_true_times_in_either_order() {
    on_traced(VULKAN_CARD, all(), |bench| {
        let (long, short) = (
            pipeline(&bench.device, "long"),
            pipeline(&bench.device, "short"),
        );
        for kernels in [[(&long, 900), (&short, 20)], [(&short, 20), (&long, 900)]] {
            request(bench, "request", |encoder| {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                for (pipeline, micros) in kernels {
                    pass.insert_debug_marker("independent");
                    pass.set_pipeline(pipeline);
                    pass.dispatch_workgroups(micros, 1, 1);
                }
            });
        }
        let spans = bench.layer.spans();
        let times = |name| Vec::from_iter(spans.named(name).into_iter().map(micros));
        assert_eq!(times("gpu_kernel: long"), [900, 900]);
        assert_eq!(times("gpu_kernel: short"), [20, 20]);
    });
}

#[test]
fn short_kernels_in_one_pass_take_about_a_timestamp_for_each_threshold() {
    on_traced(VULKAN_CARD, defaults(), |bench| {
        let (norm, add) = (
            pipeline(&bench.device, "norm"),
            pipeline(&bench.device, "add"),
        );
        let kernels = [(&norm, 7), (&add, 3)].repeat(500);
        let encode = |encoder: &mut _| pass(encoder, &kernels);
        assert_eq!(request(bench, "first", encode).drains, 1_000);
        warm_up(bench, encode);
        let stamps = request(bench, "last", encode);
        assert!((45..80).contains(&stamps.drains), "{stamps:?} for 5 ms");

        let spans = bench.layer.spans_and_summaries();
        assert_summary(&spans, "last", 1_000, 5_000);
        let norm = &spans.summary_of(spans.one("last")).events[0];
        let norm = crate::support::attributes(&norm.attributes);
        assert_eq!(norm["gpu.kernel"], "norm");
        assert_eq!(norm["gpu.estimated"], true);
        assert!((3_480..3_520).contains(&norm["gpu.duration_us"].int()));
    });
}

#[test]
fn short_passes_share_timestamps_and_a_long_kernel_among_them_is_timed_apart() {
    let in_order = Platform {
        overlap: 0.0,
        ..VULKAN_CARD
    };
    on_traced(in_order, defaults(), |bench| {
        let (short, long) = (
            pipeline(&bench.device, "short"),
            pipeline(&bench.device, "long"),
        );
        let encode = |encoder: &mut _| {
            for number in 0..1_001 {
                pass(
                    encoder,
                    &[if number == 500 {
                        (&long, 400)
                    } else {
                        (&short, 5)
                    }],
                );
            }
        };
        assert_eq!(
            request(bench, "first", encode),
            Stamps {
                drains: 0,
                of_passes: 2_002
            }
        );
        warm_up(bench, encode);
        let stamps = request(bench, "last", encode);
        assert!(stamps.drains + stamps.of_passes < 90, "{stamps:?}");

        let spans = bench.layer.spans_and_summaries();
        assert_summary(&spans, "last", 1_001, 5_400);
        let long = spans.child(spans.one("last"), "gpu_kernel: long");
        assert!(micros(long) == 400 && !long.has("gpu.estimated"));
    });
}

#[test]
fn long_passes_of_one_dispatch_have_only_their_own_timestamps() {
    on_traced(VULKAN_CARD, defaults(), |bench| {
        let long = pipeline(&bench.device, "long");
        let encode = |encoder: &mut _| (0..10).for_each(|_| pass(encoder, &[(&long, 150)]));
        warm_up(bench, encode);
        assert_eq!(
            request(bench, "last", encode),
            Stamps {
                drains: 0,
                of_passes: 20
            }
        );
    });
}

#[test]
fn a_group_never_crosses_a_parent_or_a_pause() {
    on_traced(VULKAN_CARD, defaults(), |bench| {
        let short = pipeline(&bench.device, "short");
        let encode = |encoder: &mut wgpu::CommandEncoder, [first, second]: [&str; 2]| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&short);
            let mut run = |count| (0..count).for_each(|_| pass.dispatch_workgroups(5, 1, 1));
            info_span!("part", otel.name = first).in_scope(|| run(3));
            info_span!("part", otel.name = second).in_scope(|| {
                run(4);
                tenzr::marker::pause();
                run(6);
                tenzr::marker::resume();
                run(1);
            });
        };
        warm_up(bench, |encoder| encode(encoder, ["part"; 2]));
        let stamps = request(bench, "last", |encoder| {
            encode(encoder, ["first", "second"])
        });
        assert!(stamps.drains < 8, "{stamps:?}");
        let spans = bench.layer.spans_and_summaries();
        assert_summary(&spans, "first", 3, 15);
        assert_summary(&spans, "second", 5, 25);
    });
}

#[test]
fn a_group_that_runs_long_is_an_outlier_and_its_members_are_then_timed_apart() {
    on_traced(VULKAN_CARD, defaults(), |bench| {
        let (norm, add) = (
            pipeline(&bench.device, "norm"),
            pipeline(&bench.device, "add"),
        );
        let kernels = [(&norm, 7), (&add, 3)].repeat(5);
        let encode = |encoder: &mut _| pass(encoder, &kernels);
        warm_up(bench, encode);
        warm_up(bench, encode);
        bench.machine.state().stall = Duration::from_millis(30);
        assert_eq!(request(bench, "slow", encode).drains, 0);
        assert!(request(bench, "next", encode).drains >= 9);

        let spans = bench.layer.spans_and_summaries();
        assert_summary(&spans, "slow", 10, 30_050);
        assert_eq!(
            spans.summary_of(spans.one("slow")).get("gpu.is_outlier"),
            true
        );
        assert_eq!(
            spans.one("gpu_kernel: add+norm").get("gpu.is_outlier"),
            true
        );
    });
}

#[test]
fn a_capture_has_every_kernel_timed_apart() {
    on_traced(VULKAN_CARD, defaults(), |bench| {
        let short = pipeline(&bench.device, "short");
        let encode = |encoder: &mut _| pass(encoder, &[(&short, 5); 100]);
        warm_up(bench, encode);
        tenzr::profiler::start().unwrap();
        assert_eq!(request(bench, "captured", encode).drains, 100);
    });
}

#[test]
fn with_passes_only_nothing_drains_the_device() {
    on_traced(VULKAN_CARD, defaults().passes_only(true), |bench| {
        let (norm, add) = (
            pipeline(&bench.device, "norm"),
            pipeline(&bench.device, "add"),
        );
        let stamps = request(bench, "request", |encoder| {
            pass(encoder, &[(&norm, 700), (&add, 300)])
        });
        assert_eq!(
            stamps,
            Stamps {
                drains: 0,
                of_passes: 2
            }
        );
        assert_summary(&bench.layer.spans_and_summaries(), "request", 2, 1_000);
    });
}
