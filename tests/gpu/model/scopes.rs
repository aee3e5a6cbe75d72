//! `GpuTracer` and `GpuProfilerWrapper` on the simulated platforms.

use std::time::Duration;

use tenzr::wgpu_30::GpuTracer;
use tenzr::wgpu_30::wgpu_profiler::GpuProfiler;
use tracing::info_span;

use super::bench::{Bench, on};
use super::{METAL, Platform, VULKAN_CARD, clock};
use crate::rig::{all, defaults, outcomes};

fn job(gpu: &GpuTracer, label: &str, micros: u32) -> tenzr::wgpu_30::Encoder {
    let mut encoder = gpu.encoder("job");
    (encoder.scoped_compute_pass(label)).dispatch_workgroups(micros, 1, 1);
    encoder
}

#[test]
fn on_metal_every_request_gets_its_own_true_times() {
    on(METAL, |bench| {
        let gpu = bench.tracer(all());
        for request in 0..60 {
            let encoder = job(&gpu, &format!("pass {request}"), 300 + 17 * request);
            gpu.wait("job", gpu.submit([encoder])).unwrap();
        }
        let (passes, _) = bench.assert_true(&bench.layer.spans());
        assert_eq!((passes, outcomes(&gpu)), (60, [180, 0, 0, 0]));
    });
}

#[test]
fn on_metal_a_busy_service_loses_no_more_than_it_counts() {
    on(METAL, |bench| {
        let gpu = bench.tracer(all());
        bench.layer.on_threads(8, |thread| {
            for request in 0..25 {
                let encoder = job(&gpu, &format!("pass {thread}.{request}"), 900 + request);
                gpu.wait("job", gpu.submit([encoder])).unwrap();
            }
        });
        let (passes, _) = bench.assert_true(&bench.layer.spans());
        let [_, _, invalid, lost] = outcomes(&gpu);
        eprintln!("{passes} of 200 passes");
        assert!(invalid == 0 && lost as usize >= 200 - passes);
        assert!(passes > 24, "no query set came back");
    });
}

#[test]
fn on_metal_an_engine_that_submits_for_itself_needs_no_submit_of_tenzrs() {
    on(METAL, |bench| {
        let gpu = bench.tracer(all());
        for request in 0..100 {
            let encoder = job(&gpu, &format!("pass {request}"), 500 + request);
            bench.queue.submit([encoder.finish()]);
            bench.wait();
            clock::sleep(Duration::from_millis(2));
        }
        assert_eq!(bench.machine.state().submissions.len(), 100);
        let unaided = gpu.stats().exported;
        let (passes, _) = bench.assert_true(&bench.layer.spans());
        assert!(unaided > 100 && passes >= 90, "{unaided} and {passes}");
    });
}

#[test]
fn on_metal_every_frame_gets_its_own_true_times() {
    on(METAL, |bench| {
        let mut gpu = bench.wrapper(all());
        for frame in 0..40 {
            bench.frame(&mut gpu, &format!("pass {frame}"), 1_000 + 31 * frame);
            gpu.export_frame();
            clock::sleep(Duration::from_millis(4));
        }
        gpu.flush().unwrap();
        assert_eq!(gpu.stats().measured, 80);
        assert_eq!(bench.assert_true(&bench.layer.spans()).0, 40);
    });
}

#[test]
fn on_metal_no_lagging_tick_is_placed_when_the_program_resolves_for_itself() {
    on(METAL, |bench| {
        let mut gpu = bench.wrapper(all());
        for frame in 0..150 {
            let _frame = info_span!("frame").entered();
            let bare: &mut GpuProfiler = gpu.profiler_mut();
            let mut encoder = bench.encoder();
            let mut scene = bare.scope("scene", &mut encoder);
            let label = format!("pass {frame}");
            (scene.scoped_compute_pass(label)).dispatch_workgroups(200 + 9 * frame, 1, 1);
            drop(scene);
            bare.resolve_queries(&mut encoder);
            bench.queue.submit([encoder.finish()]);
            bare.end_frame().unwrap();
            bench.wait();
            gpu.export_frame();
        }
        let (passes, _) = bench.assert_true(&bench.layer.spans());
        assert!(
            passes < 20 && gpu.stats().invalid > 100,
            "{:?}",
            gpu.stats()
        );
    });
}

#[test]
fn on_metal_an_empty_pass_is_invalid_and_the_probe_still_calibrates() {
    on(METAL, |bench| {
        let gpu = bench.tracer(all());
        gpu.flush().unwrap();
        assert!(gpu.stats().clock_uncertainty.is_some());
        for round in 0..5 {
            let mut encoder = job(&gpu, &format!("pass {round}"), 400);
            if round % 2 == 0 {
                drop(encoder.scoped_compute_pass("empty"));
            } else {
                (encoder.scoped_compute_pass(format!("full {round}")))
                    .dispatch_workgroups(300, 1, 1);
            }
            gpu.submit([encoder]);
            gpu.flush().unwrap();
        }
        let spans = bench.layer.spans();
        assert_eq!((bench.assert_true(&spans).0, gpu.stats().invalid), (7, 3));
        assert!(spans.named("gpu_kernel: empty").is_empty());
    });
}

#[test]
fn probes_that_keep_failing_are_reported_once() {
    let broken = Platform {
        is_broken: true,
        ..METAL
    };
    on(broken, |bench| {
        let gpu = bench.tracer(all());
        for _ in 0..10 {
            gpu.flush().unwrap();
            clock::sleep(Duration::from_secs(5));
        }
        bench.layer.assert_says("calibration probes");
    });
}

#[test]
fn on_metal_front_ends_and_bare_scopes_together_stay_within_32_query_sets() {
    on(METAL, |bench| {
        let tracers = [bench.tracer(all()), bench.tracer(all())];
        let encoders: Vec<_> = (0..60).map(|n| job(&tracers[n % 2], "held", 200)).collect();
        tracers[0].submit(encoders);
        tracers.iter().for_each(|gpu| gpu.flush().unwrap());
        let lost: u64 = tracers.iter().map(|gpu| gpu.stats().lost).sum();
        assert_eq!(lost, 2 * (60 - 24));

        // The device falls behind, while frames grow without tenzr being asked for their sets.
        let mut gpu = bench.wrapper(all());
        for scopes in [[1; 12], [1_000; 12]].concat() {
            let mut encoder = bench.encoder();
            let bare: &GpuProfiler = gpu.profiler_mut();
            let mut scene = bare.scope("scene", &mut encoder);
            for _ in 0..scopes {
                (scene.scoped_compute_pass("bare")).dispatch_workgroups(60, 1, 1);
            }
            drop(scene);
            bench.present(&mut gpu, encoder);
        }
        gpu.flush().unwrap();
        assert!(gpu.stats().exported >= 12, "{:?}", gpu.stats());

        tracers[1].submit([job(&tracers[1], "afterwards", 200)]);
        bench.layer.spans().one("gpu_kernel: afterwards");
    });
}

fn omitted_time_is_what_overlapping_passes_cover(bench: &Bench) {
    let gpu = bench.tracer(defaults());
    let mut encoder = gpu.encoder("frame");
    for _ in 0..12 {
        (encoder.scoped_compute_pass("small")).dispatch_workgroups(80, 1, 1);
    }
    gpu.submit([encoder]);
    let spans = bench.layer.spans();
    let frame = spans.one("gpu_kernel: frame");
    let covered_us = 80.0 * (12.0 - 11.0 * bench.machine.platform.overlap);
    let omitted_us = frame.get("gpu.omitted.duration_us").int();
    assert_eq!(frame.get("gpu.omitted.count").int(), 12);
    assert!(
        (omitted_us as f64 - covered_us).abs() <= 2.0,
        "{omitted_us}"
    );
    assert!(omitted_us <= frame.get("gpu.duration_us").int());
}

#[test]
fn on_metal_omitted_time_is_what_overlapping_passes_cover() {
    on(METAL, omitted_time_is_what_overlapping_passes_cover);
}

#[test]
fn on_a_card_omitted_time_is_what_overlapping_passes_cover() {
    on(VULKAN_CARD, omitted_time_is_what_overlapping_passes_cover);
}

#[test]
fn on_a_card_a_deep_queue_keeps_true_times_and_shows_the_wait() {
    on(VULKAN_CARD, |bench| {
        let gpu = bench.tracer(all());
        for request in 0..200 {
            gpu.submit([job(&gpu, &format!("pass {request}"), 4_000 + request)]);
        }
        let spans = bench.layer.spans();
        assert_eq!(bench.assert_true(&spans).0, 200);
        let waits = spans.named("gpu_kernel: job").into_iter();
        let longest_us = waits.map(|job| job.get("gpu.queue_wait_us").int()).max();
        assert!(longest_us > Some(20_000), "{longest_us:?}");
    });
}

#[test]
fn on_a_card_a_counter_that_wraps_costs_only_the_work_that_straddles_it() {
    let about_to_wrap = Platform {
        first_ticks: (1 << 36) - (300e6 / VULKAN_CARD.period_ns) as u64,
        ..VULKAN_CARD
    };
    on(about_to_wrap, |bench| {
        let gpu = bench.tracer(all());
        for request in 0..120 {
            let encoder = job(&gpu, &format!("pass {request}"), 5_000 + request);
            gpu.wait("job", gpu.submit([encoder])).unwrap();
        }
        assert!(bench.assert_true(&bench.layer.spans()).0 >= 119);
        assert!(gpu.stats().invalid <= 2);
    });
}

#[test]
fn on_a_card_a_loop_that_never_waits_has_its_frames_just_after_their_submits() {
    on(VULKAN_CARD, |bench| {
        let mut gpu = bench.wrapper(all());
        for frame in 0..30 {
            bench.frame(&mut gpu, &format!("pass {frame}"), 3_000 + frame);
            gpu.export_frame();
            clock::sleep(Duration::from_millis(16));
        }
        // The middle of the bounds would be over 6 ms late.
        let (passes, median_error) = bench.assert_true(&bench.layer.spans());
        assert_eq!(passes, 30);
        assert!(
            median_error < Duration::from_micros(100),
            "{median_error:?}"
        );
    });
}
