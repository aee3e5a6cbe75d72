//! The faults of Mesa's software driver. These tests hold for whichever version is installed, and
//! `.ci/checks/vulkan-programs.py` runs them on Mesa 26 too.
#![allow(clippy::undocumented_unsafe_blocks, reason = "as in `raw`")]

use ash::vk::{self, CommandBufferUsageFlags as Usage, RenderingFlags};

use crate::devices::on_odd_device;
use crate::harness::{Outcome, gpu_spans, program};
use crate::names::{area, graphics_pipeline, render};
use crate::raw::{Gpu, compile};

const SLOW: &str = "gpu_kernel: slow";
/// The fault makes work read as about 0.1 ms. The slow work here takes at least 10 ms on any CPU.
const LEAST_TRUE_NS: u64 = 2_000_000;

fn is_mesa_22() -> bool {
    let gpu = Gpu::open();
    let physicals = unsafe { gpu.instance.enumerate_physical_devices() }.unwrap();
    let is_mesa_22 = physicals.into_iter().any(|physical| {
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
        unsafe { (gpu.instance).get_physical_device_properties2(physical, &mut all) };
        let info = driver.driver_info_as_c_str().unwrap().to_bytes();
        driver.driver_id == vk::DriverId::MESA_LLVMPIPE && info.starts_with(b"Mesa 22.")
    });
    gpu.destroy();
    is_mesa_22
}

/// Returns a function that records one slow dispatch.
pub fn slow_kernel(gpu: &Gpu) -> impl Fn(vk::CommandBuffer) {
    let code = compile(
        "@group(0) @binding(0) var<storage, read_write> total: atomic<u32>;
        @compute @workgroup_size(1) fn slow() {
            var x = atomicLoad(&total);
            for (var i = 0u; i < 60000u; i++) { x = x * x + i; }
            atomicStore(&total, x);
        }",
    );
    let stage = vk::PipelineShaderStageCreateInfo::default();
    let pipeline = gpu.pipeline_of(stage.module(gpu.module(&code)).name(c"slow"));
    move |commands| gpu.dispatch(commands, pipeline, 400)
}

#[track_caller]
fn assert_true_times(outcome: &Outcome, name: &str, count: usize) {
    let spans = outcome.spans.named(name);
    let times = Vec::from_iter(spans.iter().map(|span| span.duration_ns()));
    assert!(times.iter().all(|&ns| ns >= LEAST_TRUE_NS), "{times:?}");
    assert_eq!(times.len(), count, "{}", outcome.stderr);
}

#[test]
fn a_kernel_after_a_render_pass_has_its_true_time() {
    let outcome = program(|| {
        let gpu = Gpu::open();
        let slow = slow_kernel(&gpu);
        let recorded_early = gpu.record(Usage::empty(), &slow);
        let secondary = gpu.record_secondary(&Default::default(), Usage::empty(), &slow);
        // A pass that is never submitted spoils nothing.
        gpu.record(Usage::empty(), |commands| render(&gpu, commands, || ()));
        gpu.run_once(&slow);
        gpu.run_once(|commands| {
            slow(commands);
            render(&gpu, commands, || ());
            slow(commands);
            unsafe { gpu.device.cmd_execute_commands(commands, &[secondary]) };
        });
        gpu.submit(0, &[recorded_early]);
        gpu.wait().unwrap();
        // Another device starts afresh.
        let other = Gpu::open();
        other.run_once(slow_kernel(&other));
    })
    .succeed();
    assert_true_times(&outcome, SLOW, 6);
    outcome.spans.one("gpu_kernel: render_pass");
}

#[test]
fn buffers_that_time_themselves_have_true_times_around_render_passes() {
    let outcome = program(|| {
        let gpu = Gpu::open();
        let slow = slow_kernel(&gpu);
        (0..5).for_each(|_| gpu.run_once(&slow));
        let recorded_early = gpu.record(Usage::ONE_TIME_SUBMIT, &slow);
        gpu.run_once(|commands| render(&gpu, commands, || ()));
        gpu.submit(0, &[recorded_early]);
        gpu.run_once(|commands| {
            render(&gpu, commands, || ());
            slow(commands);
        });
        let secondary = gpu.record_secondary(&Default::default(), Usage::empty(), &slow);
        gpu.run_once(|commands| {
            slow(commands);
            unsafe { gpu.device.cmd_execute_commands(commands, &[secondary]) };
        });
    })
    .succeed();
    assert_true_times(&outcome, SLOW, 9);
}

#[test]
fn a_render_pass_that_is_left_out_still_counts_as_one() {
    let outcome = program(|| {
        let gpu = Gpu::open();
        let slow = slow_kernel(&gpu);
        gpu.run_once(|commands| {
            tenzr::marker::pause();
            render(&gpu, commands, || ());
            tenzr::marker::resume();
            slow(commands);
        });
    })
    .succeed();
    assert_true_times(&outcome, SLOW, 1);
}

#[test]
fn whole_submits_have_their_true_times_after_a_render_pass() {
    let run = program(|| {
        let gpu = Gpu::open();
        let slow = slow_kernel(&gpu);
        gpu.run_once(|commands| {
            slow(commands);
            render(&gpu, commands, || ());
        });
        gpu.run_once(slow);
    });
    let outcome = run.option("--granularity", "submit").succeed();
    assert_true_times(&outcome, "gpu_kernel: submit", 2);
}

#[test]
fn a_second_pass_to_the_same_targets_has_its_true_time() {
    let outcome = program(|| {
        let gpu = Gpu::open();
        let pipeline = graphics_pipeline(&gpu, 0.5, vk::RenderPass::null());
        let (pipeline, device) = (gpu.named(pipeline, c"many"), &gpu.device);
        gpu.run_once(|commands| unsafe {
            device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::GRAPHICS, pipeline);
            for _ in 0..3 {
                render(&gpu, commands, || {
                    device.cmd_draw(commands, 30_000_000, 1, 0, 0);
                });
            }
        });
    })
    .succeed();
    assert_true_times(&outcome, "gpu_kernel: many", 3);
}

/// Begins and ends a two-view pass of each kind of render pass object.
fn render_with_objects(gpu: &Gpu, commands: vk::CommandBuffer) {
    let (device, masks) = (&gpu.device, [0b11]);
    let subpasses = [vk::SubpassDescription::default()];
    let mut views = vk::RenderPassMultiviewCreateInfo::default().view_masks(&masks);
    let first = vk::RenderPassCreateInfo::default().subpasses(&subpasses);
    let subpasses = [vk::SubpassDescription2::default().view_mask(masks[0])];
    let second = vk::RenderPassCreateInfo2::default().subpasses(&subpasses);
    unsafe {
        let first = device.create_render_pass(&first.push_next(&mut views), None);
        for pass in [first, device.create_render_pass2(&second, None)].map(Result::unwrap) {
            let target = vk::FramebufferCreateInfo::default().render_pass(pass);
            let target = device.create_framebuffer(&target.width(8).height(8).layers(1), None);
            let begin = vk::RenderPassBeginInfo::default().render_pass(pass);
            let begin = begin.framebuffer(target.unwrap()).render_area(area(8));
            // Each follows a pass with one view, so that only its own views can cost it a timestamp.
            render(gpu, commands, || ());
            device.cmd_begin_render_pass(commands, &begin, vk::SubpassContents::INLINE);
            device.cmd_end_render_pass(commands);
        }
    }
}

/// 71 passes, of which 66 have two views and three follow such a pass directly.
fn multiview_passes() {
    let gpu = Gpu::open();
    gpu.run_once(|commands| {
        render(&gpu, commands, || ());
        (0..64).for_each(|_| gpu.render(commands, RenderingFlags::empty(), 0b11));
        render_with_objects(&gpu, commands);
        (0..2).for_each(|_| render(&gpu, commands, || ()));
    });
}

#[test]
fn multiview_passes_are_timed_together_where_timestamps_could_crash_the_driver() {
    let outcome = program(multiview_passes).succeed();
    let spans = if is_mesa_22() { 71 } else { 5 };
    assert_eq!(gpu_spans(&outcome.spans).len(), spans);
    assert_eq!(outcome.summed("gpu.kernel_count"), 71);
}

#[test]
fn the_driver_is_told_by_the_version_that_it_gives() {
    for (version, spans) in [("Mesa 22.3.6 (LLVM 15.0.6)", 71), ("Mesa 26.2.3", 5)] {
        // A newer driver that passed for Mesa 22 would crash.
        if spans != 71 || is_mesa_22() {
            let run = program(multiview_passes).env("ODD_VERSION", version);
            assert_eq!(gpu_spans(&on_odd_device("version", run).spans).len(), spans);
        }
    }
}

#[test]
fn a_secondary_buffer_full_of_timestamps_can_follow_a_multiview_pass() {
    let outcome = program(|| {
        let gpu = Gpu::open();
        let secondary = gpu.record_secondary(&Default::default(), Usage::empty(), |commands| {
            (0..32).for_each(|_| gpu.dispatch(commands, gpu.count, 1));
        });
        gpu.run_once(|commands| {
            gpu.render(commands, RenderingFlags::empty(), 0b11_1111);
            unsafe { gpu.device.cmd_execute_commands(commands, &[secondary]) };
            gpu.dispatch(commands, gpu.count, 1);
        });
        assert_eq!(gpu.total(), 33);
    })
    .succeed();
    assert_eq!(outcome.summed("gpu.untimed_count"), 0);
    assert_eq!(outcome.summed("gpu.kernel_count"), 34);
}
