//! The layouts of XLA's `pjrt_c_api.h`, `pjrt_c_api_profiler_extension.h` and `profiler_c_api.h`,
//! as far as they are read here. Each struct begins with its size, and only ever grows at its end.

use std::ffi::{c_int, c_void};

pub const PROFILER_EXTENSION: c_int = 1;

pub type GetPjrtApi = unsafe extern "C" fn() -> *const PjrtApi;
/// Returns null, or an error that the caller must destroy.
pub type Call<Args> = unsafe extern "C" fn(*mut Args) -> *mut c_void;
pub type Infallible<Args> = unsafe extern "C" fn(*mut Args);

#[repr(C)]
pub struct PjrtApi {
    pub struct_size: usize,
    pub extension_start: *const Extension,
}

#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub kind: c_int,
    pub next: *const Extension,
}

#[repr(C)]
pub struct ProfilerExtension {
    pub base: Extension,
    pub api: *const ProfilerApi,
}

#[repr(C)]
pub struct ProfilerApi {
    pub struct_size: usize,
    pub private: *mut c_void,
    pub error_destroy: Option<Infallible<ErrorDestroyArgs>>,
    pub error_message: Option<Infallible<ErrorMessageArgs>>,
    pub error_get_code: *const c_void,
    pub create: Option<Call<CreateArgs>>,
    pub destroy: Option<Call<ProfilerArgs>>,
    pub start: Option<Call<ProfilerArgs>>,
    pub stop: Option<Call<ProfilerArgs>>,
    pub collect_data: Option<Call<CollectDataArgs>>,
}

#[repr(C)]
pub struct ErrorDestroyArgs {
    pub struct_size: usize,
    pub private: *mut c_void,
    pub error: *mut c_void,
}

#[repr(C)]
pub struct ErrorMessageArgs {
    pub struct_size: usize,
    pub private: *mut c_void,
    pub error: *const c_void,
    pub message: *const u8,
    pub message_size: usize,
}

#[repr(C)]
pub struct CreateArgs {
    pub struct_size: usize,
    pub options: *const u8,
    pub options_size: usize,
    pub profiler: *mut c_void,
}

/// The arguments of `destroy`, `start` and `stop` alike.
#[repr(C)]
pub struct ProfilerArgs {
    pub struct_size: usize,
    pub profiler: *mut c_void,
}

#[repr(C)]
pub struct CollectDataArgs {
    pub struct_size: usize,
    pub profiler: *mut c_void,
    pub buffer: *mut u8,
    pub buffer_size_in_bytes: usize,
}
