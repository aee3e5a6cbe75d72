//! `tenzr send`, against a collector on loopback.

use std::collections::HashMap;
use std::time::SystemTime;

use serde_json::{Value, json};
use tenzr::analysis::WorkKind;
use tenzr::format::{SendOptions, Trace};

use crate::download::{as_jaeger, as_otlp, kernels, span};
use crate::helpers::{
    EPOCH_NS, FIXTURE, Ran, chrome, column, command, otlp, otlp_spans, report, run, summary, tenzr,
    text,
};
use crate::summaries::{batch_and_requests, detailed_request};
use crate::support::{Answer, Collector, Spans, Val};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn send(collector: &Collector, file: &str, options: &[&str], input: &str) -> Ran {
    tenzr(
        &[&["send", file, "--endpoint", &collector.url()], options].concat(),
        input,
    )
}

fn sent(file: &str, options: &[&str], input: &str) -> Spans {
    let collector = Collector::start();
    let ran = send(&collector, file, options, input);
    assert_eq!(ran.code, 0, "{ran:?}");
    let spans = collector.spans_and_summaries();
    assert!(ran.stdout.contains(&hex(&spans[0].trace_id)), "{ran:?}");
    spans
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Checks that `spans` are one tree under `TRACEPARENT`, and account for all work in `file`.
fn assert_connected_with_totals(spans: &Spans, file: &[u8]) {
    let by_id: HashMap<_, _> = spans.iter().map(|span| (&span.span_id, span)).collect();
    for span in spans.iter() {
        let ancestors =
            std::iter::successors(Some(span), |it| by_id.get(&it.parent_span_id).copied());
        let root = ancestors.take(1000).last().unwrap();
        assert_eq!(
            format!(
                "00-{}-{}-01",
                hex(&span.trace_id),
                hex(&root.parent_span_id)
            ),
            TRACEPARENT
        );
    }
    let summaries = spans.named("gpu_summary");
    let sum = |key| {
        summaries
            .iter()
            .map(|span| span.get(key).int())
            .sum::<i64>()
    };
    let whole = summary(file);
    let rows = whole.kernels.iter().chain(&whole.transfers);
    let kernels = rows.filter(|row| row.kind != WorkKind::Transfer);
    assert_eq!(
        sum("gpu.kernel_count") as u64,
        kernels.map(|row| row.count).sum::<u64>()
    );
    // Each summary is rounded to a microsecond.
    let busy_us: f64 = whole.devices.iter().map(|device| device.busy_us).sum();
    let read_us: f64 = column(&read_back(spans)["devices"], "busy_us")
        .iter()
        .map(|row| row.1)
        .sum();
    assert!(
        (read_us - busy_us).abs() <= summaries.len() as f64 / 2.0,
        "{read_us} for {busy_us}"
    );
    assert!(
        spans
            .iter()
            .all(|span| span.get("gpu.omitted.count") == Val::Absent)
    );
}

/// A PyTorch profile of `count` operators, each of which launches one kernel.
fn kineto(count: u32) -> String {
    let events = (1..=count).map(|id| {
        let (ts, rest) = (id * 100, format!(r#""ph":"X","args":{{"correlation":{id},"grid":[8,1]}}"#));
        format!(
            r#"{{"ph":"X","cat":"cpu_op","name":"mm","pid":9,"tid":9,"ts":{ts},"dur":20}},
            {{{rest},"cat":"cuda_runtime","name":"cudaLaunchKernel","pid":9,"tid":9,"ts":{ts}.5,"dur":5}},
            {{{rest},"cat":"kernel","name":"gemm","pid":0,"tid":7,"ts":{},"dur":{}.4}}"#,
            ts + 30,
            id % 50,
        )
    });
    format!(
        r#"{{"traceEvents":[{}],"baseTimeNanoseconds":{EPOCH_NS}}}"#,
        events.collect::<Vec<_>>().join(",")
    )
}

#[test]
fn a_kernel_goes_under_its_launch_at_its_true_time() {
    let spans = sent("-", &[], &kineto(1));
    let chain = [
        "standard input",
        "mm",
        "cudaLaunchKernel",
        "gpu_kernel: gemm",
    ]
    .map(|name| spans.one(name));
    assert!(
        chain
            .array_windows()
            .all(|[parent, child]| child.is_child_of(parent)),
        "{}",
        spans.tree()
    );
    let kernel = chain[3];
    assert_eq!(
        (kernel.start_time_unix_nano, kernel.duration_ns()),
        (EPOCH_NS + 130_000, 1400)
    );
    assert!(
        kernel.get("gpu.device.name") == "GPU 0"
            && kernel.get("grid") == "[8,1]"
            && kernel.get("correlation") == 1
    );
}

#[test]
fn a_profile_under_a_traceparent_and_a_budget_is_one_trace_with_its_totals() {
    let file = kineto(300);
    for budget in [2, 3, 101, 800] {
        let spans = sent(
            "-",
            &[
                "--traceparent",
                TRACEPARENT,
                "--max-spans",
                &budget.to_string(),
            ],
            &file,
        );
        assert!(
            (budget - 1..=budget).contains(&spans.len()),
            "{}",
            spans.len()
        );
        assert_connected_with_totals(&spans, file.as_bytes());
    }
}

#[test]
#[ignore = "needs TENZR_TEST_DATA"]
fn public_profiles_under_a_traceparent_and_a_budget_keep_their_totals() {
    for name in ["kineto_nccl_resnet.json.gz", "jax_conv_mi300.xplane.pb"] {
        let path = crate::shared_data::path(name);
        let spans = sent(
            &path,
            &["--traceparent", TRACEPARENT, "--max-spans", "100"],
            "",
        );
        assert!((98..=100).contains(&spans.len()), "{}", spans.len());
        assert_connected_with_totals(&spans, &std::fs::read(path).unwrap());
    }
}

#[test]
fn a_trace_far_larger_than_the_queue_arrives_whole() {
    let collector = Collector::start();
    let (_layer, guard) = collector
        .builder()
        .max_queue_bytes(256 << 10)
        .build()
        .unwrap();
    let (trace, mut progress) = (Trace::read(kineto(2000).as_bytes()).unwrap(), (0, 0));
    let report = trace
        .send(&guard.handle(), &SendOptions::new("run"), |sent, all| {
            progress = (sent, all)
        })
        .unwrap();
    assert_eq!(
        (
            report.spans,
            progress,
            collector.spans_and_summaries().len()
        ),
        (8001, (8001, 8001), 8001)
    );
    guard.shutdown().unwrap();
}

#[test]
fn a_services_queue_size_and_sampler_lose_nothing() {
    let collector = Collector::start();
    let mut command = command(&["send", "-", "--endpoint", &collector.url()]);
    command
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "4")
        .env("OTEL_TRACES_SAMPLER", "always_off");
    assert_eq!(run(&mut command, FIXTURE).code, 0);
    assert_eq!(collector.spans_and_summaries().len(), 15);
}

#[test]
fn ids_give_the_tree_and_instants_become_events() {
    let spans = sent("-", &[], FIXTURE);
    assert!(
        spans
            .one("gpu_kernel: softmax")
            .is_child_of(spans.one("infer"))
    );
    assert_eq!(spans.one("request").events[0].name, "cache miss");
    assert_eq!(
        spans.one("gpu_kernel: softmax").get("gpu.stream.name"),
        "compute"
    );
    let spans = sent("-", &[], &otlp(&otlp_spans(Value::from)));
    assert!(spans.one("infer").is_child_of(spans.one("request")));
    assert_eq!(
        spans.one("gpu_transfer: read").get("gpu_transfer.bytes"),
        4096
    );
}

fn download_of(spans: &Spans) -> String {
    let spans = Vec::from_iter(spans.iter().map(|span| &span.0));
    json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).to_string()
}

/// The report on a download of what was sent.
pub fn read_back(spans: &Spans) -> Value {
    report(download_of(spans)).json()
}

#[test]
fn a_download_that_is_sent_again_keeps_its_summaries_and_its_figures() {
    let spans = sent("-", &[], &as_jaeger(&detailed_request()));
    let summaries = spans.named("gpu_summary");
    assert_eq!(summaries.len(), 2, "{}", spans.tree());
    let of_request = summaries
        .iter()
        .find(|it| it.is_child_of(spans.one("request")));
    let of_request = of_request.unwrap();
    assert_eq!(of_request.get("gpu.busy_us"), 1130);
    let events = Vec::from_iter(of_request.events.iter().map(|event| &*event.name));
    assert_eq!(events, ["gemm", "(other)"]);

    let (batch, requests) = batch_and_requests();
    for download in [
        detailed_request(),
        [&batch[..], &requests].concat(),
        requests,
    ] {
        let file = as_otlp(&download);
        let (before, after) = (report(&file).json(), read_back(&sent("-", &[], &file)));
        assert_eq!(kernels(&after), kernels(&before));
        assert_eq!(after["devices"], before["devices"]);
        assert_eq!(after["warnings"], json!([]));
    }
}

#[test]
fn a_download_keeps_its_figures_under_every_budget() {
    let (batch, requests) = batch_and_requests();
    for download in [
        detailed_request(),
        [&batch[..], &requests].concat(),
        requests,
    ] {
        let file = as_otlp(&download);
        let trace = Trace::read(file.as_bytes()).unwrap();
        let before = report(&file).json();
        let totals = |report: &Value| {
            let rows = kernels(report);
            let count: u64 = rows.iter().map(|row| row.1).sum();
            let total_us: f64 = rows.iter().map(|row| row.2).sum();
            (count, total_us, report["devices"][0]["busy_us"].clone())
        };
        for budget in 1..=download.len() {
            let collector = Collector::start();
            let (_layer, guard) = collector.builder().build().unwrap();
            let options = SendOptions::new("run").max_spans(budget);
            trace.send(&guard.handle(), &options, |_, _| {}).unwrap();
            let spans = collector.spans_and_summaries();
            assert!(spans.len() <= budget.max(2), "{}", spans.tree());
            assert_eq!(
                totals(&read_back(&spans)),
                totals(&before),
                "{}",
                spans.tree()
            );
        }
    }
}

#[test]
fn each_launch_gets_a_summary_and_one_that_is_left_out_passes_its_work_upward() {
    let spans = sent("-", &[], &kineto(1));
    let summary = spans.one("gpu_summary");
    assert!(summary.is_child_of(spans.one("cudaLaunchKernel")));
    assert_eq!(
        (summary.start_time_unix_nano, summary.duration_ns()),
        (EPOCH_NS + 130_000, 1400)
    );
    assert_eq!(summary.get("gpu.queue_wait_us"), 25);
    assert_eq!(summary.get("gpu.device.name"), "GPU 0");

    let spans = sent("-", &["--max-spans", "1"], &kineto(3));
    assert_eq!(spans.tree(), "standard input(gpu_summary)");
    assert_eq!(spans.one("gpu_summary").get("gpu.busy_us"), 7);
    assert_eq!(kernels(&read_back(&spans)), [("gemm", 3, 7.0)]);
}

#[test]
fn a_programs_trace_file_with_batches_is_sent_with_each_kernel_once() {
    let file = include_str!("../fixtures/format-1-batches.json");
    let counts = |report: &Value| Vec::from_iter(kernels(report).iter().map(|row| row.1));
    for options in [&[][..], &["--max-spans", "12"]] {
        let after = read_back(&sent("-", options, file));
        assert_eq!(counts(&after), [9, 9]);
        assert_eq!(after["warnings"], json!([]));
    }
}

#[test]
fn a_signature_is_sent_in_its_short_form_and_is_still_the_same_kernel() {
    let signature = format!("void deep_ep::dispatch<true>({}int)", "float*, ".repeat(20));
    let file = chrome(&[("kernel", &signature, 0, 9)]);
    let spans = sent("-", &[], &file);
    let short = &spans.one("gpu_summary").events[0].name;
    assert!(short.starts_with("dispatch<true> #"), "{short}");
    let kernel = spans.one(&format!("gpu_collective: {short}"));
    assert_eq!(kernel.get("gpu.kernel.signature"), &*signature);
    assert!(
        tenzr(&["report", "-"], &file)
            .stdout
            .contains(&format!("  {short}\n"))
    );

    let base = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&base, download_of(&sent("-", &["--max-spans", "2"], &file))).unwrap();
    let diff = tenzr(&["diff", text(base.path()), "-", "--json"], &file).json();
    assert_eq!(column(&diff["kernels"], "change_pct"), [(&**short, 0.0)]);
}

#[test]
fn the_cards_of_two_processes_stay_apart_when_one_process_sends_them() {
    let kernel = |pid| span(pid, (1, 0), "gpu_kernel: gemm", (0, 100)).in_process("node", pid);
    let after = read_back(&sent("-", &[], &as_otlp(&[kernel(1), kernel(2)])));
    let expected = [("Model X", 100.0), ("Model X #2", 100.0)];
    assert_eq!(column(&after["devices"], "busy_us"), expected);
}

#[test]
fn a_trace_with_no_wall_clock_ends_now() {
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (options, file) in [
        (&[][..], chrome(&[("kernel", "gemm", 5, 9)])),
        (&["--now"], kineto(1)),
    ] {
        let end = sent("-", options, &file)
            .one("gpu_kernel: gemm")
            .end_time_unix_nano
            / 1_000_000_000;
        assert!((before - 1..before + 600).contains(&end));
    }
}

#[test]
fn the_environment_names_the_endpoint_and_cannot_overwrite_the_input() {
    let (collector, file) = (Collector::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, FIXTURE).unwrap();
    let mut command = command(&["send", text(file.path())]);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
        .env("TENZR_TRACE_FILE", file.path());
    assert_eq!(run(&mut command, "").code, 0);
    assert_eq!(collector.spans_and_summaries().len(), 15);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), FIXTURE);
    run(command.env("OTEL_SDK_DISABLED", "true"), "").refused(&["OTEL_SDK_DISABLED"]);
}

#[test]
fn a_refusal_or_bad_input_is_a_failure() {
    let collector = Collector::start();
    send(&collector, "-", &["--traceparent", "00-zz"], FIXTURE).refused(&["traceparent", "00-zz"]);
    send(&collector, "-", &["--max-spans", "0"], FIXTURE).refused(&["--max-spans"]);
    send(&collector, "-", &[], "[]").refused(&["no events"]);
    assert!(collector.requests().is_empty());
    collector.answer(|_| Answer::invalid());
    let ran = send(&collector, "-", &[], FIXTURE);
    ran.refused(&["15 spans lost", "no thank you"]);
    assert_eq!(ran.stderr.matches("15 spans lost").count(), 1, "{ran:?}");
}

#[test]
fn a_folder_gives_a_trace_for_each_rank_and_an_old_one_names_the_remedy() {
    let collector = Collector::start();
    let ran = send(&collector, &crate::cases::path("all-to-all"), &[], "");
    assert_eq!(ran.stdout.matches("Sent trace").count(), 4, "{ran:?}");
    let spans = collector.spans_and_summaries();
    let ids = std::collections::HashSet::<_>::from_iter(spans.iter().map(|it| &it.trace_id));
    assert_eq!(ids.len(), 4);

    let old = otlp(&otlp_spans(Value::from));
    assert!(
        send(&collector, "-", &[], &old)
            .stdout
            .contains("add --now")
    );
    assert!(
        !send(&collector, "-", &["--now"], &old)
            .stdout
            .contains("add --now")
    );
    let large = chrome(&Vec::from_iter(
        (0..9500).map(|at| ("kernel", "k", at, at + 1)),
    ));
    assert!(
        send(&collector, "-", &[], &large)
            .stdout
            .contains("add --max-spans")
    );
}

#[test]
fn what_another_thread_launches_during_a_step_is_under_that_step() {
    let event = |category, name, tid, ts, dur| {
        let pid = if category == "kernel" { 0 } else { 9 };
        let args = if dur < 50 {
            json!({"correlation": 1})
        } else {
            json!({})
        };
        json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args})
    };
    let trace = json!([
        event("user_annotation", "ProfilerStep#1", 1, 0, 1000),
        event("cpu_op", "MmBackward0", 2, 500, 100),
        event("cuda_runtime", "cudaLaunchKernel", 2, 510, 5),
        event("kernel", "gemm", 7, 520, 40),
    ]);
    let spans = sent("-", &[], &trace.to_string());
    assert_eq!(
        spans.named("MmBackward0")[0].parent_span_id,
        spans.named("ProfilerStep#1")[0].span_id
    );
}
