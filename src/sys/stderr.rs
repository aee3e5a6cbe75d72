//! tenzr's own lines on standard error.
//!
//! On Unix they avoid the lock of `std::io::stderr`, which a thread that is exiting, or one that did
//! not survive a fork, may be holding.

/// Writes one line, however long that takes. It is for a thread that nothing else depends on.
pub(crate) fn to_stderr_blocking(message: &str) {
    let line = format!("tenzr: {message}\n");
    #[cfg(unix)]
    // SAFETY: the pointer and the length describe `line`, which outlives the call.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
    }
    #[cfg(not(unix))]
    drop(std::io::Write::write_all(
        &mut std::io::stderr(),
        line.as_bytes(),
    ));
}

/// Writes one short line if standard error has room for it and a reader. It is for where no thread
/// can be started, as in a forked child.
pub(crate) fn to_stderr(message: &str) {
    #[cfg(unix)]
    {
        let mut stderr = libc::pollfd {
            fd: libc::STDERR_FILENO,
            events: libc::POLLOUT,
            revents: 0,
        };
        // SAFETY: the pointer is to one `pollfd`.
        unsafe { libc::poll(&mut stderr, 1, 0) };
        if stderr.revents != libc::POLLOUT {
            return;
        }
    }
    // A pipe that has any room has a page, and a character takes at most four bytes.
    to_stderr_blocking(super::text::truncated(message, 1000));
}
