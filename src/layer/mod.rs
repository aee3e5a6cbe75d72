//! `tracing` callbacks to records, and the methods that `SpanExt` adds to a span.

mod advice;
mod batch;
mod bridge;
mod event;
mod evidence;
mod ext;
mod fields;
mod filter;
mod interop;
mod log_ids;
pub(crate) mod otel;
mod redact;
pub(crate) mod runs;
mod sdk;
mod started;

use std::any::TypeId;
use std::sync::OnceLock;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

pub use ext::{SpanExt, Status, current_ids};
#[cfg(any(feature = "otel-0_32", feature = "otel-0_33"))]
pub(crate) use ext::{locate, read_nearest};
use filter::OwnFilter;
pub(crate) use interop::{ContextActivation, InteropSettings};
pub use log_ids::{WithTraceIds, with_trace_ids};
pub(crate) use started::{LayerOptions, Restart, Started};

use crate::pipeline::Handle;
use crate::record::{self, Class, SpanContext};
use crate::spans::{OpenSpan, SpanKey};

/// The layer that turns `tracing` spans into OTLP spans.
///
/// As a plain value it sets itself up from the `OTEL_*` variables, and delivers what is left when
/// the process exits. A bad setting prints one line and never panics. It records spans of every
/// level, and events of `INFO` and above.
///
/// ```no_run
/// use tenzr::TenzrLayer;
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(TenzrLayer).init();
/// ```
///
/// [`TenzrLayer::builder`] does the same in code, and returns errors.
#[derive(Debug)]
pub struct TenzrLayer {
    /// `None` inside if the pipeline could not start.
    started: OnceLock<Option<Started>>,
    /// Called on first use, unless the layer was built with its pipeline.
    start: fn() -> Option<Started>,
    filter: OwnFilter,
}

impl TenzrLayer {
    pub(crate) const fn started_by(start: fn() -> Option<Started>) -> Self {
        Self {
            started: OnceLock::new(),
            start,
            filter: OwnFilter::new(),
        }
    }

    pub(crate) fn from_started(started: Started) -> Self {
        Self {
            started: OnceLock::from(Some(started)),
            start: || None,
            filter: OwnFilter::new(),
        }
    }

    /// A layer that `reload` swaps in gets no `on_layer`, so its first span starts it too. In a forked
    /// child, the first span starts it again.
    #[inline]
    fn start(&self) -> Option<&Started> {
        let started = self.started.get_or_init(self.start).as_ref()?;
        if started.handle.is_orphaned() {
            return Some(started.restarted());
        }
        Some(started)
    }

    #[inline]
    fn started(&self) -> Option<&Started> {
        let started = self.started.get()?.as_ref()?;
        if started.handle.is_orphaned() {
            return Some(started.latest());
        }
        Some(started)
    }

    /// Whether the layer has a use for a span or an event. What `enabled!` asks about counts as an
    /// event, since it mostly guards one.
    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        let Some(started) = self.started() else {
            return false;
        };
        if started.interop.is_beside_sdk() {
            // A span that the SDK's filter leaves off has no context to propagate, so it must not
            // become current. With no other layer, spans stay on, because one may be a batch.
            return metadata.is_span() && self.filter.is_only_layer();
        }
        metadata.is_span() || *metadata.level() <= started.event_level
    }

    /// The layer, unless it leaves `tracing` spans to another.
    #[inline]
    fn recording(&self) -> Option<&Started> {
        self.started()
            .filter(|started| !started.interop.is_gpu_only())
    }
}

impl Drop for TenzrLayer {
    fn drop(&mut self) {
        if let Some(started) = self.started() {
            started.handle.left();
            if !started.guarded || started.handle.lose_owner() {
                started.handle.begin_shutdown();
            }
        }
    }
}

impl<S> Layer<S> for TenzrLayer
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    fn on_layer(&mut self, subscriber: &mut S) {
        if self.start().is_some() {
            self.filter.register(subscriber);
        }
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        if let Some(started) = self.start() {
            started.handle.joined(dispatch);
            started.settle_in(Some(dispatch));
        }
        self.filter.note_subscriber(dispatch);
    }

    fn register_callsite(&self, callsite: &'static Metadata<'static>) -> Interest {
        if let Some(started) = self.recording() {
            started.interop.note_callsite(callsite);
        }
        self.filter.vote(callsite, self.wants(callsite));
        Interest::always()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        !self.filter.is_only_layer() || self.wants(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        // Directly on the registry, `and_then` would take this hint for the other layer's too.
        let is_heard_alone =
            TypeId::of::<S>() != TypeId::of::<Registry>() || self.filter.is_first_of_several();
        (self.started()?.interop.is_gpu_only() && is_heard_alone).then_some(LevelFilter::OFF)
    }

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, subscriber: Context<'_, S>) {
        let Some(started) = self.start() else { return };
        match started.usual_parent(span) {
            Some(parent) => {
                (started.handle.spans()).begin(id.into(), Some(parent), Class::Span, |open| {
                    started.fill(open, span, false)
                })
            }
            None => started.begin_anywhere(span, id, &subscriber),
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        if let Some(started) = self.recording() {
            fields::record_late(&started.handle, id.into(), values);
        }
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, _: Context<'_, S>) {
        if let Some(started @ Started { handle, .. }) = self.started()
            && !started.follow_as_batch(id, follows)
            && handle.spans().is_span_recording(started.key(id))
        {
            // The other span may have closed already. The link is then counted as dropped.
            let to = handle
                .spans()
                .with_span(started.key(follows), OpenSpan::expose);
            let (to, attributes) = (
                to.unwrap_or(SpanContext::NONE),
                record::Attributes::for_link(0),
            );
            handle.spans().with_span(started.key(id), |span| {
                handle.spans().add_link(&mut span.record, &to, &attributes)
            });
        }
    }

    fn on_event(&self, event: &Event<'_>, subscriber: Context<'_, S>) {
        let Some(started) = self.recording() else {
            return;
        };
        if *event.metadata().level() > started.event_level {
            return;
        }
        let spans = started.handle.spans();
        let if_open = |key| spans.is_open(key).then_some(key);
        let registrys_current = || subscriber.current_span().id().map(SpanKey::from);
        let key = match event.parent() {
            Some(parent) => spans.find_nearest(parent.into(), if_open),
            None if event.is_contextual() => spans.find_current(registrys_current, if_open),
            None => None,
        };
        match key {
            Some(key) if spans.is_span_recording(key) => {
                event::record(started, key, event);
            }
            Some(key) => spans.if_undecided(key, |span| {
                span.head.dropped_events = span.head.dropped_events.saturating_add(1);
            }),
            None => {}
        }
    }

    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        let Some(started) = self.started() else {
            return;
        };
        if !started.is_plain() {
            return started.enter_anywhere(id);
        }
        started.handle.spans().enter(id.into());
    }

    fn on_exit(&self, id: &Id, subscriber: Context<'_, S>) {
        let Some(started) = self.started() else {
            return;
        };
        if !started.is_plain() || started.interop.is_examining() {
            return started.exit_anywhere(id, subscriber);
        }
        started.handle.spans().exit(id.into());
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        if let Some(started) = self.started()
            && (!started.interop.is_gpu_only() || started.interop.has_batches())
        {
            started.handle.spans().end((&id).into());
        }
    }

    // SAFETY: each pointer has the type that was asked for, and points into `self`.
    #[inline]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            Some(std::ptr::from_ref(self).cast())
        } else if id == TypeId::of::<Handle>() {
            // Ranges and GPU work find the pipeline this way, and may come before a child's first span.
            let started = self.started().and_then(|_| self.start())?;
            Some(std::ptr::from_ref(&started.handle).cast())
        } else if id == TypeId::of::<Registry>() {
            // Each outer layer asks this whenever a span closes.
            None
        } else {
            let started = self.started()?;
            let answer = self.filter.downcast(id, started.interop.is_gpu_only());
            answer.or_else(|| started.interop.downcast(&started.handle, id))
        }
    }
}
