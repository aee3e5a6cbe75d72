//! The folder that holds the layer for one run, and the variables that lead the loader to it.
//!
//! A process can keep those variables long after the run, and loads whatever library they lead to.
//! So they never name a folder in `/tmp`, which another user could make again once it has gone.
//!
//! - Where there is one, the folder goes in a parent whose whole path only this user and root can
//!   change, such as `/run/user/1000` or `~/.cache`.
//! - Otherwise it is a temporary folder, and the variables name the command's descriptor of it:
//!   `/proc/PID/fd/N/RANDOM`. That path ends with the command. If another user's process gets the
//!   same id, Linux does not let this user follow its descriptors. Root may, so the path ends in a
//!   name that other users cannot learn. A sandbox with its own process or user ids cannot follow
//!   the path either, which is why this way comes second.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use tenzr::__internal::run::{FOLDER_VARIABLE, LIBRARY, with_socket_path};

use super::scratch::{self, Scratch, own_user};
use crate::Result;

/// Empty for a target that `build.rs` could not build it for.
const LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtenzr_vulkan.so"));
/// The socket for `tenzr top` and `tenzr capture`, and the file that tells them the program's name.
pub const CONTROL_SOCKET: &str = "control";
pub const PROGRAM_FILE: &str = "program";
/// Names a library that NVIDIA's driver loads during `cuInit`.
const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const MANIFESTS: &str = "vulkan/implicit_layer.d";
const DEFAULT_DATA_DIRS: &str = "/usr/local/share:/usr/share";
/// Only root can write to these. A container whose files are read-only still has a writable `/dev`.
const PARENTS_FOR_ROOT: [&str; 3] = ["/run", "/var/cache", "/dev"];

/// It is removed when this is dropped.
pub struct Folder {
    /// The path that the program is given.
    offered: PathBuf,
    scratch: Scratch,
    _library_in_memory: Option<File>,
}

impl Folder {
    /// Also returns the socket in it, and removes the folders that killed runs have left.
    pub fn create() -> Result<(Self, UnixListener)> {
        if LAYER.is_empty() {
            return Err(
                "this build has no Vulkan layer, which needs 64-bit Linux and glibc".into(),
            );
        }
        let private = private_parents();
        for parent in private.iter().chain(&scratch::temporary_parents()) {
            scratch::sweep(parent);
        }
        for parent in &private {
            if let Ok(created) = Self::create_in_private(parent) {
                return Ok(created);
            }
        }
        let scratch = Scratch::create_temporary()?;
        let name = scratch.name().display().to_string();
        Ok(Self::create_behind_descriptor(scratch).map_err(|error| {
            format!("cannot put the Vulkan layer in {name}: {error}; set TMPDIR to another folder")
        })?)
    }

    fn create_in_private(parent: &Path) -> io::Result<(Self, UnixListener)> {
        let scratch = Scratch::create_in(parent)?;
        if scratch.is_mounted_noexec() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let offered = scratch.name().to_owned();
        fs::write(offered.join(LIBRARY), LAYER)?;
        let folder = Self {
            offered,
            scratch,
            _library_in_memory: None,
        };
        folder.add_manifest_and_socket()
    }

    fn create_behind_descriptor(scratch: Scratch) -> io::Result<(Self, UnixListener)> {
        // This is the process's id as `/proc` counts, which can differ from `getpid`.
        let descriptors = fs::canonicalize("/proc/self")?.join("fd");
        let prefix = descriptors.join(format!("{}/layer-", scratch.descriptor()));
        let offered = scratch::make_unique_folder(&prefix)?;
        let mut library_in_memory = None;
        if scratch.is_mounted_noexec() {
            let library = write_library_to_memory()?;
            let target = descriptors.join(library.as_raw_fd().to_string());
            symlink(target, offered.join(LIBRARY))?;
            library_in_memory = Some(library);
        } else {
            fs::write(offered.join(LIBRARY), LAYER)?;
        }
        let folder = Self {
            offered,
            scratch,
            _library_in_memory: library_in_memory,
        };
        folder.add_manifest_and_socket()
    }

    fn add_manifest_and_socket(self) -> io::Result<(Self, UnixListener)> {
        let manifest = serde_json::json!({
            "file_format_version": "1.1.2",
            "layer": {
                "name": "VK_LAYER_TENZR_run",
                "type": "GLOBAL",
                "library_path": self.offered.join(LIBRARY),
                "api_version": "1.4.0",
                "implementation_version": "1",
                "description": "Times the work of a program under tenzr run",
                "disable_environment": { "TENZR_RUN_DISABLE": "1" },
            },
        });
        let manifests = self.offered.join(MANIFESTS);
        fs::create_dir_all(&manifests)?;
        fs::write(manifests.join("tenzr.json"), manifest.to_string())?;
        let listener = with_socket_path(&self.offered, UnixListener::bind)?;
        Ok((self, listener))
    }

    pub fn open_control_socket(&self, program: &str) -> io::Result<UnixListener> {
        let inside = self.scratch.inside();
        fs::write(inside.join(PROGRAM_FILE), program)?;
        UnixListener::bind(inside.join(CONTROL_SOCKET))
    }

    pub fn path(&self) -> &Path {
        &self.offered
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
        command.env("XDG_DATA_DIRS", in_front(self.offered.clone(), data));
        // With this set, newer loaders look nowhere else.
        if let Some(only) = set("VK_IMPLICIT_LAYER_PATH") {
            command.env(
                "VK_IMPLICIT_LAYER_PATH",
                in_front(self.offered.join(MANIFESTS), only),
            );
        }
        command.env(FOLDER_VARIABLE, &self.offered);
        if env::var_os(INJECTION_VARIABLE).is_some_and(|path| is_own_library(&path)) {
            command.env(INJECTION_VARIABLE, self.offered.join(LIBRARY));
        }
    }

    /// The driver loads only one such library, and another tool's stays.
    pub fn offer_to_cuda(&self, command: &mut Command) -> std::result::Result<(), String> {
        let theirs = env::var_os(INJECTION_VARIABLE)
            .filter(|path| !path.is_empty() && path != "none" && !is_own_library(path));
        if let Some(path) = theirs {
            return Err(format!(
                "CUDA work is not traced: {INJECTION_VARIABLE} gives CUPTI to {}",
                path.display()
            ));
        }
        command.env(INJECTION_VARIABLE, self.offered.join(LIBRARY));
        Ok(())
    }
}

/// Whether it is that of an outer `tenzr run`.
fn is_own_library(path: &OsStr) -> bool {
    Path::new(path).ends_with(LIBRARY)
}

/// The places for the folder that no other user can change, best first, with their links resolved.
fn private_parents() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let chosen = [
        variable("TMPDIR"),
        variable("XDG_RUNTIME_DIR"),
        variable("XDG_CACHE_HOME"),
        variable("HOME").map(|home| home.join(".cache")),
    ];
    let mut parents = Vec::from_iter(chosen.into_iter().flatten());
    if own_user() == 0 {
        parents.extend(PARENTS_FOR_ROOT.map(PathBuf::from));
    }
    // The path goes in a JSON manifest, and in lists that are separated by colons.
    let can_be_offered = |path: &Path| path.to_str().is_some_and(|text| !text.contains(':'));
    parents
        .into_iter()
        .filter(|parent| parent.is_absolute())
        .filter_map(|parent| parent.canonicalize().ok())
        .filter(|parent| can_be_offered(parent) && parent.ancestors().all(is_closed_to_others))
        .collect()
}

/// A sticky bit is not enough: it protects a name only until that name is removed.
fn is_closed_to_others(folder: &Path) -> bool {
    fs::symlink_metadata(folder).is_ok_and(|metadata| {
        [0, own_user()].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
    })
}

fn write_library_to_memory() -> io::Result<File> {
    // SAFETY: the name is a C string. The C library's own function is newer than Rust requires.
    let descriptor = unsafe {
        let name = c"tenzr_vulkan".as_ptr();
        libc::syscall(libc::SYS_memfd_create, name, libc::MFD_CLOEXEC)
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor as _) };
    file.write_all(LAYER)?;
    Ok(file)
}
