//! Turns the pipeline's records into the events of a trace.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::json::{self, MAX_NS, put, put_float, put_key};
use super::{
    Facts, FlowPhase, Ids, Kind, LAUNCH, Output, Slice, Trace, TraceBuilder, classify, sums,
};
use crate::record::{
    Batch, Class, Named, Note, SpanHead, SpanId, SpanView, StatusCode, Track, ValueRef, keys,
};

/// How many names are remembered for tracks to come. A thread's spans carry its name as well.
const MAX_NAMES: usize = 16_384;

/// Builds a [`Trace`] from records.
pub(crate) struct TraceRecorder(Recorder<TraceBuilder>);

impl TraceRecorder {
    pub fn new(keeps_attributes: bool) -> Self {
        Self(Recorder::new(TraceBuilder::new(keeps_attributes)))
    }

    pub fn batch(&mut self, batch: &Batch) {
        self.0.batch(batch);
    }

    /// Sets how many records have been lost in all, by cause.
    pub fn set_lost(&mut self, counts: &[(String, u64)]) {
        self.0.set_lost(counts);
    }

    pub fn finish(mut self) -> Trace {
        self.0.output.rebase();
        self.0.output.finish()
    }
}

pub(super) struct Recorder<O> {
    pub output: O,
    /// The names that the user gave, which come before those that records carry.
    names: HashMap<Named, String>,
    /// The group or track of each thing that has had an event.
    places: HashMap<Named, u32>,
    /// The group of each card, by its UUID.
    cards: HashMap<String, u32>,
    /// The UUID of each device, as its spans spell it.
    uuids: HashMap<u32, String>,
    hardware: HashMap<String, u32>,
    async_track: Option<u32>,
    arrows: u64,
    attributes: Vec<u8>,
    /// What the sink has lost, and what the producers have said that they lost.
    lost_by_sink: Vec<(String, u64)>,
    lost_by_producers: BTreeMap<&'static str, u64>,
}

impl<O: Output> Recorder<O> {
    pub fn new(output: O) -> Self {
        Self {
            output,
            names: HashMap::default(),
            places: HashMap::default(),
            cards: HashMap::default(),
            uuids: HashMap::default(),
            hardware: HashMap::default(),
            async_track: None,
            arrows: 0,
            attributes: Vec::new(),
            lost_by_sink: Vec::new(),
            lost_by_producers: BTreeMap::new(),
        }
    }

    pub fn batch(&mut self, batch: &Batch) {
        batch.spans().for_each(|span| self.span(span));
        batch.notes().iter().for_each(|note| self.note(note));
    }

    pub fn set_lost(&mut self, counts: &[(String, u64)]) {
        self.lost_by_sink = counts.to_vec();
        self.output.lost(&self.all_lost());
    }

    fn all_lost(&self) -> Vec<(String, u64)> {
        let others = self.lost_by_producers.iter();
        let others = others.map(|(cause, count)| (cause.to_string(), *count));
        self.lost_by_sink.iter().cloned().chain(others).collect()
    }

    /// Has each thread and stream get a new track with its next record.
    pub fn forget_tracks(&mut self) {
        let is_group = |named: &Named| matches!(named, Named::Process | Named::Device(_));
        self.places.retain(|named, _| is_group(named));
        self.async_track = None;
    }

    /// The group or track for `named`. `hint` is what a record calls it, if anything.
    fn place(&mut self, named: Named, hint: &str) -> u32 {
        if let Some(&place) = self.places.get(&named) {
            return place;
        }
        let name = self
            .names
            .get(&named)
            .cloned()
            .unwrap_or_else(|| match named {
                _ if !hint.is_empty() => hint.into(),
                Named::Process => "host".into(),
                Named::Thread(id) => format!("thread {id}"),
                Named::Device(device) => format!("GPU {}", device % Track::FIRST_UNNUMBERED_DEVICE),
                Named::Stream { stream, .. } => format!("stream {stream}"),
            });
        let place = match named {
            Named::Process | Named::Device(_) => self.output.group(&name, named != Named::Process),
            Named::Thread(id) => {
                let group = self.place(Named::Process, "");
                self.output.track(group, &name, id)
            }
            Named::Stream { device, .. } => {
                let group = self.place(Named::Device(device), "");
                self.output.track(group, &name, 0)
            }
        };
        self.places.insert(named, place);
        place
    }

    /// Puts a device's work from now on into the group of its card. Two front ends or two processes
    /// can share a card, and another card can take over the number of one that has gone.
    fn place_on_card(&mut self, device: u32, uuid: &str, hint: &str) {
        if self.uuids.get(&device).is_some_and(|known| known == uuid) {
            return;
        }
        let was_other_card = self.uuids.insert(device, uuid.into()).is_some();
        let Some(uuid) = classify::plain_uuid(uuid) else {
            return;
        };
        let card = self.cards.get(&uuid).copied();
        if was_other_card || card.is_some() {
            self.places.retain(|named, _| match *named {
                Named::Device(other) | Named::Stream { device: other, .. } => other != device,
                Named::Process | Named::Thread(_) => true,
            });
        }
        self.places
            .extend(card.map(|group| (Named::Device(device), group)));
        let group = self.place(Named::Device(device), hint);
        self.cards.insert(uuid, group);
    }

    fn track(&mut self, span: SpanView) -> u32 {
        match span.head.track {
            Track::Device { device, stream } => {
                let hint = text(span, keys::gpu::DEVICE_NAME).unwrap_or_default();
                if let Some(uuid) = text(span, keys::gpu::DEVICE_UUID) {
                    self.place_on_card(device, uuid, hint);
                }
                self.place(Named::Device(device), hint);
                self.place(Named::Stream { device, stream }, "")
            }
            Track::Host if span.head.is_async => {
                let group = self.place(Named::Process, "");
                *self
                    .async_track
                    .get_or_insert_with(|| self.output.track(group, "async", 0))
            }
            Track::Host => self.place(Named::Thread(span.head.thread_id), span.thread_name()),
        }
    }

    fn span(&mut self, span: SpanView) {
        let (head, track) = (span.head, self.track(span));
        let kind = match head.class {
            Class::Span | Class::Range => Kind::Host,
            Class::Mark => Kind::Instant,
            Class::Sync => Kind::Sync,
            Class::Summary | Class::Share | Class::Copy => Kind::Scope,
            // A copy into staging memory takes the host's time, and says nothing of the device's.
            _ if head.track == Track::Host => Kind::Host,
            Class::Scope => Kind::Scope,
            Class::Kernel => Kind::Kernel,
            Class::Transfer => Kind::Transfer,
            Class::Collective => Kind::Collective,
        };
        let bytes = [keys::gpu::TRANSFER_BYTES, keys::gpu::COLLECTIVE_BYTES].into_iter();
        let bytes =
            bytes
                .filter(|_| kind.is_work())
                .find_map(|key| match span.attributes.get(key)? {
                    ValueRef::Int(bytes) => u64::try_from(bytes).ok(),
                    _ => None,
                });
        let mut attributes = std::mem::take(&mut self.attributes);
        attributes.clear();
        put_attributes(&mut attributes, span);
        let events_are_kernels = head.class == Class::Share;
        if events_are_kernels {
            let kernels = span.events().map(|event| {
                let mut members = Vec::new();
                (event.attributes()).for_each(|(key, value)| put_value(&mut members, key, value));
                (event.name(), json::object(&members))
            });
            sums::put_kernels(&mut attributes, kernels);
        }
        let slice = Slice {
            track,
            name: if matches!(kind, Kind::Host | Kind::Instant) {
                span.name()
            } else {
                classify::own_name(span.name()).1
            },
            category: match (head.callsite, span.attributes.get(keys::device::CATEGORY)) {
                (Some(callsite), _) => callsite.target(),
                (_, Some(ValueRef::Text(category))) => category,
                _ if head.marks & SpanHead::PROXIED != 0 => classify::PROXIED,
                _ if head.marks & SpanHead::FRAME != 0 => classify::FRAME,
                _ if head.class == Class::Range => "range",
                _ => classify::category_of(kind),
            },
            kind,
            start_ns: time(head.start_ns),
            end_ns: time(head.end_ns.max(head.start_ns)),
            ids: Some(Ids {
                span: head.span_id.0,
                parent: head.parent_id.0,
            }),
            bytes,
            correlation: 0,
            facts: facts(span),
            file: head
                .callsite
                .and_then(|callsite| callsite.file())
                .unwrap_or_default(),
            signature: text(span, keys::gpu::SIGNATURE).unwrap_or_default(),
            attributes: &attributes,
        };
        self.output.event(&slice);
        if kind.is_work() && head.thread_id != 0 && (1..=head.start_ns).contains(&head.launch_ns) {
            self.arrows += 1;
            let end = Slice {
                name: LAUNCH,
                category: LAUNCH,
                ..slice
            };
            let thread = self.place(Named::Thread(head.thread_id), span.thread_name());
            let start = Slice {
                track: thread,
                start_ns: time(head.launch_ns),
                ..end
            };
            self.output.flow(&start, self.arrows, FlowPhase::Start);
            self.output.flow(&end, self.arrows, FlowPhase::End);
        }
        for event in span.events().filter(|_| !events_are_kernels) {
            attributes.clear();
            event
                .attributes()
                .for_each(|(key, value)| put_value(&mut attributes, key, value));
            let (time_ns, parent) = (time(event.time_ns()), Some(head.span_id.0));
            self.output.event(&Slice::instant(
                track,
                event.name(),
                time_ns,
                parent,
                &attributes,
            ));
        }
        self.attributes = attributes;
    }

    fn note(&mut self, note: &Note) {
        match note {
            Note::Instant {
                name,
                time_ns,
                thread_id,
            } => {
                let track = self.place(Named::Thread(*thread_id), "");
                self.output
                    .event(&Slice::instant(track, name, time(*time_ns), None, &[]));
            }
            Note::Sample(sample) if sample.value.is_finite() => {
                let group = self
                    .hardware
                    .get(&sample.source)
                    .copied()
                    .unwrap_or_else(|| {
                        let group = self.output.group(&sample.source, false);
                        self.hardware.insert(sample.source.clone(), group);
                        group
                    });
                self.output
                    .sample(group, &sample.name, time(sample.time_ns), sample.value);
            }
            Note::Sample(_) => {}
            Note::Lost(cause, count) => {
                *self.lost_by_producers.entry(cause).or_default() += count;
                self.output.lost(&self.all_lost());
            }
            Note::Name(named, name) => {
                let known = self.names.get(named);
                if known == Some(name) {
                    return;
                }
                if known.is_some() || self.names.len() < MAX_NAMES {
                    self.names.insert(*named, name.clone());
                }
                match (self.places.get(named), named) {
                    (None, _) => {}
                    (Some(&group), Named::Process | Named::Device(_)) => {
                        self.output.rename_group(group, name)
                    }
                    (Some(&track), _) => self.output.rename_track(track, name),
                }
            }
        }
    }
}

/// The same as a reader takes from what [`put_attributes`] writes.
fn facts(span: SpanView) -> Facts {
    let head = span.head;
    Facts {
        queue_wait_ns: match span.attributes.get(keys::gpu::QUEUE_WAIT_US) {
            Some(ValueRef::Int(us)) => Some(us.saturating_mul(1000)),
            Some(ValueRef::Float(us)) => Some((us * 1000.0).round() as i64),
            _ => None,
        }
        .filter(|ns| *ns >= 0),
        busy_ns: (head.is_async && head.callsite.is_some()).then(|| time(head.busy_ns)),
        trace_id: Some(head.trace_id.0),
        process_group: None,
        exchange: None,
        workgroups: small_number(span, keys::gpu::WORKGROUP_COUNT),
        batch_id: text(span, keys::gpu::BATCH_ID).and_then(|hex| u64::from_str_radix(hex, 16).ok()),
        device_id: small_number(span, keys::gpu::DEVICE_ID),
        dispatch_count: small_number(span, keys::gpu::DISPATCH_COUNT),
        has_sums: head.class == Class::Share && span.attributes.get(keys::gpu::BUSY_US).is_some(),
        is_estimated: span.attributes.get(keys::gpu::ESTIMATED) == Some(ValueRef::Bool(true)),
        line: head.callsite.and_then(|callsite| callsite.line()),
    }
}

fn small_number(span: SpanView, key: &str) -> Option<u32> {
    match span.attributes.get(key)? {
        ValueRef::Int(number) => number.try_into().ok(),
        _ => None,
    }
}

fn text<'s>(span: SpanView<'s>, key: &str) -> Option<&'s str> {
    match span.attributes.get(key)? {
        ValueRef::Text(text) => Some(text),
        _ => None,
    }
}

fn time(time_ns: u64) -> i64 {
    time_ns.min(MAX_NS as u64 - 1) as i64
}

/// The span's own attributes, then what its head says under keys that those leave free.
fn put_attributes(out: &mut Vec<u8>, span: SpanView) {
    span.attributes
        .iter()
        .for_each(|(key, value)| put_value(out, key, value));
    let mut add = |key: &str, value: ValueRef| {
        if span.attributes.get(key).is_none() {
            put_value(out, key, value);
        }
    };
    let head = span.head;
    if let Some((file, line)) = head.callsite.and_then(|site| site.file().zip(site.line())) {
        add(keys::CODE_FILE, file.into());
        add(keys::CODE_LINE, line.into());
    }
    if head.is_async && head.callsite.is_some() {
        add(keys::BUSY_NS, head.busy_ns.into());
    }
    if head.status == StatusCode::Error {
        add(classify::STATUS, "ERROR".into());
        add(classify::STATUS_MESSAGE, span.status_message().into());
    }
    add("trace_id", ValueRef::Text(&head.trace_id.to_string()));
    add("span_id", ValueRef::Text(&head.span_id.to_string()));
    if head.parent_id != SpanId::NONE {
        add(
            "parent_span_id",
            ValueRef::Text(&head.parent_id.to_string()),
        );
    }
}

fn put_value(out: &mut Vec<u8>, key: &str, value: ValueRef) {
    put_key(out, key);
    put_bare_value(out, value);
}

fn put_bare_value(out: &mut Vec<u8>, value: ValueRef) {
    match value {
        ValueRef::Int(int) => put(out, &int),
        ValueRef::Float(float) => put_float(out, float),
        ValueRef::Bool(flag) => put(out, &flag),
        ValueRef::Text(text) => put(out, text),
        ValueRef::List(list) => {
            out.push(b'[');
            for (index, item) in list.values().enumerate() {
                out.extend((index > 0).then_some(b','));
                put_bare_value(out, item);
            }
            out.push(b']');
        }
    }
}
