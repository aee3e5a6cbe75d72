//! The few things that the layer needs from the C library, and locks that do not poison.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::loaded::Symbol;

type SignalSet = [u64; 16];
type Handler = Option<extern "C" fn()>;

const CLOCK_MONOTONIC: c_int = 1;
const MAP_SHARED: c_int = 1;
const PROT_READ: c_int = 1;
const MSG_NOSIGNAL: c_int = 0x4000;
const RLIMIT_FSIZE: c_int = 1;
const RTLD_LAZY: c_int = 1;
const RTLD_DL_SYMENT: c_int = 1;
const SIG_SETMASK: c_int = 2;

unsafe extern "C" {
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
    pub safe fn pthread_atfork(before: Handler, in_parent: Handler, in_child: Handler) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    safe fn sigfillset(set: &mut SignalSet) -> c_int;
    safe fn pthread_sigmask(how: c_int, new: &SignalSet, old: &mut SignalSet) -> c_int;
    fn mmap(
        at: *mut c_void,
        length: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dladdr1(
        address: *const c_void,
        info: &mut [usize; 4],
        symbol: &mut Option<&'static Symbol>,
        flags: c_int,
    ) -> c_int;
    fn send(socket: c_int, bytes: *const c_void, length: usize, flags: c_int) -> isize;
}

pub fn now_ns() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    let [seconds, nanoseconds] = time;
    seconds as u64 * 1_000_000_000 + nanoseconds as u64
}

/// The kernel's id of this thread, or zero. `gettid` would need a newer C library than Rust does.
pub fn thread_id() -> u32 {
    fn read() -> Option<u32> {
        let path = std::fs::read_link("/proc/thread-self").ok()?;
        path.file_name()?.to_str()?.parse().ok()
    }
    thread_local!(static ID: u32 = read().unwrap_or(0));
    ID.try_with(|id| *id).unwrap_or(0)
}

pub fn program_name() -> Arc<str> {
    let first = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&first).file_name();
    name.map_or("program".into(), |name| name.to_string_lossy().into())
}

/// A shared library, which is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    /// glibc's `RTLD_DEFAULT`.
    pub const ALL_LOADED: Self = Self(0);

    pub fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string, and names one of NVIDIA's libraries.
        let handle = unsafe { dlopen(path.as_ptr(), RTLD_LAZY) };
        (!handle.is_null()).then(|| Self(handle.expose_provenance()))
    }

    pub fn address(self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the library is loaded, and the name is a C string.
        let address =
            unsafe { dlsym(std::ptr::with_exposed_provenance_mut(self.0), name.as_ptr()) };
        (!address.is_null()).then_some(address)
    }

    /// # Safety
    ///
    /// `Function` is the type of a pointer to the function of this name.
    pub unsafe fn function<Function: Copy>(self, name: &CStr) -> Option<Function> {
        // SAFETY: as the caller has promised.
        Some(unsafe { std::mem::transmute_copy(&self.address(name)?) })
    }
}

/// A function's entry in the table of symbols of its library, which must stay loaded.
pub fn symbol_at(function: *const c_void) -> Option<&'static Symbol> {
    let mut symbol = None;
    dladdr1(function, &mut [0; 4], &mut symbol, RTLD_DL_SYMENT);
    symbol
}

/// The size past which this process may not write to a file.
pub fn max_file_bytes() -> u64 {
    let mut limits = [0; 2];
    getrlimit(RLIMIT_FSIZE, &mut limits);
    let [soft, _hard] = limits;
    soft
}

/// The first byte of a file that is never shortened, as other processes change it. It may only be loaded.
pub fn map_first_byte(file: &File) -> Option<&'static AtomicU8> {
    if file.metadata().ok()?.len() == 0 {
        return None;
    }
    // SAFETY: the mapping is new and is never removed, and the file has that byte.
    unsafe {
        let byte = mmap(
            std::ptr::null_mut(),
            1,
            PROT_READ,
            MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        (byte as isize != -1).then(|| &*byte.cast())
    }
}

/// A write that cannot raise SIGPIPE.
pub fn write_quietly(socket: &UnixStream, bytes: &[u8]) -> io::Result<usize> {
    let (socket, start) = (socket.as_raw_fd(), bytes.as_ptr().cast());
    // SAFETY: the pointer and the length describe `bytes`.
    let sent = unsafe { send(socket, start, bytes.len(), MSG_NOSIGNAL) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    let (mut all, mut before) = ([0; 16], [0; 16]);
    sigfillset(&mut all);
    pthread_sigmask(SIG_SETMASK, &all, &mut before);
    // Without the thread, results still go out at the program's waits and submits, or at its exit.
    let _ = std::thread::Builder::new().name(name.into()).spawn(work);
    pthread_sigmask(SIG_SETMASK, &before, &mut all);
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}
