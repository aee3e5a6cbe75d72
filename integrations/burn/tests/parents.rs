//! Work that burn defers, or that another thread sets off, stays under the span that asked for it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use burn::tensor::Tensor;
use serde_json::Value;
use tenzr::{TenzrLayer, profiler};
use tenzr_burn::{GpuTracerConfig, TracedDevice};
use tracing::info_span;
use tracing_subscriber::prelude::*;

/// The one device, for one test at a time.
fn gpu() -> MutexGuard<'static, TracedDevice> {
    static GPU: LazyLock<Mutex<TracedDevice>> = LazyLock::new(|| {
        let builder = TenzrLayer::builder().ignore_environment().otlp(false);
        let (layer, guard) = builder.build().unwrap();
        std::mem::forget(guard);
        tracing_subscriber::registry().with(layer).init();
        profiler::start().unwrap();
        Mutex::new(TracedDevice::new(GpuTracerConfig::default()).unwrap())
    });
    GPU.lock().unwrap_or_else(PoisonError::into_inner)
}

fn ones(gpu: &TracedDevice) -> Tensor<2> {
    Tensor::ones([32, 32], gpu.device())
}

/// Launches `count` matrix products, each of which leaves a matrix of ones as it is.
fn multiply(gpu: &TracedDevice, input: Tensor<2>, count: usize) -> Tensor<2> {
    (0..count).fold(input, |matrix, _| matrix.matmul(ones(gpu)) / 32.0)
}

fn mean(matrix: Tensor<2>) -> f32 {
    matrix.mean().into_scalar()
}

/// How many matrix products the capture has under each span, by the span's name.
fn products() -> HashMap<String, usize> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.json", process::id()));
    profiler::export_chrome_trace(&path).unwrap();
    let file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    fs::remove_file(path).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let spans: HashMap<&str, &Value> = (events.iter())
        .filter_map(|event| Some((event["tenzr"]["span"].as_str()?, event)))
        .collect();
    let name = |span: &Value| span["name"].as_str().unwrap().to_owned();
    let parent = |span: &Value| spans.get(span["tenzr"]["parent"].as_str()?).copied();
    let mut counts = HashMap::new();
    for kernel in spans.values().filter(|span| name(span).contains("matmul")) {
        let mut above = std::iter::successors(parent(kernel), |span| parent(span)).map(name);
        if let Some(owner) = above.find(|name| !name.ends_with("compute pass")) {
            *counts.entry(owner).or_default() += 1;
        }
    }
    counts
}

#[track_caller]
fn assert_products(expected: &[(&str, usize)]) {
    let started = Instant::now();
    loop {
        let counts = products();
        let found = |name: &str| counts.get(name).copied().unwrap_or(0);
        let has_arrived = expected.iter().all(|&(name, count)| found(name) >= count);
        if has_arrived || started.elapsed() > Duration::from_secs(120) {
            let is_exact = expected.iter().all(|&(name, count)| found(name) == count);
            assert!(is_exact, "{counts:?}");
            return;
        }
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn nested_calls_get_their_own_kernels_and_none_from_before_or_after() {
    let gpu = &*gpu();
    let before = multiply(gpu, ones(gpu), 4);
    let outer = || {
        let hidden = multiply(gpu, before, 1);
        let inner = || multiply(gpu, hidden, 5);
        let hidden = info_span!("inner").in_scope(|| gpu.in_current_span(inner));
        multiply(gpu, hidden, 2)
    };
    let output = info_span!("outer").in_scope(|| gpu.in_current_span(outer));
    assert_eq!(mean(multiply(gpu, output, 3)), 1.0);
    assert_products(&[("outer", 3), ("inner", 5)]);
}

#[test]
fn kernels_stay_with_their_request_when_another_thread_uses_their_result() {
    let gpu = &*gpu();
    let produce = || {
        let handed = multiply(gpu, ones(gpu), 3);
        let consume = || mean(multiply(gpu, handed, 2));
        let consumer = || info_span!("consumer").in_scope(|| gpu.in_current_span(consume));
        thread::scope(|threads| threads.spawn(consumer).join().unwrap())
    };
    let result = info_span!("producer").in_scope(|| gpu.in_current_span(produce));
    assert_eq!(result, 1.0);
    assert_products(&[("producer", 3), ("consumer", 2)]);
}

#[test]
fn a_request_that_panics_leaves_nothing_under_the_next() {
    let gpu = &*gpu();
    let mut abandoned = None;
    let fail = || {
        abandoned = Some(multiply(gpu, ones(gpu), 3));
        panic!("this request fails");
    };
    let request = || info_span!("failed").in_scope(|| gpu.in_current_span::<()>(fail));
    assert!(catch_unwind(AssertUnwindSafe(request)).is_err());
    // The transposed result is made contiguous by the thread that reads it.
    let next = || multiply(gpu, abandoned.unwrap(), 2).transpose().into_data();
    let data = info_span!("next").in_scope(|| gpu.in_current_span(next));
    assert_eq!(data.try_into_vec::<f32>().unwrap(), [1.0; 32 * 32]);
    assert_products(&[("next", 2)]);
}
