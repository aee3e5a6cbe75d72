//! Input that is wrong, damaged or over a limit.

use std::io::{self, Read};

use tenzr::ErrorKind;
use tenzr::format::Trace;

use crate::helpers::{FIXTURE, gzip, report, tenzr, xplane};

#[test]
fn what_is_not_a_trace_is_refused_with_the_cause_and_the_place() {
    for (input, parts) in [
        ("", &["empty"][..]),
        (" \r\n", &["empty"]),
        (
            "name,start\nmatmul,0\n",
            &["not a trace", "name,start", "Chrome trace JSON"],
        ),
        ("\"name\",\"start\"\n", &["not a trace"]),
        ("\u{1b}[2J", &["not a trace", "\\x1b"]),
        (r#"{"name": "left-pad"}"#, &["not a trace", "traceEvents"]),
        (r#"[{"name": "left-pad"}]"#, &["not a trace", "byte 1"]),
        (r#"{"resourceMetrics": []}"#, &["not a trace", "metrics"]),
        (r#"{"result": [1], "trace": {}}"#, &["not a trace"]),
        (r#"[{"resourceLogs": []}]"#, &["not a trace", "logs"]),
        ("PK\x03\x04", &["a zip archive", "unpack it"]),
        ("\n\x04\x12\x02\x12\x00", &["byte 2 is not an XPlane"]),
        ("[1, 2]", &["expected a trace event", "byte 1"]),
        (r#"{"traceEvents": 7}"#, &["expected an array", "byte 16"]),
        (r#"{"traceEvents": [{"ph""#, &["cut short at byte 22"]),
        (
            "[\n{\"ph\":\"X\",\n\"ts\":\"soon\"}]",
            &["\"ts\" is \"soon\"", "byte 18 (line 3)"],
        ),
        (r#"[{"ph":"X","ts":1e300}]"#, &["1e300", "range"]),
        ("[] []", &["more data follows", "byte 3"]),
    ] {
        report(input).refused(parts);
    }
    report(gzip(gzip(FIXTURE))).refused(&["gzipped twice"]);
    tenzr(&["report", "no-such.json"], "").refused(&["no-such.json", "cannot open"]);
    assert_eq!(
        Trace::open("no-such.json").unwrap_err().kind(),
        ErrorKind::Io
    );
}

#[test]
fn a_file_of_a_later_format_asks_for_an_upgrade() {
    report(FIXTURE.replace("\"format\":1", "\"format\":2")).refused(&["version 2", "upgrade"]);
}

#[test]
fn damaged_gzip_and_protobuf_are_refused() {
    let mut packed = gzip(FIXTURE);
    let checksum = packed.len() - 6;
    packed[checksum] ^= 1;
    report(packed).refused(&["damaged gzip"]);
    let mut plane = xplane();
    report(&plane[..40]).refused(&["XPlane is cut short", "byte 0"]);
    plane[3] = 0x12;
    plane[4] = 0xff;
    report(plane).refused(&["damaged XPlane", "byte 3"]);
}

#[test]
fn deep_nesting_is_refused_wherever_it_is() {
    for start in [
        r#"{"other":"#,
        r#"[{"args":"#,
        r#"{"resourceSpans":[{"resource":{"attributes":[{"value":"#,
    ] {
        report(format!("{start}{}", "{\"a\":[".repeat(100_000))).refused(&["limit of 100 levels"]);
    }
}

#[test]
fn size_limits_refuse_without_reading_to_the_end() {
    let megabyte = gzip([b' '; 1 << 20]);
    let bomb = [gzip("["), megabyte.repeat(4096)].concat();
    let mut unread = &bomb[..];
    let error = Trace::read(&mut unread).unwrap_err();
    assert!(error.to_string().contains("500 times its size"), "{error}");
    assert!(unread.len() > bomb.len() * 9 / 10);
    tenzr(&["report", "-", "--max-unpacked-mib", "2"], bomb).refused(&["limit of 2097152 bytes"]);

    let error = Trace::read(b"[{\"name\":\"".chain(io::repeat(b'a'))).unwrap_err();
    assert_eq!(
        error.to_string(),
        "one value is larger than the limit of 64 MiB at byte 1 (line 1)"
    );
}

#[test]
fn utf16_that_is_cut_at_any_byte_gives_its_whole_events() {
    let event = r#"{"ph":"X","name":"🦀","ts":1,"dur":2,"pid":1,"tid":1}"#;
    let encode =
        |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
    let first = encode(&format!("\u{feff}{{\"traceEvents\":[{event},"));
    let second = encode(event);
    for length in 0..second.len() {
        let trace = Trace::read(&[&first, &second[..length]].concat()[..]).unwrap();
        let warnings = trace.warnings().join("\n");
        assert!(
            warnings.contains("whole events read: 1"),
            "{length}: {warnings}"
        );
    }
}
