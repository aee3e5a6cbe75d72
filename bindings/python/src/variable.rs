//! A `ContextVar` that is quick to use, and safe to set from a finalizer.

use std::sync::Mutex;

use pyo3::prelude::*;
use tenzr::__internal::lock;

pub struct Variable {
    pub object: Py<PyAny>,
    get: Py<PyAny>,
    set: Py<PyAny>,
    /// Only before Python 3.12. See [`set`](Self::set).
    copy_context: Option<Py<PyAny>>,
    last_value: Mutex<Option<Py<PyAny>>>,
}

impl Variable {
    /// `object` must have a default.
    pub fn new(object: Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let copy_context = py.import("contextvars")?.getattr("copy_context")?.unbind();
        Ok(Self {
            get: object.getattr("get")?.unbind(),
            set: object.getattr("set")?.unbind(),
            object: object.unbind(),
            copy_context: (py.version_info() < (3, 12)).then_some(copy_context),
            last_value: Mutex::default(),
        })
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.get.bind(py).call0()
    }

    /// Before Python 3.12, setting a variable can run the garbage collector, and a finalizer may set
    /// one too. That frees the table that is being copied, so a copy of the context keeps it alive.
    /// The finalizer's own table is then discarded while its variable still caches a pointer into it,
    /// so the last value is kept alive as well.
    pub fn set(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        let pinned = self.copy_context.as_ref().map(|copy| copy.call0(py));
        self.set.call1(py, (value,))?;
        if pinned.is_some() {
            let earlier = lock(&self.last_value).replace(value.clone().unbind());
            // Outside the lock, as it can run a finalizer.
            drop(earlier);
        }
        Ok(())
    }
}
