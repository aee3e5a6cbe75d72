//! A user's `SpanExporter` behind tenzr's batching and accounting.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, oneshot};

use super::opentelemetry_sdk::trace::SpanExporter;
use super::{opentelemetry, span_data};
use crate::export::otlp::Resource;
use crate::export::transport::{Attempt, Flushed, Outcome, Transport};
use crate::sys::thread;

pub(super) struct ExporterTransport<E> {
    exporter: Arc<E>,
    /// It starts at the first export. A runtime with I/O opens the pipe for tokio's signals, which a
    /// server that forks after its set-up must not share with its workers.
    runtime: Arc<OnceCell<Runtime>>,
}

impl<E: SpanExporter> ExporterTransport<E> {
    pub fn new(mut exporter: E, resource: &Resource) -> Self {
        exporter.set_resource(&span_data::resource(resource));
        Self {
            exporter: Arc::new(exporter),
            runtime: Arc::default(),
        }
    }
}

/// A runtime with all of tokio's drivers, on a thread that ends when this is dropped.
struct Runtime {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl Runtime {
    async fn start() -> io::Result<Self> {
        let (answer, answered) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        thread::spawn("tenzr-io", move || {
            thread::mute();
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder.enable_all().thread_name("tenzr-io");
            match builder.on_thread_start(thread::mute).build() {
                Ok(runtime) => {
                    let _ = answer.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    runtime.shutdown_background();
                }
                Err(error) => drop(answer.send(Err(error))),
            }
        })?;
        Ok(Self {
            handle: answered.await.map_err(io::Error::other)??,
            _stop: stop,
        })
    }
}

/// Runs an exporter's call on a thread where it may block and use tokio. tokio's own `spawn_blocking`
/// panics at the thread limit. `None` inside means that the call panicked.
async fn on_own_thread<T: Send + 'static>(
    runtime: &OnceCell<Runtime>,
    call: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let runtime = runtime
        .get_or_try_init(Runtime::start)
        .await?
        .handle
        .clone();
    let (answer, answered) = oneshot::channel();
    thread::spawn("tenzr-io", move || {
        thread::mute();
        let _runtime = runtime.enter();
        let _ = answer.send(call());
    })?;
    Ok(answered.await.ok())
}

impl<E: SpanExporter + 'static> Transport for ExporterTransport<E> {
    fn send(&self, spans: Bytes) -> Attempt<'_> {
        Box::pin(async move {
            let (exporter, spans) = (self.exporter.clone(), span_data::spans(&spans));
            let export = move || {
                let _quiet = opentelemetry::Context::enter_telemetry_suppressed_scope();
                pollster::block_on(exporter.export(spans))
            };
            match on_own_thread(&self.runtime, export).await {
                Ok(Some(Ok(()))) => Outcome::Accepted {
                    rejected: 0,
                    warning: String::new(),
                },
                Ok(Some(Err(error))) => {
                    Outcome::Refused(format!("the span exporter failed: {error}"))
                }
                Ok(None) => Outcome::Refused("the span exporter panicked".into()),
                Err(error) => Outcome::Retry {
                    unreachable: false,
                    after: None,
                    error: format!("cannot start a thread for the span exporter: {error}"),
                },
            }
        })
    }

    fn flushed(&self, last: bool) -> Option<Flushed> {
        let has_had_spans = self.runtime.initialized();
        if !has_had_spans && !last {
            return None;
        }
        let (exporter, runtime) = (self.exporter.clone(), self.runtime.clone());
        // Every span has had its answer by now, so a failure here changes no count.
        let finish = move || {
            let _quiet = opentelemetry::Context::enter_telemetry_suppressed_scope();
            let flushed = exporter.force_flush();
            flushed.and(if last { exporter.shutdown() } else { Ok(()) })
        };
        Some(Box::pin(async move {
            let error = on_own_thread(&runtime, finish).await.ok()??.err()?;
            Some(format!("the span exporter failed to flush: {error}"))
        }))
    }
}
