//! Work that the program also times by hand appears once.

use tenzr::wgpu_30::wgpu::{self, Backend, BufferUsages as Usage};
use tenzr::wgpu_30::{GpuProfilerWrapper, GpuTracer};
use tracing::info_span;

use crate::wgpu_30::suite::rig::{Rig, all, buffer, pass};

on_each_api!(
    a_gpu_tracers_work_appears_once_and_the_rest_is_still_timed,
    a_wrappers_work_appears_once_and_the_rest_is_still_timed,
);

fn a_gpu_tracers_work_appears_once_and_the_rest_is_still_timed(api: Backend) {
    let rig = Rig::new(api);
    let gpu = GpuTracer::new(&rig.device, &rig.queue, all()).unwrap();
    let copy = buffer(&rig.device, 256, Usage::COPY_DST);
    info_span!("request").in_scope(|| {
        let mut encoder = gpu.encoder("infer");
        rig.churn(&mut encoder.scoped_compute_pass("matmul"));
        rig.churn(&mut pass(&mut encoder, "inside the encoder's scope"));
        encoder.copy_buffer_to_buffer(&rig.output, 0, &copy, 0, None);
        gpu.wait("infer", gpu.submit([encoder])).unwrap();
        rig.job();
    });
    let spans = rig.spans();
    let mut names: Vec<_> = spans.iter().map(|span| span.name.as_str()).collect();
    names.sort_unstable();
    let kernels = [
        "gpu_kernel: churn",
        "gpu_kernel: infer",
        "gpu_kernel: matmul",
    ];
    assert_eq!(
        names,
        [&kernels[..], &["gpu_sync: infer", "request"]].concat()
    );
    assert_eq!(rig.layer.messages(), [""; 0]);
}

fn a_wrappers_work_appears_once_and_the_rest_is_still_timed(api: Backend) {
    let rig = Rig::new(api);
    let mut gpu = GpuProfilerWrapper::new(&rig.device, &rig.queue, all()).unwrap();
    for _ in 0..3 {
        let _frame = info_span!("frame").entered();
        let mut encoder = rig.encoder();
        {
            let mut scope = gpu.profiler_mut().scope("post", &mut encoder);
            rig.churn(&mut scope.scoped_compute_pass("blur"));
        }
        rig.churn(&mut pass(&mut encoder, ""));
        gpu.profiler_mut().resolve_queries(&mut encoder);
        rig.queue.submit([encoder.finish()]);
        gpu.profiler_mut().end_frame().unwrap();
        gpu.export_frame();
    }
    // The two front ends place their spans with calibrations of their own.
    let tree = rig
        .tree()
        .replace("(churn post(blur))", "(post(blur) churn)");
    assert_eq!(tree, ["frame(post(blur) churn)"; 3].join(" "));
    assert_eq!(rig.layer.messages(), [""; 0]);
}

#[test]
#[cfg(all(feature = "cli", target_os = "linux", target_env = "gnu"))]
fn under_tenzr_run_each_kernel_and_copy_appears_once() {
    use tracing_subscriber::prelude::*;

    use crate::wgpu_30::suite::rig::{Engine, descriptor};

    let collector = crate::support::Collector::start();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url()),
        ("TENZR_GPU_TRACE_ALL", "true"),
    ];
    let launcher = [env!("CARGO_BIN_EXE_tenzr"), "run", "--"];
    let Some(stderr) = crate::support::rerun_under(&launcher, &variables) else {
        let subscriber = tracing_subscriber::registry().with(tenzr::TenzrLayer);
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let instance = tenzr::wgpu_30::traced_instance(descriptor(Backend::Vulkan), all());
        let engine = Engine::new(&instance.unwrap(), wgpu::Features::empty());
        // It takes along the uploads that wgpu makes for a new device.
        engine.wait_for(engine.submit(|_| {}));
        let _request = info_span!("request").entered();
        engine.job();
        engine.submit(|encoder| engine.clear(encoder, "sky", &engine.texture()));
        engine.assert_result();
        return;
    };
    let spans = collector.spans();
    let by = |backend: &'static str| {
        spans
            .iter()
            .filter(move |span| span.get("gpu.backend") == backend)
    };
    let names: Vec<_> = by("wgpu").map(|span| span.name.as_str()).collect();
    let copy = "gpu_transfer: copy_buffer_to_buffer";
    assert_eq!(
        names,
        ["gpu_kernel: churn", "gpu_kernel: sky", copy],
        "{stderr}"
    );
    // All that is left for the layer is those uploads.
    let request = spans.one("request");
    for span in by("vulkan") {
        let is_upload = span.name.starts_with("gpu_transfer") && span.trace_id != request.trace_id;
        assert!(is_upload, "{}", spans.tree());
    }
}
