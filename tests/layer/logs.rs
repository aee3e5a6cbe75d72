//! Trace ids on the lines of `tracing_subscriber::fmt`.

use std::io::{Read, Seek};

use tenzr::{SpanExt, with_trace_ids};
use tracing::{info, info_span};
use tracing_subscriber::fmt::{self, format::FmtSpan};
use tracing_subscriber::layer::Layered;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::support::{Collector, Spans};
use crate::{TRACEPARENT, hex};

type Base = Layered<tenzr::TenzrLayer, Registry>;
type Logs = fmt::Layer<Base, fmt::format::DefaultFields, fmt::format::Format, std::fs::File>;

/// What the program logs, and what it exports.
fn run<L>(configure: impl FnOnce(Logs) -> L, program: impl FnOnce()) -> (String, Spans)
where
    L: Layer<Base> + Send + Sync,
{
    let (collector, mut file) = (Collector::start(), tempfile::tempfile().unwrap());
    let (layer, guard) = collector.builder().build().unwrap();
    let logs = configure(fmt::layer().with_writer(file.try_clone().unwrap()));
    tracing::subscriber::with_default(Registry::default().with(layer).with(logs), program);
    guard.shutdown().unwrap();
    let mut text = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    (text, collector.spans())
}

fn ids(spans: &Spans, name: &str) -> [String; 2] {
    [&spans.one(name).trace_id, &spans.one(name).span_id].map(|id| hex(id))
}

fn nested() {
    info!("outside");
    let outer = info_span!("outer").entered();
    let _inner = info_span!("inner").entered();
    info!("a \"quote\" }}");
    info!(parent: &*outer, "for the outer one");
    info!(parent: None, "for none");
}

#[test]
fn a_line_of_text_gains_its_spans_ids_and_keeps_its_colors() {
    for has_colors in [false, true] {
        let usual = |logs: Logs| logs.with_ansi(has_colors).without_time();
        let (before, _) = run(usual, nested);
        let (after, spans) = run(|logs| usual(logs).map_event_format(with_trace_ids), nested);
        let suffix = |name| {
            let [trace, span] = ids(&spans, name);
            format!(" trace_id={trace} span_id={span}")
        };
        let added = ["".into(), suffix("inner"), suffix("outer"), "".into()];
        let lines = before.lines().zip(added);
        let expected: String = lines.map(|(line, ids)| format!("{line}{ids}\n")).collect();
        assert_eq!(after, expected);
        assert_eq!(after.contains('\x1b'), has_colors);
    }
}

#[test]
fn a_line_of_json_gains_two_keys() {
    let (text, spans) = run(|logs| logs.json().map_event_format(with_trace_ids), nested);
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let lines: Vec<_> = text.lines().map(parse).collect();
    let [trace, span] = ids(&spans, "inner");
    assert_eq!(lines[1]["fields"]["message"], "a \"quote\" }");
    assert_eq!(lines[1]["trace_id"], trace);
    assert_eq!(lines[1]["span_id"], span);
    assert_eq!(lines[0].get("trace_id"), None);
}

#[test]
fn a_span_that_has_logged_can_still_join_its_callers_trace() {
    let logs = |logs: Logs| (logs.with_span_events(FmtSpan::FULL)).map_event_format(with_trace_ids);
    let (text, spans) = run(logs, || {
        let request = info_span!("request").entered();
        info!("started");
        request.set_traceparent(TRACEPARENT).unwrap();
        info!("joined");
    });
    let [trace, span] = ids(&spans, "request");
    assert!(TRACEPARENT.contains(&trace));
    assert!(text.contains(&format!("joined trace_id={trace} span_id={span}\n")));
}

#[test]
fn a_field_that_logs_while_its_span_is_being_made_does_not_hang() {
    struct Talkative;
    impl std::fmt::Debug for Talkative {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            info!("formatting");
            f.write_str("done")
        }
    }
    let program = || {
        let _outer = info_span!("outer").entered();
        info_span!("request", field = ?Talkative);
    };
    let (_, spans) = run(|logs| logs.map_event_format(with_trace_ids), program);
    assert_eq!(spans.one("request").get("field"), "done");
}
