//! One policy for batching, retry and accounting, above every transport.
//!
//! The [`Outbox`] makes the decisions, with time passed in. This file runs them on the worker.

mod outbox;
mod pace;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Notify;

use outbox::Outbox;
pub(crate) use outbox::Policy;

use super::otlp::{Encoder, Encoding};
use crate::Result;
use crate::pipeline::{Diagnostics, Settled, Sink, SinkContext};
use crate::record::Batch;
use crate::sys::sync::lock;

/// How one attempt ended.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// All but `rejected` spans were taken. The warning is empty unless the server gave one.
    Accepted {
        rejected: u64,
        warning: String,
    },
    Retry {
        /// Nobody is there, as opposed to a server that is slow or busy.
        unreachable: bool,
        /// The delay that the server asked for.
        after: Option<Duration>,
        error: String,
    },
    /// The server was reached, and the attempt took too long. It is retried in smaller parts.
    TimedOut {
        timeout: Duration,
        error: String,
    },
    TooLarge(String),
    Refused(String),
}

impl Outcome {
    /// Empty for a plain success.
    pub fn text(&self) -> &str {
        match self {
            Self::Accepted { warning: text, .. }
            | Self::Retry { error: text, .. }
            | Self::TimedOut { error: text, .. }
            | Self::TooLarge(text)
            | Self::Refused(text) => text,
        }
    }

    pub fn map_text(mut self, map: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::Accepted {
                rejected: 0,
                warning,
            } if warning.is_empty() => {}
            Self::Accepted { warning, .. } => *warning = map(&format!("partial success {warning}")),
            Self::Retry { error: text, .. }
            | Self::TimedOut { error: text, .. }
            | Self::TooLarge(text)
            | Self::Refused(text) => {
                *text = map(text);
            }
        }
        self
    }
}

pub(crate) type Attempt<'a> = Pin<Box<dyn Future<Output = Outcome> + Send + 'a>>;

/// Completes with what went wrong, if anything did.
pub(crate) type Flushed = Pin<Box<dyn Future<Output = Option<String>> + Send>>;

/// A way to get spans to a destination.
pub(crate) trait Transport: Send + Sync {
    /// Makes one attempt. `spans` is a run of spans as [`Encoder::encode`] wrote them.
    fn send(&self, spans: Bytes) -> Attempt<'_>;

    /// Called when a flush has had all its answers. With `last`, nothing more will be sent.
    fn flushed(&self, _last: bool) -> Option<Flushed> {
        None
    }
}

/// The sink in front of a transport.
pub(crate) struct Exporter {
    encoder: Encoder,
    sender: Arc<Sender>,
    closing: bool,
}

/// What the exporter shares with the tasks of its requests.
struct Sender {
    outbox: Mutex<Outbox>,
    transport: Arc<dyn Transport>,
    diagnostics: Diagnostics,
    answered: Notify,
}

impl Exporter {
    pub fn new(
        transport: Arc<dyn Transport>,
        encoding: Encoding,
        policy: Policy,
        context: &SinkContext,
    ) -> Self {
        let sender = Sender {
            outbox: Mutex::new(Outbox::new(
                policy,
                context.open_account(),
                context.budget.clone(),
            )),
            transport,
            diagnostics: context.diagnostics.clone(),
            answered: Notify::new(),
        };
        Self {
            encoder: Encoder::new(encoding),
            sender: Arc::new(sender),
            closing: false,
        }
    }
}

/// The runtime's time, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl Sender {
    /// Starts every request that may start now.
    fn dispatch(self: &Arc<Self>) {
        let mut outbox = lock(&self.outbox);
        while let Some(flight) = outbox.next(now()) {
            tokio::spawn(self.clone().attempt(flight));
        }
    }

    async fn attempt(self: Arc<Self>, flight: outbox::Flight) {
        // A task of its own, so that a transport's panic is an outcome like any other.
        let (transport, spans) = (self.transport.clone(), flight.request.spans.clone());
        let attempt = tokio::spawn(async move { transport.send(spans).await }).await;
        let outcome = attempt.unwrap_or_else(|_| Outcome::Refused("the exporter panicked".into()));
        let (warning, resume_at) = {
            let mut outbox = lock(&self.outbox);
            (outbox.settle(flight, &outcome, now()), outbox.resume_at())
        };
        if let Some((topic, lead)) = warning {
            self.diagnostics
                .warn(topic, || format!("{lead}: {}", outcome.text()));
        }
        self.answered.notify_waiters();
        if let Some(at) = resume_at {
            tokio::time::sleep_until(at.into()).await;
        }
        self.dispatch();
    }
}

impl Sink for Exporter {
    fn write(&mut self, batch: &Batch) {
        let mut outbox = lock(&self.sender.outbox);
        let dropped = outbox.add_all(
            batch.spans().filter(|span| span.head.export),
            |span, out| self.encoder.encode(&span, out),
            now(),
        );
        drop(outbox);
        if dropped > 0 {
            self.sender.diagnostics.warn("queue full", || {
                "the queue is full, so spans are being dropped: the destination is not keeping up"
                    .into()
            });
        }
        self.sender.dispatch();
    }

    fn tick(&mut self, _: Instant) -> bool {
        lock(&self.sender.outbox).release();
        self.sender.dispatch();
        false
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        self.closing = last;
        lock(&self.sender.outbox).hurry(last, now());
        self.sender.dispatch();
        Ok(())
    }

    fn settled(&mut self) -> Option<Settled> {
        let (sender, closing) = (self.sender.clone(), self.closing);
        let mark = lock(&sender.outbox).mark();
        Some(Box::pin(async move {
            loop {
                let answered = sender.answered.notified();
                if lock(&sender.outbox).is_done_with(mark, now()) {
                    break;
                }
                match closing {
                    true => drop(tokio::time::timeout(Duration::from_millis(50), answered).await),
                    false => answered.await,
                }
            }
            if let Some(flushed) = sender.transport.flushed(closing)
                && let Some(error) = flushed.await
            {
                sender.diagnostics.warn("flush failed", || error);
            }
        }))
    }
}
