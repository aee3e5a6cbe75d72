//! Batches beside OpenTelemetry's SDK, and through `OpenTelemetrySpanExt`.

use std::time::Duration;

use tenzr::Sampler;
use tenzr::device::Work;
use tracing::{Dispatch, Span, info_span};
use tracing_subscriber::prelude::*;

use super::otel::opentelemetry::trace::TraceContextExt;
use super::sdk::{SAMPLED, Sdk, UNSAMPLED, extract};
use super::tracing_otel::{OpenTelemetrySpanExt, layer};
use crate::support::{Collector, Spans, traced_with};

const SHARED: &str = "request(gpu_batch: forward(gpu_kernel: k))";

fn under(span: Span, header: &str) -> Span {
    span.set_parent(extract(&[("traceparent", header)]))
        .unwrap();
    span
}

fn work() {
    let kernel = || Work::kernel("k").time(|| std::thread::sleep(Duration::from_micros(10)));
    info_span!("layer").in_scope(kernel);
}

/// Runs a batch of one sampled and one unsampled request, with `TENZR_SPANS=gpu`.
fn beside_sdk(batch: impl FnOnce() -> Span) -> Spans {
    let (collector, sdk) = (Collector::start(), Sdk::new());
    let builder = collector.builder().variable("TENZR_SPANS", "gpu");
    let (tenzr, guard) = builder.build().unwrap();
    let stack = tracing_subscriber::registry().with(layer().with_tracer(sdk.tracer()));
    tracing::dispatcher::with_default(&Dispatch::new(stack.with(tenzr)), || {
        let requests = [SAMPLED, UNSAMPLED].map(|header| under(info_span!("request"), header));
        let batch = batch();
        requests.iter().for_each(|it| _ = batch.follows_from(it));
        batch.in_scope(work);
    });
    guard.shutdown().unwrap();
    sdk.spans_and(collector.spans())
}

#[track_caller]
fn assert_linked(spans: &Spans, batch_tree: &str) {
    let tree = spans.tree();
    let expected = [
        format!("{SHARED} {batch_tree}"),
        format!("{batch_tree} {SHARED}"),
    ];
    assert!(expected.contains(&tree), "{tree}");
    let (share, batch) = (spans.one("gpu_batch: forward"), spans.one("forward"));
    assert_eq!(share.links[0].span_id, batch.span_id);
    assert_eq!(share.links[0].trace_id, batch.trace_id);
    assert_eq!(share.get("gpu.batch.size"), 2);
}

#[test]
fn requests_link_to_the_batch_that_the_sdk_records() {
    let spans = beside_sdk(|| info_span!("forward", tenzr.batch = true));
    assert_linked(&spans, "forward(layer(gpu_kernel: k))");
}

#[test]
fn tenzr_exports_the_batch_that_the_sdk_leaves_out() {
    let spans = beside_sdk(|| under(info_span!("forward", tenzr.batch = true), UNSAMPLED));
    assert_linked(&spans, "forward(gpu_kernel: k)");
}

#[test]
fn beside_the_sdk_a_false_field_makes_no_batch() {
    let spans = beside_sdk(|| under(info_span!("forward", tenzr.batch = false), UNSAMPLED));
    assert_eq!(spans.tree(), "request");
}

#[test]
fn a_link_from_span_ext_adds_a_request() {
    let configure = |builder: tenzr::Builder| {
        let builder = builder.variable("TENZR_OTEL_SPAN_EXT", "true");
        builder.sampler(Sampler::always_off().parent_based())
    };
    let spans = traced_with(configure, || {
        let requests = [SAMPLED, UNSAMPLED].map(|header| under(info_span!("request"), header));
        let batch = info_span!("forward", tenzr.batch = true);
        for request in &requests {
            batch.add_link(request.context().span().span_context().clone());
        }
        batch.in_scope(work);
    });
    assert_linked(&spans, "forward(layer(gpu_kernel: k))");
}
