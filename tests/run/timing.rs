//! Which work gets which time, on the simulated card, where work overlaps unless a barrier divides it.
#![allow(clippy::undocumented_unsafe_blocks, reason = "as in `raw`")]

use ash::vk::{self, CommandBufferUsageFlags as Usage, PipelineStageFlags as Stages};
use tenzr::format::Trace;
use tracing_subscriber::prelude::*;

use crate::harness::{Outcome, gpu_spans, program};
use crate::raw::Gpu;
use crate::simulated::{self, Model, card, on_card};

/// The name of each GPU span without its prefix, and its time to the nearest 10 µs.
pub fn times(outcome: &Outcome) -> Vec<(&str, u64)> {
    let spans = gpu_spans(&outcome.spans).into_iter();
    Vec::from_iter(spans.map(|span| {
        let (_, name) = span.name.split_once(": ").unwrap();
        (name, (span.duration_ns() + 5_000) / 10_000 * 10)
    }))
}

#[track_caller]
fn assert_nothing_is_lost(outcome: &Outcome) {
    assert!(!outcome.stderr.contains("tenzr:"), "{}", outcome.stderr);
}

/// Runs `long` for 900 µs and `short` for 100 µs with no barrier between them, in both orders.
fn long_and_short() {
    let gpu = simulated::open(Model::default());
    let long = (gpu.pipeline(c"long"), 900);
    let short = (gpu.pipeline(c"short"), 100);
    gpu.run_once(|commands| {
        for [first, second] in [[long, short], [short, long]] {
            gpu.dispatch(commands, first.0, first.1);
            gpu.dispatch_beside(commands, second.0, second.1);
        }
        gpu.dispatch(commands, short.0, short.1);
    });
    let card = card();
    println!(
        "busy: {}",
        (card.runs_ns[4].end - card.runs_ns[0].start) / 1_000
    );
    println!("stamps: {}", card.stamps);
}

#[test]
fn kernels_that_overlap_are_one_span_and_each_barrier_gets_one_stamp() {
    let outcome = on_card(program(long_and_short));
    let both = ("long+short", 900);
    assert_eq!(times(&outcome), [both, both, ("short", 100)]);
    let first = gpu_spans(&outcome.spans)[0];
    assert_eq!(first.get("gpu.dispatch_count"), 2);
    assert_eq!(first.get("gpu.workgroup_count"), 1_000);
    assert_eq!(outcome.summed("gpu.kernel_count"), 5);
    assert_eq!(
        outcome.printed("busy"),
        [1_900],
        "the kernels still overlap"
    );
    assert_eq!(outcome.printed("stamps"), [4]);
    assert_nothing_is_lost(&outcome);
}

#[test]
fn a_report_counts_each_of_the_kernels_that_overlap_as_the_closing_line_does() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.json");
    let outcome = on_card(program(long_and_short).option("--output", &file));
    let download = outcome.download.as_bytes();
    for trace in [Trace::open(&file), Trace::read(download)] {
        let kernels = trace.unwrap().summary().kernels;
        let counts = kernels.iter().map(|kernel| (&*kernel.name, kernel.count));
        assert_eq!(Vec::from_iter(counts), [("long+short", 4), ("short", 1)]);
    }
    assert_eq!(outcome.summed("gpu.kernel_count"), 5);
}

#[test]
fn dispatch_granularity_gives_each_kernel_its_own_time_and_says_that_it_serialises() {
    let outcome = on_card(program(long_and_short).option("--granularity", "dispatch"));
    let (long, short) = (("long", 900), ("short", 100));
    assert_eq!(times(&outcome), [long, short, short, long, short]);
    assert_eq!(outcome.printed("busy"), [2_100]);
    assert!(outcome.stderr.contains("serialises"), "{}", outcome.stderr);
}

#[test]
fn only_a_barrier_between_their_own_stages_divides_two_kernels() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        let (long, short) = (gpu.pipeline(c"long"), gpu.pipeline(c"short"));
        let compute = Stages::COMPUTE_SHADER;
        for (source, destination) in [
            (Stages::TRANSFER, compute),
            (Stages::TOP_OF_PIPE, Stages::ALL_COMMANDS),
            (Stages::ALL_COMMANDS, Stages::ALL_COMMANDS),
            (compute, Stages::DRAW_INDIRECT),
        ] {
            gpu.run_once(|commands| {
                gpu.dispatch_beside(commands, long, 900);
                gpu.barrier(commands, source, destination);
                gpu.dispatch_beside(commands, short, 100);
            });
        }
        gpu.run_once(|commands| {
            gpu.dispatch_beside(commands, long, 900);
            let compute = vk::PipelineStageFlags2::COMPUTE_SHADER;
            let barrier = vk::BufferMemoryBarrier2::default().src_stage_mask(compute);
            let barriers = [barrier.dst_stage_mask(compute)];
            let info = vk::DependencyInfo::default().buffer_memory_barriers(&barriers);
            unsafe { gpu.device.cmd_pipeline_barrier2(commands, &info) };
            gpu.dispatch_beside(commands, short, 100);
        });
    }));
    let apart = [("long", 900), ("short", 100)];
    assert_eq!(times(&outcome)[..2], [("long+short", 900); 2]);
    assert_eq!(times(&outcome)[2..], apart.repeat(3));
}

#[test]
fn labels_put_no_stamp_between_kernels_that_overlap() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        gpu.run_once(|commands| {
            gpu.begin_label(commands, c"layer");
            for (label, name, size) in [(c"Q", c"long", 900), (c"K", c"short", 100)] {
                gpu.begin_label(commands, label);
                gpu.dispatch_beside(commands, gpu.pipeline(name), size);
                gpu.end_label(commands);
            }
            gpu.begin_label(commands, c"straddling");
            gpu.dispatch(commands, gpu.count, 200);
            gpu.dispatch(commands, gpu.pipeline(c"inside"), 300);
            gpu.end_label(commands);
            gpu.dispatch_beside(commands, gpu.pipeline(c"outside"), 50);
            gpu.end_label(commands);
        });
    }));
    let spans = &outcome.spans;
    let layer = spans.one("gpu_kernel: layer");
    assert_eq!(
        times(&outcome)[..2],
        [("layer", 1_400), ("long+short", 900)]
    );
    assert_eq!(gpu_spans(spans).len(), 5);
    for name in ["long+short", "straddling", "inside+outside"] {
        let span = spans.one(&format!("gpu_kernel: {name}"));
        assert!(span.is_child_of(layer));
        assert_eq!(span.get("gpu.estimated") == true, name == "straddling");
    }
}

#[test]
fn overlapping_kernels_of_two_spans_keep_their_parents_and_say_that_their_times_are_estimates() {
    let outcome = on_card(program(|| {
        tracing_subscriber::registry()
            .with(tenzr::TenzrLayer)
            .init();
        let gpu = simulated::open(Model::default());
        gpu.run_once(|commands| {
            tracing::info_span!("a").in_scope(|| gpu.dispatch(commands, gpu.count, 100));
            tracing::info_span!("b").in_scope(|| gpu.dispatch_beside(commands, gpu.count, 900));
            tracing::info_span!("c").in_scope(|| gpu.dispatch(commands, gpu.count, 200));
        });
    }));
    let found = gpu_spans(&outcome.spans).into_iter().map(|span| {
        let parent = outcome.spans.parent_of(span).unwrap();
        (parent.name.as_str(), span.get("gpu.estimated") == true)
    });
    assert_eq!(
        Vec::from_iter(found),
        [("a", true), ("b", true), ("c", false)]
    );
}

#[test]
fn an_upload_that_nothing_waits_for_does_not_make_one_span_of_all_that_follows() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        gpu.run_once(|commands| {
            gpu.copy(commands, 50);
            for size in [100, 200, 300] {
                gpu.dispatch(commands, gpu.count, size);
            }
        });
    }));
    let expected = [("copy_buffer+count", 100), ("count", 200), ("count", 300)];
    assert_eq!(times(&outcome), expected);
    assert_eq!(outcome.summed("gpu.kernel_count"), 3);
}

#[test]
fn a_suspended_pass_is_one_span_across_its_command_buffers() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        let (suspending, resuming) = (vk::RenderingFlags::SUSPENDING, vk::RenderingFlags::RESUMING);
        let first = gpu.record(Usage::empty(), |commands| {
            gpu.dispatch(commands, gpu.count, 100);
            gpu.render(commands, suspending, 0);
        });
        let middle = gpu.record(Usage::empty(), |commands| {
            gpu.render(commands, resuming | suspending, 0);
        });
        let last = gpu.record(Usage::empty(), |commands| gpu.render(commands, resuming, 0));
        let empty = gpu.record(Usage::empty(), |_| ());
        gpu.submit(
            0,
            &[
                first,
                empty,
                middle,
                last,
                gpu.counting(Usage::empty(), 200),
            ],
        );
        gpu.wait().unwrap();
    }));
    let expected = [("count", 100), ("render_pass", 240), ("count", 200)];
    assert_eq!(times(&outcome), expected);
    assert_nothing_is_lost(&outcome);
}

fn two_kernels(gpu: &Gpu, commands: vk::CommandBuffer) {
    gpu.dispatch(commands, gpu.pipeline(c"first"), 100);
    gpu.dispatch(commands, gpu.pipeline(c"second"), 200);
}

#[test]
fn a_buffer_that_two_queues_may_run_at_once_is_one_span_in_each_run() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        let shared = gpu.record(Usage::SIMULTANEOUS_USE, |commands| {
            two_kernels(&gpu, commands)
        });
        gpu.submit(0, &[shared, shared]);
        gpu.submit(1, &[gpu.counting(Usage::empty(), 400), shared]);
        gpu.wait().unwrap();
    }));
    let both = ("first+second", 300);
    assert_eq!(times(&outcome), [both, ("count", 400), both, both]);
    assert_eq!(outcome.summed("gpu.kernel_count"), 7);
    assert_nothing_is_lost(&outcome);
}

#[test]
fn of_a_buffer_that_runs_twice_in_a_submit_the_first_run_is_one_span() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model {
            queues: 1,
            ..Model::default()
        });
        let usage = Usage::SIMULTANEOUS_USE;
        let twice = gpu.record(usage, |commands| two_kernels(&gpu, commands));
        gpu.submit(0, &[twice, twice]);
        let inner = gpu.record_secondary(&Default::default(), usage, |it| two_kernels(&gpu, it));
        gpu.run_once(|commands| unsafe {
            gpu.device.cmd_execute_commands(commands, &[inner]);
            gpu.device.cmd_execute_commands(commands, &[inner]);
        });
    }));
    let expected = [("first+second", 300), ("first", 100), ("second", 200)];
    assert_eq!(times(&outcome), expected.repeat(2));
    assert_nothing_is_lost(&outcome);
}

#[test]
fn work_that_no_stamp_can_divide_from_another_spans_is_counted() {
    let outcome = on_card(program(|| {
        tracing_subscriber::registry()
            .with(tenzr::TenzrLayer)
            .init();
        let gpu = simulated::open(Model::default());
        let shared = gpu.record(Usage::SIMULTANEOUS_USE, |commands| {
            tracing::info_span!("a").in_scope(|| gpu.dispatch(commands, gpu.count, 100));
            tracing::info_span!("b").in_scope(|| gpu.dispatch(commands, gpu.count, 200));
        });
        gpu.submit(0, &[shared]);
        gpu.wait().unwrap();
    }));
    assert_eq!(times(&outcome), []);
    assert_eq!(outcome.lost_because("no timestamp could be put"), 2);
    assert_eq!(outcome.summed("gpu.untimed_count"), 2);
}

#[test]
fn fills_clears_and_the_newer_commands_are_within_the_busy_time() {
    let commands_and_names = [
        (c"vkCmdClearColorImage", "clear_image"),
        (c"vkCmdResolveImage2", "resolve_image"),
        (c"vkCmdFillMemoryKHR", "fill_memory"),
        (c"vkCmdCopyMemoryKHR", "copy_memory"),
        (c"vkCmdCopyMemoryToImageKHR", "copy_memory_to_image"),
        (c"vkCmdDispatchIndirect2KHR", "dispatch"),
        (c"vkCmdExecuteGeneratedCommandsEXT", "generated_commands"),
        (c"vkCmdTraceRaysIndirect2KHR", "trace_rays"),
    ];
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        gpu.run_once(|commands| gpu.fill(commands, 300));
        for (name, _) in commands_and_names {
            // The card reads none of their arguments, and each has fewer than this.
            type Record = extern "C" fn(vk::CommandBuffer, u64, u64, u64, u64, u64);
            let found = unsafe {
                gpu.instance
                    .get_device_proc_addr(gpu.device.handle(), name.as_ptr())
            };
            let record = unsafe { std::mem::transmute::<vk::PFN_vkVoidFunction, Record>(found) };
            gpu.run_once(|commands| record(commands, 0, 0, 0, 0, 0));
        }
    }));
    let mut expected = vec![("fill_buffer", 300)];
    expected.extend(commands_and_names.map(|(_, name)| (name, 300)));
    assert_eq!(times(&outcome), expected);
    assert!((2_695..2_710).contains(&outcome.summed("gpu.busy_us")));
    assert_eq!(outcome.summed("gpu.kernel_count"), 3);
}

/// Uploads through the queue that is only for transfers.
fn transfers(model: Model) {
    let gpu = simulated::open(Model {
        has_transfer_queue: true,
        ..model
    });
    let reusable = gpu.record_transfers(Usage::empty(), |commands| {
        gpu.barrier(commands, Stages::TRANSFER, Stages::TRANSFER);
        gpu.copy(commands, 400);
    });
    let once = gpu.record_transfers(Usage::empty(), |_| ());
    for _ in 0..100 {
        gpu.record_into(once, Usage::ONE_TIME_SUBMIT, |commands| {
            gpu.copy(commands, 100);
            gpu.barrier(commands, Stages::TRANSFER, Stages::TRANSFER);
            gpu.copy(commands, 200);
            gpu.copy(commands, 30);
        });
        gpu.submit(gpu.queues.len() - 1, &[once, reusable]);
        gpu.wait().unwrap();
    }
}

#[test]
fn a_queue_that_is_only_for_transfers_is_timed() {
    let outcome = on_card(program(|| transfers(Model::default())));
    let expected = [100, 200, 400].map(|us| ("copy_buffer", us));
    assert_eq!(times(&outcome), expected.repeat(100));
    assert_eq!(gpu_spans(&outcome.spans)[1].get("gpu_transfer.bytes"), 230);
    assert_nothing_is_lost(&outcome);
}

#[test]
fn command_buffers_with_no_barrier_between_them_have_true_times_or_say_that_they_are_estimates() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        // A buffer that two queues may run has no reset of queries, which would wait for the other.
        for usage in [Usage::ONE_TIME_SUBMIT, Usage::SIMULTANEOUS_USE] {
            let record = |size| gpu.record(usage, |it| gpu.dispatch_beside(it, gpu.count, size));
            gpu.submit(0, &[record(900), record(100)]);
        }
        gpu.wait().unwrap();
    }));
    assert_eq!(times(&outcome)[..2], [("count", 900), ("count", 100)]);
    let spans = gpu_spans(&outcome.spans).into_iter();
    let are_estimates = Vec::from_iter(spans.map(|span| span.get("gpu.estimated") == true));
    assert_eq!(are_estimates, [false, false, true, true]);
}

#[test]
fn without_a_reset_on_the_host_such_a_queue_runs_untouched_and_is_counted() {
    let outcome = on_card(program(|| {
        transfers(Model {
            has_host_reset: false,
            ..Model::default()
        });
        assert_eq!(card().stamps, 0);
    }));
    assert_eq!(
        outcome.lost_because("their queue is only for transfers"),
        400
    );
}

#[test]
fn a_buffer_that_is_usually_alone_in_its_submit_times_itself_and_a_wrong_guess_changes_no_time() {
    let outcome = on_card(program(|| {
        let gpu = simulated::open(Model::default());
        let once = |size| gpu.counting(Usage::ONE_TIME_SUBMIT, size);
        let submit = |buffers: &[vk::CommandBuffer]| {
            let before = card().buffers;
            gpu.submit(0, buffers);
            gpu.wait().unwrap();
            println!("added: {}", card().buffers - before - buffers.len());
        };
        (1..=6).for_each(|number| submit(&[once(number * 100)]));
        let (guessed_alone, other) = (once(800), once(700));
        submit(&[other, guessed_alone]);
        submit(&[once(900)]);
    }));
    assert_eq!(outcome.printed("added"), [2, 2, 2, 2, 0, 0, 2, 2]);
    let expected = Vec::from_iter((1..=9).map(|number| ("count", number * 100)));
    assert_eq!(times(&outcome), expected);
    assert_nothing_is_lost(&outcome);
}
