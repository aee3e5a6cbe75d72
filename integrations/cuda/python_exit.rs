//! Sends the last records at Python's `os._exit`, with which `multiprocessing` ends each forked worker.
//!
//! `_exit` runs no exit handler. Only the interpreter's own calls are redirected, since other code may call
//! it from a signal handler, where nothing can be sent.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use super::sender;
use crate::loaded::LoadedFile;
use crate::sys::{self, Library};

/// A watchdog calls `os._exit` because something is stuck, which may be the driver.
const PATIENCE: Duration = Duration::from_secs(1);

/// A child of `vfork` shares this memory, and calls `_exit` if it cannot start its program.
static PROCESS: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
}

pub fn install() {
    let Some(in_python) = Library::ALL_LOADED.address(c"Py_IsInitialized") else {
        return;
    };
    PROCESS.store(std::process::id(), Relaxed);
    LoadedFile::for_each(|file, _| {
        if file.contains(in_python.addr()) {
            for entry in file.entries(c"_exit").unwrap_or_default() {
                file.overwrite(entry, finish_and_exit as *mut c_void);
            }
        }
    });
}

extern "C" fn finish_and_exit(status: c_int) -> ! {
    if PROCESS.load(Relaxed) == std::process::id() {
        let (done, finished) = mpsc::channel();
        sys::spawn("tenzr-exit", move || {
            sender::finish();
            let _ = done.send(());
        });
        let _ = finished.recv_timeout(PATIENCE);
    }
    _exit(status)
}
