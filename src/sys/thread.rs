//! Starting tenzr's threads, and what each thread keeps: its id, its name, and whether it is muted.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

struct Identity {
    id: Cell<u64>,
    /// Differs between any two threads, and changes with a thread's name. Zero until it is needed.
    stamp: Cell<u64>,
    is_ours: Cell<bool>,
    may_wait: Cell<bool>,
}

thread_local! {
    static IDENTITY: Identity = const {
        Identity {
            id: Cell::new(0),
            stamp: Cell::new(0),
            is_ours: Cell::new(false),
            may_wait: Cell::new(false),
        }
    };
    static NAME: RefCell<Option<String>> = const { RefCell::new(None) };
}

static NEXT_STAMP: AtomicU64 = AtomicU64::new(1);

/// Starts one of tenzr's threads. It inherits a mask that blocks every asynchronous signal, so it
/// never takes one that is meant for the program, and a closed pipe is a mere error to it.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    #[cfg(unix)]
    let _blocked = super::signal_mask::Blocked::new();
    let builder = std::thread::Builder::new().name(name.into());
    RUNNING.fetch_add(1, Ordering::Relaxed);
    let counted = scopeguard::guard((), |()| {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    });
    builder.spawn(|| {
        let _counted = counted;
        allowing_waits(run)
    })
}

/// How many of the threads that [`spawn`] started in this process are running.
static RUNNING: AtomicU64 = AtomicU64::new(0);

/// Whether every thread of the program's has ended, the first one too, and only tenzr's are left.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn are_only_ours_left() -> bool {
    let ours = RUNNING.load(Ordering::Relaxed);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = |name| status.split_once(name)?.1.split_whitespace().next();
    // The first thread stays in the count, as a zombie.
    field("\nState:") == Some("Z")
        && field("\nThreads:").and_then(|count| count.parse().ok()) == Some(ours + 1)
        && RUNNING.load(Ordering::Relaxed) == ours
}

/// Whether this thread can wait without holding the program up: true for tenzr's own threads, and for one of
/// the program's that is inside a flush.
pub(crate) fn may_wait() -> bool {
    identity(|own| own.may_wait.get())
}

pub(crate) fn allowing_waits<T>(run: impl FnOnce() -> T) -> T {
    let before = identity(|own| own.may_wait.replace(true));
    let result = run();
    identity(|own| own.may_wait.set(before));
    result
}

/// It has no destructor, so this cannot fail. `try_with` is inlined, and `with` is not.
#[inline(always)]
fn identity<T: Default>(visit: impl FnOnce(&Identity) -> T) -> T {
    IDENTITY.try_with(visit).unwrap_or_default()
}

/// This thread's id: the system's own on Linux and macOS, where other profilers show the same one.
#[inline(always)]
pub(crate) fn id() -> u64 {
    identity(|own| {
        if own.id.get() == 0 {
            own.id.set(system_id());
        }
        own.id.get()
    })
}

#[cold]
fn system_id() -> u64 {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    // SAFETY: `gettid` takes no arguments and cannot fail.
    return unsafe { libc::syscall(libc::SYS_gettid) } as u64;
    #[cfg(target_vendor = "apple")]
    {
        let mut id = 0;
        // SAFETY: the null thread means the calling one, and `id` is valid for the write.
        unsafe { libc::pthread_threadid_np(0, &mut id) };
        id
    }
    #[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
    NEXT_STAMP.fetch_add(1, Ordering::Relaxed)
}

/// Names this thread in the spans that it opens from now on.
pub(crate) fn set_name(name: &str) {
    let _ = NAME.try_with(|own| own.replace(Some(name.to_owned())));
    identity(|own| own.stamp.set(0));
}

/// Replaces `name` with this thread's.
pub(crate) fn copy_name(name: &mut String) {
    name.clear();
    let _ = NAME.try_with(|own| {
        let from_std = || std::thread::current().name().unwrap_or("").to_owned();
        name.push_str(own.borrow_mut().get_or_insert_with(from_std));
    });
}

/// Returns this thread's id, and brings `name` up to date. `stamp` goes with `name`, and tells
/// whether that still holds this thread's name from an earlier call.
#[inline(always)]
pub(crate) fn id_and_name(name: &mut String, stamp: &mut u64) -> u64 {
    let (id, own_stamp) = identity(|own| (own.id.get(), own.stamp.get()));
    if own_stamp != 0 && own_stamp == *stamp {
        return id;
    }
    *stamp = self::stamp();
    copy_name(name);
    self::id()
}

#[cold]
fn stamp() -> u64 {
    identity(|own| {
        if own.stamp.get() == 0 {
            own.stamp.set(NEXT_STAMP.fetch_add(1, Ordering::Relaxed));
        }
        own.stamp.get()
    })
}

/// Marks this thread as one of tenzr's own, whose work is never traced.
pub(crate) fn mute() {
    identity(|own| own.is_ours.set(true));
}

#[inline]
pub(crate) fn is_muted() -> bool {
    identity(|own| own.is_ours.get())
}

/// A forked child has one thread, with a new id.
#[cfg(unix)]
pub(super) fn forget_parents() {
    RUNNING.store(0, Ordering::Relaxed);
    identity(|own| (own.id.take(), own.stamp.take()));
}
