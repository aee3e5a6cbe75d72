//! Records to OTLP protobuf. Every exporter starts from these bytes, so all of them agree.

use foldhash::HashMap;

use crate::record::wire::{self, BYTES, Fields, span, tag};
use crate::record::{
    Attributes, AttributesView, SpanId, SpanView, StatusCode, Track, Value, key_bit, keys,
};
use crate::sys::memory;

pub(crate) const SCOPE_NAME: &str = "tenzr";
pub(crate) const SCOPE_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The attributes that describe the process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resource(pub Vec<(String, Value<'static>)>);

/// A resource that can be changed while exporters use it. No other lock is taken under this one.
pub(crate) type SharedResource = std::sync::Arc<std::sync::Mutex<Resource>>;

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
/// The request for metrics is laid out alike.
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

/// Which attributes are added to a span, and the limits on those. A span's own arrive within them.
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
    /// What follows from a span's callsite and its thread. `thread_id` is zero for no thread.
    #[cold]
    fn describe(&self, view: &SpanView<'_>, thread_id: u64, place: &mut Place) {
        let attributes = &mut place.attributes;
        attributes.clear();
        attributes.set_max_len(self.max_value_len);
        if let Some(callsite) = view.head.callsite {
            if self.location {
                attributes.set_location(callsite);
            }
            if self.target {
                attributes.set(keys::TARGET, callsite.target());
            }
        }
        if thread_id != 0 {
            attributes.set(keys::THREAD_ID, thread_id);
            if !view.texts[1].is_empty() {
                attributes.set(keys::THREAD_NAME, view.thread_name());
            }
        }
        place.thread_id = Some(thread_id);
        view.texts[1].clone_into(&mut place.thread_name);
    }
}

/// A callsite, with the thread that last used it, and their attributes.
#[derive(Default)]
struct Place {
    thread_id: Option<u64>,
    thread_name: Vec<u8>,
    attributes: Attributes,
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

/// Writes spans. It keeps the attributes of each callsite and its thread ready to copy.
pub(crate) struct Encoder {
    encoding: Encoding,
    added_key_bits: u64,
    /// By the callsite's address, or zero for a span that has none.
    places: HashMap<usize, Place>,
}

impl Encoder {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            added_key_bits: ADDED_KEYS.iter().fold(0, |bits, key| bits | key_bit(key)),
            places: HashMap::default(),
        }
    }

    /// The field of `ScopeSpans` that each span is written as.
    const SPAN: u8 = tag(2, BYTES);

    /// Appends one span.
    pub fn encode(&mut self, span: &SpanView<'_>, out: &mut Vec<u8>) {
        memory::prefetch_past::<5, _>(out, 1024);
        wire::put_message(out, Self::SPAN, |out| self.write(span, out));
    }

    #[inline]
    fn write(&mut self, view: &SpanView<'_>, out: &mut Vec<u8>) {
        let head = view.head;
        let [_, _, status_message, tracestate] = view.texts;
        let (start_ns, end_ns) = (head.start_ns, head.end_ns.max(head.start_ns));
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
        let name = view.name_bytes();
        wire::put_header(out, span::NAME, name.len());
        wire::put_run(out, name);
        if !tracestate.is_empty() {
            wire::put_bytes(out, span::TRACE_STATE, tracestate);
        }

        // The span's own come first, so that they are the ones to survive a limit.
        let attributes_start = out.len();
        out.extend_from_slice(view.attributes.bytes);
        let count = view.attributes.count + self.add_attributes(view, out);
        let excess = count.saturating_sub(self.encoding.max_attributes);
        if excess > 0 {
            keep_first(count - excess, attributes_start, out);
        }
        let dropped = view.attributes.dropped.saturating_add(excess);
        wire::put_count(out, span::DROPPED_ATTRIBUTES, dropped);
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
    }

    /// Writes what follows from the span's head, except where the span has the key itself.
    #[inline]
    fn add_attributes(&mut self, view: &SpanView<'_>, out: &mut Vec<u8>) -> u32 {
        let (head, encoding, start) = (view.head, &self.encoding, out.len());
        let address = head.callsite.map_or(0, |it| std::ptr::from_ref(it).addr());
        let place = self.places.entry(address).or_default();
        let has_thread = encoding.threads && head.track == Track::Host;
        let thread_id = if has_thread { head.thread_id } else { 0 };
        if place.thread_id != Some(thread_id) || place.thread_name != view.texts[1] {
            encoding.describe(view, thread_id, place);
        }
        out.extend_from_slice(place.attributes.view().bytes);
        let mut added = place.attributes.view().count;
        if encoding.busy_idle && head.callsite.is_some() {
            let idle_ns = head.duration_ns().saturating_sub(head.busy_ns);
            Attributes::encode_short(out, span::ATTRIBUTE, keys::BUSY_NS, head.busy_ns.into());
            Attributes::encode_short(out, span::ATTRIBUTE, keys::IDLE_NS, idle_ns.into());
            added += 2;
        }
        let is_added = |key: &[u8]| ADDED_KEYS.iter().any(|added| added.as_bytes() == key);
        if view.attributes.key_bits & self.added_key_bits != 0
            && view.attributes.keys().any(is_added)
        {
            added = yield_to(view.attributes, start, out);
        }
        added
    }
}

/// Of the fields from `start` on, keeps `count`.
#[cold]
fn keep_first(count: u32, start: usize, out: &mut Vec<u8>) {
    let mut rest = Fields(&out[start..]);
    rest.by_ref().take(count as usize).for_each(drop);
    out.truncate(out.len() - rest.0.len());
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
