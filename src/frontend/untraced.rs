//! Takes the place of `auto/` in a browser, where tenzr records nothing.

use super::wgpu;
use crate::Result;
use crate::gpu::config::GpuTracerConfig;

/// In a browser, this is `wgpu::Instance::new`.
///
/// # Errors
///
/// [`ErrorKind::Config`](crate::ErrorKind::Config) if `config` has a value that cannot be used.
pub fn traced_instance(
    descriptor: wgpu::InstanceDescriptor,
    config: GpuTracerConfig,
) -> Result<wgpu::Instance> {
    config.check()?;
    Ok(wgpu::Instance::new(descriptor))
}
