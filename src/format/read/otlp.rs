//! OTLP JSON: one document, or one a line as the Collector's file exporter writes them.

use foldhash::HashMap;

use super::chrome_event::parse_count;
use super::{Flaws, invalid, key_of};
use crate::Result;
use crate::format::json::{self, Cursor, Halt, Scan, Stream, put_key, put_member};
use crate::format::{Facts, Ids, Kind, Output, Slice, TraceBuilder, classify};
use crate::record::keys;

#[derive(Default)]
pub(super) struct Otlp {
    pub is_present: bool,
    has_traces: bool,
    untimed: Flaws,
    /// Kernels that the exporter's threshold or budget left out.
    omitted: u64,
    /// By whether it is a device, by its machine or process, and by its id or else its name.
    groups: HashMap<(bool, String, String), u32>,
    tracks: HashMap<(u32, String), u32>,
}

/// Attributes as the members of a JSON object, and the few that the reader acts on.
#[derive(Default)]
pub(super) struct Attributes {
    members: Vec<u8>,
    known: Vec<(&'static str, String)>,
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

const INSTANCE: &str = "service.instance.id";
const KNOWN: [&str; 20] = [
    keys::SERVICE_NAME,
    keys::HOST_NAME,
    INSTANCE,
    keys::THREAD_ID,
    keys::THREAD_NAME,
    keys::gpu::BACKEND,
    keys::gpu::DEVICE_ID,
    keys::gpu::DEVICE_NAME,
    keys::device::STREAM_ID,
    keys::device::STREAM_NAME,
    keys::gpu::IS_SLOW,
    keys::gpu::TIMING,
    keys::gpu::OMITTED_COUNT,
    keys::gpu::TRANSFER_BYTES,
    keys::gpu::COLLECTIVE_BYTES,
    keys::gpu::QUEUE_WAIT_US,
    keys::gpu::BATCH_ID,
    keys::BUSY_NS,
    keys::CODE_FILE,
    keys::CODE_LINE,
];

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
        stream.object(|stream, key| match self.member(key, stream, builder)? {
            true => Ok(()),
            false => stream.skip(),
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

    fn thread(
        &mut self,
        resource: &Attributes,
        span: &Attributes,
        builder: &mut TraceBuilder,
    ) -> u32 {
        let service = resource
            .get(keys::SERVICE_NAME)
            .unwrap_or("unknown_service");
        let process = resource.get(INSTANCE).or(resource.get(keys::HOST_NAME));
        let key = (false, process.unwrap_or_default().into(), service.into());
        let group = self.groups.entry(key);
        let group = *group.or_insert_with(|| builder.group(service, false));
        let (id, name) = (span.get(keys::THREAD_ID), span.get(keys::THREAD_NAME));
        let track = self.tracks.entry((group, id.unwrap_or_default().into()));
        *track.or_insert_with(|| builder.track(group, &label(name, "thread", id, "spans"), 0))
    }

    fn stream(
        &mut self,
        resource: &Attributes,
        span: &Attributes,
        builder: &mut TraceBuilder,
    ) -> u32 {
        let (id, name) = (
            span.get(keys::gpu::DEVICE_ID),
            span.get(keys::gpu::DEVICE_NAME),
        );
        let machine = resource.get(keys::HOST_NAME).unwrap_or_default();
        let key = (true, machine.into(), id.or(name).unwrap_or_default().into());
        let group = self.groups.entry(key);
        let group = *group.or_insert_with(|| builder.group(&label(name, "GPU", id, "GPU"), true));
        // A device can be given its name after its first work.
        if let Some(name) = name.filter(|_| id.is_some()) {
            builder.rename_group(group, name);
        }
        let (id, name) = (
            span.get(keys::device::STREAM_ID),
            span.get(keys::device::STREAM_NAME),
        );
        let track = self
            .tracks
            .entry((group, id.or(name).unwrap_or_default().into()));
        *track.or_insert_with(|| builder.track(group, &label(name, "stream", id, "queue"), 0))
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
        let attributes = &span.attributes;
        // A front end times a copy into staging memory on the host, whose time it takes. A device
        // record that the host timed, and which has no backend, is still the device's work.
        let is_staging = attributes.get(keys::gpu::TIMING) == Some("host")
            && attributes.get(keys::gpu::BACKEND).is_some();
        let (kind, name) = match classify::own_name(&span.name) {
            (kind, _) if kind.is_work() && is_staging => (Kind::Host, &*span.name),
            (_, name) if name.starts_with(keys::gpu::BATCH_PREFIX) => (Kind::Scope, name),
            named => named,
        };
        let bytes = attributes
            .get(keys::gpu::TRANSFER_BYTES)
            .or(attributes.get(keys::gpu::COLLECTIVE_BYTES));
        let omitted = attributes
            .get(keys::gpu::OMITTED_COUNT)
            .and_then(|text| text.parse().ok());
        self.omitted = self.omitted.saturating_add(omitted.unwrap_or(0));
        let track = match kind.is_work() {
            true => self.stream(resource, attributes, builder),
            false => self.thread(resource, attributes, builder),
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
            track,
            name,
            category: classify::category_of(kind),
            kind,
            start_ns,
            end_ns,
            ids: Some(ids),
            bytes: bytes.and_then(|text| parse_count(text.as_bytes())),
            slow: attributes.get(keys::gpu::IS_SLOW) == Some("true"),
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
            builder.lost(&[("GPU spans omitted from export".into(), self.omitted)]);
            builder.rebase();
        }
        Ok(())
    }
}

/// What to call a device or a track: by its name, else as the `what` with its id.
fn label(name: Option<&str>, what: &str, id: Option<&str>, unknown: &str) -> String {
    match (name, id) {
        (None, Some(id)) => format!("{what} {id}"),
        _ => name.unwrap_or(unknown).into(),
    }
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

impl Attributes {
    fn get(&self, key: &str) -> Option<&str> {
        self.known
            .iter()
            .rfind(|(known, _)| *known == key)
            .map(|(_, text)| text.as_str())
    }

    /// Scans one `KeyValue`.
    fn scan(&mut self, cursor: &mut Cursor) -> Scan<()> {
        let (mut key, mut value) = (String::new(), b"null".to_vec());
        cursor.object(|cursor, field| match field {
            b"key" => cursor.text().map(|text| key = text.into()),
            b"value" => any_value(cursor).map(|json| value = json),
            _ => cursor.skip(),
        })?;
        self.add(&key, &value);
        Ok(())
    }

    /// `value` is JSON.
    pub fn add(&mut self, key: &str, value: &[u8]) {
        if let Some(known) = KNOWN.into_iter().find(|known| *known == key) {
            let text = serde_json::from_slice(value);
            self.known.push((
                known,
                text.unwrap_or_else(|_| String::from_utf8_lossy(value).into()),
            ));
        }
        put_key(&mut self.members, key);
        self.members.extend(value);
    }
}

/// An `AnyValue` as plain JSON.
fn any_value(cursor: &mut Cursor) -> Scan<Vec<u8>> {
    let mut out = b"null".to_vec();
    let values = |cursor: &mut Cursor, item: &mut dyn FnMut(&mut Cursor) -> Scan<()>| {
        cursor.object(|cursor, _| cursor.array(|cursor| item(cursor)))
    };
    cursor.object(|cursor, field| {
        // Some writers spell out the unused variants.
        if cursor.peek()? == b'n' {
            return cursor.skip();
        }
        out.clear();
        match field {
            b"intValue" | b"int_value" => {
                let text = cursor.text()?;
                match text
                    .parse()
                    .ok()
                    .or_else(|| json::fixed_point(text.as_bytes(), 0))
                {
                    Some(integer) => json::put(&mut out, &integer),
                    None => json::put(&mut out, &text),
                }
            }
            b"doubleValue" | b"double_value" => {
                json::put_float(&mut out, cursor.text()?.parse().unwrap_or(f64::NAN));
            }
            b"arrayValue" | b"array_value" => {
                let mut items = Vec::new();
                values(cursor, &mut |cursor| {
                    any_value(cursor).map(|item| items.push(item))
                })?;
                out = [b"[", &items.join(&b',')[..], b"]"].concat();
            }
            b"kvlistValue" | b"kvlist_value" => {
                let mut list = Attributes::default();
                values(cursor, &mut |cursor| list.scan(cursor))?;
                out = [b"{", &list.members[..], b"}"].concat();
            }
            _ => cursor.copy(&mut out)?,
        }
        Ok(())
    })?;
    Ok(out)
}
