//! Finds CUPTI, and declares the part of its API that is used. `.ci/checks/cupti.py` holds the tests' mock, and
//! through it these declarations, to NVIDIA's headers.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use crate::loaded::LoadedFile;
use crate::sys::Library;

pub type Status = u32;
pub type Subscriber = usize;
pub type Callback = unsafe extern "C" fn(*mut c_void, domain: u32, id: u32, data: *const c_void);
pub type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
pub type Clock = extern "C" fn() -> u64;

pub const SUCCESS: Status = 0;
pub const MULTIPLE_SUBSCRIBERS: Status = 39;
pub const DRIVER_API: u32 = 1;
/// Also hands back the buffers that have incomplete records.
pub const FLUSH_FORCED: u32 = 1;

/// The newest first.
const MAJOR_VERSIONS: [&str; 3] = ["13", "12", "11"];
/// Where CUPTI lies, seen from the folder of the runtime: in a toolkit, and in NVIDIA's wheels.
const BESIDE_RUNTIME: [&str; 4] = [
    ".",
    "../extras/CUPTI/lib64",
    "../../../extras/CUPTI/lib64",
    "../../cuda_cupti/lib",
];
const TOOLKIT_FOLDERS: [&str; 2] = [
    "/usr/local/cuda/lib64",
    "/usr/local/cuda/extras/CUPTI/lib64",
];

static CUPTI: OnceLock<Cupti> = OnceLock::new();

macro_rules! functions {
    ($($field:ident = $name:literal: fn($($argument:ty),*);)*) => {
        /// CUPTI's own functions, which no hook stands in front of.
        pub struct Cupti {
            pub library: Library,
            $(pub $field: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Cupti {
            fn of(library: Library) -> Result<Self, String> {
                let lacks = |name: &CStr| format!("its CUPTI is too old to have {name:?}");
                Ok(Self {
                    // SAFETY: these are the types in CUPTI's headers.
                    $($field: unsafe { library.function($name) }.ok_or_else(|| lacks($name))?,)*
                    library,
                })
            }
        }
    };
}

functions! {
    subscribe = c"cuptiSubscribe": fn(&mut Subscriber, Callback, *mut c_void);
    unsubscribe = c"cuptiUnsubscribe": fn(Subscriber);
    enable_callback = c"cuptiEnableCallback": fn(u32, Subscriber, u32, u32);
    callback_name = c"cuptiGetCallbackName": fn(u32, u32, &mut *const c_char);
    enable = c"cuptiActivityEnable": fn(u32);
    disable = c"cuptiActivityDisable": fn(u32);
    register_buffers = c"cuptiActivityRegisterCallbacks": fn(BufferRequested, BufferCompleted);
    register_clock = c"cuptiActivityRegisterTimestampCallback": fn(Clock);
    flush = c"cuptiActivityFlushAll": fn(u32);
    next_record = c"cuptiActivityGetNextRecord": fn(*mut u8, usize, &mut *const u8);
    dropped_records = c"cuptiActivityGetNumDroppedRecords": fn(*mut c_void, u32, &mut usize);
    timestamp = c"cuptiGetTimestamp": fn(&mut u64);
    result_string = c"cuptiGetResultString": fn(Status, &mut *const c_char);
}

impl Cupti {
    /// Two copies in one process would fight over the driver, so it takes the program's if there is one.
    pub fn load() -> Result<&'static Self, String> {
        let library = candidates().iter().find_map(|path| {
            let path = CString::new(path.as_os_str().as_bytes()).ok()?;
            Library::open(&path)
        });
        let library = library.ok_or(
            "CUPTI (libcupti.so) was not found; install the one for the program's CUDA, \
             and add its folder to LD_LIBRARY_PATH",
        )?;
        let cupti = Self::of(library)?;
        Ok(CUPTI.get_or_init(|| cupti))
    }

    pub fn get() -> Option<&'static Self> {
        CUPTI.get()
    }

    /// Why the program's own profiler is, or may be, recording this kind already.
    ///
    /// Call it only after subscribing, since CUPTI crashes if it has no list of subscribers yet.
    pub fn earlier_user(&self, kind: u32) -> Option<String> {
        match self.is_recording(kind) {
            Some(true) => Some("its own profiler had CUPTI before CUDA was initialised".into()),
            Some(false) => None,
            None => self.possible_profiler().map(|file| {
                format!(
                    "{file} may have a profiler running, which only CUPTI 13.2 or later can tell"
                )
            }),
        }
    }

    /// A file that has bound the function with which a profiler begins. Under lazy binding, it has called that.
    fn possible_profiler(&self) -> Option<String> {
        let name = c"cuptiActivityRegisterCallbacks";
        let address = self.library.address(name)?;
        let mut found = None;
        LoadedFile::for_each(|file, path| {
            let path = Path::new(std::ffi::OsStr::from_bytes(path.to_bytes()));
            let file_name = path.file_name().unwrap_or("the program".as_ref());
            let entries = file.entries(name).unwrap_or_default();
            let has_bound = entries.iter().any(|entry| entry.load(SeqCst) == address);
            // PyTorch's profiler initialises CUDA first.
            let is_pytorch = file_name.as_bytes().starts_with(b"libtorch");
            if has_bound && !is_pytorch && !file.contains(address.addr()) {
                found = Some(file_name.to_string_lossy().into_owned());
            }
        });
        found
    }

    /// `None` before CUPTI 13.2. A flush is no test, since it succeeds even with no callbacks.
    fn is_recording(&self, kind: u32) -> Option<bool> {
        type EnabledKinds =
            extern "C" fn(Subscriber, &mut [u32; 128], &mut u32, &mut u32) -> Status;
        // SAFETY: that is the type in the header.
        let list = unsafe {
            self.library
                .function::<EnabledKinds>(c"cuptiActivityGetEnabledKinds")
        };
        let (mut kinds, mut count) = ([0; 128], 0);
        (list?(0, &mut kinds, &mut 128, &mut count) == SUCCESS).then(|| kinds.contains(&kind))
    }

    /// `request` completes "CUPTI refused to".
    pub fn check(&self, request: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: CUPTI gives a static string, or none.
        let name = unsafe { text_from(|text| (self.result_string)(status, text)) };
        let name = name.unwrap_or(c"an unknown error").to_string_lossy();
        let cause = match status {
            MULTIPLE_SUBSCRIBERS => "another profiler or a debugger has it",
            _ => "it may not fit the driver, or there is no GPU that it supports",
        };
        Err(format!(
            "CUPTI refused to {request}, with {name} ({status}); {cause}"
        ))
    }
}

/// # Safety
///
/// `ask` leaves its argument alone, or points it at a C string that is never freed.
pub unsafe fn text_from(ask: impl FnOnce(&mut *const c_char) -> Status) -> Option<&'static CStr> {
    let mut text = std::ptr::null();
    let has_text = ask(&mut text) == SUCCESS && !text.is_null();
    // SAFETY: as the caller has promised.
    has_text.then(|| unsafe { CStr::from_ptr(text) })
}

fn candidates() -> Vec<PathBuf> {
    if let Some((loaded, _)) = loaded_library("libcupti") {
        return vec![loaded];
    }
    let runtime = loaded_library("libcudart");
    // An empty folder leaves the search to the loader.
    let mut folders = vec![PathBuf::new()];
    let mut versions = Vec::from(MAJOR_VERSIONS.map(String::from));
    if let Some((path, version)) = runtime {
        folders.extend(BESIDE_RUNTIME.map(|folder| path.with_file_name(folder)));
        if let Some(version) = version {
            versions = vec![version];
        }
    }
    folders.extend(TOOLKIT_FOLDERS.map(PathBuf::from));
    let files = versions.iter().map(|major| format!("libcupti.so.{major}"));
    let paths = files.flat_map(|file| folders.iter().map(move |folder| folder.join(&file)));
    paths.collect()
}

/// The path and the major version of a library whose file's name begins so. A wheel may add a hash to that.
fn loaded_library(stem: &str) -> Option<(PathBuf, Option<String>)> {
    let mut found = None;
    LoadedFile::for_each(|_, path| {
        let path = Path::new(std::ffi::OsStr::from_bytes(path.to_bytes()));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if found.is_none() && name.split(['.', '-']).next() == Some(stem) {
            let version = name
                .split_once(".so.")
                .and_then(|(_, all)| all.split('.').next());
            found = Some((path.to_owned(), version.map(String::from)));
        }
    });
    found
}
