//! Keeping signals away from tenzr's threads, and a last task before a signal ends the process.

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::{mem, process, ptr};

use libc::{SIG_DFL, SIGINT, SIGTERM, c_int, sighandler_t};

/// A thread raises these by its own fault. Blocked, they would skip the program's crash handler.
const FAULTS: [c_int; 7] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
];

/// Blocks every asynchronous signal on this thread for as long as it lives.
pub(super) struct Blocked {
    earlier: libc::sigset_t,
}

impl Blocked {
    pub fn new() -> Self {
        // SAFETY: zeroes are a valid `sigset_t`, and each pointer is to one of these two.
        unsafe {
            let (mut blocked, mut earlier) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut blocked);
            for fault in FAULTS {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut earlier);
            Self { earlier }
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: `earlier` is the mask that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier, ptr::null_mut()) };
    }
}

/// The process that has the waiting thread. A forked child inherits the handler alone.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// A byte written to this descriptor wakes that thread.
static WAKE: AtomicI32 = AtomicI32::new(-1);
/// The signal that is ending the process, or zero.
static CAUGHT: AtomicI32 = AtomicI32::new(0);

/// Has `task` run on a thread of its own when SIGTERM or SIGINT comes, and then lets the signal take
/// its course. A signal that the program handles, ignores or blocks is left to the program.
///
/// The first task in a process stands.
pub(crate) fn before_dying(task: fn()) -> io::Result<()> {
    if OWNER.swap(process::id(), SeqCst) == process::id() {
        return Ok(());
    }
    CAUGHT.store(0, SeqCst);
    let started = io::pipe().and_then(|(mut woken, wake)| {
        super::thread::spawn("tenzr-signal", move || {
            while woken.read_exact(&mut [0]).is_ok() {
                let _ = std::panic::catch_unwind(task);
                die_if_caught();
                CAUGHT.store(0, SeqCst);
            }
        })?;
        Ok(wake)
    });
    let wake = started.inspect_err(|_| OWNER.store(0, SeqCst))?;
    WAKE.store(wake.into_raw_fd(), SeqCst);
    for signal in [SIGTERM, SIGINT] {
        if handler_of(signal) == SIG_DFL {
            set_handler(signal, own_handler());
        }
    }
    Ok(())
}

/// False for a container's first process, which the kernel spares a signal that it does not handle.
pub(crate) fn is_fatal() -> bool {
    process::id() != 1
}

/// Ends the process by the signal that was caught, if there was one.
pub(crate) fn die_if_caught() {
    let signal = CAUGHT.load(SeqCst);
    if signal != 0 && OWNER.load(SeqCst) == process::id() && is_fatal() {
        die(signal);
    }
}

fn own_handler() -> sighandler_t {
    on_signal as extern "C" fn(c_int) as sighandler_t
}

/// Makes only async-signal-safe calls, and none that can fail and so change `errno`.
extern "C" fn on_signal(signal: c_int) {
    // The handlers of tokio and signal-hook call the one that they replaced.
    if handler_of(signal) != own_handler() {
        return;
    }
    if OWNER.load(SeqCst) != process::id() {
        return die(signal);
    }
    match CAUGHT.compare_exchange(0, signal, SeqCst, SeqCst) {
        // SAFETY: the buffer has one byte, and the descriptor is never closed.
        Ok(_) => _ = unsafe { libc::write(WAKE.load(SeqCst), [0u8].as_ptr().cast(), 1) },
        // Whoever presses Ctrl-C again does not want to wait.
        Err(_) if signal == SIGINT && is_fatal() => die(signal),
        Err(_) => {}
    }
}

fn handler_of(signal: c_int) -> sighandler_t {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn set_handler(signal: c_int, handler: sighandler_t) {
    // SAFETY: zeroes are a valid `sigaction`, and the handler is the default or `on_signal`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

/// Raises the signal on this thread, since every other may have it blocked by now.
fn die(signal: c_int) {
    set_handler(signal, SIG_DFL);
    // SAFETY: zeroes are a valid `sigset_t`, and all four calls are async-signal-safe.
    unsafe {
        let mut only = mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::raise(signal);
    }
}
