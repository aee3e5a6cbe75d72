//! What tenzr holds is bounded, and is given back.

use std::sync::Barrier;

use tenzr::{LossReason, marker};
use tracing::{Span, info_span};
use tracing_subscriber::layer::Identity;
use tracing_subscriber::prelude::*;

use crate::allocator::{freeze_worker, held};
use crate::program::{PROTOCOLS, install_with, program, spans, variable};
use crate::support::{Collector, eventually};

const MIB: isize = 1 << 20;

/// A figure of `/proc/self/status`, in bytes.
fn status(name: &str) -> isize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    let kib = line.split_whitespace().nth(1).unwrap();
    kib.parse::<isize>().unwrap() << 10
}

#[test]
fn a_million_spans_that_were_open_leave_little_more_than_the_registry_keeps() {
    let program = program(|| {
        let open_and_close = || {
            let open = (0..1_000_000).map(|index| info_span!("open", index));
            drop(open.collect::<Vec<Span>>());
        };
        let start = held();
        let bare = tracing::Dispatch::new(tracing_subscriber::registry().with(Identity::new()));
        tracing::dispatcher::with_default(&bare, open_and_close);
        let (without, start) = (held() - start, held());

        let guard = install_with(|builder| builder.otlp(false));
        open_and_close();
        assert_eq!(guard.stats().made(), 1_000_000);
        eventually("the memory is back", || held() - start < without * 3 / 2);
        eprintln!("{} bytes, and {without} without tenzr", held() - start);
    });
    println!("{}", program.succeeds().stderr);
}

#[test]
fn a_full_queue_is_resident_at_little_more_than_its_limit() {
    let program = program(|| {
        let guard = install_with(|builder| builder);
        let fill = || {
            let lost = || guard.stats().lost_by(LossReason::QueueFull);
            let before = lost();
            while lost() == before {
                spans(10_000);
            }
        };
        spans(1);
        eventually("an export has failed", || {
            guard.stats().last_error().is_some()
        });
        let start = status("VmRSS");
        if variable("WORKER") == "behind" {
            // All of the queue then moves to the exporter's backlog, in another thread's heap.
            let _frozen = freeze_worker(0);
            (0..40).for_each(|_| spans(10_000));
        }
        (0..5).for_each(|_| fill());
        let peak = status("VmHWM") - start;
        eprintln!("{} MiB at the peak", peak / MIB);
        assert!((48 * MIB..80 * MIB).contains(&peak));
    });
    for protocol in PROTOCOLS {
        for worker in ["behind", "running"] {
            let collector = Collector::absent();
            let program = program.sending_to(&collector, protocol);
            println!(
                "{worker}: {}",
                program.with("WORKER", worker).succeeds().stderr
            );
        }
    }
}

#[test]
fn ranges_that_are_never_stopped_take_bounded_memory() {
    let program = program(|| {
        let guard = install_with(|builder| builder.otlp(false));
        let oldest = marker::range_start("oldest");
        let leak = |count| {
            (0..count).for_each(|_| _ = marker::range_start("leaked"));
            guard.flush().unwrap();
        };
        marker::range_push("pushed");
        leak(100_000);
        let bounded = held();
        leak(200_000);
        eventually("no more is held", || held() < bounded + 8 * MIB);
        assert!(guard.stats().made() > 225_000, "the oldest were exported");
        assert!(!marker::range_stop(oldest));
        assert!(marker::range_stop(marker::range_start("newest")));
        let made = guard.stats().made();
        marker::range_pop();
        assert_eq!(guard.stats().made(), made + 1, "a pushed range stays open");
    });
    let ended = program.succeeds();
    assert!(
        ended.stderr.contains("started and not stopped"),
        "{ended:?}"
    );
}

#[test]
fn threads_that_end_or_go_quiet_give_their_buffers_back() {
    let program = program(|| {
        let guard = install_with(|builder| builder.otlp(false));
        let churn =
            |count| (0..count).for_each(|_| std::thread::spawn(|| spans(1)).join().unwrap());
        churn(100);
        let start = held();
        churn(3000);
        guard.flush().unwrap();
        eventually("ended threads hold nothing", || held() < start + MIB);

        let barrier = Barrier::new(101);
        std::thread::scope(|scope| {
            for _ in 0..100 {
                scope.spawn(|| (spans(400), barrier.wait(), barrier.wait()));
            }
            barrier.wait();
            // Each thread keeps its slots, and the registry its own.
            let is_small = || held() < start + 4 * MIB;
            let given_back = std::panic::catch_unwind(|| eventually("lanes are freed", is_small));
            barrier.wait();
            given_back.unwrap();
        });
    });
    program.succeeds();
}
