//! Between a span's close and the worker.

use std::time::Duration;

use tenzr::{ErrorKind, LossReason, SpanExt};
use tracing::{info, info_span};

use crate::allocator::freeze_worker;
use crate::program::{install_with, program, spans};
use crate::support::{Answer, Collector, PROTOCOLS, eventually, subscriber};

#[test]
fn a_span_closes_wherever_the_worker_is_stopped() {
    let program = program(|| {
        let guard = install_with(|builder| builder.otlp(false));
        for allocations in 0..40 {
            let _frozen = freeze_worker(allocations);
            spans(1000);
            std::thread::spawn(|| spans(1)).join().unwrap();
        }
        guard.flush().unwrap();
        let stats = guard.stats();
        assert!(stats.made() > 40_040 && stats.delivered() == stats.made());
    });
    program.with("OTEL_BSP_SCHEDULE_DELAY", 1).succeeds();
}

#[test]
fn a_small_queue_wakes_the_worker_before_it_is_full() {
    for protocol in PROTOCOLS {
        let collector = Collector::start();
        let builder = collector.builder().otlp_protocol(*protocol);
        let builder = builder.variable("OTEL_BSP_SCHEDULE_DELAY", "3600000");
        let (dispatch, guard) = subscriber(builder.max_queue_bytes(256 << 10));
        let _default = tracing::dispatcher::set_default(&dispatch);
        let text = "x".repeat(1000);
        let batch = || (0..10).for_each(|_| drop(info_span!("large", text)));
        for round in 1..=23 {
            batch();
            // With no timer, only the number of bytes can send these on.
            let is_sent = || collector.spans().len() + 130 >= round * 10;
            eventually("the worker has woken", is_sent);
        }
        guard.shutdown().unwrap();
        assert_eq!(collector.spans().len(), 230);
    }
}

#[test]
fn a_giant_field_is_cut_when_it_is_recorded() {
    let giant = "é".repeat(50_000_000);
    for protocol in PROTOCOLS {
        let collector = Collector::start();
        let builder = collector.builder().otlp_protocol(*protocol);
        let (dispatch, guard) =
            subscriber(builder.variable("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1024"));
        tracing::dispatcher::with_default(&dispatch, || {
            let late = tracing::field::Empty;
            let span = info_span!("giant", plain = giant, shown = %giant, late).entered();
            span.record("late", &giant);
            span.set_attribute("set", &giant);
            info!(field = giant, "event");
        });
        guard.shutdown().unwrap();
        let (spans, cut) = (collector.spans(), &giant[..2048]);
        for key in ["plain", "shown", "late", "set"] {
            assert_eq!(spans.one("giant").get(key), cut, "{key}");
        }
        let event = crate::support::attributes(&spans.one("giant").events[0].attributes);
        assert_eq!(event["field"], cut);
    }
}

#[test]
fn a_flush_that_times_out_after_a_loss_tells_of_both() {
    let flush_over = |protocol| {
        let collector = Collector::start();
        collector.answer(|request| match request.index {
            0 => Answer::invalid(),
            _ => Answer::Hang,
        });
        let builder = collector.builder().otlp_protocol(protocol);
        let builder = builder.otlp_timeout(Duration::ZERO).diagnostics(|_| {});
        let (dispatch, guard) = subscriber(builder);
        let _default = tracing::dispatcher::set_default(&dispatch);
        spans(1);
        let is_rejected = || guard.stats().lost_by(LossReason::Rejected) == 1;
        eventually("the span is rejected", is_rejected);
        spans(2);
        let error = guard.flush().unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Lost);
        assert!(
            message.starts_with("1 spans lost (rejected: 1)"),
            "{message}"
        );
        assert!(
            message.contains("gave up waiting with 2 spans pending"),
            "{message}"
        );
        drop(collector);
    };
    std::thread::scope(|scope| {
        for protocol in PROTOCOLS {
            scope.spawn(|| flush_over(*protocol));
        }
    });
}
