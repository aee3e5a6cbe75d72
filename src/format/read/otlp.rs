//! OTLP JSON: one document, or one a line as the Collector's file exporter writes them.

use foldhash::HashSet;

use super::chrome_event::parse_count;
use super::otlp_attributes::Attributes;
use super::otlp_places::Places;
use super::{Flaws, invalid, key_of};
use crate::Result;
use crate::format::json::{self, Cursor, Halt, Scan, Stream, put_member};
use crate::format::{Facts, Ids, Kind, Output, Slice, TraceBuilder, classify, sums};
use crate::record::keys;

#[derive(Default)]
pub(super) struct Otlp {
    pub is_present: bool,
    has_traces: bool,
    untimed: Flaws,
    places: Places,
    /// The serial number of each span, with its id and its parent's.
    span_ids: Vec<(u32, u64, u64)>,
}

#[derive(Default)]
pub(super) struct Span {
    pub name: String,
    pub trace_id: String,
    pub span_id: String,
    pub parent_id: String,
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
    pub attributes: Attributes,
    pub events: Vec<Span>,
    pub offset: u64,
}

/// The span on which version 0.1 counted the work that its budget left out.
const OMITTED_SPAN: &str = "gpu_omitted";

/// Tempo's API calls them batches.
const TRACES: [&[u8]; 3] = [b"resourceSpans", b"resource_spans", b"batches"];
/// The Collector can write all three signals to one file.
const OTHER_SIGNALS: [&[u8]; 4] = [
    b"resourceMetrics",
    b"resource_metrics",
    b"resourceLogs",
    b"resource_logs",
];

/// Whether a document with this key is OTLP.
pub(super) fn is_signal(key: &[u8]) -> bool {
    TRACES.contains(&key) || OTHER_SIGNALS.contains(&key)
}

impl Otlp {
    /// Notes that the file is one of spans, even if it has none.
    pub fn expect_traces(&mut self) {
        (self.is_present, self.has_traces) = (true, true);
    }

    /// Reads a document that is inside something else.
    pub fn document(
        &mut self,
        stream: &mut Stream,
        builder: &mut TraceBuilder,
    ) -> Result<(), Halt> {
        stream.object(|stream, key| {
            if self.member(key, stream, builder)? {
                Ok(())
            } else {
                stream.skip()
            }
        })
    }

    /// Reads the value of a top-level key, if it is one of this format's.
    pub fn member(
        &mut self,
        key: &[u8],
        stream: &mut Stream,
        builder: &mut TraceBuilder,
    ) -> Result<bool, Halt> {
        match key {
            _ if TRACES.contains(&key) => {
                self.expect_traces();
                stream.array(|stream| self.resource_spans(stream, builder))?;
            }
            // Jaeger's and Tempo's APIs wrap their answers.
            b"result" | b"trace" if stream.peek()? == b'{' => self.document(stream, builder)?,
            _ if OTHER_SIGNALS.contains(&key) => {
                self.is_present = true;
                stream.skip()?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn resource_spans(
        &mut self,
        stream: &mut Stream,
        builder: &mut TraceBuilder,
    ) -> Result<(), Halt> {
        // Spans wait here only if the resource comes after them.
        let (mut resource, mut waiting) = (None, Vec::new());
        let outcome = stream.object(|stream, key| match key {
            b"resource" => {
                resource = Some(stream.value(|cursor| Span::scan(cursor, 0))?.attributes);
                Ok(())
            }
            b"scopeSpans" | b"scope_spans" | b"instrumentationLibrarySpans" => {
                scope_spans(stream, |span| match &resource {
                    Some(resource) => self.add(resource, span, builder),
                    None => waiting.push(span),
                })
            }
            _ => stream.skip(),
        });
        let resource = resource.unwrap_or_default();
        waiting
            .into_iter()
            .for_each(|span| self.add(&resource, span, builder));
        outcome
    }

    pub fn add(&mut self, resource: &Attributes, mut span: Span, builder: &mut TraceBuilder) {
        let times = span
            .start_ns
            .zip(span.end_ns)
            .filter(|&(start, end)| 0 < start && start <= end);
        let Some((start_ns, end_ns)) = times else {
            return self.untimed.note(span.offset);
        };
        let ids = [("trace_id", &span.trace_id), ("span_id", &span.span_id)];
        for (key, id) in ids.into_iter().chain([("parent_span_id", &span.parent_id)]) {
            if !id.is_empty() {
                put_member(&mut span.attributes.members, key, id);
            }
        }
        let key = |id: &str| {
            if id.is_empty() {
                0
            } else {
                key_of((&span.trace_id, id))
            }
        };
        let ids = Ids {
            span: key(&span.span_id).max(1),
            parent: key(&span.parent_id),
        };
        let (kind, name) = kind_and_name(&span.name, &span.attributes);
        let is_share = span.name.starts_with(keys::gpu::BATCH_PREFIX);
        if kind == Kind::Summary || is_share {
            let events = std::mem::take(&mut span.events);
            let events = (events.iter())
                .map(|event| (&*event.name, json::object(&event.attributes.members)));
            sums::put_kernels(&mut span.attributes.members, events);
        }
        let attributes = &span.attributes;
        let bytes = attributes
            .get(keys::gpu::TRANSFER_BYTES)
            .or(attributes.get(keys::gpu::COLLECTIVE_BYTES));
        let serial = builder.trace.events.len() as u32;
        let omitted = attributes.get(keys::gpu::OMITTED_COUNT);
        (builder.omitted).push(serial, omitted.and_then(|text| text.parse().ok()));
        let number = |id: &str| u64::from_str_radix(id, 16).unwrap_or(0);
        (self.span_ids).push((serial, number(&span.span_id), number(&span.parent_id)));
        let track = if kind == Kind::Summary {
            self.places.summaries(resource, attributes, builder)
        } else if kind.is_work() || is_on_stream(attributes) && kind == Kind::Scope {
            self.places.stream(resource, attributes, builder)
        } else {
            self.places.thread(resource, attributes, builder)
        };
        let mut facts = Facts::default();
        for (position, key) in Facts::KEYS.into_iter().enumerate() {
            let own_id = (key == "trace_id").then_some(&*span.trace_id);
            if let Some(text) = own_id.or(attributes.get(key)) {
                facts.set(position, text.as_bytes());
            }
        }
        builder.event(&Slice {
            facts,
            file: attributes.get(keys::CODE_FILE).unwrap_or_default(),
            signature: attributes.get(keys::gpu::SIGNATURE).unwrap_or_default(),
            track,
            name,
            category: classify::category_of(kind),
            kind,
            start_ns,
            end_ns,
            ids: Some(ids),
            bytes: bytes.and_then(|text| parse_count(text.as_bytes())),
            correlation: 0,
            attributes: &attributes.members,
        });
        for event in &span.events {
            let time_ns = event.start_ns.filter(|&ns| ns > 0).unwrap_or(start_ns);
            builder.event(&Slice::instant(
                track,
                &event.name,
                time_ns,
                Some(ids.span),
                &event.attributes.members,
            ));
        }
    }

    pub fn finish(self, builder: &mut TraceBuilder) -> Result<()> {
        if self.is_present && !self.has_traces && builder.trace.events.is_empty() {
            return Err(invalid(
                "not a trace: it has OTLP metrics or logs, but no \"resourceSpans\"".into(),
            ));
        }
        if self.has_traces {
            self.untimed.report(
                "spans left out because a time is missing or reversed",
                builder,
            );
            builder.may_share_ids = true;
            self.places.finish(builder);
            mark_batches(&self.span_ids, builder);
            builder.rebase();
        }
        Ok(())
    }
}

/// What a span is to the analysis, and its name there.
fn kind_and_name<'s>(name: &'s str, attributes: &Attributes) -> (Kind, &'s str) {
    let is_host_timed = attributes.get(keys::gpu::TIMING) == Some("host");
    let (kind, label) = classify::own_name(name);
    if name == keys::gpu::SUMMARY {
        (Kind::Summary, name)
    } else if name.starts_with(keys::gpu::BATCH_PREFIX) {
        // It has no sums if its process saw none of the batch's work.
        let has_sums = attributes.get(keys::gpu::BUSY_US).is_some();
        (if has_sums { Kind::Summary } else { Kind::Scope }, name)
    } else if kind.is_work() && is_host_timed && attributes.get(keys::gpu::BACKEND).is_some() {
        // A front end times a copy into staging memory on the host, whose time it takes. A device
        // record that the host timed, and which has no backend, is still the device's work.
        (Kind::Host, name)
    } else if name == OMITTED_SPAN || kind == Kind::Host && is_on_stream(attributes) {
        (Kind::Scope, name)
    } else {
        (kind, label)
    }
}

/// Whether a span names a stream and no thread, as a scope that `tenzr send` sent does.
fn is_on_stream(attributes: &Attributes) -> bool {
    attributes.get(keys::device::STREAM_NAME).is_some() && attributes.get(keys::THREAD_ID).is_none()
}

/// A batch's id is that of its span. This gives `gpu.batch.id` to such a span from another tracer,
/// or to its children if it is not in the file.
fn mark_batches(span_ids: &[(u32, u64, u64)], builder: &mut TraceBuilder) {
    let marked = &builder.trace.batch_ids;
    let batch_ids: HashSet<u64> = marked
        .0
        .iter()
        .map(|&(_, id)| id)
        .filter(|id| *id != 0)
        .collect();
    let mut absent_ids = batch_ids.clone();
    for (_, id, _) in span_ids {
        absent_ids.remove(id);
    }
    let mut marks = Vec::new();
    for &(serial, id, parent_id) in span_ids {
        if batch_ids.contains(&id) {
            marks.push((serial, id));
        } else if absent_ids.contains(&parent_id) {
            marks.push((serial, parent_id));
        }
    }
    marks.retain(|&(serial, _)| marked.get(serial).is_none());
    builder.trace.put_into_batches(marks);
}

fn scope_spans(stream: &mut Stream, mut take: impl FnMut(Span)) -> Result<(), Halt> {
    stream.array(|stream| {
        stream.object(|stream, key| match key {
            b"spans" => stream.array(|stream| {
                let offset = stream.offset();
                stream
                    .value(|cursor| Span::scan(cursor, offset))
                    .map(&mut take)
            }),
            _ => stream.skip(),
        })
    })
}

impl Span {
    /// Also scans an event or a resource, whose fields are among a span's.
    fn scan(cursor: &mut Cursor, offset: u64) -> Scan<Self> {
        let mut span = Self {
            offset,
            ..Self::default()
        };
        cursor.object(|cursor, key| {
            let time = |cursor: &mut Cursor| cursor.fixed_point(&String::from_utf8_lossy(key), 0);
            match key {
                b"name" => span.name = cursor.text()?.into(),
                b"traceId" | b"trace_id" => span.trace_id = id(cursor)?,
                b"spanId" | b"span_id" => span.span_id = id(cursor)?,
                b"parentSpanId" | b"parent_span_id" => span.parent_id = id(cursor)?,
                b"startTimeUnixNano" | b"start_time_unix_nano" => span.start_ns = time(cursor)?,
                b"timeUnixNano" | b"time_unix_nano" => span.start_ns = time(cursor)?,
                b"endTimeUnixNano" | b"end_time_unix_nano" => span.end_ns = time(cursor)?,
                b"attributes" => cursor.array(|cursor| span.attributes.scan(cursor))?,
                b"status" => status(cursor, &mut span.attributes.members)?,
                b"events" => cursor.array(|cursor| {
                    Self::scan(cursor, offset).map(|event| span.events.push(event))
                })?,
                _ => cursor.skip()?,
            }
            Ok(())
        })?;
        Ok(span)
    }
}

/// Hex in either case. Anything else, such as base64, is kept as it is.
pub(super) fn id(cursor: &mut Cursor) -> Scan<String> {
    let text = cursor.text()?;
    let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
    Ok(if is_hex {
        text.to_ascii_lowercase()
    } else {
        text.into()
    })
}

fn status(cursor: &mut Cursor, members: &mut Vec<u8>) -> Scan<()> {
    cursor.object(|cursor, key| {
        match (key, &*cursor.text()?) {
            (b"code", "2" | "STATUS_CODE_ERROR") => put_member(members, classify::STATUS, "ERROR"),
            (b"message", "") => {}
            (b"message", message) => put_member(members, classify::STATUS_MESSAGE, message),
            _ => {}
        }
        Ok(())
    })
}
