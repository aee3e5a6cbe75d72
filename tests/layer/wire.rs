//! tenzr's own writers, on each protocol, held to opentelemetry-otlp.

#![cfg(feature = "otel-0_33")]

use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use proptest::prelude::*;
use tenzr::otel_0_33::BuilderExt;
use tenzr::{SpanExt, Status, Value};
use tracing::{info, info_span};

use crate::support::{Collector, PROTOCOLS, Spans, traced_with};
use crate::{TRACEPARENT, seeded};

/// Lengths on both sides of each size at which a length prefix grows.
fn text() -> impl Strategy<Value = String> {
    let len = prop_oneof![4 => 0..20usize, 3 => 100..140usize, 1 => 16_300..16_400usize];
    (any::<char>(), len).prop_map(|(c, len)| format!("{c}{}", "x".repeat(len)))
}

fn value() -> impl Strategy<Value = Value<'static>> {
    prop_oneof![
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        // serde_json reads these back exactly.
        any::<i32>().prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
        any::<bool>().prop_map(Value::from),
        text().prop_map(Value::from),
    ]
}

fn by_id(mut spans: Spans) -> Spans {
    spans.0.sort_by(|a, b| a.span_id.cmp(&b.span_id));
    // An absent status and an empty one mean the same.
    spans
        .0
        .iter_mut()
        .for_each(|span| _ = span.0.status.get_or_insert_default());
    spans
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn both_writers_give_the_same_spans(
        plans in prop::collection::vec(
            (text(), prop::collection::vec((text(), value()), 0..6), prop::option::of(text()), any::<bool>()),
            1..12,
        ),
        protocol in prop::sample::select(PROTOCOLS),
    ) {
        let reference = Collector::start();
        let exporter = SpanExporter::builder().with_http().with_protocol(opentelemetry_otlp::Protocol::HttpBinary);
        let exporter = exporter.with_endpoint(reference.url()).build().unwrap();
        let ours = traced_with(|builder| builder.otlp_protocol(protocol).span_exporter(exporter), || {
            for (name, attributes, failure, remote) in &plans {
                let span = info_span!("s", otel.name = name, otel.kind = "consumer").entered();
                if *remote {
                    span.set_traceparent(TRACEPARENT).unwrap();
                    span.set_tracestate("a=1,b=2").unwrap();
                    info_span!("child").follows_from(span.id());
                }
                for (key, value) in attributes {
                    span.set_attribute(key, value.clone());
                    span.add_link(TRACEPARENT, &[(key, value.clone())]).unwrap();
                    info!(key, "{name}");
                }
                span.set_status(failure.clone().map_or(Status::Ok, Status::Error));
            }
        });
        prop_assert!(ours.len() >= plans.len());
        prop_assert_eq!(by_id(ours).0, by_id(reference.spans()).0);
    }
}
