//! Tells the query sets that tenzr makes from those of the program.
//!
//! `traced_instance` and the layer of `tenzr run` see every query set being made, and every timestamp.
//! They leave out the work between two timestamps of tenzr's own, because another front end is timing
//! it. The program's timestamps say nothing about its work.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

thread_local! {
    static IS_MAKING: Cell<bool> = const { Cell::new(false) };
}

static LENT_PROFILERS: AtomicU32 = AtomicU32::new(0);

/// Whether a query set that this thread makes now is tenzr's own.
pub(crate) fn is_making() -> bool {
    IS_MAKING.get() || LENT_PROFILERS.load(Relaxed) != 0
}

/// Runs a call that may make query sets for tenzr.
#[cfg(wgpu)]
#[inline]
pub(crate) fn make<T>(call: impl FnOnce() -> T) -> T {
    let was_making = IS_MAKING.replace(true);
    scopeguard::defer!(IS_MAKING.set(was_making));
    call()
}

/// While it exists, a query set that any thread makes counts as tenzr's. It is for a frame in which
/// the program has the bare wgpu-profiler, whose calls tenzr does not see.
#[cfg(feature = "wgpu-30")]
#[derive(Debug)]
pub(crate) struct LentProfiler(());

#[cfg(feature = "wgpu-30")]
impl LentProfiler {
    pub fn new() -> Self {
        LENT_PROFILERS.fetch_add(1, Relaxed);
        Self(())
    }
}

#[cfg(feature = "wgpu-30")]
impl Drop for LentProfiler {
    fn drop(&mut self) {
        LENT_PROFILERS.fetch_sub(1, Relaxed);
    }
}
