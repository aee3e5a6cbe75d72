//! Marks, ranges, pauses and names.
//!
//! Names are taken as `PyString`, so that a file name with a lone surrogate is no exception.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::{
    PyException, PyGeneratorExit, PyStopAsyncIteration, PyStopIteration, PyTypeError,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use tenzr::__internal;
use tenzr::__internal::lock;
use tenzr::marker::{self, Parent};

use crate::attributes::Attributes;
use crate::context::Context;
use crate::error::{raise, unsigned};
use crate::frame::{Frame, Pushed};
use crate::pipeline::Pipeline;

pub type Name<'py> = Bound<'py, PyString>;
type Arguments<'py> = (Bound<'py, PyTuple>, Bound<'py, PyDict>);

/// A program that pushes and never pops must not take memory without end.
const MAX_LEVEL: i64 = 65_536;

/// A range around a `with` block, or around each call of a function that it decorates.
///
/// It nests inside the range or OpenTelemetry span of the calling thread or asyncio task, or under
/// the span that a W3C `traceparent` names; a malformed one raises ValueError. An exception that
/// leaves it marks it as failed. As a decorator it also takes coroutine and generator functions,
/// and `name` defaults to the function's.
///
/// With `batch`, the range serves many requests, each named by its `current_traceparent()`. It is
/// recorded if any of them is, and each sampled one gets a child `gpu_batch: {name}` that covers the
/// range's device work. `follows_from` adds more.
#[pyclass(frozen, name = "annotate", module = "tenzr_profiler")]
pub struct Annotate {
    name: Option<String>,
    remote: Option<Parent>,
    batch: Option<Vec<Parent>>,
    attributes: Attributes,
    /// One object can be entered again, and by many threads and tasks at once.
    open: Mutex<Vec<Arc<Frame>>>,
}

#[pymethods]
impl Annotate {
    #[new]
    #[pyo3(signature = (name=None, *, traceparent=None, attributes=None, batch=None))]
    fn new(
        name: Option<&Bound<'_, PyAny>>,
        traceparent: Option<&Name<'_>>,
        attributes: Option<&Bound<'_, PyAny>>,
        batch: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let name = name.map(|object| object.cast::<PyString>().map_err(|_| not_a_name(object)));
        let remote = traceparent.map(|header| Parent::from_traceparent(&header.to_string_lossy()));
        Ok(Self {
            name: name
                .transpose()?
                .map(|text| text.to_string_lossy().into_owned()),
            remote: remote.transpose().map_err(raise)?,
            batch: batch.map(requests).transpose()?,
            attributes: Attributes::from_mapping(attributes)?,
            open: Mutex::default(),
        })
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let unnamed = || PyTypeError::new_err("annotate() needs a name in a `with` statement");
        let name = self.name.as_ref().ok_or_else(unnamed)?;
        let (remote, batch) = (self.remote.as_ref(), self.batch.as_deref());
        let frame = Context::get(py)?.enter(name, &self.attributes, remote, batch, None)?;
        lock(&self.open).push(frame);
        Ok(())
    }

    #[pyo3(signature = (kind, value, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let failure = describe_failure(value);
        let context = Context::get(kind.py())?;
        let mut open = lock(&self.open);
        let position = |frame| open.iter().rposition(|other| Arc::ptr_eq(other, &frame));
        let frame = match context.frames().find_map(position) {
            Some(index) => Some(open.remove(index)),
            // The block began in another context, as that of an abandoned generator did.
            None => open.pop(),
        };
        drop(open);
        let Some(frame) = frame else { return Ok(()) };
        if let Some((type_name, message)) = failure {
            frame.change(|range| __internal::record_exception(range, &type_name, &message));
        }
        // The garbage collector may be closing a generator in the middle of another variable's
        // `set`, which a second one would crash before Python 3.12.
        if !kind.is_none() && kind.is(kind.py().get_type::<PyGeneratorExit>()) {
            frame.abandon();
            return Ok(());
        }
        context.exit(&frame)
    }

    fn __call__<'py>(&self, function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let module = function.py().import("tenzr_profiler._decorate")?;
        module.call_method1("decorate", (function, self.keywords(function.py())?))
    }

    /// joblib, Ray and Dask pickle a decorated function together with its closure, which holds one.
    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Arguments<'py>> {
        Ok((PyTuple::empty(py), self.keywords(py)?))
    }
}

impl Annotate {
    /// The arguments that make another like this one.
    fn keywords<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let keywords = PyDict::new(py);
        keywords.set_item("name", &self.name)?;
        keywords.set_item("traceparent", self.remote.as_ref().map(Parent::traceparent))?;
        keywords.set_item("attributes", self.attributes.to_dict(py)?)?;
        let headers = |all: &Vec<Parent>| Vec::from_iter(all.iter().map(Parent::traceparent));
        keywords.set_item("batch", self.batch.as_ref().map(headers))?;
        Ok(keywords)
    }
}

/// The spans that an iterable of `traceparent` headers names. A None among them names none.
fn requests(headers: &Bound<'_, PyAny>) -> PyResult<Vec<Parent>> {
    let refuse = || {
        PyTypeError::new_err(format!(
            "batch={headers:?}: expected a list of traceparents"
        ))
    };
    if headers.is_instance_of::<PyString>() {
        return Err(refuse());
    }
    let mut requests = Vec::new();
    for header in headers.try_iter().map_err(|_| refuse())? {
        requests.extend(parse(&header?)?);
    }
    Ok(requests)
}

fn parse(header: &Bound<'_, PyAny>) -> PyResult<Option<Parent>> {
    if header.is_none() {
        return Ok(None);
    }
    let refuse =
        |_| PyTypeError::new_err(format!("{header:?} is not a traceparent: expected a str"));
    let text = header.cast::<PyString>().map_err(refuse)?.to_string_lossy();
    Parent::from_traceparent(&text).map(Some).map_err(raise)
}

/// The type and the text of an exception, unless it only steers the program, as a cancellation, an
/// exit and the end of an iterator do.
fn describe_failure(value: &Bound<'_, PyAny>) -> Option<(String, String)> {
    let is_failure = value.is_instance_of::<PyException>()
        && !value.is_instance_of::<PyStopIteration>()
        && !value.is_instance_of::<PyStopAsyncIteration>();
    // A broken `__str__` must not replace the program's exception with another.
    let text = |text: PyResult<Name<'_>>| {
        text.map(|text| text.to_string_lossy().into_owned())
            .unwrap_or_default()
    };
    is_failure.then(|| {
        (
            text(value.get_type().fully_qualified_name()),
            text(value.str()),
        )
    })
}

fn not_a_name(value: &Bound<'_, PyAny>) -> PyErr {
    PyTypeError::new_err(if value.is_callable() {
        "annotate needs its parentheses: write @annotate()".into()
    } else {
        format!("name={value:?}: expected a str")
    })
}

/// The W3C `traceparent` of the caller's range or OpenTelemetry span, to give to another thread,
/// process or service. It is None outside any.
#[pyfunction]
pub fn current_traceparent(py: Python<'_>) -> PyResult<Option<String>> {
    Ok(Context::get(py)?.parent().as_ref().map(Parent::traceparent))
}

/// Sets an attribute of the caller's innermost range. Outside any, it does nothing.
#[pyfunction]
pub fn set_attribute(key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let mut attribute = Attributes::default();
    attribute.add(key, value)?;
    if let Some(frame) = Context::get(key.py())?.range() {
        frame.change(|range| attribute.set_on(range));
    }
    Ok(())
}

/// Links the caller's innermost range to the span that a `traceparent` names. If the range is a batch,
/// that span becomes one of its requests. Outside any range, or given None, it does nothing.
#[pyfunction]
pub fn follows_from(traceparent: &Bound<'_, PyAny>) -> PyResult<()> {
    let other = parse(traceparent)?;
    if let Some(frame) = Context::get(traceparent.py())?.range() {
        frame.change(|range| __internal::follow(range, other.as_slice()));
    }
    Ok(())
}

/// Notes a moment in the caller's range.
#[pyfunction]
pub fn mark(name: &Name<'_>) -> PyResult<()> {
    Context::get(name.py())?.run(|| marker::mark(&name.to_string_lossy()))
}

/// Opens a range in this thread or task, and returns how many pushed ranges are open around it.
#[pyfunction(signature = (name, *, attributes=None))]
pub fn range_push(name: &Name<'_>, attributes: Option<&Bound<'_, PyAny>>) -> PyResult<i64> {
    let attributes = Attributes::from_mapping(attributes)?;
    let mut context = Context::get(name.py())?;
    let last = context.last_pushed();
    let level = last.as_ref().map_or(0, |(_, pushed)| pushed.level + 1);
    // At this depth, each range takes the place of the last.
    if let Some((frame, _)) = last.filter(|_| level > MAX_LEVEL) {
        context.exit(&frame)?;
        context = Context::get(name.py())?;
    }
    let thread = marker::thread_id();
    context.enter(
        &name.to_string_lossy(),
        &attributes,
        None,
        None,
        Some(Pushed { thread, level }),
    )?;
    Ok(level)
}

/// Closes the innermost pushed range, and returns its level, or -1 if there is none. Call it in the
/// thread or task that pushed.
#[pyfunction]
pub fn range_pop(py: Python<'_>) -> PyResult<i64> {
    let context = Context::get(py)?;
    let Some((frame, pushed)) = context.last_pushed() else {
        // tenzr's own stack is always empty here, so this gives its warning.
        context.run(marker::range_pop)?;
        return Ok(-1);
    };
    context.exit(&frame)?;
    Ok(pushed.level)
}

/// Starts a range that any thread can stop, and returns its id. It may overlap others, and it does
/// not become the caller's range.
#[pyfunction(signature = (name, *, attributes=None))]
pub fn range_start(name: &Name<'_>, attributes: Option<&Bound<'_, PyAny>>) -> PyResult<u64> {
    let attributes = Attributes::from_mapping(attributes)?;
    Context::get(name.py())?.run(|| {
        let range = marker::range_start(&name.to_string_lossy());
        attributes.set_on(range);
        range.into()
    })
}

/// Stops a range from `range_start`, and returns whether it was open.
#[pyfunction]
pub fn range_stop(py: Python<'_>, range_id: i128) -> PyResult<bool> {
    let id: u64 = unsigned("range_id", range_id)?;
    Ok(Pipeline::get(py)?.run(|| marker::range_stop(id.into())))
}

/// Stops recording on the thread with this id, or on all of them for 0. Open ranges end as usual.
#[pyfunction(signature = (thread_id=0))]
pub fn pause(py: Python<'_>, thread_id: i128) -> PyResult<()> {
    let id = unsigned("thread_id", thread_id)?;
    Pipeline::get(py).map(|pipeline| pipeline.run(|| marker::pause_thread(id)))
}

/// Ends the pause of the thread with this id, or every pause for 0.
#[pyfunction(signature = (thread_id=0))]
pub fn resume(py: Python<'_>, thread_id: i128) -> PyResult<()> {
    let id = unsigned("thread_id", thread_id)?;
    Pipeline::get(py).map(|pipeline| pipeline.run(|| marker::resume_thread(id)))
}

/// This thread's id, as traces show it. It is never zero.
#[pyfunction]
pub fn thread_id() -> u64 {
    marker::thread_id()
}

/// Names this thread in traces, in place of the name that `threading` has for it.
#[pyfunction]
pub fn name_thread(name: &Name<'_>) -> PyResult<()> {
    Pipeline::get(name.py())
        .map(|pipeline| pipeline.run(|| marker::name_thread(&name.to_string_lossy())))
}

/// Names the device with this index.
#[pyfunction]
pub fn name_device(device: i128, name: &Name<'_>) -> PyResult<()> {
    let (device, text) = (unsigned("device", device)?, name.to_string_lossy());
    Pipeline::get(name.py()).map(|pipeline| pipeline.run(|| marker::name_device(device, &text)))
}

/// Names one stream of a device.
#[pyfunction]
pub fn name_stream(device: i128, stream_id: i128, name: &Name<'_>) -> PyResult<()> {
    let (device, stream) = (
        unsigned("device", device)?,
        unsigned("stream_id", stream_id)?,
    );
    let text = name.to_string_lossy();
    Pipeline::get(name.py())
        .map(|pipeline| pipeline.run(|| marker::name_stream(device, stream, &text)))
}
