//! Every reading, once: its name, its unit and its category.

use std::sync::Mutex;

use super::Category;

#[derive(Debug, PartialEq)]
pub(super) struct Field {
    pub name: &'static str,
    /// In UCUM, as OpenTelemetry writes units.
    pub unit: &'static str,
    pub category: Category,
}

macro_rules! fields {
    ($($category:ident { $($id:ident = $name:literal $unit:literal,)* })*) => {
        $($(
            pub(super) const $id: &Field =
                &Field { name: $name, unit: $unit, category: Category::$category };
        )*)*
    };
}

fields! {
    General {
        UTILIZATION = "utilization" "1",
        MEMORY_BUSY = "memory_busy_ratio" "1",
        PERFORMANCE_STATE = "performance_state" "1",
        SUSPENDED = "suspended" "1",
    }
    Clock {
        CLOCK = "clock_mhz" "MHz",
        REQUESTED_CLOCK = "requested_clock_mhz" "MHz",
        SM_CLOCK = "sm_clock_mhz" "MHz",
        SOC_CLOCK = "soc_clock_mhz" "MHz",
        MEMORY_CLOCK = "memory_clock_mhz" "MHz",
        THROTTLED_POWER = "throttled_power" "1",
        THROTTLED_THERMAL = "throttled_thermal" "1",
        THROTTLED_OTHER = "throttled_other" "1",
    }
    Power {
        POWER = "power_w" "W",
        POWER_LIMIT = "power_limit_w" "W",
        CORE_POWER = "core_power_w" "W",
        DRAM_POWER = "dram_power_w" "W",
        SYSTEM_POWER = "system_power_w" "W",
        ENERGY = "energy_j" "J",
        ENERGY_USED = "energy_used_j" "J",
        VOLTAGE = "voltage_v" "V",
    }
    Memory {
        MEMORY_USED = "memory_used_bytes" "By",
        MEMORY_FREE = "memory_free_bytes" "By",
        MEMORY_TOTAL = "memory_total_bytes" "By",
        SWAP_USED = "swap_used_bytes" "By",
        SWAP_TOTAL = "swap_total_bytes" "By",
        PCIE_LANES = "pcie_lanes" "1",
        PCIE_GENERATION = "pcie_generation" "1",
    }
    Temperature {
        TEMPERATURE = "temperature_c" "Cel",
        HOTSPOT_TEMPERATURE = "hotspot_temperature_c" "Cel",
        MEMORY_TEMPERATURE = "memory_temperature_c" "Cel",
        FAN_SPEED = "fan_rpm" "rpm",
        FAN_RATIO = "fan_ratio" "1",
    }
    Graphics {
        GRAPHICS_POWER = "graphics_power_w" "W",
        GRAPHICS_IDLE = "graphics_idle_ratio" "1",
        VIDEO_BUSY = "video_busy_ratio" "1",
        ENCODER_BUSY = "encoder_busy_ratio" "1",
        DECODER_BUSY = "decoder_busy_ratio" "1",
    }
}

/// The field for an idle state that the kernel names, such as `C1E`. Each is leaked once, which
/// lets a stored reading be a pointer and a number.
pub(super) fn idle_state(state: &str) -> &'static Field {
    static KNOWN: Mutex<Vec<&'static Field>> = Mutex::new(Vec::new());

    let state = state.to_ascii_lowercase();
    let name = format!(
        "idle_{}_ratio",
        state.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    );
    // It does not wait, because in a forked child the lock may be held for ever.
    let known = KNOWN.try_lock().ok();
    if let Some(field) = known
        .iter()
        .flat_map(|known| known.iter())
        .find(|field| field.name == name)
    {
        return field;
    }
    let field = Box::leak(Box::new(Field {
        name: name.leak(),
        unit: "1",
        category: Category::IdleState,
    }));
    if let Some(mut known) = known {
        known.push(field);
    }
    field
}
