//! Learning of a panic, without changing what the program's own hook does.
//!
//! tenzr's hook notes the panic and then calls the hook that was there before. If the program later
//! sets another, the standard library drops tenzr's, which then puts itself in front of the new one.

use std::cell::RefCell;
use std::panic::{self, PanicHookInfo};
use std::sync::{Once, OnceLock};
use std::thread::panicking;

use super::clock::now_ns;

#[derive(Clone, Debug)]
pub(crate) struct Panic {
    /// `None` if the payload is not text.
    pub message: Option<String>,
    /// The file and the line.
    pub location: Option<(String, u32)>,
    pub time_ns: u64,
}

thread_local!(static LATEST: RefCell<Option<Panic>> = const { RefCell::new(None) });

static BEFORE_ABORT: OnceLock<fn()> = OnceLock::new();

/// From now on, each thread remembers its [`latest`] panic. A panic that will abort the process calls
/// `before_abort`, after the program's own hook.
pub(crate) fn watch(before_abort: fn()) {
    let _ = BEFORE_ABORT.set(before_abort);
    static INSTALL: Once = Once::new();
    // The hook cannot be changed during a panic. A later call can still do it.
    if !panicking() {
        INSTALL.call_once(install);
    }
}

/// This thread's latest panic, if it began at or after `since_ns`. `resume_unwind` calls no hook, so
/// this need not be the panic that is unwinding.
pub(crate) fn latest(since_ns: u64) -> Option<Panic> {
    let latest = LATEST.try_with(|latest| latest.borrow().clone()).ok()?;
    latest.filter(|panic| panic.time_ns >= since_ns)
}

/// Keeps [`latest`] working in the destructor of a thread-local that is first used after this call.
pub(crate) fn outlive_later_thread_locals() {
    let _ = LATEST.try_with(|_| ());
}

fn install() {
    let previous = panic::take_hook();
    let hook = Hook;
    panic::set_hook(Box::new(move |info| {
        hook.note(info);
        previous(info);
        if let Some(before_abort) = BEFORE_ABORT.get().filter(|_| will_abort(info)) {
            before_abort();
        }
    }));
}

/// A panic also aborts where it cannot unwind: in a destructor during another, or out of an
/// `extern "C"` function. Stable Rust tells that only in the `Debug` text.
fn will_abort(info: &PanicHookInfo<'_>) -> bool {
    cfg!(panic = "abort") || format!("{info:?}").contains(" }, can_unwind: false")
}

struct Hook;

impl Hook {
    fn note(&self, info: &PanicHookInfo<'_>) {
        // The standard library's second panic only announces the abort. The first has the cause.
        let is_sequel = info.payload_as_str() == Some("panic in a function that cannot unwind");
        if is_sequel && latest(0).is_some() {
            return;
        }
        let panic = Panic {
            message: info.payload_as_str().map(str::to_owned),
            location: info.location().map(|at| (at.file().to_owned(), at.line())),
            time_ns: now_ns(),
        };
        let _ = LATEST.try_with(|latest| latest.replace(Some(panic)));
    }
}

/// `set_hook` has released its lock by the time that it drops the hook which it replaced.
impl Drop for Hook {
    fn drop(&mut self) {
        if !panicking() {
            install();
        }
    }
}
