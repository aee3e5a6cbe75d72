//! The latency of a request on a traced device, sampled and not, against a plain burn device.
//!
//! `cargo bench [-- ROUNDS]`. The three take turns in each round, and the ratios are the medians of
//! the rounds' ratios. Spans go to a socket on loopback that this program answers.

#[path = "../examples/service/model.rs"]
mod model;

use std::error::Error;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Instant;

use burn::tensor::Device;
use model::Model;
use tenzr::{SpanExt, TenzrLayer};
use tenzr_burn::{GpuTracerConfig, TracedDevice};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

const DEPTH: usize = 8;
const REQUESTS_PER_TURN: usize = 3;
const UNSAMPLED: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";

type Subject<'a> = &'a (dyn Fn(usize) -> f32 + Sync);

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each round's mean latency in seconds, for each subject. The threads last for all rounds, because
/// a new thread is a new stream with memory of its own.
fn measure(
    subjects: [Subject<'_>; 3],
    threads: usize,
    rows: usize,
    rounds: usize,
) -> Vec<[f64; 3]> {
    const WARM_UP: usize = 2;
    let (barrier, means) = (
        Barrier::new(threads),
        Mutex::new(vec![[0.0; 3]; rounds + WARM_UP]),
    );
    let client = || {
        for (round, turn) in
            (0..rounds + WARM_UP).flat_map(|round| [0, 1, 2].map(|turn| (round, turn)))
        {
            let subject = (round + turn) % 3;
            barrier.wait();
            let started = Instant::now();
            for _ in 0..REQUESTS_PER_TURN {
                assert!(subjects[subject](rows).is_finite());
            }
            let share = started.elapsed().as_secs_f64() / (REQUESTS_PER_TURN * threads) as f64;
            means.lock().unwrap()[round][subject] += share;
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(client);
        }
    });
    means.into_inner().unwrap().split_off(WARM_UP)
}

fn main() -> Result<(), Box<dyn Error>> {
    let rounds = std::env::args().find_map(|argument| argument.parse().ok());
    let rounds: usize = rounds.filter(|&rounds| rounds > 0).unwrap_or(31);

    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    let accept_all = axum::Router::new().fallback(async |_: axum::body::Bytes| ());
    runtime.spawn(axum::serve(listener, accept_all).into_future());
    let builder = TenzrLayer::builder().ignore_environment();
    let (layer, guard) = builder.otlp_endpoint(endpoint).build()?;
    (tracing_subscriber::registry().with(layer.with_filter(LevelFilter::INFO))).init();

    let gpu = TracedDevice::new(GpuTracerConfig::default())?;
    let (plain, traced) = (
        Model::new(&Device::wgpu_options().init()?),
        Model::new(gpu.device()),
    );
    let request = |rows, traceparent: Option<&str>| {
        let span = tracing::info_span!("request");
        if let Some(traceparent) = traceparent {
            span.set_traceparent(traceparent).unwrap();
        }
        span.in_scope(|| gpu.in_current_span(|| traced.score(rows, DEPTH)))
    };
    let subjects: [Subject<'_>; 3] = [
        &|rows| plain.score(rows, DEPTH),
        &|rows| request(rows, None),
        &|rows| request(rows, Some(UNSAMPLED)),
    ];

    println!("threads  rows  plain ms  sampled  unsampled");
    for (threads, rows) in [(1, 1), (4, 1), (1, 64), (4, 64)] {
        let means = measure(subjects, threads, rows, rounds);
        let of = |figure: fn(&[f64; 3]) -> f64| median(means.iter().map(figure).collect());
        println!(
            "{threads:7} {rows:5} {:9.1} {:7.2}x {:9.2}x",
            of(|mean| mean[0] * 1e3),
            of(|mean| mean[1] / mean[0]),
            of(|mean| mean[2] / mean[0]),
        );
    }
    Ok(guard.shutdown()?)
}
