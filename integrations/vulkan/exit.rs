//! Runs tasks when the process exits, and tells them whether the drivers are still whole.
//!
//! Exit handlers run in reverse order, and a driver registers more of them whenever it compiles its
//! first kernels. Waiting for the device after those have run can crash the driver's threads. But
//! `exit` runs the destructors of the calling thread's thread-locals before any handler. So one of
//! those registers the tasks again, which puts them first.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::sys;

/// A registration takes memory for good, and nothing tells a thread's end from the process's exit.
const MAX_THREAD_ENDS: u32 = 4_096;

/// Its argument says whether it runs ahead of every other exit handler.
pub type Task = OnceLock<fn(bool)>;
pub static FOR_VULKAN: Task = OnceLock::new();
pub static FOR_CUDA: Task = OnceLock::new();

thread_local! {
    static THREAD_END: ThreadEnd = const { ThreadEnd };
    static HAS_REGISTERED_AT_END: Cell<bool> = const { Cell::new(false) };
}

/// The first task in each place stands. It can run several times.
pub fn run_at_exit(place: &Task, task: fn(bool)) {
    if place.set(task).is_ok() {
        sys::atexit(handler);
    }
    watch_this_thread();
}

/// Makes sure that the tasks run first if this thread is the one that exits.
pub fn watch_this_thread() {
    let _ = THREAD_END.try_with(|_| ());
}

struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        static THREAD_ENDS: AtomicU32 = AtomicU32::new(0);
        let is_main_thread = sys::thread_id() == std::process::id();
        if is_main_thread || THREAD_ENDS.fetch_add(1, Relaxed) < MAX_THREAD_ENDS {
            HAS_REGISTERED_AT_END.set(sys::atexit(handler) == 0);
        }
    }
}

extern "C" fn handler() {
    let is_first = HAS_REGISTERED_AT_END.replace(false);
    for task in [&FOR_VULKAN, &FOR_CUDA].into_iter().filter_map(Task::get) {
        task(is_first);
    }
}
