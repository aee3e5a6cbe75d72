//! The threshold, each scope's share of the work, the statistics and the accounting.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::gpu::config::GpuTracerConfig;
use crate::gpu::scope::Fault;
use crate::gpu::selection::{Omitted, Selector};
use crate::record::Runs;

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
    let mut selector = selector(|config| config);
    assert_eq!(exported(&mut selector, &scopes, NOW), ["frame"]);
    assert_eq!(selector.verdicts[0].omitted.duration_ns, 150 * US);
}

fn with_dispatches(count: u32, mut scope: Scope) -> Scope {
    scope.work.dispatches.count = count;
    scope
}

#[test]
fn each_moment_of_a_pass_is_the_work_of_one_scope() {
    let scopes = [
        root("encoder", lasting(10 * MS)),
        with_dispatches(2, inside(0, "all timed inside", lasting(3 * MS))),
        with_dispatches(1, inside(1, "a", lasting(MS))),
        with_dispatches(1, inside(1, "b", lasting(MS))),
        with_dispatches(5, inside(0, "timed as a whole", lasting(2 * MS))),
        with_dispatches(3, inside(0, "partly timed", lasting(4 * MS))),
        with_dispatches(1, inside(5, "c", lasting(MS))),
        with_dispatches(1, inside(5, "covered by its pass", Timing::Lost)),
        with_dispatches(7, inside(0, "lost", Timing::Lost)),
    ];
    let mut selector = selector(|config| config);
    selector.judge(&scopes, NOW);
    let work = |count, ms| Some(Runs::timed_together(count, ms * MS));
    let found = selector.verdicts.iter().map(|verdict| verdict.own_work);
    assert_eq!(
        Vec::from_iter(found),
        [
            None,
            None,
            work(1, 1),
            work(1, 1),
            work(5, 2),
            work(2, 3),
            work(1, 1),
            None,
            None
        ]
    );
    let untimed = selector.verdicts.iter().map(|verdict| verdict.untimed);
    assert_eq!(Vec::from_iter(untimed), [0, 0, 0, 0, 0, 0, 0, 0, 7]);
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

/// Whether each scope of the latest submission would be given the reserve.
fn telling(selector: &Selector) -> Vec<bool> {
    let ranks = selector
        .verdicts
        .iter()
        .map(|verdict| selector.rank(verdict));
    ranks.map(|rank| rank.is_telling()).collect()
}

#[test]
fn a_new_label_around_every_request_is_less_rare_than_a_new_kernel() {
    let mut selector = selector(|config| config);
    let mut scopes = step("new", MS);
    scopes[0].label = "request 7".into();
    selector.judge(&scopes, NOW);
    let [outer, kernel] = [0, 1].map(|index| selector.rank(&selector.verdicts[index]));
    assert!(outer.recent_runs > 8 * kernel.recent_runs);
}

#[test]
fn a_huge_submission_offers_a_bounded_number_of_spans_and_its_rare_kernel() {
    let mut scopes = vec![
        root("flood", lasting(SECOND)),
        inside(0, "rare", lasting(150 * US)),
    ];
    scopes.extend((0..5_000).map(|_| inside(0, "common", lasting(MS))));
    let mut selector = selector(|it| it.max_spans_per_second(50));
    let spans = exported(&mut selector, &scopes, NOW);
    assert_eq!((spans.len(), &spans[..2]), (401, &["flood", "rare"][..]));
    assert_eq!(selector.verdicts[0].omitted.count, 5_002 - 401);
}

#[test]
fn a_kernel_becomes_rare_again_once_it_has_stopped_running() {
    let mut selector = selector(|config| config);
    for (label, now_ns) in [("seasonal", NOW), ("common", NOW + 300 * SECOND)] {
        for _ in 0..1_000 {
            selector.judge(&[root(label, lasting(MS))], now_ns);
        }
    }
    let scopes = [root("common", lasting(MS)), root("seasonal", lasting(MS))];
    selector.judge(&scopes, NOW + 300 * SECOND);
    assert_eq!(telling(&selector), [false, true]);
}

#[test]
fn labels_that_occur_once_do_not_push_out_a_kernels_history() {
    let mut selector = selector(|config| config);
    for _ in 0..20 {
        selector.judge(&[root("old", lasting(MS))], NOW);
    }
    for index in 0..20_000 {
        selector.judge(&[root(&format!("once {index}"), lasting(MS))], NOW + index);
    }
    assert!(selector.labels.known.len() <= 2_049);
    selector.judge(&[root("old", lasting(10 * MS))], NOW + MS);
    assert_eq!(selector.verdicts[0].excess_ns, 9 * MS);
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

        let kernel = &selector.labels.table.snapshot()[0];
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
    let kernels = selector.labels.table.snapshot();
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
                match verdicts[at].parent {
                    Some(parent) if !verdicts[parent].export => at = parent,
                    parent => break parent.is_some(),
                }
            };
            let omitted = (0..scopes.len()).filter(|&at| verdicts[at].interval.is_some() && !verdicts[at].export);
            prop_assert_eq!(carried, omitted.filter(|&at| under_a_span(at)).count());
        }
        let counts = &selector.counts;
        let all = batches.iter().map(Vec::len).sum::<usize>() as u64;
        let valid: u64 = selector.labels.table.snapshot().iter().map(|it| it.count).sum();
        prop_assert_eq!(counts.measured, counts.exported + counts.omitted + counts.invalid + counts.lost);
        prop_assert_eq!(counts.measured + counts.untimed, all);
        prop_assert_eq!((counts.exported, counts.exported + counts.omitted), (spans, valid));
    }
}
