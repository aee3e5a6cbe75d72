//! What the GPU examples share.

use tenzr::wgpu_30::{timing_features, wgpu};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A device with whatever timestamp features its adapter has. `WGPU_BACKEND` picks the API.
pub async fn device() -> Result<(wgpu::Device, wgpu::Queue)> {
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = instance.request_adapter(&Default::default()).await?;
    let info = adapter.get_info();
    eprintln!("running on {} ({})", info.name, info.backend);
    let descriptor = wgpu::DeviceDescriptor {
        required_features: timing_features(&adapter),
        ..Default::default()
    };
    Ok(adapter.request_device(&descriptor).await?)
}
