//! wgpu makes a command buffer for each pass, and the Vulkan layer gives each its own storage.

use tenzr::wgpu_30::wgpu;

use crate::program::tenzr_command;
use crate::support::{Collector, rerun_under};
use crate::workload::{self, Workload};

#[test]
fn frames_of_two_thousand_passes_never_use_up_the_layers_storage() {
    let collector = Collector::start();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url()),
        ("TENZR_GPU_THRESHOLD_US", "0"),
        ("LP_NUM_THREADS", "0"),
    ];
    let Some(stderr) = rerun_under(&[&tenzr_command(), "run", "--"], &variables) else {
        let instance = wgpu::Instance::new(workload::descriptor(wgpu::Backend::Vulkan));
        let work = Workload::new(&workload::adapter(&instance), wgpu::Features::empty(), 1);
        // The layer has room for 16,384 at once.
        for _ in 0..9 {
            work.wait_for(work.submit(|encoder| {
                for _ in 0..2_000 {
                    let mut pass = encoder.begin_compute_pass(&Default::default());
                    work.pipeline.dispatch(&mut pass, 1);
                }
            }));
        }
        return work.assert_result();
    };
    assert!(!stderr.contains("no room"), "{stderr}");
    assert!(!collector.spans().named("gpu_kernel: churn").is_empty());
}
