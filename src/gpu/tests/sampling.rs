//! The threshold, the budget, the statistics and the accounting.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::gpu::GpuTracerConfig;
use crate::gpu::budget::Omitted;
use crate::gpu::scope::{Fault, TimedBy};
use crate::gpu::selection::Selector;

fn selector(configure: impl FnOnce(GpuTracerConfig) -> GpuTracerConfig) -> Selector {
    Selector::new(
        configure(GpuTracerConfig::from_variables(|_| None))
            .check()
            .unwrap(),
    )
}

fn exported<'a>(selector: &mut Selector, scopes: &'a [Scope], now_ns: u64) -> Vec<&'a str> {
    selector.judge(scopes, now_ns);
    let judged = scopes.iter().zip(&selector.verdicts);
    judged
        .filter(|(_, it)| it.export)
        .map(|(scope, _)| scope.label.as_str())
        .collect()
}

fn step(label: &str, duration_ns: u64) -> [Scope; 2] {
    [
        root("step", lasting(50 * MS)),
        inside(0, label, lasting(duration_ns)),
    ]
}

#[test]
fn the_threshold_is_inclusive_and_what_it_omits_is_summed_once() {
    let scopes = [
        root("frame", lasting(MS)),
        inside(0, "exactly", lasting(100 * US)),
        inside(0, "group", lasting(100 * US - 1)),
        inside(2, "tiny", lasting(40 * US)),
    ];
    let mut selector = selector(|it| it);
    assert_eq!(exported(&mut selector, &scopes, NOW), ["frame", "exactly"]);
    assert_eq!(
        selector.verdicts[0].omitted,
        Omitted {
            count: 2,
            duration_ns: 100 * US - 1
        }
    );
}

#[test]
fn omitted_scopes_that_overlap_count_the_time_that_they_cover() {
    let from = |start_us, end_us| Timing::host(NOW + start_us * US, NOW + end_us * US);
    let scopes = [
        root("frame", from(0, 200)),
        inside(0, "shadow", from(0, 90)),
        inside(0, "post", from(150, 200)),
        inside(0, "opaque", from(10, 100)),
        inside(0, "sky", from(20, 60)),
    ];
    let mut selector = selector(|config| config.max_spans_per_trace(1));
    assert_eq!(exported(&mut selector, &scopes, NOW), ["frame"]);
    assert_eq!(selector.verdicts[0].omitted.duration_ns, 150 * US);

    for (start_us, end_us) in [(300, 600), (900, 1_100), (400, 700)] {
        selector.judge(&[root("frame", from(start_us, end_us))], NOW);
    }
    let omitted = selector.budget.next_summary(true).unwrap().omitted;
    assert_eq!((omitted.count, omitted.duration_ns), (3, 600 * US));
}

/// A scope in the first one, opened while another `tracing` span was current.
fn under_span(trace: u64, label: &str, duration_ns: u64) -> Scope {
    Scope {
        context: Some(SpanContext {
            span_id: SpanId(99),
            ..request(trace)
        }),
        ..inside(0, label, lasting(duration_ns))
    }
}

#[test]
fn a_scope_omitted_under_another_span_of_the_trace_is_summed_once_on_the_scope_around_it() {
    let scopes = [
        root("infer", lasting(MS)),
        under_span(1, "in an instrumented function", 40 * US),
        under_span(2, "for another request", 30 * US),
    ];
    let mut selector = selector(|it| it.max_spans_per_trace(1));
    assert_eq!(exported(&mut selector, &scopes, NOW), ["infer"]);
    let omitted = selector.verdicts[0].omitted;
    assert_eq!((omitted.count, omitted.duration_ns), (1, 40 * US));

    assert_eq!(exported(&mut selector, &scopes, NOW), [""; 0]);
    let omitted = selector.budget.next_summary(true).unwrap().omitted;
    assert_eq!((omitted.count, omitted.duration_ns), (2, MS));
}

#[test]
fn a_trace_that_never_ends_gets_ever_fewer_summaries() {
    let mut selector = selector(|it| it.max_spans_per_trace(1));
    let mut summaries = Vec::new();
    for second in 0..100_000 {
        let now_ns = NOW + second * SECOND;
        selector.judge(&[root("k", lasting(MS))], now_ns);
        selector.budget.advance(now_ns + 900 * MS);
        summaries.extend(selector.budget.next_summary(false));
    }
    summaries.extend(selector.budget.next_summary(true));
    assert!(summaries.len() < 400, "{}", summaries.len());
    let omitted: u64 = summaries.iter().map(|it| it.omitted.count).sum();
    assert_eq!(omitted, 99_999);
}

#[test]
fn an_untimed_scope_takes_the_extent_of_its_children() {
    let scopes = [
        root("frame", Timing::Untimed),
        inside(0, "late", Timing::host(NOW + 5 * MS, NOW + 9 * MS)),
        inside(0, "early", Timing::host(NOW + MS, NOW + 2 * MS)),
        inside(0, "empty", Timing::Untimed),
    ];
    let mut selector = selector(|it| it);
    assert_eq!(
        exported(&mut selector, &scopes, NOW),
        ["frame", "late", "early"]
    );
    let frame = selector.verdicts[0].interval.unwrap();
    assert_eq!(
        (frame.start_ns, frame.end_ns, frame.source),
        (NOW + MS, NOW + 9 * MS, TimedBy::Children)
    );
    assert_eq!((selector.counts.measured, selector.counts.untimed), (3, 1));
}

#[test]
fn a_flood_stays_in_budget_and_still_shows_the_rare_kernel_and_the_outlier() {
    let mut selector = selector(|it| it.max_spans_per_second(50));
    let mut rng = fastrand::Rng::with_seed(3);
    let mut times = Vec::new();
    for index in 0..5_000 {
        let now_ns = NOW + index * MS;
        let scopes = match index {
            3_000 => step("rare", 200 * US),
            4_000 => step("common", 30 * MS),
            // One in twenty is two to four times as slow as usual.
            _ if rng.u8(..20) == 0 => step("common", rng.u64(2 * MS..4 * MS)),
            _ => step("common", MS),
        };
        let spans = exported(&mut selector, &scopes, now_ns);
        if matches!(index, 3_000 | 4_000) {
            assert_eq!(spans, ["step", &scopes[1].label], "with its ancestor");
        }
        if index == 4_000 {
            assert!((selector.verdicts[1].comparison.slowdown.unwrap() - 30.0).abs() < 0.3);
        }
        times.extend(spans.iter().map(|_| now_ns));
    }
    assert!(times.len() > 250, "the budget is used: {}", times.len());
    for (first, from) in times.iter().enumerate() {
        for (more, to) in times[first..].iter().enumerate() {
            assert!((more as u64 + 1) * SECOND <= 50 * (SECOND + to - from));
        }
    }
    assert_eq!(
        selector
            .table
            .snapshot()
            .iter()
            .map(|it| it.count)
            .sum::<u64>(),
        10_000
    );
}

#[test]
fn a_new_label_on_every_request_does_not_crowd_out_the_rare_kernel() {
    let mut selector = selector(|it| it.max_spans_per_second(50));
    let mut last = String::new();
    for index in 0..=2_000 {
        let mut scopes = step(if index == 2_000 { "rare" } else { "common" }, MS);
        scopes[0].label = format!("request {index}");
        last = exported(&mut selector, &scopes, NOW + index * MS).join(" > ");
    }
    assert_eq!(last, "request 2000 > rare");
}

#[test]
fn a_rare_kernel_at_the_end_of_one_huge_batch_is_exported() {
    let mut scopes = vec![root("flood", lasting(SECOND))];
    scopes.extend((0..5_000).map(|_| inside(0, "common", lasting(MS))));
    scopes.push(inside(0, "rare", lasting(150 * US)));
    let mut selector = selector(|it| it.max_spans_per_second(50));
    let spans = exported(&mut selector, &scopes, NOW);
    assert!(spans.len() <= 50 && spans.contains(&"rare"), "{spans:?}");
    assert_eq!(
        selector.verdicts[0].omitted.count as usize,
        scopes.len() - spans.len()
    );
}

#[test]
fn a_kernel_becomes_rare_again_once_it_has_stopped_running() {
    let mut selector = selector(|it| it.max_spans_per_second(50));
    for (label, now_ns) in [("seasonal", NOW), ("common", NOW + 300 * SECOND)] {
        for _ in 0..1_000 {
            selector.judge(&[root(label, lasting(MS))], now_ns);
        }
    }
    let scopes = [root("common", lasting(MS)), root("seasonal", lasting(MS))];
    assert_eq!(
        exported(&mut selector, &scopes, NOW + 300 * SECOND),
        ["seasonal"]
    );
}

#[test]
fn a_hundred_thousand_kernels_in_one_trace_stay_under_its_cap_with_true_totals() {
    let mut selector = selector(|it| it.max_spans_per_second(1_000_000).max_spans_per_trace(500));
    let (mut spans, mut summaries) = (0, Vec::new());
    for index in 0..100_000 {
        let now_ns = NOW + index * 250 * US;
        let kernel = root("k", Timing::host(now_ns - 200 * US, now_ns));
        spans += exported(&mut selector, &[kernel], now_ns).len() as u64;
        summaries.extend(selector.budget.next_summary(false));
    }
    assert!(
        !summaries.is_empty(),
        "a busy trace is summed up from time to time"
    );
    selector.budget.advance(NOW + 26 * SECOND);
    let last = selector.budget.next_summary(false);
    summaries.push(last.expect("the trace is quiet"));
    let omitted = Omitted {
        count: summaries.iter().map(|one| one.omitted.count).sum(),
        duration_ns: summaries.iter().map(|one| one.omitted.duration_ns).sum(),
    };

    assert!((400..=500).contains(&spans), "{spans}");
    assert_eq!(spans + omitted.count, 100_000);
    assert_eq!(omitted.duration_ns, omitted.count * 200 * US);
    let other = [Scope {
        context: Some(request(2)),
        ..root("k", lasting(MS))
    }];
    assert_eq!(exported(&mut selector, &other, NOW + 26 * SECOND), ["k"]);
}

#[test]
fn trace_all_lifts_the_threshold_the_budget_and_the_cap() {
    let mut selector = selector(|it| {
        it.trace_all(true)
            .max_spans_per_second(1)
            .max_spans_per_trace(1)
    });
    let scopes: Vec<_> = (0..100).map(|_| root("k", lasting(1))).collect();
    assert_eq!(exported(&mut selector, &scopes, NOW).len(), 100);
}

#[test]
fn statistics_are_exact_and_their_quantiles_within_one_percent() {
    let mut rng = fastrand::Rng::with_seed(11);
    for scale_ns in [50.0, 3e4, 7e6, 2e9] {
        let draw = |_| (scale_ns * (1.0 + 20.0 * rng.f64().powi(4))) as u64;
        let mut durations: Vec<u64> = (0..5_000).map(draw).collect();
        let scopes: Vec<_> = durations.iter().map(|&ns| root("k", lasting(ns))).collect();
        let mut selector = selector(|it| it.max_spans_per_second(0));
        selector.judge(&scopes, NOW);
        durations.sort_unstable();

        let kernel = &selector.table.snapshot()[0];
        assert_eq!(kernel.count, 5_000);
        assert_eq!(kernel.total, Duration::from_nanos(durations.iter().sum()));
        assert_eq!(kernel.max, Duration::from_nanos(durations[4_999]));
        for (found, true_ns) in [
            (kernel.p50, durations[2_499]),
            (kernel.p99, durations[4_949]),
        ] {
            assert!(
                (found.as_nanos() as f64 / true_ns as f64 - 1.0).abs() <= 0.01,
                "{kernel:?}"
            );
        }
    }
}

#[test]
fn endless_new_labels_share_one_entry_and_keep_the_count() {
    let mut selector = selector(|it| it);
    for index in 0..20_000 {
        let scope = Scope {
            context: Some(request(index + 1)),
            ..root(&format!("k{index}"), lasting(MS))
        };
        selector.judge(&[scope], NOW + index * 2 * MS);
    }
    let kernels = selector.table.snapshot();
    assert_eq!(kernels.len(), 1_001);
    assert_eq!(
        (kernels[0].label.as_str(), kernels[0].count),
        ("(other)", 19_000)
    );
}

fn any_batch() -> impl Strategy<Value = Vec<Scope>> {
    let timing = prop_oneof![
        6 => (0..MS).prop_map(lasting),
        1 => Just(Timing::Untimed),
        1 => Just(Timing::Lost),
        1 => Just(Timing::Invalid(Fault::Reversed)),
    ];
    let scope = (any::<prop::sample::Index>(), 0..8u64, 0..5u8, timing);
    prop::collection::vec(scope, 0..40).prop_map(|rows| {
        let build =
            |(at, (outer, role, label, timing)): (usize, (prop::sample::Index, u64, u8, _))| {
                Scope {
                    enclosing: (at > 0 && role > 0).then(|| outer.index(at)),
                    context: (at == 0 || role < 2).then(|| request(role + 1)),
                    ..root(&label.to_string(), timing)
                }
            };
        rows.into_iter().enumerate().map(build).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_scope_of_any_tree_is_exported_omitted_invalid_or_lost(
        batches in prop::collection::vec(any_batch(), 1..5),
        threshold_us in 0..800u64,
        budget in 0..60u32,
        cap in 0..60u32,
    ) {
        let mut selector = selector(|it| {
            it.threshold_us(threshold_us).max_spans_per_second(budget).max_spans_per_trace(cap)
        });
        let mut spans = 0;
        for scopes in &batches {
            spans += exported(&mut selector, scopes, NOW).len() as u64;
            let verdicts = &selector.verdicts;
            let mut carried = 0;
            for verdict in verdicts.iter().filter(|it| it.export) {
                prop_assert!(verdict.parent.is_none_or(|at| verdicts[at].export));
                carried += verdict.omitted.count as usize;
            }
            let under_a_span = |mut at: usize| loop {
                match verdicts[at].carrier {
                    Some(parent) if !verdicts[parent].export => at = parent,
                    parent => break parent.is_some(),
                }
            };
            let omitted = (0..scopes.len()).filter(|&at| verdicts[at].interval.is_some() && !verdicts[at].export);
            prop_assert_eq!(carried, omitted.filter(|&at| under_a_span(at)).count());
        }
        let counts = &selector.counts;
        let all = batches.iter().map(Vec::len).sum::<usize>() as u64;
        let valid: u64 = selector.table.snapshot().iter().map(|it| it.count).sum();
        prop_assert_eq!(counts.measured, counts.exported + counts.omitted + counts.invalid + counts.lost);
        prop_assert_eq!(counts.measured + counts.untimed, all);
        prop_assert_eq!((counts.exported, counts.exported + counts.omitted), (spans, valid));
        prop_assert!(spans <= budget.into());
    }
}
