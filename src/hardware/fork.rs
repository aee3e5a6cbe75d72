//! Keeps a fork from landing inside a sampler's call to NVML or Level Zero.
//!
//! Such a library's locks would stay held in the child for ever, and the child's own calls to it
//! would hang. So a fork waits for the calls under way, and new calls wait for the fork.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

const NAP: Duration = Duration::from_micros(100);

/// Calls and forks under way. Each side raises its own count and then reads the other's.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
/// This process was forked inside a call, which outlasted the fork's patience.
static TORN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// A library may fork by itself, as NVML does to load its kernel module.
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
}

/// Holds forks off for as long as it lives. A thread has one at a time.
#[must_use]
pub(super) struct DriverCall(PhantomData<*const ()>);

impl DriverCall {
    pub fn begin() -> Self {
        #[cfg(unix)]
        handlers::install();
        CALLS.fetch_add(1, SeqCst);
        while FORKS.load(SeqCst) != 0 {
            CALLS.fetch_sub(1, SeqCst);
            std::thread::sleep(NAP);
            CALLS.fetch_add(1, SeqCst);
        }
        IS_CALLING.set(true);
        Self(PhantomData)
    }
}

impl Drop for DriverCall {
    fn drop(&mut self) {
        IS_CALLING.set(false);
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// Fails in a process where calling a driver's library might hang.
pub(super) fn check() -> Result<()> {
    if !TORN.load(SeqCst) {
        return Ok(());
    }
    let message = "this process was forked while a sampler was waiting for a GPU's driver";
    Err(Error::new(ErrorKind::Unavailable, message))
}

#[cfg(unix)]
mod handlers {
    use std::time::Instant;

    use super::*;

    /// A driver that is stuck must not stop the program from forking.
    const PATIENCE: Duration = Duration::from_millis(250);

    pub fn install() {
        static INSTALL: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handlers are `extern "C"` functions of no arguments that do not unwind.
        INSTALL.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }

    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        let (own, began) = (usize::from(IS_CALLING.get()), Instant::now());
        while CALLS.load(SeqCst) > own && began.elapsed() < PATIENCE {
            std::thread::sleep(NAP);
        }
        GAVE_UP.set(began.elapsed() >= PATIENCE);
    }

    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }

    extern "C" fn in_child() {
        TORN.fetch_or(GAVE_UP.get(), SeqCst);
        CALLS.store(IS_CALLING.get().into(), SeqCst);
        FORKS.store(0, SeqCst);
    }

    thread_local! {
        static GAVE_UP: Cell<bool> = const { Cell::new(false) };
    }
}
