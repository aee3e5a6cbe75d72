//! Sending the program's calls of a system function through tenzr.
//!
//! An executable or a shared library calls such a function through an entry of a table, which the
//! loader fills in. A redirect replaces that entry, and only in the file that tenzr is linked into. That
//! file normally has all of the program's Rust code, and the entry can never outlive the replacement.
//! No code is rewritten, and other libraries keep their own entries.
//!
//! It works on Windows, and on 64-bit x86 and Arm with a dynamically linked glibc. Elsewhere, or where
//! the table may not be written, nothing changes, so each user of this module also has to do without it.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

use super::sync::lock;

cfg_select! {
    all(
        target_os = "linux",
        target_env = "gnu",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
    ) => {
        mod elf;
        mod loaded;
        use elf::redirect;
    }
    windows => {
        mod pe;
        use pe::redirect;
    }
    _ => {
        unsafe fn redirect(_: &Import, _: *mut c_void) {}
    }
}

/// A function that the program takes from a system library.
pub(super) struct Import {
    #[allow(dead_code, reason = "some systems have no redirects")]
    name: &'static CStr,
    was_tried: AtomicBool,
    /// What the entry held, which may be another tool's redirect. It is set before the entry changes.
    original: AtomicPtr<c_void>,
}

impl Import {
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            was_tried: AtomicBool::new(false),
            original: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Only the first call does anything.
    ///
    /// # Safety
    ///
    /// `replacement` must have the function's signature, and be safe to call wherever that is.
    pub unsafe fn redirect(&self, replacement: *mut c_void) {
        // Entries share pages, and each redirect makes its page read-only again.
        static TABLE: Mutex<()> = Mutex::new(());
        if !self.was_tried.swap(true, SeqCst) {
            let _table = lock(&TABLE);
            // SAFETY: the caller has promised the same.
            unsafe { redirect(self, replacement) };
        }
    }

    /// The function from before the redirect. With no redirect, that is `linked`, the function by its name.
    ///
    /// # Safety
    ///
    /// `F` must be the type of a pointer to the function.
    pub unsafe fn original<F: Copy>(&self, linked: F) -> F {
        let original = self.original.load(SeqCst);
        if original.is_null() {
            return linked;
        }
        // SAFETY: it is the function's address, and `F` is a pointer to that.
        unsafe { std::mem::transmute_copy(&original) }
    }
}
