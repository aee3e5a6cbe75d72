//! W3C trace context and baggage, in and out.

use http::{HeaderMap, HeaderValue};
use tenzr::{Builder, ErrorKind, Sampler, SpanExt};
use tracing::{Span, info_span};

use crate::support::{attributes, traced, traced_with};
use crate::{TRACEPARENT, hex};

fn headers(lines: &[(&'static str, &str)]) -> HeaderMap {
    let line = |(name, value): &(&str, &str)| {
        (name.parse().unwrap(), HeaderValue::from_str(value).unwrap())
    };
    lines.iter().map(line).collect()
}

#[tracing::instrument(skip(header))]
fn handler(header: &str, id: i64, shape: [u8; 1]) {
    Span::current().set_traceparent(header).unwrap();
    drop(info_span!("child"));
}

#[test]
fn an_instrumented_handler_takes_a_remote_parent() {
    let spans = traced(|| handler(TRACEPARENT, 1, [0]));
    assert_eq!(spans.tree(), "handler(child)");
    assert_eq!(
        format!(
            "00-{}-{}-01",
            hex(&spans[0].trace_id),
            hex(&spans[0].parent_span_id)
        ),
        TRACEPARENT
    );
    assert_eq!((spans[0].flags, spans[1].flags), (0x301, 0x101));
}

#[test]
fn a_remote_decision_overturns_the_local_one_either_way() {
    assert_eq!(
        traced(|| handler(&TRACEPARENT.replace("-01", "-00"), 1, [0])).len(),
        0
    );

    let never = |builder: Builder| builder.sampler(Sampler::always_off().parent_based());
    let spans = traced_with(never, || handler(TRACEPARENT, 7, [0]));
    assert_eq!(spans.tree(), "handler(child)");
    assert!(spans[0].end_time_unix_nano >= spans[1].end_time_unix_nano);
    // `shape` would have had to be formatted before the decision was known.
    assert_eq!(
        (spans[0].get("id").int(), spans[0].dropped_attributes_count),
        (7, 1)
    );

    let deaf = |builder: Builder| builder.sampler(Sampler::always_off());
    assert_eq!(traced_with(deaf, || handler(TRACEPARENT, 1, [0])).len(), 0);
}

#[test]
fn once_the_ids_are_seen_a_remote_parent_is_an_error() {
    let readers: [fn(&Span); 5] = [
        |span| drop(span.traceparent()),
        |span| assert!(span.trace_id().is_some()),
        |span| {
            assert_eq!(
                tenzr::current_ids().map(|ids| ids.1).is_some(),
                span.id().is_some()
            )
        },
        |_| drop(info_span!("child")),
        |span| {
            assert!(
                info_span!(parent: None, "other")
                    .follows_from(span)
                    .id()
                    .is_some()
            )
        },
    ];
    for read in readers {
        let spans = traced(|| {
            let span = info_span!("s").entered();
            read(&span);
            assert_eq!(
                span.set_traceparent(TRACEPARENT).unwrap_err().kind(),
                ErrorKind::InvalidState
            );
        });
        assert!(
            spans
                .iter()
                .all(|span| !TRACEPARENT.contains(&hex(&span.trace_id)))
        );
    }
}

#[test]
fn traceparent_is_read_by_the_specification() {
    let (trace, parent) = (&TRACEPARENT[3..35], &TRACEPARENT[36..52]);
    traced(|| {
        for (good, flags) in [
            (format!(" \t{TRACEPARENT} "), "01"),
            (format!("00-{trace}-{parent}-ff"), "03"),
            (format!("cc-{trace}-{parent}-01-what-the-future-adds"), "01"),
        ] {
            let span = info_span!("s");
            span.set_traceparent(&good).unwrap();
            assert_eq!(
                span.traceparent().unwrap(),
                format!("00-{trace}-{}-{flags}", span.span_id().unwrap())
            );
        }
        for bad in [
            String::new(),
            TRACEPARENT.to_uppercase(),
            format!("{TRACEPARENT}-more"),
            format!("ff-{trace}-{parent}-01"),
            format!("cc-{trace}-{parent}-01.x"),
            format!("00-{:032}-{parent}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
            format!("00-{trace}-{parent}-+1"),
            format!("00-{trace}0-{parent}-01"),
            format!("00-{trace}-{parent}"),
            "é".repeat(500),
        ] {
            let span = info_span!("s");
            assert_eq!(
                span.set_traceparent(&bad).unwrap_err().kind(),
                ErrorKind::InvalidInput,
                "{bad}"
            );
            assert_ne!(span.trace_id().unwrap().to_string(), trace);
        }
    });
}

#[test]
fn state_and_baggage_pass_through_to_a_childs_request() {
    let incoming = headers(&[
        ("traceparent", TRACEPARENT),
        ("tracestate", "rojo=00f0 , ,congo=t61"),
        ("tracestate", "a@b=c,rojo=older"),
        ("baggage", "user = Am%C3%A9lie;ttl=5, plan=pro"),
    ]);
    let spans = traced(|| {
        let server = info_span!("server").entered();
        server.extract_headers(&incoming).unwrap();
        let client = info_span!("client");
        client.set_baggage_item("note", "a,b\r\n%").unwrap();
        let mut outgoing = HeaderMap::new();
        client.inject_headers(&mut outgoing);
        assert_eq!(outgoing["traceparent"], client.traceparent().unwrap());
        assert_eq!(outgoing["tracestate"], "rojo=00f0,congo=t61,a@b=c");
        assert_eq!(
            outgoing["baggage"],
            "user=Am%C3%A9lie;ttl=5,plan=pro,note=a%2Cb%0D%0A%25"
        );
        assert_eq!(client.baggage_item("user").unwrap(), "Amélie");
        assert_eq!(server.baggage_item("note"), None);
    });
    assert!(
        spans
            .iter()
            .all(|span| span.trace_state == "rojo=00f0,congo=t61,a@b=c")
    );
}

#[test]
fn a_span_that_moves_to_another_trace_keeps_its_baggage_and_not_its_tracestate() {
    traced(|| {
        let connection = info_span!("connection").entered();
        connection.set_tracestate("old=1").unwrap();
        connection.set_baggage("plan=pro").unwrap();
        let request = info_span!("request");
        request.set_traceparent(TRACEPARENT).unwrap();
        assert_eq!(
            (request.tracestate(), request.baggage()),
            (None, Some("plan=pro".into()))
        );
    });
}

#[test]
fn baggage_is_held_to_its_size_and_an_endless_header_is_cut_short() {
    traced(|| {
        let span = info_span!("s");
        let full = format!("a={},b=%20", "x".repeat(8184));
        span.set_baggage(&format!("{full},b=%2C,b=%20")).unwrap();
        assert!(span.set_baggage("b=%20x").is_err() && span.set_baggage_item("c", "").is_err());
        assert_eq!((span.baggage().unwrap(), full.len()), (full, 8192));
        let error = span.set_baggage(&"b=1,".repeat(100_000)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_bad_header_does_not_spoil_the_good_ones() {
    traced(|| {
        let extract = |lines: &[(&'static str, &str)]| {
            let span = info_span!("s");
            assert_eq!(
                span.extract_headers(&headers(lines)).unwrap_err().kind(),
                ErrorKind::InvalidInput
            );
            let joined = TRACEPARENT.contains(&span.trace_id().unwrap().to_string());
            (joined, span.tracestate(), span.baggage())
        };
        let good = ("traceparent", TRACEPARENT);
        assert_eq!(
            extract(&[good, ("tracestate", "a=1,BAD=2")]),
            (true, None, None)
        );
        assert_eq!(extract(&[good, good]), (false, None, None));
        let lines = [
            ("traceparent", "junk"),
            ("tracestate", "a=1"),
            ("baggage", "a=1,junk,b=2"),
        ];
        assert_eq!(extract(&lines), (false, None, Some("a=1,b=2".into())));
        let many = Vec::from_iter((0..100).map(|n| format!("k{n}=v"))).join(",");
        let (_, state, baggage) = extract(&[good, ("tracestate", &many), ("baggage", &many)]);
        assert_eq!((state, baggage.unwrap().split(',').count()), (None, 64));
    });
}

#[test]
fn the_propagators_variable_chooses_the_headers() {
    for (list, expected) in [
        ("TraceContext", &["traceparent"][..]),
        (" baggage ", &["baggage"]),
        ("none", &[]),
    ] {
        traced_with(
            |builder| builder.variable("OTEL_PROPAGATORS", list),
            || {
                let (span, mut outgoing) = (info_span!("s"), HeaderMap::new());
                span.extract_headers(&headers(&[
                    ("traceparent", TRACEPARENT),
                    ("baggage", "a=1"),
                ]))
                .unwrap();
                span.inject_headers(&mut outgoing);
                assert_eq!(Vec::from_iter(outgoing.keys()), expected);
            },
        );
    }
}

#[test]
fn a_disabled_sdk_records_nothing_and_passes_the_context_on_unchanged() {
    let spans = traced_with(
        |builder| builder.variable("OTEL_SDK_DISABLED", "TRUE"),
        || {
            let server = info_span!("server").entered();
            server.set_traceparent(TRACEPARENT).unwrap();
            assert_eq!(info_span!("client").traceparent().unwrap(), TRACEPARENT);
        },
    );
    assert_eq!(spans.len(), 0);
}

#[test]
fn links_lead_to_local_and_remote_spans() {
    let spans = traced(|| {
        let (cause, batch) = (info_span!("cause"), info_span!("batch"));
        batch.follows_from(&cause);
        batch
            .add_link(TRACEPARENT, &[("position", 4.into())])
            .unwrap();
    });
    let links = &spans.one("batch").links;
    assert_eq!(links[0].span_id, spans.one("cause").span_id);
    assert!(TRACEPARENT.contains(&hex(&links[1].span_id)));
    assert_eq!(attributes(&links[1].attributes)["position"], 4);
}

#[test]
fn a_new_trace_says_that_its_id_is_random() {
    let spans = traced(|| {
        let span = info_span!("root");
        assert!(span.traceparent().unwrap().ends_with("-03"));
        assert_eq!(span.tracestate(), None);
    });
    assert_eq!(spans[0].flags & 0xff, 3);
}

#[test]
fn a_sampled_share_states_its_threshold_and_satisfies_both_rules() {
    use opentelemetry_sdk::trace::{Sampler as SdkSampler, SamplingDecision, ShouldSample};
    const TRACES: usize = 10_000;
    let sdk_keeps = |ratio, id: [u8; 16]| {
        let (id, kind) = (
            opentelemetry::TraceId::from_bytes(id),
            opentelemetry::trace::SpanKind::Internal,
        );
        let result =
            SdkSampler::TraceIdRatioBased(ratio).should_sample(None, id, "", &kind, &[], &[]);
        result.decision == SamplingDecision::RecordAndSample
    };
    // The first three thresholds are from the specification's table.
    for (ratio, threshold) in [
        (0.5, "8"),
        (0.1, "e666"),
        (0.01, "fd70a"),
        (1.0 / 512.0, "ff8"),
    ] {
        let spans = crate::support::traced_with(
            |builder| builder.sampler(tenzr::Sampler::ratio(ratio)),
            || {
                for _ in 0..TRACES {
                    let root = info_span!("root").entered();
                    let child = info_span!("child");
                    let is_kept = child.traceparent().unwrap().ends_with("-03");
                    assert_eq!(
                        is_kept,
                        sdk_keeps(ratio, root.trace_id().unwrap().to_bytes())
                    );
                    assert_eq!(is_kept, child.tracestate().is_some());
                }
            },
        );
        let (kept, expected) = (spans.len() as f64 / 2.0, ratio * TRACES as f64);
        assert!(
            (kept - expected).abs() < 6.0 * expected.sqrt(),
            "{kept} at {ratio}"
        );
        for span in spans.iter() {
            let (state, id) = (&span.trace_state, hex(&span.trace_id));
            let (stated, randomness) = state.split_once(";rv:").unwrap_or((state, &id[18..]));
            assert_eq!(stated, format!("ot=th:{threshold}"));
            assert!(randomness >= threshold, "{state} in {id}");
        }
    }
}
