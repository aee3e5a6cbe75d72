//! Spans with `tenzr.batch = true`. Device records stand in for a GPU front end.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::Value;
use tenzr::device::Work;
use tenzr::format::Trace;
use tenzr::marker::Parent;
use tenzr::{Sampler, SpanExt};
use tracing::{Span, info_span};

use crate::harness::{offline, on_another_thread, run, us};
use crate::support::{self, Collector, Spans, Val, eventually, traced, traced_with};

const SHARE: &str = "gpu_batch: forward";

/// A kernel that runs from now on, and is over when this returns.
fn kernel(name: &str, micros: u64) {
    // Two readings of the clock can disagree by a microsecond, and this is well after the request.
    std::thread::sleep(us(50));
    let start = Instant::now();
    std::thread::sleep(us(micros + 50));
    Work::kernel(name).record_at(start, us(micros)).unwrap();
}

fn header(trace: u32, is_sampled: bool) -> String {
    format!("00-{trace:032x}-{trace:016x}-0{}", u8::from(is_sampled))
}

fn request(trace: u32, is_sampled: bool) -> Span {
    let span = info_span!(parent: None, "request");
    span.set_traceparent(&header(trace, is_sampled)).unwrap();
    span
}

fn forward(requests: &[Span]) -> Span {
    let batch = info_span!("forward", tenzr.batch = true, model = ?"small");
    requests.iter().for_each(|it| _ = batch.follows_from(it));
    batch
}

/// Keeps the traces that arrive sampled, and starts none.
fn only_remote(builder: tenzr::Builder) -> tenzr::Builder {
    builder.sampler(Sampler::always_off().parent_based())
}

/// The batch that a share links to.
#[track_caller]
fn linked<'a>(spans: &'a Spans, share: &support::Span) -> &'a support::Span {
    let [link] = &share.links[..] else {
        panic!("{share:?}")
    };
    let is_it =
        |it: &&support::Span| (&it.trace_id, &it.span_id) == (&link.trace_id, &link.span_id);
    spans.iter().find(is_it).expect("the link leads to a span")
}

fn times(span: &support::Span) -> (u64, u64) {
    (span.start_time_unix_nano, span.end_time_unix_nano)
}

#[test]
fn each_request_gets_the_work_of_its_batch_from_nested_spans_and_other_threads() {
    let spans = traced(|| {
        let requests = [request(1, true), request(2, true)];
        let batch = forward(&requests).entered();
        batch.follows_from(&requests[0]);
        info_span!("layer").in_scope(|| kernel("first", 100));
        let parent = Parent::current().unwrap();
        on_another_thread(|| parent.in_scope(|| kernel("second", 200)));
    });
    let one = "request(gpu_batch: forward(gpu_kernel: first gpu_kernel: second))";
    let batch = "forward(layer(gpu_kernel: first) gpu_kernel: second)";
    assert_eq!(spans.tree(), format!("{one} {one} {batch}"));
    let batch = spans.one("forward");
    assert_eq!(
        (batch.links.len(), batch.get("gpu.batch.size").int()),
        (2, 2)
    );
    let [first, second] = ["first", "second"].map(|name| {
        let all = spans.named(&format!("gpu_kernel: {name}"));
        for kernel in &all {
            let is_copy = kernel.trace_id != batch.trace_id;
            assert_eq!(kernel.get("gpu.shared") == true, is_copy);
            assert_eq!(times(kernel), times(all[0]));
        }
        times(all[0])
    });
    for share in spans.named(SHARE) {
        assert_eq!(linked(&spans, share), batch);
        assert_eq!(times(share), (first.0, second.1));
        assert_eq!(share.get("gpu.batch.size"), 2);
        assert_eq!(share.get("gpu.batch.id"), batch.get("gpu.batch.id"));
    }
}

#[test]
fn at_a_ratio_of_a_tenth_every_sampled_request_has_its_batch() {
    let tenth = |builder: tenzr::Builder| builder.sampler(Sampler::ratio(0.1));
    let spans = traced_with(tenth, || {
        for _ in 0..150 {
            let requests = [(); 4].map(|()| info_span!("request"));
            forward(&requests).in_scope(|| Work::kernel("k").record(us(1)).unwrap());
        }
    });
    let (requests, shares) = (spans.named("request"), spans.named(SHARE));
    assert!(!requests.is_empty() && spans.named("forward").len() < 150);
    assert_eq!(shares.len(), requests.len());
    for share in shares {
        assert_eq!(spans.parent_of(share).unwrap().name, "request");
        let batch = linked(&spans, share);
        assert_eq!(
            (batch.links.len(), batch.get("model")),
            (4, Val::Text("\"small\"".into()))
        );
        assert!(spans.iter().any(|it| it.is_child_of(batch)));
    }
}

#[test]
fn a_batch_under_an_unsampled_span_starts_a_trace_only_for_a_sampled_request() {
    let spans = traced_with(only_remote, || {
        let _batcher = info_span!("batcher").entered();
        for (trace, is_sampled) in [(1, true), (2, false), (3, true)] {
            let requests = [request(10 + trace, false), request(trace, is_sampled)];
            forward(&requests).in_scope(|| kernel("k", 10));
        }
    });
    let one = "request(gpu_batch: forward(gpu_kernel: k)) forward(gpu_kernel: k)";
    assert_eq!(spans.tree(), format!("{one} {one}"));
    let batches = spans.named("forward");
    assert_ne!(batches[0].trace_id, batches[1].trace_id);
    assert!(
        batches
            .iter()
            .all(|it| it.parent_span_id.is_empty() && it.links.len() == 2)
    );
}

#[test]
fn a_request_that_joins_late_has_the_rest_of_the_batch_recorded() {
    let spans = traced_with(only_remote, || {
        let batch = forward(&[request(1, false)]).entered();
        let before = Parent::current().unwrap();
        info_span!("early").in_scope(|| kernel("unsampled", 10));
        let first = request(2, true);
        batch.follows_from(&first);
        before.in_scope(|| kernel("second", 10));
        let last = request(3, true);
        batch.follows_from(&last);
        kernel("third", 10);
    });
    let expected = "forward(gpu_kernel: second gpu_kernel: third) \
        request(gpu_batch: forward(gpu_kernel: second gpu_kernel: third)) \
        request(gpu_batch: forward(gpu_kernel: third))";
    assert_eq!(spans.tree(), expected);
    for share in spans.named(SHARE) {
        assert!(times(share).0 >= times(spans.parent_of(share).unwrap()).0);
        assert_eq!(share.get("gpu.batch.size"), 3);
    }
}

#[test]
fn a_batch_of_a_thousand_keeps_every_link_and_a_boundless_one_counts_the_rest() {
    for (size, links) in [(1_000, 1_000), (17_000, 16_384)] {
        let spans = traced(|| {
            let batch = forward(&[]).entered();
            (1..=size)
                .for_each(|trace| _ = batch.follows_from(request(trace, trace <= 1_000).id()));
            kernel("k", 10);
        });
        let batch = spans.one("forward");
        let traces = HashSet::<_>::from_iter(batch.links.iter().map(|link| &link.trace_id));
        assert_eq!(
            (traces.len() as u32, batch.dropped_links_count),
            (links, size - links)
        );
        let shares = spans.named(SHARE);
        assert_eq!(
            (shares.len(), shares[0].get("gpu.batch.size").int()),
            (1_000, size.into())
        );
    }
}

#[test]
fn a_request_that_has_closed_counts_in_the_size_and_as_a_dropped_link() {
    let spans = traced(|| {
        let closed = request(1, true).id();
        forward(&[]).follows_from(closed);
    });
    let batch = spans.one("forward");
    assert_eq!(
        (batch.dropped_links_count, batch.get("gpu.batch.size").int()),
        (1, 1)
    );
    assert_eq!(spans.tree(), "request forward");
}

#[test]
fn with_no_device_work_a_share_has_the_time_of_the_batch_and_says_so() {
    let spans = traced(|| drop(forward(&[request(1, true)]).entered()));
    let share = spans.one(SHARE);
    assert_eq!(times(share), times(linked(&spans, share)));
    assert_eq!(share.get("gpu.timing"), "host");
}

#[test]
fn a_span_without_the_field_or_with_false_only_has_links() {
    let spans = traced(|| {
        let request = request(1, true);
        for span in [info_span!("plain"), info_span!("off", tenzr.batch = false)] {
            span.follows_from(&request).in_scope(|| kernel("k", 1));
        }
    });
    assert_eq!(
        spans.tree(),
        "request plain(gpu_kernel: k) off(gpu_kernel: k)"
    );
    assert_eq!(spans.one("off").links.len(), 1);
}

#[test]
fn a_request_of_another_process_joins_by_its_header() {
    let spans = traced_with(only_remote, || {
        let batch = forward(&[]);
        batch
            .add_link(&header(7, true), &[("slot", 3.into())])
            .unwrap();
        batch.in_scope(|| kernel("k", 1));
    });
    let share = spans.one(SHARE);
    assert_eq!(share.parent_span_id, 7u64.to_be_bytes());
    assert_eq!(linked(&spans, share).links[0].attributes[0].key, "slot");
}

#[test]
fn a_request_that_runs_the_batch_itself_gets_no_copies_and_an_outer_batch_covers_an_inner() {
    let spans = traced(|| {
        let leader = request(1, true).entered();
        let _outer = forward(std::slice::from_ref(&leader)).entered();
        let other = request(2, true);
        let inner = info_span!("expert", tenzr.batch = true);
        inner.follows_from(&other).in_scope(|| kernel("k", 10));
    });
    let expected = "request(forward(expert(gpu_kernel: k)) gpu_batch: forward) \
        request(gpu_batch: expert(gpu_kernel: k))";
    assert_eq!(spans.tree(), expected);
    assert_eq!(spans.one(SHARE).duration_ns(), 10_000);
}

#[test]
fn a_share_arrives_with_no_flush_and_waits_for_records_that_have_no_place_yet() {
    let collector = Collector::start();
    let (dispatch, _guard) = support::subscriber(collector.builder());
    tracing::dispatcher::with_default(&dispatch, || {
        let batch = forward(&[request(1, true)]);
        batch
            .in_scope(|| info_span!("layer").in_scope(|| Work::kernel("k").record(us(5)).unwrap()));
    });
    eventually("the share arrives", || {
        !collector.spans().named(SHARE).is_empty()
    });
    assert_eq!(collector.spans().one(SHARE).duration_ns(), 5_000);
}

#[test]
fn each_entry_of_a_span_can_be_a_batch_of_its_own() {
    let per_entry = |builder: tenzr::Builder| builder.variable("TENZR_SPAN_PER_ENTRY", "forward");
    let spans = traced_with(per_entry, || {
        let batch = forward(&[]);
        for trace in [1, 2] {
            let (request, _entry) = (request(trace, true), batch.enter());
            batch.follows_from(&request);
            kernel("k", 10);
        }
    });
    let one = "request(gpu_batch: forward(gpu_kernel: k)) forward(gpu_kernel: k)";
    assert_eq!(spans.tree(), format!("{one} {one}"));
}

#[test]
fn a_request_for_such_a_span_outside_an_entry_is_reported_once() {
    let builder = offline().variable("TENZR_SPAN_PER_ENTRY", "forward");
    let said = run(builder, || {
        drop(forward(&[request(1, true), request(2, true)]))
    });
    assert!(
        said.len() == 1 && said[0].contains("after entering it"),
        "{said:?}"
    );
}

#[test]
fn a_request_that_joins_inside_a_child_of_the_batch_has_that_childs_work_recorded() {
    let spans = traced_with(only_remote, || {
        let batch = forward(&[]).entered();
        let (_step, request) = (info_span!("step").entered(), request(1, true));
        batch.follows_from(&request);
        kernel("k", 10);
    });
    let expected = "forward(gpu_kernel: k) request(gpu_batch: forward(gpu_kernel: k))";
    assert_eq!(spans.tree(), expected);
}

#[test]
fn a_flush_does_not_drop_a_request_whose_batch_has_work_to_come() {
    let collector = Collector::start();
    let builder = collector
        .builder()
        .keep_slower_than(Duration::from_secs(20));
    let (dispatch, guard) = support::subscriber(builder);
    tracing::dispatcher::with_default(&dispatch, || {
        let outstanding = forward(&[request(1, true)]).in_scope(Parent::current);
        guard.flush().unwrap();
        let long = || Work::kernel("k").record_at(Instant::now(), Duration::from_secs(30));
        outstanding.unwrap().in_scope(long).unwrap();
    });
    guard.shutdown().unwrap();
    assert_eq!(collector.spans().named("request").len(), 1);
}

#[test]
fn the_demos_trace_file_opens_with_each_kernel_once_and_the_batch_under_both_requests() {
    let file = include_bytes!("../fixtures/format-1-batches.json");
    let summary = Trace::read(&file[..]).unwrap().summary();
    let report: Value = serde_json::from_str(&summary.to_json()).unwrap();
    let rows = |list: &str| report[list].as_array().unwrap().iter();
    // Eight runs warm the model up.
    assert_eq!(
        Vec::from_iter(rows("kernels").map(|row| &row["count"])),
        [9, 9]
    );
    let requests = rows("requests").filter(|row| row["name"] == "request");
    let times_us = Vec::from_iter(requests.map(|row| row["device_us"].as_f64().unwrap()));
    let longest_us = rows("kernels")
        .map(|row| row["max_us"].as_f64().unwrap())
        .sum::<f64>();
    assert_eq!(times_us.len(), 2);
    assert!(
        times_us
            .iter()
            .all(|time_us| (time_us - longest_us).abs() < 0.01),
        "{report}"
    );
}

#[test]
fn a_batch_that_is_open_at_shutdown_is_shared() {
    let spans = traced(|| {
        let batch = forward(&[request(1, true)]);
        batch.in_scope(|| kernel("k", 10));
        std::mem::forget(batch);
    });
    assert_eq!(
        linked(&spans, spans.one(SHARE)).get("tenzr.unfinished"),
        true
    );
}

#[test]
fn a_kept_request_waits_for_its_share_and_keeps_its_batch() {
    let only_failures =
        |builder: tenzr::Builder| builder.keep_slower_than(Duration::from_secs(3_600));
    let collector = Collector::start();
    let (dispatch, guard) = support::subscriber(only_failures(collector.builder()));
    tracing::dispatcher::with_default(&dispatch, || {
        for (first, fails) in [(1, false), (3, true)] {
            let requests = [request(first, true), request(first + 1, true)];
            let batch = forward(&requests);
            if fails {
                requests[0].set_status(tenzr::Status::Error("failed".into()));
            }
            drop(requests);
            guard.flush().unwrap();
            batch.in_scope(|| kernel("k", 10));
        }
    });
    guard.shutdown().unwrap();
    let spans = collector.spans();
    let expected = "request(gpu_batch: forward(gpu_kernel: k)) forward(gpu_kernel: k)";
    assert_eq!(spans.tree(), expected);
    assert_eq!(linked(&spans, spans.one(SHARE)).links.len(), 2);
}

/// The same spans as OTLP's JSON, with only what the report goes by.
fn as_json(spans: &[&support::Span]) -> Vec<u8> {
    let spans = Vec::from_iter(spans.iter().map(|span| &span.0));
    let file = serde_json::json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] });
    serde_json::to_vec(&file).unwrap()
}

#[test]
fn a_report_counts_a_kernel_once_and_gives_each_request_its_batchs_time() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let spans = traced_with(
        |builder| builder.trace_file(&path),
        || {
            let _batcher = info_span!("batcher").entered();
            for (first, micros) in [(1, 300), (4, 2_000)] {
                let requests = [0, 1, 2].map(|index| request(first + index, true));
                forward(&requests).in_scope(|| {
                    kernel("matmul", micros);
                    std::thread::sleep(Duration::from_millis(1));
                    kernel("softmax", 100);
                });
            }
        },
    );
    let all = Vec::from_iter(spans.iter());
    let batcher = spans.one("batcher");
    let of_requests = Vec::from_iter(spans.iter().filter(|it| it.trace_id != batcher.trace_id));
    let [all, of_requests] = [all, of_requests].map(|spans| Trace::read(&*as_json(&spans)));
    for trace in [Trace::open(&path), all, of_requests] {
        let summary = trace.unwrap().summary();
        assert_eq!(summary.devices[0].busy_us, 2_500.0);
        let report: Value = serde_json::from_str(&summary.to_json()).unwrap();
        let kernels = report["kernels"].as_array().unwrap();
        assert!(
            kernels.len() == 2 && kernels.iter().all(|it| it["count"] == 2),
            "{kernels:?}"
        );
        let requests = report["requests"].as_array().unwrap();
        let mut times = Vec::from_iter(requests.iter().map(|it| it["device_us"].as_f64().unwrap()));
        times.sort_by(f64::total_cmp);
        assert_eq!(times, [400.0, 400.0, 400.0, 2_100.0, 2_100.0, 2_100.0]);
    }
}
