//! An Intel GPU's utilisation and memory, from Level Zero's Sysman API (`zes_api.h`).

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

use super::counter::Tick;
use super::field::{self, Field};
use super::probe::Probe;
use super::{Category, fork};
use crate::sys::text::error_chain;
use crate::{Error, ErrorKind};

const LIBRARY: &str = "libze_loader.so.1";

type Code = u32;
const SUCCESS: Code = 0;

/// `zes_engine_group_t`: the compute and render engines, singly or together.
const COMPUTE_GROUPS: &[u32] = &[1, 4, 5, 12];
const MEDIA_GROUPS: &[u32] = &[2, 9, 14];
/// The mean of all engines, which idle video and copy engines pull down.
const WHOLE_DEVICE_GROUP: &[u32] = &[0];
const MEMORY_ON_DEVICE: u32 = 1;

/// A driver, a device, an engine group or a memory module. Sysman never frees one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Handle(*mut c_void);

// SAFETY: each function used here may be called from several threads at once.
unsafe impl Send for Handle {}

/// The start of each structure that can be extended.
#[repr(C)]
struct Tagged<T> {
    tag: u32,
    next: *mut c_void,
    fields: T,
}

/// What follows the start of a [`Tagged`] structure.
trait Fields: Default {
    const TAG: u32;
}

macro_rules! structures {
    ($($name:ident = $tag:literal { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Default)]
        #[repr(C)]
        struct $name { $($field: $type),* }

        impl Fields for $name {
            const TAG: u32 = $tag;
        }
    )*};
}

structures! {
    PciProperties = 0x2 { address: [u32; 4], _speed: [i64; 2], _has_counters: [u8; 3] }
    EngineProperties = 0x5 { group: u32, _on_tile: u8, _tile: u32 }
    MemoryProperties = 0xb {
        _kind: u32, _on_tile: u8, _tile: u32, location: u32, physical_bytes: u64, _bus: [i32; 2]
    }
    MemoryState = 0x1e { _health: u32, free_bytes: u64, allocatable_bytes: u64 }
}

/// Both are in one unit, which the driver chooses.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Activity {
    active: u64,
    elapsed: u64,
}

type List = unsafe extern "C" fn(Handle, *mut u32, *mut Handle) -> Code;
type Get<T> = unsafe extern "C" fn(Handle, *mut Tagged<T>) -> Code;

struct Sysman {
    start: unsafe extern "C" fn(u32) -> Code,
    drivers: unsafe extern "C" fn(*mut u32, *mut Handle) -> Code,
    devices: List,
    engines: List,
    memories: List,
    pci: Get<PciProperties>,
    engine: Get<EngineProperties>,
    memory: Get<MemoryProperties>,
    memory_state: Get<MemoryState>,
    activity: unsafe extern "C" fn(Handle, *mut Activity) -> Code,
}

impl Sysman {
    /// The library stays loaded, since the program may use it too.
    fn get() -> Result<&'static Self, String> {
        static SYSMAN: OnceLock<Result<Sysman, String>> = OnceLock::new();
        // Sysman can be started in one of two ways, and `zesInit` would shut the program's out.
        if std::env::var_os("ZES_ENABLE_SYSMAN").is_some_and(|value| value != "0") {
            return Err("ZES_ENABLE_SYSMAN is set, so Level Zero is left to the program".into());
        }
        fork::check().map_err(|error| error.to_string())?;
        let sysman = SYSMAN.get_or_init(|| Self::load().map_err(|error| error_chain(&error)));
        let sysman = sysman.as_ref().map_err(String::clone)?;
        // SAFETY: the flags may be zero. The call may be repeated, and a forked child must do so.
        match unsafe { (sysman.start)(0) } {
            SUCCESS => Ok(sysman),
            code => Err(format!("zesInit failed with Level Zero error {code:#x}")),
        }
    }

    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: this is Level Zero's loader, and `zes_api.h` gives each symbol its field's type.
        unsafe {
            let library = Box::leak(Box::new(Library::new(LIBRARY)?));
            Ok(Self {
                start: *library.get("zesInit")?,
                drivers: *library.get("zesDriverGet")?,
                devices: *library.get("zesDeviceGet")?,
                engines: *library.get("zesDeviceEnumEngineGroups")?,
                memories: *library.get("zesDeviceEnumMemoryModules")?,
                pci: *library.get("zesDevicePciGetProperties")?,
                engine: *library.get("zesEngineGetProperties")?,
                memory: *library.get("zesMemoryGetProperties")?,
                memory_state: *library.get("zesMemoryGetState")?,
                activity: *library.get("zesEngineGetActivity")?,
            })
        }
    }

    /// `pci_address` is as Linux writes it.
    fn device_at(&self, pci_address: &str) -> Option<Handle> {
        // SAFETY: `handles` gives a count, and null or room for that many.
        let drivers = handles(|count, room| unsafe { (self.drivers)(count, room) });
        let mut devices = (drivers.into_iter()).flat_map(|driver| list(self.devices, driver));
        devices.find(|&device| {
            get(self.pci, device).is_some_and(|pci| {
                let [domain, bus, slot, function] = pci.address;
                format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}") == pci_address
            })
        })
    }

    fn activity(&self, engine: Handle) -> Option<Activity> {
        let mut activity = Activity::default();
        // SAFETY: the handle is an engine's, and the call writes one structure.
        (unsafe { (self.activity)(engine, &mut activity) } == SUCCESS).then_some(activity)
    }
}

fn handles(call: impl Fn(&mut u32, *mut Handle) -> Code) -> Vec<Handle> {
    let mut count = 0;
    if call(&mut count, null_mut()) != SUCCESS || count == 0 {
        return Vec::new();
    }
    let mut found = vec![Handle(null_mut()); count as usize];
    let listed = call(&mut count, found.as_mut_ptr()) == SUCCESS;
    found.truncate(if listed { count as usize } else { 0 });
    found
}

fn list(function: List, owner: Handle) -> Vec<Handle> {
    // SAFETY: `owner` is of the function's kind. `handles` gives null, or room for `count`.
    handles(|count, room| unsafe { function(owner, count, room) })
}

fn get<T: Fields>(function: Get<T>, handle: Handle) -> Option<T> {
    let mut answer = Tagged {
        tag: T::TAG,
        next: null_mut(),
        fields: T::default(),
    };
    // SAFETY: `handle` is of the function's kind, and the call writes within the structure.
    (unsafe { function(handle, &mut answer) } == SUCCESS).then_some(answer.fields)
}

/// Adds what Sysman offers for the card at `pci_address`, and says in `skipped` why it does not.
pub(super) fn add_sensors(probe: &mut Probe, pci_address: &str, skipped: &mut Vec<Error>) {
    let categories = [Category::General, Category::Memory, Category::Graphics];
    if !categories.into_iter().any(|category| probe.wants(category)) {
        return;
    }
    let _call = fork::DriverCall::begin();
    let id = probe.device.id.clone();
    let mut skip = |what: &str, why: &str| {
        let message = format!("no {what} for {id}: {why}");
        skipped.push(Error::new(ErrorKind::Unavailable, message));
    };
    let found = Sysman::get().and_then(|sysman| match sysman.device_at(pci_address) {
        Some(device) => Ok((sysman, device)),
        None => Err(format!("Level Zero lists no GPU at {pci_address}")),
    });
    let (sysman, device) = match found {
        Ok(found) => found,
        Err(why) => return skip("utilisation or memory", &why),
    };
    probe.calls_a_library = true;
    add_memory(probe, sysman, device);

    let all = list(sysman.engines, device);
    let engines = |groups: &[u32]| {
        let is_wanted = |handle: &Handle| {
            get(sysman.engine, *handle).is_some_and(|engine| groups.contains(&engine.group))
                && sysman.activity(*handle).is_some()
        };
        let wanted = all.iter().copied().filter(is_wanted);
        Some(wanted.collect::<Vec<_>>()).filter(|wanted| !wanted.is_empty())
    };
    match engines(COMPUTE_GROUPS).or_else(|| engines(WHOLE_DEVICE_GROUP)) {
        Some(engines) => add_busiest(probe, field::UTILIZATION, sysman, engines),
        None if probe.wants(Category::General) => skip(
            "utilisation",
            "Level Zero cannot read its engines, which takes root or CAP_PERFMON by default",
        ),
        None => {}
    }
    if let Some(engines) = engines(MEDIA_GROUPS) {
        add_busiest(probe, field::VIDEO_BUSY, sysman, engines);
    }
}

fn add_busiest(
    probe: &mut Probe,
    field: &'static Field,
    sysman: &'static Sysman,
    engines: Vec<Handle>,
) {
    let mut engines: Vec<_> = engines
        .into_iter()
        .map(|handle| (handle, Load::default()))
        .collect();
    probe.sensor(field.category, move |tick, out| {
        let shares = (engines.iter_mut())
            .filter_map(|(handle, load)| load.share(sysman.activity(*handle)?, tick));
        out.put(field, shares.reduce(f64::max));
    });
}

#[derive(Default)]
struct Load {
    last: Option<Activity>,
    share: Option<f64>,
}

impl Load {
    fn share(&mut self, now: Activity, tick: Tick) -> Option<f64> {
        let last = self.last.replace(now).filter(|_| !tick.after_gap);
        let step = last.and_then(|last| {
            (now.active.checked_sub(last.active)).zip(now.elapsed.checked_sub(last.elapsed))
        });
        // The driver's time may stand still between close samples.
        if !matches!(step, Some((_, 0))) {
            self.share = step.map(|(active, elapsed)| (active as f64 / elapsed as f64).min(1.0));
        }
        self.share
    }
}

/// An integrated GPU's module is the system's memory, which the CPU's device reports.
fn add_memory(probe: &mut Probe, sysman: &'static Sysman, device: Handle) {
    let on_device = |module| {
        let memory = get(sysman.memory, module)?;
        (memory.location == MEMORY_ON_DEVICE).then_some((module, memory.physical_bytes))
    };
    let modules = list(sysman.memories, device).into_iter();
    let modules: Vec<_> = modules.filter_map(on_device).collect();
    probe.sensor(Category::Memory, move |_, out| {
        let (mut free, mut total) = (0.0, 0.0);
        for &(module, physical_bytes) in &modules {
            let Some(state) = get(sysman.memory_state, module) else {
                return;
            };
            free += state.free_bytes as f64;
            // A driver may give zero for either size.
            total += physical_bytes.max(state.allocatable_bytes) as f64;
        }
        if total > 0.0 {
            out.put(field::MEMORY_USED, Some(total - free));
            out.put(field::MEMORY_FREE, Some(free));
            out.put(field::MEMORY_TOTAL, Some(total));
        }
    });
}
