//! Generated programs give the same trees through tenzr and through tracing-opentelemetry.
//!
//! `normal_form` holds every difference that is allowed, and docs/reference.md lists them.

use std::collections::BTreeMap;

use opentelemetry::trace::TracerProvider;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use proptest::prelude::*;
use tracing::field::Empty;
use tracing::span::EnteredSpan;
use tracing::{error, info, info_span};
use tracing_subscriber::prelude::*;

use crate::seeded;
use crate::support::{Span, Spans, Val, traced};

/// An index picks among the spans that the program still holds.
#[derive(Clone, Debug)]
enum Step {
    Open(i64, String),
    OpenUnder(usize),
    OpenRoot(&'static str),
    Enter(usize),
    Exit,
    Close(usize),
    Record(usize, f64),
    RecordUnsigned(usize, u32),
    Fail(usize, String),
    Follow(usize, usize),
    Event(bool, String),
    EventIn(usize),
    ErrorEvent,
}

fn step() -> impl Strategy<Value = Step> {
    let (index, word) = (|| 0..64usize, || "[a-zé\" ]{1,8}");
    prop_oneof![
        4 => (any::<i64>(), word()).prop_map(|(n, text)| Step::Open(n, text)),
        1 => index().prop_map(Step::OpenUnder),
        1 => prop::sample::select(&["server", "Client", "producer", "odd"][..]).prop_map(Step::OpenRoot),
        4 => index().prop_map(Step::Enter),
        2 => Just(Step::Exit),
        1 => index().prop_map(Step::Close),
        1 => (index(), -1e9..1e9).prop_map(|(at, n)| Step::Record(at, n)),
        1 => (index(), any::<u32>()).prop_map(|(at, n)| Step::RecordUnsigned(at, n)),
        1 => (index(), word()).prop_map(|(at, text)| Step::Fail(at, text)),
        1 => (index(), index()).prop_map(|(a, b)| Step::Follow(a, b)),
        2 => (any::<bool>(), word()).prop_map(|(flag, text)| Step::Event(flag, text)),
        1 => index().prop_map(Step::EventIn),
        1 => Just(Step::ErrorEvent),
    ]
}

fn run(program: &[Step]) {
    let (mut held, mut entered) = (Vec::<tracing::Span>::new(), Vec::<EnteredSpan>::new());
    for (serial, step) in (0i64..).zip(program) {
        let pick = |index: &usize| held.get(index % held.len().max(1)).cloned();
        let with = |index, act: &dyn Fn(&tracing::Span)| pick(index).iter().for_each(act);
        match step {
            Step::Open(n, text) => held.push(info_span!(
                "open", serial, n, text, debug = ?text, late = Empty, unsigned = Empty,
                otel.status_description = Empty
            )),
            Step::OpenUnder(at) => {
                held.extend(pick(at).map(|it| info_span!(parent: &it, "under", serial)))
            }
            Step::OpenRoot(kind) => {
                held.push(info_span!(parent: None, "root", serial, otel.name = %format!("{kind} {serial}"), otel.kind = kind));
            }
            // While a span is entered twice over, the other layer sends events and children to
            // different spans.
            Step::Enter(at) => {
                let fresh = pick(at).filter(|span| entered.iter().all(|it| it.id() != span.id()));
                entered.extend(fresh.map(tracing::Span::entered));
            }
            Step::Exit => drop(entered.pop()),
            Step::Close(at) if !held.is_empty() => drop(held.remove(at % held.len())),
            Step::Close(_) => {}
            Step::Record(at, n) => with(at, &|it| _ = it.record("late", n)),
            Step::RecordUnsigned(at, n) => with(at, &|it| _ = it.record("unsigned", n)),
            // Of two descriptions the other layer keeps the one that sorts last, and tenzr the later.
            Step::Fail(at, text) => with(at, &|it| {
                _ = it.record("otel.status_description", format!("{serial:03} {text}"))
            }),
            // The other layer would lock the span twice.
            Step::Follow(a, b) if pick(a) == pick(b) => {}
            Step::Follow(a, b) => {
                with(a, &|it| _ = it.follows_from(pick(b).and_then(|it| it.id())))
            }
            Step::Event(flag, text) => info!(flag, serial, "{text}"),
            Step::EventIn(at) => with(at, &|it| info!(parent: it, serial, "aimed")),
            Step::ErrorEvent => error!(serial, "failed"),
        }
    }
    while entered.pop().is_some() {}
}

fn reference(program: &[Step]) -> Spans {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(exporter.clone())
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("reference"));
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || run(program));
    Spans(
        exporter
            .get_finished_spans()
            .unwrap()
            .into_iter()
            .map(|it| Span(it.into()))
            .collect(),
    )
}

/// Each span by its serial number, with ids replaced by serial numbers too.
fn normal_form(spans: &Spans) -> BTreeMap<i64, String> {
    let fields = |list: &[KeyValue]| {
        // It repeats a key that is recorded twice, where tenzr keeps the last.
        let mut fields: BTreeMap<_, _> = list
            .chunks(1)
            .flat_map(crate::support::attributes)
            .collect();
        // Times differ from run to run, and its thread id is Rust's and not the system's.
        for key in ["busy_ns", "idle_ns", "thread.id"] {
            fields.entry(key.into()).and_modify(|it| *it = Val::Int(0));
        }
        // It sends an unsigned number as text.
        if let Some(Val::Text(digits)) = fields.get("unsigned") {
            fields.insert("unsigned".into(), Val::Int(digits.parse().unwrap()));
        }
        fields
    };
    let serial = |span: &Span| fields(&span.attributes)["serial"].int();
    let serial_of = |id: &[u8]| spans.iter().find(|it| it.span_id == id).map(serial);
    let describe = |span: &Span| {
        let events = Vec::from_iter(
            span.events
                .iter()
                .map(|it| (&it.name, fields(&it.attributes))),
        );
        let links = Vec::from_iter(span.links.iter().map(|it| serial_of(&it.span_id)));
        let parent = spans.parent_of(span).map(serial);
        // An error event gives tenzr's status a description, and takes away the other's.
        let failed_by_event = span.events.iter().any(|it| it.name == "failed");
        let status = (
            span.outcome().0,
            if failed_by_event {
                ""
            } else {
                span.outcome().1
            },
        );
        let own = (&span.name, span.kind, status, fields(&span.attributes));
        (
            serial(span),
            format!("{own:?} under {parent:?} events {events:?} links {links:?}"),
        )
    };
    spans.iter().map(describe).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_same_program_gives_the_same_trees(program in prop::collection::vec(step(), 0..60)) {
        prop_assert_eq!(normal_form(&traced(|| run(&program))), normal_form(&reference(&program)));
    }
}
