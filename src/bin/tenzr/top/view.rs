//! What `tenzr top` shows, at any size.

use std::cmp::Reverse;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use tenzr::__internal::run::{KernelRow, RequestRow, Snapshot};
use tenzr::__internal::{duration, printable};
use tenzr::hardware::Device;

use super::table::{Column, Table};
use crate::hardware;

const KEYS: &str = "q quits; sort by t time, c count, a average, m max, n name";

/// How the kernels are sorted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Time,
    Count,
    Average,
    Max,
    Name,
}

impl Order {
    pub fn of_key(letter: char) -> Option<Self> {
        Some(match letter {
            't' => Self::Time,
            'c' => Self::Count,
            'a' => Self::Average,
            'm' => Self::Max,
            'n' => Self::Name,
            _ => return None,
        })
    }
}

#[derive(Debug)]
pub struct View {
    pub title: String,
    pub snapshot: Snapshot,
    pub hardware: Vec<Device>,
    pub order: Order,
    /// It takes keys.
    pub is_live: bool,
}

fn time(nanos: u64) -> String {
    duration(nanos as f64 / 1e3)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share.min(1.0) * 100.0)
}

fn average_ns(kernel: &KernelRow) -> Option<u64> {
    kernel.total_ns.checked_div(kernel.count)
}

impl View {
    fn devices(&self) -> Table {
        let columns = vec![
            Column::name("DEVICE"),
            Column::number("BUSY NOW", 0),
            Column::number("AVERAGE", 1),
        ];
        let rows = (self.snapshot.devices.iter())
            .map(|it| vec![it.name.clone(), percent(it.busy_now), percent(it.busy)]);
        Table::new(columns, rows, "The program has not opened a Vulkan device.")
    }

    fn readings(&self) -> Table {
        let columns = vec![
            Column::name("HARDWARE"),
            Column::number("BUSY", 0),
            Column::number("CLOCK", 5),
            Column::number("POWER", 2),
            Column::number("TEMP", 3),
            Column::number("MEMORY", 1),
            Column::number("THROTTLED", 4),
        ];
        let rows = self.hardware.iter().map(|device| {
            let [id, readings @ .., name] = hardware::row(device);
            [format!("{id}: {name}")]
                .into_iter()
                .chain(readings)
                .collect()
        });
        Table::new(columns, rows, "No hardware gives readings.")
    }

    fn kernels(&self) -> Table {
        let mut kernels = Vec::from_iter(&self.snapshot.kernels);
        match self.order {
            Order::Time => kernels.sort_by_key(|it| Reverse(it.total_ns)),
            Order::Count => kernels.sort_by_key(|it| Reverse(it.count)),
            Order::Average => kernels.sort_by_key(|it| Reverse(average_ns(it))),
            Order::Max => kernels.sort_by_key(|it| Reverse(average_ns(it).map(|_| it.max_ns))),
            Order::Name => kernels.sort_by_key(|it| &it.name),
        }
        let sorts = |column: Column, order| column.sorted_if(self.order == order);
        let columns = vec![
            sorts(Column::name("KERNEL"), Order::Name),
            sorts(Column::number("TIME", 0), Order::Time),
            Column::number("SHARE", 1),
            sorts(Column::number("COUNT", 2), Order::Count),
            sorts(Column::number("AVERAGE", 3), Order::Average),
            sorts(Column::number("MAX", 4), Order::Max),
        ];
        let all_ns: u64 = kernels.iter().map(|kernel| kernel.total_ns).sum();
        let rows = kernels.into_iter().map(|kernel| {
            let mut row = vec![
                kernel.name.clone(),
                time(kernel.total_ns),
                percent(kernel.total_ns as f64 / all_ns.max(1) as f64),
            ];
            // Unsampled work has only its time.
            let about = if kernel.is_estimated { "~" } else { "" };
            row.extend(
                average_ns(kernel).map_or(["-"; 3].map(String::from), |average_ns| {
                    let [average, max] =
                        [average_ns, kernel.max_ns].map(|ns| about.to_owned() + &time(ns));
                    [kernel.count.to_string(), average, max]
                }),
            );
            row
        });
        Table::new(columns, rows, "No GPU work in this time.")
    }

    fn requests(&self) -> Table {
        let columns = vec![
            Column::name("SLOWEST REQUESTS"),
            Column::number("TIME", 0),
            Column::number("FIRST BYTE", 3),
            Column::number("STATUS", 1),
            Column::number("TRACE", 4),
        ];
        let row = |request: &RequestRow| {
            vec![
                request.name.clone(),
                time(request.duration_ns),
                request.first_byte_ns.map_or("-".into(), time),
                request.outcome.clone(),
                request.trace_id.clone().unwrap_or("-".into()),
            ]
        };
        let if_empty = match self.snapshot.requests {
            Some(_) => "No requests in this time.",
            None => "Requests are shown for a run with --proxy.",
        };
        Table::new(
            columns,
            self.snapshot.requests.iter().flatten().map(row),
            if_empty,
        )
    }
}

impl Widget for &View {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let seconds = self.snapshot.window_ns.div_ceil(1_000_000_000).min(60);
        let title = format!("{}: the last {seconds} s", printable(&self.title));
        let mut lines = vec![Line::from(title).bold()];
        let tables = [
            self.devices(),
            self.readings(),
            self.kernels(),
            self.requests(),
        ];
        // The tables take rows in turn, the kernels first. A first row also takes a blank line and a heading.
        let mut room = usize::from(area.height).saturating_sub(1 + usize::from(self.is_live));
        let mut rows = [0; 4];
        for turn in 0..usize::from(area.height) {
            for index in [2, 3, 0, 1] {
                let needed = if rows[index] == 0 { 3 } else { 1 };
                if turn < tables[index].height() && room >= needed {
                    rows[index] += 1;
                    room -= needed;
                }
            }
        }
        for (table, rows) in tables.iter().zip(rows).filter(|&(_, rows)| rows != 0) {
            lines.push(Line::default());
            lines.extend(table.lines(area.width.into(), rows, self.is_live));
        }
        for (line, row) in lines.iter().zip(area.rows()) {
            line.render(row, buffer);
        }
        if let Some(last_row) = area.rows().next_back().filter(|_| self.is_live) {
            Line::from(KEYS).dim().render(last_row, buffer);
        }
    }
}
