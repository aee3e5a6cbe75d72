//! Why an AMD GPU's clocks are held down, from the binary table `gpu_metrics`.
//!
//! The layouts are the `gpu_metrics_v*` structures of the kernel's `kgd_pp_interface.h`. The kernel
//! fills what the firmware does not report with ones.

use std::path::PathBuf;

use super::probe::Probe;
use super::{Category, field, sysfs};

// The kernel's `SMU_THROTTLER_*_BIT` groups.
const POWER_AND_CURRENT: u64 = 0xffff_ffff;
const THERMAL: u64 = 0xff_ffff << 32;
const HOTSPOT: u64 = 1 << 36;

#[derive(Clone, Copy)]
struct Causes {
    power: bool,
    thermal: bool,
    other: Option<bool>,
}

/// The MI300's counters, in the table's order: the firmware's cycles, and then the cycles spent
/// under PROCHOT, the power limit, and the socket's, regulators' and memory's thermal limits.
type Residencies = [Option<u32>; 6];

pub(super) fn add_sensor(probe: &mut Probe, metrics: PathBuf) {
    if !metrics.exists() {
        return;
    }
    let mut history = History::default();
    probe.sensor(Category::Clock, move |tick, out| {
        if tick.after_gap {
            history = History::default();
        }
        let mut page = [0; 4096];
        let table = sysfs::head(&metrics, &mut page).unwrap_or_default();
        if let Some(causes) = flags(table).or_else(|| history.advance(residencies(table)?)) {
            out.flag(field::THROTTLED_POWER, causes.power);
            out.flag(field::THROTTLED_THERMAL, causes.thermal);
            out.put(field::THROTTLED_OTHER, causes.other.map(f64::from));
        }
    });
}

/// `indep_throttle_status`, of versions 1.3 and 2.2 to 2.4. The flags of the other versions differ
/// in meaning from chip to chip.
fn flags(table: &[u8]) -> Option<Causes> {
    let word = |at| Some(u64::from_le_bytes(bytes(table, at)?)).filter(|bits| *bits != u64::MAX);
    let bits = match bytes(table, 0)? {
        // RDNA 3 and 4 raise the hotspot bit even when idle and cool.
        [_, _, 1, 3, _, _, low, high] if u16::from_le_bytes([low, high]) < 90 => {
            word(112)? & !HOTSPOT
        }
        [_, _, 1, 3, ..] => word(112)?,
        [_, _, 2, 2..=4, ..] => word(120)?,
        _ => return None,
    };
    Some(Causes {
        power: bits & POWER_AND_CURRENT != 0,
        thermal: bits & THERMAL != 0,
        other: Some(bits & !(POWER_AND_CURRENT | THERMAL) != 0),
    })
}

fn residencies(table: &[u8]) -> Option<Residencies> {
    let first_at = match bytes(table, 2)? {
        [1, 6] => 32,
        [1, 7 | 8] => 40,
        [1, 9] => return tagged_residencies(table),
        _ => return None,
    };
    let counters: [u8; 24] = bytes(table, first_at)?;
    Some(std::array::from_fn(|index| counter(&counters, 4 * index)))
}

/// Version 1.9 is a packed list. Each entry has a tag of 64 bits, which gives its type, its id and
/// how many values follow.
fn tagged_residencies(table: &[u8]) -> Option<Residencies> {
    const ACCUMULATION_COUNTER_ID: u64 = 9;
    let (mut found, mut at) = (Residencies::default(), 8);
    for _ in 0..u32::from_le_bytes(bytes(table, 4)?) {
        let tag = u64::from_le_bytes(bytes(table, at)?);
        let (kind, id, count) = (tag >> 20 & 0xf, tag >> 10 & 0x3ff, tag as usize & 0x3ff);
        // The types are unsigned and signed integers of one, two, four and eight bytes, in turn.
        let width = [1, 2, 4, 8].get(kind as usize / 2)?;
        at += 8;
        if let Some(index) = id.checked_sub(ACCUMULATION_COUNTER_ID)
            && let Some(slot) = found.get_mut(index as usize)
            && width * count >= 4
        {
            *slot = counter(table, at);
        }
        at += width * count;
    }
    (at <= table.len()).then_some(found)
}

fn counter(table: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(bytes(table, at)?)).filter(|count| *count != u32::MAX)
}

fn bytes<const N: usize>(table: &[u8], at: usize) -> Option<[u8; N]> {
    table.get(at..)?.first_chunk().copied()
}

/// A cause applies if its counter rose since the sample before.
#[derive(Default)]
struct History {
    last: Residencies,
    causes: Option<Causes>,
}

impl History {
    fn advance(&mut self, now: Residencies) -> Option<Causes> {
        let last = std::mem::replace(&mut self.last, now);
        let [cycles, prochot, power, socket, regulator, memory] = std::array::from_fn(|index| {
            // A counter that seems to have gone half way round was reset with the GPU.
            Some(now[index]?.wrapping_sub(last[index]?)).filter(|step| *step < 1 << 31)
        });
        // While the firmware has published nothing new, the last answer stands.
        if cycles != Some(0) {
            let thermal = [prochot, socket, regulator, memory];
            let thermal = thermal.into_iter().flatten().max();
            self.causes = cycles
                .and(power.zip(thermal))
                .map(|(power, thermal)| Causes {
                    power: power > 0,
                    thermal: thermal > 0,
                    other: None,
                });
        }
        self.causes
    }
}
