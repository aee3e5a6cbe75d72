//! tenzr's own lines on standard error.

/// Writes one line. On Unix it avoids the lock of `std::io::stderr`, which a thread that is
/// exiting, or one that did not survive a fork, may be holding.
pub(crate) fn to_stderr(message: &str) {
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
