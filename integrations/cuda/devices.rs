//! Asks the driver for the names of its devices. CUDA may not be called from CUPTI's callbacks.

use std::ffi::{CStr, c_int};

use crate::sys::Library;
use crate::wire::CudaDevice;

/// In the order of their ordinals. What the driver does not tell is left empty.
pub fn list() -> Option<Vec<CudaDevice>> {
    let driver = Library::open(c"libcuda.so.1")?;
    // SAFETY: these are the types in the driver's header.
    let (count_of, name_of, uuid_of) = unsafe {
        (
            driver.function::<extern "C" fn(&mut c_int) -> c_int>(c"cuDeviceGetCount")?,
            driver.function::<extern "C" fn(&mut [u8; 256], c_int, c_int) -> c_int>(
                c"cuDeviceGetName",
            )?,
            // The first version gives all the instances of a divided card the same UUID.
            [c"cuDeviceGetUuid_v2", c"cuDeviceGetUuid"]
                .into_iter()
                .find_map(|name| {
                    driver.function::<extern "C" fn(&mut [u8; 16], c_int) -> c_int>(name)
                })?,
        )
    };
    let mut count = 0;
    count_of(&mut count);
    let describe = |ordinal| {
        let (mut name, mut uuid) = ([0; 256], [0; 16]);
        name_of(&mut name, 255, ordinal);
        uuid_of(&mut uuid, ordinal);
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        CudaDevice {
            name: name.to_string_lossy().into(),
            uuid: u128::from_be_bytes(uuid),
        }
    };
    Some((0..count).map(describe).collect())
}
