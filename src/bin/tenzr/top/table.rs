//! A table that gives up its least important columns, and then the ends of its names, to fit.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use tenzr::__internal::printable;

const GAP: usize = 2;
/// A name is not cut to less than this for the sake of another column.
const LEAST_NAME_WIDTH: usize = 20;

pub struct Column {
    heading: &'static str,
    /// Of two columns, the one with the higher rank is given up first. Rank zero always stays.
    rank: u8,
    is_sorted: bool,
}

impl Column {
    /// The first column.
    pub fn name(heading: &'static str) -> Self {
        Self::number(heading, 0)
    }

    pub fn number(heading: &'static str, rank: u8) -> Self {
        Self {
            heading,
            rank,
            is_sorted: false,
        }
    }

    /// The column that the rows are sorted by is marked, and always stays.
    pub fn sorted_if(self, is_sorted: bool) -> Self {
        Self {
            rank: if is_sorted { 0 } else { self.rank },
            is_sorted,
            ..self
        }
    }
}

pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    if_empty: &'static str,
}

fn width_of(text: &str) -> usize {
    Span::raw(text).width()
}

/// Pads or cuts a name to this many cells.
fn fitted(name: &str, width: usize) -> String {
    let mut text = name.to_owned();
    if width_of(name) > width {
        text.clear();
        for grapheme in Span::raw(name).styled_graphemes(Style::new()) {
            if width_of(&text) + width_of(grapheme.symbol) >= width {
                break;
            }
            text += grapheme.symbol;
        }
        text.push('…');
    }
    let padding = width.saturating_sub(width_of(&text));
    text + &" ".repeat(padding)
}

impl Table {
    pub fn new(
        columns: Vec<Column>,
        rows: impl Iterator<Item = Vec<String>>,
        if_empty: &'static str,
    ) -> Self {
        let plain = |row: Vec<String>| {
            row.iter()
                .map(|cell| printable(cell).into_owned())
                .collect()
        };
        Self {
            columns,
            rows: rows.map(plain).collect(),
            if_empty,
        }
    }

    /// Without its heading.
    pub fn height(&self) -> usize {
        self.rows.len().max(1)
    }

    /// Its heading, and its first rows.
    pub fn lines(&self, width: usize, rows: usize, marks_order: bool) -> Vec<Line<'static>> {
        if self.rows.is_empty() {
            return vec![
                Line::from(self.columns[0].heading).bold(),
                Line::from(self.if_empty).dim(),
            ];
        }
        let rows = &self.rows[..rows.min(self.rows.len())];
        let headings = Vec::from_iter(self.columns.iter().map(|column| {
            let mark = if column.is_sorted && marks_order {
                "▾"
            } else {
                ""
            };
            format!("{}{mark}", column.heading)
        }));
        let all = || [&headings].into_iter().chain(rows);
        let widest = |index: usize| all().map(|row| width_of(&row[index])).max().unwrap_or(0);
        let widths = Vec::from_iter((0..self.columns.len()).map(widest));
        let has_figures = |&index: &usize| {
            self.columns[index].rank == 0 || rows.iter().any(|row| row[index] != "-")
        };
        let mut shown = Vec::from_iter((1..self.columns.len()).filter(has_figures));
        let room =
            |shown: &[usize]| width.saturating_sub(shown.iter().map(|&it| GAP + widths[it]).sum());
        while room(&shown) < widths[0].min(LEAST_NAME_WIDTH)
            && let Some(least) = shown
                .iter()
                .map(|&it| self.columns[it].rank)
                .max()
                .filter(|&rank| rank != 0)
        {
            shown.retain(|&index| self.columns[index].rank != least);
        }
        let name_width = widths[0].min(room(&shown));
        let line = |row: &Vec<String>| {
            let mut text = fitted(&row[0], name_width);
            for &index in &shown {
                text += &" ".repeat(GAP + widths[index] - width_of(&row[index]));
                text += &row[index];
            }
            Line::from(text)
        };
        [line(&headings).bold()]
            .into_iter()
            .chain(rows.iter().map(line))
            .collect()
    }
}
