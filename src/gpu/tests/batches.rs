//! A batch's kernels on their way to its requests.

use opentelemetry_proto::tonic::trace::v1::Span;
use tracing::info_span;

use super::export::{Outcome, run_with};
use super::*;
use crate::gpu::GpuTracerConfig;

/// A forward pass whose kernels take these many microseconds, one after another.
fn forward(kernels_us: &[u64]) -> Vec<Scope> {
    let mut scopes = vec![here("forward", Timing::Untimed).unwrap()];
    let mut start_ns = crate::sys::clock::now_ns();
    for (index, duration_us) in kernels_us.iter().enumerate() {
        let timing = Timing::Placed(crate::gpu::scope::Interval {
            start_ns,
            end_ns: start_ns + duration_us * US,
            source: crate::gpu::scope::TimedBy::Device,
            below_resolution: false,
        });
        scopes.push(inside(0, &format!("k{index}"), timing));
        start_ns += duration_us * US;
    }
    scopes
}

/// Runs one batch for each list of kernels. The results come in after the batch has ended.
fn serve(
    configure: impl FnOnce(GpuTracerConfig) -> GpuTracerConfig,
    requests: usize,
    batches: &[&[u64]],
) -> Outcome {
    run_with(configure, |export| {
        for kernels_us in batches {
            let batch = info_span!("model", tenzr.batch = true);
            (0..requests)
                .for_each(|_| _ = batch.follows_from(info_span!("request").entered().id()));
            let scopes = batch.in_scope(|| forward(kernels_us));
            drop(batch);
            export(scopes);
        }
    })
}

fn shares(outcome: &Outcome) -> impl Iterator<Item = &Span> {
    (outcome.sent.iter()).filter(|span| span.name == "gpu_batch: model")
}

/// For each request, the labels beneath its share.
fn copies(outcome: &Outcome) -> Vec<String> {
    let beneath = |share: &Span| {
        let children = outcome
            .sent
            .iter()
            .filter(|span| span.parent_span_id == share.span_id);
        let labels = children.map(|span| span.name.trim_start_matches("gpu_kernel: "));
        Vec::from_iter(labels).join(" ")
    };
    shares(outcome).map(beneath).collect()
}

#[test]
fn a_share_covers_kernels_that_are_too_short_to_be_exported() {
    let outcome = serve(|config| config, 2, &[&[10, 20, 30]]);
    let durations =
        shares(&outcome).map(|span| span.end_time_unix_nano - span.start_time_unix_nano);
    assert_eq!(Vec::from_iter(durations), [60 * US; 2]);
    assert_eq!(copies(&outcome), [""; 2]);
}

#[test]
fn requests_get_the_longest_kernels_that_the_budget_has_room_for_and_statistics_count_each_once() {
    let kernels: &[u64] = &[200, 900, 300, 800];
    let outcome = serve(|config| config, 10, &[kernels]);
    assert_eq!(copies(&outcome), ["k1 k3 k2 k0"; 10]);
    assert_eq!((outcome.stats.measured, outcome.stats.exported), (5, 5));
    assert_eq!(outcome.stats.kernel("k1").unwrap().count, 1);

    let outcome = serve(|config| config.max_spans_per_second(58), 10, &[kernels]);
    assert_eq!(copies(&outcome), ["k1 k3"; 10]);
    let outcome = serve(|config| config, 1_000, &[kernels]);
    assert_eq!(copies(&outcome), [""; 1_000]);
}

#[test]
fn an_outlier_comes_first_and_marks_the_share() {
    let mut batches = vec![&[200, 9_000][..]; 10];
    batches.push(&[2_000, 9_000]);
    let outcome = serve(|config| config, 1, &batches);
    let in_order = copies(&outcome);
    assert_eq!(
        in_order.iter().filter(|labels| *labels == "k0 k1").count(),
        1
    );
    let spans = outcome
        .captured
        .spans()
        .filter(|span| span.head.is_outlier());
    let mut names = Vec::from_iter(spans.map(|span| span.name()));
    names.sort_unstable();
    assert_eq!(
        names,
        ["gpu_batch: model", "gpu_kernel: k0", "gpu_kernel: k0"]
    );
}

#[test]
fn results_that_come_after_a_flush_get_a_further_share() {
    let outcome = run_with(
        |config| config,
        |export| {
            let (request, batch) = (
                info_span!("request"),
                info_span!("model", tenzr.batch = true),
            );
            batch.follows_from(&request);
            let [early, late] = batch.in_scope(|| [forward(&[200]), forward(&[300, 400])]);
            drop(batch);
            export(early);
            Handle::current().unwrap().flush().unwrap();
            export(late);
        },
    );
    assert_eq!(copies(&outcome), ["k0", "k1 k0"]);
}
