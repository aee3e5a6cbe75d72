//! What the driver knows about itself and its devices. None of it needs a context.

use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};

use super::driver::{Driver, call};
use crate::{Error, ErrorKind, Result};

/// The fixed facts of a CUDA device. One that the driver does not give is `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceProperties {
    /// Its number among the devices that this process can see.
    pub ordinal: u32,
    /// The model.
    pub name: String,
    /// The size of its memory.
    pub memory_total_bytes: u64,
    /// The major and the minor version.
    pub compute_capability: Option<(u32, u32)>,
    /// How many streaming multiprocessors it has.
    pub multiprocessors: Option<u32>,
    /// The threads in a warp.
    pub warp_size: Option<u32>,
    /// The most threads that a block can have.
    pub max_threads_per_block: Option<u32>,
    /// The shared memory that a block gets without asking for more.
    pub shared_memory_per_block_bytes: Option<u32>,
    /// The size of its L2 cache.
    pub l2_cache_bytes: Option<u32>,
    /// Its typical clock.
    pub clock_khz: Option<u32>,
    /// Its memory's peak clock.
    pub memory_clock_khz: Option<u32>,
    /// The width of its memory bus.
    pub memory_bus_bits: Option<u32>,
}

/// Lists the devices, without creating a context on any.
///
/// # Errors
/// [`ErrorKind::Unavailable`] if there is no driver or no device, with the reason.
pub fn devices() -> Result<Vec<DeviceProperties>> {
    (0..count()?)
        .map(|ordinal| describe(ordinal).map(|(_, properties)| properties))
        .collect()
}

/// The newest CUDA version that the driver supports, such as `(12, 8)`.
///
/// # Errors
/// [`ErrorKind::Unavailable`] if there is no driver or no device, with the reason.
pub fn driver_version() -> Result<(u32, u32)> {
    Driver::get()?;
    let mut version = 0;
    // SAFETY: the driver is loaded, and writes one integer.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    let version = version.unsigned_abs();
    Ok((version / 1000, version % 1000 / 10))
}

fn count() -> Result<u32> {
    Driver::get()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and writes one integer.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    Ok(count.try_into().unwrap_or(0))
}

pub(super) fn describe(ordinal: u32) -> Result<(CUdevice, DeviceProperties)> {
    let count = count()?;
    if ordinal >= count {
        let message = format!("no CUDA device has the ordinal {ordinal}: there are {count}");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    let (mut device, mut name, mut memory) = (0, [0_u8; 256], 0);
    // SAFETY: the driver is loaded, and each call writes within the place that it is given.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal as i32))?;
        call!(cuDeviceGetName(
            name.as_mut_ptr().cast(),
            name.len() as i32 - 1,
            device
        ))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let get = |attribute| {
        let mut value = 0;
        // SAFETY: as above.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.ok()?;
        u32::try_from(value).ok()
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    let properties = DeviceProperties {
        ordinal,
        name: name.to_string_lossy().into_owned(),
        memory_total_bytes: memory as u64,
        compute_capability: get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
            .zip(get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
        multiprocessors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        warp_size: get(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE),
        max_threads_per_block: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        shared_memory_per_block_bytes: get(
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
        ),
        l2_cache_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
        clock_khz: get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        memory_clock_khz: get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
        memory_bus_bits: get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
    };
    Ok((device, properties))
}
