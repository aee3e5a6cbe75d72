//! Encoded spans to the OpenTelemetry SDK's `SpanData`, for exporters that take nothing else.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use super::opentelemetry::trace::{Event, Link, SpanContext, SpanKind, Status, TraceState};
use super::opentelemetry::{
    Array, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId, Value,
};
use super::opentelemetry_sdk::{
    self,
    trace::{SpanData, SpanEvents, SpanLinks},
};
use foldhash::HashMap;

use crate::export::otlp::{Resource, SCOPE_NAME, SCOPE_VERSION};
use crate::record::wire::{Fields, event, link, span, value as tags};
use crate::record::{AttributesView, EventView, LinkView, TextList, ValueRef, keys};

/// Strings that come back in span after span, leaked once. The exporter clones every span, and a
/// static string costs it nothing.
#[derive(Default)]
struct Interned {
    leaked: HashMap<&'static [u8], &'static str>,
    /// The attribute that was last seen at each position.
    last: Vec<KeyValue>,
}

impl Interned {
    /// For the whole process.
    const MAX_STRINGS: usize = 8192;
    const MAX_LEN: usize = 200;
    const MAX_REMEMBERED: usize = 32;

    fn get(&mut self, text: &[u8]) -> Cow<'static, str> {
        if let Some(known) = self.leaked.get(text) {
            return Cow::Borrowed(known);
        }
        let text = String::from_utf8_lossy(text).into_owned();
        static LEAKED: AtomicUsize = AtomicUsize::new(0);
        if text.len() > Self::MAX_LEN || LEAKED.fetch_add(1, Ordering::Relaxed) >= Self::MAX_STRINGS
        {
            return Cow::Owned(text);
        }
        let leaked: &'static str = text.leak();
        self.leaked.insert(leaked.as_bytes(), leaked);
        Cow::Borrowed(leaked)
    }

    /// Converts the attribute at `position` in its span. Neighbouring spans mostly have the same
    /// keys in the same places, and often the same text, so it first tries what was there last.
    #[inline]
    fn attribute_at(&mut self, position: usize, key_value: &[u8]) -> Option<KeyValue> {
        let mut fields = Fields(key_value);
        let (key, value) = (fields.next()?.bytes, Fields(fields.next()?.bytes).next()?);
        let known = self
            .last
            .get(position)
            .filter(|attribute| attribute.key.as_str().as_bytes() == key);
        match (known, value.tag) {
            (Some(last), tags::INT) => {
                return Some(KeyValue::new(last.key.clone(), value.number as i64));
            }
            (Some(last), tags::BOOL) => {
                return Some(KeyValue::new(last.key.clone(), value.number != 0));
            }
            (
                Some(
                    last @ KeyValue {
                        value: Value::String(text),
                        ..
                    },
                ),
                tags::TEXT,
            ) if text.as_str().as_bytes() == value.bytes => return Some(last.clone()),
            _ => {}
        }
        let (key, value) = AttributesView::decode(key_value)?;
        let attribute = self.attribute(key, value);
        if position < Self::MAX_REMEMBERED && key_value.len() <= Self::MAX_LEN {
            self.last
                .resize_with(self.last.len().max(position + 1), || {
                    KeyValue::new("", false)
                });
            self.last[position] = attribute.clone();
        }
        Some(attribute)
    }

    fn attribute(&mut self, key: &str, value: ValueRef<'_>) -> KeyValue {
        let repeats = matches!(
            key,
            keys::CODE_FILE | keys::CODE_MODULE | keys::TARGET | keys::LEVEL | keys::THREAD_NAME
        );
        let value = match value {
            ValueRef::Text(text) if repeats => self.get(text.as_bytes()).into(),
            other => to_value(other),
        };
        KeyValue::new(self.get(key.as_bytes()), value)
    }
}

fn to_value(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Int(int) => int.into(),
        ValueRef::Float(float) => float.into(),
        ValueRef::Bool(flag) => flag.into(),
        ValueRef::Text(text) => Arc::<str>::from(text).into(),
        ValueRef::List(list) => Value::Array(to_array(list)),
    }
}

/// The items of a list all have one type.
fn to_array(list: TextList<'_>) -> Array {
    let mut array = match list.values().next() {
        Some(ValueRef::Int(_)) => Array::I64(Vec::new()),
        Some(ValueRef::Float(_)) => Array::F64(Vec::new()),
        Some(ValueRef::Bool(_)) => Array::Bool(Vec::new()),
        _ => Array::String(Vec::new()),
    };
    for item in list.values() {
        match (&mut array, item) {
            (Array::I64(ints), ValueRef::Int(int)) => ints.push(int),
            (Array::F64(floats), ValueRef::Float(float)) => floats.push(float),
            (Array::Bool(flags), ValueRef::Bool(flag)) => flags.push(flag),
            (Array::String(texts), item) => texts.push(item.to_string().into()),
            _ => {}
        }
    }
    array
}

pub(super) fn resource(resource: &Resource) -> opentelemetry_sdk::Resource {
    let attributes = resource.0.iter();
    let attributes =
        attributes.map(|(key, it)| KeyValue::new(key.clone(), to_value(it.borrowed())));
    opentelemetry_sdk::Resource::builder_empty()
        .with_attributes(attributes)
        .build()
}

/// Converts the spans of one request.
pub(super) fn spans(encoded: &[u8]) -> Vec<SpanData> {
    // One table for each exporting thread, so that no lock can be caught by a fork.
    thread_local!(static STRINGS: RefCell<Interned> = RefCell::default());
    let scope = InstrumentationScope::builder(SCOPE_NAME)
        .with_version(SCOPE_VERSION)
        .build();
    STRINGS.with_borrow_mut(|strings| {
        Fields(encoded)
            .map(|span| convert(Fields(span.bytes), &scope, strings))
            .collect()
    })
}

fn time(unix_ns: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns)
}

fn context(trace_id: u128, span_id: u64, flags: u32, tracestate: &str) -> SpanContext {
    let state = match tracestate {
        "" => TraceState::NONE,
        header => header.parse().unwrap_or_default(),
    };
    let (remote, flags) = (flags & span::IS_REMOTE != 0, TraceFlags::new(flags as u8));
    SpanContext::new(
        TraceId::from(trace_id),
        SpanId::from(span_id),
        flags,
        remote,
        state,
    )
}

fn convert(fields: Fields<'_>, scope: &InstrumentationScope, strings: &mut Interned) -> SpanData {
    let mut data = SpanData {
        span_context: SpanContext::NONE,
        parent_span_id: SpanId::INVALID,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: Cow::Borrowed(""),
        start_time: SystemTime::UNIX_EPOCH,
        end_time: SystemTime::UNIX_EPOCH,
        attributes: Vec::with_capacity(12),
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: Status::Unset,
        instrumentation_scope: scope.clone(),
    };
    let (mut trace_id, mut span_id, mut flags, mut tracestate) = (0, 0, 0, "");
    for field in fields {
        let (message, count) = (Fields(field.bytes), field.number as u32);
        let count_in = |tag| message.get(tag).map_or(0, |field| field.number as u32);
        let text_in = |tag| message.get(tag).map_or("", |field| field.text());
        match field.tag {
            span::ATTRIBUTE => {
                if let Some(attribute) = strings.attribute_at(data.attributes.len(), field.bytes) {
                    data.attributes.push(attribute);
                }
            }
            span::TRACE_ID => trace_id = field.id(),
            span::SPAN_ID => span_id = field.id() as u64,
            span::TRACE_STATE => tracestate = field.text(),
            span::FLAGS => flags = count,
            span::PARENT_ID => data.parent_span_id = SpanId::from(field.id() as u64),
            span::NAME => data.name = strings.get(field.bytes),
            span::KIND => data.span_kind = kind(count),
            span::START => data.start_time = time(field.number),
            span::END => data.end_time = time(field.number),
            span::DROPPED_ATTRIBUTES => data.dropped_attributes_count = count,
            span::DROPPED_EVENTS => data.events.dropped_count = count,
            span::DROPPED_LINKS => data.links.dropped_count = count,
            span::EVENT => {
                let view = EventView(message);
                let attributes = view
                    .attributes()
                    .map(|(key, it)| strings.attribute(key, it));
                let (name, dropped) = (view.name().to_owned(), count_in(event::DROPPED_ATTRIBUTES));
                let event = Event::new(name, time(view.time_ns()), attributes.collect(), dropped);
                data.events.events.push(event);
            }
            span::LINK => {
                let view = LinkView(message);
                let (trace, to) = view.ids();
                let to = context(
                    trace.0,
                    to.0,
                    count_in(link::FLAGS),
                    text_in(span::TRACE_STATE),
                );
                let attributes = view
                    .attributes()
                    .map(|(key, it)| strings.attribute(key, it));
                let dropped = count_in(link::DROPPED_ATTRIBUTES);
                data.links
                    .links
                    .push(Link::new(to, attributes.collect(), dropped));
            }
            span::STATUS if count_in(span::STATUS_CODE) == 1 => data.status = Status::Ok,
            span::STATUS => data.status = Status::error(text_in(span::STATUS_MESSAGE).to_owned()),
            _ => {}
        }
    }
    data.parent_span_is_remote = flags & span::IS_REMOTE != 0;
    data.span_context = context(trace_id, span_id, flags & !span::IS_REMOTE, tracestate);
    data
}

fn kind(number: u32) -> SpanKind {
    match number {
        2 => SpanKind::Server,
        3 => SpanKind::Client,
        4 => SpanKind::Producer,
        5 => SpanKind::Consumer,
        _ => SpanKind::Internal,
    }
}
