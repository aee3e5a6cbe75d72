//! Telling a signal that was sent to the whole process group from one sent to the command alone.
//!
//! The two look alike to the command, and the program has the first kind already. Giving the
//! program a group of its own would take the terminal from the rest of a pipeline, and SIGKILL and
//! SIGSTOP for the group would miss it. So the group gets one more member, which blocks every
//! signal: what is pending there was not meant for the command alone. Linux signals a group's
//! newest members first, so the member has a signal by the time the command does.
//!
//! The member is `cat`, and not a fork, which `killall tenzr` would signal too. It reads a pipe
//! from the command, and so ends with it. In any doubt, as with no `cat` or no `/proc`, a signal
//! counts as the command's alone, and is passed on.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use libc::c_int;

/// A set of signals as `/proc` gives it: signal 1 is the lowest bit.
type SignalBits = u128;

pub struct GroupSignals {
    member: Option<Member>,
    /// What an earlier member had, and the command has yet to take from its own pending signals.
    untaken: SignalBits,
}

impl GroupSignals {
    /// `take` is due this often even with no signal, to forget any that only the member was sent.
    pub const PERIOD: libc::timespec = libc::timespec {
        tv_sec: 1,
        tv_nsec: 0,
    };

    pub fn watch() -> Self {
        Self {
            member: Member::start(),
            untaken: 0,
        }
    }

    /// Whether the group was sent the signal that the command has just taken. -1 stands for none.
    pub fn take(&mut self, signal: c_int) -> bool {
        let mut sent = std::mem::take(&mut self.untaken);
        if self.member.as_ref().map_or(0, Member::pending) != 0 {
            // Nothing clears another process's pending signals, so a new member takes over.
            let old = std::mem::replace(&mut self.member, Member::start());
            sent |= old.as_ref().map_or(0, Member::pending);
        }
        let taken: SignalBits = if signal > 0 { 1 << (signal - 1) } else { 0 };
        if sent & !taken != 0 {
            self.untaken = sent & !taken & pending_in(std::process::id());
        }
        sent & taken != 0
    }
}

struct Member(Child);

impl Member {
    fn start() -> Option<Self> {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: zeros are a valid set, and these calls are safe between a fork and an exec.
        unsafe {
            command.pre_exec(|| {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
                Ok(())
            })
        };
        command.spawn().ok().map(Self)
    }

    fn pending(&self) -> SignalBits {
        pending_in(self.0.id())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Closing its input would not end a member that has been stopped.
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

fn pending_in(process: u32) -> SignalBits {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
    SignalBits::from_str_radix(digits.unwrap_or_default().trim(), 16).unwrap_or(0)
}
