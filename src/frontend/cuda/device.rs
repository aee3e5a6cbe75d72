//! A device's primary context, and the calls that need it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::{CUcontext, CUdevice, CUstreamCaptureMode};

use super::driver::{Driver, call};
use super::{DeviceProperties, Event, Stream, properties};
use crate::Result;

/// A CUDA device, through its primary context: the one that the CUDA runtime, cudarc, PyTorch and
/// JAX share. Clones are cheap.
///
/// Every call leaves the thread's current context as it found it.
#[derive(Clone)]
pub struct Device(Arc<Context>);

struct Context {
    driver: &'static Driver,
    device: CUdevice,
    raw: CUcontext,
    properties: DeviceProperties,
}

// SAFETY: the driver lets any number of threads use a context at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// A device's memory, as all processes together use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// What can still be allocated.
    pub free_bytes: u64,
    /// All of it.
    pub total_bytes: u64,
}

impl Device {
    /// Opens a device. If the program has not used it yet, this creates its context.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if there is no driver or no such device. Here
    /// and in the other methods, [`Device`](crate::ErrorKind::Device) if the driver fails a call.
    pub fn open(ordinal: u32) -> Result<Self> {
        let driver = Driver::get()?;
        let (device, properties) = properties::describe(ordinal)?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the driver is loaded, and writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Self(Arc::new(Context {
            driver,
            device,
            raw,
            properties,
        })))
    }

    /// Its fixed facts.
    pub fn properties(&self) -> &DeviceProperties {
        &self.0.properties
    }

    /// How much of its memory is free now.
    pub fn memory(&self) -> Result<MemoryUsage> {
        let _current = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current, and the call writes two integers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(MemoryUsage {
            free_bytes: free as u64,
            total_bytes: total as u64,
        })
    }

    /// Puts a timed event behind the work that is on `stream` now. It does not wait.
    pub fn record(&self, stream: Stream) -> Result<Event> {
        let _current = self.enter()?;
        let event = Event::new(self)?;
        event.record(stream)?;
        Ok(event)
    }

    /// Tells an attached profiler to start, such as `nsys --capture-range=cudaProfilerApi`.
    pub fn profiler_start(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cuProfilerStart()) }
    }

    /// Tells an attached profiler to stop.
    pub fn profiler_stop(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cuProfilerStop()) }
    }

    pub(super) fn driver(&self) -> &'static Driver {
        self.0.driver
    }

    /// Makes the context current until the guard is dropped.
    pub(super) fn enter(&self) -> Result<Current> {
        let mut current = std::ptr::null_mut();
        // SAFETY: the driver is loaded, and writes one handle.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        let pushed = current != self.0.raw;
        if pushed {
            // SAFETY: the context is retained.
            unsafe { call!(cuCtxPushCurrent_v2(self.0.raw)) }?;
        }
        Ok(Current {
            pushed,
            _this_thread: PhantomData,
        })
    }

    /// Runs `poll` with the context current and the thread's capture mode relaxed. In the default
    /// mode, querying an event breaks a graph capture that is under way on any other thread.
    pub(super) fn beside_captures<T>(&self, poll: impl FnOnce() -> T) -> Result<T> {
        let _current = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call swaps the thread's mode with `mode`.
        let mut swap = || unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
        swap()?;
        let outcome = poll();
        let _ = swap();
        Ok(outcome)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeviceProperties { ordinal, name, .. } = self.properties();
        f.debug_tuple("Device").field(ordinal).field(name).finish()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference that `open` took.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

#[must_use]
pub(super) struct Current {
    pushed: bool,
    _this_thread: PhantomData<CUcontext>,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: the context on top of this thread's stack is the one that `enter` pushed.
            let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut std::ptr::null_mut())) };
        }
    }
}
