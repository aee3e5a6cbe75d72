//! Records of work that was timed elsewhere.

use std::time::{Duration, Instant};

use tenzr::device::{self, Kind, Work};
use tenzr::format::Trace;
use tenzr::gpu::Direction;
use tenzr::{ErrorKind, Protocol, Sampler, marker, profiler};

use crate::harness::{Events, assert_fails, offline, on_another_thread, run, us};
use crate::support::{Collector, Val, traced};

#[test]
fn a_kernel_arrives_under_its_range_with_its_launch_and_exact_time() {
    let collector = Collector::start();
    run(collector.builder(), || {
        profiler::start().unwrap();
        marker::name_device(1, "H100");
        marker::name_stream(1, 7, "compute");
        let (step, launched) = (marker::range("step"), Instant::now());
        let kernel = Work::kernel("matmul").device(1).stream(7).category("gemm");
        let kernel = kernel
            .grid([64, 32, 1])
            .block([16, 8, 1])
            .shared_memory_bytes(4096);
        let duration = Duration::from_nanos(250_600);
        kernel
            .launched_at(launched)
            .record_at(launched + us(40), duration)
            .unwrap();
        drop(step);

        let events = Events::captured();
        assert_eq!(events.track_of("matmul"), "H100/compute");
        let matmul = events.one("matmul");
        assert_eq!(
            (&matmul["cat"], &matmul["dur"]),
            (&"gemm".into(), &250.6.into())
        );
        let arrow = |phase| events.0.iter().find(|it| it["ph"] == phase).unwrap();
        assert_eq!(arrow("s")["tid"], events.one("step")["tid"]);
        assert_eq!(arrow("f")["ts"], matmul["ts"]);
    });
    let spans = collector.spans();
    assert_eq!(spans.tree(), "step(gpu_kernel: matmul)");
    let matmul = spans.one("gpu_kernel: matmul");
    assert_eq!(matmul.duration_ns(), 250_600);
    for (key, text) in [
        ("gpu.kernel", "matmul"),
        ("gpu.kernel.category", "gemm"),
        ("gpu.device.name", "H100"),
        ("gpu.stream.name", "compute"),
        ("gpu.grid_size", "64x32x1"),
        ("gpu.workgroup_size", "16x8x1"),
        ("gpu.timing", "reported"),
    ] {
        assert_eq!(matmul.get(key), text, "{key}");
    }
    for (key, number) in [
        ("gpu.duration_us", 251),
        ("gpu.queue_wait_us", 40),
        ("gpu.device.id", 1),
        ("gpu.stream.id", 7),
        ("gpu.workgroup_count", 2048),
        ("gpu.shared_memory_bytes", 4096),
    ] {
        assert_eq!(matmul.get(key), number, "{key}");
    }
}

#[test]
fn transfers_collectives_and_waits_say_what_is_known_and_no_more() {
    let spans = traced(|| {
        Work::transfer("weights", Direction::CpuToGpu, 2000)
            .record(us(100))
            .unwrap();
        Work::transfer("instant", Direction::GpuToCpu, u64::MAX)
            .record(us(0))
            .unwrap();
        Work::collective("all_reduce", 4096).record(us(30)).unwrap();
        Work::device_sync("all").record(us(5)).unwrap();
        Work::event_sync("ready").record(us(5)).unwrap();
        let wait = || (std::thread::sleep(us(2_000)), "result").1;
        assert_eq!(Work::stream_sync("logits").stream(3).time(wait), "result");
    });
    let weights = spans.one("gpu_transfer: weights");
    assert_eq!(weights.get("gpu_transfer.direction"), "cpu_to_gpu");
    assert_eq!(weights.get("gpu_transfer.bytes_per_second"), 2e7);
    assert_eq!(weights.get("gpu.timing"), "estimated");
    assert_eq!(weights.get("gpu.queue_wait_us"), Val::Absent);
    let instant = spans.one("gpu_transfer: instant");
    assert_eq!(instant.get("gpu_transfer.bytes"), "18446744073709551615");
    assert_eq!(instant.get("gpu_transfer.bytes_per_second"), Val::Absent);
    let all_reduce = spans.one("gpu_collective: all_reduce");
    assert_eq!(all_reduce.get("gpu_collective.bytes"), 4096);
    assert_eq!(all_reduce.get("gpu_collective.duration_us"), 30);
    for (name, kind) in [("all", "device"), ("ready", "event"), ("logits", "stream")] {
        assert_eq!(
            spans.one(&format!("gpu_sync: {name}")).get("gpu_sync.kind"),
            kind
        );
    }
    let logits = spans.one("gpu_sync: logits");
    assert!(logits.get("gpu_sync.duration_us").int() >= 1_990);
    assert_eq!(logits.get("gpu.stream.id"), 3);
    assert_eq!(spans.one("gpu_sync: all").get("gpu.stream.id"), Val::Absent);
}

#[test]
fn records_give_the_same_devices_from_otlp_json_as_from_a_capture() {
    let (collector, mut captured) = (Collector::start(), None);
    run(
        collector.builder().otlp_protocol(Protocol::HttpJson),
        || {
            profiler::start().unwrap();
            let zero = Instant::now();
            for device in 0..3 {
                let kernel = Work::kernel("matmul").device(device);
                kernel.record_at(zero, us(10 + u64::from(device))).unwrap();
            }
            marker::name_device(1, "named late");
            let blocking = Work::kernel("blocking").device(1).stream(2);
            blocking.time(|| std::thread::sleep(us(50)));
            captured = profiler::analyze_trace().ok();
        },
    );
    let bodies = collector.requests().into_iter().flat_map(|it| it.body);
    let exported = Trace::read(&Vec::from_iter(bodies)[..]).unwrap().summary();
    let captured = captured.unwrap();
    assert_eq!(captured.devices.len(), 3);
    assert_eq!(exported.devices, captured.devices);
    assert_eq!(exported.kernels, captured.kernels);
}

#[test]
fn the_analysis_takes_unions_of_the_records() {
    run(offline(), || {
        profiler::start().unwrap();
        let zero = Instant::now();
        for (work, from, to) in [
            (Work::kernel("a"), 0, 10),
            (Work::kernel("b"), 5, 15),
            (Work::collective("all_reduce", 8).stream(1), 12, 30),
            (
                Work::transfer("out", Direction::GpuToCpu, 8).stream(2),
                25,
                40,
            ),
            (Work::device_sync("wait"), 30, 50),
            (Work::kernel("a"), 90, 100),
        ] {
            work.record_at(zero + us(from), us(to - from)).unwrap();
        }
        let summary = profiler::analyze_trace().unwrap();
        let gpu = &summary.devices[0];
        assert_eq!(
            (gpu.total_us, gpu.busy_us, gpu.compute_us),
            (100.0, 50.0, 25.0)
        );
        assert_eq!(
            (gpu.exposed_collective_us, gpu.exposed_transfer_us),
            (15.0, 10.0)
        );
        assert_eq!(gpu.exposed_sync_us, 10.0);
    });
}

#[test]
fn durations_reported_together_add_up_on_a_stream_and_do_not_delay_a_later_capture() {
    run(offline(), || {
        let (hour, kernel) = (Duration::from_secs(3600), Work::kernel("long"));
        profiler::start().unwrap();
        (0..3).for_each(|_| kernel.record(hour).unwrap());
        // These two have no reason to follow the others, and lie within the first hours.
        kernel.stream(1).record(us(10)).unwrap();
        on_another_thread(|| kernel.record(us(10)).unwrap());
        assert_eq!(
            profiler::analyze_trace().unwrap().devices[0].busy_us,
            3.0 * 3600e6
        );

        profiler::reset().unwrap();
        marker::mark("now");
        kernel.record(us(10)).unwrap();
        assert!(profiler::analyze_trace().unwrap().total_duration_us < 3600e6);
    });
}

#[test]
fn totals_are_kept_by_kind_and_can_be_switched_and_reset() {
    let totals = |kind| {
        let totals = device::totals(kind);
        (totals.count, totals.duration, totals.bytes)
    };
    let spans = traced(|| {
        let copy = Work::transfer("copy", Direction::GpuToGpu, 100);
        copy.record(us(3)).unwrap();
        on_another_thread(|| copy.record(us(4)).unwrap());
        device::set_enabled(Kind::EventSync, false);
        Work::event_sync("off").record(us(5)).unwrap();
        Work::stream_sync("on").record(us(6)).unwrap();
        assert_eq!(totals(Kind::Transfer), (2, us(7), 200));
        assert_eq!(totals(Kind::EventSync), (0, us(0), 0));
        assert_eq!(totals(Kind::StreamSync), (1, us(6), 0));

        device::reset_totals();
        assert!(!device::is_enabled(Kind::EventSync) && device::is_enabled(Kind::Kernel));
        device::set_enabled(Kind::EventSync, true);
        Work::event_sync("on").record(us(5)).unwrap();
        marker::pause();
        copy.record(us(3)).unwrap();
        assert_eq!(totals(Kind::Transfer), (0, us(0), 0));
        assert_eq!(totals(Kind::EventSync), (1, us(5), 0));
    });
    assert_eq!((spans.len(), spans.named("gpu_sync: on").len()), (4, 2));
}

#[test]
fn work_in_an_unsampled_trace_is_counted_but_not_recorded() {
    run(offline().sampler(Sampler::ratio(0.0)), || {
        profiler::start().unwrap();
        Work::kernel("unsampled").record(us(1)).unwrap();
        assert_eq!(device::totals(Kind::Kernel).count, 1);
        assert_eq!(profiler::analyze_trace().unwrap().total_events, 0);
    });
}

#[test]
fn durations_reported_after_a_wait_lie_in_order_inside_their_request() {
    let record = || {
        for name in ["a", "b", "c"] {
            Work::kernel(name).record(us(15_000)).unwrap();
        }
    };
    let wait = || std::thread::sleep(us(45_000));
    let in_a_span = || tracing::info_span!("request").in_scope(|| (wait(), record()).1);
    let in_a_younger_range = || {
        let _request = marker::range("request");
        wait();
        let _report = marker::range("report");
        record();
    };
    let under_a_parent = || {
        let request = marker::range_start("request");
        wait();
        marker::Parent::of(request).unwrap().in_scope(record);
        marker::range_stop(request);
    };
    for program in [
        &in_a_span as &dyn Fn(),
        &in_a_younger_range,
        &under_a_parent,
    ] {
        let spans = traced(program);
        let request = spans.one("request");
        let mut free_ns = request.start_time_unix_nano;
        for name in ["a", "b", "c"] {
            let kernel = spans.one(&format!("gpu_kernel: {name}"));
            assert!(kernel.start_time_unix_nano >= free_ns, "{name}");
            assert_eq!(kernel.duration_ns(), 15_000_000);
            free_ns = kernel.end_time_unix_nano;
        }
        assert!(free_ns <= request.end_time_unix_nano);
    }
}

#[test]
fn an_overlong_record_does_not_push_the_next_request_s_work_out_of_it() {
    let spans = traced(|| {
        let hour = Duration::from_secs(3600);
        tracing::info_span!("first").in_scope(|| Work::kernel("long").record(hour).unwrap());
        let _second = marker::range("second");
        std::thread::sleep(us(2_000));
        Work::kernel("short").record(us(1_000)).unwrap();
    });
    let (second, short) = (spans.one("second"), spans.one("gpu_kernel: short"));
    assert!(short.start_time_unix_nano >= second.start_time_unix_nano);
    assert!(short.end_time_unix_nano <= second.end_time_unix_nano);
}

#[test]
fn a_record_arrives_without_a_flush_and_stays_out_of_a_later_capture() {
    run(offline(), || {
        Work::kernel("alone").record(us(1)).unwrap();
        let (handle, started) = (tenzr::Handle::current().unwrap(), Instant::now());
        while handle.stats().delivered() == 0 {
            assert!(started.elapsed() < Duration::from_secs(60));
            std::thread::sleep(us(10_000));
        }
        Work::kernel("before").record(us(1)).unwrap();
        profiler::start().unwrap();
        assert_eq!(profiler::analyze_trace().unwrap().total_events, 0);
    });
}

#[test]
fn an_impossible_time_is_refused_counted_and_reported() {
    let collector = Collector::start();
    let said = run(collector.builder(), || {
        let (kernel, now) = (Work::kernel("wrapped"), Instant::now());
        let (long, years) = (Duration::from_secs(2_000), Duration::from_secs(100_000_000));
        for (refused, cause) in [
            (
                kernel.record_at(now + long, us(1)),
                "\"wrapped\": it starts",
            ),
            (kernel.record_at(now, long), "it ends"),
            (kernel.record_at(now + years, us(1)), "it starts"),
            (kernel.record(Duration::MAX), "it lasts"),
        ] {
            assert_fails(refused, ErrorKind::InvalidInput, cause);
        }
        let totals = device::totals(Kind::Kernel);
        assert_eq!((totals.count, totals.refused), (0, 4));
    });
    assert!(collector.spans().is_empty());
    assert!(said[0].contains("in the future"), "{said:?}");
}
