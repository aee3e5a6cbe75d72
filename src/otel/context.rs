//! Between tenzr's spans and OpenTelemetry's `Context`.

use std::cell::RefCell;
use std::sync::Arc;

use opentelemetry::baggage::{Baggage, BaggageExt};
use opentelemetry::trace::{self as otel, TraceContextExt};
use opentelemetry::{Context, ContextGuard, TraceFlags};
use tracing::Span;

use crate::layer::{ContextBridge, locate, read_nearest};
use crate::pipeline::{Handle, OpenSpan, SpanKey};
use crate::record::w3c;
use crate::record::{BaggageItem, Carried, SpanContext, SpanId, TraceId};
use crate::{Error, ErrorKind, Result, SpanExt};

struct Activation {
    span: (u64, SpanKey),
    span_id: SpanId,
    _guard: ContextGuard,
}

thread_local!(static ACTIVE: RefCell<Vec<Activation>> = const { RefCell::new(Vec::new()) });

/// A `Context` whose current span is `span`, for OpenTelemetry's propagators and tracers. It has no
/// span if the layer sees neither `span` nor an ancestor.
pub fn context_of(span: &Span) -> Context {
    let ours = read_nearest(span, OpenSpan::expose);
    ours.map_or_else(Context::new, |ours| extend(&Context::new(), &ours))
}

/// Makes `span` a child of the current span of `parent`, and gives it that context's baggage. This
/// is how formats other than W3C's come in: extract them with their propagator.
///
/// # Errors
///
/// As [`SpanExt::set_traceparent`]. A context with no span is no error, and sets no parent.
pub fn set_parent(span: &Span, parent: &Context) -> Result<()> {
    let unseen = || Error::new(ErrorKind::NoLayer, "no TenzrLayer sees this span");
    let (handle, key) = locate(span).ok_or_else(unseen)?;
    let joined = from_otel(parent).map_or(Ok(()), |it| handle.join_trace(key, it));
    let items = parent.baggage().iter();
    let added = items.map(|(key, (value, _))| span.set_baggage_item(key.as_str(), value.as_str()));
    added.fold(joined, Result::and)
}

fn extend(base: &Context, ours: &SpanContext) -> Context {
    let state = ours.tracestate().parse().unwrap_or_default();
    let (trace_id, span_id) = (ours.trace_id.0.into(), ours.span_id.0.into());
    let flags = TraceFlags::new(ours.flags & SpanContext::SAMPLED);
    let span = otel::SpanContext::new(trace_id, span_id, flags, false, state);
    let context = base.with_remote_span_context(span);
    match ours.carried.as_ref().filter(|it| !it.baggage.is_empty()) {
        None => context,
        Some(carried) => {
            // `with_baggage` replaces all that is there.
            let theirs = base.baggage().iter();
            let mut baggage: Baggage = theirs.map(|(key, it)| (key.clone(), it.clone())).collect();
            for item in &carried.baggage {
                baggage.insert(item.key.clone(), item.value.clone());
            }
            context.with_baggage(baggage)
        }
    }
}

fn from_otel(context: &Context) -> Option<SpanContext> {
    let span = context.span();
    let theirs = Some(span.span_context()).filter(|it| it.is_valid())?;
    let tracestate = Some(theirs.trace_state().header()).filter(|it| !it.is_empty());
    Some(SpanContext {
        trace_id: TraceId(u128::from_be_bytes(theirs.trace_id().to_bytes())),
        span_id: SpanId(u64::from_be_bytes(theirs.span_id().to_bytes())),
        // Propagators give the other bits meanings of their own, which are not W3C's.
        flags: theirs.is_sampled().into(),
        remote: theirs.is_remote(),
        carried: tracestate.map(|tracestate| {
            Arc::new(Carried {
                tracestate,
                baggage: Vec::new(),
            })
        }),
    })
}

/// Makes each entered span OpenTelemetry's current `Context`.
#[derive(Debug)]
pub(super) struct Activate;

impl ContextBridge for Activate {
    fn foreign_parent(&self) -> Option<SpanContext> {
        foreign_parent()
    }

    fn entered(&self, handle: &Handle, key: SpanKey) {
        activate(handle, key);
    }

    fn exited(&self, handle: &Handle, key: SpanKey) {
        deactivate(handle, key);
    }
}

/// The span that OpenTelemetry has as current, unless it is the one that tenzr put there.
fn foreign_parent() -> Option<SpanContext> {
    // Reaching our own thread-local first shows that the thread is not being torn down.
    let ours = ACTIVE
        .try_with(|active| active.borrow().last().map(|it| it.span_id))
        .ok()?;
    Context::map_current(|context| {
        let mut theirs = from_otel(context).filter(|it| Some(it.span_id) != ours)?;
        let items = context.baggage().iter();
        for (key, (value, _)) in items.filter(|(key, _)| w3c::is_token(key.as_str())) {
            let item = BaggageItem {
                key: key.to_string(),
                value: value.to_string(),
                properties: String::new(),
            };
            let carried = Arc::make_mut(theirs.carried.get_or_insert_default());
            let _ = w3c::add_baggage(&mut carried.baggage, item);
        }
        Some(theirs)
    })
}

fn activate(handle: &Handle, key: SpanKey) {
    let Some(ours) = handle
        .spans()
        .with_span(key, OpenSpan::expose)
        .filter(SpanContext::is_span)
    else {
        return;
    };
    let _ = ACTIVE.try_with(|active| {
        let activation = Activation {
            span: (handle.id(), key),
            span_id: ours.span_id,
            _guard: Context::map_current(|current| extend(current, &ours)).attach(),
        };
        active.borrow_mut().push(activation);
    });
}

fn deactivate(handle: &Handle, key: SpanKey) {
    // The guard is dropped after the borrow ends: that can end a span, whose processor may trace.
    let _ = ACTIVE.try_with(|active| {
        let mut active = active.borrow_mut();
        let index = active
            .iter()
            .rposition(|it| it.span == (handle.id(), key))?;
        Some(active.remove(index))
    });
}
