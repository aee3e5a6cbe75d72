//! The device functions that the layer stands in for. Each passes the program's call on.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::device::Device;
use crate::exit;
use crate::lookup::{Latest, Table};
use crate::vk::{self, Function, Handle};

/// Declares a module's hooks, and a `Next` that holds where each of them leads.
///
/// `[vkName, vkNameKHR](device, next; handle, …) { … }` declares one hook under each name. Its body
/// has the `Device` of the handle, and the function of that name in the next layer. The body is
/// unsafe code that relies on one thing: the program has kept Vulkan's rules for this call.
macro_rules! hooks {
    ($module:ident: $([$($name:ident),+] $signature:tt $(-> $result:ty)? $body:block)*) => {
        hooks!(@table $($($name)+)*);
        $(hooks!(@names $module [$($name)+] $signature ($($result)?) $body);)*
    };
    (@table $($name:ident)*) => {
        pub struct Next {
            $($name: Option<$crate::vk::Function>,)*
        }

        impl Next {
            pub fn load(find: impl Fn(&std::ffi::CStr) -> Option<$crate::vk::Function>) -> Self {
                let find = |name: &str| find(std::ffi::CStr::from_bytes_with_nul(name.as_bytes()).ok()?);
                Self { $($name: find(concat!(stringify!($name), "\0")),)* }
            }
        }

        pub fn find(name: &str) -> Option<*const ()> {
            match name {
                $(stringify!($name) => Some($name as *const ()),)*
                _ => None,
            }
        }
    };
    (@names $module:ident [$($name:ident)+] $signature:tt $result:tt $body:block) => {
        $(hooks!(@one $module $name $signature $result $body);)+
    };
    (@one $module:ident $name:ident
        ($device:ident, $next:ident; $handle:ident $(, $argument:ident: $type:ty)*)
        ($($result:ty)?) $body:block
    ) => {
        unsafe extern "system" fn $name(
            $handle: $crate::vk::Handle $(, $argument: $type)*
        ) $(-> $result)? {
            // SAFETY: the program has kept Vulkan's rules, and the next layer's function of this
            // name has this signature.
            unsafe {
                if let Some(hooked) = $crate::hooks::Hooked::of($handle)
                    && let Some(next) = hooked.next.$module.$name
                {
                    let $device = &hooked.device;
                    let $next: unsafe extern "system" fn(
                        $crate::vk::Handle $(, $type)*
                    ) $(-> $result)? = $crate::vk::cast(next);
                    $body
                } else {
                    $(<$result>::from($crate::vk::ERROR_INITIALIZATION_FAILED))?
                }
            }
        }
    };
}

/// The name of work that is called after its command.
macro_rules! name {
    ($text:literal) => {{
        static NAME: std::sync::LazyLock<$crate::naming::Name> = std::sync::LazyLock::new(|| {
            $crate::naming::Name::new($text.into(), $crate::naming::Origin::Own)
        });
        &NAME
    }};
}

mod commands;
mod lifetimes;
mod memory;
mod names;
mod other_work;
mod render;
mod submit;
mod work;

/// How long a process that exits waits for the work that its devices still have.
const EXIT_WAIT: Duration = Duration::from_secs(1);

/// By the loader's dispatch key.
static DEVICES: Table<Hooked> = Table::new();
/// The process that made the latest device.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// A device, and where the program's calls to it go on to.
pub struct Hooked {
    device: Device,
    pub get_proc_addr: vk::GetProcAddr,
    next: Next,
    process: u32,
}

impl Hooked {
    /// # Safety
    ///
    /// The device has just been made, and both functions search the next layer for it.
    pub unsafe fn add(
        device: Device,
        get_proc_addr: vk::GetProcAddr,
        find_next: impl Fn(&CStr) -> Option<Function>,
    ) {
        // SAFETY: the device is alive.
        let Some(key) = (unsafe { vk::dispatch_key(device.timer.driver.handle) }) else {
            return;
        };
        let hooked = Self {
            device,
            get_proc_addr,
            next: Next::load(find_next),
            process: std::process::id(),
        };
        OWNER.store(hooked.process, Relaxed);
        DEVICES.insert(key, hooked);
        exit::run_at_exit(&exit::FOR_VULKAN, at_exit);
    }

    /// # Safety
    ///
    /// The handle is null, or a device, a queue or a command buffer that is alive for `'a`.
    pub unsafe fn of<'a>(handle: Handle) -> Option<&'a Self> {
        thread_local!(static LATEST: Latest<Hooked> = const { Latest::new() });
        // SAFETY: as the caller has promised.
        unsafe { DEVICES.borrow(vk::dispatch_key(handle)?, &LATEST) }
    }

    /// Forgets a device. What the layer knows of it lives on for as long as the result does.
    ///
    /// # Safety
    ///
    /// The program is destroying the device, which is still alive.
    #[must_use]
    unsafe fn remove(handle: Handle) -> Option<Arc<Self>> {
        // SAFETY: as the caller has promised.
        DEVICES.remove(unsafe { vk::dispatch_key(handle) }?)
    }
}

/// Many programs never destroy their device. A forked child leaves its parent's devices alone.
fn at_exit(may_wait: bool) {
    let process = std::process::id();
    if OWNER.load(Relaxed) != process {
        return;
    }
    let mut time_left = if may_wait { EXIT_WAIT } else { Duration::ZERO };
    for hooked in DEVICES.values() {
        if hooked.process == process {
            let reporter = &hooked.device.timer.reporter;
            reporter.wait_for_device(&mut time_left);
            reporter.close();
        }
    }
}

struct Next {
    commands: commands::Next,
    lifetimes: lifetimes::Next,
    memory: memory::Next,
    names: names::Next,
    other_work: other_work::Next,
    render: render::Next,
    submit: submit::Next,
    work: work::Next,
}

impl Next {
    fn load(find: impl Fn(&CStr) -> Option<Function>) -> Self {
        Self {
            commands: commands::Next::load(&find),
            lifetimes: lifetimes::Next::load(&find),
            memory: memory::Next::load(&find),
            names: names::Next::load(&find),
            other_work: other_work::Next::load(&find),
            render: render::Next::load(&find),
            submit: submit::Next::load(&find),
            work: work::Next::load(&find),
        }
    }
}

/// The hook for a function, if there is one.
pub fn find(name: &CStr) -> Option<Function> {
    let name = name.to_str().ok()?;
    let modules = [
        commands::find,
        lifetimes::find,
        memory::find,
        names::find,
        other_work::find,
        render::find,
        submit::find,
        work::find,
    ];
    let hook = modules.iter().find_map(|find| find(name))?;
    // SAFETY: it is the address of a function, which the loader casts back to its own type.
    Some(unsafe { std::mem::transmute::<*const (), Function>(hook) })
}
