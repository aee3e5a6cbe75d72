//! Load and faults, mixed by a seed, with tenzr's counts held against what the receiver kept.
//!
//! The seed fixes the settings, the load and the order of the faults; the scheduler does the rest.
//! `TENZR_TEST_SEEDS=100..200` runs other seeds.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tenzr::{Builder, LossReason, Stats};

use crate::link::Link;
use crate::settle;
use crate::support::{Answer, Collector, PROTOCOLS, Request, Span, subscriber};

const THREADS: i64 = 3;
const SPANS_PER_THREAD: i64 = 800;
const SPANS: u64 = (THREADS * SPANS_PER_THREAD) as u64;
const MAX_REQUEST_BYTES: usize = 60_000;

/// A receiver, and its own account of the spans by their numbers.
///
/// What it refuses for good depends on the spans alone, so a repeated request gets the same
/// verdict, and the counts can be checked exactly.
#[derive(Default)]
struct Receiver {
    /// It makes passing faults while it has this.
    faults: Option<Rng>,
    seen: BTreeSet<i64>,
    kept: BTreeSet<i64>,
    giants: BTreeSet<i64>,
    copies: usize,
}

impl Receiver {
    fn answer(&mut self, request: &Request) -> Answer {
        let spans = request.spans();
        let number = |span: &Span| span.get("number").int();
        let of_kind = |kind| spans.iter().filter(move |span| span.name == kind);
        self.seen.extend(spans.iter().map(number));
        self.giants.extend(of_kind("giant").map(number));
        let fault = self.faults.as_mut().map(|faults| faults.u8(..24));
        match fault {
            Some(0) => return Answer::unavailable(),
            Some(1) => return Answer::Proxy(502, "<html>Bad gateway</html>"),
            Some(2) => return Answer::RetryAfterSeconds(0),
            Some(3) => return Answer::Hang,
            _ if request.body.len() > MAX_REQUEST_BYTES => return Answer::too_large(),
            _ if of_kind("poison").next().is_some() => return Answer::invalid(),
            _ => {}
        }
        self.kept.extend(of_kind("good").map(number));
        self.copies += of_kind("good").count();
        // These faults come after the spans are kept, and the client cannot know.
        match (fault, of_kind("bad").count()) {
            (Some(4), _) => Answer::Hang,
            (Some(5), bad) => Answer::RejectAndCut(bad),
            (Some(6), bad) => Answer::RejectAtLength(bad, 100_000),
            (_, 0) => Answer::Accept,
            (_, bad) => Answer::Reject(bad),
        }
    }
}

fn settings(builder: Builder, seed: u64, random: &mut Rng) -> Builder {
    let mut pick = |values: [&'static str; 2]| values[random.usize(..2)];
    builder
        .otlp_protocol(PROTOCOLS[seed as usize % PROTOCOLS.len()])
        .otlp_timeout(Duration::from_millis(700))
        .variable("OTEL_EXPORTER_OTLP_COMPRESSION", pick(["none", "gzip"]))
        .variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", pick(["", "50"]))
        .variable("OTEL_BSP_SCHEDULE_DELAY", pick(["10", "100"]))
        .max_queue_bytes([512 << 10, 64 << 20][random.usize(..2)])
        .diagnostics(|_| {})
}

fn load(first_number: i64, mut random: Rng) {
    for number in first_number..first_number + SPANS_PER_THREAD {
        let (kind, bytes) = match random.u32(..1200) {
            0 => ("poison", 0),
            1..3 => ("giant", MAX_REQUEST_BYTES),
            3..30 => ("bad", 0),
            _ => ("good", random.usize(..300)),
        };
        drop(tracing::info_span!(
            "s",
            otel.name = kind,
            number,
            text = "x".repeat(bytes)
        ));
        if random.u8(..40) == 0 {
            std::thread::sleep(Duration::from_millis(random.u64(..200)));
        }
    }
}

fn disturb(link: &mut Link, collector: &Collector, random: &mut Rng) {
    match random.u8(..10) {
        0 => link.take_down(),
        1 | 2 => link.cut(),
        3 => link.limit(random.u64(20_000..400_000)),
        4 => link.limit(0),
        5 => collector.delay(Duration::from_millis(random.u64(..100))),
        _ => link.bring_up(),
    }
}

/// Runs one seed. With `recovers`, the faults end and all is settled before the shutdown.
fn simulate(seed: u64, recovers: bool) -> (Stats, Receiver) {
    let mut random = Rng::with_seed(seed);
    let receiver = Arc::new(Mutex::new(Receiver {
        faults: Some(random.fork()),
        ..Receiver::default()
    }));
    let (collector, shared) = (Collector::start(), receiver.clone());
    collector.answer(move |request| shared.lock().unwrap().answer(request));
    let mut link = Link::to(&collector);
    let builder = collector.builder().otlp_endpoint(link.url());
    let (dispatch, guard) = subscriber(settings(builder, seed, &mut random));

    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let (dispatch, random) = (&dispatch, random.fork());
            let load = move || load(thread * SPANS_PER_THREAD, random);
            scope.spawn(move || tracing::dispatcher::with_default(dispatch, load));
        }
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(random.u64(..200)));
            disturb(&mut link, &collector, &mut random);
        }
    });
    if recovers {
        receiver.lock().unwrap().faults = None;
        collector.delay(Duration::ZERO);
        link.limit(0);
        link.bring_up();
        settle(&guard);
    } else if random.bool() {
        link.take_down();
    }
    let handle = guard.handle();
    let said_lost = guard.shutdown().is_err();
    let receiver = std::mem::take(&mut *receiver.lock().unwrap());
    assert!(
        said_lost || receiver.kept.len() as u64 == SPANS,
        "a loss went untold"
    );
    let stats = handle.stats();
    let (kept, copies) = (receiver.kept.len(), receiver.copies);
    println!("seed {seed}: kept {kept} in {copies} copies; {stats:?}");
    assert_eq!((stats.made(), stats.pending()), (SPANS, 0));
    (stats, receiver)
}

/// Runs a few seeds at a time, each on a thread that is named after it.
fn for_each_seed(check: impl Fn(u64) + Sync) {
    let range = std::env::var("TENZR_TEST_SEEDS").unwrap_or("0..6".into());
    let (start, end) = range.split_once("..").unwrap();
    let seeds = Vec::from_iter(start.parse::<u64>().unwrap()..end.parse().unwrap());
    for together in seeds.chunks(6) {
        std::thread::scope(|scope| {
            for seed in together {
                let thread = std::thread::Builder::new().name(format!("seed {seed}"));
                thread.spawn_scoped(scope, || check(*seed)).unwrap();
            }
        });
    }
}

#[test]
fn once_the_faults_are_over_every_count_is_what_the_receiver_saw() {
    for_each_seed(|seed| {
        let (stats, receiver) = simulate(seed, true);
        let [seen, kept, giants] =
            [receiver.seen, receiver.kept, receiver.giants].map(|numbers| numbers.len() as u64);
        assert_eq!(stats.delivered(), kept);
        assert_eq!(stats.lost_by(LossReason::TooLarge), giants);
        assert_eq!(stats.lost_by(LossReason::Rejected), seen - kept - giants);
        assert_eq!(stats.lost_by(LossReason::QueueFull), SPANS - seen);
    });
}

#[test]
fn a_shutdown_amid_the_faults_claims_no_span_that_the_receiver_lacks() {
    for_each_seed(|seed| {
        let (stats, receiver) = simulate(seed, false);
        let kept = receiver.kept.len() as u64;
        // A span whose answer never came is counted as undelivered, though it may have been kept.
        let unknown = stats.lost_by(LossReason::Undelivered);
        assert!((stats.delivered()..=stats.delivered() + unknown).contains(&kept));
    });
}
