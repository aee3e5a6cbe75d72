//! What the driver knows about itself and its devices. None of it needs a context.

use std::ffi::CStr;

use super::abi::{Attribute, CUdevice};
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
    let driver = Driver::get()?;
    let mut version = 0;
    // SAFETY: the driver is loaded, and writes one integer.
    unsafe { call!(driver, cuDriverGetVersion(&mut version)) }?;
    let version = version.unsigned_abs();
    Ok((version / 1000, version % 1000 / 10))
}

fn count() -> Result<u32> {
    let driver = Driver::get()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and writes one integer.
    unsafe { call!(driver, cuDeviceGetCount(&mut count)) }?;
    Ok(count.try_into().unwrap_or(0))
}

/// The driver has no call for this, and does not promise that a handle equals its ordinal.
pub(super) fn ordinal_of(device: CUdevice) -> Result<u32> {
    let driver = Driver::get()?;
    for ordinal in 0..count()? {
        let mut listed = 0;
        // SAFETY: the call writes one handle.
        unsafe { call!(driver, cuDeviceGet(&mut listed, ordinal as i32)) }?;
        if listed == device {
            return Ok(ordinal);
        }
    }
    let message = "the CUDA context is on a device that the driver does not list";
    Err(Error::new(ErrorKind::Unavailable, message))
}

pub(super) fn describe(ordinal: u32) -> Result<(CUdevice, DeviceProperties)> {
    let (driver, count) = (Driver::get()?, count()?);
    if ordinal >= count {
        let message = format!("no CUDA device has the ordinal {ordinal}: there are {count}");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    let (mut device, mut name, mut memory) = (0, [0_u8; 256], 0);
    // SAFETY: the driver is loaded, and each call writes within the place that it is given.
    unsafe {
        call!(driver, cuDeviceGet(&mut device, ordinal as i32))?;
        call!(
            driver,
            cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)
        )?;
        call!(driver, cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let get = |attribute| {
        let mut value = 0;
        // SAFETY: as above.
        unsafe { call!(driver, cuDeviceGetAttribute(&mut value, attribute, device)) }.ok()?;
        u32::try_from(value).ok()
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    let properties = DeviceProperties {
        ordinal,
        name: name.to_string_lossy().into_owned(),
        memory_total_bytes: memory as u64,
        compute_capability: get(Attribute::ComputeCapabilityMajor)
            .zip(get(Attribute::ComputeCapabilityMinor)),
        multiprocessors: get(Attribute::MultiprocessorCount),
        warp_size: get(Attribute::WarpSize),
        max_threads_per_block: get(Attribute::MaxThreadsPerBlock),
        shared_memory_per_block_bytes: get(Attribute::MaxSharedMemoryPerBlock),
        l2_cache_bytes: get(Attribute::L2CacheSize),
        clock_khz: get(Attribute::ClockRate),
        memory_clock_khz: get(Attribute::MemoryClockRate),
        memory_bus_bits: get(Attribute::GlobalMemoryBusWidth),
    };
    Ok((device, properties))
}
