//! For an engine whose frames have hundreds of short spans, of which only a slow frame's are worth exporting.
//!
//! A run is an open span like any other, so whatever happens inside it finds its parent. Only at its end is
//! a short one held back, and the engine's integration releases or drops it when the frame is over.

use std::time::Duration;

use tracing_core::Metadata;
use tracing_core::span::Id;

use super::TenzrLayer;
use crate::Value;
use crate::pipeline::Handle;
use crate::record::{Attributes, Class, SpanContext};
use crate::spans::{HeldSpan, SpanKey};
use crate::sys::clock::{nanos, now_ns};

/// Begins and ends runs on one layer. They are entered and left through the layer's own callbacks.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a>(&'a Handle);

/// What a run goes under.
#[derive(Debug)]
pub enum RunParent {
    /// The span that this thread has entered last.
    Current,
    /// That span.
    Span(Id),
    /// Nothing, so the run starts a trace.
    None,
}

/// A run that has begun.
#[derive(Debug)]
pub struct OpenRun {
    key: SpanKey,
    parent: Option<SpanKey>,
}

/// A short run that has ended, and has not been emitted.
#[derive(Debug)]
pub struct HeldRun(HeldSpan);

impl<'a> Runs<'a> {
    /// `None` if the layer records no `tracing` spans.
    pub fn of(layer: &'a TenzrLayer) -> Option<Self> {
        layer.start()?;
        Some(Self(&layer.recording()?.handle))
    }

    /// Begins a span under `id`, which must not be open.
    pub fn begin(
        self,
        id: &Id,
        name: &str,
        callsite: &'static Metadata<'static>,
        parent: RunParent,
    ) -> OpenRun {
        let spans = self.0.spans();
        let peek = |key| Some((key, spans.peek(key)?));
        let parent = match parent {
            RunParent::Current => spans.find_entered(peek),
            RunParent::Span(parent) => peek((&parent).into()),
            RunParent::None => None,
        };
        let (parent, context) = parent.unzip();
        let key = id.into();
        spans.begin(key, context, Class::Span, |open| {
            open.record.head.callsite = Some(callsite);
            if open.is_recording() {
                open.record.name.push_str(name);
            }
        });
        OpenRun { key, parent }
    }

    /// Ends a run, and returns its length if its trace is sampled. A run under the threshold is held back,
    /// unless it has something to show: an event, an attribute, or a child that was emitted.
    pub fn end(self, run: &OpenRun, threshold: Duration) -> Option<(Duration, Option<HeldRun>)> {
        let spans = self.0.spans();
        let (duration_ns, held) = spans.end_or_hold(run.key, nanos(threshold))?;
        if let (None, Some(parent)) = (&held, run.parent) {
            spans.as_parent(parent);
        }
        Some((Duration::from_nanos(duration_ns), held.map(HeldRun)))
    }

    /// Emits a run that was held back. Unless it `is_exported`, only captures and trace files get it.
    pub fn release(self, run: HeldRun, name: &str, is_exported: bool) {
        if is_exported || self.0.has_recorder() {
            let handle = self.0;
            handle.with_new_span(&SpanContext::NONE, Class::Span, |record| {
                run.0.restore(record);
                record.head.export = is_exported;
                record.name.push_str(name);
                handle.emit(record);
            });
        }
    }

    /// How long ago an open span began, if it is being recorded.
    pub fn age(self, id: &Id) -> Option<Duration> {
        let start_ns = self.0.spans().with_span(id.into(), |open| {
            open.is_recording().then_some(open.record.head.start_ns)
        })??;
        Some(Duration::from_nanos(now_ns().saturating_sub(start_ns)))
    }

    /// The length above which traces are exported, if only slow ones are.
    pub fn keep_threshold(self) -> Option<Duration> {
        let keep = self.0.settings().keep?;
        Some(Duration::from_nanos(keep.slower_than_ns))
    }

    /// Sets an attribute of an open span.
    pub fn set_attribute<'v>(self, id: &Id, key: &str, value: impl Into<Value<'v>>) {
        let value = value.into();
        let spans = self.0.spans();
        spans.with_span(id.into(), |open| {
            open.record.attributes.set(key, value.borrowed());
        });
    }

    /// Adds an event at the start of an open span.
    pub fn add_event(self, id: &Id, name: &str, values: &[(&str, Value<'_>)]) {
        let mut attributes = Attributes::for_event(u32::MAX);
        for (key, value) in values {
            attributes.set(key, value.borrowed());
        }
        let spans = self.0.spans();
        spans.with_span(id.into(), |open| {
            let start_ns = open.record.head.start_ns;
            spans.add_event(&mut open.record, start_ns, name, &attributes);
        });
    }

    /// Adds a mark at the start of an open span, which viewers therefore list as its first child.
    pub fn mark_start(self, id: &Id, name: &str) {
        let handle = self.0;
        let found = handle
            .spans()
            .with_span(id.into(), |open| (open.expose(), open.record.head.start_ns));
        if let Some((parent, start_ns)) = found {
            handle.with_new_span(&parent, Class::Mark, |record| {
                (record.head.start_ns, record.head.end_ns) = (start_ns, start_ns);
                record.name.push_str(name);
                handle.emit(record);
            });
        }
    }
}
