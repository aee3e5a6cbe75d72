//! Device work that something else has timed.

use std::borrow::Cow;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tenzr::device::Work;
use tenzr::gpu::Direction;

use crate::context::Context;
use crate::error::{duration, instant, raise, unsigned};
use crate::markers::Name;

fn record(
    py: Python<'_>,
    work: Work<'_>,
    device: i128,
    dur_us: f64,
    start_ns: Option<i128>,
) -> PyResult<()> {
    let work = work.device(unsigned("device", device)?);
    let length = duration("dur_us", dur_us, 1e3)?;
    let Some(start_ns) = start_ns else {
        return Context::get(py)?
            .run(|| work.record(length))?
            .map_err(raise);
    };
    let refuse = |problem: &str| {
        PyValueError::new_err(format!(
            "start_ns={start_ns}: {problem}; expected a reading of time.time_ns()"
        ))
    };
    let start = instant(start_ns).ok_or_else(|| refuse("it is out of range"))?;
    let recorded = Context::get(py)?.run(|| work.record_at(start, length))?;
    recorded.map_err(|error| refuse(&error.to_string()))
}

/// Records a kernel that ran for `dur_us` microseconds, under the caller's range or span.
///
/// `start_ns` is when it began, as `time.time_ns()` counts. Without it, records that are made
/// together are laid one after another, so that the last has just ended.
#[pyfunction(
    signature = (name, stream_id, dur_us, cat=Cow::Borrowed("gpu_kernel"), *, device=0, start_ns=None),
    text_signature = "(name, stream_id, dur_us, cat='gpu_kernel', *, device=0, start_ns=None)"
)]
pub fn record_stream_kernel(
    name: &Name<'_>,
    stream_id: i128,
    dur_us: f64,
    cat: Cow<'_, str>,
    device: i128,
    start_ns: Option<i128>,
) -> PyResult<()> {
    let (text, stream) = (name.to_string_lossy(), unsigned("stream_id", stream_id)?);
    record(
        name.py(),
        Work::kernel(&text).stream(stream).category(&cat),
        device,
        dur_us,
        start_ns,
    )
}

/// Records a copy from host to device if `h2d`, or else from device to host.
#[pyfunction(signature = (name, bytes, h2d, dur_us, *, stream_id=0, device=0, start_ns=None))]
pub fn record_memory_transfer(
    name: &Name<'_>,
    bytes: i128,
    h2d: bool,
    dur_us: f64,
    stream_id: i128,
    device: i128,
    start_ns: Option<i128>,
) -> PyResult<()> {
    let direction = if h2d {
        Direction::CpuToGpu
    } else {
        Direction::GpuToCpu
    };
    let text = name.to_string_lossy();
    let work = Work::transfer(&text, direction, unsigned("bytes", bytes)?);
    record(
        name.py(),
        work.stream(unsigned("stream_id", stream_id)?),
        device,
        dur_us,
        start_ns,
    )
}

/// Records communication between devices, such as an all-reduce.
#[pyfunction(signature = (name, bytes, dur_us, *, stream_id=0, device=0, start_ns=None))]
pub fn record_collective_comm(
    name: &Name<'_>,
    bytes: i128,
    dur_us: f64,
    stream_id: i128,
    device: i128,
    start_ns: Option<i128>,
) -> PyResult<()> {
    let text = name.to_string_lossy();
    let work = Work::collective(&text, unsigned("bytes", bytes)?);
    record(
        name.py(),
        work.stream(unsigned("stream_id", stream_id)?),
        device,
        dur_us,
        start_ns,
    )
}
