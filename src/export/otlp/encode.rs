//! Records to OTLP protobuf. Every exporter starts from these bytes, so all of them agree.

use foldhash::HashMap;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tracing_core::Metadata;

use crate::record::wire::{self, BYTES, Fields, span, tag};
use crate::record::{
    Attributes, AttributesView, SpanId, SpanView, StatusCode, Track, Value, key_bit, keys,
};
use crate::sys::text::truncated;

pub(super) const SCOPE_NAME: &str = "tenzr";
pub(super) const SCOPE_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The attributes that describe the process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resource(pub Vec<(String, Value<'static>)>);

impl Resource {
    pub fn set(&mut self, key: &str, value: impl Into<Value<'static>>) {
        self.0.retain(|(old, _)| old != key);
        self.0.push((key.to_owned(), value.into()));
    }

    /// As an OTLP `Resource` message.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (key, value) in &self.0 {
            Attributes::encode(&mut out, tag(1, BYTES), key, value.borrowed());
        }
        out
    }
}

/// What goes before `spans_len` bytes of encoded spans to make an `ExportTraceServiceRequest`.
pub(super) fn request_start(resource: &[u8], spans_len: usize) -> Vec<u8> {
    let (first, second) = (tag(1, BYTES), tag(2, BYTES));
    let scope_len = wire::field_len(SCOPE_NAME.len()) + wire::field_len(SCOPE_VERSION.len());
    let scope_spans_len = wire::field_len(scope_len) + spans_len;
    let resource_spans_len = wire::field_len(resource.len()) + wire::field_len(scope_spans_len);
    let mut out = Vec::new();
    wire::put_header(&mut out, first, resource_spans_len);
    wire::put_bytes(&mut out, first, resource);
    wire::put_header(&mut out, second, scope_spans_len);
    wire::put_header(&mut out, first, scope_len);
    wire::put_bytes(&mut out, first, SCOPE_NAME.as_bytes());
    wire::put_bytes(&mut out, second, SCOPE_VERSION.as_bytes());
    out
}

/// Which attributes are added to a span, and the limits that are left for the worker to apply.
#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    pub location: bool,
    pub threads: bool,
    pub target: bool,
    pub busy_idle: bool,
    pub max_attributes: u32,
    /// In characters.
    pub max_value_len: Option<u32>,
}

impl Default for Encoding {
    fn default() -> Self {
        Self {
            location: true,
            threads: true,
            target: true,
            busy_idle: true,
            max_attributes: 128,
            max_value_len: None,
        }
    }
}

impl Encoding {
    fn of_callsite(&self, callsite: &Metadata<'_>) -> Attributes {
        let mut attributes = Attributes::default();
        if self.location {
            attributes.set_location(callsite);
        }
        if self.target {
            attributes.set(keys::TARGET, callsite.target());
        }
        attributes
    }
}

/// The keys that the encoder adds.
const ADDED_KEYS: [&str; 8] = [
    keys::CODE_FILE,
    keys::CODE_MODULE,
    keys::CODE_LINE,
    keys::TARGET,
    keys::THREAD_ID,
    keys::THREAD_NAME,
    keys::BUSY_NS,
    keys::IDLE_NS,
];

/// Writes spans. It keeps the attributes of each callsite, and of the last thread, ready to copy.
pub(crate) struct Encoder {
    encoding: Encoding,
    added_key_bits: u64,
    /// By address.
    callsites: HashMap<usize, Attributes>,
    thread: (u64, Vec<u8>, Attributes),
}

impl Encoder {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            added_key_bits: ADDED_KEYS.iter().fold(0, |bits, key| bits | key_bit(key)),
            callsites: HashMap::default(),
            thread: Default::default(),
        }
    }

    /// The field of `ScopeSpans` that each span is written as.
    const SPAN: u8 = tag(2, BYTES);

    /// Appends one span, with `shift_ns` added to its times.
    pub fn append(&mut self, span: &SpanView<'_>, shift_ns: i64, out: &mut Vec<u8>) {
        let start = out.len();
        let mut attributes = 0;
        wire::put_message(out, Self::SPAN, |out| {
            attributes = self.write(span, shift_ns, out);
        });
        if attributes > self.encoding.max_attributes
            || self.encoding.max_value_len.is_some()
            || !span.extras.is_empty() && shift_ns != 0
        {
            self.amend(shift_ns, start, out);
        }
    }

    /// Returns the number of attributes.
    #[inline]
    fn write(&mut self, view: &SpanView<'_>, shift_ns: i64, out: &mut Vec<u8>) -> u32 {
        let head = view.head;
        let [_, _, status_message, tracestate] = view.texts;
        let start_ns = head.start_ns.saturating_add_signed(shift_ns);
        let end_ns = head
            .end_ns
            .max(head.start_ns)
            .saturating_add_signed(shift_ns);
        // Fields may come in any order. Those of a fixed size go first, with the parent last.
        wire::put_window::<64>(out, |window| {
            let parts: [&[u8]; 11] = [
                &[span::TRACE_ID, 16],
                &head.trace_id.to_bytes(),
                &[span::SPAN_ID, 8],
                &head.span_id.to_bytes(),
                &[span::KIND, head.kind as u8, span::START],
                &start_ns.to_le_bytes(),
                &[span::END],
                &end_ns.to_le_bytes(),
                &[span::FLAGS, 1],
                &wire::span_flags(head.flags, head.parent_is_remote).to_le_bytes(),
                &[span::PARENT_ID, 8],
            ];
            let mut len = 0;
            for part in parts {
                window[len..len + part.len()].copy_from_slice(part);
                len += part.len();
            }
            window[len..].copy_from_slice(&head.parent_id.to_bytes());
            if head.parent_id == SpanId::NONE {
                len - 2
            } else {
                len + 8
            }
        });
        wire::put_bytes(out, span::NAME, view.name_bytes());
        if !tracestate.is_empty() {
            wire::put_bytes(out, span::TRACE_STATE, tracestate);
        }

        // The span's own come first, so that they are the ones to survive a limit.
        out.extend_from_slice(view.attributes.bytes);
        let added = self.add_attributes(view, out);
        wire::put_count(out, span::DROPPED_ATTRIBUTES, view.attributes.dropped);
        if !view.extras.is_empty() {
            out.extend_from_slice(view.extras);
        }
        wire::put_count(out, span::DROPPED_EVENTS, head.dropped_events);
        wire::put_count(out, span::DROPPED_LINKS, head.dropped_links);
        if head.status != StatusCode::Unset {
            wire::put_header(out, span::STATUS, wire::field_len(status_message.len()) + 2);
            wire::put_bytes(out, span::STATUS_MESSAGE, status_message);
            out.extend_from_slice(&[span::STATUS_CODE, head.status as u8]);
        }
        view.attributes.count + added
    }

    /// Writes what follows from the span's head, except where the span has the key itself.
    #[inline]
    fn add_attributes(&mut self, view: &SpanView<'_>, out: &mut Vec<u8>) -> u32 {
        let (head, encoding, start) = (view.head, &self.encoding, out.len());
        let mut added = 0;
        let mut copy = |attributes: &Attributes| {
            out.extend_from_slice(attributes.view().bytes);
            added += attributes.view().count;
        };
        if let Some(callsite) = head.callsite {
            let known = self.callsites.entry(std::ptr::from_ref(callsite).addr());
            copy(known.or_insert_with(|| encoding.of_callsite(callsite)));
        }
        if encoding.threads && head.track == Track::Host && head.thread_id != 0 {
            let (id, name, attributes) = &mut self.thread;
            if *id != head.thread_id || name != view.texts[1] {
                *id = head.thread_id;
                view.texts[1].clone_into(name);
                attributes.clear();
                attributes.set(keys::THREAD_ID, *id);
                if !name.is_empty() {
                    attributes.set(keys::THREAD_NAME, view.thread_name());
                }
            }
            copy(attributes);
        }
        if encoding.busy_idle && head.callsite.is_some() {
            let idle_ns = head.duration_ns().saturating_sub(head.busy_ns);
            Attributes::encode(out, span::ATTRIBUTE, keys::BUSY_NS, head.busy_ns.into());
            Attributes::encode(out, span::ATTRIBUTE, keys::IDLE_NS, idle_ns.into());
            added += 2;
        }
        let is_added = |key: &[u8]| ADDED_KEYS.iter().any(|it| it.as_bytes() == key);
        if view.attributes.key_bits & self.added_key_bits != 0
            && view.attributes.keys().any(is_added)
        {
            added = yield_to(view.attributes, start, out);
        }
        added
    }

    /// The rare cases, done the slow and plain way: decode the span at `start`, edit, encode.
    #[cold]
    fn amend(&self, shift_ns: i64, start: usize, out: &mut Vec<u8>) {
        let Ok(mut span) = Span::decode_length_delimited(&out[start + 1..]) else {
            return;
        };
        let max = self.encoding.max_attributes as usize;
        span.dropped_attributes_count += span.attributes.len().saturating_sub(max) as u32;
        span.attributes.truncate(max);
        self.shorten_all(&mut span.attributes);
        for event in &mut span.events {
            event.time_unix_nano = event.time_unix_nano.saturating_add_signed(shift_ns);
            self.shorten_all(&mut event.attributes);
        }
        for link in &mut span.links {
            self.shorten_all(&mut link.attributes);
        }
        out.truncate(start);
        wire::put_bytes(out, Self::SPAN, &span.encode_to_vec());
    }

    fn shorten_all(&self, attributes: &mut [KeyValue]) {
        if let Some(max_len) = self.encoding.max_value_len {
            let values = attributes.iter_mut().filter_map(|it| it.value.as_mut());
            values.for_each(|value| shorten(value, max_len as usize));
        }
    }
}

/// Of the attributes from `start` on, removes those that `own` has too. Returns how many are left.
#[cold]
fn yield_to(own: AttributesView<'_>, start: usize, out: &mut Vec<u8>) -> u32 {
    let added = out.split_off(start);
    let added = Fields(&added).filter_map(|field| AttributesView::decode(field.bytes));
    let kept = added.filter(|(key, _)| own.get(key).is_none());
    kept.map(|(key, value)| Attributes::encode(out, span::ATTRIBUTE, key, value))
        .count() as u32
}

fn shorten(value: &mut AnyValue, max: usize) {
    match &mut value.value {
        Some(any_value::Value::StringValue(text)) => text.truncate(truncated(text, max).len()),
        Some(any_value::Value::ArrayValue(list)) => {
            list.values.iter_mut().for_each(|item| shorten(item, max));
        }
        _ => {}
    }
}
