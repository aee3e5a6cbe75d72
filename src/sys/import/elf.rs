//! Redirects a function's entries in an ELF file's global offset table.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;

use super::Import;
use super::loaded::LoadedFile;

/// # Safety
///
/// As for [`Import::redirect`].
pub(super) unsafe fn redirect(import: &Import, replacement: *mut c_void) {
    LoadedFile::for_each(|file, _| {
        if !file.contains((redirect as *const ()).addr()) {
            return;
        }
        let entries = file.entries(import.name).unwrap_or_default();
        // An address inside the file is a stub, which would lead back through an entry or overwrite it.
        let mut targets = entries.iter().map(|entry| entry.load(SeqCst));
        let Some(original) = targets.find(|target| !file.contains(target.addr())) else {
            return;
        };
        import.original.store(original, SeqCst);
        for entry in entries {
            file.overwrite(entry, replacement);
        }
    });
}
