//! Loads the layer into a program under `tenzr run`, so that the program can call it.
//!
//! The layer cannot look a symbol up in a Rust executable, so the calls have to go this way. The
//! Vulkan loader later gets the same copy of the library.

use std::ffi::CStr;
use std::sync::OnceLock;

/// The layer's file in the run's folder.
#[cfg(target_os = "linux")]
#[cfg(any(
    feature = "cli",
    all(target_env = "gnu", not(target_feature = "crt-static"))
))]
pub const LIBRARY: &str = "libtenzr_vulkan.so";

/// The handle that `dlopen` gave. The library is never unloaded.
type Library = usize;

/// Holds no library outside `tenzr run`, and after its end.
fn library() -> &'static Result<Option<Library>, String> {
    static LIBRARY: OnceLock<Result<Option<Library>, String>> = OnceLock::new();
    LIBRARY.get_or_init(system::load)
}

/// Why the library that the environment names was not loaded, if it is there and was refused.
pub(super) fn refusal() -> Option<&'static String> {
    library().as_ref().err()
}

/// The layer's function of this name. A layer from an earlier release may lack it.
///
/// # Safety
///
/// `Function` is the pointer type that the layer has under this name.
pub(super) unsafe fn function<Function: Copy>(name: &CStr) -> Option<Function> {
    let Ok(Some(library)) = *library() else {
        return None;
    };
    let address = system::find(library, name)?;
    // SAFETY: as the caller has promised.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static")
))]
mod system {
    use std::ffi::{CStr, CString};
    use std::fs::{self, File, Metadata};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
    use std::path::PathBuf;

    use super::super::abi::FOLDER_VARIABLE;
    use super::{LIBRARY, Library};

    pub fn load() -> Result<Option<Library>, String> {
        // SAFETY: it only reads the process's auxiliary vector.
        let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
        let name = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
        let Some(name) = name.filter(|name| name.is_absolute() && !is_privileged) else {
            return Ok(None);
        };
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_DIRECTORY);
        let Ok(folder) = options.open(&name) else {
            return Ok(None);
        };
        // Through the descriptor, the folder that is checked is the one that is loaded from.
        let path = format!("/proc/self/fd/{}/{LIBRARY}", folder.as_raw_fd());
        let (Ok(of_folder), Ok(of_file)) = (folder.metadata(), fs::metadata(&path)) else {
            return Ok(None);
        };
        if !is_only_ours(&of_folder, &of_file) {
            return Err(format!(
                "{FOLDER_VARIABLE} names {name:?}, whose library another user owns or can change; \
                 it is not loaded, so `tenzr run` cannot see this process's spans"
            ));
        }
        let path = CString::new(path).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string, and only this user can have put the library there.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if library.is_null() {
            return Ok(None);
        }
        // Debuggers and the Vulkan loader follow the path that a library was loaded by.
        std::mem::forget(folder);
        Ok(Some(library.expose_provenance()))
    }

    fn is_only_ours(folder: &Metadata, file: &Metadata) -> bool {
        // SAFETY: the call takes nothing and cannot fail.
        let user = unsafe { libc::geteuid() };
        let others_can_write = |metadata: &Metadata| metadata.mode() & 0o022 != 0;
        let others_can_enter = folder.mode() & 0o011 != 0;
        let others_can_change =
            others_can_write(folder) || (others_can_enter && others_can_write(file));
        folder.uid() == user && file.uid() == user && file.is_file() && !others_can_change
    }

    pub fn find(library: Library, name: &CStr) -> Option<*const ()> {
        let library = std::ptr::with_exposed_provenance_mut(library);
        // SAFETY: the library is loaded, and the name is a C string.
        let address = unsafe { libc::dlsym(library, name.as_ptr()) };
        (!address.is_null()).then_some(address.cast_const().cast())
    }
}

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static")
)))]
mod system {
    use super::{CStr, Library};

    pub fn load() -> Result<Option<Library>, String> {
        Ok(None)
    }

    pub fn find(_library: Library, _name: &CStr) -> Option<*const ()> {
        None
    }
}
