//! Stands in front of the calls with which the program's own profiler takes CUPTI and lets it go. CUPTI tells
//! nobody of those, and afterwards it would be too late to take tenzr's buffers back.
//!
//! Each function's address is replaced in CUPTI's table of symbols, for those who look it up later, and in the
//! tables of the files that have bound it already. No code is rewritten.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use super::cupti::{BufferCompleted, BufferRequested, Clock, Cupti, SUCCESS, Status};
use super::session::{self, Session};
use super::{buffers, outbox};
use crate::loaded::LoadedFile;
use crate::sys::lock;

/// Each entry has the function, what to do before it, and what to do if it succeeds.
macro_rules! hooks {
    ($($name:literal($($argument:ident: $type:ty),*) => $before:expr, $after:expr;)*) => {
        pub fn install(cupti: &Cupti) {
            $({
                static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
                unsafe extern "C" fn hook($($argument: $type),*) -> Status {
                    type Function = unsafe extern "C" fn($($type),*) -> Status;
                    // SAFETY: it is CUPTI's function of this name, and gets the program's arguments.
                    let original = || unsafe {
                        std::mem::transmute::<*mut c_void, Function>(ORIGINAL.load(SeqCst))($($argument),*)
                    };
                    around(original, $before, $after)
                }
                redirect(cupti, $name, &ORIGINAL, hook as *mut c_void);
            })*
        }
    };
}

hooks! {
    c"cuptiSubscribe"(handle: usize, callback: usize, data: usize) =>
        Session::unsubscribe, |session| session.theirs.is_subscribed = true;
    c"cuptiSubscribe_v2"(handle: usize, callback: usize, data: usize, options: usize) =>
        Session::unsubscribe, |session| session.theirs.is_subscribed = true;
    c"cuptiUnsubscribe"(handle: usize) =>
        |_| {}, |session| session.theirs.is_subscribed = false;
    c"cuptiFinalize"() =>
        Session::unsubscribe, |session| {
            session.theirs.kinds.clear();
            session.theirs.is_subscribed = false;
        };
    c"cuptiActivityRegisterCallbacks"(requested: Option<BufferRequested>, completed: Option<BufferCompleted>) =>
        |_| {}, |_| *lock(&buffers::THEIRS) = requested.zip(completed);
    c"cuptiActivityRegisterCallbacks_v2"(handle: usize, requested: usize, completed: usize) =>
        |_| {}, |_| {};
    c"cuptiActivityRegisterTimestampCallback"(clock: Option<Clock>) =>
        |_| {}, |session| session.theirs.clock = clock;
    c"cuptiActivityEnable"(kind: u32) =>
        |_| {}, |session| _ = session.theirs.kinds.insert(kind);
    c"cuptiActivityEnableAndDump"(kind: u32) =>
        |_| {}, |session| _ = session.theirs.kinds.insert(kind);
    c"cuptiActivityEnableContext"(context: usize, kind: u32) =>
        |_| {}, |session| _ = session.theirs.kinds.insert(kind);
    c"cuptiActivityEnable_v2"(handle: usize, kind: u32, options: usize) =>
        |_| {}, |session| _ = session.theirs.kinds.insert(kind);
    c"cuptiActivityDisable"(kind: u32) =>
        |_| {}, |session| _ = session.theirs.kinds.remove(&kind);
    c"cuptiActivityDisableContext"(context: usize, kind: u32) =>
        |_| {}, |session| _ = session.theirs.kinds.remove(&kind);
    c"cuptiActivityDisable_v2"(handle: usize, kind: u32, options: usize) =>
        |_| {}, |session| _ = session.theirs.kinds.remove(&kind);
}

fn around(
    original: impl Fn() -> Status,
    before: impl FnOnce(&mut Session),
    after: impl FnOnce(&mut Session),
) -> Status {
    if !outbox::is_running() {
        return original();
    }
    let watched = session::with(|session| {
        session.give_way();
        before(session);
        let status = original();
        if status == SUCCESS {
            after(session);
        }
        status
    });
    watched.unwrap_or_else(original)
}

fn redirect(cupti: &Cupti, name: &CStr, original: &AtomicPtr<c_void>, hook: *mut c_void) {
    let Some(address) = cupti.library.address(name) else {
        return;
    };
    original.store(address, SeqCst);
    let symbol = crate::sys::symbol_at(address);
    LoadedFile::for_each(|file, _| {
        if file.contains(address.addr()) {
            symbol.inspect(|symbol| file.move_symbol(symbol, hook));
            return;
        }
        for entry in file.entries(name).unwrap_or_default() {
            if entry.load(SeqCst) == address {
                file.overwrite(entry, hook);
            }
        }
    });
}
