//! What a request costs behind `OpenTelemetrySpanExt` middleware, with tenzr and with
//! tracing-opentelemetry: `cargo bench --bench span_ext --features tracing-opentelemetry-0_34`.
//!
//! A subscriber is global, so each measurement is a child process. The figure is the CPU time of
//! the application's thread, and both tracers export to an exporter that only counts.

use std::hint::black_box;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use opentelemetry::baggage::BaggageExt;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceState, TracerProvider};
use opentelemetry::{Context, KeyValue, TraceFlags};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tenzr::TenzrLayer;
use tenzr::otel_0_33::BuilderExt;
use tracing::{Span, info, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

const ROUNDS: usize = 15;
const BURSTS: usize = 41;
/// Requests between flushes. The SDK's queue holds this many without loss.
const BURST: usize = 150;
/// For the plain request. Baggage is converted on its way in and out, and has no target.
const TARGET: f64 = 0.5;

static EXPORTED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
struct Counter;

impl SpanExporter for Counter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        EXPORTED.fetch_add(batch.len(), Relaxed);
        Ok(())
    }
}

/// Ten spans: a server's with a remote parent, eight steps, and a client's whose context is read.
fn request(caller: &Context) {
    let server = info_span!("request", otel.kind = "server", route = black_box("/infer"));
    server.set_parent(caller.clone()).expect("a layer");
    let _server = server.entered();
    info!("accepted");
    for index in 0..8i64 {
        let _step = info_span!("step", index, op = black_box("matmul"), fused = true).entered();
    }
    let _client = info_span!("call", otel.kind = "client").entered();
    let outgoing = Span::current().context();
    assert_eq!(
        outgoing.span().span_context().trace_id(),
        caller.span().span_context().trace_id()
    );
}

fn thread_cpu_ns() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// Installs a tracer, and returns the way to flush it.
fn install(tracer: &str) -> Box<dyn Fn()> {
    let registry = tracing_subscriber::registry();
    if tracer == "tenzr" {
        let builder = TenzrLayer::builder().ignore_environment();
        let builder = builder.otel_span_ext(true).span_exporter(Counter);
        let (layer, guard) = builder.build().expect("a pipeline");
        registry.with(layer).init();
        Box::new(move || guard.flush().expect("no loss"))
    } else {
        let provider = SdkTracerProvider::builder().with_batch_exporter(Counter);
        let provider = provider.build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("bench"));
        registry.with(layer).init();
        Box::new(move || provider.force_flush().expect("no loss"))
    }
}

/// Nanoseconds for one request, in the median burst.
fn measure(tracer: &str, case: &str) -> f64 {
    let flush = install(tracer);
    let flags = TraceFlags::SAMPLED;
    let span = SpanContext::new(1.into(), 2.into(), flags, true, TraceState::NONE);
    let mut caller = Context::new().with_remote_span_context(span);
    if case == "with baggage" {
        caller = caller.with_baggage([KeyValue::new("plan", "pro"), KeyValue::new("user", "7")]);
    }
    let burst = |_| {
        let before = thread_cpu_ns();
        (0..BURST).for_each(|_| request(&caller));
        let spent = thread_cpu_ns() - before;
        flush();
        spent
    };
    let mut spent = Vec::from_iter((0..BURSTS).map(burst));
    assert_eq!(EXPORTED.load(Relaxed), BURSTS * BURST * 10);
    spent.sort_by(f64::total_cmp);
    spent[BURSTS / 2] / BURST as f64
}

fn in_child(tracer: &str, case: &str) -> f64 {
    let mut child = Command::new(std::env::current_exe().expect("this program"));
    let output = child
        .args(["child", tracer, case])
        .output()
        .expect("a child");
    let printed = String::from_utf8_lossy(&output.stdout).trim().parse();
    printed.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

fn main() -> ExitCode {
    if let [_, child, tracer, case] = &Vec::from_iter(std::env::args())[..]
        && child == "child"
    {
        println!("{}", measure(tracer, case));
        return ExitCode::SUCCESS;
    }
    let mut outcome = ExitCode::SUCCESS;
    for case in ["plain", "with baggage"] {
        let round = |_| ["tenzr", "tracing-opentelemetry"].map(|tracer| in_child(tracer, case));
        let mut rounds = Vec::from_iter((0..ROUNDS).map(round));
        rounds.sort_by(|left, right| (left[0] / left[1]).total_cmp(&(right[0] / right[1])));
        let [ours, theirs] = rounds[ROUNDS / 2];
        let ratio = ours / theirs;
        println!(
            "{case}: tenzr {ours:.0} ns, tracing-opentelemetry {theirs:.0} ns, ratio {ratio:.2}"
        );
        if case == "plain" && ratio >= TARGET {
            println!("that misses the target of under {TARGET}");
            outcome = ExitCode::FAILURE;
        }
    }
    outcome
}
