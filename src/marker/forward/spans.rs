//! `tracing` spans as a tool's ranges: one range each time that a span is entered.

use std::fmt;

use tracing_core::Subscriber;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Id, Record};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::Tool;

/// The field that renames a span, here as over OTLP.
const NAME_FIELD: &str = "otel.name";

/// A span's value for [`NAME_FIELD`].
#[derive(Default)]
struct Renamed(Option<String>);

impl Visit for Renamed {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == NAME_FIELD {
            // Not `format!`, which panics if a user's `Debug` returns an error.
            let _ = fmt::write(self.0.insert(String::new()), format_args!("{value:?}"));
        }
    }
}

impl Tool {
    pub fn on_record<S>(&self, id: &Id, values: &Record<'_>, subscriber: &Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let mut renamed = Renamed::default();
        values.record(&mut renamed);
        if let Some(span) = renamed.0.as_ref().and_then(|_| subscriber.span(id)) {
            span.extensions_mut().replace(renamed);
        }
    }

    pub fn on_enter<S>(&self, id: &Id, subscriber: &Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        if let Some(span) = subscriber.span(id) {
            let extensions = span.extensions();
            let renamed = extensions.get().and_then(|it: &Renamed| it.0.as_deref());
            self.push(id.into(), renamed.unwrap_or(span.name()));
        }
    }

    pub fn on_exit(&self, id: &Id) {
        self.pop(id.into());
    }
}

/// Makes a struct with a `tool: &'static Tool` field a layer.
macro_rules! impl_layer {
    ($layer:ty) => {
        const _: () = {
            use tracing_core::Subscriber;
            use tracing_core::span::{Attributes, Id, Record};
            use tracing_subscriber::layer::{Context, Layer};
            use tracing_subscriber::registry::LookupSpan;

            impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for $layer {
                fn on_new_span(&self, span: &Attributes<'_>, id: &Id, subscriber: Context<'_, S>) {
                    self.on_record(id, &Record::new(span.values()), subscriber);
                }

                fn on_record(&self, id: &Id, values: &Record<'_>, subscriber: Context<'_, S>) {
                    self.tool.on_record(id, values, &subscriber);
                }

                fn on_enter(&self, id: &Id, subscriber: Context<'_, S>) {
                    self.tool.on_enter(id, &subscriber);
                }

                fn on_exit(&self, id: &Id, _: Context<'_, S>) {
                    self.tool.on_exit(id);
                }
            }
        };
    };
}
pub(crate) use impl_layer;
