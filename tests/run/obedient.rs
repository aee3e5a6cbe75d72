//! A Vulkan program that only obeys lines on its standard input.

use std::ffi::CString;

use ash::vk::CommandBufferUsageFlags as Usage;

use crate::harness::{Run, program};
use crate::raw::Gpu;

/// `run COUNT NAME` runs so many kernels and waits for them. `record` only records them, for `submit`.
/// `own` runs them in a span of the program's.
fn obey() {
    let (mut gpu, mut recorded) = (None, None);
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let gpu = gpu.get_or_insert_with(Gpu::open);
        let words = Vec::from_iter(line.splitn(3, ' '));
        let _span = (words[0] == "own").then(|| {
            use tracing_subscriber::prelude::*;
            tracing_subscriber::registry()
                .with(tenzr::TenzrLayer)
                .init();
            tracing::info_span!("own").entered()
        });
        if let [_, count, name] = words[..] {
            let pipeline = gpu.named(gpu.pipeline(c"count"), &CString::new(name).unwrap());
            recorded = Some(gpu.record(Usage::ONE_TIME_SUBMIT, |commands| {
                (0..count.parse().unwrap()).for_each(|_| gpu.dispatch(commands, pipeline, 1));
            }));
        }
        if words[0] != "record" {
            gpu.submit(0, &[recorded.take().unwrap()]);
            gpu.wait().unwrap();
        }
        println!("obeyed");
    }
}

/// The program, with tenzr's default settings.
pub fn obedient() -> Run {
    program(obey).env("TENZR_GPU_TRACE_ALL", "")
}
