//! Marks, ranges and names, with the meanings that ROCTx gives them.
//!
//! A range is a span that needs no callsite: its name can be any text, and it can be opened and
//! closed by separate calls. Ranges and `tracing` spans nest with each other.
//!
//! ```
//! use tenzr::marker;
//!
//! marker::name_thread("loader");
//! for step in 0..3 {
//!     tenzr::range!("step {step}"); // until the end of the block
//!     marker::range_push("decode");
//!     marker::mark("first token");
//!     assert_eq!(marker::range_pop(), Some(1));
//! }
//!
//! let upload = marker::range_start("upload");
//! std::thread::spawn(move || marker::range_stop(upload));
//! ```
//!
//! With no [`TenzrLayer`](struct@crate::TenzrLayer) in the current subscriber nothing is recorded,
//! but levels are still counted.

pub(crate) mod forward;
mod nested;
mod parent;
mod started;

pub use nested::{RangeGuard, range, range_pop, range_push};
pub use parent::Parent;
pub use started::{RangeId, range_start, range_stop};

use crate::pipeline::Handle;
use crate::record::{Class, Named, Note, SpanContext};
use crate::spans::{PauseScope, SpanKey};
use crate::sys::clock;
use crate::sys::thread;

/// Opens a [range](crate::marker::range) that lasts until the end of the enclosing block. The
/// arguments are those of [`format!`].
///
/// ```
/// fn layer(index: usize) {
///     tenzr::range!("layer {index}");
///     // …
/// }
/// ```
#[macro_export]
macro_rules! range {
    ($($name:tt)+) => {
        let _range = $crate::marker::range(&::std::format!($($name)+));
    };
}

/// Notes a moment. It is an instant in a trace file, and over OTLP a span of no length under the
/// current one.
pub fn mark(name: &str) {
    forward::mark(name);
    if let Some(handle) = Handle::current()
        && let Some(parent) = handle.spans().sampled_parent()
    {
        handle.with_new_span(&parent, Class::Mark, |record| {
            let now = clock::now_ns();
            (record.head.start_ns, record.head.end_ns) = (now, now);
            record.name.push_str(name);
            handle.emit(record);
        });
    }
}

/// Stops recording on every thread until [`resume`]. Spans, ranges, marks and device work that begin
/// meanwhile are left out; those that are open already end as usual. Pauses do not nest.
///
/// Under `tenzr run`, a reusable command buffer is left out if it is submitted during the pause.
pub fn pause() {
    set_paused(0, true);
}

/// Ends every pause: that of the process, and those of single threads.
pub fn resume() {
    set_paused(0, false);
}

/// As [`pause`], for the thread with this [id](thread_id). Zero means the process, as in ROCTx.
pub fn pause_thread(thread_id: u64) {
    set_paused(thread_id, true);
}

/// Ends the pause of one thread. A pause of the process still holds. Zero means [`resume`].
pub fn resume_thread(thread_id: u64) {
    set_paused(thread_id, false);
}

fn set_paused(thread_id: u64, pause: bool) {
    forward::set_paused(thread_id, pause);
    crate::frontend::run::set_paused(thread_id, pause);
    let scope = match thread_id {
        0 => PauseScope::Process,
        id => PauseScope::Thread(id),
    };
    if let Some(handle) = Handle::current() {
        handle.spans().set_paused(scope, pause);
    }
}

/// This thread's id, as traces show it. It is never zero, and on Linux and macOS it is the system's.
pub fn thread_id() -> u64 {
    thread::id()
}

/// Names this thread in traces. The name that the operating system has for it stays.
pub fn name_thread(name: &str) {
    thread::set_name(name);
    forward::name_thread(name);
    note_name(Named::Thread(thread::id()), name);
}

/// Names a device, by the index that [device records](crate::device::Work::device) and CUDA use.
pub fn name_device(device: u32, name: &str) {
    forward::name_device(device, name);
    note_name(Named::Device(device), name);
}

/// Names one [stream](crate::device::Work::stream) of a device.
pub fn name_stream(device: u32, stream: u64, name: &str) {
    note_name(Named::Stream { device, stream }, name);
}

fn note_name(named: Named, name: &str) {
    if let Some(handle) = Handle::current() {
        crate::device::set_name(&handle, named, name);
        handle.note(Note::Name(named, name.into()));
    }
}

/// Opens the span of a range.
fn begin(handle: &Handle, key: SpanKey, parent: Option<SpanContext>, name: &str, is_async: bool) {
    handle
        .spans()
        .begin_named(key, name, parent, Class::Range, |open| {
            open.record.head.is_async = is_async;
            if open.is_recording() {
                open.record.name.push_str(name);
            }
        });
}
