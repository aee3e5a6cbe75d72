//! Overhearing what opentelemetry-otlp does not return.
//!
//! It reports a partial success, and a status's message and details, only as `tracing` events. A
//! scoped subscriber picks those up. While one is set, `tracing` takes a slower path on every
//! thread, so it is set only for the polls that handle the response.

use std::cell::RefCell;
use std::fmt;
use std::pin::pin;
use std::sync::LazyLock;

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, LevelFilter, Metadata, Subscriber, dispatcher};

#[derive(Debug, Default)]
pub(super) struct Heard {
    pub rejected: u64,
    pub message: String,
    /// An encoded `google.rpc.Status`.
    pub details: Vec<u8>,
    /// False after a failure if the program has compiled debug events out.
    pub status_known: bool,
}

thread_local!(static HEARD: RefCell<Heard> = RefCell::default());

pub(super) async fn listen<T>(export: impl Future<Output = T>) -> (T, Heard) {
    static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Listener));
    let (listener, mut export, mut sent) = (&*LISTENER, pin!(export), false);
    std::future::poll_fn(|context| {
        let poll = match std::mem::replace(&mut sent, true) {
            true => dispatcher::with_default(listener, || export.as_mut().poll(context)),
            // The first poll converts the spans, and hands the request to another task.
            false => export.as_mut().poll(context),
        };
        // The events come in the same poll as the result, so exports do not hear each other.
        poll.map(|result| (result, HEARD.take()))
    })
    .await
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let has = |name| metadata.fields().field(name).is_some();
        metadata.target().starts_with("opentelemetry")
            && (has("rejected_spans") || has("grpc_code"))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        HEARD.with_borrow_mut(|heard| event.record(heard));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl Visit for Heard {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name() == "rejected_spans" {
            self.rejected = value.max(0) as u64;
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "error_message" | "grpc_message" => value.clone_into(&mut self.message),
            "grpc_details" => {
                // Bytes, printed as `[8, 14]`.
                let bytes = value.trim_matches(['[', ']']).split(", ");
                self.details = bytes.filter_map(|byte| byte.parse().ok()).collect();
                self.status_known = true;
            }
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
