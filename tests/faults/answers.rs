//! Successes that are hard to read.

use tenzr::{LossReason, Stats};

use crate::export;
use crate::support::{Answer, Collector, PROTOCOLS};

/// Sends ten spans in one request, on each protocol, with and without compression.
fn for_each_export(answer: fn(usize) -> Answer, check: impl Fn(Stats, &Collector)) {
    for &protocol in PROTOCOLS {
        for compression in ["none", "gzip"] {
            println!("{protocol:?} with {compression}");
            let collector = Collector::start();
            collector.answer(move |request| answer(request.index));
            let builder = collector
                .builder()
                .otlp_protocol(protocol)
                .variable("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
                .variable("OTEL_BSP_SCHEDULE_DELAY", "3600000");
            check(export(builder, 10).stats(), &collector);
        }
    }
}

#[test]
fn a_partial_success_that_is_cut_short_is_retried() {
    let answer = |index| match index {
        0 => Answer::RejectAndCut(4),
        _ => Answer::Reject(4),
    };
    for_each_export(answer, |stats, collector| {
        let rejected = stats.lost_by(LossReason::Rejected);
        assert_eq!((stats.delivered(), rejected), (6, 4));
        assert_eq!(collector.requests().len(), 2);
    });
}

#[test]
fn a_partial_success_of_420_kb_is_counted() {
    for_each_export(
        |_| Answer::RejectAtLength(4, 420_000),
        |stats, _| {
            let rejected = stats.lost_by(LossReason::Rejected);
            assert_eq!((stats.delivered(), rejected), (6, 4));
            assert!(stats.last_error().unwrap().len() < 1000);
        },
    );
}

#[test]
fn a_partial_success_that_is_too_long_to_read_delivers_nothing_and_is_not_retried() {
    for_each_export(
        |_| Answer::RejectAtLength(4, 5 << 20),
        |stats, collector| {
            assert_eq!(stats.lost_by(LossReason::Rejected), 10);
            assert!(stats.last_error().unwrap().ends_with("it is over 4 MiB"));
            assert_eq!(collector.requests().len(), 1);
        },
    );
}

#[test]
fn a_whole_http_success_is_judged_by_what_its_body_holds() {
    for (body, delivered) in [
        ("OK", 3),
        ("\n", 3),
        ("{}", 3),
        (r#"{"partial_success":{"rejected_spans":"1"}}"#, 2),
        (r#"{"partialSuccess":{"rejectedSpans":99}}"#, 0),
        (r#"{"partialSuccess":{"rejectedSp"#, 0),
        ("\n\x0b\x08\x01\x12\x07too", 0),
    ] {
        let collector = Collector::start();
        collector.answer(move |_| Answer::Proxy(200, body));
        let builder = collector
            .builder()
            .variable("OTEL_BSP_SCHEDULE_DELAY", "3600000");
        assert_eq!(
            export(builder, 3).stats().delivered(),
            delivered,
            "{body:?}"
        );
    }
}

#[cfg(feature = "grpc")]
#[test]
fn a_success_that_is_not_grpc_is_no_delivery_over_grpc() {
    let collector = Collector::start();
    collector.answer(|_| Answer::Proxy(200, "<html>"));
    let stats = export(collector.builder().otlp_protocol(tenzr::Protocol::Grpc), 1).stats();
    assert_eq!(stats.lost_by(LossReason::Rejected), 1);
    assert!(stats.last_error().unwrap().ends_with("not an OTLP port"));
}
