//! Counts the process's memory, and can stop tenzr's worker in the middle of whatever it is doing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst};
use std::time::Duration;

static HELD: AtomicIsize = AtomicIsize::new(0);
/// The allocations that the worker may still make. While it is negative there is no limit.
static ALLOWED: AtomicIsize = AtomicIsize::new(-1);
static IS_FROZEN: AtomicBool = AtomicBool::new(false);

struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if ALLOWED.load(SeqCst) >= 0 && is_worker() && ALLOWED.fetch_sub(1, SeqCst) == 0 {
            IS_FROZEN.store(true, SeqCst);
            while IS_FROZEN.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        HELD.fetch_add(layout.size() as isize, SeqCst);
        // SAFETY: the caller's guarantees are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        HELD.fetch_add(size as isize - layout.size() as isize, SeqCst);
        // SAFETY: the caller's guarantees are passed on.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size() as isize, SeqCst);
        // SAFETY: the caller's guarantees are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn is_worker() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: a thread's name takes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"tenzr\0")
}

/// The bytes that are allocated.
pub fn held() -> isize {
    HELD.load(SeqCst)
}

/// Keeps the worker stopped for as long as it lives.
pub struct Frozen;

/// Makes spans until the worker has stopped, after so many more allocations.
pub fn freeze_worker(after_allocations: isize) -> Frozen {
    ALLOWED.store(after_allocations, SeqCst);
    crate::support::eventually("the worker has stopped", || {
        crate::program::spans(1);
        IS_FROZEN.load(SeqCst)
    });
    Frozen
}

impl Drop for Frozen {
    fn drop(&mut self) {
        IS_FROZEN.store(false, SeqCst);
    }
}
