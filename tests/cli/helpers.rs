//! Running the command, and writing small traces.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{bytes, uint64};
use serde_json::{Value, json};
use tenzr::analysis::ProfileSummary;
use tenzr::format::Trace;

pub const FIXTURE: &str = include_str!("../fixtures/format-1.json");

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Checks that it failed as for bad input, with each of `parts` in the message.
    #[track_caller]
    pub fn refused(&self, parts: &[&str]) {
        assert_eq!((self.code, &*self.stdout), (2, ""), "{self:?}");
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{parts:?} in {self:?}"
        );
    }
}

/// The command, free of the settings of whoever runs the tests.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenzr"));
    for (name, _) in std::env::vars_os() {
        if ["OTEL_", "TENZR_", "TRACEPARENT"]
            .iter()
            .any(|it| name.to_string_lossy().starts_with(it))
        {
            command.env_remove(name);
        }
    }
    command.args(args);
    command
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // It may refuse the input before it has read all of it.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn tenzr(args: &[&str], input: impl AsRef<[u8]>) -> Ran {
    run(&mut command(args), input)
}

pub fn report(input: impl AsRef<[u8]>) -> Ran {
    tenzr(&["report", "-", "--json"], input)
}

#[track_caller]
pub fn summary(input: impl AsRef<[u8]>) -> ProfileSummary {
    Trace::read(input.as_ref()).unwrap().summary()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A PyTorch-like trace of (category, name, start, end), in microseconds.
pub fn chrome(events: &[(&str, &str, u32, u32)]) -> String {
    let events = events.iter().map(|&(category, name, start, end)| {
        let (pid, tid) = if category.starts_with("gpu") || category == "kernel" { (0, 7) } else { (900, 900) };
        json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end - start})
    });
    json!({"traceEvents": events.collect::<Value>()}).to_string()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub const EPOCH_NS: u64 = 1_751_410_836_123_456_789;

/// A request with a scope of two kernels under it, as tenzr exports them.
pub fn otlp_spans(time: fn(u64) -> Value) -> Vec<Value> {
    let span = |id: u8, parent: &str, name: &str, start_ns: u64, end_ns: u64| {
        json!({
            "traceId": "5B8EFFF798038103D269B633813FC60C",
            "spanId": format!("AB000000000000{id:02}"), "parentSpanId": parent, "name": name,
            "startTimeUnixNano": time(EPOCH_NS + start_ns), "endTimeUnixNano": time(EPOCH_NS + end_ns),
            "attributes": [
                {"key": "gpu.device.name", "value": {"stringValue": "Model X"}},
                {"key": "gpu_transfer.bytes", "value": {"intValue": time(4096)}},
                {"key": "list", "value": {"arrayValue": {"values": [{"doubleValue": 0.5}, {"boolValue": true}]}}},
            ],
        })
    };
    vec![
        span(1, "", "request", 0, 10_001),
        span(2, "ab00000000000001", "gpu_kernel: infer", 1000, 9000),
        span(3, "ab00000000000002", "gpu_kernel: matmul", 1000, 1300),
        span(4, "ab00000000000002", "gpu_transfer: read", 5000, 9000),
    ]
}

pub fn otlp(spans: &[Value]) -> String {
    let resource =
        json!({"attributes": [{"key": "service.name", "value": {"stringValue": "infer"}}]});
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}).to_string()
}

/// A GPU plane with a 2 µs kernel and a 1 µs copy on a stream, and a derived line over both.
pub fn xplane() -> Vec<u8> {
    let entry = |id, name: &[u8]| message(&[(1, id)], &[(2, &message(&[(1, id)], &[(2, name)]))]);
    let details = message(&[(1, 1)], &[(5, b"kind:Unknown size:640 dest:2")]);
    let kernel = message(&[(1, 1), (2, 0), (3, 2_000_000)], &[]);
    let copy = message(&[(1, 2), (2, 5_000_000), (3, 1_000_000)], &[(4, &details)]);
    let stream = message(
        &[(1, 1), (3, EPOCH_NS)],
        &[(2, b"Stream #1(Compute)"), (4, &kernel), (4, &copy)],
    );
    let whole = message(&[(1, 1), (3, 6_000_000)], &[]);
    let derived = message(&[(1, 2), (3, EPOCH_NS)], &[(2, b"XLA Ops"), (4, &whole)]);
    let (fusion, moved, stat) = (
        entry(1, b"fusion"),
        entry(2, b"moved"),
        entry(1, b"memcpy_details"),
    );
    let plane = message(
        &[(1, 1)],
        &[
            (2, b"/device:GPU:0"),
            (3, &stream),
            (3, &derived),
            (4, &fusion),
            (4, &moved),
            (5, &stat),
        ],
    );
    message(&[], &[(1, &plane), (4, b"host")])
}

/// A protobuf message of numbers and nested parts, each after its field's number.
pub fn message(numbers: &[(u32, u64)], parts: &[(u32, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    numbers
        .iter()
        .for_each(|(tag, number)| uint64::encode(*tag, number, &mut out));
    parts
        .iter()
        .for_each(|(tag, part)| bytes::encode(*tag, &part.to_vec(), &mut out));
    out
}

/// The name and one figure of each row of a list in a report.
#[track_caller]
pub fn column<'v>(list: &'v Value, key: &str) -> Vec<(&'v str, f64)> {
    let pair = |row: &'v Value| (row["name"].as_str().unwrap(), row[key].as_f64().unwrap());
    list.as_array().unwrap().iter().map(pair).collect()
}

/// All of a report's recommendations.
pub fn advice(report: &Value) -> String {
    let sentences = report["bottleneck"]["recommendations"].as_array().unwrap();
    Vec::from_iter(sentences.iter().filter_map(Value::as_str)).join(" ")
}
