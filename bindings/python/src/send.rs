//! Sends a finished trace under the caller's span.

use std::path::PathBuf;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tenzr::format::{SendOptions, Trace};

use crate::context::Context;
use crate::error::{raise, unsigned};
use crate::pipeline::{blocking, say};

/// Returns the id of the trace that it went into.
#[pyfunction(name = "_send_file", signature = (path, name, max_spans, /))]
pub fn send_file(
    py: Python<'_>,
    path: PathBuf,
    name: String,
    max_spans: Option<i128>,
) -> PyResult<String> {
    let context = Context::get(py)?;
    let pipeline = context.pipeline()?;
    if !pipeline.has_destination {
        return Err(PyRuntimeError::new_err(
            "there is nowhere to send the profile; set OTEL_EXPORTER_OTLP_ENDPOINT before tenzr's first use",
        ));
    }
    let max_spans = max_spans.map_or(Ok(usize::MAX), |it| unsigned("max_spans", it))?;
    let mut options = SendOptions::new(name).max_spans(max_spans);
    if let Some(parent) = context.parent() {
        options = options.traceparent(&parent.traceparent()).map_err(raise)?;
    }
    blocking(py, || {
        let trace = Trace::open(&path)?;
        trace
            .warnings()
            .iter()
            .for_each(|warning| say(&tenzr::__internal::printable(warning)));
        let sent = trace.send(&pipeline.handle, &options, |_, _| {})?;
        Ok(sent.trace_id.to_string())
    })
}
