//! Keeps the threads that look for a parent, which hold no GIL, clear of a fork and of the interpreter's end.
//!
//! A fork would leave the locks that they hold locked in the child, and the end frees their threads' states.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

static READERS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// `None` once the gate is closed. It waits only for the system call of a fork, which needs no other thread.
pub fn pass<T>(read: impl FnOnce() -> Option<T>) -> Option<T> {
    READERS.fetch_add(1, SeqCst);
    while FORKS.load(SeqCst) != 0 {
        READERS.fetch_sub(1, SeqCst);
        std::thread::yield_now();
        READERS.fetch_add(1, SeqCst);
    }
    let result = if IS_CLOSED.load(SeqCst) { None } else { read() };
    READERS.fetch_sub(1, SeqCst);
    result
}

pub fn close() {
    IS_CLOSED.store(true, SeqCst);
    wait_for_readers();
}

fn wait_for_readers() {
    while READERS.load(SeqCst) != 0 {
        std::thread::yield_now();
    }
}

pub fn watch_forks() {
    #[cfg(unix)]
    {
        extern "C" fn before() {
            FORKS.fetch_add(1, SeqCst);
            wait_for_readers();
        }
        extern "C" fn in_parent() {
            FORKS.fetch_sub(1, SeqCst);
        }
        extern "C" fn in_child() {
            FORKS.store(0, SeqCst);
            READERS.store(0, SeqCst);
        }
        // SAFETY: the handlers only use atomics, and the module is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}
