//! Stream handles.

use std::ffi::c_void;

use super::Device;
use super::abi::{self, CUstream};
use super::driver::{Driver, call};
use crate::Result;

/// A stream that the program owns: a `CUstream` or a `cudaStream_t`, from any library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// The legacy default stream of whichever [`Device`] it is used with.
    pub const DEFAULT: Self = Self(0);

    /// Wraps a handle, which stays the program's to destroy. With cudarc it is
    /// `stream.cu_stream().cast()`.
    ///
    /// # Safety
    /// `handle` is a stream or one of CUDA's special handles, and is not destroyed while this value
    /// is passed to a call or a scope is open on it. It may be destroyed with work still pending.
    pub unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self(handle.expose_provenance())
    }

    pub(super) fn raw(self) -> CUstream {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// What names its track in a trace.
    pub(super) fn id(self) -> u64 {
        // `CU_STREAM_LEGACY` is another name for the null stream.
        if self.0 == 1 { 0 } else { self.0 as u64 }
    }

    /// `CU_STREAM_PER_THREAD` names another stream on each thread.
    pub(super) fn is_per_thread(self) -> bool {
        self.0 == 2
    }

    /// Whether work on it is being captured into a graph, or would disturb such a capture. An event
    /// recorded then would become a node of the program's graph. The context must be current.
    pub(super) fn is_capturing(self, driver: &Driver) -> bool {
        let mut status = abi::CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, as `from_raw` requires, and the call writes one integer.
        match unsafe { (driver.functions.cuStreamIsCapturing)(self.raw(), &mut status) } {
            abi::SUCCESS => status != abi::CAPTURE_STATUS_NONE,
            error => error == abi::STREAM_CAPTURE_IMPLICIT,
        }
    }
}

/// A stream of tenzr's own, which waits for none of the program's.
#[derive(Debug)]
pub(super) struct SideStream {
    pub stream: Stream,
    device: Device,
}

impl SideStream {
    pub fn new(device: &Device) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        let current = device.enter()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: a context is current, and the call writes one handle.
        unsafe { call!(current.driver, cuStreamCreate(&mut handle, NON_BLOCKING)) }?;
        Ok(Self {
            stream: Stream(handle.expose_provenance()),
            device: device.clone(),
        })
    }
}

impl Drop for SideStream {
    fn drop(&mut self) {
        if let Ok(current) = self.device.enter() {
            // SAFETY: the stream is ours, and is not used again.
            let _ = unsafe { call!(current.driver, cuStreamDestroy_v2(self.stream.raw())) };
        }
    }
}
