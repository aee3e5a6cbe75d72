//! The parent of a launch or a submit, for the library of `tenzr run`.
//!
//! The library asks on the program's thread, which seldom holds the GIL and must not wait for it. So the answer is
//! read from that thread's own `context`, and from tables that were filled under the GIL: the SDK's `spans`, and the
//! calls of PyTorch's `backward`. `_launches.py` fills those.

pub mod backward;
mod context;
mod gate;
pub mod spans;

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use tenzr::__internal;
use tenzr::marker::Parent;

use crate::context::{innermost_of, variable};
use crate::frame::{Range, first_live};
use crate::pipeline::say;

/// The `ContextVar`s of the range and of OpenTelemetry's context. Only their addresses are used.
static RANGE_VARIABLE: AtomicPtr<PyObject> = AtomicPtr::new(null_mut());
static OTEL_VARIABLE: AtomicPtr<PyObject> = AtomicPtr::new(null_mut());

/// Returns whether launches will be asked about. That is only so under `tenzr run`.
#[pyfunction(name = "_offer_parents")]
pub fn offer_parents(py: Python<'_>) -> PyResult<bool> {
    if !__internal::offer_parent(current) {
        return Ok(false);
    }
    gate::watch_forks();
    RANGE_VARIABLE.store(variable(py)?.object.as_ptr(), SeqCst);
    let is_readable = context::learn_layout(py)?;
    if !is_readable {
        say(
            "GPU work will not go under Python's ranges and spans, since this interpreter keeps its context in an unknown way",
        );
    }
    Ok(is_readable)
}

/// Call it before the interpreter frees the states of its threads.
#[pyfunction(name = "_withdraw_parents")]
pub fn withdraw_parents() {
    gate::close();
}

/// The variable has to live for good.
#[pyfunction(name = "_follow_variable", signature = (variable, /))]
pub fn follow_variable(variable: &Bound<'_, PyAny>) {
    OTEL_VARIABLE.store(variable.clone().into_ptr(), SeqCst);
}

fn current() -> Option<Parent> {
    // SAFETY: the gate is closed before the interpreter ends.
    gate::pass(|| unsafe { in_context() }.or_else(backward::parent))
}

/// # Safety
///
/// As for [`context::values`].
unsafe fn in_context() -> Option<Parent> {
    let variables = [&RANGE_VARIABLE, &OTEL_VARIABLE].map(|it| it.load(SeqCst));
    // SAFETY: as the caller has promised.
    let [range, otel] = unsafe { context::values(variables) }?;
    // SAFETY: this thread's context keeps it alive. The class is frozen, so a shared reference to its content
    // needs no GIL, and nothing here counts references.
    let frame = range.and_then(|range| unsafe {
        let range = Borrowed::from_ptr(Python::assume_attached(), range.as_ptr());
        Some(range.cast_exact::<Range>().ok()?.get().0.clone())
    });
    innermost_of(first_live(frame).as_deref(), otel.and_then(spans::parent))
}
