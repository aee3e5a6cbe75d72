//! tenzr's errors as Python's built-in exceptions.

use std::error::Error;
use std::time::{Duration, Instant, SystemTime};
use std::{io, iter};

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use tenzr::ErrorKind;

pub fn raise(error: tenzr::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Config | ErrorKind::InvalidInput => PyValueError::new_err(message),
        ErrorKind::Timeout => PyTimeoutError::new_err(message),
        // Given the number, `OSError` becomes `FileNotFoundError` and the like.
        ErrorKind::Io => match errno(&error).filter(|_| cfg!(unix)) {
            Some(number) => PyOSError::new_err((number, message)),
            None => PyOSError::new_err(message),
        },
        _ => PyRuntimeError::new_err(message),
    }
}

fn errno(error: &tenzr::Error) -> Option<i32> {
    iter::successors(error.source(), |&cause| cause.source())
        .find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}

/// A reading of `time.time_ns()`, on the monotonic clock.
pub fn instant(unix_ns: i128) -> Option<Instant> {
    let time =
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(unix_ns.try_into().ok()?))?;
    // The wall clock is read first, so that a delay between the two errs on the late side.
    match time.elapsed() {
        Ok(ago) => Instant::now().checked_sub(ago),
        Err(ahead) => Instant::now().checked_add(ahead.duration()),
    }
}

/// The argument `name`, which counts units of `unit_ns`, to the nearest nanosecond.
pub fn duration(name: &str, value: f64, unit_ns: f64) -> PyResult<Duration> {
    if value.is_finite() && value >= 0.0 {
        return Ok(Duration::from_nanos((value * unit_ns).round() as u64));
    }
    let message = format!("{name}={value}: expected a finite number, zero or more");
    Err(PyValueError::new_err(message))
}

/// The argument `name` as a count or an id. Python's own `OverflowError` would not name it.
pub fn unsigned<T: TryFrom<i128>>(name: &str, value: i128) -> PyResult<T> {
    T::try_from(value).map_err(|_| {
        let bits = size_of::<T>() * 8;
        PyValueError::new_err(format!("{name}={value}: expected 0 to 2**{bits} - 1"))
    })
}
