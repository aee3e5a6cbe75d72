//! Exporting changes nothing for the program: not what its layers hear, nor whether it survives.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tenzr::TenzrLayer;
use tracing::level_filters::LevelFilter;
use tracing::{Subscriber, info, info_span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::program::{is_running, run};
use crate::support::{Answer, Collector};
use crate::{PROTOCOL_NAMES, settle};

const ROUNDS: usize = 50_000;

fn run_over(protocol: &str, name: &str, endpoint: &str) -> Vec<String> {
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
    ];
    run(&format!("undisturbed::{name}"), &variables)
}

static EVENTS: AtomicUsize = AtomicUsize::new(0);
static SPANS: AtomicUsize = AtomicUsize::new(0);

/// Stands for the program's other layers.
struct Counter;

impl<S: Subscriber> Layer<S> for Counter {
    fn on_event(&self, _: &tracing::Event<'_>, _: Context<'_, S>) {
        EVENTS.fetch_add(1, Relaxed);
    }

    fn on_new_span(&self, _: &tracing::span::Attributes<'_>, _: &tracing::Id, _: Context<'_, S>) {
        SPANS.fetch_add(1, Relaxed);
    }
}

#[test]
fn a_display_that_traces_loses_nothing_while_spans_are_exported() {
    for protocol in PROTOCOL_NAMES {
        let collector = Collector::start();
        run_over(protocol, "display_that_traces", &collector.url());
        assert_eq!(collector.spans().named("inner").len(), ROUNDS, "{protocol}");
    }
}

#[test]
#[ignore = "a subprocess of the other tests"]
fn display_that_traces() {
    if !is_running() {
        return;
    }
    let (layer, guard) = TenzrLayer::builder().build().unwrap();
    let layers = tracing_subscriber::registry().with(layer).with(Counter);
    layers.with(LevelFilter::INFO).init();
    let value = std::fmt::from_fn(|formatter| {
        info_span!("inner").in_scope(|| info!("from Display"));
        formatter.write_str("value")
    });
    (0..ROUNDS).for_each(|_| drop(info_span!("outer", %value)));
    settle(&guard);
    assert_eq!(EVENTS.load(Relaxed), ROUNDS);
    assert_eq!(LevelFilter::current(), LevelFilter::INFO);
}

#[test]
fn a_layer_with_no_filter_hears_nothing_of_the_export() {
    for protocol in PROTOCOL_NAMES {
        let collector = Collector::start();
        collector.answer(|request| match request.index {
            1 => Answer::unavailable(),
            _ => Answer::Accept,
        });
        let named = format!("http://localhost:{}", collector.port());
        run_over(protocol, "no_filter", &named);
        assert_eq!(collector.spans().len(), 3);
    }
}

#[test]
#[ignore = "a subprocess of the other tests"]
fn no_filter() {
    if !is_running() {
        return;
    }
    let (layer, guard) = TenzrLayer::builder().build().unwrap();
    tracing_subscriber::registry()
        .with(layer)
        .with(Counter)
        .init();
    for _ in 0..3 {
        drop(info_span!("s"));
        settle(&guard);
    }
    guard.shutdown().unwrap();
    assert_eq!((SPANS.load(Relaxed), EVENTS.load(Relaxed)), (3, 0));
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_is_looked_up_at_the_thread_limit_with_no_panic() {
    for protocol in PROTOCOL_NAMES {
        let collector = Collector::start();
        let named = format!("http://localhost:{}", collector.port());
        assert_eq!(run_over(protocol, "at_the_thread_limit", &named), [""; 0]);
        assert_eq!(collector.spans().len(), 1);
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "a subprocess of the other tests"]
fn at_the_thread_limit() {
    if !is_running() {
        return;
    }
    // What `panic = "abort"` does. Tests are always built to unwind.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort();
    }));
    tracing_subscriber::registry().with(TenzrLayer).init();
    const NOBODY: libc::uid_t = 65534;
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `none` is valid for the read. Only this process is affected.
    unsafe {
        // The limit does not bind root.
        assert!(libc::geteuid() != 0 || libc::setuid(NOBODY) == 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &none), 0);
    }
    assert!(std::thread::Builder::new().spawn(|| {}).is_err());
    drop(info_span!("s"));
}
