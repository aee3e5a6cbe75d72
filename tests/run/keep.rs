//! `TENZR_KEEP_SLOWER_THAN_MS`, where the command makes the traces.

use ash::vk::CommandBufferUsageFlags as Usage;

use crate::harness::{gpu_names, program, program_name};
use crate::raw::Gpu;

#[test]
fn a_burst_is_kept_with_its_root_or_dropped_with_it() {
    let run = |threshold| {
        let run = program(|| {
            let gpu = Gpu::open();
            let commands = gpu.record(Usage::ONE_TIME_SUBMIT, |commands| {
                gpu.dispatch(commands, gpu.count, 1);
                gpu.dispatch(commands, gpu.count, 1);
            });
            gpu.submit(0, &[commands]);
            assert_eq!(gpu.total(), 2);
        });
        run.env("TENZR_KEEP_SLOWER_THAN_MS", threshold).spans()
    };
    assert!(run("1h").is_empty());
    let spans = run("0");
    assert_eq!(gpu_names(&spans), ["gpu_kernel: count"; 2]);
    spans.one(&program_name());
}
