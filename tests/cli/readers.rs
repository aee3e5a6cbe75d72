//! Each format, in the shapes in which it reaches people.

use std::io::Read;

use serde_json::{Value, json};
use tenzr::format::Trace;

use crate::helpers::{FIXTURE, chrome, gzip, otlp, otlp_spans, report, summary, xplane};

/// Every number as a string, and the rest as it was.
fn quoted(value: Value) -> Value {
    match value {
        Value::Number(number) => number.to_string().into(),
        Value::Array(items) => items.into_iter().map(quoted).collect(),
        Value::Object(members) => members
            .into_iter()
            .map(|(key, it)| (key, quoted(it)))
            .collect(),
        other => other,
    }
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let plain = chrome(&[("kernel", "gemm 🦀", 0, 10), ("cpu_op", "mm", 0, 4)]);
    for original in [FIXTURE, &plain, &otlp(&otlp_spans(Value::from))] {
        let document: Value = serde_json::from_str(original).unwrap();
        let pretty = format!("\n{document:#}\n");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{pretty}")
                .encode_utf16()
                .flat_map(bytes)
                .collect()
        };
        let (head, tail) = original.as_bytes().split_at(50);
        let variants: [Vec<u8>; 8] = [
            format!("\u{feff}{original}").into(),
            pretty.replace('\n', "\r\n").into(),
            quoted(document)
                .to_string()
                .replace('🦀', "\\ud83e\\udd80")
                .into(),
            gzip(format!("\u{feff}{pretty}")),
            [gzip(head), gzip(tail)].concat(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            pretty.clone().into(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(summary(variant), summary(original), "variant {index}");
        }
    }
}

#[test]
fn a_slow_pipe_and_events_larger_than_the_buffer_change_nothing() {
    struct Trickle<'a>(&'a [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.by_ref().take(3).read(buffer)
        }
    }
    let long = "\\é\"".repeat(40_000);
    let mut events: Vec<_> = (0..3000)
        .map(|us| ("kernel", "gemm", us * 2, us * 2 + 1))
        .collect();
    events.push(("kernel", &long, 0, 1));
    let found = Trace::read(Trickle(chrome(&events).as_bytes()))
        .unwrap()
        .summary();
    assert_eq!(
        (found.devices[0].busy_us, &found.kernels[1].name),
        (3000.0, &long)
    );
}

#[test]
fn begin_and_end_events_pair_up_in_any_order_in_a_bare_array() {
    let edge = |ph, name, ts| json!({"ph": ph, "name": name, "cat": "op", "pid": "app", "tid": 1, "ts": ts});
    let mut edges = vec![
        edge("B", "step", 0),
        edge("B", "layer", 10),
        edge("E", "", 50),
        edge("E", "", 100),
    ];
    let whole = summary(chrome(&[("op", "step", 0, 100), ("op", "layer", 10, 50)]));
    assert_eq!(summary(json!(edges).to_string()), whole);
    edges.reverse();
    assert_eq!(summary(json!(edges).to_string()), whole);
}

#[test]
fn asynchronous_operations_that_overlap_keep_their_own_time() {
    let edge = |ph, id, ts| json!({"ph": ph, "name": "fetch", "cat": "net", "id": id, "pid": 1, "tid": ts, "ts": ts});
    let trace = json!([
        edge("b", 1, 0),
        edge("b", 2, 10),
        edge("e", 2, 30),
        edge("e", 1, 100)
    ]);
    let fetch = summary(trace.to_string()).host_spans.remove(0);
    assert_eq!((fetch.count, fetch.self_us), (2, 120.0));
}

#[test]
fn operations_that_share_an_id_are_told_apart_by_process_or_name() {
    let local = |ph, name: &str, ts| json!({"ph": ph, "name": name, "id2": {"local": 1}, "pid": name, "ts": ts});
    let legacy = |ph, name, ts| json!({"ph": ph, "name": name, "id": 1, "ts": ts});
    for trace in [
        json!([
            local("b", "a", 0),
            local("b", "b", 10),
            local("e", "a", 20),
            local("e", "b", 100)
        ]),
        json!([
            legacy("S", "a", 0),
            legacy("S", "b", 10),
            legacy("F", "a", 20),
            legacy("F", "b", 100)
        ]),
    ] {
        let spans = summary(trace.to_string()).host_spans;
        assert_eq!([spans[0].total_us, spans[1].total_us], [90.0, 20.0]);
    }
}

#[test]
fn a_users_words_mean_nothing_to_the_analysis() {
    let found = summary(chrome(&[
        ("trace", "mine", 0, 5),
        ("Trace", "PyTorch Profiler (0)", 0, 9),
    ]));
    assert!(matches!(&found.host_spans[..], [span] if span.name == "mine"));
    let own = r#"[{"ph":"X","ts":0,"dur":1,"tenzr":{"kind":"kernel"},"args":{"bytes":5}}]"#;
    assert_eq!(summary(own).kernels[0].bytes, None);
}

#[test]
fn times_since_1970_stay_exact() {
    let kernel = |ts| {
        format!(r#"{{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":0,"ts":{ts},"dur":0.003}}"#)
    };
    let found = summary(format!(
        "[{},{}]",
        kernel("1751410836123456.789"),
        kernel("1751410836123456.791")
    ));
    assert_eq!(found.devices[0].busy_us, 0.005);
}

#[test]
fn a_cut_file_gives_its_whole_events_and_says_where_it_was_cut() {
    let whole = chrome(&[
        ("kernel", "a", 0, 10),
        ("kernel", "b", 10, 20),
        ("kernel", "c", 20, 30),
    ]);
    let after_comma = whole.rfind("},").unwrap() + 2;
    for length in after_comma - 1..whole.len() - 2 {
        let found = summary(&whole[..length]);
        assert_eq!(found.devices[0].busy_us, 20.0);
        assert_eq!(
            found.warnings,
            [format!(
                "the file is cut short at byte {length}; whole events read: 2"
            )]
        );
    }
    let ran = report(&whole[whole.find('[').unwrap()..after_comma]);
    assert!(ran.code == 0 && ran.stderr.contains("cut short"), "{ran:?}");

    let zero_filled = summary([&whole.as_bytes()[..after_comma], &[0; 100_000]].concat());
    assert!(zero_filled.total_events == 2 && zero_filled.warnings[0].contains("cut short"));

    let packed = gzip(FIXTURE);
    for length in [packed.len() * 3 / 4, packed.len() - 4] {
        let found = summary(&packed[..length]);
        assert!(
            found.total_events > 0 && found.warnings[0].contains("cut short"),
            "{found:?}"
        );
    }
}

#[test]
fn a_damaged_name_is_repaired_and_its_offset_given() {
    let trace = chrome(&[("kernel", "sound", 0, 1), ("kernel", "NAME", 1, 10)]);
    let (before, after) = trace.split_once("NAME").unwrap();
    for (written, read) in [
        (&b"C:\\users\\x"[..], "C:\\users\\x"),
        (b"a\xff\xfeb", "a\u{fffd}\u{fffd}b"),
        (b"\\ud800", "\\ud800"),
    ] {
        let found = summary([before.as_bytes(), written, after.as_bytes()].concat());
        assert_eq!((&*found.kernels[0].name, found.total_events), (read, 2));
        assert!(
            found.warnings[0].ends_with(&format!("at byte {}", before.len() - 1)),
            "{found:?}"
        );
    }
    let found = summary(format!("{before}a\"b{after}"));
    assert_eq!((&*found.kernels[0].name, found.total_events), ("sound", 1));
    assert!(
        found.warnings[0].starts_with("damaged events left out: 1"),
        "{found:?}"
    );
}

#[test]
fn events_that_cannot_be_used_are_counted_in_warnings() {
    let found = summary(
        r#"[{"ph":"X","name":"ok","ts":0,"dur":9,"args":{"loss":NaN}}, {"ph":"X","ts":0,"dur":-1}, {"ph":"X","dur":1},
            {"ph":"O","ts":1}, {"ph":"E","ts":1}, {"ph":"B","name":"open","ts":4}, {"name":"?"}, {},]"#,
    );
    assert_eq!((found.total_events, found.host_spans[0].total_us), (2, 5.0));
    let parts = [
        "no \"ph\": 1",
        "negative: 2, the first at byte 60",
        "'O'",
        "never end",
        "nothing began",
    ];
    assert_eq!(found.warnings.len(), parts.len());
    assert!(
        found
            .warnings
            .iter()
            .zip(parts)
            .all(|(warning, part)| warning.contains(part)),
        "{found:?}"
    );
}

#[test]
fn otlp_reads_alike_with_strings_or_numbers_in_one_document_or_in_lines() {
    let expected = summary(otlp(&otlp_spans(Value::from)));
    assert_eq!(
        (expected.total_events, expected.total_duration_us),
        (4, 10.001)
    );
    let device = &expected.devices[0];
    assert_eq!(
        (&*device.name, device.busy_us, device.compute_us),
        ("Model X", 4.3, 0.3)
    );
    assert_eq!(
        (expected.kernels.len(), expected.transfers[0].bytes),
        (1, Some(4096))
    );
    for time in [Value::from, |ns: u64| ns.to_string().into()] {
        let spans = otlp_spans(time);
        assert_eq!(summary(otlp(&spans)), expected);
        let lines: Vec<_> = spans.chunks(1).rev().map(otlp).collect();
        assert_eq!(summary(format!("[\n  {}\n]", lines.join(",\n"))), expected);
        assert_eq!(
            summary(format!(
                "{{\"resourceMetrics\":[]}}\n{}\n",
                lines.join("\n")
            )),
            expected
        );
    }
}

#[test]
fn the_answers_of_jaeger_and_tempo_are_otlp_too() {
    let plain = otlp(&otlp_spans(Value::from));
    for key in ["result", "trace"] {
        let answer = format!(r#"{{"{key}":{plain},"metrics":{{}}}}"#);
        assert_eq!(summary(answer), summary(&plain));
    }
}

#[test]
fn kernels_that_an_export_omitted_are_owned_up_to() {
    let mut spans = otlp_spans(Value::from);
    spans[1]["attributes"][2] = json!({"key": "gpu.omitted.count", "value": {"intValue": "7"}});
    let found = summary(otlp(&spans));
    assert!(
        found.lost_records == 7 && found.warnings[0].contains("omitted"),
        "{found:?}"
    );
}

#[test]
fn an_exported_copy_that_the_host_timed_is_not_device_work() {
    let mut spans = otlp_spans(Value::from);
    spans[3]["attributes"][1] = json!({"key": "gpu.backend", "value": {"stringValue": "wgpu"}});
    spans[3]["attributes"][2] = json!({"key": "gpu.timing", "value": {"stringValue": "host"}});
    let found = summary(otlp(&spans));
    assert_eq!(
        (found.devices[0].busy_us, &*found.host_spans[1].name),
        (0.3, "gpu_transfer: read")
    );
}

#[test]
fn only_the_streams_of_an_xplane_are_work() {
    let found = summary(xplane());
    let device = &found.devices[0];
    assert_eq!(
        (device.total_us, device.compute_us, device.transfer_us),
        (6.0, 2.0, 1.0)
    );
    assert_eq!(
        (&*found.kernels[0].name, found.transfers[0].bytes),
        ("fusion", Some(640))
    );
    assert_eq!(
        summary(gzip([xplane(), vec![0]].concat())),
        found,
        "with a plugin's NUL"
    );
    assert_eq!(summary(b"\x22\x04host").total_events, 0, "an empty profile");
}
