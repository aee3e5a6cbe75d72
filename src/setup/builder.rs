//! Setting the layer up in code.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tracing_core::LevelFilter;

use super::Guard;
use super::vars::Vars;
use crate::export::otlp::{Encoding, Resource};
use crate::export::transport::Transport;
use crate::layer::ContextActivation;
use crate::record::keys;
use crate::sys::diagnostics::Reporter;
use crate::{Protocol, Result, Sampler, TenzrLayer, Value};

/// Makes a transport once the resource is known.
pub(crate) type MakeTransport = Box<dyn FnOnce(&Resource) -> Arc<dyn Transport> + Send + Sync>;

/// Sets up a [`TenzrLayer`](struct@TenzrLayer). Whatever is not set here comes from the `OTEL_*`
/// variables.
///
/// ```no_run
/// use tenzr::TenzrLayer;
/// use tracing_subscriber::prelude::*;
///
/// let (layer, guard) = TenzrLayer::builder()
///     .service_name("infer")
///     .otlp_endpoint("http://localhost:4318")
///     .build()?;
/// tracing_subscriber::registry().with(layer).init();
///
/// tracing::info_span!("request").in_scope(|| { /* … */ });
///
/// guard.shutdown()?; // an error if any span was lost
/// # Ok::<(), tenzr::Error>(())
/// ```
#[must_use]
pub struct Builder {
    pub(super) vars: Vars,
    pub(super) resource: Resource,
    pub(super) headers: Vec<(String, String)>,
    pub(super) otlp: Option<bool>,
    pub(super) console: Option<bool>,
    pub(super) sampler: Option<Sampler>,
    pub(super) max_queue_bytes: Option<usize>,
    pub(super) trace_roots: Vec<String>,
    pub(super) span_per_entry: Vec<String>,
    pub(super) encoding: Encoding,
    pub(super) reporter: Option<Reporter>,
    pub(crate) transports: Vec<MakeTransport>,
    pub(crate) activation: Option<ContextActivation>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            vars: Vars::default(),
            resource: Resource::default(),
            headers: Vec::new(),
            otlp: None,
            console: None,
            sampler: None,
            max_queue_bytes: None,
            trace_roots: Vec::new(),
            span_per_entry: Vec::new(),
            encoding: Encoding::default(),
            reporter: None,
            transports: Vec::new(),
            activation: None,
        }
    }

    /// Starts the pipeline. It runs for as long as the layer is installed, unless the guard shuts it down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) for a bad setting, here or in the
    /// environment. The message names the setting and its value.
    pub fn build(self) -> Result<(TenzrLayer, Guard)> {
        let started = super::start(self, true)?;
        let guard = Guard::new(started.handle.clone());
        Ok((TenzrLayer::from_started(started), guard))
    }

    fn with(mut self, key: &str, method: &str, value: impl fmt::Display) -> Self {
        self.vars.set(key, method, value);
        self
    }

    /// The name under which backends list this service.
    pub fn service_name(self, name: impl Into<String>) -> Self {
        match name.into().trim() {
            "" => self,
            name => self.resource_attribute(keys::SERVICE_NAME, name),
        }
    }

    /// Adds an attribute that describes the whole process, such as `service.version`.
    pub fn resource_attribute<'a>(mut self, key: &str, value: impl Into<Value<'a>>) -> Self {
        self.resource.set(key, value.into().into_owned());
        self
    }

    /// Sends OTLP to this base URL, such as `http://localhost:4318`. Port 4317 means gRPC, unless a
    /// protocol is set.
    pub fn otlp_endpoint(self, url: impl Into<String>) -> Self {
        self.with("OTEL_EXPORTER_OTLP_ENDPOINT", "otlp_endpoint", url.into())
    }

    /// How OTLP is carried.
    pub fn otlp_protocol(self, protocol: Protocol) -> Self {
        let name = Protocol::NAMES.iter().find(|(_, it)| *it == protocol);
        self.with(
            "OTEL_EXPORTER_OTLP_PROTOCOL",
            "otlp_protocol",
            name.map_or("", |named| named.0),
        )
    }

    /// Adds a header to every export, such as an API key. Its value is never printed.
    pub fn otlp_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// How long one attempt to export may take. The default is 10 s, and zero means no limit.
    pub fn otlp_timeout(self, timeout: Duration) -> Self {
        let millis = timeout.as_nanos().div_ceil(1_000_000).min(u32::MAX.into());
        self.with("OTEL_EXPORTER_OTLP_TIMEOUT", "otlp_timeout", millis)
    }

    /// Turns OTLP on or off. Left alone, it is on if an endpoint is set or there is no other sink.
    pub fn otlp(mut self, on: bool) -> Self {
        self.otlp = Some(on);
        self
    }

    /// Prints each trace as a waterfall on standard output.
    pub fn console(mut self, on: bool) -> Self {
        self.console = Some(on);
        self
    }

    /// Streams every record to a Chrome trace file, as `TENZR_TRACE_FILE` does. While another layer
    /// is writing that file, this one writes `PID.name` beside it.
    pub fn trace_file(self, path: impl AsRef<Path>) -> Self {
        self.with("TENZR_TRACE_FILE", "trace_file", path.as_ref().display())
    }

    /// Sends kernel histograms and hardware readings as OTLP metrics. Off by default, because
    /// Jaeger takes none.
    pub fn metrics(self, on: bool) -> Self {
        self.with(
            "OTEL_METRICS_EXPORTER",
            "metrics",
            if on { "otlp" } else { "none" },
        )
    }

    /// The lowest level of event or `log` record that goes on a span, as `TENZR_EVENT_LEVEL` sets
    /// it. The default is `INFO`, because libraries log headers, tokens and bodies below that. Spans
    /// of every level are kept, and other layers are not affected.
    ///
    /// ```
    /// let builder = tenzr::TenzrLayer::builder().event_level(tracing::Level::WARN);
    /// ```
    pub fn event_level(self, level: impl Into<LevelFilter>) -> Self {
        self.with("TENZR_EVENT_LEVEL", "event_level", level.into())
    }

    /// Whether `tracing` spans are left to the service's own OpenTelemetry SDK, as `TENZR_SPANS=gpu`
    /// and `TENZR_SPANS=all` say. If they are, GPU spans, ranges and records take their parent and
    /// their sampling from OpenTelemetry's current `Context`. That needs the feature `otel-0_33` or
    /// `otel-0_32`.
    ///
    /// Left alone, as with `TENZR_SPANS=auto`, it is on where the subscriber has
    /// tracing-opentelemetry's layer and tenzr has the `tracing-opentelemetry-*` feature of that
    /// version. A layer that only writes trace files and captures then keeps its `tracing` spans.
    pub fn gpu_spans_only(self, on: bool) -> Self {
        self.with(
            "TENZR_SPANS",
            "gpu_spans_only",
            if on { "gpu" } else { "all" },
        )
    }

    /// Whether tracing-opentelemetry's `OpenTelemetrySpanExt` acts on tenzr's spans, and each entered
    /// span is OpenTelemetry's current `Context`, as `TENZR_OTEL_SPAN_EXT` says. That needs the
    /// feature `tracing-opentelemetry-0_34` or `tracing-opentelemetry-0_33`.
    ///
    /// Left alone, it is on with such a feature, unless the subscriber has that crate's own layer.
    pub fn otel_span_ext(self, on: bool) -> Self {
        self.with("TENZR_OTEL_SPAN_EXT", "otel_span_ext", on)
    }

    /// By default a `SIGTERM` that would kill the process first gives tenzr two seconds to deliver.
    /// With `true`, `SIGINT` does so too, and both allow 25 s. With `false`, tenzr catches no signal. A
    /// signal that the program handles, ignores or blocks is always left to it. The variable is
    /// `TENZR_FLUSH_ON_SIGNAL`, and it is only for Unix.
    pub fn flush_on_signal(self, on: bool) -> Self {
        self.with("TENZR_FLUSH_ON_SIGNAL", "flush_on_signal", on)
    }

    /// Makes each span or range with one of these names start a trace, with a link to the span
    /// around it. That cuts an endless loop into a trace for each turn, each sampled for itself.
    ///
    /// A span goes by the name in its macro, and not by `otel.name`. The names are added to those
    /// of earlier calls and of `TENZR_TRACE_ROOTS`.
    ///
    /// ```
    /// let builder = tenzr::TenzrLayer::builder().trace_roots(["job", "update"]);
    /// ```
    pub fn trace_roots(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.trace_roots.extend(names.into_iter().map(Into::into));
        self
    }

    /// Exports each `tracing` span with one of these names once for each time that it is entered,
    /// for a program that makes a span once and enters it in every frame.
    ///
    /// An entry goes under the span that is current then, or else under the span's own parent. It
    /// has the span's fields, but its own events, links and status. The names are added to those of
    /// earlier calls and of `TENZR_SPAN_PER_ENTRY`.
    pub fn span_per_entry(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        (self.span_per_entry).extend(names.into_iter().map(Into::into));
        self
    }

    /// Chooses which traces are recorded.
    pub fn sampler(mut self, sampler: Sampler) -> Self {
        self.sampler = Some(sampler);
        self
    }

    /// Exports only the traces that take longer than this, that failed or that hold a GPU outlier,
    /// as `TENZR_KEEP_SLOWER_THAN_MS` does. A trace's time runs from the start of its root in this
    /// process to the end of its last span, GPU work included.
    ///
    /// Each trace is held until it is complete, and then exported whole or dropped whole. Statistics,
    /// captures and trace files still see all of them. If unfinished traces come to fill a quarter of
    /// [`max_queue_bytes`](Self::max_queue_bytes), the oldest are exported, slow or not.
    ///
    /// ```
    /// let builder = tenzr::TenzrLayer::builder()
    ///     .keep_slower_than(std::time::Duration::from_millis(250))
    ///     .keep_ratio(0.01);
    /// ```
    pub fn keep_slower_than(self, threshold: Duration) -> Self {
        let millis = (threshold.as_secs_f64() * 1e3).min(u32::MAX.into());
        self.with("TENZR_KEEP_SLOWER_THAN_MS", "keep_slower_than", millis)
    }

    /// Also exports this share, from 0 to 1, of the traces that
    /// [`keep_slower_than`](Self::keep_slower_than) would drop, as `TENZR_KEEP_RATIO` does. The trace
    /// id decides, so services with the same ratio keep the same traces. The default is 0.
    pub fn keep_ratio(self, ratio: f64) -> Self {
        self.with("TENZR_KEEP_RATIO", "keep_ratio", ratio)
    }

    /// The memory that waiting spans may take, 64 MiB by default and at least 256 KiB. It is taken only as
    /// needed.
    pub fn max_queue_bytes(mut self, bytes: usize) -> Self {
        self.max_queue_bytes = Some(bytes);
        self
    }

    /// Whether spans and events get `code.file.path`, `code.line.number` and `code.module.name`.
    /// They do by default.
    pub fn location(mut self, on: bool) -> Self {
        self.encoding.location = on;
        self
    }

    /// Whether spans get `thread.id` and `thread.name`. They do by default.
    pub fn threads(mut self, on: bool) -> Self {
        self.encoding.threads = on;
        self
    }

    /// Whether spans get `target`. They do by default.
    pub fn target(mut self, on: bool) -> Self {
        self.encoding.target = on;
        self
    }

    /// Whether spans get `busy_ns` and `idle_ns`. They do by default.
    pub fn busy_idle(mut self, on: bool) -> Self {
        self.encoding.busy_idle = on;
        self
    }

    /// Sends tenzr's own warnings to `report` and not to stderr. It can be called on any thread,
    /// and at exit. It may log through a global `tracing` subscriber, and should return quickly.
    pub fn diagnostics(mut self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.reporter = Some(Arc::new(report));
        self
    }

    /// Sets one of the layer's variables for it alone, over the environment. It serves the settings
    /// that have no method, such as certificates, compression and limits. An empty value unsets it.
    /// A name that the layer does not read is an error in [`build`](Self::build).
    ///
    /// ```
    /// let builder = tenzr::TenzrLayer::builder()
    ///     .variable("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    ///     .variable("OTEL_SPAN_EVENT_COUNT_LIMIT", "1000");
    /// ```
    pub fn variable(self, name: &str, value: impl Into<String>) -> Self {
        self.with(name, name, value.into())
    }

    /// Takes nothing from the environment, as tests and tools with their own flags may want.
    pub fn ignore_environment(mut self) -> Self {
        self.vars.ignore_environment = true;
        self
    }
}

// Written out, because headers and URLs hold secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("Builder");
        builder
            .field("resource", &self.resource.0)
            .field("sampler", &self.sampler);
        builder.finish_non_exhaustive()
    }
}
