//! For tests that need a process of their own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::OsStr;
use std::process::Command;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

const CHILD: &str = "TENZR_TEST_CHILD";

/// Runs the calling test again in a child process, and returns its stderr. There it returns `None`.
pub fn rerun(variables: &[(&str, &str)]) -> Option<String> {
    rerun_under(&[], variables)
}

/// As [`rerun`], with `launcher` ahead of the child's own command line.
pub fn rerun_under(launcher: &[&str], variables: &[(&str, &str)]) -> Option<String> {
    if std::env::var_os(CHILD).is_some() {
        return None;
    }
    let program = std::env::current_exe().unwrap();
    let mut words = launcher.iter().map(OsStr::new).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("OTEL_")) {
        command.env_remove(name);
    }
    let thread = std::thread::current();
    command.args([
        thread.name().unwrap(),
        "--exact",
        "--nocapture",
        "--include-ignored",
    ]);
    command.env(CHILD, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}: {stderr}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    Some(stderr)
}

static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

/// What Rust code holds on the heap, wgpu's included.
pub fn live_bytes() -> isize {
    LIVE_BYTES.load(Relaxed)
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller keeps the same rules.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller keeps the same rules.
        unsafe { System.dealloc(memory, layout) }
    }
}
