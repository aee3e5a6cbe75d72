//! The tracer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::abi::CUstream;
use super::collector::{Collector, Events};
use super::driver::{Driver, call};
use super::stream::SideStream;
use super::{Device, Scope, Stream};
use crate::Result;
use crate::gpu::config::GpuTracerConfig;
use crate::gpu::{CollectorGuard, DeviceInfo, Direction, GpuStats, Work};
use crate::sys::clock::now_ns;

/// Traces the work on one device's streams. Clones share one tracer.
///
/// A thread of its own collects the results, so they arrive even if the program goes idle.
/// Dropping the last clone waits up to five seconds for scopes that have been closed.
#[derive(Clone, Debug)]
pub struct CudaTracer(Arc<Shared>);

/// The order of the fields matters: the collector stops first.
#[derive(Debug)]
struct Shared {
    collector: CollectorGuard<Events>,
    _context: ContextUse,
}

/// A flush on another thread can keep the collector, and so its events, for a moment after the
/// tracer's end. The program may destroy its context as soon as the tracer is dropped.
#[derive(Debug)]
struct ContextUse(Device);

impl Drop for ContextUse {
    fn drop(&mut self) {
        (self.0).wait_for_clones(Instant::now() + Duration::from_secs(5));
    }
}

impl CudaTracer {
    /// Makes a tracer for the streams of the device's context.
    ///
    /// # Errors
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) if a `TENZR_GPU_*` variable has a value that cannot be used, and
    /// [`ErrorKind::Device`](crate::ErrorKind::Device) if the driver fails a call.
    pub fn new(device: &Device, config: GpuTracerConfig) -> Result<Self> {
        let settings = config.check()?;
        let device = device.separate_handle();
        let side = SideStream::new(&device)?;
        let properties = device.properties();
        let (name, ordinal) = (properties.name.clone(), properties.ordinal);
        let info = DeviceInfo {
            backend: "cuda",
            api: None,
            name,
            uuid: device.driver().device_uuid(ordinal),
            ordinal,
        };
        let events = Events::new(device.clone(), side);
        Ok(Self(Arc::new(Shared {
            collector: CollectorGuard::new(events, info, settings),
            _context: ContextUse(device),
        })))
    }

    /// Opens a `gpu_kernel:` scope on a stream, under the current `tracing` span. It neither waits
    /// nor fails: a scope that cannot be timed is counted in [`stats`](Self::stats).
    ///
    /// In an unsampled trace, with no layer, in a forked child, or while the stream is being captured
    /// into a graph, no event is recorded.
    pub fn scope(&self, label: impl AsRef<str>, stream: Stream) -> Scope<'_> {
        Scope::root(&self.0.collector, label.as_ref(), stream)
    }

    /// `cuMemcpyHtoDAsync`, as a `gpu_transfer:` span.
    ///
    /// # Safety
    /// `destination` is a device address with room for `source`. If `source` is page-locked, it
    /// stays alive and unchanged until the stream has done the copy.
    pub unsafe fn copy_to_device(
        &self,
        label: impl AsRef<str>,
        destination: u64,
        source: &[u8],
        stream: Stream,
    ) -> Result<()> {
        self.copy(
            label.as_ref(),
            Direction::CpuToGpu,
            source.len(),
            stream,
            |driver, raw| {
                // SAFETY: left to the caller.
                unsafe {
                    call!(
                        driver,
                        cuMemcpyHtoDAsync_v2(
                            destination,
                            source.as_ptr().cast(),
                            source.len(),
                            raw
                        )
                    )
                }
            },
        )
    }

    /// `cuMemcpyDtoHAsync`, as a `gpu_transfer:` span.
    ///
    /// # Safety
    /// `source` is a device address with as many bytes as `destination`, which stays alive and is
    /// not touched until the stream has done the copy.
    pub unsafe fn copy_to_host(
        &self,
        label: impl AsRef<str>,
        destination: &mut [u8],
        source: u64,
        stream: Stream,
    ) -> Result<()> {
        let bytes = destination.len();
        self.copy(
            label.as_ref(),
            Direction::GpuToCpu,
            bytes,
            stream,
            |driver, raw| {
                // SAFETY: left to the caller.
                unsafe {
                    call!(
                        driver,
                        cuMemcpyDtoHAsync_v2(destination.as_mut_ptr().cast(), source, bytes, raw)
                    )
                }
            },
        )
    }

    /// `cuMemcpyDtoDAsync`, as a `gpu_transfer:` span.
    ///
    /// # Safety
    /// Both are device addresses of at least `bytes` bytes, and they do not overlap.
    pub unsafe fn copy_on_device(
        &self,
        label: impl AsRef<str>,
        destination: u64,
        source: u64,
        bytes: usize,
        stream: Stream,
    ) -> Result<()> {
        self.copy(
            label.as_ref(),
            Direction::GpuToGpu,
            bytes,
            stream,
            |driver, raw| {
                // SAFETY: left to the caller.
                unsafe {
                    call!(
                        driver,
                        cuMemcpyDtoDAsync_v2(destination, source, bytes, raw)
                    )
                }
            },
        )
    }

    /// Blocks until a stream is done, as a `gpu_sync:` span that is timed on the host.
    ///
    /// # Errors
    /// [`ErrorKind::Device`](crate::ErrorKind::Device) with the driver's message, which may be about any earlier work.
    pub fn synchronize(&self, label: impl AsRef<str>, stream: Stream) -> Result<()> {
        let (device, engine) = (&self.collector().device, &self.collector().engine);
        let current = device.enter()?;
        let (origin, start_ns) = (engine.origin(), now_ns());
        // SAFETY: the stream is alive, as `Stream::from_raw` requires.
        let result = unsafe { call!(current.driver, cuStreamSynchronize(stream.raw())) };
        if result.is_ok() {
            self.collector().note_wait(stream, start_ns);
        }
        let end_ns = now_ns();
        if let Some(origin) = origin {
            engine.export_host(origin, label.as_ref(), Work::sync(), start_ns..end_ns);
            self.0.collector.wake();
        }
        result
    }

    /// Waits for the scopes that have been closed, and hands their spans to the layer. The layer's
    /// own flush and shutdown do this too.
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) if the device has not finished after five seconds. Its spans are still
    /// collected when it does. [`ErrorKind::InvalidState`](crate::ErrorKind::InvalidState) in a forked child.
    pub fn flush(&self) -> Result<()> {
        self.collector().flush()
    }

    /// The counts and the per-kernel statistics of all that has been collected.
    pub fn stats(&self) -> GpuStats {
        self.collector().engine.stats()
    }

    /// Changes the threshold, for every scope that is collected from now on.
    pub fn set_threshold_us(&self, threshold_us: u64) {
        self.collector().engine.set_threshold_us(threshold_us);
    }

    /// Turns timing on or off, for outermost scopes that are opened from now on. While it is off no
    /// event is recorded, and results that were pending still arrive.
    pub fn set_capture(&self, capture: bool) {
        self.collector().engine.set_capture(capture);
    }

    fn collector(&self) -> &Collector {
        &self.0.collector
    }

    fn copy(
        &self,
        label: &str,
        direction: Direction,
        bytes: usize,
        stream: Stream,
        enqueue: impl FnOnce(&Driver, CUstream) -> Result<()>,
    ) -> Result<()> {
        let current = self.collector().device.enter()?;
        let mut scope = self.scope(label, stream);
        scope.set_transfer(direction, bytes as u64);
        enqueue(current.driver, stream.raw()).inspect_err(|_| scope.cancel())
    }
}
