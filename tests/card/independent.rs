//! A long and a short kernel with no barrier between them, which a card may run side by side.

use tenzr::wgpu_30::wgpu::{self, BufferUsages as Usage};

use crate::program::{self, Program, Tracing};
use crate::workload::buffer;

const REQUESTS: usize = 9;
const ORDERS: [[&str; 2]; 2] = [["long_one", "short_one"], ["short_one", "long_one"]];

/// Neither kernel is charged for the other: each has its true time, or one span holds both.
pub fn check(tracing: Tracing) {
    if program::serve(4_000, run_kernels) {
        return;
    }
    let ((), spans) = tracing.run(|command| {
        command.env("TENZR_GPU_TRACE_ALL", "true");
    });
    let median_ns = |name: &str| {
        let runs = spans.named(&format!("gpu_kernel: {name}"));
        let mut times = Vec::from_iter(runs.iter().map(|span| span.duration_ns()));
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    };
    let alone_ns = median_ns("long_alone").unwrap();
    for [first, _] in ORDERS {
        let name = |kernel| format!("{kernel}_when_{first}_is_first");
        let (long, short) = (name("long_one"), name("short_one"));
        let (long_ns, short_ns) = match median_ns(&format!("{long}+{short}")) {
            Some(both_ns) => (Some(both_ns), Some(0)),
            None => (median_ns(&long), median_ns(&short)),
        };
        assert!(
            long_ns.is_some_and(|ns| ns > alone_ns / 4)
                && short_ns.is_some_and(|ns| ns < alone_ns / 4),
            "with {first} first: {long_ns:?} and {short_ns:?} ns, against {alone_ns} alone\n{}",
            spans.tree()
        );
    }
}

fn run_kernels(program: &Program) {
    let long_workgroups = match program.adapter.device_type {
        wgpu::DeviceType::Cpu => 512,
        _ => 60_000,
    };
    // wgpu puts no barrier between dispatches that share no buffer.
    let kernel = |name: &str| {
        let output = buffer(&program.device, program.output.size(), Usage::STORAGE);
        let is_long = name.starts_with("long");
        let workgroups = if is_long { long_workgroups } else { 1 };
        (program.kernel_on(&output, Some(name)), workgroups)
    };
    let mut passes = vec![vec![kernel("long_alone")]];
    for order in ORDERS {
        let kernels = order.map(|name| kernel(&format!("{name}_when_{}_is_first", order[0])));
        passes.push(kernels.into());
    }
    for kernels in passes.iter().cycle().take(REQUESTS * passes.len()) {
        let _request = tracing::info_span!("request").entered();
        program.wait_for(program.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, workgroups) in kernels {
                pipeline.dispatch(&mut pass, *workgroups);
            }
        }));
    }
}
