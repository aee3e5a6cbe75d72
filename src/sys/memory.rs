//! Giving memory back to the system.

/// Frees a buffer, and on Linux returns its whole pages to the system.
///
/// An allocator keeps freed pages for the thread that allocated them. Records that move from the
/// queue into an exporter's backlog would otherwise be resident twice.
pub(crate) fn discard<T>(mut buffer: Vec<T>) {
    buffer.clear();
    #[cfg(target_os = "linux")]
    {
        // SAFETY: `sysconf` takes no pointer, and every system has a page size.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let start = buffer.as_mut_ptr().cast::<libc::c_void>();
        let first = start.addr().next_multiple_of(page);
        let end = (start.addr() + buffer.capacity() * size_of::<T>()) / page * page;
        if first < end {
            // SAFETY: the pages lie within the buffer's own allocation, which holds no value.
            unsafe { libc::madvise(start.with_addr(first), end - first, libc::MADV_DONTNEED) };
        }
    }
}
