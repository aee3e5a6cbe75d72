//! Beside the OpenTelemetry API and SDK.

use std::sync::{Arc, Mutex, OnceLock, mpsc};

use opentelemetry::baggage::BaggageExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::logs::{InMemoryLogExporter, SdkLoggerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData, SpanExporter};
use tenzr::SpanExt;
use tenzr::otel_0_33::{BuilderExt, context_of, set_parent};
use tracing::{info, info_span};
use tracing_subscriber::prelude::*;

use crate::support::{Answer, Collector, Span, eventually, subscriber, traced, traced_with};
use crate::{TRACEPARENT, hex};

#[test]
fn spans_of_both_apis_form_one_trace() {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(exporter.clone())
        .build();
    let tracer = provider.tracer("library");
    let mut spans = traced_with(
        |builder| builder.activate_context(true),
        || {
            let _a = info_span!("a").entered();
            tracer.in_span("b", |_| {
                info_span!("c").in_scope(|| tracer.in_span("d", |_| {}))
            });
            drop(info_span!("e"));
        },
    );
    spans.0.extend(
        exporter
            .get_finished_spans()
            .unwrap()
            .into_iter()
            .map(|it| Span(it.into())),
    );
    assert_eq!(spans.tree(), "a(e b(c(d)))");
    assert!(!Context::current().has_active_span());
}

#[test]
fn baggage_passes_through_the_spans_of_both_apis() {
    let tracer = SdkTracerProvider::builder().build().tracer("library");
    traced_with(
        |builder| builder.activate_context(true),
        || {
            let _theirs = Context::current_with_baggage([KeyValue::new("theirs", "1")]).attach();
            let outer = info_span!("outer");
            outer.set_baggage_item("ours", "2").unwrap();
            let inner = outer.in_scope(|| tracer.in_span("between", |_| info_span!("inner")));
            let items = ["theirs", "ours"].map(|key| inner.baggage_item(key).unwrap());
            assert_eq!(items, ["1", "2"]);
        },
    );
}

#[test]
fn a_propagators_private_flags_stay_out_of_traceparent() {
    use opentelemetry::trace::{SpanContext, TraceState};
    let b3_debug = opentelemetry::TraceFlags::new(0b101);
    let parent = SpanContext::new(1.into(), 2.into(), b3_debug, true, TraceState::NONE);
    traced(|| {
        let span = info_span!("s");
        set_parent(&span, &Context::new().with_remote_span_context(parent)).unwrap();
        assert!(span.traceparent().unwrap().ends_with("-01"));
    });
}

#[test]
fn logs_join_the_trace_only_with_activation() {
    for activate in [true, false] {
        let (collector, logs) = (Collector::start(), InMemoryLogExporter::default());
        let provider = SdkLoggerProvider::builder()
            .with_simple_exporter(logs.clone())
            .build();
        let (layer, _guard) = collector
            .builder()
            .activate_context(activate)
            .build()
            .unwrap();
        let subscriber = tracing_subscriber::registry()
            .with(layer)
            .with(OpenTelemetryTracingBridge::new(&provider));
        let _default = tracing::subscriber::set_default(subscriber);
        let span = info_span!("s");
        span.in_scope(|| info!("hello"));
        let record = logs.get_emitted_logs().unwrap().remove(0).record;
        let logged = record.trace_context().map(|it| it.span_id.to_bytes());
        assert_eq!(logged, activate.then(|| span.span_id().unwrap().to_bytes()));
    }
}

#[test]
fn a_propagator_of_the_sdk_works_in_and_out() {
    let spans = traced(|| {
        let mut headers =
            std::collections::HashMap::from([("traceparent".into(), TRACEPARENT.into())]);
        let (span, propagator) = (info_span!("s"), TraceContextPropagator::new());
        set_parent(&span, &propagator.extract(&headers)).unwrap();
        propagator.inject_context(&context_of(&span), &mut headers);
        assert_eq!(headers.get("traceparent"), span.traceparent().as_ref());
    });
    assert!(TRACEPARENT.contains(&hex(&spans[0].parent_span_id)));
}

#[derive(Debug)]
struct Broken(fn() -> OTelSdkResult);

impl SpanExporter for Broken {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        self.0()
    }
}

#[test]
fn an_exporter_that_fails_or_panics_is_counted_and_spares_the_others() {
    let fails = Broken(|| Err(OTelSdkError::InternalFailure("no route".into())));
    let panics = Broken(|| std::panic::resume_unwind(Box::new(())));
    for (broken, cause) in [(fails, "no route"), (panics, "panicked")] {
        let collector = Collector::start();
        let (dispatch, guard) = subscriber(
            collector
                .builder()
                .span_exporter(broken)
                .diagnostics(|_| {}),
        );
        tracing::dispatcher::with_default(&dispatch, || drop(info_span!("s")));
        let error = guard.shutdown().unwrap_err().to_string();
        assert!(
            error.starts_with("1 spans lost (rejected: 1)") && error.ends_with(cause),
            "{error}"
        );
        assert_eq!(collector.spans().len(), 1);
    }
}

#[test]
fn a_flush_reports_a_loss_by_an_exporter_that_is_not_the_worst_off() {
    let collectors = [Collector::start(), Collector::start()];
    let second = opentelemetry_otlp::SpanExporter::builder().with_http();
    let second = opentelemetry_otlp::WithExportConfig::with_endpoint(second, collectors[1].url());
    let builder = collectors[0].builder().diagnostics(|_| {});
    let (dispatch, guard) = subscriber(builder.span_exporter(second.build().unwrap()));
    for (refusing, spans) in [(0, 3), (1, 1)] {
        collectors[refusing].answer(|_| Answer::invalid());
        collectors[1 - refusing].answer(|_| Answer::Accept);
        tracing::dispatcher::with_default(&dispatch, || {
            (0..spans).for_each(|_| drop(info_span!("s")));
        });
        let error = guard.flush().unwrap_err().to_string();
        assert!(error.starts_with(&format!("{spans} spans lost")), "{error}");
    }
    guard.flush().unwrap();
}

/// Takes nothing until its sender is dropped, and then fails to flush.
#[derive(Debug)]
struct Stuck(std::sync::Mutex<std::sync::mpsc::Receiver<()>>);

impl SpanExporter for Stuck {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        let _ = self.0.lock().unwrap().recv();
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Err(OTelSdkError::InternalFailure("disk full".into()))
    }
}

#[test]
fn a_stuck_exporter_leaves_the_others_their_share_and_its_failed_flush_is_reported() {
    let (release, stuck) = std::sync::mpsc::channel();
    let (say, said) = std::sync::mpsc::channel();
    let collector = Collector::start();
    let builder = collector.builder().span_exporter(Stuck(stuck.into()));
    let builder = builder
        .variable("OTEL_BSP_SCHEDULE_DELAY", "1")
        .max_queue_bytes(1 << 20);
    let (dispatch, guard) =
        subscriber(builder.diagnostics(move |it| drop(say.send(it.to_owned()))));
    let _default = tracing::dispatcher::set_default(&dispatch);
    // Small spans fill the stuck one's share to the brim. The last is more than an eighth of all.
    for (count, bytes) in (1..).zip([50_000; 30].into_iter().chain([200_000])) {
        drop(info_span!("s", text = "x".repeat(bytes)));
        eventually("the span arrives", || collector.requests().len() == count);
    }
    drop(release);
    assert!(
        guard
            .shutdown()
            .unwrap_err()
            .to_string()
            .contains("queue full")
    );
    assert!(said.try_iter().last().unwrap().ends_with("disk full"));
}

/// Logs through the subscriber that it is given, as if that were the global one.
#[derive(Debug)]
struct Talkative(mpsc::Sender<()>, Arc<OnceLock<tracing::Dispatch>>);

impl SpanExporter for Talkative {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        tracing::dispatcher::with_default(self.1.get().unwrap(), || {
            info_span!("export").in_scope(|| tracing::error!("the backend is down"));
        });
        self.0.send(()).unwrap();
        Ok(())
    }
}

#[test]
fn other_layers_hear_what_an_exporter_logs_and_tenzr_makes_no_span_of_it() {
    let collector = Collector::start();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (exported, exports) = mpsc::channel();
    let global = Arc::default();
    let builder = collector
        .builder()
        .span_exporter(Talkative(exported, Arc::clone(&global)));
    let (layer, guard) = builder.build().unwrap();
    let stack = tracing_subscriber::registry()
        .with(layer)
        .with(Hears(heard.clone()));
    let dispatch = global.get_or_init(|| tracing::Dispatch::new(stack));
    tracing::dispatcher::with_default(dispatch, || drop(info_span!("request")));
    guard.flush().unwrap();
    guard.shutdown().unwrap();
    assert_eq!(exports.try_iter().count(), 1);
    assert_eq!(*heard.lock().unwrap(), [tracing::Level::ERROR]);
    assert_eq!(collector.spans().tree(), "request");
}

struct Hears(Arc<Mutex<Vec<tracing::Level>>>);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Hears {
    fn on_event(&self, event: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        self.0.lock().unwrap().push(*event.metadata().level());
    }
}
