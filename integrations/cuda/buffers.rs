//! The buffers in which CUPTI writes its records.
//!
//! A refusal can crash CUPTI before 12.9, so it gets all that it asks for. It holds only those with work that is
//! still on the device, and each is freed as it comes back.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::sync::Mutex;

use super::cupti::{BufferCompleted, BufferRequested, Cupti};
use super::{outbox, records};
use crate::sys::lock;

/// For about 2,000 kernels. A buffer comes back only once all of its work has finished.
type Buffer = [u64; 64 << 10];
/// A buffer with less room than this came back because it was full.
const MAX_RECORD_BYTES: usize = 1 << 10;

/// The addresses of those that CUPTI has.
static LENT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The callbacks of the program's own profiler.
pub static THEIRS: Mutex<Option<(BufferRequested, BufferCompleted)>> = Mutex::new(None);

pub fn are_any_lent() -> bool {
    !lock(&LENT).is_empty()
}

pub unsafe extern "C" fn requested(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    // SAFETY: the layout has a size, and CUPTI passes three places for the answer.
    unsafe {
        *buffer = alloc::alloc(Layout::new::<Buffer>());
        *size = 0;
        *max_records = 0;
        if !(*buffer).is_null() {
            *size = size_of::<Buffer>();
            lock(&LENT).push((*buffer).addr());
        }
    }
}

pub unsafe extern "C" fn completed(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    size: usize,
    filled: usize,
) {
    let is_ours = lock(&LENT).contains(&buffer.addr());
    if !is_ours {
        let theirs = *lock(&THEIRS);
        if let Some((_, completed)) = theirs {
            // SAFETY: it is the call that CUPTI would have made.
            unsafe { completed(context, stream, buffer, size, filled) };
        }
        return;
    }
    if let Some(cupti) = Cupti::get().filter(|_| filled != 0) {
        // SAFETY: CUPTI has filled so much of it.
        let mut records = unsafe { records::read(cupti, buffer, filled) };
        records.may_continue = size.saturating_sub(filled) < MAX_RECORD_BYTES;
        outbox::add_records(records);
    }
    lock(&LENT).retain(|&lent| lent != buffer.addr());
    // SAFETY: it came from `requested`, and CUPTI has given it up.
    unsafe { alloc::dealloc(buffer, Layout::new::<Buffer>()) };
}
