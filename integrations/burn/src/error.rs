//! Why a traced device could not be made.

use std::fmt;

use burn::tensor::wgpu::{WgpuInitError, wgpu};

/// Why a [`TracedDevice`](crate::TracedDevice) could not be made.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A `TENZR_GPU_*` variable has a value that cannot be used.
    Config(tenzr::Error),
    /// wgpu found no GPU.
    Adapter(wgpu::RequestAdapterError),
    /// The GPU could not be opened.
    Device(wgpu::RequestDeviceError),
    /// burn refused the device, or its own settings.
    Burn(WgpuInitError),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config(cause) => write!(f, "cannot trace burn: {cause}"),
            Self::Adapter(cause) => write!(f, "wgpu found no GPU for burn: {cause}"),
            Self::Device(cause) => write!(f, "cannot open the GPU for burn: {cause}"),
            Self::Burn(cause) => write!(f, "burn cannot use the traced device: {cause}"),
        }
    }
}

impl std::error::Error for Error {}
