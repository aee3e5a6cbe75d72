//! Every span arrives once or is counted, on HTTP and gRPC alike. `src/export/delivery` has the long
//! outages, on a paused clock.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenzr::{Builder, ErrorKind, Guard, LossReason, Protocol};
use tracing::info_span;

use crate::support::{Answer, Collector, PROTOCOLS, eventually, subscriber};

struct Run {
    collector: Collector,
    guard: Guard,
    said: Arc<Mutex<Vec<String>>>,
    _default: tracing::dispatcher::DefaultGuard,
}

impl Run {
    fn new(collector: Collector, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let said = Arc::<Mutex<Vec<String>>>::default();
        let lines = said.clone();
        let builder = collector
            .builder()
            .diagnostics(move |it| lines.lock().unwrap().push(it.into()));
        let (dispatch, guard) = subscriber(configure(builder));
        let _default = tracing::dispatcher::set_default(&dispatch);
        Self {
            collector,
            guard,
            said,
            _default,
        }
    }

    fn over(protocol: Protocol) -> Self {
        Self::new(Collector::start(), |builder| {
            builder.otlp_protocol(protocol)
        })
    }

    /// Flushes, for as long as a loaded machine needs.
    fn settle(&self) {
        eventually("nothing is pending", || {
            let _ = self.guard.flush();
            self.guard.stats().pending() == 0
        });
    }

    #[track_caller]
    fn assert_arrived_once(&self, count: usize) {
        let (spans, stats) = (self.collector.spans(), self.guard.stats());
        assert_eq!(
            (spans.len(), stats.delivered()),
            (count, count as u64),
            "{stats:?}"
        );
        assert_eq!(
            spans
                .iter()
                .map(|it| &it.span_id)
                .collect::<HashSet<_>>()
                .len(),
            count
        );
        assert_eq!(stats.made(), stats.delivered() + stats.lost());
    }
}

fn binary_protocols() -> impl Iterator<Item = Protocol> {
    PROTOCOLS
        .iter()
        .copied()
        .filter(|it| *it != Protocol::HttpJson)
}

fn emit(spans: usize, bytes: usize) {
    let text = "x".repeat(bytes);
    (0..spans).for_each(|n| drop(info_span!("s", n, text, flag = true)));
}

#[test]
fn a_burst_of_100_000_arrives_whole_at_a_20_ms_round_trip() {
    for protocol in binary_protocols() {
        let run = Run::over(protocol);
        run.collector.delay(Duration::from_millis(20));
        emit(100_000, 8);
        run.settle();
        run.assert_arrived_once(100_000);
    }
}

#[test]
fn several_requests_are_in_flight_and_the_program_waits_for_none() {
    for protocol in binary_protocols() {
        let run = Run::over(protocol);
        run.collector.answer(|_| Answer::Hang);
        emit(200, 20_000);
        eventually("four requests are open", || {
            run.collector.most_in_flight() >= 4
        });
        assert_eq!(run.guard.stats().pending(), 200);
        assert_eq!(run.guard.flush().unwrap_err().kind(), ErrorKind::Timeout);
        drop(run.collector);
    }
}

#[test]
fn spans_outlast_an_outage() {
    for &protocol in PROTOCOLS {
        let run = Run::new(Collector::absent(), |builder| {
            builder.otlp_protocol(protocol)
        });
        for _ in 0..10 {
            emit(200, 8);
            std::thread::sleep(Duration::from_millis(100));
        }
        eventually("it has said so", || !run.said.lock().unwrap().is_empty());
        run.collector.listen();
        eventually("all is delivered, with no flush", || {
            run.guard.stats().pending() == 0
        });
        run.assert_arrived_once(2000);
        let said = run.said.lock().unwrap();
        assert!(
            said.len() == 1 && said[0].contains(&run.collector.url()),
            "{said:?}"
        );
    }
}

#[test]
fn only_what_the_specification_lists_is_retried() {
    let retried = [
        (429, 1),
        (502, 4),
        (503, 14),
        (504, 10),
        (503, 11),
        (503, 15),
    ];
    let refused = [
        (400, 3),
        (401, 16),
        (404, 12),
        (500, 13),
        (500, 2),
        (301, 8),
    ];
    for protocol in binary_protocols() {
        for (status, code) in retried.into_iter().chain(refused) {
            let run = Run::over(protocol);
            run.collector.answer(move |request| match request.index {
                0 => Answer::Fail(status, code, "no".into()),
                _ => Answer::Accept,
            });
            emit(1, 0);
            let again = retried.contains(&(status, code));
            assert_eq!(
                run.guard.flush().is_ok(),
                again,
                "{protocol:?} {status} {code}"
            );
            assert_eq!(run.collector.requests().len(), 1 + usize::from(again));
        }
    }
}

#[test]
fn a_proxys_error_page_is_judged_by_its_http_status() {
    for protocol in binary_protocols() {
        for page in ["<html>Sorry</html>", ""] {
            for (status, requests, delivered) in [(503, 2, 2), (413, 3, 2), (403, 1, 0)] {
                let run = Run::new(Collector::start(), |it| {
                    it.otlp_protocol(protocol)
                        .variable("OTEL_BSP_SCHEDULE_DELAY", "3600000")
                });
                run.collector.answer(move |request| match request.index {
                    0 => Answer::Proxy(status, page),
                    _ => Answer::Accept,
                });
                emit(2, 0);
                run.settle();
                run.assert_arrived_once(delivered);
                assert_eq!(run.collector.requests().len(), requests);
                let stats = run.guard.stats();
                assert!(
                    stats
                        .last_error()
                        .unwrap()
                        .contains(&format!("HTTP {status}"))
                );
            }
        }
    }
}

#[test]
fn a_servers_request_to_wait_is_honoured_even_by_a_flush() {
    for &protocol in PROTOCOLS {
        let run = Run::over(protocol);
        run.collector.answer(|it| {
            if it.index == 0 {
                Answer::RetryAfterSeconds(1)
            } else {
                Answer::Accept
            }
        });
        emit(1, 0);
        eventually("the first attempt has failed", || {
            run.guard.stats().last_error().is_some()
        });
        run.guard.flush().unwrap();
        let requests = run.collector.requests();
        assert!(requests.len() == 2 && requests[1].at - requests[0].at >= Duration::from_secs(1));
        run.assert_arrived_once(1);
    }
}

#[test]
fn an_attempt_that_times_out_is_made_again() {
    for protocol in binary_protocols() {
        let timeout = Duration::from_millis(500);
        let run = Run::new(Collector::start(), |it| {
            it.otlp_protocol(protocol).otlp_timeout(timeout)
        });
        run.collector.answer(|it| {
            if it.index == 0 {
                Answer::Hang
            } else {
                Answer::Accept
            }
        });
        emit(1, 0);
        run.settle();
        assert_eq!(
            (
                run.guard.stats().delivered(),
                run.collector.requests().len() > 1
            ),
            (1, true)
        );
    }
}

#[cfg(feature = "grpc")]
#[test]
fn a_grpc_response_that_stops_after_its_headers_times_out() {
    let timeout = Duration::from_millis(500);
    let run = Run::new(Collector::start(), |it| {
        it.otlp_protocol(Protocol::Grpc).otlp_timeout(timeout)
    });
    run.collector.answer(|it| match it.index {
        0 => Answer::Stall,
        _ => Answer::Accept,
    });
    emit(1, 0);
    run.settle();
    assert_eq!(run.guard.stats().delivered(), 1);
}

#[test]
fn a_loss_after_shutdown_is_not_blamed_on_an_old_failure() {
    let run = Run::over(Protocol::HttpProtobuf);
    run.collector
        .answer(|it| [Answer::unavailable(), Answer::Accept][it.index].clone());
    emit(1, 0);
    let handle = run.guard.handle();
    run.guard.shutdown().unwrap();
    emit(2, 0);
    let error = handle.flush().unwrap_err().to_string();
    assert!(
        error.starts_with("2 spans lost (after shutdown: 2): they ended after"),
        "{error}"
    );
}

#[test]
fn a_flush_that_a_shutdown_overtakes_ends_with_it() {
    let run = Run::new(Collector::absent(), |it| it);
    emit(1, 0);
    let handle = run.guard.handle();
    let flush = std::thread::spawn(move || handle.flush());
    assert_eq!(run.guard.shutdown().unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(flush.join().unwrap().unwrap_err().kind(), ErrorKind::Lost);
}

#[test]
fn a_flush_during_a_shutdown_waits_for_its_outcome() {
    let never = |it: Builder| it.variable("OTEL_BSP_SCHEDULE_DELAY", "3600000");
    let run = Run::new(Collector::start(), never);
    run.collector.answer(|_| Answer::invalid());
    run.collector.delay(Duration::from_millis(500));
    emit(1, 0);
    let handle = run.guard.handle();
    let shutdown = std::thread::spawn(move || run.guard.shutdown());
    eventually("it is under way", || !run.collector.requests().is_empty());
    assert_eq!(handle.flush().unwrap_err().kind(), ErrorKind::Lost);
    shutdown.join().unwrap().unwrap_err();
}

#[test]
fn large_spans_pass_a_size_limit_and_a_giant_costs_only_itself() {
    for protocol in binary_protocols() {
        for limit in [4 << 20, 100_000] {
            let run = Run::new(Collector::start(), |it| {
                it.otlp_protocol(protocol)
                    .variable("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "10000000")
            });
            run.collector.answer(move |it| {
                if it.body.len() > limit {
                    Answer::too_large()
                } else {
                    Answer::Accept
                }
            });
            emit(256, 20_000);
            emit(1, 5 << 20);
            emit(256, 20_000);
            run.settle();
            run.assert_arrived_once(512);
            assert_eq!(run.guard.stats().lost_by(LossReason::TooLarge), 1);
        }
    }
}

#[test]
fn a_span_that_is_larger_than_the_queue_is_not_blamed_on_a_full_one() {
    let run = Run::new(Collector::start(), |it| {
        it.max_queue_bytes(256 << 10)
            .variable("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "10000000")
    });
    emit(1, 300_000);
    run.settle();
    assert_eq!(run.guard.stats().lost_by(LossReason::TooLarge), 1);
    assert_eq!(*run.said.lock().unwrap(), [""; 0]);
}

#[test]
fn flush_and_shutdown_say_how_many_were_lost_and_why() {
    for &protocol in PROTOCOLS {
        let never = |it: Builder| {
            it.otlp_protocol(protocol)
                .variable("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        };
        let run = Run::new(Collector::start(), never);
        run.collector
            .answer(|it| [Answer::invalid(), Answer::Accept, Answer::Reject(2)][it.index].clone());
        emit(3, 0);
        let error = run.guard.flush().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Lost);
        assert!(
            error
                .to_string()
                .starts_with("3 spans lost (rejected: 3): http://127.0.0.1:"),
            "{error}"
        );
        assert!(error.to_string().ends_with("no thank you"), "{error}");
        emit(4, 0);
        run.guard.flush().unwrap();
        emit(5, 0);
        assert!(
            run.guard
                .flush()
                .unwrap_err()
                .to_string()
                .starts_with("2 spans lost"),
            "{protocol:?}"
        );
        run.assert_arrived_once(7);
        let error = run.guard.shutdown().unwrap_err().to_string();
        assert!(
            error.starts_with("5 spans lost (rejected: 5)") && error.ends_with("too old"),
            "{error}"
        );
    }
}

#[test]
fn a_web_page_is_not_taken_for_a_delivery() {
    let run = Run::over(Protocol::HttpProtobuf);
    run.collector.answer(|_| Answer::WebPage);
    emit(1, 0);
    assert!(
        run.guard
            .shutdown()
            .unwrap_err()
            .to_string()
            .contains("not an OTLP port")
    );
}

#[test]
fn a_full_queue_drops_and_counts_and_says_so_once() {
    let limits: [fn(Builder) -> Builder; 2] = [
        |it| it.max_queue_bytes(1 << 20),
        |it| it.variable("OTEL_BSP_MAX_QUEUE_SIZE", "2048"),
    ];
    for limit in limits {
        let run = Run::new(Collector::start(), limit);
        run.collector.delay(Duration::from_millis(500));
        emit(100_000, 8);
        run.settle();
        let stats = run.guard.stats();
        assert!(
            stats.made() == 100_000 && stats.delivered() > 0 && stats.lost() > 0,
            "{stats:?}"
        );
        run.assert_arrived_once(100_000 - stats.lost_by(LossReason::QueueFull) as usize);
        assert!((1..=2).contains(&run.said.lock().unwrap().len()));
    }
}

#[test]
fn a_thread_that_has_gone_quiet_needs_no_flush() {
    let run = Run::over(Protocol::HttpProtobuf);
    for count in 1..=3 {
        emit(1, 0);
        eventually("the span arrives", || run.collector.spans().len() == count);
    }
}

#[test]
fn it_is_built_flushed_and_shut_down_inside_any_runtime() {
    use tokio::runtime::Builder;
    for &protocol in PROTOCOLS {
        for runtime in [
            Builder::new_current_thread().build(),
            Builder::new_multi_thread().worker_threads(1).build(),
        ] {
            runtime.unwrap().block_on(async {
                let run = Run::over(protocol);
                emit(1, 0);
                run.guard.flush().unwrap();
                run.assert_arrived_once(1);
                run.guard.shutdown().unwrap();
            });
        }
    }
}
