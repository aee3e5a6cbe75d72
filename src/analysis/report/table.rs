//! A table as text.

use std::fmt::{self, Formatter};

pub(super) const KERNEL_ROWS: usize = 15;
pub(super) const OTHER_ROWS: usize = 10;

/// Figures aligned to the right, then a name. `rows` are the first of `all`. An empty column is left out.
pub(super) fn table(
    f: &mut Formatter,
    title: &str,
    header: &[&str],
    mut rows: Vec<(Vec<String>, String)>,
    all: usize,
) -> fmt::Result {
    match rows.len() {
        0 => return Ok(()),
        shown if shown < all => writeln!(f, "\n{title} (the top {shown} of {all})")?,
        _ => writeln!(f, "\n{title}")?,
    }
    rows.insert(
        0,
        (
            header.iter().map(|&cell| cell.into()).collect(),
            "name".into(),
        ),
    );
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row.0[column].chars().count());
        let is_empty = widths.clone().skip(1).all(|width| width == 0);
        widths.max().filter(|_| !is_empty).unwrap_or(0)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    for (cells, name) in &rows {
        for (cell, width) in cells.iter().zip(&widths).filter(|(_, width)| **width > 0) {
            write!(f, "  {cell:>width$}")?;
        }
        writeln!(f, "  {name}")?;
    }
    Ok(())
}
