//! Shows `tracing` spans and [markers](crate::marker) in AMD's tools, such as rocprof.
//!
//! ```
//! use tenzr::roctx::RoctxLayer;
//! use tracing_subscriber::prelude::*;
//!
//! // Without ROCm this is `None`, which is a layer that does nothing.
//! tracing_subscriber::registry().with(RoctxLayer::new().ok()).init();
//! ```
//!
//! Then run the program as `rocprofv3 --marker-trace -- ./program`.

mod library;

use std::ffi::c_void;

use crate::Result;
use crate::marker::forward::spans::impl_layer;
use crate::marker::forward::{Tool, Vendor, c_name};

/// A layer that makes a ROCTx range each time that a span is entered.
///
/// Once one has been made, all of the process's marks, ranges, pauses, and names of threads and
/// devices go to ROCTx as well. It works with or without a [`TenzrLayer`](struct@crate::TenzrLayer).
#[derive(Clone, Debug)]
pub struct RoctxLayer {
    tool: &'static Tool,
}

impl RoctxLayer {
    /// Loads `librocprofiler-sdk-roctx.so`, or else the older `libroctx64.so`, which has neither
    /// pauses nor names. Each is looked for on the loader's path, then in `$ROCM_PATH/lib`, where
    /// the default is `/opt/rocm`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if neither can be loaded.
    pub fn new() -> Result<Self> {
        let tool = Vendor::Amd.attach(library::load)?;
        Ok(Self { tool })
    }
}

impl_layer!(RoctxLayer);

/// Names a HIP stream in the tool. It does nothing unless a [`RoctxLayer`] has been made.
///
/// [`marker::name_stream`](crate::marker::name_stream) does not reach the tool, because its stream
/// is any number, and a tool may follow the handle that it is given.
///
/// # Safety
///
/// `stream` must be a `hipStream_t` that has not been destroyed, or null.
pub unsafe fn name_stream(stream: *mut c_void, name: &str) {
    if let Some(tool) = Vendor::Amd.attached() {
        // SAFETY: the caller vouches for the stream.
        unsafe { tool.api.name_stream(stream, &c_name(name)) };
    }
}
