//! [burn](https://burn.dev)'s GPU kernels in your distributed traces, each by name and under the
//! request that launched it.
//!
//! Take burn's device from a [`TracedDevice`], and do each request's tensor work inside
//! [`in_current_span`](TracedDevice::in_current_span):
//!
//! ```
//! use burn::tensor::Tensor;
//! use tenzr_burn::{GpuTracerConfig, TracedDevice};
//! use tracing_subscriber::prelude::*;
//!
//! # let layer = tenzr::TenzrLayer::builder().ignore_environment().otlp(false);
//! # let (layer, _guard) = layer.build()?;
//! // `layer` is a `tenzr::TenzrLayer`. The subscriber has to be the global one.
//! tracing_subscriber::registry().with(layer).init();
//!
//! let gpu = TracedDevice::new(GpuTracerConfig::default())?;
//! let weights = Tensor::<2>::ones([64, 64], gpu.device());
//!
//! let _request = tracing::info_span!("request").entered();
//! let sum: f32 = gpu.in_current_span(|| {
//!     let input = Tensor::<2>::ones([8, 64], gpu.device());
//!     input.matmul(weights.clone()).sum().into_scalar()
//! });
//! assert_eq!(sum, 8.0 * 64.0 * 64.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The request gets a `gpu_kernel:` span for each kernel and a `gpu_transfer:` span for each read.
//! Kernels that burn submits together are under one `gpu_kernel: compute pass`. [`GpuTracerConfig`]
//! decides which are exported: by default, those of 100 µs or more. `examples/service` is a whole
//! axum service.
//!
//! # What it costs
//!
//! A sampled request has two timestamps written for each kernel. Its kernels are also submitted
//! apart from those of other requests, so concurrent requests make more and smaller submissions.
//! A request that is not sampled has neither. `cargo bench` measures both.
//!
//! # Limits
//!
//! - It traces burn's wgpu backend, with WGSL kernels. burn's SPIR-V and MSL compilers need
//!   `as_hal`, which a traced device lacks; `tenzr run` traces a program that uses SPIR-V.
//! - It turns burn's `fusion` feature on, because fusion launches from one thread, in a known order.
//!   If another thread launches beside it, as the read of a tensor that is not contiguous does, a
//!   kernel whose owner is in doubt goes into a trace of its own.
//! - Requests are told apart by burn's streams, of which each thread has its own by default. With
//!   the `single` stream policy, nothing is timed. Threads that share a stream by hand must all work
//!   inside `in_current_span`, and calls that overlap on it are not timed.
//! - cubecl has room for one `LaunchObserver`, and this crate takes it. Nothing is timed while
//!   another is installed, so install one only while no request is running.

mod error;
mod queued;
mod scopes;
mod server;

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use burn::tensor::wgpu::{WgpuSetup, wgpu};
use burn::tensor::{Device, StreamId};
use cubecl::future::block_on;
use cubecl::wgpu::{RuntimeOptions, try_init_device};
use cubecl_environment::stream::{StreamPolicy, policy};
pub use error::Error;
use server::Server;
pub use tenzr::engine::GpuTracerConfig;
use tenzr::engine::Parent;

/// A burn device whose kernels become spans. Make one for each GPU, and clone it.
#[derive(Clone, Debug)]
pub struct TracedDevice {
    device: Device,
    server: &'static Server,
}

impl TracedDevice {
    /// Opens the fastest GPU, with all that it supports, as burn does. `WGPU_BACKEND` and
    /// `WGPU_POWER_PREF` change the choice.
    ///
    /// # Errors
    ///
    /// If there is no GPU, if it cannot be opened, or if a variable has a value that cannot be used.
    pub fn new(config: GpuTracerConfig) -> Result<Self, Error> {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let instance =
            tenzr::wgpu_30::traced_instance(descriptor, config).map_err(Error::Config)?;
        let preference = wgpu::PowerPreference::from_env();
        let options = wgpu::RequestAdapterOptions {
            power_preference: preference.unwrap_or(wgpu::PowerPreference::HighPerformance),
            ..Default::default()
        };
        let adapter = block_on(instance.request_adapter(&options)).map_err(Error::Adapter)?;
        let wanted = wgpu::DeviceDescriptor {
            required_features: adapter.features() - wgpu::Features::MAPPABLE_PRIMARY_BUFFERS,
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            // SAFETY: only cubecl uses this device, and it enables these on the devices that it opens.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&wanted)).map_err(Error::Device)?;
        Self::from_setup(WgpuSetup {
            backend: adapter.get_info().backend,
            instance,
            adapter,
            device,
            queue,
        })
    }

    /// Gives burn a device that you opened yourself, on a [`tenzr::wgpu_30::traced_instance`]. A
    /// device of any other instance works, but is not timed.
    ///
    /// # Errors
    ///
    /// If burn refuses the device, or a `CUBECL_*` variable has a value that cannot be used.
    pub fn from_setup(setup: WgpuSetup) -> Result<Self, Error> {
        let options = RuntimeOptions::try_default().map_err(Error::Burn)?;
        let device = try_init_device(setup, options).map_err(Error::Burn)?;
        Ok(Self {
            server: Server::watch(&device),
            device: device.into(),
        })
    }

    /// The device to put models and tensors on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Runs `work`, and puts the kernels that it launches on this device under the current span.
    /// Calls can be nested, such as one for each layer. Work outside any call is not timed, and
    /// neither is that of other threads that `work` starts.
    ///
    /// burn defers operations in order to fuse them. In a sampled trace, this has those of the
    /// thread's stream launched before and after `work`, so none are fused across the two ends. It
    /// does not wait for the GPU. In async code, return the tensor and await its data afterwards.
    pub fn in_current_span<T>(&self, work: impl FnOnce() -> T) -> T {
        let (stream, server) = (StreamId::current(), self.server);
        let parent = Parent::current().filter(|_| streams_tell_threads_apart());
        let changes_owner = parent.is_some() || server.scopes.request_on(stream).is_some();
        // If earlier work is still deferred, it would pass for this call's.
        let is_clear = !changes_owner || server.launch_deferred();
        let parent = parent.filter(|_| is_clear).map(Arc::new);
        let scope = server.scopes.open(stream, parent.clone());
        let output = work();
        if changes_owner {
            server.launch_deferred();
        }
        drop(scope);
        if let Some(parent) = parent {
            server.finish(stream, parent);
        }
        output
    }
}

fn streams_tell_threads_apart() -> bool {
    static WARNING: Once = Once::new();
    let is_single = matches!(policy(), StreamPolicy::Single);
    if is_single {
        WARNING.call_once(|| {
            tracing::warn!(
                "burn's kernels are not traced, because cubecl's `single` stream policy hides which \
                 request launched them; use `per-thread` or `per-task`"
            );
        });
    }
    !is_single
}

/// No update under these locks can be left half done, so a panic elsewhere does not matter.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
