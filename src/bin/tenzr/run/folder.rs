//! The private folder that holds the layer for one run, and the variables that lead the loader to it.

use std::env;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tenzr::__vulkan::{FOLDER_VARIABLE, LIBRARY};

use crate::Result;

/// Empty for a target that `build.rs` could not build it for.
const LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtenzr_vulkan.so"));
const MANIFESTS: &str = "vulkan/implicit_layer.d";
const DEFAULT_DATA_DIRS: &str = "/usr/local/share:/usr/share";

/// It is removed when this is dropped.
pub struct Folder(PathBuf);

impl Folder {
    pub fn create() -> Result<Self> {
        if LAYER.is_empty() {
            return Err(
                "this build has no Vulkan layer, which needs 64-bit Linux and glibc".into(),
            );
        }
        let parent = std::path::absolute(env::temp_dir())?;
        Ok(Self::create_in(&parent).map_err(|error| {
            let parent = parent.display();
            format!(
                "cannot put the Vulkan layer in {parent}: {error}; set TMPDIR to another folder"
            )
        })?)
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        if parent.to_str().is_none_or(|path| path.contains(':')) {
            return Err(io::Error::other("its path has a colon, or is not UTF-8"));
        }
        let template = CString::new(parent.join("tenzr-run-XXXXXX").as_os_str().as_bytes())?;
        let mut path = template.into_bytes_with_nul();
        // SAFETY: the path is a C string that `mkdtemp` may write to, and zeros are a valid
        // `statvfs`.
        let mount_flags = unsafe {
            if libc::mkdtemp(path.as_mut_ptr().cast()).is_null() {
                return Err(io::Error::last_os_error());
            }
            let mut mount: libc::statvfs = std::mem::zeroed();
            libc::statvfs(path.as_ptr().cast(), &mut mount);
            mount.f_flag
        };
        path.pop();
        let folder = Self(OsString::from_vec(path).into());
        if mount_flags & libc::ST_NOEXEC != 0 {
            return Err(io::Error::other("it is mounted noexec"));
        }
        let (library, manifests) = (folder.0.join(LIBRARY), folder.0.join(MANIFESTS));
        let manifest = serde_json::json!({
            "file_format_version": "1.1.2",
            "layer": {
                "name": "VK_LAYER_TENZR_run",
                "type": "GLOBAL",
                "library_path": library,
                "api_version": "1.4.0",
                "implementation_version": "1",
                "description": "Times the work of a program under tenzr run",
                "disable_environment": { "TENZR_RUN_DISABLE": "1" },
            },
        });
        fs::write(library, LAYER)?;
        fs::create_dir_all(&manifests)?;
        fs::write(manifests.join("tenzr.json"), manifest.to_string())?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The layer is an implicit one. An explicit one would depend on variables that programs and
    /// SDKs set for themselves, and would be an error to a child that outlives this folder.
    pub fn offer_to(&self, command: &mut Command) {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty());
        // Under another `tenzr run`, this layer takes the place of that one's.
        let outer = set(FOLDER_VARIABLE);
        let in_front = |own: PathBuf, others: OsString| {
            let is_outer =
                |path: &PathBuf| outer.as_ref().is_some_and(|outer| path.starts_with(outer));
            let others = env::split_paths(&others).filter(|path| !is_outer(path));
            env::join_paths([own].into_iter().chain(others)).unwrap_or_default()
        };
        let data = set("XDG_DATA_DIRS").unwrap_or(DEFAULT_DATA_DIRS.into());
        command.env("XDG_DATA_DIRS", in_front(self.0.clone(), data));
        // With this set, newer loaders look nowhere else.
        if let Some(only) = set("VK_IMPLICIT_LAYER_PATH") {
            command.env(
                "VK_IMPLICIT_LAYER_PATH",
                in_front(self.0.join(MANIFESTS), only),
            );
        }
        command.env(FOLDER_VARIABLE, &self.0);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
