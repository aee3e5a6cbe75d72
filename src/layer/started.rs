//! The state of a running layer, and what it does with a span that is out of the ordinary.
//!
//! The callbacks in [`super`] handle the usual span themselves: one that is opened inside another,
//! with neither OpenTelemetry nor a setting involved. They leave the rest to the `*_anywhere` methods.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tracing_core::span::{Attributes, Id};
use tracing_core::{Dispatch, LevelFilter, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::fields;
use super::interop::{Interop, InteropSettings};
use crate::pipeline::Handle;
use crate::record::{Class, SpanContext};
use crate::spans::{OpenSpan, SpanKey};

/// A layer whose pipeline is running.
#[derive(Debug)]
pub(crate) struct Started {
    pub handle: Handle,
    /// Whether events carry their place in the source.
    pub location: bool,
    /// Whether a guard will shut the pipeline down.
    pub guarded: bool,
    pub(super) event_level: LevelFilter,
    /// Neither OpenTelemetry nor a setting has a say in a span's children or in its entries. It is
    /// false until the layer knows its subscriber.
    is_plain: AtomicBool,
    knows_subscriber: AtomicBool,
    pub(super) interop: Interop,
    recipe: AssertUnwindSafe<Arc<dyn Restart>>,
    /// What takes its place in a forked child. `None` inside if that could not start.
    successor: OnceLock<Option<Box<Started>>>,
}

/// Starts the same layer again, with a new pipeline.
pub(crate) trait Restart: Send + Sync {
    fn restart(self: Arc<Self>) -> Option<Started>;
}

impl std::fmt::Debug for dyn Restart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Restart")
    }
}

/// What the layer itself takes from the builder and the environment.
#[derive(Debug)]
pub(crate) struct LayerOptions {
    pub location: bool,
    pub guarded: bool,
    /// The lowest level of event that goes on a span.
    pub event_level: LevelFilter,
    pub interop: InteropSettings,
}

impl LayerOptions {
    pub fn start(self, handle: Handle, recipe: Arc<dyn Restart>) -> Started {
        Started {
            recipe: AssertUnwindSafe(recipe),
            successor: OnceLock::new(),
            is_plain: AtomicBool::new(false),
            knows_subscriber: AtomicBool::new(false),
            interop: Interop::new(&handle, self.interop),
            handle,
            location: self.location,
            guarded: self.guarded,
            event_level: self.event_level,
        }
    }
}

impl Started {
    /// The last to have started. In a forked child that has recorded nothing yet, that is the parent's,
    /// whose pipeline ignores every call.
    #[cold]
    pub(super) fn latest(&self) -> &Self {
        let successor = self.successor.get().and_then(Option::as_deref);
        successor.map_or(self, Self::latest)
    }

    /// For a forked child: starts its own pipeline, unless it has one or the layer was shut down.
    #[cold]
    pub(super) fn restarted(&self) -> &Self {
        let parents = self.latest();
        if !parents.handle.is_orphaned() || parents.handle.is_closing() {
            return parents;
        }
        let mut is_new = false;
        let own = parents.successor.get_or_init(|| {
            let own = Arc::clone(&parents.recipe.0).restart()?;
            own.handle.succeed(&parents.handle);
            is_new = true;
            Some(Box::new(own))
        });
        let Some(own) = own else { return parents };
        // Not above, since this asks the subscriber for the layer.
        if let Some(subscriber) = parents.handle.spans().subscriber().filter(|_| is_new) {
            own.handle.joined(&subscriber);
            own.settle_in(Some(&subscriber));
        }
        own
    }

    /// Takes a role in the subscriber that the layer is part of, or does without knowing it.
    #[cold]
    pub(super) fn settle_in(&self, subscriber: Option<&Dispatch>) {
        self.interop.take_role(&self.handle, subscriber);
        if subscriber.is_some() {
            let settings = self.handle.settings();
            let has_names = !settings.trace_roots.is_empty() || !settings.span_per_entry.is_empty();
            let is_plain = self.interop.is_passive() && !has_names;
            self.is_plain.store(is_plain, Relaxed);
            self.knows_subscriber.store(true, Relaxed);
        }
    }

    /// A layer that `reload` swaps in learns of its subscriber only from the calls that it gets.
    #[inline(always)]
    fn note_call(&self) {
        if !self.knows_subscriber.load(Relaxed) {
            self.handle.in_use();
            self.settle_in(self.handle.spans().subscriber().as_ref());
        }
    }

    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.is_plain.load(Relaxed)
    }

    /// The parent of a span opened inside one that has had a child before. It is found without a
    /// lock, and stays in registers.
    #[inline(always)]
    pub(super) fn usual_parent(&self, span: &Attributes<'_>) -> Option<SpanContext> {
        if !(span.is_contextual() && self.is_plain()) {
            return None;
        }
        let parent = self.handle.spans().lock_free_parent();
        parent.filter(SpanContext::is_span)
    }

    #[inline(never)]
    pub(super) fn begin_anywhere<S>(
        &self,
        span: &Attributes<'_>,
        id: &Id,
        subscriber: &Context<'_, S>,
    ) where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        self.note_call();
        if self.interop.is_gpu_only() {
            if fields::declares_batch(span) {
                self.begin_beside_sdk(span, id);
            }
            return;
        }
        let parent = self.parent(span, subscriber);
        // Middleware formats the fields of a request's span, and only then sets its parent.
        let awaits_parent = self.interop.serves_span_ext()
            && parent.as_ref().is_none_or(|parent| {
                !parent.is_sampled() && span.fields().field("otel.kind").is_some()
            })
            && !self.handle.is_suspended();
        let (spans, name) = (self.handle.spans(), span.metadata().name());
        if self.handle.settings().span_per_entry.contains(name) {
            // Any of its entries may be sampled.
            let is_wanted = !self.handle.settings().disabled;
            spans.begin_template(id.into(), parent, |open| self.fill(open, span, is_wanted));
        } else {
            let fill = |open: &mut OpenSpan| self.fill(open, span, awaits_parent);
            spans.begin_named(id.into(), name, parent, Class::Span, fill);
        }
    }

    #[inline(always)]
    pub(super) fn fill(&self, open: &mut OpenSpan, span: &Attributes<'_>, keeps_all: bool) {
        open.record.head.callsite = Some(span.metadata());
        fields::record_new(&self.handle, open, span, keeps_all);
    }

    #[inline(never)]
    pub(super) fn enter_anywhere(&self, id: &Id) {
        self.note_call();
        if !self.interop.is_gpu_only() {
            let key = self.handle.spans().begin_entry(id.into());
            self.interop.entering(&self.handle, key);
            self.handle.spans().enter(key);
        }
    }

    #[inline(never)]
    pub(super) fn exit_anywhere<S>(&self, id: &Id, subscriber: Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        if !self.interop.is_gpu_only() {
            let entry = self.handle.spans().take_entry(id.into());
            let key = entry.unwrap_or(id.into());
            self.interop.leaving(&self.handle, id, key, subscriber);
            self.handle.spans().exit(key);
            entry.map(|entry| self.handle.spans().end(entry));
        }
    }

    /// The key of the span that `id` means now.
    #[inline]
    pub(super) fn key(&self, id: &Id) -> SpanKey {
        self.handle.spans().entry_of(id.into())
    }

    fn parent<S>(&self, span: &Attributes<'_>, subscriber: &Context<'_, S>) -> Option<SpanContext>
    where
        S: Subscriber,
    {
        let spans = self.handle.spans();
        if span.is_contextual() {
            spans.current_parent_with(|| subscriber.current_span().id().map(SpanKey::from))
        } else {
            spans.explicit_parent(span.parent()?.into())
        }
    }
}
