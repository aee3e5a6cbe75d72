//! Events, errors, and values whose formatting misbehaves.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{error, fmt};

use tenzr::{Sampler, SpanExt, Status};
use tracing::{Span, error, info, info_span, warn};

use crate::support::{Val, attributes, traced, traced_with};

#[derive(Debug)]
struct Failure(&'static str, Option<Box<Failure>>);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl error::Error for Failure {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(self.1.as_deref()?)
    }
}

fn failure() -> Box<dyn error::Error> {
    let root_cause = Failure("disk full", None);
    let cause = Failure("write failed", Some(root_cause.into()));
    Box::new(Failure("cannot save", Some(cause.into())))
}

#[test]
fn an_event_has_its_message_fields_and_time() {
    let spans = traced(|| {
        info!("outside any span");
        let outer = info_span!("outer").entered();
        let _inner = info_span!("inner").entered();
        warn!(tries = 3u8, level = "mine", "retrying {}", "upload");
        info!(parent: &*outer, "for the outer one");
    });
    let (inner, outer) = (spans.one("inner"), spans.one("outer"));
    assert_eq!((inner.events.len(), outer.events.len()), (1, 1));
    let (event, fields) = (&inner.events[0], attributes(&inner.events[0].attributes));
    assert_eq!(event.name, "retrying upload");
    assert!(
        (inner.start_time_unix_nano..=inner.end_time_unix_nano).contains(&event.time_unix_nano)
    );
    assert_eq!(fields["tries"], 3);
    assert_eq!(
        [&fields["level"], &fields["code.file.path"]],
        [&"mine", &file!()]
    );
    assert_eq!(inner.outcome(), (0, ""));
}

#[test]
fn an_error_becomes_an_exception_with_its_sources() {
    let spans = traced(|| {
        info_span!("event").in_scope(|| error!(error = failure().as_ref(), "giving up"));
        info_span!("field", cause = failure().as_ref());
    });
    for span in spans.iter() {
        let fields = attributes(&span.events[0].attributes);
        assert_eq!(span.events[0].name, "exception");
        assert_eq!(fields["exception.message"], "cannot save");
        assert_eq!(
            fields["exception.stacktrace"],
            "cannot save\nCaused by: write failed\nCaused by: disk full"
        );
    }
    assert_eq!(
        attributes(&spans[0].events[0].attributes)["message"],
        "giving up"
    );
    assert_eq!(spans.one("event").outcome(), (2, "cannot save"));
    let chain = ["write failed", "disk full"].map(|it| Val::Text(it.into()));
    assert_eq!(
        spans.one("field").get("cause.chain"),
        Val::List(chain.into())
    );
}

#[test]
fn instrument_err_fails_the_span() {
    #[tracing::instrument(err)]
    fn save() -> Result<(), Failure> {
        Err(Failure("disk full", None))
    }
    let spans = traced(|| assert!(save().is_err()));
    assert_eq!(spans[0].outcome(), (2, "disk full"));
    assert_eq!(
        attributes(&spans[0].events[0].attributes)["exception.message"],
        "disk full"
    );
}

#[test]
fn a_status_that_the_program_set_outranks_an_error_event() {
    let spans = traced(|| {
        for status in [Status::Ok, Status::Error("mine".into()), Status::Unset] {
            let span = info_span!("s").entered();
            span.set_status(status);
            error!("oops");
        }
    });
    let outcomes: Vec<_> = spans.iter().map(|it| it.outcome()).collect();
    assert_eq!(outcomes, [(1, ""), (2, "mine"), (2, "oops")]);
}

#[test]
fn a_log_record_keeps_its_own_target_and_place() {
    let spans = traced(|| {
        let _span = info_span!("s").entered();
        let mut record = log::Record::builder();
        let record = record
            .level(log::Level::Warn)
            .target("db")
            .file(Some("pool.rs"))
            .line(Some(9));
        tracing_log::format_trace(&record.args(format_args!("slow query")).build()).unwrap();
    });
    let fields = attributes(&spans[0].events[0].attributes);
    assert_eq!(spans[0].events[0].name, "slow query");
    assert_eq!(
        Vec::from_iter(fields.keys()),
        ["code.file.path", "code.line.number", "level", "target"]
    );
    assert_eq!(
        [
            &fields["target"],
            &fields["code.file.path"],
            &fields["level"]
        ],
        [&"db", &"pool.rs", &"WARN"]
    );
}

#[test]
fn a_debug_that_panics_costs_only_its_own_value() {
    let bomb = || fmt::from_fn(|_| std::panic::resume_unwind(Box::new("boom")));
    let spans = traced(|| {
        let span =
            info_span!("s", bomb = ?bomb(), after = 1, late = tracing::field::Empty).entered();
        span.record("late", tracing::field::debug(bomb()));
        info!(bomb = ?bomb(), "event");
    });
    assert_eq!(
        [spans[0].get("bomb"), spans[0].get("late")],
        ["<formatting panicked>"; 2]
    );
    assert_eq!((spans[0].get("after").int(), spans[0].events.len()), (1, 1));
}

#[test]
fn an_unsampled_trace_formats_nothing_and_still_propagates() {
    let calls = AtomicUsize::new(0);
    let counted = fmt::from_fn(|f| write!(f, "{}", calls.fetch_add(1, SeqCst)));
    let never = |builder: tenzr::Builder| builder.sampler(Sampler::ratio(0.0).parent_based());
    let spans = traced_with(never, || {
        let root = info_span!("root", ?counted).entered();
        let _child = info_span!("child", ?counted).entered();
        root.record("counted", tracing::field::debug(&counted));
        info!(?counted, "{counted}");
        let header = Span::current().traceparent().unwrap();
        assert!(header.contains(&root.trace_id().unwrap().to_string()) && header.ends_with("-02"));
    });
    assert_eq!((calls.into_inner(), spans.len()), (0, 0));
}
