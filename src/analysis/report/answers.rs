//! The report's tables of ranks, requests, idle causes, steps and launchers.

use std::fmt::{self, Formatter};

use super::table::{OTHER_ROWS, table};
use crate::analysis::ProfileSummary;
use crate::analysis::launchers::Launchers;
use crate::analysis::rank_table::Ranks;
use crate::analysis::requests::{Request, Split};
use crate::analysis::steps::{Step, typical};
use crate::analysis::units::{duration, percent, short, size, sum};

const REQUEST_ROWS: usize = 5;

pub(super) fn ranks(f: &mut Formatter, ranks: &Ranks) -> fmt::Result {
    let rows = ranks.rows.iter().map(|row| {
        let times = [
            Some(row.total_us),
            row.compute_us,
            row.idle_us,
            Some(row.collective_us),
        ];
        let is_straggler = ranks
            .straggler
            .as_ref()
            .is_some_and(|slow| slow.rank == row.rank);
        let mark = if is_straggler { "  ← straggler" } else { "" };
        let cells = [row.rank.to_string()]
            .into_iter()
            .chain(times.map(|us| us.map(duration).unwrap_or_default()))
            .chain([row.collective_wait_us.map_or("unknown".into(), duration)]);
        (cells.collect(), short(&row.device) + mark)
    });
    let header = [
        "rank",
        "total",
        "compute",
        "idle",
        "collectives",
        "of it waiting",
    ];
    table(f, "Ranks", &header, rows.collect(), ranks.rows.len())?;
    let rows = ranks.collectives.iter().take(OTHER_ROWS).map(|row| {
        let rate = row
            .bytes_per_second
            .map(|rate| format!("{}/s", size(rate as u64)));
        let cells = vec![
            row.count.to_string(),
            duration(row.transfer_us),
            duration(row.wait_us),
            rate.unwrap_or_default(),
        ];
        (cells, short(&row.name))
    });
    let header = ["count", "transfer", "wait per rank", "bandwidth"];
    table(
        f,
        "Collectives",
        &header,
        rows.collect(),
        ranks.collectives.len(),
    )?;
    ranks.shown.map_or(Ok(()), |rank| {
        writeln!(f, "\nThe other figures are those of rank {rank}.")
    })
}

pub(super) fn requests(f: &mut Formatter, requests: &[Request]) -> fmt::Result {
    let cells = |split: &Split| {
        let times = [
            split.total_us,
            split.device_us,
            split.queue_wait_us,
            split.transfer_us,
            split.host_us,
        ];
        Vec::from(times.map(duration))
    };
    let slowest = &requests[..requests.len().min(REQUEST_ROWS)];
    let row = |request: &Request| {
        let ahead = request
            .behind
            .as_ref()
            .filter(|ahead| percent(ahead.overlap_us, request.split.total_us) >= 10.0);
        let behind = ahead
            .map(|ahead| format!(", behind {}", ahead.describe()))
            .unwrap_or_default();
        (
            cells(&request.split),
            format!("{} {}{behind}", short(&request.name), request.trace_id),
        )
    };
    let mut rows: Vec<_> = slowest.iter().map(row).collect();
    for (position, request) in slowest.iter().enumerate() {
        let is_first = slowest[..position]
            .iter()
            .all(|other| other.name != request.name);
        if is_first
            && requests
                .iter()
                .filter(|other| other.name == request.name)
                .count()
                > 2
        {
            rows.push((
                cells(&request.typical),
                format!("a typical {}", short(&request.name)),
            ));
        }
    }
    table(
        f,
        "Slowest requests",
        &["total", "kernels", "queue", "transfers", "host"],
        rows,
        0,
    )
}

pub(super) fn idle_causes(f: &mut Formatter, summary: &ProfileSummary) -> fmt::Result {
    let Some(device) = summary.busiest().filter(|_| summary.knows_idle_time()) else {
        return Ok(());
    };
    let causes = &device.idle_causes;
    let all_us = sum(causes.iter().map(|cause| cause.idle_us));
    let rows = causes.iter().take(OTHER_ROWS).map(|cause| {
        let share = format!("{:.1}%", percent(cause.idle_us, all_us));
        (
            vec![duration(cause.idle_us), share, duration(cause.longest_us)],
            short(&cause.name),
        )
    });
    let title = format!(
        "Why {} had no work, over the whole trace",
        short(&device.name)
    );
    table(
        f,
        &title,
        &["time", "share", "longest"],
        rows.collect(),
        causes.len(),
    )
}

/// All of a few steps, or of many the longest and the busiest.
pub(super) fn steps(f: &mut Formatter, steps: &[Step]) -> fmt::Result {
    let mut shown: Vec<_> = steps.iter().enumerate().collect();
    shown.sort_by(|a, b| b.1.total_us.total_cmp(&a.1.total_us));
    let rest = (OTHER_ROWS / 2).min(shown.len());
    shown[rest..].sort_by(|a, b| b.1.busy_us.total_cmp(&a.1.busy_us));
    shown.truncate(OTHER_ROWS);
    shown.sort_by_key(|(position, _)| *position);
    let mut rows = Vec::from_iter(shown.into_iter().map(|(position, step)| {
        let mark = if step.lacks_work {
            " (lacks kernels)"
        } else {
            ""
        };
        (step_cells(step), short(&step.numbered(position)) + mark)
    }));
    let title = if rows.len() < steps.len() {
        format!("Steps (the top {} of {})", rows.len(), steps.len())
    } else {
        "Steps".into()
    };
    let usual = typical(steps).filter(|_| steps.len() > 2);
    rows.extend(usual.map(|step| (step_cells(step), "a typical step".into())));
    table(f, &title, &["total", "GPU busy", "GPU idle"], rows, 0)
}

fn step_cells(step: &Step) -> Vec<String> {
    let idle = (!step.lacks_work).then(|| duration(step.idle_us));
    vec![
        duration(step.total_us),
        duration(step.busy_us),
        idle.unwrap_or_default(),
    ]
}

pub(super) fn launchers(f: &mut Formatter, launchers: &Launchers) -> fmt::Result {
    for (what, list, most) in [
        ("launcher", &launchers.by_operation, OTHER_ROWS),
        ("module", &launchers.by_module, OTHER_ROWS / 2),
        ("source line", &launchers.by_line, OTHER_ROWS / 2),
    ] {
        let rows = list.iter().take(most).map(|row| {
            (
                vec![duration(row.device_us), row.count.to_string()],
                short(&row.name),
            )
        });
        table(
            f,
            &format!("Device time by {what}"),
            &["total", "count"],
            rows.collect(),
            list.len(),
        )?;
    }
    Ok(())
}
