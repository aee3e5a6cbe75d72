//! The report as one HTML page that needs no network.

use std::io::Write;
use std::path::Path;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::Result;
use crate::format::{Counter, Trace};
use crate::sys::file::replace_file;

/// Keeps the page to a few megabytes, and drawing it interactive.
const MAX_EVENTS: usize = 200_000;
const MAX_SAMPLES: usize = 2000;

impl Trace {
    /// Writes the report as a self-contained page: the bottleneck, each device's time, a zoomable
    /// timeline and sortable tables. The timeline holds the 200,000 longest events.
    ///
    /// # Errors
    /// [`ErrorKind::Io`](crate::ErrorKind::Io) if it cannot be written in full. An earlier file at
    /// `path` is then intact.
    pub fn export_html_report(&self, path: impl AsRef<Path>, title: &str) -> Result<()> {
        let summary = self.summary();
        let data = json!({
            "title": title,
            "version": env!("CARGO_PKG_VERSION"),
            "verdict": summary.identify_bottlenecks().primary_bottleneck.to_string(),
            "summary": summary.json(),
            "timeline": timeline(self),
        });
        // `<` occurs only in strings, where this spelling of it cannot end the script element.
        let data = data.to_string().replace('<', "\\u003c");
        let page = format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            report = include_str!("report.js"),
            timeline = include_str!("timeline.js"),
            data = data,
        );
        replace_file(path.as_ref(), |file| file.write_all(page.as_bytes()))
    }
}

fn timeline(trace: &Trace) -> Value {
    let origin_ns = trace.window_ns().start;
    let events = trace.longest(MAX_EVENTS, |_| true);
    let (mut names, mut name_indices) = (Vec::new(), HashMap::default());
    let mut rows = vec![Vec::new(); trace.tracks.len()];
    for event in events.iter().map(|&index| &trace.events[index]) {
        let name = *name_indices
            .entry((event.name, event.kind))
            .or_insert_with(|| {
                names.push([trace.name(event), event.kind.name()]);
                names.len() as i64 - 1
            });
        rows[event.track as usize].extend([event.start_ns - origin_ns, event.duration_ns(), name]);
    }
    let mut tracks: Vec<_> = trace
        .tracks
        .iter()
        .zip(rows)
        .filter(|(_, row)| !row.is_empty())
        .collect();
    tracks.sort_by_key(|(track, _)| (!trace.groups[track.group as usize].is_device, track.group));
    let group = |index: u32| &trace.groups[index as usize].name;
    let tracks = tracks
        .iter()
        .map(|(it, row)| json!({ "group": group(it.group), "name": it.name, "events": row }));
    let mut counters: Vec<_> = trace.counters.iter().collect();
    counters.sort_by_key(|counter| (counter.group, &counter.name));
    let counters = counters.iter().map(
        |it| json!({ "group": group(it.group), "name": it.name, "samples": peaks(it, origin_ns) }),
    );
    json!({
        "shown": events.len(),
        "names": names,
        "tracks": tracks.collect::<Value>(),
        "counters": counters.collect::<Value>(),
    })
}

/// Thins a long series to the highest sample of each stretch.
fn peaks(counter: &Counter, origin_ns: i64) -> Vec<(i64, f64)> {
    let stretches = counter
        .samples
        .chunks(counter.samples.len().div_ceil(MAX_SAMPLES).max(1));
    let peaks = stretches.filter_map(|stretch| stretch.iter().max_by(|a, b| a.1.total_cmp(&b.1)));
    peaks
        .map(|&(time_ns, value)| (time_ns - origin_ns, value))
        .collect()
}
