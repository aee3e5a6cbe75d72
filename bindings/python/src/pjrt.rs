//! The profiler of a PJRT plugin.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tenzr::__internal::lock;
use tenzr::{ErrorKind, pjrt};

use crate::error::raise;

/// The profiler of the PJRT plugin at `path`, such as JAX's `xla_cuda_plugin.so`. A `with` block
/// starts and stops it. Loading runs the library's code, so name only one that you trust.
#[pyclass(frozen, module = "tenzr_profiler")]
pub struct PjrtProfiler {
    /// `None` once it is being dropped.
    inner: Mutex<Option<pjrt::PjrtProfiler>>,
    process: u32,
}

impl PjrtProfiler {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut pjrt::PjrtProfiler) -> tenzr::Result<T> + Send,
    ) -> PyResult<T> {
        let is_ours = self.process == std::process::id();
        let result = is_ours.then(|| py.detach(|| lock(&self.inner).as_mut().map(work)));
        let message = "this profiler was made before a fork: make a new one in the child";
        result
            .flatten()
            .ok_or_else(|| PyRuntimeError::new_err(message))?
            .map_err(raise)
    }
}

/// A forked child has none of the plugin's threads, so it must not end the parent's profile.
impl Drop for PjrtProfiler {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(std::mem::take(&mut self.inner));
        }
    }
}

#[pymethods]
impl PjrtProfiler {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let inner = py
            .detach(|| pjrt::PjrtProfiler::load(path))
            .map_err(raise)?;
        Ok(Self {
            inner: Mutex::new(Some(inner)),
            process: std::process::id(),
        })
    }

    /// Whether the plugin has the profiler extension.
    fn supported(&self, py: Python<'_>) -> PyResult<bool> {
        self.call(py, |profiler| Ok(profiler.supported()))
    }

    /// Starts a profile, in place of the last one.
    fn start(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, pjrt::PjrtProfiler::start)
    }

    /// Ends the running profile.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, pjrt::PjrtProfiler::stop)
    }

    /// The last profile as a serialised XSpace. It is empty if the plugin saw nothing.
    fn collect_data(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.call(py, |profiler| profiler.collect_data().map(Vec::from))
    }

    /// Writes `collect_data()` to a file, which `analyze_trace` reads. Name it `*.xplane.pb`.
    fn dump(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.call(py, |profiler| profiler.dump(path))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().start(this.py()).map(|()| this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        if self.process == std::process::id() {
            self.call(exception.py(), |profiler| match profiler.stop() {
                // The block has stopped the profiler already.
                Err(error) if error.kind() == ErrorKind::InvalidState => Ok(()),
                other => other,
            })
        } else {
            Ok(())
        }
    }
}
