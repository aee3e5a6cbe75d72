//! What the `amdgpu` driver offers beyond hwmon.

use std::path::Path;

use super::drm::Card;
use super::probe::{Probe, SLOW};
use super::{Category, amd_throttling, field, sysfs};

pub(super) fn add_sensors(probe: &mut Probe, card: &Card) {
    let file = |name: &str| card.device.join(name);
    probe.text("firmware_version", sysfs::text(&file("vbios_version")));
    probe.text(
        "performance_level",
        sysfs::text(&file("power_dpm_force_performance_level")),
    );
    probe.number(
        "visible_memory_bytes",
        sysfs::scaled(&file("mem_info_vis_vram_total"), 1.0),
    );
    let clocks = levels(&file("pp_dpm_sclk"));
    probe.number("min_clock_mhz", clocks.first().copied());
    probe.number("max_clock_mhz", clocks.last().copied());
    // A clock without steps is listed as its two ends, with its present value between them.
    if clocks.len() > 3 {
        probe.numbers("clock_levels_mhz", clocks);
    }
    probe.numbers("memory_clock_levels_mhz", levels(&file("pp_dpm_mclk")));

    probe.file(field::UTILIZATION, file("gpu_busy_percent"), 100.0);
    probe.file(field::MEMORY_BUSY, file("mem_busy_percent"), 100.0);
    probe.file(field::VIDEO_BUSY, file("vcn_busy_percent"), 100.0);

    let used = file("mem_info_vram_used");
    let total = sysfs::scaled(&file("mem_info_vram_total"), 1.0);
    probe.sensor(Category::Memory, move |_, out| {
        let used = sysfs::scaled(&used, 1.0);
        out.put(field::MEMORY_USED, used);
        out.put(
            field::MEMORY_FREE,
            total.zip(used).map(|(total, used)| total - used),
        );
        out.put(field::MEMORY_TOTAL, total);
    });

    // hwmon, which was added first, wins where it has the memory clock too.
    let tables = [
        (field::MEMORY_CLOCK, file("pp_dpm_mclk")),
        (field::SOC_CLOCK, file("pp_dpm_socclk")),
    ];
    probe.paced(Category::Clock, SLOW, move |_, out| {
        for (field, table) in &tables {
            out.put(field, current_level(table));
        }
    });

    amd_throttling::add_sensor(probe, file("gpu_metrics"));
}

/// The numbered clocks of a table. Its line `S`, for deep sleep, is there only at times.
fn levels(table: &Path) -> Vec<f64> {
    let text = sysfs::text(table).unwrap_or_default();
    let numbered = text.lines().filter(|line| !line.starts_with('S'));
    numbered.filter_map(megahertz).collect()
}

fn current_level(table: &Path) -> Option<f64> {
    megahertz(
        sysfs::text(table)?
            .lines()
            .find(|line| line.contains('*'))?,
    )
}

/// The clock in a line such as `2: 900Mhz *`.
fn megahertz(line: &str) -> Option<f64> {
    let number = line.split_once(':')?.1.split_once(['M', 'm'])?.0;
    number.trim().parse::<u32>().ok().map(f64::from)
}
