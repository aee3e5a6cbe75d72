//! What a `gpu_summary` says, and which spans get one.

use std::time::{Duration, Instant};

use tenzr::device::Work;
use tenzr::engine::{GpuTracerConfig, Scope};
use tenzr::gpu::Direction;
use tracing::info_span;

use crate::card::Card;
use crate::support::{Observer, Val, attributes, eventually, this_test};

const SIGNATURE: &str =
    "void at::native::elementwise_kernel<4, at::native::Add<float> >(int, float*)";

#[test]
fn kernels_that_are_all_under_the_threshold_give_their_request_its_whole_time() {
    let observer = Observer::new(|builder| builder);
    let card = Card::new();
    card.request(
        "request",
        &[("copy", 2), ("gemm", 30), ("relu", 5), ("gemm", 20)],
    );
    let spans = observer.spans_and_summaries();
    assert_eq!(spans.tree(), "request(gpu_summary)");
    let summary = spans.one("gpu_summary");
    for (key, expected) in [
        ("gpu.busy_us", 57),
        ("gpu.kernel_count", 3),
        ("gpu.transfer_us", 2),
        ("gpu.untimed_count", 0),
    ] {
        assert_eq!(summary.get(key), expected, "{key}");
    }
    assert_eq!(summary.get("gpu.is_outlier"), false);
    assert_eq!(summary.get("gpu.device.name"), "Test card");
    assert_eq!(summary.duration_ns() / 1_000, 60);
    assert_eq!(summary.listed_kernels(), [("gemm", 2, 50), ("relu", 1, 5)]);
    assert_eq!(attributes(&summary.events[0].attributes)["gpu.max_us"], 30);
}

#[test]
fn a_summary_lists_the_ten_kernels_with_the_most_time_and_sums_the_rest() {
    let observer = Observer::new(|builder| builder);
    let names = Vec::from_iter((0..3_000).map(|index| format!("k{index}")));
    let mut kernels = Vec::from_iter(names.iter().map(|name| (name.as_str(), 1)));
    kernels.extend(names[..10].iter().map(|name| (name.as_str(), 0)));
    kernels.extend([("late", 40); 2]);
    Card::new().request("request", &kernels);
    let spans = observer.spans_and_summaries();
    let listed = spans.one("gpu_summary").listed_kernels();
    assert_eq!(
        (listed.len(), listed[0], listed[10].0),
        (11, ("late", 2, 80), "(other)")
    );
    assert_eq!(listed.iter().map(|kernel| kernel.1).sum::<i64>(), 3_012);
    assert_eq!(listed.iter().map(|kernel| kernel.2).sum::<i64>(), 3_080);
}

#[test]
fn each_span_has_one_summary_for_each_device_of_what_it_launched_itself() {
    let observer = Observer::new(|builder| builder);
    let cards = [Card::new(), Card::new()];
    info_span!("request").in_scope(|| {
        cards[0].run(&[("embed", 7)]);
        info_span!("tokenize").in_scope(|| {});
        info_span!("decode").in_scope(|| {
            cards[0].run(&[("gemm", 200)]);
            cards[1].run(&[("gemm", 11)]);
        });
        // Several ticks of the worker pass.
        std::thread::sleep(Duration::from_millis(700));
        cards[0].run(&[("sample", 3)]);
    });
    let spans = observer.spans_and_summaries();
    assert_eq!(
        spans.summary_of(spans.one("request")).get("gpu.busy_us"),
        10
    );
    let decode = spans.one("decode");
    let mut summaries = spans.named("gpu_summary");
    assert_eq!(summaries.len(), 3);
    summaries.retain(|summary| summary.is_child_of(decode));
    summaries.sort_by_key(|summary| summary.get("gpu.busy_us").int());
    assert_eq!(summaries[0].listed_kernels(), [("gemm", 1, 11)]);
    assert_eq!(summaries[1].listed_kernels(), [("gemm", 1, 200)]);
    assert!(spans.one("gpu_kernel: gemm").is_child_of(decode));
}

#[test]
fn a_summary_waits_for_work_that_comes_in_after_its_request_and_needs_no_flush() {
    let observer = Observer::new(|builder| builder);
    let card = Card::new();
    let parent = info_span!("request").in_scope(|| card.tracer.parent().unwrap());
    card.run_under(&parent, 0, &[("first", 5)]);
    eventually("the request has arrived", || {
        !observer.collector.spans().is_empty()
    });
    card.run_under(&parent, 0, &[("second", 6)]);
    drop(parent);
    let arrived = || observer.collector.spans_and_summaries();
    eventually("the summary has arrived", || arrived().len() > 1);
    assert_eq!(arrived().one("gpu_summary").get("gpu.busy_us"), 11);
}

#[test]
fn the_queue_wait_is_the_time_in_which_submitted_work_had_not_begun() {
    let observer = Observer::new(|builder| builder);
    let card = Card::new();
    // Tight windows fix the card's clock.
    let started = std::time::Instant::now();
    (0..5).for_each(|_| card.run(&[("warm-up", 5)]));
    let parent = info_span!("request").in_scope(|| card.tracer.parent().unwrap());
    card.run_under(&parent, 3_000, &[("k", 50), ("k", 50)]);
    card.run_under(&parent, 2_000, &[("k", 50)]);
    // For all that tenzr knows, the clock has since drifted by a thousandth.
    let drift_us = 2 * started.elapsed().as_millis() as u64;
    let spans = observer.spans_and_summaries();
    let wait_us = spans.one("gpu_summary").get("gpu.queue_wait_us").int();
    assert!(wait_us.abs_diff(5_000) <= 5 + drift_us, "{wait_us}");
}

#[test]
fn work_with_impossible_ticks_is_counted_as_untimed() {
    let observer = Observer::new(|builder| builder);
    let card = Card::new();
    let parent = info_span!("request").in_scope(|| card.tracer.parent().unwrap());
    let scopes = [0..9, 0..0].map(|ticks| Scope::kernel(parent.clone(), "k", ticks));
    card.tracer.record(scopes, Instant::now()..Instant::now());
    let spans = observer.spans_and_summaries();
    let summary = spans.summary_of(spans.one("request"));
    assert_eq!(summary.get("gpu.untimed_count"), 2);
    assert_eq!(summary.get("gpu.busy_us"), 0);
}

#[test]
fn no_limit_removes_a_summary() {
    let config = GpuTracerConfig::default;
    for config in [
        config().threshold_us(u64::MAX),
        config().max_spans_per_second(0),
        config().max_spans_per_trace(0),
    ] {
        let observer = Observer::new(|builder| builder);
        Card::with(config).request("request", &[("k", 35); 100_000]);
        let spans = observer.spans_and_summaries();
        assert_eq!(spans.tree(), "request(gpu_summary)");
        assert_eq!(
            spans.one("gpu_summary").listed_kernels(),
            [("k", 100_000, 3_500_000)]
        );
        assert_eq!(spans.one("gpu_summary").get("gpu.busy_us"), 3_500_000);
    }
}

#[test]
fn device_records_on_two_streams_count_their_overlap_once() {
    let observer = Observer::new(|builder| builder);
    let start = Instant::now();
    let record = |work: Work, start_us, duration_us| {
        let [offset, duration] = [start_us, duration_us].map(Duration::from_micros);
        work.device(3).record_at(start + offset, duration).unwrap();
    };
    info_span!("request").in_scope(|| {
        record(Work::kernel(SIGNATURE), 0, 100);
        record(Work::collective("all_reduce", 8).stream(1), 60, 70);
        record(Work::transfer("logits", Direction::GpuToCpu, 8), 200, 10);
        record(Work::stream_sync("wait"), 0, 900);
    });
    let spans = observer.spans_and_summaries();
    let summary = spans.summary_of(spans.one("request"));
    for (key, expected) in [
        ("gpu.device.id", 3),
        ("gpu.busy_us", 140),
        ("gpu.kernel_count", 2),
        ("gpu.transfer_us", 10),
    ] {
        assert_eq!(summary.get(key), expected, "{key}");
    }
    assert_eq!(summary.get("gpu.queue_wait_us"), Val::Absent);
    let short = summary.listed_kernels()[0].0;
    let kernel = spans.one(&format!("gpu_kernel: {short}"));
    assert_eq!(kernel.get("gpu.kernel.signature"), SIGNATURE);
}

#[test]
fn a_signature_has_a_short_name_in_spans_and_summaries_and_its_whole_one_in_the_statistics() {
    let observer = Observer::new(|builder| builder);
    let card = Card::new();
    let overload = SIGNATURE.replace("float*", "double*");
    card.request("request", &[(SIGNATURE, 300), (&overload, 5)]);
    let spans = observer.spans_and_summaries();
    let summary = spans.one("gpu_summary");
    let [(short, ..), (other, ..)] = summary.listed_kernels()[..] else {
        panic!("{summary:?}");
    };
    assert!(short.starts_with("elementwise_kernel<4, Add<float>> #") && short != other);
    let kernel = spans.one(&format!("gpu_kernel: {short}"));
    assert_eq!(kernel.get("gpu.kernel"), short);
    assert_eq!(kernel.get("gpu.kernel.signature"), SIGNATURE);
    let listed = attributes(&summary.events[1].attributes);
    assert_eq!(listed["gpu.kernel.signature"], overload.as_str());
    assert_eq!(card.tracer.stats().kernel(SIGNATURE).unwrap().count, 1);
}

#[test]
fn work_that_was_not_given_its_requests_span_is_reported_once_with_the_remedy() {
    let observer = Observer::new(|builder| builder);
    let work = || observer.on_threads(1, |_| Card::new().run(&[("k", 5)]));
    work();
    assert_eq!(
        observer.messages(),
        [""; 0],
        "start-up is no request's work"
    );
    // tenzr looks for an open span at most twice a second, even if the last look was stalled.
    std::thread::sleep(Duration::from_millis(600));
    for _ in 0..3 {
        info_span!("infer").in_scope(work);
    }
    observer.assert_says("while \"infer\" was open on another");
    observer.assert_says("span.in_scope");
    assert_eq!(observer.spans_and_summaries().tree(), "infer infer infer");
}

#[test]
fn the_console_shows_the_summary_with_its_main_kernels() {
    if std::env::var_os("IS_CONSOLE_CHILD").is_some() {
        let (dispatch, _guard) = crate::support::subscriber(tenzr::TenzrLayer::builder());
        let kernels = [
            ("gemm", 40),
            ("gemm", 40),
            ("b", 9),
            ("c", 8),
            ("d", 2),
            ("e", 1),
        ];
        return tracing::dispatcher::with_default(&dispatch, || {
            Card::new().request("request", &kernels);
        });
    }
    let variables = [
        ("IS_CONSOLE_CHILD", "1"),
        ("OTEL_TRACES_EXPORTER", "console"),
    ];
    let output = this_test(&[]).envs(variables).output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    let rows = output
        .lines()
        .skip_while(|line| !line.contains("gpu_summary"));
    let without_bar = |line: &str| {
        let words = line.split('│').step_by(2).flat_map(str::split_whitespace);
        Vec::from_iter(words).join(" ")
    };
    let rows = Vec::from_iter(rows.take(5).map(without_bar));
    assert!(
        rows[0].contains("busy 100.0 µs, 6 kernels, queued"),
        "{output}"
    );
    assert_eq!(
        rows[1..],
        [
            "· gemm 80.0 µs ×2",
            "· b 9.0 µs ×1",
            "· c 8.0 µs ×1",
            "· (other) 3.0 µs ×2"
        ]
    );
}
