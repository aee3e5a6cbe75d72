//! From the pipeline's records to captures and streamed files.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{Trace, TraceFile, TraceRecorder};
use crate::ErrorKind;
use crate::record::{
    Attributes, Batch, Class, Named, Note, Sample, SpanContext, SpanRecord, TraceId, Track, keys,
};
use crate::sys::clock;

const HOSTILE: &str = "</script><img src=x onerror=\"window.injected=1\">";
const AWKWARD: &str = "C:\\dir \"quoted\"\n\u{1b}[31m 🦀";

struct Program {
    batch: Batch,
    start_ns: u64,
}

impl Program {
    fn time(&self, us: u64) -> u64 {
        self.start_ns + us * 1000
    }

    fn span(
        &self,
        name: &str,
        class: Class,
        [start_us, end_us]: [u64; 2],
        parent: Option<&SpanRecord>,
    ) -> SpanRecord {
        let root = SpanContext {
            // A summary names its requests' traces, and this is the one in the fixture.
            trace_id: match name {
                "request" => TraceId(0x9655_396c_f9dc_ed95_da22_bf76_191d_ac6e),
                _ => TraceId::random(),
            },
            ..SpanContext::NONE
        };
        let mut span = SpanRecord::default();
        span.restart(&parent.map_or(root, SpanRecord::context), class);
        (span.name, span.thread_name) = (name.into(), "main".into());
        (span.head.start_ns, span.head.end_ns) = (self.time(start_us), self.time(end_us));
        span.head.thread_id = 41;
        if !matches!(class, Class::Span | Class::Range | Class::Sync) {
            span.head.track = Track::Device {
                device: 0,
                stream: 7,
            };
            span.head.launch_ns = self.time(40);
            span.attributes.set(keys::gpu::DEVICE_NAME, "Model X");
        }
        span
    }

    fn sample(&mut self, name: &'static str, readings: [f64; 3]) {
        for (us, value) in [0, 500, 1000].into_iter().zip(readings) {
            let (source, attributes, time_ns) =
                ("gpu0 Model X".into(), Attributes::default(), self.time(us));
            self.batch.push_note(Note::Sample(Sample {
                name: name.into(),
                unit: "",
                source,
                attributes,
                time_ns,
                value,
            }));
        }
    }
}

/// Every kind of record, children first as they end.
fn program() -> Batch {
    let mut it = Program {
        batch: Batch::default(),
        start_ns: clock::now_ns(),
    };
    let mut request = it.span("request", Class::Span, [0, 1000], None);
    request.attributes.set("bytes", 5);
    request.attributes.set("ratio", f64::NAN);
    request.push_event(it.time(20), "cache miss", &Attributes::for_event(0));
    let scope = it.span(
        "gpu_kernel: infer",
        Class::Scope,
        [150, 900],
        Some(&request),
    );
    let mut upload = it.span(
        "gpu_transfer: upload",
        Class::Transfer,
        [50, 150],
        Some(&request),
    );
    upload.attributes.set(keys::gpu::TRANSFER_BYTES, 4096);
    let mut tasks =
        [[10, 600], [300, 990], [350, 400]].map(|us| it.span("task", Class::Span, us, None));
    tasks.iter_mut().for_each(|task| task.head.is_async = true);
    let spans = [
        it.span(AWKWARD, Class::Range, [10, 60], Some(&request)),
        upload,
        it.span(
            "gpu_kernel: matmul",
            Class::Kernel,
            [150, 350],
            Some(&scope),
        ),
        it.span(
            "gpu_kernel: softmax",
            Class::Kernel,
            [300, 450],
            Some(&scope),
        ),
        it.span(
            &format!("gpu_kernel: {HOSTILE}"),
            Class::Kernel,
            [450, 460],
            Some(&scope),
        ),
        it.span(
            "gpu_kernel: matmul",
            Class::Kernel,
            [550, 850],
            Some(&scope),
        ),
        scope,
        it.span(
            "gpu_collective: all_reduce",
            Class::Collective,
            [800, 950],
            Some(&request),
        ),
        it.span("gpu_sync: wait", Class::Sync, [700, 980], Some(&request)),
        request,
    ];
    spans
        .iter()
        .chain(&tasks)
        .for_each(|span| it.batch.push(span.view()));
    it.batch.push_note(Note::Instant {
        name: "checkpoint".into(),
        time_ns: it.time(500),
        thread_id: 41,
    });
    it.batch.push_note(Note::Name(
        Named::Stream {
            device: 0,
            stream: 7,
        },
        "compute".into(),
    ));
    it.sample("hw.power", [100.0, 300.0, 200.0]);
    it.sample("hw.energy", [0.0, 0.125, 0.25]);
    it.sample("hw.gpu.memory.usage", [1024.0, 4096.0, 2048.0]);
    it.sample("hw.throttled.thermal", [0.0, 1.0, 0.0]);
    it.batch
}

fn stream(path: &Path, batch: &Batch) -> TraceFile {
    let mut file = TraceFile::create(path, None).unwrap();
    file.batch(batch).unwrap();
    file.set_lost(&[("queue full".into(), 3)]);
    file.flush().unwrap();
    file
}

#[test]
fn a_capture_and_its_file_give_the_same_analysis() {
    let (folder, batch) = (tempfile::tempdir().unwrap(), program());
    let mut recorder = TraceRecorder::new(true);
    recorder.batch(&batch);
    recorder.set_lost(&[("queue full".into(), 3)]);
    let capture = recorder.finish();
    let fixture = Trace::read(&include_bytes!("../../tests/fixtures/format-1.json")[..]).unwrap();
    assert_eq!(fixture.summary().to_json(), capture.summary().to_json());
    for name in ["trace.json", "trace.json.gz"] {
        let path = folder.path().join(name);
        capture.export_chrome_trace(&path).unwrap();
        assert_eq!(Trace::open(&path).unwrap().summary(), capture.summary());
        stream(&path, &batch).finish().unwrap();
        assert_eq!(Trace::open(&path).unwrap().summary(), capture.summary());
    }
    // For .ci/checks/perfetto, and to make the fixture of a new format version.
    if let Some(path) = std::env::var_os("TENZR_TEST_KEEP_TRACE") {
        fs::copy(folder.path().join("trace.json"), path).unwrap();
    }
}

#[test]
fn a_streamed_file_is_whole_json_after_every_flush() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let mut file = TraceFile::create(&path, None).unwrap();
    for round in 0..3 {
        let document: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let events = document["traceEvents"].as_array().unwrap();
        assert_eq!(
            events
                .iter()
                .filter(|event| event["name"] == AWKWARD)
                .count(),
            round
        );
        file.batch(&program()).unwrap();
        file.flush().unwrap();
    }
}

#[test]
fn each_launch_has_an_arrow_that_ends_on_the_lane_of_its_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    stream(&path, &program()).finish().unwrap();
    let document: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    let find = |wanted: &dyn Fn(&Value) -> bool| events.iter().find(|event| wanted(event)).unwrap();
    let (matmul, softmax) = (
        find(&|it| it["name"] == "matmul"),
        find(&|it| it["name"] == "softmax"),
    );
    assert_ne!(matmul["tid"], softmax["tid"]);
    for kernel in [matmul, softmax] {
        let end =
            find(&|it| it["ph"] == "f" && it["tid"] == kernel["tid"] && it["ts"] == kernel["ts"]);
        assert_eq!(
            find(&|it| it["ph"] == "s" && it["id"] == end["id"])["tid"],
            41
        );
    }
}

#[test]
fn a_copy_that_the_host_timed_is_host_time_and_makes_no_device() {
    let mut it = Program {
        batch: Batch::default(),
        start_ns: clock::now_ns(),
    };
    let mut staging = it.span("gpu_transfer: input", Class::Transfer, [0, 5], None);
    staging.head.track = Track::Host;
    it.batch.push(staging.view());
    let mut recorder = TraceRecorder::new(true);
    recorder.batch(&it.batch);
    let summary = recorder.finish().summary();
    assert_eq!(
        (summary.devices.len(), &*summary.host_spans[0].name),
        (0, "gpu_transfer: input")
    );
}

/// The reports on a capture of some records and on their file, which must agree.
fn analysed(batch: &Batch) -> crate::analysis::ProfileSummary {
    let mut recorder = TraceRecorder::new(true);
    recorder.batch(batch);
    recorder.set_lost(&[("queue full".into(), 3)]);
    let file = tempfile::NamedTempFile::new().unwrap();
    stream(file.path(), batch).finish().unwrap();
    let summary = Trace::open(file.path()).unwrap().summary();
    assert_eq!(recorder.finish().summary(), summary);
    summary
}

#[test]
fn a_trace_file_has_one_device_for_each_card_whatever_its_numbers() {
    let mut it = Program {
        batch: Batch::default(),
        start_ns: clock::now_ns(),
    };
    // Two processes share the first card. Then one goes, and another card takes over its number.
    for (device, uuid, us) in [
        (65536, "aa", [0, 100]),
        (65537, "aa", [100, 300]),
        (65537, "bb", [300, 700]),
        (65536, "aa", [700, 710]),
    ] {
        let mut kernel = it.span("gpu_kernel: gemm", Class::Kernel, us, None);
        kernel.head.track = Track::Device { device, stream: 0 };
        kernel.attributes.set(keys::gpu::DEVICE_UUID, uuid);
        it.batch.push(kernel.view());
    }
    let devices = analysed(&it.batch).devices;
    let busy = Vec::from_iter(devices.iter().map(|device| (&*device.name, device.busy_us)));
    assert_eq!(busy, [("Model X", 310.0), ("Model X #2", 400.0)]);
}

#[test]
fn the_sums_on_a_requests_span_for_its_batch_add_nothing_to_a_trace_file() {
    let mut it = Program {
        batch: Batch::default(),
        start_ns: clock::now_ns(),
    };
    let request = it.span("request", Class::Span, [0, 1000], None);
    let mut batch = it.span("forward", Class::Span, [100, 900], None);
    let mut kernel = it.span("gpu_kernel: gemm", Class::Kernel, [500, 800], Some(&batch));
    kernel.attributes.set(keys::gpu::QUEUE_WAIT_US, 50);
    let mut share = it.span(
        "gpu_batch: forward",
        Class::Share,
        [500, 800],
        Some(&request),
    );
    share.head.track = Track::Host;
    share.attributes.set(keys::gpu::BUSY_US, 300);
    share.attributes.set(keys::gpu::QUEUE_WAIT_US, 50);
    let mut runs = Attributes::for_event(8);
    runs.set(keys::gpu::COUNT, 1);
    runs.set(keys::gpu::DURATION_US, 300);
    share.push_event(it.time(500), "gemm", &runs);
    for span in [&mut batch, &mut share] {
        span.attributes.set(keys::gpu::BATCH_ID, "ab");
    }
    for span in [kernel, batch, share, request] {
        it.batch.push(span.view());
    }
    let report: Value = serde_json::from_str(&analysed(&it.batch).to_json()).unwrap();
    assert_eq!(report["total_events"], 4, "its events are no marks");
    assert_eq!(report["kernels"][0]["count"], 1);
    let request = &report["requests"][0];
    assert_eq!(
        [&request["device_us"], &request["queue_wait_us"]],
        [300.0, 50.0]
    );
}

#[test]
fn a_bad_path_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let error = TraceFile::create(&folder.path().join("missing/trace.json"), None)
        .err()
        .unwrap();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert!(error.to_string().contains("missing"), "{error}");
}
