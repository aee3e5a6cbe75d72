//! Makes cudarc safe to call: it panics on a missing library or symbol, so both are checked first.

use std::ffi::CStr;
use std::sync::OnceLock;

use cudarc::driver::sys::{CUevent, CUresult};
use libloading::Library;

use crate::sys::text::error_chain;
use crate::{Error, ErrorKind, Result};

/// Names the functions once, so that none can be called that was not checked.
macro_rules! functions {
    ($($name:ident)*) => {
        const REQUIRED: &[&str] = &[$(stringify!($name)),*];

        /// The driver's functions. They may be called once [`Driver::get`] has succeeded.
        pub(super) mod api {
            pub use cudarc::driver::sys::{$($name),*};
        }
    };
}

functions! {
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
    cuCtxGetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuMemGetInfo_v2
    cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamIsCapturing
    cuThreadExchangeStreamCaptureMode
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2
    cuProfilerStart cuProfilerStop
}

/// In cudarc's order, so that the library that is checked is the one that it will call.
const LIBRARIES: &[&str] = if cfg!(windows) {
    &["nvcuda.dll"]
} else {
    &["libcuda.so", "libcuda.so.1"]
};

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// Proof that the driver is loaded and initialised.
pub(super) struct Driver {
    /// cudarc has this call under one name or the other, by the CUDA version that some crate in
    /// the build asked for, and the installed driver need not have that one.
    pub elapsed_time: ElapsedTime,
    _library: Library,
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER
            .get_or_init(Self::load)
            .as_ref()
            .map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let unavailable =
            |problem| Error::new(ErrorKind::Unavailable, format!("no CUDA: {problem}"));
        let mut problems = Vec::new();
        let library = LIBRARIES.iter().find_map(|name| {
            // SAFETY: this is NVIDIA's driver, whose initialisers are safe to run.
            let library = unsafe { Library::new(*name) };
            library
                .map_err(|error| problems.push(error_chain(&error)))
                .ok()
        });
        let library = library.ok_or_else(|| {
            unavailable(format!(
                "the NVIDIA driver cannot be loaded: {}",
                problems.join("; ")
            ))
        })?;

        let lacks = |name| unavailable(format!("the driver lacks {name}: it must support CUDA 11"));
        for name in REQUIRED {
            // SAFETY: the address is not used.
            unsafe { library.get::<*const ()>(*name) }.map_err(|_| lacks(*name))?;
        }
        let elapsed_time = ["cuEventElapsedTime_v2", "cuEventElapsedTime"]
            .into_iter()
            // SAFETY: `cuda.h` gives both this signature, and the library is kept beside it.
            .find_map(|name| Some(*unsafe { library.get::<ElapsedTime>(name) }.ok()?))
            .ok_or_else(|| lacks("cuEventElapsedTime"))?;

        // SAFETY: the symbol is there, and the flags must be zero.
        let started = unsafe { api::cuInit(0) };
        // The stub cannot name its own error.
        if started == CUresult::CUDA_ERROR_STUB_LIBRARY {
            return Err(unavailable(
                "the loader found the toolkit's stub of libcuda: take the `stubs` folder off \
                 LD_LIBRARY_PATH"
                    .to_owned(),
            ));
        }
        check("cuInit", started).map_err(|error| unavailable(error.to_string()))?;
        Ok(Self {
            elapsed_time,
            _library: library,
        })
    }
}

/// Turns what `call` returned into an error in the driver's own words.
pub(super) fn check(call: &str, result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let words = [api::cuGetErrorName, api::cuGetErrorString].map(|look_up| {
        let mut text = std::ptr::null();
        // SAFETY: it leaves null, or points `text` at a static C string.
        unsafe {
            look_up(result, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    });
    let message = match words {
        [Some(name), Some(meaning)] => format!("{call} failed: {meaning} ({name})"),
        _ => format!("{call} failed with CUDA error {}", result as u32),
    };
    Err(Error::new(ErrorKind::Device, message))
}

/// Calls a driver function and checks its result. The caller supplies the `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::cuda::driver::check(stringify!($name), $crate::cuda::driver::api::$name($($argument),*))
    };
}
pub(super) use call;
