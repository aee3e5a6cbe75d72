//! Figures and names as people read them.

use std::borrow::Cow;

use crate::record::short_name;
pub use crate::sys::text::counted;
use crate::sys::text::{printable, truncated};

pub(super) fn us(ns: impl Into<i128>) -> f64 {
    ns.into() as f64 / 1000.0
}

/// `part` as a percentage of `whole`, and zero of nothing.
pub(super) fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 {
        part / whole * 100.0
    } else {
        0.0
    }
}

/// Unlike `Iterator::sum`, whose sum of nothing prints as "-0".
pub(super) fn sum(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, |sum, value| sum + value)
}

/// The upper one of two in the middle, and zero of nothing.
pub(super) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// A time in microseconds, in the unit that suits it.
pub fn duration(us: f64) -> String {
    match us.abs() {
        0.0 => "0".into(),
        ..1e3 => format!("{us:.2} µs"),
        ..1e6 => format!("{:.2} ms", us / 1e3),
        _ => format!("{:.2} s", us / 1e6),
    }
}

pub(super) fn size(bytes: u64) -> String {
    let step = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][step as usize];
    let decimals = usize::from(step > 0);
    format!(
        "{:.decimals$} {unit}",
        bytes as f64 / 1024f64.powi(step as i32)
    )
}

/// How many characters of a name fit on a line.
const NAME_CHARS: usize = 72;

/// A name, or its short form if it does not fit on a line. C++ kernels have names of kilobytes.
pub(super) fn fitting(name: &str) -> Cow<'_, str> {
    if name.chars().count() > NAME_CHARS {
        short_name(name)
    } else {
        name.into()
    }
}

/// A name that fits on a line and is safe in a terminal.
pub(super) fn short(name: &str) -> String {
    if name.is_empty() {
        return "(unnamed)".into();
    }
    let name = fitting(name);
    let name = name
        .strip_prefix("void ")
        .unwrap_or(&name)
        .replace("(anonymous namespace)::", "");
    if name.chars().count() <= NAME_CHARS {
        return printable(&name).to_string();
    }
    // The checksum that ends a short form may be all that tells two kernels apart.
    let suffix = name.rfind(" #").map(|start| &name[start..]);
    let suffix = suffix
        .filter(|suffix| suffix.len() <= 8)
        .unwrap_or_default();
    let head = truncated(&name, NAME_CHARS - suffix.len());
    format!("{}…{}", printable(head), printable(suffix))
}

/// A [`short`] name between backticks, within which it has none.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", short(name).replace('`', "'"))
}

/// Orders "GPU 2" before "GPU 10".
pub(super) fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                usize::MAX
            },
            run.to_vec(),
        )
    })
    .collect()
}
