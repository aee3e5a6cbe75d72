//! The layer among filters, wrappers and other layers.

use tenzr::{ErrorKind, Handle, SpanExt};
use tracing::subscriber::with_default;
use tracing::{Span, debug_span, info, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{registry, reload};

use crate::support::Collector;
use crate::{TRACEPARENT, hex};

/// Sees every span, so that the registry keeps those that are hidden from tenzr.
struct SeesAll;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for SeesAll {}

#[test]
fn a_span_under_a_hidden_one_attaches_to_the_visible_ancestor() {
    let collector = Collector::start();
    let (layer, guard) = collector.builder().build().unwrap();
    with_default(
        registry()
            .with(layer.with_filter(LevelFilter::INFO))
            .with(SeesAll),
        || {
            let hidden = info_span!("top").in_scope(|| debug_span!("hidden"));
            drop(info_span!(parent: &hidden, "explicit"));
            let _other = info_span!("other").entered();
            debug_span!("hidden too").in_scope(|| {
                info!("event");
                drop(info_span!("contextual"));
            });
            assert_eq!(
                hidden.set_traceparent(TRACEPARENT).unwrap_err().kind(),
                ErrorKind::NoLayer
            );
        },
    );
    guard.shutdown().unwrap();
    assert_eq!(collector.spans().tree(), "top(explicit) other(contextual)");
    assert_eq!(collector.spans().one("other").events.len(), 1);
}

/// Uses all that has to find the layer through the subscriber.
fn finds_the_layer(collector: &Collector) {
    let span = info_span!("request");
    span.set_traceparent(TRACEPARENT).unwrap();
    span.in_scope(|| drop(info_span!("child")));
    drop(span);
    Handle::current().unwrap().flush().unwrap();
    assert_eq!(collector.spans().tree(), "request(child)");
    assert!(TRACEPARENT.contains(&hex(&collector.spans()[1].trace_id)));
}

#[test]
fn a_request_from_a_hidden_span_carries_its_visible_ancestors_headers() {
    let collector = Collector::start();
    let (layer, _guard) = collector.builder().build().unwrap();
    let filtered = layer.with_filter(LevelFilter::INFO);
    with_default(registry().with(filtered).with(SeesAll), || {
        let request = info_span!("request").entered();
        request.set_baggage("plan=pro").unwrap();
        let (hidden, mut headers) = (debug_span!("hidden"), http::HeaderMap::new());
        hidden.inject_headers(&mut headers);
        assert_eq!(headers["traceparent"], request.traceparent().unwrap());
        assert_eq!(headers["baggage"], "plan=pro");
        assert_eq!(hidden.span_id(), None);
        let error = hidden.set_baggage("plan=free").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoLayer);
    });
}

#[test]
fn it_works_inside_option_and_box() {
    let collector = Collector::start();
    let (layer, _guard) = collector.builder().build().unwrap();
    with_default(registry().with(Some(layer.boxed())), || {
        finds_the_layer(&collector)
    });
}

#[test]
fn it_works_inside_reload() {
    let collector = Collector::start();
    let (layer, _guard) = collector.builder().build().unwrap();
    with_default(registry().with(reload::Layer::new(layer).0), || {
        finds_the_layer(&collector)
    });
}

#[test]
fn reload_can_swap_it_in_and_out_while_spans_are_open() {
    let collector = Collector::start();
    let (layer, guard) = collector.builder().build().unwrap();
    let (slot, control) = reload::Layer::new(None::<tenzr::TenzrLayer>);
    with_default(registry().with(slot).with(SeesAll), || {
        let _before = info_span!("before").entered();
        control.reload(Some(layer)).unwrap();
        finds_the_layer(&collector);
        let _open = info_span!("open").entered();
        control.reload(None).unwrap();
        assert_eq!(info_span!("after").traceparent(), None);
    });
    guard.shutdown().unwrap();
    assert_eq!(collector.spans().one("open").get("tenzr.unfinished"), true);
}

#[test]
fn two_layers_on_one_subscriber_each_get_the_whole_tree() {
    let collectors = [Collector::start(), Collector::start()];
    let [(a, first), (b, second)] = collectors
        .each_ref()
        .map(|it| it.builder().build().unwrap());
    with_default(registry().with(a).with(b), || {
        info_span!("a").in_scope(|| drop(info_span!("b")))
    });
    first.shutdown().and(second.shutdown()).unwrap();
    assert_eq!(collectors.map(|it| it.spans().tree()), ["a(b)"; 2]);
}

#[test]
fn with_no_layer_nothing_happens_and_errors_say_why() {
    with_default(registry(), || {
        let span = info_span!("s").entered();
        span.set_attribute("key", 1);
        assert_eq!(Span::current().traceparent(), None);
        assert_eq!(
            span.set_traceparent(TRACEPARENT).unwrap_err().kind(),
            ErrorKind::NoLayer
        );
    });
}

#[test]
fn a_remote_parent_reaches_both_of_two_layers_or_neither() {
    let collectors = [Collector::start(), Collector::start()];
    let [(a, first), (b, second)] = collectors
        .each_ref()
        .map(|collector| collector.builder().build().unwrap());
    let inner = reload::Layer::new(a).0;
    with_default(registry().with(inner).with(b), || {
        let joined = info_span!("joined");
        joined.set_traceparent(TRACEPARENT).unwrap();
        joined.set_tracestate("rojo=1").unwrap();
        joined.set_attribute("user", 7);
        // Only the outer layer has given out these ids.
        let read = info_span!("read");
        read.trace_id().unwrap();
        let error = read.set_traceparent(TRACEPARENT).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidState);
    });
    first.shutdown().and(second.shutdown()).unwrap();
    for spans in collectors.map(|collector| collector.spans()) {
        let joined = spans.one("joined");
        assert!(TRACEPARENT.contains(&hex(&joined.trace_id)));
        assert_eq!(
            (&*joined.trace_state, joined.get("user").int()),
            ("rojo=1", 7)
        );
        assert!(spans.one("read").parent_span_id.is_empty());
    }
}
