//! What the `i915` and `xe` drivers offer beyond hwmon.
//!
//! Neither reports utilisation or memory in sysfs, so those come from Level Zero. The share of time
//! asleep is not the opposite of utilisation, so it keeps its own name.

use std::path::PathBuf;

use super::counter::Rate;
use super::drm::Card;
use super::probe::Probe;
use super::{Category, field, level_zero, sysfs};
use crate::Error;

/// Where a driver keeps the files of its first graphics tile.
struct Layout {
    actual: PathBuf,
    requested: PathBuf,
    lowest: PathBuf,
    highest: PathBuf,
    asleep_ms: PathBuf,
    throttled: PathBuf,
    /// A reason's name is appended to this.
    reason: PathBuf,
}

impl Layout {
    fn of(card: &Card) -> Self {
        if card.uevent("DRIVER") == Some("xe") {
            let file = |name: &str| card.device.join("tile0/gt0").join(name);
            return Self {
                actual: file("freq0/act_freq"),
                requested: file("freq0/cur_freq"),
                lowest: file("freq0/rpn_freq"),
                highest: file("freq0/rp0_freq"),
                asleep_ms: file("gtidle/idle_residency_ms"),
                throttled: file("freq0/throttle/status"),
                reason: file("freq0/throttle/reason_"),
            };
        }
        let clock = |name: &str| card.path.join(format!("gt_{name}_freq_mhz"));
        let tile = card.path.join("gt/gt0");
        // Kernels older than the `gt` folder keep the residency under `power`.
        let residency = if tile.exists() {
            tile.clone()
        } else {
            card.path.join("power")
        };
        Self {
            actual: clock("act"),
            requested: clock("cur"),
            lowest: clock("RPn"),
            highest: clock("RP0"),
            asleep_ms: residency.join("rc6_residency_ms"),
            throttled: tile.join("throttle_reason_status"),
            reason: tile.join("throttle_reason_"),
        }
    }
}

pub(super) fn add_sensors(probe: &mut Probe, card: &Card, skipped: &mut Vec<Error>) {
    if let Some(address) = card.uevent("PCI_SLOT_NAME") {
        level_zero::add_sensors(probe, address, skipped);
    }
    let layout = Layout::of(card);
    probe.number("min_clock_mhz", sysfs::scaled(&layout.lowest, 1.0));
    probe.number("max_clock_mhz", sysfs::scaled(&layout.highest, 1.0));
    probe.file(field::CLOCK, layout.actual, 1.0);
    probe.file(field::REQUESTED_CLOCK, layout.requested, 1.0);

    let mut rate = Rate::default();
    probe.sensor(Category::Graphics, move |tick, out| {
        let asleep = sysfs::scaled(&layout.asleep_ms, 1e3).and_then(|s| rate.per_second(s, tick));
        out.put(field::GRAPHICS_IDLE, asleep.map(|share| share.min(1.0)));
    });

    probe.sensor(Category::Clock, move |_, out| {
        let Some(throttled) = sysfs::integer::<u32>(&layout.throttled).map(|on| on != 0) else {
            return;
        };
        let because = |reasons: &[&str]| {
            let is_set = |reason: &&str| {
                let mut file = layout.reason.clone();
                file.as_mut_os_string().push(reason);
                sysfs::integer(&file) == Some(1)
            };
            throttled && reasons.iter().any(is_set)
        };
        let power = because(&["pl1", "pl2", "pl4", "vr_tdc"]);
        let thermal = because(&["thermal", "prochot", "ratl", "vr_thermalert"]);
        out.flag(field::THROTTLED_POWER, power);
        out.flag(field::THROTTLED_THERMAL, thermal);
        out.flag(field::THROTTLED_OTHER, throttled && !power && !thermal);
    });
}
