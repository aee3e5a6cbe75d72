//! Timed events.

use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUresult};

use super::driver::{api, call, check};
use super::{Device, Stream};
use crate::{Error, ErrorKind, Result};

/// A place in a stream, which the device stamps with its time when it gets there. Made by
/// [`Device::record`].
#[derive(Debug)]
pub struct Event {
    raw: CUevent,
    device: Device,
}

// SAFETY: the driver lets any number of threads use an event at once.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// The device's context must be current.
    pub(super) fn new(device: &Device) -> Result<Self> {
        const TIMED: u32 = 0;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the driver is loaded, and writes one handle.
        unsafe { call!(cuEventCreate(&mut raw, TIMED)) }?;
        Ok(Self {
            raw,
            device: device.clone(),
        })
    }

    /// The device's context must be current.
    pub(super) fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: the event is ours, and the stream is alive, as `Stream::from_raw` requires.
        unsafe { call!(cuEventRecord(self.raw, stream.raw())) }
    }

    /// Whether the device has got there. It does not wait.
    pub fn is_complete(&self) -> Result<bool> {
        let _current = self.device.enter()?;
        // SAFETY: the event is ours.
        match unsafe { api::cuEventQuery(self.raw) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        }
    }

    /// Waits until the device has got there.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: the event is ours.
        unsafe { call!(cuEventSynchronize(self.raw)) }
    }

    /// The device's time from `earlier` to this event, to about half a microsecond.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidState`] if either is not complete, and [`ErrorKind::InvalidInput`] if
    /// `earlier` is the later one.
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let nanos = self.nanos_since(earlier)?;
        u64::try_from(nanos).map(Duration::from_nanos).map_err(|_| {
            let message = format!("the earlier event came {} ns after the later one", -nanos);
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    pub(super) fn nanos_since(&self, other: &Self) -> Result<i64> {
        let _current = self.device.enter()?;
        let mut millis = 0.0;
        // SAFETY: both events are ours, and the call writes one number.
        let result =
            unsafe { (self.device.driver().elapsed_time)(&mut millis, other.raw, self.raw) };
        if result == CUresult::CUDA_ERROR_NOT_READY {
            let message = "a CUDA event is not complete yet: synchronize it first";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        check("cuEventElapsedTime", result)?;
        // A century: sums of such times cannot overflow. NaN fails the test too.
        if millis.abs() < 3e12 {
            return Ok((f64::from(millis) * 1e6).round() as i64);
        }
        Err(Error::new(
            ErrorKind::Device,
            format!("cuEventElapsedTime gave {millis} ms"),
        ))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_current) = self.device.enter() {
            // SAFETY: the event is ours. The driver frees a pending one later, without waiting.
            let _ = unsafe { call!(cuEventDestroy_v2(self.raw)) };
        }
    }
}
