//! What the `tenzr` command, the Python module, `tenzr-bevy` and the simulated devices need beyond the API.
//! It can change in any release.

use std::sync::Arc;
use std::time::Instant;

pub use crate::analysis::file_names::traces_at;
pub use crate::analysis::units::{counted, duration};
use crate::device::Began;
use crate::format::{Trace, TraceReader};
pub use crate::frontend::run;
#[cfg(all(feature = "wgpu-30-auto", not(browser)))]
pub use crate::frontend::wgpu_30::auto::traced_adapter;
pub use crate::layer::runs::{HeldRun, OpenRun, RunParent, Runs};
use crate::marker::{Parent, RangeId};
use crate::record::{Attributes, Carried, SpanContext, StatusCode, keys};
use crate::spans::SpanKey;
use crate::sys::clock;
pub use crate::sys::sync::lock;
pub use crate::sys::text::printable;
use crate::{Handle, SpanId, TraceId, Value};

/// For a binding that learns the service's name only after the pipeline has started.
pub fn set_resource_attributes(handle: &Handle, attributes: Vec<(String, Value<'static>)>) {
    handle.set_resource_attributes(attributes);
}

/// As [`TraceReader::open`]. `wrap` gets the file, and its length if it has one.
pub fn open_through(
    reader: &TraceReader,
    path: &std::path::Path,
    wrap: impl FnOnce(std::fs::File, Option<u64>) -> Box<dyn std::io::Read>,
) -> crate::Result<Trace> {
    reader.open_through(path, wrap)
}

/// The runs in a folder: one for each trace, or one in all if these are a job's ranks.
pub fn summarize_runs(
    reader: &TraceReader,
    folder: &std::path::Path,
) -> crate::Result<Vec<crate::analysis::ProfileSummary>> {
    reader.summarize_runs(folder)
}

/// Where spans are sent over OTLP, with no secret in it.
pub fn endpoint(handle: &Handle) -> Option<&str> {
    handle.settings().shown_endpoint.as_deref()
}

/// The trace file that is being written.
pub fn trace_file(handle: &Handle) -> Option<&std::path::Path> {
    handle.settings().trace_file.as_deref()
}

/// Has `tenzr run` put each submit or launch under what `current` gives on that thread, without waiting.
/// Returns false outside `tenzr run`.
pub fn offer_parent(current: fn() -> Option<Parent>) -> bool {
    static CURRENT: std::sync::OnceLock<fn() -> Option<Parent>> = std::sync::OnceLock::new();
    CURRENT.get_or_init(|| current);
    run::offer_at_submits(|| Some(CURRENT.get()?()?.context.up_to_date()))
}

/// Gives `halt_program` a thread of its own when a signal is about to end the process. There it can
/// keep an interpreter from going on while the spans are delivered.
#[cfg(unix)]
pub fn halt_on_signal(halt_program: fn()) {
    let _ = crate::sys::signal::HALT_PROGRAM.set(halt_program);
}

/// Says that the program has put SIGTERM back to its default, which removed tenzr's handler too.
pub fn watch_signal_again() {
    #[cfg(unix)]
    crate::sys::signal::catch_terminate_again();
}

/// Has spans take their nanoseconds since the Unix epoch from `now_ns`. Call it before the first span.
pub fn simulate_clock(now_ns: fn() -> u64) {
    let _ = clock::SIMULATED.set(now_ns);
}

/// The trace file of a child process that has inherited `path`.
pub fn trace_file_of_child(path: &str) -> std::path::PathBuf {
    crate::format::FileSink::path_for_child(path.as_ref())
}

/// Marks a range as failed.
pub fn record_exception(range: RangeId, type_name: &str, message: &str) {
    let description = match message {
        "" => type_name.to_owned(),
        _ => format!("{type_name}: {message}"),
    };
    range.with(|open| {
        if open.is_recording() {
            let span = &mut open.record;
            span.set_status(StatusCode::Error, &description);
            span.attributes.set(keys::EXCEPTION_TYPE, type_name);
            span.attributes.set(keys::EXCEPTION_MESSAGE, message);
        }
    });
}

/// Makes a new range a batch. It takes the name again, since an unsampled range has not kept it.
pub fn make_batch(range: RangeId, name: &str) {
    range.with(|open| {
        name.clone_into(&mut open.record.name);
        open.record.attributes.set(keys::BATCH, true);
        open.record.become_batch();
    });
}

/// Links a range to each of `others`. If it is a batch, they become its requests.
pub fn follow(range: RangeId, others: &[Parent]) {
    let Some((handle, ())) = range.with(|_| ()) else {
        return;
    };
    let spans = handle.spans();
    let key = SpanKey(range.into());
    let link = Attributes::for_link(0);
    for other in others {
        let other = other.context.clone().up_to_date();
        if spans.is_batch(key) {
            spans.join_batch(key, spans.request_from(other), &link);
        } else {
            range.with(|open| spans.add_link(&mut open.record, &other, &link));
        }
    }
}

/// A span of another tracer. Unless it is remote, its sampling decision stands as it is. A nested one
/// has a parent in this process, so its request began before `start`.
pub fn foreign_parent(
    (trace_id, span_id, flags): (u128, u64, u8),
    remote: bool,
    tracestate: String,
    start: Option<Instant>,
    is_nested: bool,
) -> Option<Parent> {
    let carried = (!tracestate.is_empty()).then(|| {
        Arc::new(Carried {
            tracestate,
            ..Carried::default()
        })
    });
    let context = SpanContext {
        trace_id: TraceId(trace_id),
        span_id: SpanId(span_id),
        flags,
        remote,
        carried,
        hold: None,
    };
    let mut began = Began::at(start.map_or(0, clock::at));
    if is_nested {
        began = began.within_older_request();
    }
    Parent::new(context, began).filter(|_| trace_id != 0)
}

/// The trace id, the span id and the W3C flags.
pub fn ids(parent: &Parent) -> (u128, u64, u8) {
    let context = parent.context.clone().up_to_date();
    (context.trace_id.0, context.span_id.0, context.flags)
}

/// Tells `inner` of a span around it, which may have begun the request, or be a batch.
pub fn inside(mut inner: Parent, outer: &Parent) -> Parent {
    if inner.context.trace_id == outer.context.trace_id {
        inner.began = inner.began.inside(outer.began);
    }
    let outer = outer.context.clone().up_to_date();
    if inner.context.trace_id == outer.trace_id && inner.context.batch().is_none() {
        inner.context.set_batch(outer.batch());
    }
    inner.held()
}
