//! Every attribute key, once. Users query these, so none may ever change.

pub(crate) mod device;
pub(crate) mod gpu;
#[cfg(run_receiver)]
pub(crate) mod http;
#[cfg(feature = "hardware")]
pub(crate) mod hw;

pub(crate) const CODE_FILE: &str = "code.file.path";
pub(crate) const CODE_LINE: &str = "code.line.number";
pub(crate) const CODE_MODULE: &str = "code.module.name";
pub(crate) const THREAD_ID: &str = "thread.id";
pub(crate) const THREAD_NAME: &str = "thread.name";
pub(crate) const TARGET: &str = "target";
pub(crate) const LEVEL: &str = "level";
pub(crate) const MESSAGE: &str = "message";
pub(crate) const BUSY_NS: &str = "busy_ns";
pub(crate) const IDLE_NS: &str = "idle_ns";
/// The name of an event that reports an error.
pub(crate) const EXCEPTION: &str = "exception";
pub(crate) const EXCEPTION_TYPE: &str = "exception.type";
pub(crate) const EXCEPTION_MESSAGE: &str = "exception.message";
pub(crate) const EXCEPTION_STACKTRACE: &str = "exception.stacktrace";
/// The field that makes a span serve the requests that it follows from.
pub(crate) const BATCH: &str = "tenzr.batch";
/// True on a span that was still open when the pipeline shut down.
pub(crate) const UNFINISHED: &str = "tenzr.unfinished";

pub(crate) const SERVICE_NAME: &str = "service.name";
pub(crate) const SDK_NAME: &str = "telemetry.sdk.name";
pub(crate) const SDK_LANGUAGE: &str = "telemetry.sdk.language";
pub(crate) const SDK_VERSION: &str = "telemetry.sdk.version";
pub(crate) const INSTANCE_ID: &str = "service.instance.id";
pub(crate) const HOST_NAME: &str = "host.name";
/// Jaeger's own key for a host, and the only one that the API behind its UI goes by.
pub(crate) const IP: &str = "ip";
pub(crate) const PROCESS_ID: &str = "process.pid";
