//! Fetching memory into the cache, and giving it back to the system.

/// Has the processor fetch `LINES` cache lines for writing, from `ahead_bytes` past the end of
/// `run`. A buffer that another core has just read is otherwise fetched line by line, while the
/// writer waits. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch_past<const LINES: usize, T>(run: &[T], ahead_bytes: usize) {
    let start = run.as_ptr_range().end.wrapping_byte_add(ahead_bytes);
    for _line in (0..LINES).map(|index| start.wrapping_byte_add(64 * index)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
    }
}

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
