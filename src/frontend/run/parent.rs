//! The program's end: under `tenzr run`, it tells the layer its current span and its pauses.

use std::ffi::CStr;
use std::panic::catch_unwind;
use std::sync::{Once, OnceLock};

use super::abi::{Answer, Ask};
use super::library;
use crate::pipeline::{Handle, IN_PLACE_OF_HANDLERS};
use crate::record::SpanContext;

/// Takes a callback that is cheap enough to ask for every command.
const ASK_WHEN_RECORDING: &CStr = c"tenzr_ask_when_recording";
/// Takes a callback that is asked once for each submit or launch.
const ASK_WHEN_SUBMITTING: &CStr = c"tenzr_ask_when_submitting";
/// A function of the type [`SetPaused`].
const SET_PAUSED: &CStr = c"tenzr_set_paused";

/// Pauses or resumes the thread with this id. Zero means the process, and resuming that ends every
/// pause.
type SetPaused = extern "C" fn(thread_id: u64, is_paused: bool);

/// Lets the layer put work under the span that records it. Outside `tenzr run` it does nothing.
pub(crate) fn offer_current_span(handle: &Handle) {
    /// Nearly every program has one pipeline, and looking it up costs more than the answer.
    static FIRST: OnceLock<Handle> = OnceLock::new();
    extern "C" fn ask() -> Answer {
        let current = || match FIRST.get() {
            Some(first) if first.spans().has_innermost_span() && !first.is_orphaned() => {
                first.spans().current_parent()
            }
            _ => in_current_pipeline(),
        };
        answer(catch_unwind(current).ok().flatten())
    }
    #[inline(never)]
    fn in_current_pipeline() -> Option<SpanContext> {
        let handle = Handle::current().filter(|handle| !handle.is_orphaned())?;
        FIRST.get_or_init(|| handle.clone());
        let parent = handle.spans().current_parent();
        if parent.is_none() {
            handle.spans().note_parentless_work();
        }
        parent
    }
    static OFFERED: Once = Once::new();
    OFFERED.call_once(|| _ = register(ASK_WHEN_RECORDING, ask));
    if let Some(refusal) = library::refusal() {
        handle.say(refusal.clone());
    }
}

/// Lets the library put each submit or launch under the span that `current` gives on that thread, which must
/// not wait. Only the first call counts. Returns false outside `tenzr run`, where it does nothing.
pub(crate) fn offer_at_submits(current: fn() -> Option<SpanContext>) -> bool {
    static CURRENT: OnceLock<fn() -> Option<SpanContext>> = OnceLock::new();
    extern "C" fn ask() -> Answer {
        answer(catch_unwind(|| CURRENT.get()?()).ok().flatten())
    }
    CURRENT.set(current).is_ok() && register(ASK_WHEN_SUBMITTING, ask)
}

/// Has the layer leave out the work of a thread, or of the process for zero, or end that pause.
pub(crate) fn set_paused(thread_id: u64, is_paused: bool) {
    // SAFETY: that is the type of the layer's function.
    if let Some(set_paused) = unsafe { library::function::<SetPaused>(SET_PAUSED) } {
        set_paused(thread_id, is_paused);
    }
}

/// Has the library send what CUPTI still holds, for a process that is about to skip its exit handlers.
pub fn finish_cuda() {
    // SAFETY: that is the type of the library's function.
    if let Some(finish) = unsafe { library::function::<extern "C" fn()>(c"tenzr_finish_cuda") } {
        finish();
    }
}

#[inline(always)]
fn answer(context: Option<SpanContext>) -> Answer {
    let context = context.unwrap_or(SpanContext::NONE);
    Answer {
        trace_id: [(context.trace_id.0 >> 64) as u64, context.trace_id.0 as u64],
        span_id: context.span_id.0,
        flags: context.flags,
        makes_own_queries: crate::gpu::own_queries::is_making().into(),
    }
}

fn register(symbol: &CStr, ask: Ask) -> bool {
    // SAFETY: the layer's functions of both names take one `Ask`.
    let Some(register) = (unsafe { library::function::<extern "C" fn(Ask)>(symbol) }) else {
        return false;
    };
    register(ask);
    let _ = IN_PLACE_OF_HANDLERS.set(finish_cuda);
    true
}
