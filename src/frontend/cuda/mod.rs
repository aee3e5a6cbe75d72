//! CUDA work as spans, timed by events that nothing waits for.
//!
//! ```no_run
//! use tenzr::cuda::{CudaTracer, Device, GpuTracerConfig, Stream};
//!
//! let device = Device::open(0)?;
//! let cuda = CudaTracer::new(&device, GpuTracerConfig::default())?;
//!
//! let _request = tracing::info_span!("request").entered();
//! {
//!     let mut layer = cuda.scope("layer0", Stream::DEFAULT);
//!     let _matmul = layer.scope("matmul");
//!     // ... launch kernels on the stream, with any library ...
//! }
//! cuda.synchronize("logits", Stream::DEFAULT)?;
//! # Ok::<(), tenzr::Error>(())
//! ```
//!
//! The driver is loaded at run time. Without one, [`Device::open`] returns an error that says so.

mod abi;
mod collector;
mod device;
mod driver;
mod event;
mod properties;
mod scope;
mod stream;
mod timeline;
mod tracer;

pub use crate::gpu::config::GpuTracerConfig;
pub use device::{Device, MemoryUsage};
pub use event::Event;
pub use properties::{DeviceProperties, devices, driver_version};
pub use scope::Scope;
pub use stream::Stream;
pub use tracer::CudaTracer;
