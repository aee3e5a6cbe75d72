//! Summaries and comparisons as JSON. Scripts depend on these keys, so they can only be added to.

use serde_json::{Value, json};

use super::compare::Unit;
use super::steps::typical;
use super::{Change, Comparison, DeviceSummary, HardwareSummary, KernelSummary, ProfileSummary};

/// An object with the named fields of a struct, and any further members.
macro_rules! fields {
    ($from:expr; $($field:ident),* $(; $($key:literal: $value:expr),*)?) => {
        json!({ $(stringify!($field): $from.$field,)* $($($key: $value,)*)? })
    };
}

fn list<T>(items: &[T], convert: impl Fn(&T) -> Value) -> Value {
    items.iter().map(convert).collect()
}

impl ProfileSummary {
    /// The summary and its bottleneck as one JSON object, whose keys are the names of the fields.
    pub fn to_json(&self) -> String {
        format!("{:#}", self.json())
    }

    pub(super) fn json(&self) -> Value {
        let found = self.identify_bottlenecks();
        let idle_causes = self.busiest().map_or(&[][..], |device| &device.idle_causes);
        let mut object = fields!(self; total_events, total_duration_us, lost_records, warnings, has_whole_timeline, requests, steps;
            "typical_step": typical(&self.steps),
            "judged_us": self.judged.total_us,
            "set_aside": self.judged.set_aside,
            "idle_causes": idle_causes,
            "launchers": self.launchers.by_operation,
            "launchers_by_module": self.launchers.by_module,
            "launchers_by_line": self.launchers.by_line,
            "devices": list(&self.devices, |it| device(it, self.has_whole_timeline)),
            "kernels": list(&self.kernels, work),
            "transfers": list(&self.transfers, work),
            "host_spans": list(&self.host_spans, |span| fields!(span; name, count, total_us, self_us, is_sync)),
            "hardware": list(&self.hardware, hardware),
            "bottleneck": fields!(found; compute_to_comm_ratio, memory_transfer_pct, collective_comm_pct,
                collective_overlap_pct, recommendations;
                "primary_bottleneck": found.primary_bottleneck.name()));
        if !self.ranks.rows.is_empty() {
            object["ranks"] = json!(self.ranks.rows);
            object["straggler"] = json!(self.ranks.straggler);
            object["late_once"] = json!(self.ranks.late_once);
            object["collectives"] = json!(self.ranks.collectives);
            object["shown_rank"] = json!(self.ranks.shown);
        }
        object
    }
}

fn device(it: &DeviceSummary, has_whole_timeline: bool) -> Value {
    fields!(it; name, total_us, busy_us, idle_us, compute_us, transfer_us, collective_us,
        exposed_transfer_us, exposed_collective_us;
        "exposed_sync_us": has_whole_timeline.then_some(it.exposed_sync_us))
}

fn work(it: &KernelSummary) -> Value {
    fields!(it; name, count, total_us, mean_us, median_us, max_us, bytes, is_estimated; "kind": it.kind.name(), "min_us": it.known_min_us())
}

fn hardware(it: &HardwareSummary) -> Value {
    fields!(it; name, energy_j, peak_power_w, peak_memory_bytes;
        "throttling": list(&it.throttling, |spell| fields!(spell; reason, duration_us, slow_kernels)))
}

fn change(it: &Change) -> Value {
    fields!(it; name, base_us, new_us, base_count, new_count, change_pct, noise_pct, regressed)
}

impl Comparison {
    /// The comparison as one JSON object, whose keys are the names of the fields.
    pub fn to_json(&self) -> String {
        let value = fields!(self; regressed, threshold_pct;
            "per_step": self.unit == Unit::Step, "per_request": self.unit == Unit::Request,
            "base_runs": self.runs[0], "new_runs": self.runs[1], "host": list(&self.host, change),
            "total": change(&self.total), "busy": change(&self.busy), "kernels": list(&self.kernels, change));
        format!("{value:#}")
    }
}
