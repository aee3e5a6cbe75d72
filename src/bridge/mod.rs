//! The vendors' own profilers, whose libraries are loaded at run time.

#[cfg(feature = "nvtx")]
pub mod nvtx;
#[cfg(feature = "pjrt")]
pub mod pjrt;
#[cfg(feature = "roctx")]
pub mod roctx;
