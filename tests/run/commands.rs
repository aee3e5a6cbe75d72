//! What becomes of each way to record and submit work.

use ash::vk::{CommandBufferUsageFlags as Usage, RenderingFlags};

use crate::harness::{gpu_names, gpu_spans, is_inside, program, program_name};
use crate::raw::Gpu;
use crate::support::Spans;

const COUNT: &str = "gpu_kernel: count";

fn workgroups(spans: &Spans) -> Vec<i64> {
    let spans = gpu_spans(spans).into_iter();
    Vec::from_iter(spans.map(|span| span.get("gpu.workgroup_count").int()))
}

#[test]
fn a_hundred_thousand_short_dispatches_are_all_in_their_summary() {
    let run = program(|| {
        let gpu = Gpu::open();
        let pipeline = gpu.pipeline(c"count");
        let commands = gpu.record(Usage::empty(), |commands| {
            (0..100_000).for_each(|_| gpu.dispatch(commands, pipeline, 1));
        });
        gpu.submit(0, &[commands]);
        assert_eq!(gpu.total(), 100_000);
    });
    let run = run
        .env("TENZR_GPU_TRACE_ALL", "")
        .env("VK_INSTANCE_LAYERS", "");
    let outcome = run.env("LP_NUM_THREADS", "0").succeed();
    let [summary] = &outcome.summaries[..] else {
        panic!("{} summaries", outcome.summaries.len());
    };
    assert_eq!(summary.get("gpu.kernel_count"), 100_000);
    assert!(outcome.spans.parent_of(summary).is_some());
}

#[test]
fn a_kernel_is_named_by_its_pipeline_or_entry_point_or_label_or_code() {
    let spans = program(|| {
        let gpu = Gpu::open();
        let (named, anonymous) = (gpu.pipeline(c"count"), gpu.pipeline(c"main"));
        gpu.named(named, c"soft\"max\xff");
        let commands = gpu.record(Usage::ONE_TIME_SUBMIT, |commands| {
            gpu.dispatch(commands, named, 1);
            gpu.dispatch(commands, gpu.count, 1);
            gpu.begin_label(commands, c"blur");
            gpu.dispatch(commands, anonymous, 1);
            gpu.end_label(commands);
            gpu.dispatch(commands, anonymous, 1);
        });
        gpu.submit(0, &[commands]);
        assert_eq!(gpu.total(), 4);
    })
    .spans();
    let names = gpu_names(&spans);
    assert_eq!(
        names[..3],
        ["gpu_kernel: soft\"max\u{fffd}", COUNT, "gpu_kernel: blur"]
    );
    assert_eq!(names[3].strip_prefix("gpu_kernel: main#").unwrap().len(), 8);
    let root = spans.one(&program_name());
    for span in gpu_spans(&spans) {
        assert!(is_inside(span, root));
        assert_eq!(span.get("gpu.backend"), "vulkan");
    }
}

#[test]
fn labels_nest_in_the_order_of_submission_and_not_of_recording() {
    let spans = program(|| {
        let gpu = Gpu::open();
        let last = gpu.record(Usage::empty(), |commands| {
            gpu.dispatch(commands, gpu.count, 2);
            gpu.end_label(commands);
        });
        let first = gpu.record(Usage::empty(), |commands| {
            gpu.begin_label(commands, c"step");
            gpu.dispatch(commands, gpu.count, 1);
        });
        gpu.submit(0, &[first, last]);
        assert_eq!(gpu.total(), 3);
    })
    .spans();
    assert_eq!(gpu_names(&spans), ["gpu_kernel: step", COUNT, COUNT]);
    let step = spans.one("gpu_kernel: step");
    assert!(spans.named(COUNT).iter().all(|span| is_inside(span, step)));
}

#[test]
fn a_buffer_that_is_submitted_again_and_again_gives_each_runs_own_times() {
    let spans = program(|| {
        let gpu = Gpu::open();
        let commands = gpu.counting(Usage::SIMULTANEOUS_USE, 3);
        (0..500).for_each(|_| gpu.submit(0, &[commands]));
        assert_eq!(gpu.total(), 1_500);
        gpu.destroy();
    })
    .spans();
    let runs = gpu_spans(&spans);
    assert_eq!(runs.len(), 500);
    assert!(
        (runs.windows(2)).all(|pair| pair[0].start_time_unix_nano < pair[1].start_time_unix_nano)
    );
}

#[test]
fn secondary_buffers_and_long_ones_keep_their_order() {
    let spans = program(|| {
        let gpu = Gpu::open();
        let secondary = gpu.record_secondary(&Default::default(), Usage::empty(), |inner| {
            (41..=80).for_each(|size| gpu.dispatch(inner, gpu.count, size));
        });
        let commands = gpu.record(Usage::empty(), |commands| {
            (1..=40).for_each(|size| gpu.dispatch(commands, gpu.count, size));
            // SAFETY: the buffer is being recorded, and the secondary one is complete.
            unsafe { gpu.device.cmd_execute_commands(commands, &[secondary]) };
            (81..=100).for_each(|size| gpu.dispatch(commands, gpu.count, size));
        });
        gpu.release(gpu.submit_held(commands));
        assert_eq!(gpu.total(), 5_050);
    })
    .spans();
    assert_eq!(workgroups(&spans), Vec::from_iter(1..=100));
}

#[test]
fn both_runs_of_a_buffer_in_one_submit_are_timed() {
    let spans = program(|| {
        let gpu = Gpu::open();
        let twice = gpu.counting(Usage::SIMULTANEOUS_USE, 1);
        gpu.submit(0, &[twice, gpu.counting(Usage::empty(), 2), twice]);
        assert_eq!(gpu.total(), 4);
    })
    .spans();
    assert_eq!(workgroups(&spans), [1, 2, 1]);
}

fn render_four_ways() {
    let gpu = Gpu::open();
    let first = gpu.record(Usage::empty(), |commands| {
        gpu.render(commands, RenderingFlags::empty(), 0);
        gpu.begin_label(commands, c"right eye");
        gpu.render(commands, RenderingFlags::empty(), 0b10);
        gpu.end_label(commands);
        gpu.render(
            commands,
            RenderingFlags::CONTENTS_SECONDARY_COMMAND_BUFFERS,
            0,
        );
        gpu.render(commands, RenderingFlags::SUSPENDING, 0);
    });
    let rest = gpu.record(Usage::empty(), |commands| {
        gpu.render(commands, RenderingFlags::RESUMING, 0);
    });
    gpu.submit(0, &[first, rest]);
    gpu.wait().unwrap();
}

#[test]
fn dynamic_multiview_and_suspended_passes_are_timed() {
    let spans = program(render_four_ways).spans();
    let pass = "gpu_kernel: render_pass";
    assert_eq!(
        gpu_names(&spans),
        [pass, "gpu_kernel: right eye", pass, pass]
    );
}

#[test]
fn a_whole_submit_can_be_timed_even_with_a_suspended_pass() {
    let spans = program(render_four_ways)
        .option("--granularity", "submit")
        .spans();
    assert_eq!(gpu_names(&spans), ["gpu_kernel: submit"]);
}

#[test]
fn a_coarser_granularity_gives_one_span_for_each_pass_or_submit() {
    let two_passes = || {
        let gpu = Gpu::open();
        let other = gpu.pipeline(c"main");
        let commands = gpu.record(Usage::empty(), |commands| {
            gpu.begin_label(commands, c"mixed");
            gpu.dispatch(commands, gpu.count, 1);
            gpu.dispatch(commands, other, 2);
            gpu.end_label(commands);
            (0..3).for_each(|_| gpu.dispatch(commands, gpu.count, 4));
        });
        gpu.submit(0, &[commands]);
        assert_eq!(gpu.total(), 15);
    };
    let passes = program(two_passes).option("--granularity", "pass").spans();
    let [label, mixed, same] = gpu_spans(&passes)[..] else {
        panic!("{}", passes.tree())
    };
    assert!(label.name == "gpu_kernel: mixed" && mixed.is_child_of(label));
    assert!(
        mixed.name.starts_with("gpu_kernel: count+mixed#"),
        "{}",
        mixed.name
    );
    assert_eq!(mixed.get("gpu.workgroup_count"), 3);
    assert_eq!(
        (&*same.name, same.get("gpu.workgroup_count").int()),
        (COUNT, 12)
    );
    let submits = program(two_passes)
        .option("--granularity", "submit")
        .spans();
    assert_eq!(workgroups(&submits), [15]);
    assert_eq!(
        submits
            .one("gpu_kernel: submit")
            .get("gpu.dispatch_count")
            .int(),
        5
    );
}

#[test]
fn a_reusable_buffer_goes_under_each_span_that_submits_it() {
    let spans = program(|| {
        use tracing_subscriber::prelude::*;
        tracing_subscriber::registry()
            .with(tenzr::TenzrLayer)
            .init();
        let gpu = Gpu::open();
        let (reusable, one_time) = tracing::info_span!("recording").in_scope(|| {
            (
                gpu.counting(Usage::empty(), 1),
                gpu.counting(Usage::ONE_TIME_SUBMIT, 2),
            )
        });
        tracing::info_span!("first").in_scope(|| gpu.submit(0, &[reusable, one_time]));
        gpu.wait().unwrap();
        tracing::info_span!("second").in_scope(|| gpu.submit(0, &[reusable]));
        assert_eq!(gpu.total(), 4);
    })
    .spans();
    let parents = gpu_spans(&spans).into_iter();
    let parents = Vec::from_iter(parents.map(|span| &spans.parent_of(span).unwrap().name));
    assert_eq!(parents, ["first", "recording", "second"]);
}

#[test]
fn memory_is_flat_in_the_program_and_in_the_command() {
    program(|| {
        let resident_kb = |process: u32| {
            let pages = std::fs::read_to_string(format!("/proc/{process}/statm")).unwrap();
            4 * pages.split(' ').nth(1).unwrap().parse::<i64>().unwrap()
        };
        let gpu = Gpu::open();
        let work = |rounds| {
            for _ in 0..rounds {
                let commands = gpu.record(Usage::ONE_TIME_SUBMIT, |commands| {
                    gpu.begin_label(commands, c"step");
                    (0..3).for_each(|_| gpu.dispatch(commands, gpu.count, 0));
                    gpu.end_label(commands);
                });
                gpu.submit(0, &[commands]);
                gpu.wait().unwrap();
                gpu.free(commands);
            }
            [std::process::id(), std::os::unix::process::parent_id()].map(resident_kb)
        };
        // The command's history grows until it has 32 MiB, so long labels fill that first.
        let label = std::ffi::CString::new("l".repeat(900)).unwrap();
        for _ in 0..1_000 {
            let commands = gpu.record(Usage::ONE_TIME_SUBMIT, |commands| {
                for _ in 0..40 {
                    gpu.begin_label(commands, &label);
                    gpu.dispatch(commands, gpu.count, 0);
                    gpu.end_label(commands);
                }
            });
            gpu.submit(0, &[commands]);
            gpu.wait().unwrap();
            gpu.free(commands);
        }
        gpu.run_once(|commands| {
            gpu.dispatch(commands, gpu.named(gpu.pipeline(c"count"), c"filled"), 1)
        });
        crate::harness::wait_until("the command has read all that", || {
            let mut top = std::process::Command::new(env!("CARGO_BIN_EXE_tenzr"));
            let printed = top.args(["top", &std::process::id().to_string()]).output();
            String::from_utf8_lossy(&printed.unwrap().stdout).contains("filled")
        });
        let (before, after) = (work(1_000), work(6_000));
        // The backlog of a command that lags can take about 2 MB of this.
        let growth = [after[0] - before[0], after[1] - before[1]];
        assert!(growth.iter().all(|&kb| kb < 3_000), "{growth:?} kB");
    })
    .env("VK_INSTANCE_LAYERS", "")
    .env("TENZR_GPU_TRACE_ALL", "")
    .env("TENZR_GPU_MAX_SPANS_PER_SECOND", "10")
    .spans();
}
