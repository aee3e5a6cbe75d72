//! One policy for batching, retry and accounting, above every transport.
//!
//! The [`Outbox`] makes the decisions, with time passed in. This file runs them on the worker.

mod outbox;
mod pace;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use outbox::Outbox;
pub(crate) use outbox::Policy;

use super::otlp::{Encoder, Encoding};
use super::transport::{Outcome, Transport};
use crate::Result;
use crate::pipeline::{self, Sink, SinkContext};
use crate::record::Batch;
use crate::sys::diagnostics::Diagnostics;
use crate::sys::sync::lock;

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
            batch.spans_where(|head| head.export),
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

    fn outcome(&mut self) -> Option<pipeline::Outcome> {
        let (sender, closing) = (self.sender.clone(), self.closing);
        let mark = lock(&sender.outbox).mark();
        Some(Box::pin(async move {
            loop {
                let answered = sender.answered.notified();
                if lock(&sender.outbox).is_done_with(mark, now()) {
                    break;
                }
                if closing {
                    let _ = tokio::time::timeout(Duration::from_millis(50), answered).await;
                } else {
                    answered.await
                }
            }
            if let Some(flushed) = sender.transport.flushed(closing)
                && let Some(error) = flushed.await
            {
                sender.diagnostics.warn("flush failed", || error);
            }
            Ok(())
        }))
    }
}
