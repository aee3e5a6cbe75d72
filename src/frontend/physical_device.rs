//! The UUID of the Vulkan device below a wgpu device. Every version of wgpu has the same `ash`.

use ash::vk;

use crate::gpu::DeviceUuid;

/// `None` before Vulkan 1.1, where wgpu does not turn on the extension that gives it.
///
/// # Safety
///
/// `physical` belongs to `instance`, which was made for `instance_version`.
#[allow(dead_code, reason = "wgpu has no Vulkan on some platforms")]
pub(super) unsafe fn uuid(
    instance: &ash::Instance,
    instance_version: u32,
    physical: vk::PhysicalDevice,
) -> Option<DeviceUuid> {
    // SAFETY: as the caller has promised.
    let device_version = unsafe { instance.get_physical_device_properties(physical) }.api_version;
    if instance_version.min(device_version) < vk::API_VERSION_1_1 {
        return None;
    }
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
    // SAFETY: as the caller has promised, and both have Vulkan 1.1.
    unsafe { instance.get_physical_device_properties2(physical, &mut properties) };
    DeviceUuid::new(ids.device_uuid)
}
