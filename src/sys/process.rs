//! Whether the process has forked, and whether it is exiting.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static FORKS: AtomicU64 = AtomicU64::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

/// How many forks the process was away from its first ancestor when something was made. A forked child
/// inherits that thing without its threads, and with its locks perhaps held for ever, so it must check
/// this before it takes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkCount {
    forks: u64,
}

impl ForkCount {
    pub fn now() -> Self {
        #[cfg(unix)]
        count_forks();
        Self {
            forks: FORKS.load(Relaxed),
        }
    }

    /// True in a child that was forked after [`now`](Self::now) was called. A Windows process
    /// that has lost its threads at exit is in the same state, and counts too.
    #[inline]
    pub fn is_inherited(self) -> bool {
        if cfg!(windows) && is_exiting() && are_other_threads_killed() {
            return true;
        }
        self.forks != FORKS.load(Relaxed)
    }
}

#[cfg(unix)]
fn count_forks() {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        super::thread::forget_parents();
    }
    // SAFETY: the handler is an `extern "C"` function of no arguments that does not unwind.
    INSTALL.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn is_forked() -> bool {
    FORKS.load(Relaxed) != 0
}

/// True in the destructors that Windows runs at the very end. The threads that it has killed by then may
/// have been holding any lock.
#[inline]
pub(super) fn are_other_threads_killed() -> bool {
    cfg_select! {
        windows => {
            #[link(name = "ntdll")]
            unsafe extern "system" {
                safe fn RtlDllShutdownInProgress() -> u8;
            }
            RtlDllShutdownInProgress() != 0
        }
        _ => { false }
    }
}

/// The process's id. A page in a browser has none, and gets zero.
pub(crate) fn id() -> u32 {
    if cfg!(browser) { 0 } else { std::process::id() }
}

/// True once the exit hook has begun its report. That has the last word, so other diagnostics stop.
pub(crate) fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// Returns true to the first caller.
pub(crate) fn set_exiting() -> bool {
    !EXITING.swap(true, Relaxed)
}
