//! What a program can do with a span beyond `tracing`'s own calls.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use tracing::Span;

use super::fields;
use super::otel::CONTEXTS;
use crate::pipeline::Handle;
use crate::record::w3c;
use crate::record::{BaggageItem, Carried, SpanContext, StatusCode, ValueRef, keys};
use crate::spans::{OpenSpan, SpanKey};
use crate::{Error, ErrorKind, Result, SpanId, TraceId, Value};

/// The outcome of a span.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Nothing is said about it. This is how a span starts.
    Unset,
    /// It succeeded, whatever error events it has.
    Ok,
    /// It failed, for this reason.
    Error(String),
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for tracing::Span {}
}

/// W3C trace context, links, attributes and status for a [`tracing::Span`].
///
/// ```
/// use tenzr::SpanExt;
/// use tracing::Span;
///
/// #[tracing::instrument(skip_all)]
/// fn handle(request: &http::HeaderMap) -> http::HeaderMap {
///     // First, before a child span is opened. A malformed header leaves a new trace.
///     let _ = Span::current().extract_headers(request);
///
///     let mut outgoing = http::HeaderMap::new();
///     Span::current().inject_headers(&mut outgoing);
///     outgoing
/// }
/// ```
///
/// On a span that the layer does not see, readers return `None` and methods with a `Result` return
/// [`ErrorKind::NoLayer`]. A span that only a per-layer filter hides is still part of a trace: its
/// headers, baggage and trace id are those of its nearest visible ancestor. With several
/// `TenzrLayer`s on one subscriber, setters reach each of them, and readers ask the outermost.
pub trait SpanExt: sealed::Sealed {
    /// Makes this span a child of the remote span that a `traceparent` header names. Any
    /// `tracestate` belonged to its old trace and is dropped, so set the new one afterwards.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for a malformed header. [`ErrorKind::InvalidState`] once a child,
    /// a link or a reader has seen this span's ids. Either way the span stays in its trace.
    fn set_traceparent(&self, header: &str) -> Result<()>;

    /// The `traceparent` header for a request made from this span.
    fn traceparent(&self) -> Option<String>;

    /// Sets the `tracestate` of this span and of the children that it opens from now on.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for a malformed header, none of which is kept.
    fn set_tracestate(&self, header: &str) -> Result<()>;

    /// The `tracestate` header, unless it is empty.
    fn tracestate(&self) -> Option<String>;

    /// Adds the items of a `baggage` header, for this span and the children that it opens from now
    /// on. Baggage is passed on, and never exported.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if an item is malformed or past the limit of 64 items or 8192
    /// bytes. The other items are kept.
    fn set_baggage(&self, header: &str) -> Result<()>;

    /// The `baggage` header, unless it is empty.
    fn baggage(&self) -> Option<String>;

    /// Adds or replaces one baggage item. The value can be any text.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the key is not an HTTP token, or the item is past the limits.
    fn set_baggage_item(&self, key: &str, value: &str) -> Result<()>;

    /// The value of one baggage item.
    fn baggage_item(&self, key: &str) -> Option<String>;

    /// Takes `traceparent`, `tracestate` and `baggage` from an incoming request, as far as
    /// `OTEL_PROPAGATORS` allows. A header that is absent is no error.
    ///
    /// # Errors
    ///
    /// The first error of the three setters. Each header that is sound still takes effect, except
    /// that `tracestate` needs its `traceparent`.
    fn extract_headers(&self, headers: &HeaderMap) -> Result<()>;

    /// Writes the same three headers into an outgoing request.
    fn inject_headers(&self, headers: &mut HeaderMap);

    /// Links this span to the one that a `traceparent` header names. For a span of this process,
    /// [`Span::follows_from`] does the same. If this span has the field `tenzr.batch = true`, the
    /// other becomes one of its requests.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for a malformed header.
    fn add_link(&self, traceparent: &str, attributes: &[(&str, Value<'_>)]) -> Result<()>;

    /// Sets an attribute, which need not have been declared as a field.
    fn set_attribute<'a>(&self, key: &str, value: impl Into<Value<'a>>);

    /// Sets the status.
    fn set_status(&self, status: Status);

    /// The id of this span's trace.
    fn trace_id(&self) -> Option<TraceId>;

    /// The id of this span.
    fn span_id(&self) -> Option<SpanId>;
}

/// The ids of the innermost span that this thread has entered, for log lines.
///
/// Unlike `Span::current()`, it also works inside a subscriber's own callbacks, such as a log
/// formatter. Like any reader, it fixes the ids: set a remote parent before logging them.
pub fn current_ids() -> Option<(TraceId, SpanId)> {
    let context = Handle::current()?.spans().current_parent()?;
    context
        .is_span()
        .then_some((context.trace_id, context.span_id))
}

/// The pipeline that has `span`, and its key there.
pub(crate) fn locate(span: &Span) -> Option<(Handle, SpanKey)> {
    span.with_subscriber(|(id, dispatch)| {
        let handle = Handle::of(dispatch)?;
        let key = handle.spans().entry_of(id.into());
        Some((handle, key))
    })?
}

/// Changes `span` in each pipeline that has it.
fn change_span(
    span: &Span,
    mut change: impl FnMut(&Handle, &mut OpenSpan) -> Result<()>,
) -> Result<()> {
    let ((handle, _), id) = locate(span).zip(span.id()).ok_or_else(unseen)?;
    let mut outcome = None;
    for handle in std::iter::once(&handle).chain(&handle.peers()) {
        let key = handle.spans().entry_of((&id).into());
        let changed = handle.spans().with_span(key, |open| change(handle, open));
        outcome = outcome.or(changed);
    }
    outcome.ok_or_else(unseen)?
}

impl Handle {
    /// Moves a span under `parent`, with that one's `tracestate` and no other. Its baggage stays.
    pub(crate) fn join_trace(&self, key: SpanKey, parent: &SpanContext) -> Result<()> {
        self.on_each_layer(key, |handle| {
            let mut parent = parent.clone();
            let own = handle
                .spans()
                .with_span(key, |open| open.record.carried.clone());
            if let Some(own) = own.flatten() {
                let is_empty =
                    own.baggage.is_empty() && own.batch.is_none() && parent.carried.is_none();
                if is_empty && !handle.spans().is_fixed(key) {
                    handle
                        .spans()
                        .with_span(key, |open| open.record.carried = None);
                } else {
                    parent.carried = Some(Arc::new(Carried {
                        tracestate: parent.tracestate().to_owned(),
                        ..(*own).clone()
                    }));
                }
            }
            handle.spans().set_remote_parent(key, parent)
        })?;
        self.update_otel_context(key);
        Ok(())
    }

    /// Shows OpenTelemetry the new ids, `tracestate` or baggage of a span that is current there.
    fn update_otel_context(&self, key: SpanKey) {
        for api in CONTEXTS {
            api.changed(self, key);
        }
    }

    /// Moves a span under `parent` and gives it that one's baggage and no other. If `parent` names
    /// no span, the span starts a trace. Returns `None` if the span is not open.
    #[allow(dead_code, reason = "only the tracing-opentelemetry features use it")]
    pub(super) fn replace_parent(&self, key: SpanKey, parent: SpanContext) -> Option<Result<()>> {
        let spans = self.spans();
        if !spans.is_fixed(key) {
            spans.with_span(key, |open| {
                let batch = open
                    .record
                    .batch()
                    .cloned()
                    .filter(|_| open.record.is_batch());
                open.record.carried = batch.map(|batch| {
                    Arc::new(Carried {
                        batch: Some(batch),
                        ..Carried::default()
                    })
                });
            });
        }
        spans.set_remote_parent(key, spans.or_new_trace(Some(parent)))
    }

    /// Runs `reparent` for each pipeline on this one's subscriber. If one of them can no longer
    /// move the span, only that one is asked, and its refusal leaves the span where it is in all.
    pub(super) fn on_each_layer(
        &self,
        key: SpanKey,
        reparent: impl Fn(&Self) -> Option<Result<()>>,
    ) -> Result<()> {
        let peers = self.peers();
        let all = || std::iter::once(self).chain(&peers);
        let fixed = all().find(|handle| !peers.is_empty() && handle.spans().is_fixed(key));
        let outcome = match fixed {
            Some(handle) => reparent(handle),
            None => all().filter_map(reparent).reduce(Result::and),
        };
        outcome.ok_or_else(unseen)?
    }
}

fn unseen() -> Error {
    let message =
        "no TenzrLayer sees this span: there is none, or the span is absent or filtered out";
    Error::new(ErrorKind::NoLayer, message)
}

/// Reads `span`, or its nearest visible ancestor if a per-layer filter hides it.
pub(crate) fn read_nearest<T>(span: &Span, read: fn(&mut OpenSpan) -> T) -> Option<T> {
    let (handle, key) = locate(span)?;
    let spans = handle.spans();
    spans.find_nearest(key, |key| spans.with_span(key, read))
}

fn context(span: &Span) -> Option<SpanContext> {
    read_nearest(span, OpenSpan::expose).filter(SpanContext::is_span)
}

fn carried(span: &Span) -> Option<Arc<Carried>> {
    read_nearest(span, |open| open.record.carried.clone())?
}

fn change_carried(span: &Span, change: impl Fn(&mut Carried) -> Result<()>) -> Result<()> {
    let outcome = change_span(span, |_, open| {
        change(Arc::make_mut(open.record.carried.get_or_insert_default()))
    });
    if !CONTEXTS.is_empty()
        && let Some((handle, key)) = locate(span)
    {
        handle.update_otel_context(key);
    }
    outcome
}

impl SpanExt for Span {
    fn set_traceparent(&self, header: &str) -> Result<()> {
        let parent = w3c::parse_traceparent(header)?;
        let (handle, key) = locate(self).ok_or_else(unseen)?;
        handle.join_trace(key, &parent)
    }

    fn traceparent(&self) -> Option<String> {
        w3c::format_traceparent(&context(self)?)
    }

    fn set_tracestate(&self, header: &str) -> Result<()> {
        let tracestate = w3c::parse_tracestate(header)?;
        change_carried(self, |carried| {
            carried.tracestate.clone_from(&tracestate);
            Ok(())
        })
    }

    fn tracestate(&self) -> Option<String> {
        Some(carried(self)?.tracestate.clone()).filter(|state| !state.is_empty())
    }

    fn set_baggage(&self, header: &str) -> Result<()> {
        change_carried(self, |carried| {
            w3c::parse_baggage(header, &mut carried.baggage)
        })
    }

    fn baggage(&self) -> Option<String> {
        Some(w3c::format_baggage(&carried(self)?.baggage)).filter(|header| !header.is_empty())
    }

    fn set_baggage_item(&self, key: &str, value: &str) -> Result<()> {
        if !w3c::is_token(key) {
            return Err(w3c::malformed(
                "baggage key",
                key,
                "it must be an HTTP token",
            ));
        }
        let item = BaggageItem {
            key: key.to_owned(),
            value: value.to_owned(),
            properties: String::new(),
        };
        change_carried(self, |carried| {
            w3c::add_baggage(&mut carried.baggage, item.clone())
        })
    }

    fn baggage_item(&self, key: &str) -> Option<String> {
        let carried = carried(self)?;
        let item = carried.baggage.iter().find(|item| item.key == key)?;
        Some(item.value.clone())
    }

    fn extract_headers(&self, headers: &HeaderMap) -> Result<()> {
        let (handle, _) = locate(self).ok_or_else(unseen)?;
        let settings = handle.settings();
        let trace =
            match w3c::joined(headers, w3c::TRACEPARENT).filter(|_| settings.propagate_trace) {
                Some(header) if header.contains(',') => Err(w3c::malformed(
                    w3c::TRACEPARENT,
                    &header,
                    "there is more than one",
                )),
                Some(header) => self.set_traceparent(&header).and_then(|()| {
                    w3c::joined(headers, w3c::TRACESTATE)
                        .map_or(Ok(()), |state| self.set_tracestate(&state))
                }),
                None => Ok(()),
            };
        let baggage = w3c::joined(headers, w3c::BAGGAGE).filter(|_| settings.propagate_baggage);
        trace.and(baggage.map_or(Ok(()), |header| self.set_baggage(&header)))
    }

    fn inject_headers(&self, headers: &mut HeaderMap) {
        let Some((handle, _)) = locate(self) else {
            return;
        };
        let settings = handle.settings();
        // An empty value removes the header, which may be left from another trace.
        let mut put = |name: &'static str, value: Option<String>| match value
            .and_then(|text| HeaderValue::try_from(text).ok())
        {
            Some(value) => drop(headers.try_insert(name, value)),
            None => drop(headers.remove(name)),
        };
        if settings.propagate_trace
            && let Some(traceparent) = self.traceparent()
        {
            put(w3c::TRACEPARENT, Some(traceparent));
            put(w3c::TRACESTATE, self.tracestate());
        }
        if let Some(baggage) = self.baggage().filter(|_| settings.propagate_baggage) {
            put(w3c::BAGGAGE, Some(baggage));
        }
    }

    fn add_link(&self, traceparent: &str, attributes: &[(&str, Value<'_>)]) -> Result<()> {
        let to = w3c::parse_traceparent(traceparent)?;
        let (handle, key) = locate(self).ok_or_else(unseen)?;
        let link = |handle: &Handle| {
            let mut encoded = handle.settings().link_attributes();
            for (key, value) in attributes {
                encoded.set(key, value.borrowed());
            }
            let spans = handle.spans();
            if spans.join_batch(key, spans.request_from(to.clone()), &encoded) {
                Some(())
            } else {
                spans.with_span(key, |open| spans.add_link(&mut open.record, &to, &encoded))
            }
        };
        let linked = std::iter::once(&handle)
            .chain(&handle.peers())
            .filter_map(link)
            .count();
        (linked != 0).then_some(()).ok_or_else(unseen)
    }

    fn set_attribute<'a>(&self, key: &str, value: impl Into<Value<'a>>) {
        let value = value.into();
        let _ = change_span(self, |_, open| {
            match value.borrowed() {
                ValueRef::Bool(true) if key == keys::BATCH => fields::make_batch(&mut open.record),
                value => open.record.attributes.set(key, value),
            }
            Ok(())
        });
    }

    fn set_status(&self, status: Status) {
        let (code, message) = match &status {
            Status::Unset => (StatusCode::Unset, ""),
            Status::Ok => (StatusCode::Ok, ""),
            Status::Error(message) => (StatusCode::Error, message.as_str()),
        };
        let _ = change_span(self, |_, open| {
            open.record.set_status(code, message);
            Ok(())
        });
    }

    fn trace_id(&self) -> Option<TraceId> {
        Some(context(self)?.trace_id)
    }

    fn span_id(&self) -> Option<SpanId> {
        let (handle, key) = locate(self)?;
        let own = handle.spans().with_span(key, OpenSpan::expose)?;
        own.is_span().then_some(own.span_id)
    }
}
