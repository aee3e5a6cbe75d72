//! Summaries and comparisons as text for a terminal.

mod answers;
mod comparison;
mod table;

use std::fmt::{self, Formatter};

use self::table::{KERNEL_ROWS, OTHER_ROWS, table};
use super::units::{counted, duration, percent, short, size, sum};
use super::{DeviceSummary, HardwareSummary, KernelSummary, ProfileSummary};
use crate::sys::text::printable;

impl ProfileSummary {
    /// The bottleneck, the advice and the largest rows of each table as text, as `Display` gives
    /// it. Control characters in names are escaped.
    pub fn format_report(&self) -> String {
        self.to_string()
    }

    fn work_table(
        &self,
        f: &mut Formatter,
        title: &str,
        work: &[KernelSummary],
        rows: usize,
    ) -> fmt::Result {
        let all_us = sum(self.work().map(|kernel| kernel.total_us));
        let has_bytes = work.iter().any(|kernel| kernel.bytes.is_some());
        let lines = work.iter().take(rows).map(|kernel| {
            let share = format!("{:.1}%", percent(kernel.total_us, all_us));
            let mut cells = vec![duration(kernel.total_us), share, kernel.count.to_string()];
            let times = [
                Some(kernel.mean_us),
                kernel.median_us,
                kernel.known_min_us(),
                Some(kernel.max_us),
            ];
            cells.extend(times.map(|us| us.map(duration).unwrap_or_default()));
            cells.extend(has_bytes.then(|| kernel.bytes.map(size).unwrap_or_default()));
            let mark = if kernel.is_estimated {
                " (estimated)"
            } else {
                ""
            };
            (cells, short(&kernel.name) + mark)
        });
        let header = [
            "total", "share", "count", "mean", "median", "min", "max", "bytes",
        ];
        table(
            f,
            title,
            &header[..7 + usize::from(has_bytes)],
            lines.collect(),
            work.len(),
        )
    }
}

impl fmt::Display for ProfileSummary {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (events, devices) = (
            counted(self.total_events, "event"),
            counted(self.devices.len() as u64, "device"),
        );
        write!(f, "{}", self.identify_bottlenecks())?;
        writeln!(
            f,
            "\nTotal duration {}, {events}, {devices}",
            duration(self.total_duration_us)
        )?;
        for warning in &self.warnings {
            writeln!(f, "Warning: {}", printable(warning))?;
        }
        answers::ranks(f, &self.ranks)?;
        answers::requests(f, &self.requests)?;
        self.devices
            .iter()
            .try_for_each(|summary| device(f, summary, self.has_whole_timeline))?;
        answers::idle_causes(f, self)?;
        answers::steps(f, &self.steps)?;
        self.work_table(f, "Kernels", &self.kernels, KERNEL_ROWS)?;
        self.work_table(f, "Copies and memsets", &self.transfers, OTHER_ROWS)?;
        answers::launchers(f, &self.launchers)?;
        let spans = self.host_spans.iter().take(OTHER_ROWS).map(|span| {
            (
                vec![
                    duration(span.self_us),
                    duration(span.total_us),
                    span.count.to_string(),
                ],
                short(&span.name),
            )
        });
        table(
            f,
            "Host spans",
            &["self", "total", "count"],
            spans.collect(),
            self.host_spans.len(),
        )?;
        self.hardware
            .iter()
            .try_for_each(|readings| hardware(f, readings))
    }
}

fn device(f: &mut Formatter, device: &DeviceSummary, has_whole_timeline: bool) -> fmt::Result {
    writeln!(
        f,
        "\n{}: {} from first work to last",
        short(&device.name),
        duration(device.total_us)
    )?;
    let rest = if has_whole_timeline {
        "idle"
    } else {
        "unknown"
    };
    let rows = [
        ("busy", device.busy_us, None),
        ("  compute", device.compute_us, None),
        (
            "  collectives",
            device.collective_us,
            Some(device.exposed_collective_us),
        ),
        (
            "  transfers",
            device.transfer_us,
            Some(device.exposed_transfer_us),
        ),
        (rest, device.idle_us, None),
    ];
    for (name, part_us, exposed_us) in rows
        .into_iter()
        .filter(|row| row.1 > 0.0 || row.2.is_none())
    {
        let pct = percent(part_us, device.total_us);
        let bar = "█".repeat((pct / 4.0).round().clamp(0.0, 25.0) as usize);
        let exposed = exposed_us
            .map(|us| format!("exposed {}", duration(us)))
            .unwrap_or_default();
        let line = format!(
            "  {name:<13} {:>10} {pct:>5.1}%  {bar:<25}  {exposed}",
            duration(part_us)
        );
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}

fn hardware(f: &mut Formatter, device: &HardwareSummary) -> fmt::Result {
    let figures = [
        device
            .energy_j
            .map(|joules| format!("energy {joules:.2} J")),
        device
            .peak_power_w
            .map(|watts| format!("peak power {watts:.1} W")),
        device
            .peak_memory_bytes
            .map(|bytes| format!("peak memory {}", size(bytes))),
    ];
    let spells = device.throttling.iter().map(|spell| {
        format!(
            "throttled ({}) for {}",
            short(&spell.reason),
            duration(spell.duration_us)
        )
    });
    match figures
        .into_iter()
        .flatten()
        .chain(spells)
        .collect::<Vec<_>>()
        .join(", ")
    {
        line if line.is_empty() => Ok(()),
        line => writeln!(f, "\nHardware {}: {line}", short(&device.name)),
    }
}
