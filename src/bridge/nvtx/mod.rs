//! Shows `tracing` spans and [markers](crate::marker) in NVIDIA's tools, such as Nsight Systems.
//!
//! ```
//! use tenzr::nvtx::NvtxLayer;
//! use tracing_subscriber::prelude::*;
//!
//! // Outside a tool this is `None`, which is a layer that does nothing.
//! tracing_subscriber::registry().with(NvtxLayer::new().ok()).init();
//! ```
//!
//! Then run the program as `nsys profile --trace=nvtx ./program`.

mod injection;

use std::ffi::c_void;

use crate::Result;
use crate::marker::forward::spans::impl_layer;
use crate::marker::forward::{Tool, Vendor, c_name};

/// A layer that makes an NVTX range each time that a span is entered.
///
/// Once one has been made, all of the process's marks, ranges, and names of threads and devices go
/// to the tool as well. It works with or without a [`TenzrLayer`](struct@crate::TenzrLayer).
#[derive(Clone, Debug)]
pub struct NvtxLayer {
    tool: &'static Tool,
}

impl NvtxLayer {
    /// Attaches to the tool that started this process, as `NVTX_INJECTION64_PATH` names it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if there is no such tool, or its
    /// library cannot be loaded or declines.
    pub fn new() -> Result<Self> {
        let tool = Vendor::Nvidia.attach(injection::load)?;
        Ok(Self { tool })
    }
}

impl_layer!(NvtxLayer);

/// Names a CUDA stream in the tool. It does nothing unless an [`NvtxLayer`] has been made.
///
/// [`marker::name_stream`](crate::marker::name_stream) does not reach the tool, because its stream
/// is any number, and a tool may follow the handle that it is given.
///
/// # Safety
///
/// `stream` must be a `cudaStream_t` or `CUstream` that has not been destroyed, or null.
pub unsafe fn name_stream(stream: *mut c_void, name: &str) {
    if let Some(tool) = Vendor::Nvidia.attached() {
        // SAFETY: the caller vouches for the stream.
        unsafe { tool.api.name_stream(stream, &c_name(name)) };
    }
}
