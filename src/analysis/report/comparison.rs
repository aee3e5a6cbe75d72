//! A comparison as text for a terminal, or as Markdown.

use std::fmt::{self, Formatter};

use super::table::{KERNEL_ROWS, table};
use crate::analysis::compare::Unit;
use crate::analysis::units::{counted, duration, percent, quoted, short};
use crate::analysis::{Change, Comparison};

const HOST_ROWS: usize = 5;
/// How many of the largest gains are shown, beside the largest losses.
const GAIN_ROWS: usize = 3;
/// A slowdown on the host is shown if it adds this much of the baseline's duration.
const NOTABLE_HOST_PCT: f64 = 0.1;

struct Section<'c> {
    title: &'static str,
    header: &'static [&'static str],
    rows: Vec<&'c Change>,
    all: usize,
}

impl Comparison {
    /// The verdict and the tables as GitHub's Markdown, for a comment on a pull request. Names are in
    /// code spans, so nothing in them becomes a link, a mention or HTML.
    pub fn to_markdown(&self) -> String {
        let mut lines = vec![format!("### {}", self.verdict())];
        lines.extend(self.notes().into_iter().map(|note| format!("\n{note}")));
        for section in self.sections().iter().filter(|it| !it.rows.is_empty()) {
            let columns = section.header.len();
            lines.push(format!(
                "\n| {} | {} |",
                section.title,
                section.header.join(" | ")
            ));
            lines.push(format!("|:--|{}", "--:|".repeat(columns)));
            for change in &section.rows {
                // A table is cut into cells before its code spans are read, and `\|` is no cut. A
                // backslash of the name could undo that.
                let name = quoted(&change.name)
                    .replace("\\|", "\\ |")
                    .replace('|', "\\|");
                let mark = if change.regressed {
                    " **regression**"
                } else {
                    ""
                };
                let cells = self.cells(change)[..columns].join(" | ");
                lines.push(format!("| {name}{mark} | {cells} |"));
            }
            if section.rows.len() < section.all {
                lines.push(format!(
                    "\n{} of {} are shown.",
                    section.rows.len(),
                    section.all
                ));
            }
        }
        lines.join("\n") + "\n"
    }

    fn verdict(&self) -> String {
        let verdict = if self.regressed {
            "Regression"
        } else {
            "No regression"
        };
        format!("{verdict} at a threshold of {}%", self.threshold_pct)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.unit != Unit::Run || self.runs != [1, 1] {
            let new = if self.runs[1] == 1 { "run" } else { "side" };
            notes.push(format!(
                "Times are per {}: the baseline has {}, and the new {new} {}.",
                self.unit.name(),
                self.total.base_count,
                self.total.new_count
            ));
        }
        if self.misses_work {
            let note = "A trace lacks some of its work, so its sums are too low. Only whole steps \
                        and single runs are judged.";
            notes.push(note.into());
        }
        let all = [&self.total, &self.busy].into_iter().chain(&self.kernels);
        let is_noise = |it: &&Change| {
            it.change_pct.is_some_and(|pct| pct > self.threshold_pct)
                && it.noise_pct > 0.0
                && !it.exceeds(self.threshold_pct)
        };
        if let count @ 1.. = all.filter(is_noise).count() {
            notes.push(format!(
                "{} over the threshold may be noise. More runs on each side would tell.",
                counted(count as u64, "change")
            ));
        }
        notes
    }

    /// The times of both sides, for one step, request or run.
    fn per_unit_us(&self, change: &Change) -> (f64, f64) {
        (
            change.base_us / self.total.base_count as f64,
            change.new_us / self.total.new_count as f64,
        )
    }

    fn sections(&self) -> [Section<'_>; 3] {
        let added_us = |change: &Change| {
            let (base_us, new_us) = self.per_unit_us(change);
            new_us - base_us
        };
        // The list is by increase, so the largest gains are at its end.
        let gains_from = self.kernels.len().saturating_sub(GAIN_ROWS);
        let kernels = self.kernels.iter().enumerate().filter(|&(at, it)| {
            at < KERNEL_ROWS || it.regressed || (at >= gains_from && added_us(it) < 0.0)
        });
        let whole_us = self.per_unit_us(&self.total).0;
        let is_notable = |change: &&Change| percent(added_us(change), whole_us) >= NOTABLE_HOST_PCT;
        let host = Vec::from_iter(self.host.iter().filter(is_notable));
        [
            Section {
                title: "Overall",
                header: &["base", "new", "difference", "change", "noise"],
                rows: vec![&self.total, &self.busy],
                all: 2,
            },
            Section {
                title: "Kernels and copies",
                header: &["base", "new", "difference", "each", "noise", "count"],
                rows: kernels.map(|(_, change)| change).collect(),
                all: self.kernels.len(),
            },
            Section {
                title: "Slower on the host, by self time",
                header: &["base", "new", "difference", "each", "noise", "count"],
                all: host.len(),
                rows: host.into_iter().take(HOST_ROWS).collect(),
            },
        ]
    }

    fn cells(&self, change: &Change) -> [String; 6] {
        let (base_us, new_us) = self.per_unit_us(change);
        let sign = if new_us > base_us { "+" } else { "" };
        [
            duration(base_us),
            duration(new_us),
            format!("{sign}{}", duration(new_us - base_us)),
            match change.change_pct {
                Some(pct) => format!("{pct:+.1}%"),
                None if change.base_count == 0 => "new".into(),
                None if change.new_count == 0 => "gone".into(),
                None => String::new(),
            },
            match change.noise_pct {
                ..0.05 => String::new(),
                pct => format!("±{pct:.1}%"),
            },
            format!("{} → {}", change.base_count, change.new_count),
        ]
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "{}", self.verdict())?;
        for note in self.notes() {
            writeln!(f, "{note}")?;
        }
        for section in self.sections() {
            let rows = section.rows.iter().map(|change| {
                let mark = if change.regressed {
                    "  ← regression"
                } else {
                    ""
                };
                let cells = self.cells(change)[..section.header.len()].to_vec();
                (cells, short(&change.name) + mark)
            });
            table(
                f,
                section.title,
                section.header,
                rows.collect(),
                section.all,
            )?;
        }
        Ok(())
    }
}
