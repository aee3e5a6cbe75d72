//! Which of the proxy's requests each kernel goes under.

use crate::harness::Outcome;
use crate::obedient::obedient;
use crate::server::{OK, Server};
use crate::support::Span;

fn is_in(span: &Span, trace: u8) -> bool {
    span.trace_id == u128::from(trace).to_be_bytes()
}

/// Each `gpu_summary` and `gpu_batch:` span of a trace in order, with its parent and its kernels, as in
/// `decode: 3 norm` or `POST shares with 1: 5 add`.
fn work_of(outcome: &Outcome, trace: u8) -> Vec<String> {
    let shares = outcome
        .spans
        .0
        .iter()
        .filter(|it| it.name.starts_with("gpu_batch: "));
    let mut sums = Vec::from_iter(
        outcome
            .summaries
            .iter()
            .chain(shares)
            .filter(|it| is_in(it, trace)),
    );
    sums.sort_by_key(|span| span.start_time_unix_nano);
    let describe = |sum: &Span| {
        let mut text = outcome.spans.parent_of(sum).unwrap().name.clone();
        if sum.name != "gpu_summary" {
            text += &format!(" shares with {}", sum.get("gpu.batch.size").int() - 1);
        }
        let mut kernels = sum.listed_kernels();
        kernels.sort();
        let kernels = kernels
            .iter()
            .map(|(name, count, _)| format!("{count} {name}"));
        format!("{text}: {}", Vec::from_iter(kernels).join(", "))
    };
    sums.into_iter().map(describe).collect()
}

#[test]
fn work_goes_under_the_request_in_flight_and_a_stream_is_split_at_its_first_byte() {
    let mut server = Server::start(obedient());
    server.tell("run 9 warm_up");
    let mut streamed = server.call("POST /chat", 1, true);
    server.tell("run 4 prompt");
    streamed.answer(crate::server::STREAM_HEAD);
    server.tell("run 1 prompt");
    streamed.answer("1\r\na\r\n");
    (0..3).for_each(|_| server.tell("run 2 token"));
    streamed.end_stream();
    server.tell("run 9 idle");
    let mut whole = server.call("POST /embed", 2, true);
    server.tell("run 7 embed");
    whole.answer(OK);

    let outcome = server.finish();
    assert_eq!(
        work_of(&outcome, 1),
        ["prefill: 5 prompt", "decode: 6 token"]
    );
    assert_eq!(work_of(&outcome, 2), ["POST: 7 embed"]);
    assert!(
        outcome
            .spans
            .0
            .iter()
            .all(|span| is_in(span, 1) || is_in(span, 2))
    );
    let (prefill, decode) = (outcome.spans.one("prefill"), outcome.spans.one("decode"));
    let request = outcome.spans.parent_of(prefill).unwrap();
    assert_eq!(request.parent_span_id, 1_u64.to_be_bytes());
    assert_eq!(prefill.start_time_unix_nano, request.start_time_unix_nano);
    assert_eq!(prefill.end_time_unix_nano, decode.start_time_unix_nano);
    assert_eq!(decode.end_time_unix_nano, request.end_time_unix_nano);
    assert!(
        outcome.result.contains("traced 18 kernels"),
        "{}",
        outcome.result
    );
    assert!(outcome.result.contains("2 requests"), "{}", outcome.result);
    assert_eq!(outcome.stderr, "");
}

#[test]
fn requests_in_flight_together_share_their_work_as_a_batch() {
    let mut server = Server::start(obedient());
    let mut first = server.call("POST /chat", 1, true);
    server.tell("run 1 alone");
    first.first_byte();
    let mut second = server.call("POST /chat", 2, true);
    server.tell("run 2 both");
    server.tell("run 2 both");
    let mut unsampled = server.call("POST /chat", 3, false);
    server.tell("run 3 all");
    first.end_stream();
    unsampled.answer(OK);
    server.tell("run 5 last");
    second.answer(OK);

    let outcome = server.finish();
    let of_first = [
        "prefill: 1 alone",
        "decode shares with 1: 4 both",
        "decode shares with 2: 3 all",
    ];
    assert_eq!(work_of(&outcome, 1), of_first);
    let of_second = [
        "POST shares with 1: 4 both",
        "POST shares with 2: 3 all",
        "POST: 5 last",
    ];
    assert_eq!(work_of(&outcome, 2), of_second);
    assert!(!outcome.spans.0.iter().any(|span| is_in(span, 3)));
    // The batches' own summaries count the shared work once.
    assert_eq!(outcome.summed("gpu.kernel_count"), 13);
}

#[test]
fn probes_have_spans_but_neither_get_work_nor_share_it() {
    let mut server = Server::start(obedient());
    let paths = [
        "/health",
        "/healthz",
        "/readyz?verbose",
        "/metrics/",
        "/v2/health/ready",
    ];
    let mut probes = paths.map(|path| server.call(&format!("GET {path}"), 1, true));
    server.tell("run 1 nobodys");
    let mut request = server.call("POST /v1/live", 2, true);
    server.tell("run 2 own");
    request.answer(OK);
    probes.iter_mut().for_each(|probe| probe.answer(OK));
    let outcome = server.finish();
    assert_eq!(outcome.spans.named("GET").len(), paths.len());
    assert_eq!(work_of(&outcome, 1), [""; 0]);
    assert_eq!(work_of(&outcome, 2), ["POST: 2 own"]);
}

#[test]
fn the_sampler_decides_for_a_request_with_no_caller_and_a_caller_decides_for_its_own() {
    let run = obedient().env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio");
    let mut server = Server::start(run.env("OTEL_TRACES_SAMPLER_ARG", "0"));
    let mut call = server.open("POST / HTTP/1.1\r\n\r\n");
    server.tell("run 1 left_out");
    call.answer(OK);
    let mut call = server.call("POST /", 1, true);
    server.tell("run 2 kept");
    call.answer(OK);
    let outcome = server.finish();
    assert!(outcome.spans.0.iter().all(|span| is_in(span, 1)));
    assert_eq!(work_of(&outcome, 1), ["POST: 2 kept"]);
}

#[test]
fn work_that_was_recorded_before_its_request_came_still_gives_it_its_time() {
    let mut server = Server::start(obedient());
    server.tell("record 3 early");
    let mut call = server.call("POST /", 1, true);
    server.tell("submit");
    call.answer(OK);
    assert_eq!(work_of(&server.finish(), 1), ["POST: 1 (unsampled)"]);
}

#[test]
fn a_parent_that_the_program_gives_wins() {
    let mut server = Server::start(obedient());
    let mut call = server.call("POST /", 1, true);
    server.tell("own 3 kernel");
    call.answer(OK);
    let outcome = server.finish();
    assert_eq!(work_of(&outcome, 1), [""; 0]);
    assert!(outcome.summaries[0].is_child_of(outcome.spans.one("own")));
}

#[test]
fn keeping_only_slow_traces_keeps_a_failed_request_with_its_work() {
    let mut server = Server::start(obedient().env("TENZR_KEEP_SLOWER_THAN_MS", "600000"));
    for (trace, answer) in [
        (1, OK),
        (2, "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n"),
    ] {
        let mut call = server.call("POST /", trace, true);
        server.tell(&format!("run 2 kernel{trace}"));
        call.answer(answer);
    }
    let outcome = server.finish();
    assert_eq!(work_of(&outcome, 2), ["POST: 2 kernel2"]);
}

#[test]
fn with_no_destination_the_report_explains_the_requests() {
    let mut server = Server::start(obedient().env("OTEL_EXPORTER_OTLP_ENDPOINT", ""));
    let mut call = server.call("POST /", 0xab, true);
    server.tell("run 3 kernel");
    call.answer(OK);
    let report = server.finish().stderr;
    assert!(
        report.contains("POST") && report.contains("kernel"),
        "{report}"
    );
    assert!(!report.contains("tenzr:"), "{report}");
}
