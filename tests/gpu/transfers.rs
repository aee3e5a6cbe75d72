//! Uploads, copies, readbacks and waits.

use tenzr::ErrorKind;
use tenzr::wgpu_30::wgpu::{Backend, BufferUsages as Usage};
use tracing::info_span;

use crate::kernel::buffer;
use crate::rig::{Rig, all};

on_each_api!(
    a_round_trip_gives_direction_bytes_bandwidth_and_who_timed_it,
    a_readback_waits_for_the_work_that_fills_its_buffer,
    reading_a_buffer_that_cannot_be_mapped_is_an_error,
);

const BYTES: u64 = 1 << 20;

fn a_round_trip_gives_direction_bytes_bandwidth_and_who_timed_it(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    let data: Vec<u8> = (0..BYTES).map(|at| (at % 251) as u8).collect();
    let [a, b] = [(); 2].map(|()| buffer(&rig.device, BYTES, Usage::COPY_SRC | Usage::COPY_DST));
    let readback = buffer(&rig.device, BYTES, Usage::MAP_READ | Usage::COPY_DST);
    info_span!("request").in_scope(|| {
        gpu.write_buffer("upload", &a, 0, &data);
        let mut encoder = gpu.encoder("job");
        encoder.scoped_copy("within", &a, 0, &b, 0, BYTES);
        encoder.scoped_copy("out", &b, 0, &readback, 0, BYTES);
        gpu.wait("job", gpu.submit([encoder])).unwrap();
        assert!(gpu.read_buffer("read", &readback).unwrap() == data);
    });

    let spans = rig.spans();
    let request = spans.one("request");
    let job = spans.child(request, "gpu_kernel: job");
    for (parent, label, direction, timing) in [
        (request, "upload", "cpu_to_gpu", "host"),
        (job, "within", "gpu_to_gpu", "device"),
        (job, "out", "gpu_to_cpu", "device"),
        (request, "read", "gpu_to_cpu", "host"),
    ] {
        let span = spans.child(parent, &format!("gpu_transfer: {label}"));
        assert_eq!(
            [span.get("gpu_transfer.direction"), span.get("gpu.timing")],
            [direction, timing]
        );
        assert_eq!(span.get("gpu_transfer.bytes").int() as u64, BYTES);
        let exact_rate = BYTES as f64 * 1e9 / span.duration_ns() as f64;
        assert!((span.get("gpu_transfer.bytes_per_second").float() - exact_rate).abs() <= 1.0);
    }
    let sync = spans.child(request, "gpu_sync: job");
    assert_eq!(
        sync.get("gpu_sync.duration_us").int() as u64,
        (sync.duration_ns() + 500) / 1_000
    );
}

fn a_readback_waits_for_the_work_that_fills_its_buffer(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    rig.on_threads(4, |thread| {
        let source = buffer(&rig.device, 4, Usage::COPY_SRC | Usage::COPY_DST);
        let readback = buffer(&rig.device, 4, Usage::MAP_READ | Usage::COPY_DST);
        for round in 0..10 {
            let data = [thread as u8, round, 0, 1];
            gpu.write_buffer("upload", &source, 0, &data);
            let mut encoder = gpu.encoder("job");
            rig.run(encoder.scoped_compute_pass("delay"), 4);
            encoder.scoped_copy("out", &source, 0, &readback, 0, 4);
            gpu.submit([encoder]);
            assert_eq!(gpu.read_buffer("read", &readback).unwrap(), data);
        }
    });
}

fn reading_a_buffer_that_cannot_be_mapped_is_an_error(api: Backend) {
    let rig = Rig::new(api);
    let gpu = rig.tracer(all());
    let error = gpu
        .read_buffer("logits", &buffer(&rig.device, 16, Usage::STORAGE))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("\"logits\"") && error.to_string().contains("MAP_READ"));

    let odd = buffer(&rig.device, 6, Usage::MAP_READ);
    let error = gpu.read_buffer("logits", &odd).unwrap_err();
    assert!(error.to_string().contains("6, is not a multiple of 4"));

    let readback = buffer(&rig.device, 16, Usage::MAP_READ);
    rig.device.destroy();
    assert_eq!(
        gpu.read_buffer("logits", &readback).unwrap_err().kind(),
        ErrorKind::Device
    );
}
