//! The process's one pipeline: started on first use, again after a fork, and shut down at exit.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::prelude::*;
use tenzr::__internal::{self, lock};
use tenzr::{Builder, Guard, Handle, TenzrLayer};
use tracing_core::{Dispatch, dispatcher};
use tracing_subscriber::layer::SubscriberExt;

use crate::attributes::Attributes;
use crate::error::raise;

/// Null, or a pipeline that is never freed. It is replaced only under the GIL.
static CURRENT: AtomicPtr<Pipeline> = AtomicPtr::new(ptr::null_mut());

pub struct Pipeline {
    dispatch: Dispatch,
    pub handle: Handle,
    guard: Mutex<Option<Guard>>,
    /// Whether the environment names a place for spans, and is in use.
    pub has_destination: bool,
    /// Whether every sampled range reaches a backend or the console, where an SDK's spans go too.
    pub exports_every_range: bool,
    has_sdk_resource: AtomicBool,
    /// Why the environment's settings are not in use.
    bad_setting: Option<tenzr::Error>,
    /// What the shutdown reported, which tenzr's own exit hook would repeat.
    last_words: Arc<OnceLock<String>>,
}

/// Avoids the lock of `std::io::stderr`, which a thread that did not survive a fork may be holding.
pub fn say(message: &str) {
    let line = format!("tenzr: {message}\n");
    #[cfg(unix)]
    {
        let mut stderr = libc::pollfd {
            fd: 2,
            events: libc::POLLOUT,
            revents: 0,
        };
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        unsafe { libc::poll(&mut stderr, 1, 1_000) };
        // A pipe that stays full would hang the program, and a broken one could kill it.
        if stderr.revents != libc::POLLOUT {
            return;
        }
    }
    // SAFETY: the pointer and the length describe `line`, which outlives the call.
    unsafe { libc::write(2, line.as_ptr().cast(), line.len() as _) };
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|text| !text.trim().is_empty())
}

fn has_endpoint(signal: &str) -> bool {
    let own = variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"));
    own.is_some() || variable("OTEL_EXPORTER_OTLP_ENDPOINT").is_some()
}

fn is_set_to(name: &str, value: &str) -> bool {
    variable(name).is_some_and(|set| set.trim().eq_ignore_ascii_case(value))
}

fn exports() -> bool {
    has_endpoint("TRACES") && !is_set_to("OTEL_TRACES_EXPORTER", "none")
        || is_set_to("OTEL_TRACES_EXPORTER", "console")
}

/// Keeps a program that has been told to end from doing more while its spans are delivered.
#[cfg(unix)]
fn hold_gil() {
    Python::try_attach(|_| std::thread::sleep(std::time::Duration::from_secs(30)));
}

/// The environment's settings, less the default endpoint: a profiler sends nothing unless asked to.
fn configured(is_child: bool) -> Builder {
    // Propagators play no part here, and the OpenTelemetry SDK beside us knows more of them. The
    // other two say how a Rust program joins its SDK, and may be set for a whole deployment.
    let unused = ["OTEL_PROPAGATORS", "TENZR_SPANS", "TENZR_OTEL_SPAN_EXT"];
    let unset = |builder: Builder, name| builder.variable(name, "");
    let mut builder = unused.into_iter().fold(TenzrLayer::builder(), unset);
    if !has_endpoint("TRACES") {
        builder = builder.otlp(false);
    }
    if !has_endpoint("METRICS") {
        builder = builder.metrics(false);
    }
    match variable("TENZR_TRACE_FILE").filter(|_| is_child) {
        Some(path) => builder.trace_file(__internal::trace_file_of_child(&path)),
        None => builder,
    }
}

impl Pipeline {
    /// The pipeline of this process, if it has been used.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from `Box::leak`.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
    }

    /// The pipeline of this process, which knows this thread by its Python name.
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        thread_local!(static NAMED_IN: Cell<*const Pipeline> = const { Cell::new(ptr::null()) });
        let pipeline = Self::existing().map_or_else(|| Self::start(py), Ok)?;
        if !ptr::eq(NAMED_IN.replace(pipeline), pipeline) {
            let thread = py
                .import("threading")
                .and_then(|module| module.call_method0("current_thread"));
            // Imports fail while the interpreter exits, and a name is not worth an exception.
            if let Ok(name) = thread.and_then(|thread| thread.getattr("name")) {
                pipeline.run(|| tenzr::marker::name_thread(&name.to_string()));
            }
        }
        Ok(pipeline)
    }

    #[cold]
    fn start(py: Python<'_>) -> PyResult<&'static Self> {
        let ask = |question| {
            let process = py.import("tenzr_profiler._process");
            let answer = process.and_then(|process| process.call_method0(question)?.is_truthy());
            answer.unwrap_or(false)
        };
        let is_worker = ask("is_worker");
        let is_child = is_worker || ask("was_forked");
        // Python code can let another thread run. From here on, none does.
        if let Some(pipeline) = Self::existing() {
            return Ok(pipeline);
        }
        let pipeline = Self::build(configured(is_child)).or_else(|error| {
            say(&format!(
                "{error}; nothing will be exported, but captures work"
            ));
            let mut plain = Self::build(TenzrLayer::builder().ignore_environment().otlp(false))?;
            plain.bad_setting = Some(error);
            plain.has_destination = false;
            plain.exports_every_range = false;
            Ok(plain)
        });
        let pipeline: &'static Self = Box::leak(Box::new(pipeline.map_err(raise)?));
        CURRENT.store(ptr::from_ref(pipeline).cast_mut(), Ordering::Release);
        #[cfg(unix)]
        __internal::halt_on_signal(hold_gil);
        Ok(pipeline)
    }

    fn build(builder: Builder) -> tenzr::Result<Self> {
        let last_words = Arc::<OnceLock<String>>::default();
        let said = last_words.clone();
        let builder = builder.diagnostics(move |line| {
            if said.get().is_none_or(|earlier| earlier != line) {
                say(line);
            }
        });
        let (layer, guard) = builder
            .resource_attribute("telemetry.sdk.language", "python")
            .build()?;
        Ok(Self {
            dispatch: Dispatch::new(tracing_subscriber::registry().with(layer)),
            handle: guard.handle(),
            guard: Mutex::new(Some(guard)),
            has_destination: exports() || variable("TENZR_TRACE_FILE").is_some(),
            exports_every_range: exports() && variable("TENZR_KEEP_SLOWER_THAN_MS").is_none(),
            has_sdk_resource: AtomicBool::new(false),
            bad_setting: None,
            last_words,
        })
    }

    /// Describes the service as the OpenTelemetry SDK does, the first time that `find` can tell.
    pub fn take_resource(&self, find: impl FnOnce() -> Option<Attributes>) {
        if !self.has_sdk_resource.load(Ordering::Relaxed)
            && let Some(resource) = find()
        {
            self.has_sdk_resource.store(true, Ordering::Relaxed);
            __internal::set_resource_attributes(&self.handle, resource.into_values());
        }
    }

    /// False for the pipeline that a forked child has inherited.
    pub fn is_ours(&self) -> bool {
        ptr::eq(self, CURRENT.load(Ordering::Acquire))
    }

    /// Runs calls into tenzr. A global subscriber would not do: a forked child needs a new one.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        dispatcher::with_default(&self.dispatch, work)
    }

    fn shut_down(&self) {
        // Held throughout, so that a second caller does not end the process under the first.
        let mut guard = lock(&self.guard);
        if let Some(Err(error)) = guard.take().map(Guard::shutdown) {
            say(self.last_words.get_or_init(|| error.to_string()));
        }
    }
}

/// Runs a call into tenzr that may take long, without the GIL.
pub fn blocking<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> tenzr::Result<T> + Send,
) -> PyResult<T> {
    let pipeline = Pipeline::get(py)?;
    py.detach(|| pipeline.run(work)).map_err(raise)
}

/// tenzr's own exit hook is not enough: after a `KeyboardInterrupt`, Python ends by a signal.
pub fn shut_down_with_interpreter() {
    extern "C" fn at_exit() {
        let _ = std::panic::catch_unwind(|| Pipeline::existing().map(Pipeline::shut_down));
    }
    // SAFETY: `at_exit` neither unwinds nor calls Python. If the table is full, tenzr's hook remains.
    unsafe { pyo3::ffi::Py_AtExit(Some(at_exit)) };
}

/// Waits until every span that has ended is delivered, which also happens at exit.
///
/// Raises RuntimeError if spans were lost since the last flush, TimeoutError after 5 s with no
/// answer, and ValueError if a bad environment variable has turned the export off.
#[pyfunction]
pub fn flush(py: Python<'_>) -> PyResult<()> {
    let pipeline = Pipeline::get(py)?;
    match &pipeline.bad_setting {
        Some(error) => Err(raise(error.clone())),
        None => blocking(py, || pipeline.handle.flush()),
    }
}

/// Delivers everything and stops. It keeps the GIL, so that no thread outlives `os._exit`, and takes the
/// status so that a call with a bad one raises first.
#[pyfunction(name = "_before_exit", signature = (status))]
#[expect(unused_variables)]
pub fn before_exit(status: i32) {
    __internal::run::finish_cuda();
    if let Some(pipeline) = Pipeline::existing() {
        pipeline.shut_down();
    }
}

/// Forgets the parent's pipeline, whose thread does not exist here.
#[pyfunction(name = "_after_fork")]
pub fn after_fork() {
    CURRENT.store(ptr::null_mut(), Ordering::Release);
}

/// The program has put SIGTERM back to its default, which removed tenzr's handler too.
#[pyfunction(name = "_watch_signal_again")]
pub fn watch_signal_again() {
    __internal::watch_signal_again();
}
