//! The report as one HTML page that needs no network.

mod timeline;

use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::ProfileSummary;
use super::lineage::Lineage;
use super::summarize::summarize;
use super::units::fitting;
use crate::Result;
use crate::format::{Kind, Trace};
use crate::sys::file::replace_file;

impl Trace {
    /// Writes the report as a self-contained page: the advice, the requests and the tables, each
    /// linked to its place on a timeline. That holds the slowest requests and the 200,000 longest
    /// events, and shades the time of the other device work.
    ///
    /// # Errors
    /// [`ErrorKind::Io`](crate::ErrorKind::Io) if it cannot be written in full. An earlier file at
    /// `path` is then intact.
    pub fn export_html_report(&self, path: impl AsRef<Path>, title: &str) -> Result<()> {
        let lineage = Lineage::new(self);
        export(
            &lineage,
            &summarize(&lineage, &[]),
            None,
            path.as_ref(),
            title,
        )
    }
}

/// `waiting` is another rank and its trace, which is drawn above this one.
pub(super) fn export(
    lineage: &Lineage,
    summary: &ProfileSummary,
    waiting: Option<(u64, &Trace)>,
    path: &Path,
    title: &str,
) -> Result<()> {
    let names = summary.work().map(|work| (&work.name, fitting(&work.name)));
    let short_names = Vec::from_iter(names.filter(|(name, short)| *name != short));
    let data = json!({
        "title": title,
        "version": env!("CARGO_PKG_VERSION"),
        "verdict": summary.identify_bottlenecks().primary_bottleneck.to_string(),
        "advice": summary.advice(),
        "run_us": summary.run_us(),
        "busiest": summary.busiest().filter(|_| summary.knows_idle_time()).map(|device| &device.name),
        "summary": summary.json(),
        "short_names": short_names,
        "timeline": timeline::timeline(lineage, &summary.requests, &summary.steps),
        "waiting": waiting.map(|(rank, trace)| json!({
            "rank": rank,
            "offset_ns": offset_ns(lineage.trace, trace),
            "timeline": timeline::of_other_rank(&Lineage::new(trace)),
        })),
    });
    // `<` occurs only in strings, where this spelling of it cannot end the script element.
    let data = data.to_string().replace('<', "\\u003c");
    let scripts = [
        include_str!("common.js"),
        include_str!("events.js"),
        include_str!("timeline.js"),
        include_str!("controls.js"),
        include_str!("details.js"),
        include_str!("places.js"),
        include_str!("address.js"),
        include_str!("report.js"),
    ];
    let page = format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        scripts = scripts.concat(),
        data = data,
    );
    replace_file(path, |file| file.write_all(page.as_bytes()))
}

/// Where another rank's trace begins on the page. If the two clocks are unrelated, the ends of the last
/// collectives are put together.
fn offset_ns(shown: &Trace, other: &Trace) -> i64 {
    let (own_ns, other_ns) = (shown.window_ns(), other.window_ns());
    let start_ns = |trace: &Trace| trace.base_ns.saturating_add(trace.window_ns().start);
    let by_clock_ns = start_ns(other).saturating_sub(start_ns(shown));
    if (other_ns.start - other_ns.end..own_ns.end - own_ns.start).contains(&by_clock_ns) {
        return by_clock_ns;
    }
    let until_last_ns = |trace: &Trace| {
        let last = trace.events.iter().rfind(|it| it.kind == Kind::Collective);
        last.map_or(0, |last| last.end_ns - trace.window_ns().start)
    };
    until_last_ns(shown) - until_last_ns(other)
}
