//! `tracing` callbacks to records, and the methods that `SpanExt` adds to a span.

mod bridge;
mod event;
mod ext;
mod fields;

use std::any::TypeId;
use std::sync::OnceLock;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

pub(crate) use bridge::ContextBridge;
pub use ext::{SpanExt, Status, current_ids};
#[cfg(feature = "otel-0_33")]
pub(crate) use ext::{locate, read_nearest};

use crate::pipeline::{Handle, OpenSpan, SpanKey};
use crate::record::{self, Class, SpanContext};
use crate::sys::thread;

/// The layer that turns `tracing` spans into OTLP spans.
///
/// As a plain value it sets itself up from the `OTEL_*` variables, and delivers what is left when
/// the process exits. A bad setting prints one line and never panics.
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
}

#[derive(Debug)]
pub(crate) struct Started {
    pub handle: Handle,
    /// Whether events carry their place in the source.
    pub location: bool,
    /// Whether a guard will shut the pipeline down.
    pub guarded: bool,
    pub bridge: Option<&'static dyn ContextBridge>,
}

/// What the layer itself takes from the builder and the environment.
#[derive(Debug)]
#[allow(dead_code)]
pub(crate) struct LayerOptions {
    pub location: bool,
    pub guarded: bool,
    pub bridge: Option<&'static dyn ContextBridge>,
    pub gpu_only: bool,
    pub span_ext: bool,
}

#[allow(dead_code)]
impl LayerOptions {
    /// Whether this build has the features that `gpu_only` needs.
    pub const HAS_OTEL: bool = cfg!(any(feature = "otel-0_32", feature = "otel-0_33"));
    /// Whether this build has the features that `span_ext` needs.
    pub const HAS_SPAN_EXT: bool = cfg!(any(
        feature = "tracing-opentelemetry-0_33",
        feature = "tracing-opentelemetry-0_34"
    ));

    pub fn start(self, handle: Handle) -> Started {
        Started {
            handle,
            location: self.location,
            guarded: self.guarded,
            bridge: self.bridge,
        }
    }
}

impl TenzrLayer {
    pub(crate) const fn started_by(start: fn() -> Option<Started>) -> Self {
        Self {
            started: OnceLock::new(),
            start,
        }
    }

    pub(crate) fn from_started(started: Started) -> Self {
        Self {
            started: OnceLock::from(Some(started)),
            start: || None,
        }
    }

    /// A layer that `reload` swaps in gets no `on_layer`, so its first span starts it too.
    #[inline]
    fn start(&self) -> Option<&Started> {
        self.started.get_or_init(self.start).as_ref()
    }

    #[inline]
    fn started(&self) -> Option<&Started> {
        self.started.get()?.as_ref()
    }
}

impl Drop for TenzrLayer {
    fn drop(&mut self) {
        if let Some(started) = self.started() {
            started.handle.left();
            if !started.guarded {
                started.handle.begin_shutdown();
            }
        }
    }
}

impl Started {
    /// The parent of a span opened inside one that has had a child before. It is found without a
    /// lock, and stays in registers.
    #[inline(always)]
    fn usual_parent(&self, span: &Attributes<'_>) -> Option<SpanContext> {
        (span.is_contextual() && self.bridge.is_none())
            .then(|| self.handle.spans().lock_free_parent())?
    }

    #[inline(never)]
    fn begin_anywhere<S>(&self, span: &Attributes<'_>, id: &Id, subscriber: &Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        self.handle.in_use();
        self.begin(span, id, self.parent(span, id, subscriber));
    }

    #[inline(always)]
    fn begin(&self, span: &Attributes<'_>, id: &Id, parent: Option<SpanContext>) {
        self.handle
            .spans()
            .begin(id.into(), parent, Class::Span, |open| {
                open.record.head.callsite = Some(span.metadata());
                fields::record_new(&self.handle, open, span);
            });
    }

    /// The span `id` if this layer sees it, and otherwise its nearest ancestor that the layer does.
    fn visible(&self, id: &Id) -> Option<SpanKey> {
        let known = |key| self.handle.spans().is_open(key).then_some(key);
        known(id.into()).or_else(|| {
            self.handle
                .spans()
                .find_upwards(|_| Some(id.clone()), known)
        })
    }

    #[inline]
    fn parent<S>(
        &self,
        span: &Attributes<'_>,
        id: &Id,
        subscriber: &Context<'_, S>,
    ) -> Option<SpanContext>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let expose = |id: &Id| self.handle.spans().with_span(id.into(), OpenSpan::expose);
        if span.is_contextual() {
            let entered = self
                .handle
                .spans()
                .find_entered(|key| self.handle.spans().with_span(key, OpenSpan::expose));
            if let Some(foreign) = self.bridge.and_then(ContextBridge::foreign_parent) {
                return Some(self.handle.spans().adopt(foreign));
            }
            if entered.is_some() || subscriber.current_span().id().is_none() {
                return entered;
            }
        } else if let Some(parent) = expose(span.parent()?) {
            return Some(parent);
        }
        // A per-layer filter hides the parent. The new span's scope skips what is hidden.
        let mut ancestors = subscriber.span_scope(id)?.skip(1);
        ancestors.find_map(|ancestor| expose(&ancestor.id()))
    }
}

impl<S> Layer<S> for TenzrLayer
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    fn on_layer(&mut self, _: &mut S) {
        self.start();
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        if let Some(started) = self.start() {
            started.handle.joined(dispatch);
        }
    }

    // These two mute the exporter's threads for the whole subscriber. A subscriber of their own
    // would do it too, but a second one slows every `tracing` call in the process.
    #[inline]
    fn enabled(&self, _: &Metadata<'_>, _: Context<'_, S>) -> bool {
        !thread::is_muted()
    }

    #[inline]
    fn event_enabled(&self, _: &Event<'_>, _: Context<'_, S>) -> bool {
        !thread::is_muted()
    }

    // The default asks `enabled`, and so would turn every callsite off when asked on a muted thread.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::always()
    }

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, subscriber: Context<'_, S>) {
        let Some(started) = self.start() else { return };
        match started.usual_parent(span) {
            Some(parent) => started.begin(span, id, Some(parent)),
            None => started.begin_anywhere(span, id, &subscriber),
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        if let Some(started) = self.started() {
            fields::record_late(&started.handle, id.into(), values);
        }
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, _: Context<'_, S>) {
        if let Some(Started { handle, .. }) = self.started()
            && handle.spans().is_span_recording(id.into())
        {
            // The other span may have closed already. The link is then counted as dropped.
            let to = handle.spans().with_span(follows.into(), OpenSpan::expose);
            let (to, attributes) = (
                to.unwrap_or(SpanContext::NONE),
                record::Attributes::for_link(0),
            );
            handle.spans().with_span(id.into(), |span| {
                handle.spans().add_link(&mut span.record, &to, &attributes)
            });
        }
    }

    fn on_event(&self, event: &Event<'_>, subscriber: Context<'_, S>) {
        let Some(started) = self.started() else {
            return;
        };
        let key = match event.parent() {
            Some(parent) => started.visible(parent),
            None if event.is_contextual() => started
                .handle
                .spans()
                .find_entered(|key| started.handle.spans().is_open(key).then_some(key))
                .or_else(|| started.visible(subscriber.current_span().id()?)),
            None => None,
        };
        match key {
            Some(key) if started.handle.spans().is_span_recording(key) => {
                event::record(started, key, event);
            }
            Some(key) => started.handle.spans().if_undecided(key, |span| {
                span.head.dropped_events = span.head.dropped_events.saturating_add(1);
            }),
            None => {}
        }
    }

    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        if let Some(started) = self.started() {
            started.handle.in_use();
            started.handle.spans().enter(id.into());
            if let Some(bridge) = started.bridge {
                bridge.entered(&started.handle, id.into());
            }
        }
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if let Some(started) = self.started() {
            if let Some(bridge) = started.bridge {
                bridge.exited(&started.handle, id.into());
            }
            started.handle.spans().exit(id.into());
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        if let Some(started) = self.started() {
            started.handle.spans().end((&id).into());
        }
    }

    // SAFETY: each pointer has the type that was asked for, and points into `self`.
    #[inline]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            Some(std::ptr::from_ref(self).cast())
        } else if id == TypeId::of::<Handle>() {
            Some(std::ptr::from_ref(&self.started()?.handle).cast())
        } else {
            None
        }
    }
}
