//! Long outages and awkward servers, on a simulated clock.

use std::collections::HashSet;

use bytes::Bytes;

use super::*;
use crate::export::transport::Attempt;
use crate::pipeline::LossReason;
use crate::record::wire::{BYTES, Fields, put_bytes, span, tag};
use crate::record::{Class, SpanRecord};
use crate::{Sampler, Stats};

/// Answers after 20 ms. It fails until a given time, and on a span named `poison`.
struct Flaky {
    until: Instant,
    failure: Outcome,
    attempts: Mutex<Vec<Instant>>,
    accepted: Mutex<Vec<u128>>,
}

impl Transport for Flaky {
    fn send(&self, spans: Bytes) -> Attempt<'_> {
        Box::pin(async move {
            let sent = now();
            tokio::time::sleep(Duration::from_millis(20)).await;
            let first = Fields(Fields(&spans).next().unwrap().bytes);
            if sent < self.until || first.get(span::NAME).unwrap().text() == "poison" {
                lock(&self.attempts).push(sent);
                return self.failure.clone();
            }
            let ids = Fields(&spans).map(|it| Fields(it.bytes).get(span::SPAN_ID).unwrap().id());
            lock(&self.accepted).extend(ids);
            Outcome::Accepted {
                rejected: 0,
                warning: String::new(),
            }
        })
    }
}

impl Flaky {
    fn new(seconds: u64, unreachable: bool, after: Option<Duration>) -> Arc<Self> {
        Arc::new(Self {
            until: now() + Duration::from_secs(seconds),
            failure: Outcome::Retry {
                unreachable,
                after,
                error: "down".into(),
            },
            attempts: Mutex::default(),
            accepted: Mutex::default(),
        })
    }
}

/// Makes spans at a steady rate, with no flush.
async fn steady(flaky: &Arc<Flaky>, seconds: u64, per_second: u64, poison_first: bool) -> Stats {
    let context = SinkContext::for_test();
    let mut exporter = Exporter::new(
        flaky.clone(),
        Encoding::default(),
        Policy::default(),
        &context,
    );
    let (mut record, mut batch) = (SpanRecord::default(), Batch::default());
    for tick in 0..seconds * 5 {
        batch.clear();
        for _ in 0..per_second / 5 {
            record.restart(&Sampler::always_on().new_trace(), Class::Span);
            record.attributes.set("padding", "x".repeat(300).as_str());
            record.name.push_str(if poison_first && tick == 0 {
                "poison"
            } else {
                "s"
            });
            batch.push(record.view());
        }
        context.enter(batch.exported());
        exporter.write(&batch);
        exporter.tick(now());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let stats = context.stats();
    let accepted = lock(&flaky.accepted).clone();
    assert_eq!(
        (stats.pending(), stats.delivered()),
        (0, accepted.len() as u64)
    );
    assert_eq!(
        HashSet::<_>::from_iter(&accepted).len(),
        accepted.len(),
        "none is sent twice"
    );
    stats
}

fn gaps(flaky: &Flaky) -> Vec<Duration> {
    lock(&flaky.attempts)
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .collect()
}

#[tokio::test(start_paused = true)]
async fn thirty_seconds_of_outage_or_of_503s_lose_nothing() {
    for unreachable in [true, false] {
        let flaky = Flaky::new(30, unreachable, None);
        let stats = steady(&flaky, 40, 2000, false).await;
        assert_eq!((stats.delivered(), stats.lost()), (80_000, 0));
        let gaps = gaps(&flaky);
        assert!(
            gaps[0] < Duration::from_millis(150) && gaps.len() < 20,
            "{gaps:?}"
        );
        let late = &gaps[7..];
        assert!(
            late.iter().all(|it| (2500..5100).contains(&it.as_millis())),
            "{gaps:?}"
        );
        assert!(late.iter().any(|it| *it != late[0]), "jitter");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_outranks_the_backoff() {
    let flaky = Flaky::new(30, false, Some(Duration::from_secs(8)));
    let stats = steady(&flaky, 40, 50, false).await;
    assert_eq!(
        Vec::from_iter(gaps(&flaky).iter().map(Duration::as_secs)),
        [8; 3]
    );
    assert_eq!(stats.lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_always_fails_holds_up_no_other_and_is_given_up() {
    let flaky = Flaky::new(0, true, None);
    let stats = steady(&flaky, 320, 10, true).await;
    assert_eq!(
        (stats.lost_by(LossReason::Undelivered), stats.delivered()),
        (2, 3198)
    );
}

/// An outbox by itself, for tests that give the answers.
struct Scripted {
    outbox: Outbox,
    context: SinkContext,
}

impl Scripted {
    fn new() -> Self {
        let context = SinkContext::for_test();
        let (account, budget) = (context.open_account(), context.budget.clone());
        let outbox = Outbox::new(Policy::default(), account, budget);
        Self { outbox, context }
    }

    fn add(&mut self, spans: u64, bytes: usize, now: Instant) {
        let encode = |_, out: &mut Vec<u8>| put_bytes(out, tag(2, BYTES), &vec![0; bytes]);
        self.context.enter(spans);
        self.outbox.add_all(0..spans, encode, now);
        self.outbox.release();
    }

    /// Starts all that may start, and answers each from its size and its place among them.
    fn round(&mut self, now: Instant, answer: impl Fn(usize, usize) -> Outcome) -> Vec<usize> {
        let requests = Vec::from_iter(std::iter::from_fn(|| self.outbox.next(now)));
        let sizes = Vec::from_iter(requests.iter().map(|flight| flight.request.spans.len()));
        for (place, request) in requests.into_iter().enumerate() {
            self.outbox
                .settle(request, &answer(sizes[place], place), now);
        }
        sizes
    }
}

fn accepted_if(accepted: bool, unreachable: bool) -> Outcome {
    if accepted {
        Outcome::Accepted {
            rejected: 0,
            warning: String::new(),
        }
    } else {
        Outcome::Retry {
            unreachable,
            after: None,
            error: "no answer".into(),
        }
    }
}

fn seconds() -> impl Iterator<Item = Instant> {
    let start = Instant::now();
    (0..).map(move |second| start + Duration::from_secs(second))
}

#[test]
fn a_server_that_hangs_up_on_large_bodies_gets_smaller_ones() {
    let mut scripted = Scripted::new();
    scripted.add(20, 20_000, Instant::now());
    for now in seconds().take(60) {
        scripted.round(now, |bytes, _| accepted_if(bytes < 100_000, true));
        scripted.add(1, 100, now);
    }
    let stats = scripted.context.stats();
    assert_eq!((stats.delivered(), stats.lost()), (79, 0));
}

#[test]
fn requests_that_time_out_behind_each_other_become_fewer_and_later_more() {
    let (mut scripted, mut clock) = (Scripted::new(), seconds());
    let mut round = |answered_in_time| {
        let now = clock.next().unwrap();
        scripted.add(8, 300_000, now);
        let answer = |_, place| accepted_if(place < answered_in_time, false);
        scripted.round(now, answer).len()
    };
    assert_eq!([2; 7].map(&mut round), [8, 1, 4, 1, 2, 2, 2]);
    assert_eq!([8; 40].map(&mut round)[39], 8);
}

#[test]
fn requests_that_a_refusal_shrank_grow_again() {
    let (mut scripted, now) = (Scripted::new(), Instant::now());
    scripted.add(400, 1000, now);
    scripted.round(now, |_, _| Outcome::TooLarge("too large".into()));
    assert_eq!(
        scripted.round(now, |_, _| accepted_if(true, false)).len(),
        2
    );
    for (later, requests) in [(10, 2), (300, 1)] {
        let now = now + Duration::from_secs(later);
        scripted.add(400, 1000, now);
        let sizes = scripted.round(now, |_, _| accepted_if(true, false));
        assert_eq!(sizes.len(), requests);
    }
}

#[test]
fn a_span_that_no_queue_could_hold_is_too_large_and_costs_only_itself() {
    let (mut scripted, now) = (Scripted::new(), Instant::now());
    [100, 60 << 20, 100]
        .into_iter()
        .for_each(|bytes| scripted.add(1, bytes, now));
    scripted.round(now, |_, _| accepted_if(true, false));
    let stats = scripted.context.stats();
    assert_eq!(
        (stats.delivered(), stats.lost_by(LossReason::TooLarge)),
        (2, 1)
    );
}

/// Carries 40 kB a second, one request after another, with the default timeout.
#[derive(Default)]
struct SlowLink {
    line: tokio::sync::Mutex<()>,
    timeouts: Mutex<Vec<Instant>>,
}

impl Transport for SlowLink {
    fn send(&self, spans: Bytes) -> Attempt<'_> {
        Box::pin(async move {
            let timeout = Duration::from_secs(10);
            let carry = async {
                let _line = self.line.lock().await;
                tokio::time::sleep(Duration::from_secs_f64(spans.len() as f64 / 40e3)).await;
            };
            if tokio::time::timeout(timeout, carry).await.is_ok() {
                return accepted_if(true, false);
            }
            lock(&self.timeouts).push(now());
            let error = "no answer".into();
            Outcome::TimedOut { timeout, error }
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_of_40_kb_a_second_costs_one_round_of_timeouts_and_is_then_kept_full() {
    let (link, context) = (Arc::<SlowLink>::default(), SinkContext::for_test());
    let (encoding, policy) = (Encoding::default(), Policy::default());
    let mut exporter = Exporter::new(link.clone(), encoding, policy, &context);
    let (mut record, mut batch, mut encoded) = (SpanRecord::default(), Batch::default(), vec![]);
    for _ in 0..10_000 {
        record.restart(&Sampler::always_on().new_trace(), Class::Span);
        record.attributes.set("padding", "x".repeat(900).as_str());
        batch.push(record.view());
        exporter.encoder.encode(&record.view(), &mut encoded);
    }
    context.enter(batch.exported());
    let start = now();
    exporter.write(&batch);
    exporter.flush(false).unwrap();
    exporter.outcome().unwrap().await.unwrap();
    assert_eq!(context.stats().delivered(), 10_000);
    let timeouts = lock(&link.timeouts);
    assert!(timeouts.iter().all(|at| (*at - start).as_secs() == 10));
    assert!((now() - start).as_secs_f64() < encoded.len() as f64 / 40e3 + 11.0);
}

#[test]
fn requests_that_a_timeout_shrank_grow_again_even_if_every_answer_is_slow() {
    let timeout = Duration::from_secs(10);
    for (answer_ms, most_answers) in [(20, 5), (4000, 200)] {
        let (mut pace, mut now) = (pace::Pace::new(8), Instant::now());
        let first = pace.started(1000, now);
        pace.ended(first);
        pace.timed_out(first, timeout);
        assert_eq!(pace.sending_bytes(now), 4096);
        for _ in 0..most_answers {
            let request = pace.started(pace.sending_bytes(now), now);
            now += Duration::from_millis(answer_ms);
            pace.ended(request);
            pace.answered(request, now);
        }
        assert_eq!(pace.sending_bytes(now), pace::REQUEST_BYTES);
    }
}

#[test]
fn a_small_request_that_overtakes_a_large_one_does_not_make_the_link_seem_fast() {
    let (mut pace, now) = (pace::Pace::new(8), Instant::now());
    let full = pace.started(400_000, now);
    pace.ended(full);
    pace.timed_out(full, Duration::from_secs(10));
    let [_large, small] = [90_000, 10_000].map(|bytes| pace.started(bytes, now));
    pace.ended(small);
    pace.answered(small, now + Duration::from_millis(500));
    assert_eq!(pace.sending_bytes(now), 100_000);
}
