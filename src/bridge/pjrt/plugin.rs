//! Every call into a plugin.

use std::ffi::c_void;
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;
use prost::Message;

use super::abi::{self, Call, Infallible};
use crate::sys::text::error_chain;
use crate::{Error, ErrorKind, Result};

/// No plugin has this many extensions; a longer chain is a loop.
const MAX_EXTENSIONS: usize = 256;

/// `tensorflow.ProfileOptions`. A level that is left out is zero, which turns that tracer off.
#[derive(Message)]
struct ProfileOptions {
    #[prost(uint32, tag = "2")]
    host_tracer_level: u32,
    #[prost(uint32, tag = "3")]
    device_tracer_level: u32,
    #[prost(uint32, tag = "5")]
    version: u32,
}

/// The profiler's functions. Their library is never unloaded, so they stay valid.
#[derive(Clone, Copy)]
pub(super) struct Api {
    error_destroy: Option<Infallible<abi::ErrorDestroyArgs>>,
    error_message: Option<Infallible<abi::ErrorMessageArgs>>,
    create: Call<abi::CreateArgs>,
    destroy: Call<abi::ProfilerArgs>,
    start: Call<abi::ProfilerArgs>,
    stop: Call<abi::ProfilerArgs>,
    collect_data: Call<abi::CollectDataArgs>,
}

/// Gives `None` for a plugin without a profiler.
pub(super) fn load(path: &Path) -> Result<Option<Api>> {
    let refuse = |problem: &str| {
        let message = format!("cannot load the PJRT plugin {}: {problem}", path.display());
        Error::new(ErrorKind::Unavailable, message)
    };
    // The loader takes a bare file name for a name to search for, and an empty one for the program.
    let file = std::path::absolute(path).map_err(|error| refuse(&error.to_string()))?;
    // SAFETY: the caller vouches for the library, whose initialisers run here.
    let library =
        unsafe { Library::new(file.as_os_str()) }.map_err(|e| refuse(&error_chain(&e)))?;
    // Plugins start threads and register themselves with others, so unloading one is not safe.
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: PJRT fixes the signature of this symbol.
    let get_api = unsafe { library.get::<abi::GetPjrtApi>("GetPjrtApi") }
        .map_err(|_| refuse("it does not export GetPjrtApi"))?;
    // SAFETY: it takes nothing, and returns null or a table that lives as long as the library.
    let api = unsafe { sized(get_api()) }.ok_or_else(|| refuse("GetPjrtApi returned no table"))?;
    Ok(find_profiler(api))
}

/// The struct at `pointer`, if it says that it has all the fields of `T`.
///
/// # Safety
/// `pointer` is null, or points to a PJRT struct of `T`'s kind that lives for ever.
unsafe fn sized<T>(pointer: *const T) -> Option<&'static T> {
    // SAFETY: every PJRT struct begins with its size.
    let size = *unsafe { pointer.cast::<usize>().as_ref() }?;
    // SAFETY: it is not null, and is large enough.
    (size >= size_of::<T>()).then(|| unsafe { &*pointer })
}

fn find_profiler(api: &abi::PjrtApi) -> Option<Api> {
    let mut link = api.extension_start;
    for _ in 0..MAX_EXTENSIONS {
        // SAFETY: the chain holds the plugin's static extensions, and ends with null.
        let extension = unsafe { sized(link) }?;
        if extension.kind == abi::PROFILER_EXTENSION {
            // SAFETY: the type fixes the layout, whatever size it gives: some give only the base's.
            let table = unsafe { sized((*link.cast::<abi::ProfilerExtension>()).api) }?;
            return Some(Api {
                error_destroy: table.error_destroy,
                error_message: table.error_message,
                create: table.create?,
                destroy: table.destroy?,
                start: table.start?,
                stop: table.stop?,
                collect_data: table.collect_data?,
            });
        }
        link = extension.next;
    }
    None
}

impl Api {
    /// Calls one of this table's functions, and takes over the error that it returns.
    ///
    /// # Safety
    /// The pointers in `args` are valid for `function`.
    unsafe fn call<Args>(&self, what: &str, function: Call<Args>, args: &mut Args) -> Result<()> {
        // SAFETY: left to the caller.
        let error = unsafe { function(args) };
        if error.is_null() {
            return Ok(());
        }
        let mut text = abi::ErrorMessageArgs {
            struct_size: size_of::<abi::ErrorMessageArgs>(),
            private: null_mut(),
            error,
            message: null(),
            message_size: 0,
        };
        if let Some(error_message) = self.error_message {
            // SAFETY: the error is this plugin's, and is still alive.
            unsafe { error_message(&mut text) };
        }
        // SAFETY: the message lives as long as the error, and is copied before that is destroyed.
        let reason = unsafe { bytes(text.message, text.message_size) };
        let reason = String::from_utf8_lossy(reason.unwrap_or(b"it gave no reason"));
        let message = format!("the PJRT plugin could not {what}: {reason}");
        if let Some(error_destroy) = self.error_destroy {
            let struct_size = size_of::<abi::ErrorDestroyArgs>();
            let mut args = abi::ErrorDestroyArgs {
                struct_size,
                private: null_mut(),
                error,
            };
            // SAFETY: the error is ours to destroy, and is not used again.
            unsafe { error_destroy(&mut args) };
        }
        Err(Error::new(ErrorKind::Device, message))
    }
}

/// # Safety
/// `start` is null, or `length` bytes at it outlive `'a`.
unsafe fn bytes<'a>(start: *const u8, length: usize) -> Option<&'a [u8]> {
    // SAFETY: left to the caller.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) })
}

/// One profiler object of the plugin, for one run.
pub(super) struct Session {
    api: Api,
    profiler: *mut c_void,
    running: bool,
}

// SAFETY: the object belongs to no thread; XLA itself stops profilers from other threads.
unsafe impl Send for Session {}
// SAFETY: every use of the object takes `&mut self`.
unsafe impl Sync for Session {}

impl Session {
    pub fn start(api: Api) -> Result<Self> {
        // XLA's own defaults.
        let options = ProfileOptions {
            host_tracer_level: 2,
            device_tracer_level: 1,
            version: 1,
        };
        let options = options.encode_to_vec();
        let mut args = abi::CreateArgs {
            struct_size: size_of::<abi::CreateArgs>(),
            options: options.as_ptr(),
            options_size: options.len(),
            profiler: null_mut(),
        };
        // SAFETY: `options` outlives the call.
        unsafe { api.call("create a profiler", api.create, &mut args) }?;
        let mut session = Self {
            api,
            profiler: args.profiler,
            running: false,
        };
        session.call("start profiling", api.start)?;
        session.running = true;
        Ok(session)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.running = false;
        self.call("stop profiling", self.api.stop)
    }

    /// The header asks for two calls, the second with the caller's buffer. Plugins answer the first
    /// with a buffer of their own, and ignore the second.
    pub fn collect(&mut self) -> Result<Vec<u8>> {
        let mut args = abi::CollectDataArgs {
            struct_size: size_of::<abi::CollectDataArgs>(),
            profiler: self.profiler,
            buffer: null_mut(),
            buffer_size_in_bytes: 0,
        };
        // SAFETY: the profiler is alive, and a null buffer asks the plugin for its own.
        unsafe {
            self.api
                .call("collect the profile", self.api.collect_data, &mut args)
        }?;
        let size = args.buffer_size_in_bytes;
        // SAFETY: the profiler owns the buffer, and outlives the copy.
        match unsafe { bytes(args.buffer, size) } {
            // Exactly one NUL is the plugin's. Any before it belongs to the last field.
            Some(data) => Ok(data.strip_suffix(b"\0").unwrap_or(data).to_vec()),
            None if size == 0 => Ok(Vec::new()),
            None => {
                let message = format!("the PJRT plugin announced {size} bytes but gave no buffer");
                Err(Error::new(ErrorKind::Device, message))
            }
        }
    }

    fn call(&mut self, what: &str, function: Call<abi::ProfilerArgs>) -> Result<()> {
        let struct_size = size_of::<abi::ProfilerArgs>();
        let mut args = abi::ProfilerArgs {
            struct_size,
            profiler: self.profiler,
        };
        // SAFETY: the profiler is this plugin's, and lives until `drop`.
        unsafe { self.api.call(what, function, &mut args) }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.running {
            let _ = self.stop();
        }
        let _ = self.call("destroy its profiler", self.api.destroy);
    }
}
