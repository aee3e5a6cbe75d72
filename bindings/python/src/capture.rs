//! Captures in memory, and the block that ends in a file.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tenzr::__internal::lock;
use tenzr::profiler::{self, TraceSession};

use crate::error::unsigned;
use crate::pipeline::{Pipeline, blocking};

/// Starts a new capture, in place of the last one. Raises RuntimeError if one is running.
#[pyfunction]
pub fn start(py: Python<'_>) -> PyResult<()> {
    blocking(py, profiler::start)
}

/// Stops the capture, if one is running, and keeps its records until `start` or `reset`.
#[pyfunction]
pub fn stop(py: Python<'_>) -> PyResult<()> {
    blocking(py, profiler::stop)
}

/// Discards what has been captured. A running capture goes on.
#[pyfunction]
pub fn reset(py: Python<'_>) -> PyResult<()> {
    blocking(py, profiler::reset)
}

/// Whether a capture is running in this process.
#[pyfunction]
pub fn is_enabled() -> bool {
    Pipeline::existing().is_some_and(|pipeline| pipeline.run(profiler::is_enabled))
}

/// Sets the memory that each capture from now on may take, 256 MiB by default.
#[pyfunction]
pub fn set_max_bytes(py: Python<'_>, bytes: i128) -> PyResult<()> {
    let bytes = unsigned("bytes", bytes)?;
    blocking(py, || profiler::set_max_bytes(bytes))
}

/// Writes the running or last capture as Chrome trace JSON, gzipped if the name ends in `.gz`.
#[pyfunction]
pub fn export_chrome_trace(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    blocking(py, || profiler::export_chrome_trace(path))
}

/// Captures a `with` block and writes it to `path`, even if the block raises.
///
/// A path that cannot be written raises OSError before the block runs. Afterwards the capture
/// remains the last one, for `analyze_trace`.
#[pyclass(frozen, name = "trace", module = "tenzr_profiler")]
pub struct Session {
    path: PathBuf,
    running: Mutex<Option<TraceSession>>,
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(
        signature = (path=PathBuf::from("tenzr_profile.trace.json")),
        text_signature = "(path='tenzr_profile.trace.json')"
    )]
    fn new(path: PathBuf) -> Self {
        let running = Mutex::default();
        Self { path, running }
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let session = blocking(py, || TraceSession::start(&self.path))?;
        *lock(&self.running) = Some(session);
        Ok(())
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let session = lock(&self.running).take();
        let finish = || session.map_or(Ok(()), TraceSession::finish);
        exception.py().detach(finish).map_err(crate::error::raise)
    }
}
