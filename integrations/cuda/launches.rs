//! CUPTI's callback, which runs on the program's thread inside each call that gives the device work.
//!
//! It watches the driver and not the runtime, since libraries such as cuBLAS and Triton go straight to the driver.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed};

use super::cupti::{Cupti, DRIVER_API, Subscriber, text_from};
use super::outbox;
use crate::wire::{Launch, Outlook};
use crate::{exit, parent, pause, sys};

/// CUDA 13.2 has about 850 functions.
const MAX_CALLBACK_ID: usize = 2_048;
const ON_ENTRY: u32 = 0;

const LAUNCHES: u8 = 1;
const COPIES: u8 = 2;
const BEGINS_CAPTURE: u8 = 3;
const ENDS_CAPTURE: u8 = 4;
/// What the function with each id does.
static ROLES: [AtomicU8; MAX_CALLBACK_ID] = [const { AtomicU8::new(0) }; MAX_CALLBACK_ID];

/// How many streams are being captured into graphs. What is launched on those does not run.
static CAPTURES: AtomicU32 = AtomicU32::new(0);
pub static IS_GIVING_WAY: AtomicBool = AtomicBool::new(false);

/// `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    site: u32,
    _function: *const c_char,
    _parameters: *const c_void,
    /// Only on the way out.
    result: *const u32,
    _symbol: *const c_char,
    _context: *const c_void,
    _context_uid: u32,
    _correlation_data: *const u64,
    correlation: u32,
}

/// Goes by name, so that the functions of a newer driver are watched too.
fn role_of(function: &[u8]) -> Option<u8> {
    let starts = |prefix: &str| function.starts_with(prefix.as_bytes());
    if starts("cuGraphLaunch") || (starts("cuLaunch") && !starts("cuLaunchHostFunc")) {
        Some(LAUNCHES)
    } else if starts("cuMemcpy") || starts("cuMemset") {
        Some(COPIES)
    } else if starts("cuStreamBeginCapture") {
        Some(BEGINS_CAPTURE)
    } else {
        starts("cuStreamEndCapture").then_some(ENDS_CAPTURE)
    }
}

pub fn subscribe(cupti: &Cupti) -> Result<Subscriber, String> {
    let mut subscriber = 0;
    // SAFETY: the callback has the type that CUPTI expects, and this library is never unloaded.
    let status = unsafe { (cupti.subscribe)(&mut subscriber, on_call, std::ptr::null_mut()) };
    cupti.check("subscribe", status)?;
    CAPTURES.store(0, Relaxed);
    for (id, known_role) in (0..).zip(&ROLES) {
        // SAFETY: CUPTI gives a static string, or refuses the id.
        let name = unsafe { text_from(|name| (cupti.callback_name)(DRIVER_API, id, name)) };
        if let Some(role) = name.and_then(|name| role_of(name.to_bytes())) {
            known_role.store(role, Relaxed);
            // SAFETY: the subscriber is ours.
            unsafe { (cupti.enable_callback)(1, subscriber, DRIVER_API, id) };
        }
    }
    Ok(subscriber)
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(role) = ROLES
        .get(id as usize)
        .filter(|_| domain == DRIVER_API && outbox::is_running())
    else {
        return;
    };
    // SAFETY: in this domain, that is what CUPTI passes.
    let call = unsafe { &*data.cast::<Call>() };
    // SAFETY: on the way out, it points at the function's `CUresult`.
    let has_failed = || unsafe { call.result.as_ref() }.is_some_and(|&result| result != 0);
    match (role.load(Relaxed), call.site) {
        (role @ (LAUNCHES | COPIES), ON_ENTRY) => note_launch(call.correlation, role),
        (LAUNCHES | COPIES, _) if has_failed() => outbox::add_launch(Launch {
            correlation: call.correlation,
            outlook: Outlook::Failed,
            time_ns: sys::now_ns(),
            thread_id: 0,
            parent: Default::default(),
        }),
        (_, ON_ENTRY) => {}
        (BEGINS_CAPTURE, _) if !has_failed() => _ = CAPTURES.fetch_add(1, Relaxed),
        // It ends a capture that has gone wrong too, and fails then.
        (ENDS_CAPTURE, _) => _ = CAPTURES.try_update(Relaxed, Relaxed, |it| it.checked_sub(1)),
        _ => {}
    }
}

fn note_launch(correlation: u32, role: u8) {
    let outlook = if pause::covers_this_thread() {
        Outlook::Paused
    } else if IS_GIVING_WAY.load(Relaxed) {
        Outlook::GaveWay
    } else if CAPTURES.load(Relaxed) != 0 {
        Outlook::MayHaveRecord
    } else if role == COPIES {
        Outlook::Copy
    } else {
        Outlook::WillHaveRecord
    };
    exit::watch_this_thread();
    outbox::add_launch(Launch {
        correlation,
        outlook,
        time_ns: sys::now_ns(),
        thread_id: sys::thread_id(),
        parent: parent::when_submitting(),
    });
}
