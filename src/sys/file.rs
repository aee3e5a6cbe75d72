//! Writes a file so that a failure leaves an earlier one as it was.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const MAX_LINKS: usize = 40;

/// Has `write` fill a new file beside `path`, and only then gives it that name.
pub(crate) fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    replace_and_keep_open(path, |file, _| write(file)).map(drop)
}

/// `write` is also told whether the file is a new one, and not a stream that can only be added to.
pub(crate) fn replace_and_keep_open(
    path: &Path,
    write: impl FnOnce(&mut File, bool) -> io::Result<()>,
) -> Result<File> {
    replace(path, write).map_err(|error| write_error(path, &error))
}

pub(crate) fn write_error(path: &Path, error: &io::Error) -> Error {
    Error::io(format_args!("cannot write {}", path.display()), error)
}

/// Where the links from `path` lead, whether or not a file is there yet. `None` if they lead to an
/// open descriptor, as `/dev/stdout` does.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let folder = path.parent().and_then(|parent| parent.canonicalize().ok());
        if folder.is_some_and(|folder| {
            folder == Path::new("/dev/fd")
                || (folder.starts_with("/proc") && folder.ends_with("fd"))
        }) {
            return Ok(None);
        }
        match fs::read_link(&path) {
            Ok(next) => path.set_file_name(next),
            Err(_) => return Ok(Some(path)),
        }
    }
    Err(io::Error::other("its links form a loop"))
}

fn replace(path: &Path, write: impl FnOnce(&mut File, bool) -> io::Result<()>) -> io::Result<File> {
    let earlier = fs::metadata(path).ok();
    // A link stays a link: the file behind it is what gets replaced.
    let target =
        follow_links(path)?.filter(|_| earlier.as_ref().is_none_or(|metadata| metadata.is_file()));
    // A pipe or a device must not be renamed over, nor the log that standard output is sent to.
    let Some(target) = target else {
        let mut stream = OpenOptions::new().append(true).open(path)?;
        return write(&mut stream, false).map(|()| stream);
    };
    if earlier.is_some() {
        // This respects a read-only file, which a rename would not.
        OpenOptions::new().write(true).open(path)?;
    }
    let temporary = target.with_file_name(format!(
        ".tenzr-{}-{:x}.tmp",
        std::process::id(),
        fastrand::u64(..)
    ));
    let mut file = File::create_new(&temporary)?;
    let written = earlier
        .map_or(Ok(()), |earlier| {
            file.set_permissions(earlier.permissions())
        })
        .and_then(|()| write(&mut file, true))
        // Some file systems report a full disk only now.
        .and_then(|()| file.sync_data())
        .and_then(|()| fs::rename(&temporary, &target));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written.map(|()| file)
}
