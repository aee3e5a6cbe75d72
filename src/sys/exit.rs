//! Running a task when the process exits, before any library is torn down.
//!
//! Exit handlers run in reverse order, and a GPU driver registers its own when it is loaded and again
//! as it compiles its first kernels. A handler that tenzr registered at the start would therefore keep
//! the process alive after the driver is gone, while the program's other threads still call it.
//!
//! So the handler is registered again at the last moment: `exit` runs the destructors of the calling
//! thread's thread-locals before any handler, and one of those does it. A thread that has never used
//! tenzr has no such destructor, so [`watch_calls`] also puts tenzr in front of the program's `exit`. For
//! a call from another library, or where that cannot be done, the handler is [renewed](Renewals) along the way.
//!
//! On Windows, `process::exit` is `ExitProcess`, which kills the other threads first and runs no exit
//! handler. They may hold any lock, the heap's and tenzr's among them, so no later callback could export.
//! There the task runs in front of that function.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::import::Import;

static TASK: OnceLock<fn()> = OnceLock::new();
static ON_CALL: OnceLock<fn()> = OnceLock::new();

/// Has `task` run once, when `main` returns or any thread calls `exit`. The first task stands.
pub(crate) fn at_exit(task: fn()) {
    if TASK.set(task).is_ok() {
        register();
    }
    watch_this_thread();
}

/// Makes sure that the task runs first whichever thread calls `process::exit`. That thread runs `on_call`
/// before it, and still has its thread-locals then.
pub(crate) fn watch_calls(on_call: fn()) {
    let _ = ON_CALL.set(on_call);
    redirect_exit();
}

fn note_call() {
    if let Some(on_call) = ON_CALL.get() {
        let _ = std::panic::catch_unwind(on_call);
    }
}

#[cfg(browser)]
fn redirect_exit() {}

#[cfg(not(any(windows, browser)))]
fn redirect_exit() {
    type Exit = unsafe extern "C" fn(libc::c_int) -> !;
    static EXIT: Import = Import::new(c"exit");
    unsafe extern "C" fn exit(status: libc::c_int) -> ! {
        note_call();
        register();
        // SAFETY: this is the call that the program has made.
        unsafe { EXIT.original::<Exit>(libc::exit)(status) }
    }
    // SAFETY: it has the signature of `exit`, and `atexit` can be called wherever that can.
    unsafe { EXIT.redirect(exit as Exit as _) };
}

/// Has `task` run in the process that `daemon` leaves behind. The C library ends that one with `_exit`,
/// which runs no handler.
#[cfg(target_os = "linux")]
pub(crate) fn watch_daemon(task: fn()) {
    use libc::c_int;

    type Daemon = unsafe extern "C" fn(c_int, c_int) -> c_int;
    static DAEMON: Import = Import::new(c"daemon");
    static TASK: OnceLock<fn()> = OnceLock::new();
    /// It forks once more than the original, so that the daemon does not wait for the task.
    unsafe extern "C" fn daemon(keeps_folder: c_int, keeps_output: c_int) -> c_int {
        // SAFETY: the program has asked for a fork, and for the end of this process.
        unsafe {
            match libc::fork() {
                -1 => -1,
                0 => DAEMON.original::<Daemon>(libc::daemon)(keeps_folder, keeps_output),
                _ => {
                    let _ = TASK.get().map(std::panic::catch_unwind);
                    libc::_exit(0)
                }
            }
        }
    }
    let _ = TASK.set(task);
    // SAFETY: it has the signature of `daemon`, and does not unwind.
    unsafe { DAEMON.redirect(daemon as Daemon as _) };
}

#[cfg(windows)]
fn redirect_exit() {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn ExitProcess(status: u32) -> !;
    }
    type Exit = unsafe extern "system" fn(u32) -> !;
    static EXIT: Import = Import::new(c"ExitProcess");
    unsafe extern "system" fn exit(status: u32) -> ! {
        note_call();
        run_task();
        // SAFETY: this is the call that the program has made.
        unsafe { EXIT.original::<Exit>(ExitProcess)(status) }
    }
    // SAFETY: it has the signature of `ExitProcess`, and does not unwind.
    unsafe { EXIT.redirect(exit as Exit as _) };
}

/// Makes sure that the task runs first if this thread is the one that exits.
pub(crate) fn watch_this_thread() {
    thread_local!(static WATCH: ThreadEnd = const { ThreadEnd });
    let _ = WATCH.try_with(|_| ());
}

struct ThreadEnd;

impl Drop for ThreadEnd {
    /// Nothing tells whether the process is exiting, or only this thread.
    fn drop(&mut self) {
        static OTHER_THREADS: Renewals = Renewals::new();
        if is_main_thread() {
            register();
            #[cfg(any(target_os = "linux", target_os = "android"))]
            exit_with_last_thread();
        } else {
            OTHER_THREADS.renew();
        }
    }
}

/// A child that was forked by another thread than the main one has no `main` to return from. It exits
/// when its last thread ends, and tenzr's threads must not keep it from that.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn exit_with_last_thread() {
    if super::process::is_forked() {
        let _ = super::thread::spawn("tenzr-last", || {
            while !super::thread::are_only_ours_left() {
                std::thread::sleep(Duration::from_millis(100));
            }
            std::process::exit(0);
        });
    }
}

fn is_main_thread() -> bool {
    if cfg!(any(target_os = "linux", target_os = "android")) {
        super::thread::id() == u64::from(std::process::id())
    } else {
        // Elsewhere the main thread takes its turn among the others.
        false
    }
}

/// One recurring reason to put the task ahead of the handlers that have been registered since.
pub(crate) struct Renewals(AtomicU64);

impl Renewals {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// A registration takes memory for good, so after the first 1,024 calls ever fewer make one.
    pub fn renew(&self) {
        let calls = self.0.fetch_add(1, Relaxed);
        if calls < 1_024 || calls.is_power_of_two() {
            register();
        }
    }
}

/// The id of the thread that runs the task, or zero before there is one.
static EXITING_THREAD: AtomicU64 = AtomicU64::new(0);

fn register() {
    if TASK.get().is_some() && EXITING_THREAD.load(Relaxed) == 0 {
        #[cfg(not(browser))]
        // SAFETY: the handler is an `extern "C"` function of no arguments that does not unwind.
        unsafe {
            libc::atexit(run_task)
        };
    }
}

extern "C" fn run_task() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    /// Time for the thread that ran the task to end the process, with the status that came first.
    const HEAD_START: Duration = Duration::from_secs(1);

    // A DLL's exit handlers run when nobody is left to deliver anything.
    if super::process::are_other_threads_killed() {
        return;
    }
    let this_thread = super::thread::id();
    match EXITING_THREAD.compare_exchange(0, this_thread, Relaxed, Relaxed) {
        Ok(_) => {
            if let Some(task) = TASK.get() {
                let _ = std::panic::catch_unwind(task);
            }
            IS_DONE.store(true, Relaxed);
        }
        // Elsewhere the standard library lets only one thread exit. The task bounds its own time.
        Err(first_thread) if cfg!(windows) && first_thread != this_thread => {
            while !IS_DONE.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(10));
            }
            std::thread::sleep(HEAD_START);
        }
        Err(_) => {}
    }
}
