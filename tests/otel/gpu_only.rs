//! `TENZR_SPANS=gpu`: tenzr adds device work to the traces of the service's own SDK.

use std::time::Duration;

use tenzr::device::Work;
use tenzr::marker::{self, Parent};
use tenzr::{Builder, Sampler, TenzrLayer};
use tracing::{Dispatch, Span, debug_span, info, info_span};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{registry, reload};

use super::otel::BuilderExt;
use super::otel::opentelemetry::KeyValue;
use super::otel::opentelemetry::trace::{TraceContextExt, Tracer};
use super::otel::opentelemetry_sdk::Resource;
use super::sdk::{Kept, SAMPLED, Sdk, UNSAMPLED, extract};
use super::tracing_otel::{OpenTelemetrySpanExt, layer};
use crate::support::{Collector, Spans, traced_with};

fn kernel(name: &str) {
    Work::kernel(name).record(Duration::from_micros(1)).unwrap();
}

fn gpu_only(builder: Builder) -> Builder {
    builder.variable("TENZR_SPANS", "gpu")
}

/// Returns the spans of both tracers. tenzr may have nothing to say about the set-up.
fn beside(stack: impl FnOnce(&Sdk, TenzrLayer) -> Dispatch, program: impl FnOnce(&Sdk)) -> Spans {
    let (collector, sdk) = (Collector::start(), Sdk::new());
    let (say, said) = std::sync::mpsc::channel();
    // The SDK's decision stands, whatever tenzr's sampler would say.
    let builder = gpu_only(collector.builder()).sampler(Sampler::always_off());
    let builder = builder.diagnostics(move |line| drop(say.send(line.to_owned())));
    let (tenzr, guard) = builder.build().unwrap();
    tracing::dispatcher::with_default(&stack(&sdk, tenzr), || program(&sdk));
    guard.shutdown().unwrap();
    assert_eq!(said.try_recv().ok(), None);
    sdk.spans_and(collector.spans())
}

fn usual(sdk: &Sdk, tenzr: TenzrLayer) -> Dispatch {
    let theirs = layer().with_tracer(sdk.tracer());
    Dispatch::new(registry().with(theirs).with(tenzr))
}

#[test]
fn device_work_hangs_under_the_sdks_span_however_the_layers_are_stacked() {
    let stacks: [fn(&Sdk, TenzrLayer) -> Dispatch; 6] = [
        usual,
        |sdk, tenzr| {
            Dispatch::new(
                registry()
                    .with(tenzr)
                    .with(layer().with_tracer(sdk.tracer())),
            )
        },
        |sdk, tenzr| {
            Dispatch::new(registry().with(layer().with_tracer(sdk.tracer()).and_then(tenzr)))
        },
        |sdk, tenzr| {
            let theirs = layer().with_tracer(sdk.tracer());
            Dispatch::new(registry().with(theirs).with(reload::Layer::new(tenzr).0))
        },
        |sdk, tenzr| {
            let theirs = layer().with_tracer(sdk.tracer());
            Dispatch::new(
                registry()
                    .with(theirs)
                    .with(tenzr.with_filter(LevelFilter::WARN)),
            )
        },
        |sdk, tenzr| {
            let theirs = layer().with_tracer(sdk.tracer());
            Dispatch::new(
                registry()
                    .with(theirs.with_context_activation(false))
                    .with(tenzr),
            )
        },
    ];
    for (index, stack) in stacks.into_iter().enumerate() {
        let spans = beside(stack, |_| {
            let _request = info_span!("request").entered();
            info_span!("infer").in_scope(|| kernel("matmul"));
        });
        assert_eq!(
            spans.tree(),
            "request(infer(gpu_kernel: matmul))",
            "stack {index}"
        );
    }
}

#[test]
fn an_unsampled_caller_gets_no_device_work_and_a_sampled_one_gets_it_all() {
    for (caller, tree) in [
        (UNSAMPLED, ""),
        (SAMPLED, "request(load(gpu_kernel: copy))"),
    ] {
        let spans = beside(usual, |_| {
            let request = info_span!("request");
            let headers = [("traceparent", caller), ("tracestate", "rojo=1")];
            request.set_parent(extract(&headers)).unwrap();
            let _request = request.entered();
            let _range = marker::range("load");
            info!("an event is the SDK's to export");
            kernel("copy");
        });
        assert_eq!(spans.tree(), tree);
        for range in spans.named("load") {
            assert_eq!(
                (range.trace_state.as_str(), range.events.len()),
                ("rojo=1", 0)
            );
        }
    }
}

#[test]
fn work_goes_under_whichever_of_a_range_and_an_sdk_span_began_last() {
    let alone = |_: &Sdk, tenzr| Dispatch::new(registry().with(tenzr));
    let spans = beside(alone, |sdk| {
        let tracer = sdk.tracer();
        let batched = tracer.in_span("other request", |_| Parent::current().unwrap());
        tracer.in_span("request", |_| {
            let _range = marker::range("range");
            tracer.in_span("inner", |_| kernel("a"));
            kernel("b");
            batched.in_scope(|| kernel("c"));
        });
    });
    assert_eq!(
        spans.tree(),
        "other request(gpu_kernel: c) request(inner(gpu_kernel: a) range(gpu_kernel: b))"
    );
}

#[test]
fn the_layer_turns_on_no_span_that_the_services_filter_leaves_off() {
    let filtered = |sdk: &Sdk, tenzr| {
        let filter = Targets::new()
            .with_default(LevelFilter::INFO)
            .with_target("otel::tracing", LevelFilter::TRACE);
        let theirs = layer().with_tracer(sdk.tracer()).with_filter(filter);
        Dispatch::new(registry().with(theirs).with(tenzr))
    };
    // What a callsite is told depends on every subscriber in the process, so it is asked directly.
    let spans = beside(filtered, |_| {
        let _request = info_span!("request").entered();
        let detail = debug_span!("detail").metadata();
        let interest = detail.map(|detail| {
            tracing::dispatcher::get_default(|dispatch| dispatch.register_callsite(detail))
        });
        assert!(interest.is_none_or(|interest| interest.is_never()));
        assert!(Span::current().context().span().span_context().is_valid());
    });
    assert_eq!(spans.tree(), "request");
}

#[test]
fn tenzrs_spans_take_the_services_resource() {
    #[derive(Debug)]
    struct Sees(std::sync::mpsc::Sender<Resource>, Kept);

    impl super::otel::opentelemetry_sdk::trace::SpanExporter for Sees {
        async fn export(
            &self,
            batch: Vec<super::otel::opentelemetry_sdk::trace::SpanData>,
        ) -> super::otel::opentelemetry_sdk::error::OTelSdkResult {
            self.1.export(batch).await
        }

        fn set_resource(&mut self, resource: &Resource) {
            self.0.send(resource.clone()).unwrap();
        }
    }

    let theirs = Resource::builder_empty()
        .with_service_name("shop")
        .with_attribute(KeyValue::new("shard", 7))
        .build();
    let ((tell, told), kept) = (std::sync::mpsc::channel(), Kept::default());
    let exporter = Sees(tell, kept.clone());
    traced_with(
        |builder| gpu_only(builder).resource(&theirs).span_exporter(exporter),
        || {
            drop(info_span!("not tenzr's").entered());
            marker::mark("ours");
        },
    );
    let ours = told.recv().unwrap();
    assert!(
        theirs
            .iter()
            .all(|(key, value)| ours.get(key).as_ref() == Some(value))
    );
    let names = Vec::from_iter(kept.0.lock().unwrap().iter().map(|span| span.name.clone()));
    assert_eq!(names, ["ours"]);
}
