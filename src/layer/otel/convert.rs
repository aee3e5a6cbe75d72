//! Between tenzr's contexts and values and OpenTelemetry's.

use std::sync::Arc;

use super::api::baggage::Baggage;
use super::api::trace::{self as otel, TraceState};
use super::api::{Array, KeyValue, TraceFlags, Value};
use crate::record::{
    Attributes, BaggageItem, Carried, SpanContext, SpanId, TextList, TraceId, ValueRef, w3c,
};

#[inline]
pub(crate) fn to_otel(ours: &SpanContext) -> otel::SpanContext {
    let state = match ours.tracestate() {
        "" => TraceState::NONE,
        header => header.parse().unwrap_or_default(),
    };
    let (trace_id, span_id) = (ours.trace_id.0.into(), ours.span_id.0.into());
    let flags = TraceFlags::new(ours.flags & SpanContext::SAMPLED);
    otel::SpanContext::new(trace_id, span_id, flags, false, state)
}

pub(crate) fn from_otel(theirs: &otel::SpanContext) -> Option<SpanContext> {
    if !theirs.is_valid() {
        return None;
    }
    let tracestate = theirs.trace_state().header();
    Some(SpanContext {
        trace_id: TraceId(u128::from_be_bytes(theirs.trace_id().to_bytes())),
        span_id: SpanId(u64::from_be_bytes(theirs.span_id().to_bytes())),
        // Propagators give the other bits meanings of their own, which are not W3C's.
        flags: theirs.is_sampled().into(),
        remote: theirs.is_remote(),
        hold: None,
        carried: (!tracestate.is_empty()).then(|| {
            Arc::new(Carried {
                tracestate,
                ..Carried::default()
            })
        }),
    })
}

#[inline]
pub(crate) fn baggage_of(ours: &SpanContext) -> &[BaggageItem] {
    ours.carried
        .as_ref()
        .map_or(&[], |carried| &carried.baggage)
}

/// Adds `items` to `baggage`, in place of any with the same keys.
pub(crate) fn with_items(mut baggage: Baggage, items: &[BaggageItem]) -> Baggage {
    for item in items {
        let metadata = item.properties.trim_start_matches(';');
        baggage.insert_with_metadata(item.key.clone(), item.value.clone(), metadata);
    }
    baggage
}

/// Gives `ours` those items of `baggage` that a W3C header can carry.
pub(super) fn take_baggage(ours: &mut SpanContext, baggage: &Baggage) {
    if baggage.is_empty() {
        return;
    }
    let items = baggage
        .iter()
        .filter(|(key, _)| w3c::is_token(key.as_str()));
    let items = items.map(|(key, (value, metadata))| BaggageItem {
        key: key.as_str().to_owned(),
        value: value.as_str().to_owned(),
        properties: match metadata.as_str() {
            text if text.is_empty() || !w3c::are_properties(text) => String::new(),
            text => format!(";{text}"),
        },
    });
    let carried = Arc::make_mut(ours.carried.get_or_insert_default());
    w3c::extend_baggage(&mut carried.baggage, items);
}

/// Sets an attribute, with its type.
pub(super) fn set_attribute(attributes: &mut Attributes, attribute: &KeyValue) {
    let (key, buffer) = (attribute.key.as_str(), &mut Vec::new());
    let list = match &attribute.value {
        Value::Bool(flag) => return attributes.set(key, *flag),
        Value::I64(int) => return attributes.set(key, *int),
        Value::F64(float) => return attributes.set(key, *float),
        Value::Array(Array::Bool(flags)) => {
            TextList::encode_values(flags.iter().copied().map(ValueRef::Bool), buffer)
        }
        Value::Array(Array::I64(ints)) => {
            TextList::encode_values(ints.iter().copied().map(ValueRef::Int), buffer)
        }
        Value::Array(Array::F64(floats)) => {
            TextList::encode_values(floats.iter().copied().map(ValueRef::Float), buffer)
        }
        Value::Array(Array::String(texts)) => TextList::encode(texts, buffer),
        text => return attributes.set(key, &*text.as_str()),
    };
    attributes.set(key, ValueRef::List(list));
}
