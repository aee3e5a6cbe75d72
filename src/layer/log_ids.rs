//! Trace ids on the lines of `tracing_subscriber::fmt`.

use std::fmt;

use tracing_core::{Event, Subscriber};
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{Format, FormatEvent, FormatFields, Writer};
use tracing_subscriber::registry::LookupSpan;

use crate::pipeline::Handle;
use crate::record::SpanContext;

/// Adds the ids of its trace and its span to each log line that is inside a span.
///
/// ```no_run
/// use tracing_subscriber::{fmt, prelude::*};
///
/// let logs = fmt::layer().map_event_format(tenzr::with_trace_ids);
/// tracing_subscriber::registry().with(tenzr::TenzrLayer).with(logs).init();
/// ```
///
/// ```text
/// 2026-05-04T09:30:12.482113Z  INFO request: shop: paid trace_id=4bf92f3577b34da6a3ce929d0e0e4736 span_id=00f067aa0ba902b7
/// ```
///
/// It works with the default format, and after `.compact()`, `.pretty()` or `.json()`. In JSON the ids
/// are the keys `trace_id` and `span_id`. A span can still join its caller's trace after it has logged,
/// and its earlier lines then have a trace id that is never exported. Colors follow the layer's
/// `with_ansi`, and not the format's.
///
/// For a formatter of your own, use [`current_ids`](crate::current_ids).
pub fn with_trace_ids<L: Clone, T: Clone>(format: Format<L, T>) -> WithTraceIds<L, T> {
    WithTraceIds {
        colored: format.clone().with_ansi(true),
        plain: format,
    }
}

/// The format that [`with_trace_ids`] gives.
#[derive(Clone, Debug)]
pub struct WithTraceIds<L, T> {
    plain: Format<L, T>,
    /// A line is first written to a string, and only its format can turn colors on for that.
    colored: Format<L, T>,
}

impl<S, N, L, T> FormatEvent<S, N> for WithTraceIds<L, T>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    Format<L, T>: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let Some(span) = span_of(event) else {
            return self.plain.format_event(context, writer, event);
        };
        let format = if writer.has_ansi_escapes() {
            &self.colored
        } else {
            &self.plain
        };
        let mut line = String::new();
        format.format_event(context, Writer::new(&mut line), event)?;
        let (trace_id, span_id) = (span.trace_id, span.span_id);
        let (text, ending) = line.split_at(line.trim_end_matches('\n').len());
        match text.strip_suffix('}').filter(|_| text.starts_with("{\"")) {
            Some(open) => write!(
                writer,
                r#"{open},"trace_id":"{trace_id}","span_id":"{span_id}"}}{ending}"#
            ),
            None => write!(
                writer,
                "{text} trace_id={trace_id} span_id={span_id}{ending}"
            ),
        }
    }
}

/// It leaves the span's ids open to change, since middleware logs a request before it reads its headers.
fn span_of(event: &Event<'_>) -> Option<SpanContext> {
    if event.is_root() {
        return None;
    }
    let handle = Handle::current()?;
    let spans = handle.spans();
    let span = match event.parent() {
        Some(parent) => spans.find_nearest(parent.into(), |key| spans.peek(key)),
        None => spans.peek_current(),
    };
    span.filter(SpanContext::is_span)
}
