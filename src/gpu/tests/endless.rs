//! Outliers, and traces that never end.

use tracing::info_span;

use super::export::{Outcome, run_with};
use super::*;
use crate::gpu::ScopeKind;
use crate::record::ValueRef;

fn frame(pass_ns: u64) -> Vec<Scope> {
    let _frame = info_span!("frame").entered();
    let scene = here("scene", lasting(50 * MS)).unwrap();
    vec![scene, inside(0, "pass", lasting(pass_ns))]
}

/// The durations of the exported outliers.
fn outliers(outcome: &Outcome) -> Vec<u64> {
    let exported = outcome.captured.spans().filter(|span| span.head.export);
    let marked = exported.filter(|span| {
        let is_marked = span.attributes.get("gpu.is_outlier") == Some(ValueRef::Bool(true));
        assert_eq!(span.head.is_outlier(), is_marked);
        is_marked
    });
    marked.map(|span| span.head.duration_ns()).collect()
}

#[test]
fn a_kernel_that_takes_ten_times_as_long_is_an_outlier_and_a_wait_is_not() {
    let outcome = run_with(
        |config| config,
        |export| {
            for duration_ns in [MS; 20].into_iter().chain([10 * MS, MS]) {
                let mut wait = root("k", lasting(duration_ns));
                wait.work.kind = ScopeKind::Sync;
                export(vec![root("k", lasting(duration_ns)), wait]);
            }
        },
    );
    assert_eq!(outliers(&outcome), [10 * MS]);
}

#[test]
fn a_loop_at_its_cap_is_named_once_and_its_outliers_are_still_exported() {
    let outcome = run_with(
        |config| config.max_spans_per_trace(20),
        |export| {
            for _ in 0..2 {
                let _endless = info_span!("main_loop").entered();
                (1..=1_000).for_each(|n| export(frame(if n % 100 == 0 { 10 * MS } else { MS })));
            }
        },
    );
    assert_eq!(outliers(&outcome), [10 * MS; 20]);
    assert!(outcome.stats.exported <= 2 * 20 + 2 * 20);
    let [message] = &outcome.messages[..] else {
        panic!("{:?}", outcome.messages);
    };
    for part in ["\"main_loop\"", "TENZR_TRACE_ROOTS", "TENZR_SPAN_PER_ENTRY"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_request_that_passes_its_cap_in_a_few_submissions_is_held_to_it_in_silence() {
    let outcome = run_with(
        |config| config.max_spans_per_trace(4),
        |export| {
            let _request = info_span!("request").entered();
            (1..=30).for_each(|n| export(frame(if n > 20 { n * n * MS } else { MS })));
        },
    );
    assert_eq!((outcome.stats.exported, outcome.messages.len()), (4, 0));
}

#[test]
fn a_loop_under_another_tracers_span_is_named_by_its_trace() {
    let outcome = run_with(
        |config| config.max_spans_per_trace(4),
        |export| (0..100).for_each(|_| export(vec![root("k", lasting(MS))])),
    );
    let expected = format!("the trace {} has reached the cap", request(1).trace_id);
    assert!(outcome.messages[0].starts_with(&expected));
}

#[test]
fn an_outlier_keeps_its_trace_if_a_limit_hides_it_and_not_if_only_a_capture_asks_for_it() {
    for (threshold_us, marked) in [(100, 1), (1_000_000, 0)] {
        let outcome = run_with(
            |config| config.threshold_us(threshold_us).max_spans_per_second(0),
            |export| (0..=20).for_each(|n| export(frame(if n == 20 { 10 * MS } else { MS }))),
        );
        let outliers = outcome
            .captured
            .spans()
            .filter(|span| span.head.is_outlier());
        assert_eq!((outliers.count(), outcome.stats.exported), (marked, 0));
    }
}
