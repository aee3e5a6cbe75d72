//! Render passes, and what Mesa's software drivers do to the timestamps around them.

use tenzr::wgpu_30::wgpu::{self, Backend};
use tracing::info_span;

use crate::kernel::is_spoiled_by_rendering;
use crate::rig::{Rig, all, mark, outcomes};
use crate::support::{Spans, rerun};

/// The workgroups of a kernel that takes at least 10 ms on any CPU.
const SLOW: u32 = 1_000;
/// Mesa 22's fault makes that kernel read as about 0.1 ms.
const LEAST_TRUE_NS: u64 = 2_000_000;

fn target(rig: &Rig) -> wgpu::TextureView {
    let texture = rig.device.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d {
            width: 1024,
            height: 1024,
            depth_or_array_layers: 1,
        },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
        view_formats: &[],
    });
    texture.create_view(&Default::default())
}

fn attachments(view: &wgpu::TextureView) -> [Option<wgpu::RenderPassColorAttachment<'_>>; 1] {
    [Some(wgpu::RenderPassColorAttachment {
        view,
        depth_slice: None,
        resolve_target: None,
        ops: Default::default(),
    })]
}

/// Calls `begin` with the descriptor of a pass that only clears its target.
fn clear(rig: &Rig, begin: impl FnOnce(wgpu::RenderPassDescriptor<'_>)) {
    begin(wgpu::RenderPassDescriptor {
        color_attachments: &attachments(&target(rig)),
        ..Default::default()
    });
}

#[track_caller]
fn assert_true_or_counted(rig: &Rig, spans: &Spans, invalid: u64) {
    assert!(spans.one("gpu_kernel: before").duration_ns() >= LEAST_TRUE_NS);
    spans.one("gpu_kernel: sky");
    if is_spoiled_by_rendering(&rig.device) {
        assert_eq!((spans.named("gpu_kernel: after").len(), invalid), (0, 2));
        rig.layer.assert_says("Mesa 22");
    } else {
        assert!(spans.one("gpu_kernel: after").duration_ns() >= LEAST_TRUE_NS);
        assert_eq!(invalid, 0);
    }
}

#[test]
fn a_tracers_kernel_after_a_render_pass_has_its_true_time_or_is_counted_invalid() {
    let rig = Rig::new(Backend::Vulkan);
    let gpu = rig.tracer(all());
    let compute = |label| {
        let mut encoder = gpu.encoder("job");
        rig.run(encoder.scoped_compute_pass(label), SLOW);
        gpu.submit([encoder]);
    };
    compute("before");
    let mut encoder = gpu.encoder("draw");
    clear(&rig, |pass| drop(encoder.scoped_render_pass("sky", pass)));
    gpu.submit([encoder]);
    compute("after");
    assert_true_or_counted(&rig, &rig.spans(), gpu.stats().invalid);
}

#[test]
fn a_kernel_in_the_encoder_of_a_render_pass_has_its_true_time_or_is_counted_invalid() {
    let rig = Rig::new(Backend::Vulkan);
    let gpu = rig.tracer(all());
    let mut encoder = gpu.encoder("frame");
    clear(&rig, |pass| drop(encoder.scoped_render_pass("sky", pass)));
    rig.run(encoder.scoped_compute_pass("after"), SLOW);
    gpu.submit([encoder]);
    let spans = rig.spans();
    if is_spoiled_by_rendering(&rig.device) {
        assert_eq!(
            (spans.named("gpu_kernel: after").len(), gpu.stats().invalid),
            (0, 1)
        );
    } else {
        assert!(spans.one("gpu_kernel: after").duration_ns() >= LEAST_TRUE_NS);
    }
}

#[test]
fn a_wrappers_kernel_after_a_render_pass_has_its_true_time_or_is_counted_invalid() {
    let rig = Rig::new(Backend::Vulkan);
    let mut gpu = rig.wrapper(all());
    for label in ["before", "sky", "after"] {
        let mut encoder = rig.encoder();
        let mut scene = gpu.profiler_mut().scope("scene", &mut encoder);
        if label == "sky" {
            clear(&rig, |pass| drop(scene.scoped_render_pass(label, pass)));
        } else {
            rig.run(scene.scoped_compute_pass(label), SLOW);
        }
        drop(scene);
        rig.present(&mut gpu, encoder);
    }
    assert_true_or_counted(&rig, &rig.spans(), gpu.stats().invalid);
}

#[test]
fn a_kernel_on_gl_after_a_render_pass_has_its_true_time() {
    let rig = Rig::new(Backend::Gl);
    let gpu = rig.tracer(all());
    let mut encoder = gpu.encoder("draw");
    clear(&rig, |pass| drop(encoder.scoped_render_pass("sky", pass)));
    gpu.submit([encoder]);
    let mut encoder = gpu.encoder("job");
    rig.run(encoder.scoped_compute_pass("after"), SLOW);
    gpu.submit([encoder]);
    assert!(rig.spans().one("gpu_kernel: after").duration_ns() >= LEAST_TRUE_NS);
}

/// Renders frames of a render pass and then a compute pass, and returns what became of the scopes.
fn render(rig: &Rig, frames: u64) -> [u64; 4] {
    let mut gpu = rig.wrapper(all());
    let view = target(rig);
    let attachments = attachments(&view);
    for _ in 0..frames {
        let _frame = info_span!("frame").entered();
        let mut encoder = rig.encoder();
        {
            let mut scene = gpu.profiler_mut().scope("scene", &mut encoder);
            let descriptor = wgpu::RenderPassDescriptor {
                color_attachments: &attachments,
                ..Default::default()
            };
            drop(scene.scoped_render_pass("clear", descriptor));
            rig.run(scene.scoped_compute_pass("post"), 2);
        }
        mark("begun");
        rig.present(&mut gpu, encoder);
        rig.wait();
        mark("done");
        gpu.export_frame();
    }
    rig.assert_result();
    outcomes(&gpu)
}

#[test]
fn a_render_pass_is_traced_on_gl() {
    if rerun(&[("LP_NUM_THREADS", "0")]).is_none() {
        let rig = Rig::new(Backend::Gl);
        assert_eq!(render(&rig, 5), [15, 0, 0, 0]);
        let spans = rig.spans();
        for frame in spans.named("frame") {
            let scene = spans.child(frame, "gpu_kernel: scene");
            let (clear, post) = (
                spans.child(scene, "gpu_kernel: clear"),
                spans.child(scene, "gpu_kernel: post"),
            );
            assert!(
                clear.duration_ns() > 0 && clear.end_time_unix_nano <= post.start_time_unix_nano
            );
        }
    }
}

/// With their default threads, Mesa's drivers give wrong and reversed times around render passes.
#[test]
fn whatever_a_driver_reports_around_render_passes_no_span_leaves_its_frame() {
    for api in [Backend::Vulkan, Backend::Gl] {
        let rig = Rig::new(api);
        let [exported, omitted, invalid, lost] = render(&rig, 10);
        assert_eq!((exported + invalid, omitted, lost), (30, 0, 0));
        assert_eq!(rig.messages().len(), usize::from(invalid > 0));
        let spans = rig.spans();
        for frame in spans.named("frame") {
            let time = |name| spans.child(frame, name).start_time_unix_nano;
            for span in spans
                .iter()
                .filter(|it| it.trace_id == frame.trace_id && it.has("gpu.kernel"))
            {
                assert!(time("begun") <= span.start_time_unix_nano);
                assert!(span.start_time_unix_nano + span.duration_ns() <= time("done"));
            }
        }
    }
}
