//! Running the program so that signals and its end pass through.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{c_int, sigset_t};

use super::group::GroupSignals;

/// The faults, and those with which the terminal stops a job in the background, stay our own.
const NOT_PASSED_ON: [c_int; 8] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSYS,
    libc::SIGPIPE,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

/// What SIGPIPE did when the command was started. Rust's runtime replaces that before `main`.
static ON_PIPE_BEFORE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: the runtime is about to ignore the signal in any case.
        ON_PIPE_BEFORE.store(
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) },
            Relaxed,
        );
    }
    note
};

/// While it lives, signals wait to be passed on. Make it before any thread.
pub struct Signals {
    held: sigset_t,
    mask_before: sigset_t,
    /// If SIGCHLD was ignored, the program's exit status would be thrown away.
    on_child_before: libc::sighandler_t,
}

impl Signals {
    pub fn hold() -> Self {
        // SAFETY: zeros are a valid set, and each call gets valid sets.
        unsafe {
            let (mut held, mut mask_before) = std::mem::zeroed();
            libc::sigfillset(&mut held);
            for signal in NOT_PASSED_ON {
                libc::sigdelset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut mask_before);
            Self {
                held,
                mask_before,
                on_child_before: libc::signal(libc::SIGCHLD, libc::SIG_DFL),
            }
        }
    }

    /// Runs the program to its end. SIGKILL cannot be passed on, so the kernel is asked to send it
    /// to the program when the calling thread dies.
    pub fn run(&self, command: &mut Command) -> io::Result<ExitStatus> {
        let (mask, on_child) = (self.mask_before, self.on_child_before);
        let own_id = std::process::id();
        // SAFETY: these calls are safe between a fork and an exec.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                // The command may have been killed before that request.
                if std::os::unix::process::parent_id() != own_id {
                    libc::raise(libc::SIGKILL);
                }
                libc::signal(libc::SIGCHLD, on_child);
                libc::signal(libc::SIGPIPE, ON_PIPE_BEFORE.load(Relaxed));
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
                Ok(())
            })
        };
        let mut child = command.spawn()?;
        let id = child.id() as libc::pid_t;
        // After the program, which cannot have had a signal from before its start.
        let mut group = GroupSignals::watch();
        let mut was_asked_to_stop = false;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // SAFETY: zeros are a valid `siginfo_t`, and one that a process sent has its id. The
            // child has not been waited for, so its id is still its own.
            unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let signal = libc::sigtimedwait(&self.held, &mut info, &GroupSignals::PERIOD);
                let came_by_group = group.take(signal) && libc::getpgid(id) == libc::getpgrp();
                // The terminal signals the whole job, so the program has that signal already. Only
                // a hang-up, and the SIGCONT after it, go to the session's leader alone.
                let is_ours_alone = match info.si_code {
                    ..=0 => info.si_pid() != id && !came_by_group,
                    _ => {
                        matches!(signal, libc::SIGHUP | libc::SIGCONT)
                            && libc::getsid(0) == libc::getpid()
                    }
                };
                if signal > 0 && is_ours_alone {
                    libc::kill(id, signal);
                }
                // The command stops only with the program, which may ignore the request.
                was_asked_to_stop |= signal == libc::SIGTSTP;
                // The stop may be seen before the request, so WNOWAIT leaves it to be seen again.
                let options = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;
                let mut stop = std::mem::zeroed();
                libc::waitid(libc::P_PID, id as libc::id_t, &mut stop, options);
                if libc::siginfo_t::si_pid(&stop) == id && std::mem::take(&mut was_asked_to_stop) {
                    libc::raise(libc::SIGSTOP);
                }
            }
        }
    }

    /// Forgets the signals that came for the program and too late.
    pub fn forget_pending(&self) {
        let at_once = libc::timespec::default();
        // SAFETY: the set is valid.
        while unsafe { libc::sigtimedwait(&self.held, null_mut(), &at_once) } > 0 {}
    }

    /// Waits a moment, and returns whether the command was asked to end in it.
    pub fn is_asked_to_end(&self) -> bool {
        let moment = libc::timespec {
            tv_sec: 0,
            tv_nsec: 5_000_000,
        };
        // SAFETY: the set is valid.
        let signal = unsafe { libc::sigtimedwait(&self.held, null_mut(), &moment) };
        matches!(
            signal,
            libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT
        )
    }
}

/// Signals that came for the program and too late are dropped. Later ones act on this process.
impl Drop for Signals {
    fn drop(&mut self) {
        self.forget_pending();
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, null_mut()) };
    }
}

/// Lets the command open as many files as it may, since the proxy needs two for each of the program's.
/// The program keeps the limit that it would have had.
pub fn raise_own_file_limit(program: &mut Command) {
    // SAFETY: each call gets a valid limit, and `setrlimit` is safe between a fork and an exec.
    unsafe {
        let mut before = std::mem::zeroed();
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut before) != 0 {
            return;
        }
        let raised = libc::rlimit {
            rlim_cur: before.rlim_max,
            ..before
        };
        libc::setrlimit(libc::RLIMIT_NOFILE, &raised);
        program.pre_exec(move || {
            libc::setrlimit(libc::RLIMIT_NOFILE, &before);
            Ok(())
        });
    }
}

/// Ends as the program did. For a signal, it does not return.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(0) as u8);
    };
    // SAFETY: zeros are a valid set. The process is at its end, so nothing relies on a handler.
    unsafe {
        // A core dump of this process could overwrite the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), null_mut());
        libc::raise(signal);
    }
    // The first process of a container is not killed by its own signals.
    ExitCode::from(128 + signal as u8)
}
