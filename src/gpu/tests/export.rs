//! From ticks to the spans that a capture gets, as an exporter would encode them.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::trace::v1::{ScopeSpans, Span};
use prost::Message;
use tracing_subscriber::prelude::*;

use super::*;
use crate::export::otlp::{Encoder, Encoding};
use crate::gpu::config::GpuTracerConfig;
use crate::gpu::{DeviceInfo, Engine, GpuStats, ScopeKind, Storage};
use crate::pipeline::Sink;
use crate::record::{Batch, Class, Note};

struct Capture(Arc<Mutex<Batch>>);

impl Sink for Capture {
    fn write(&mut self, batch: &Batch) {
        self.0.lock().unwrap().append(&mut batch.clone());
    }
}

struct Outcome {
    captured: Batch,
    sent: Vec<Span>,
    messages: Vec<String>,
    stats: GpuStats,
}

/// Hands in the results of each submission, under a layer.
fn run(threshold_us: u64, submissions: impl IntoIterator<Item = Vec<Scope>>) -> Outcome {
    let (messages, captured) = (Arc::<Mutex<Vec<String>>>::default(), Arc::default());
    let heard = Arc::clone(&messages);
    let builder = crate::TenzrLayer::builder()
        .ignore_environment()
        .otlp(false);
    let (layer, guard) = builder
        .diagnostics(move |it| heard.lock().unwrap().push(it.into()))
        .build()
        .unwrap();
    let _layer = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    guard
        .handle()
        .attach(Box::new(Capture(Arc::clone(&captured))));

    let device = DeviceInfo {
        backend: "fake",
        api: None,
        name: "Fake GPU".into(),
        uuid: None,
        ordinal: 0,
    };
    let config = GpuTracerConfig::from_variables(|_| None).threshold_us(threshold_us);
    let engine = Engine::new(device, config.check().unwrap(), Vec::new());
    let handle = engine.handle().unwrap();
    for mut scopes in submissions {
        engine.place(&mut scopes, 1.0, &mut Storage::default());
        engine.export(&handle, &scopes, "of the test");
    }
    guard.shutdown().unwrap();

    let captured: Batch = captured.lock().unwrap().clone();
    let mut wire = Vec::new();
    for span in captured.spans() {
        Encoder::new(Encoding::default()).encode(&span, &mut wire);
    }
    let (sent, messages) = (
        ScopeSpans::decode(&*wire).unwrap().spans,
        messages.lock().unwrap().clone(),
    );
    Outcome {
        captured,
        sent,
        messages,
        stats: engine.stats(),
    }
}

fn has(span: &Span, key: &str) -> bool {
    span.attributes.iter().any(|it| it.key == key)
}

#[test]
fn a_device_that_returns_only_zeros_gives_one_diagnostic_and_no_span() {
    let frame = |_| {
        vec![
            root("frame", ticks(0, 0, NOW, NOW + MS)),
            inside(0, "pass", ticks(0, 0, NOW, NOW + MS)),
        ]
    };
    let outcome = run(0, (0..50).map(frame));
    assert_eq!(outcome.captured.spans().count(), 0);
    assert_eq!(
        (outcome.stats.invalid, outcome.stats.kernels.len()),
        (100, 0)
    );
    let in_files = outcome.captured.notes().iter().map(|note| match note {
        Note::Lost(_, count) => *count,
        _ => 0,
    });
    assert_eq!(in_files.sum::<u64>(), 100);
    assert_eq!(outcome.messages.len(), 1);
    assert!(
        outcome.messages[0].starts_with("Fake GPU gave GPU scope \"frame\" a timestamp of zero")
    );
}

#[test]
fn a_reversed_interval_never_reaches_the_wire_and_300_ns_survive_exactly() {
    let scopes = vec![
        root("reversed", ticks(9 * SECOND, SECOND, NOW, NOW + MS)),
        inside(0, "brief", ticks(SECOND + 1, SECOND + 301, NOW, NOW + MS)),
        root("reversed on the host", Timing::host(NOW + 1, NOW)),
    ];
    let Outcome { sent, stats, .. } = run(0, [scopes]);
    assert_eq!((sent.len(), stats.invalid), (1, 2));
    assert_eq!(
        sent[0].end_time_unix_nano - sent[0].start_time_unix_nano,
        300
    );
    assert_eq!(
        sent[0].parent_span_id,
        request(1).span_id.to_bytes(),
        "the nearest true ancestor"
    );
    assert_eq!(
        (stats.kernels.len(), stats.kernels[0].label.as_str()),
        (1, "brief")
    );
}

#[test]
fn a_kernel_is_found_by_a_label_that_a_longer_wait_has_too() {
    let mut wait = root("infer", lasting(9 * MS));
    wait.work.kind = ScopeKind::Sync;
    let stats = run(0, [vec![wait, root("infer", lasting(MS))]]).stats;
    assert_eq!(stats.kernel("infer").unwrap().kind, ScopeKind::Kernel);
}

#[test]
fn a_span_below_the_resolution_is_marked() {
    let at = |start: u64, end: u64| ticks(start << 16, end << 16, NOW, NOW + SECOND);
    let sent = run(
        0,
        [vec![root("short", at(77, 78)), root("long", at(78, 178))]],
    )
    .sent;
    let marked: Vec<_> = sent
        .iter()
        .map(|it| has(it, "gpu.below_resolution"))
        .collect();
    assert_eq!(marked, [true, false]);
}

#[test]
fn a_capture_gets_the_kernels_that_the_threshold_keeps_from_export() {
    let scopes = vec![root("frame", lasting(MS)), inside(0, "tiny", lasting(US))];
    let Outcome {
        captured,
        sent,
        stats,
        ..
    } = run(100, [scopes]);
    let spans: Vec<_> = captured.spans().collect();
    let found: Vec<_> = spans.iter().map(|it| (it.name(), it.head.class)).collect();
    assert_eq!(
        found,
        [
            ("gpu_kernel: frame", Class::Scope),
            ("gpu_kernel: tiny", Class::Kernel)
        ]
    );
    assert_eq!(spans[1].head.parent_id, spans[0].head.span_id);
    assert!(stats.exported == 1 && has(&sent[0], "gpu.omitted.count") && !has(&sent[0], "gpu.api"));
}
