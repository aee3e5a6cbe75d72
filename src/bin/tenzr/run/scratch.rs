//! Folders that last for one run, and the removal of those that a killed run has left.
//!
//! A run holds a lock on a file in each of its folders, and the kernel releases that lock however
//! the run ends. The parent may belong to another user, who can rename or replace what is in it. So
//! a folder is opened once, its owner is checked, and from then on only the descriptor is used.

use std::env;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Result;

pub const PREFIX: &str = "tenzr-run-";
const LOCK: &str = "command.lock";
const SHARED_PARENTS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// A folder that only this user can enter. It is removed when this is dropped.
pub struct Scratch {
    path: PathBuf,
    folder: File,
    _lock: File,
}

impl Scratch {
    /// Makes one in the first of [`temporary_parents`] that can hold it.
    pub fn create_temporary() -> Result<Self> {
        let mut failures = Vec::new();
        for parent in temporary_parents() {
            match Self::create_in(&parent) {
                Ok(scratch) => return Ok(scratch),
                Err(error) => failures.push(format!("{}: {error}", parent.display())),
            }
        }
        let failures = failures.join(", or in ");
        Err(format!("cannot make a folder in {failures}; set TMPDIR to another folder").into())
    }

    pub fn create_in(parent: &Path) -> io::Result<Self> {
        let path = make_unique_folder(&parent.join(PREFIX))?;
        let lock_new_folder = || {
            let folder = open_own_folder(&path)?;
            let inside = path_through(&folder);
            if fs::read_dir(&inside)?.next().is_some() {
                return Err(io::Error::other("the new folder was replaced"));
            }
            // The file gets its name only once it is locked, or a sweep could lock it first.
            let unnamed = inside.join("new");
            let lock = File::create_new(&unnamed)?;
            let named = try_lock(&lock).and_then(|()| fs::rename(&unnamed, inside.join(LOCK)));
            if named.is_err() {
                let _ = fs::remove_file(&unnamed);
            }
            named.map(|()| (folder, lock))
        };
        match lock_new_folder() {
            Ok((folder, _lock)) => Ok(Self {
                path,
                folder,
                _lock,
            }),
            Err(error) => {
                let _ = fs::remove_dir(&path);
                Err(error)
            }
        }
    }

    /// Takes over a folder of this user's whose run has ended.
    fn adopt(path: PathBuf) -> io::Result<Self> {
        let folder = open_own_folder(&path)?;
        let lock = File::options()
            .write(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path_through(&folder).join(LOCK))?;
        try_lock(&lock)?;
        Ok(Self {
            path,
            folder,
            _lock: lock,
        })
    }

    /// The name that it was made under. Whoever can write to its parent can take that name over.
    pub fn name(&self) -> &Path {
        &self.path
    }

    /// A path that leads to this folder whatever becomes of its name, but only in this process.
    pub fn inside(&self) -> PathBuf {
        path_through(&self.folder)
    }

    pub fn descriptor(&self) -> RawFd {
        self.folder.as_raw_fd()
    }

    pub fn is_mounted_noexec(&self) -> bool {
        // SAFETY: zeros are a valid `statvfs`, and the descriptor is open.
        unsafe {
            let mut mount: libc::statvfs = std::mem::zeroed();
            libc::fstatvfs(self.descriptor(), &mut mount);
            mount.f_flag & libc::ST_NOEXEC != 0
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let inside = self.inside();
        // The lock goes last, so that a later run can finish a removal that is cut short.
        for entry in fs::read_dir(&inside).into_iter().flatten().flatten() {
            if entry.file_name() != LOCK && fs::remove_file(entry.path()).is_err() {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let _ = fs::remove_file(inside.join(LOCK));
        let _ = fs::remove_dir(&self.path);
    }
}

/// `TMPDIR` if that is set, and otherwise the folders that all users share.
pub fn temporary_parents() -> Vec<PathBuf> {
    match env::var_os("TMPDIR").filter(|value| !value.is_empty()) {
        Some(chosen) => vec![chosen.into()],
        None => SHARED_PARENTS.map(PathBuf::from).into(),
    }
}

/// Removes the folders that this user's killed runs have left in `parent`. This process must not
/// have made any there yet.
pub fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes()) {
            drop(Scratch::adopt(entry.path()));
        }
    }
}

/// Makes a folder that only this user can enter, whose path is `prefix` and a random ending. Others must not be
/// able to guess that, and tempfile's comes from a generator that is seeded with the time.
pub fn make_unique_folder(prefix: &Path) -> io::Result<PathBuf> {
    let template = [prefix.as_os_str().as_bytes(), b"XXXXXX"].concat();
    let mut path = CString::new(template)?.into_bytes_with_nul();
    // SAFETY: the path is a C string that `mkdtemp` may write to.
    if unsafe { libc::mkdtemp(path.as_mut_ptr().cast()) }.is_null() {
        return Err(io::Error::last_os_error());
    }
    path.pop();
    Ok(OsString::from_vec(path).into())
}

pub fn own_user() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// Fails for a link, and for a folder that another user owns or can enter.
fn open_own_folder(path: &Path) -> io::Result<File> {
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)?;
    let metadata = folder.metadata()?;
    if metadata.uid() != own_user() || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other("a folder there is open to other users"));
    }
    Ok(folder)
}

/// Unlike `File::try_lock`, this lock is not inherited by a fork, so it ends with the command. It
/// only keeps out other processes, so a run sweeps before it makes its own folders.
fn try_lock(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open.
    if unsafe { libc::lockf(file.as_raw_fd(), libc::F_TLOCK, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

fn path_through(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}
