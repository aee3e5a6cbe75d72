//! `traced_instance`: a wgpu backend that forwards to the real one, and times what passes through.
//!
//! This source is mounted once for each version of wgpu. The module above it supplies `wgpu`, and
//! `versioned!`, which keeps the code for that version.
//!
//! Work goes through the files in this order: `instance`, `device`, `encoder` and `pass` (which fill
//! a `recording` and its `timeline`), `queue`, and then `batch`, which gives it to the GPU engine. `timer` is what
//! they share, and `queries` and `readback` hold the timestamps on the way. `names` and `render` see
//! what unlabelled work is made of, and `waits` notices a call that was blocked. Buffers, textures and
//! labelled render passes are wgpu's own.

/// Implements methods by calling the same method of `self.real`.
macro_rules! forward {
    ($(fn $name:ident(&self $(, $arg:ident: $ty:ty)*) $(-> $output:ty)?;)*) => {$(
        fn $name(&self $(, $arg: $ty)*) $(-> $output)? {
            self.real.$name($($arg),*)
        }
    )*};
    ($(fn $name:ident(&mut self $(, $arg:ident: $ty:ty)*);)*) => {$(
        fn $name(&mut self $(, $arg: $ty)*) {
            self.real.$name($($arg),*)
        }
    )*};
}

mod backend;
mod batch;
mod device;
mod encoder;
mod facts;
mod instance;
mod late;
mod names;
mod parents;
mod pass;
mod queries;
mod queue;
mod readback;
mod recording;
mod render;
mod timeline;
mod timer;
#[cfg_attr(
    not(any(
        windows,
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd"
    )),
    path = "no_vulkan.rs"
)]
mod vulkan;
mod waits;

use super::wgpu;
use crate::Result;
use crate::gpu::config::GpuTracerConfig;

/// Makes a `wgpu::Instance` whose devices time all their work. Hand it to an engine in place of
/// `wgpu::Instance::new(descriptor)`.
///
/// Each compute pass and render pass becomes a `gpu_kernel: {label}` span, and each copy a
/// `gpu_transfer:` span, under the `tracing` span that was current when it was recorded. Debug
/// groups nest them. Where the device can time inside a pass, each dispatch is a span as well,
/// named after its pipeline. Runs of kernels that are known to be short share timestamps, and their
/// times are estimates. The instance asks for the timestamp features by itself.
///
/// A pipeline with no name of its own takes the label of its pass, debug group, shader or encoder,
/// or else a hash of its code that is the same in every run. An unlabelled render pass is named after
/// what it draws. A call such as `Queue::write_buffer` that blocks while another thread waits for the
/// device becomes a `gpu_sync:` span.
///
/// A pass keeps its own `timestamp_writes`, and is then timed from the encoder. Once the device also has
/// scopes of your own, the work inside them is left to those. On Vulkan, the instance reads the driver's
/// calibrated timestamps, unless wgpu's `STRICT_WEBGPU_COMPLIANCE` is set.
///
/// # `as_hal`
///
/// The instance and its adapters, devices, queues, surfaces and encoders give `None` from `as_hal`,
/// and wgpu offers no way round that. If an engine needs `as_hal`, to share resources with Vulkan or
/// to load SPIR-V of its own, give it a plain instance and start the program with `tenzr run`. That
/// times the same work from inside the Vulkan loader, on Linux.
///
/// # Errors
///
/// [`ErrorKind::Config`](crate::ErrorKind::Config) if a `TENZR_GPU_*` variable has a value that
/// cannot be used.
pub fn traced_instance(
    descriptor: wgpu::InstanceDescriptor,
    config: GpuTracerConfig,
) -> Result<wgpu::Instance> {
    let instance = instance::Instance::traced(descriptor, config.check()?);
    Ok(wgpu::Instance::from_custom(instance))
}

versioned! {
    30 => {
        /// Tells a traced device that the program also times work on it by hand. The device then
        /// leaves that work alone, and shows the timestamp features that it had added.
        pub(super) fn share_with_tracer(device: &wgpu::Device) {
            if let Some(collector) = collector_of(device) {
                collector.shared.store(true, std::sync::atomic::Ordering::Relaxed);
            }
        }

        /// The UUID of a traced device, which `as_hal` cannot reach.
        pub(super) fn traced_uuid(device: &wgpu::Device) -> Option<crate::gpu::DeviceUuid> {
            collector_of(device)?.uuid()
        }

        /// A traced device sees every render pass, and a `GpuTracer` only those that are scopes.
        pub(super) fn first_render_pass(
            device: &wgpu::Device,
        ) -> Option<std::sync::Arc<crate::frontend::rendering::FirstRenderPass>> {
            Some(collector_of(device)?.first_render_pass.clone())
        }

        fn collector_of(device: &wgpu::Device) -> Option<&timer::Collector> {
            Some(device.as_custom::<device::Device>()?.collector()?)
        }

        /// Wraps a simulated adapter as `traced_instance` wraps a real one.
        pub fn traced_adapter(real: wgpu::custom::DispatchAdapter, config: GpuTracerConfig) -> Result<wgpu::Adapter> {
            let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
            descriptor.backends = wgpu::Backends::empty();
            let origin = instance::Origin::new(descriptor, config.check()?);
            Ok(wgpu::Adapter::from_custom(instance::Adapter { real, origin }))
        }
    }
    31 => {}
}
