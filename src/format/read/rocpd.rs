//! The SQLite database that rocprofv3 writes by default: dispatches, copies, calls and markers.
//!
//! Each process has tables of its own, whose names end alike. The one with its command line and
//! environment is not read.

use foldhash::HashMap;
use rusqlite::Row;

use super::places::{Places, launch_key};
use super::sqlite::{Database, number, text, volume};
use crate::format::json::MAX_NS;
use crate::format::{Facts, Kind, Output, Slice, TraceBuilder, classify};

const DISPATCHES: &str = "rocpd_kernel_dispatch";
const SCHEMA_VERSION: &str = "3";

pub(super) fn is_database(database: &Database) -> bool {
    database.tables().any(|table| table.starts_with(DISPATCHES))
}

pub(super) fn read(database: &Database, builder: &mut TraceBuilder) -> rusqlite::Result<()> {
    let endings = database
        .tables()
        .filter_map(|it| it.strip_prefix(DISPATCHES));
    let mut endings = Vec::from_iter(endings);
    endings.sort_unstable();
    let mut events = Events {
        builder,
        places: Places::default(),
        untimed: 0,
    };
    for ending in endings {
        let process = Process::read(database, ending)?;
        process.warn_of_other_schema(events.builder)?;
        process.add_work(&mut events)?;
        process.add_calls(&mut events)?;
    }
    if events.untimed > 0 {
        let what = "events left out because a time is missing or reversed";
        events.builder.warn(format!("{what}: {}", events.untimed));
    }
    Ok(())
}

struct Events<'b> {
    builder: &'b mut TraceBuilder,
    places: Places,
    untimed: u64,
}

impl Events<'_> {
    /// The row begins with the start and the end.
    fn add(&mut self, row: &Row, slice: Slice) {
        let is_ordered = |(start, end): &(u64, u64)| (*start..MAX_NS as u64).contains(end);
        let Some((start_ns, end_ns)) = number(row, 0).zip(number(row, 1)).filter(is_ordered) else {
            return self.untimed += 1;
        };
        self.builder.event(&Slice {
            start_ns: start_ns as i64,
            end_ns: end_ns as i64,
            category: classify::category_of(slice.kind),
            ..slice
        });
    }
}

/// The tables that the events of one process refer to, each by its `id`.
struct Process<'d> {
    database: &'d Database,
    ending: &'d str,
    strings: HashMap<u64, String>,
    kernel_names: HashMap<u64, String>,
    /// The index and the model.
    gpus: HashMap<u64, (u64, Option<String>)>,
    thread_ids: HashMap<u64, u64>,
    /// What a call and its work share.
    correlations: HashMap<u64, u64>,
    marker_texts: HashMap<u64, String>,
}

impl<'d> Process<'d> {
    fn read(database: &'d Database, ending: &'d str) -> rusqlite::Result<Self> {
        let table = |name| format!("rocpd_{name}{ending}");
        let mut gpus = HashMap::default();
        let columns = "id, type, type_index, product_name";
        database.each(&table("info_agent"), columns, |row| {
            let id = number(row, 0).filter(|_| text(row, 1).as_deref() == Some("GPU"));
            gpus.extend(id.map(|id| (id, (number(row, 2).unwrap_or(id), text(row, 3)))));
        })?;
        let mut thread_ids = HashMap::default();
        database.each(&table("info_thread"), "id, tid", |row| {
            thread_ids.extend(number(row, 0).zip(number(row, 1)));
        })?;
        let (mut correlations, mut marker_texts) = (HashMap::default(), HashMap::default());
        database.each(&table("event"), "id, stack_id, extdata", |row| {
            correlations.extend(number(row, 0).zip(number(row, 1)));
            marker_texts.extend(number(row, 0).zip(text(row, 2).and_then(|it| message(&it))));
        })?;
        Ok(Self {
            database,
            ending,
            strings: database.texts(&table("string"), "id, string")?,
            kernel_names: database.texts(&table("info_kernel_symbol"), "id, display_name")?,
            gpus,
            thread_ids,
            correlations,
            marker_texts,
        })
    }

    fn each(&self, table: &str, columns: &str, visit: impl FnMut(&Row)) -> rusqlite::Result<()> {
        let table = format!("rocpd_{table}{}", self.ending);
        self.database.each(&table, columns, visit)
    }

    fn warn_of_other_schema(&self, builder: &mut TraceBuilder) -> rusqlite::Result<()> {
        self.each("metadata", "tag, value", |row| {
            let version = text(row, 1).filter(|_| text(row, 0).as_deref() == Some("schema_version"));
            if let Some(other) = version.filter(|it| it.split('.').next() != Some(SCHEMA_VERSION)) {
                builder.warn(format!(
                    "its schema has version {other:.20}, and tenzr knows version {SCHEMA_VERSION}, so \
                     events may be missing"
                ));
            }
        })
    }

    /// The row goes on, after its times, with the process and the event.
    fn correlation(&self, row: &Row) -> u64 {
        let shared = number(row, 3).and_then(|event| self.correlations.get(&event));
        launch_key(number(row, 2).unwrap_or(0), shared.copied().unwrap_or(0))
    }

    fn add_work(&self, events: &mut Events) -> rusqlite::Result<()> {
        let mut add = |row: &Row, slice: Slice| {
            let gpu = [6, 7]
                .into_iter()
                .find_map(|at| self.gpus.get(&number(row, at)?));
            let (device, model) = gpu.map_or((0, None), |gpu| (gpu.0, gpu.1.as_deref()));
            let queue = (number(row, 2).unwrap_or(0), number(row, 5).unwrap_or(0));
            let slice = Slice {
                track: events.places.stream(device, model, queue, events.builder),
                correlation: self.correlation(row),
                ..slice
            };
            events.add(row, slice);
        };
        let columns = "start, end, pid, event_id, kernel_id, queue_id, agent_id, NULL, \
                       grid_size_x, grid_size_y, grid_size_z, \
                       workgroup_size_x, workgroup_size_y, workgroup_size_z";
        self.each("kernel_dispatch", columns, |row| {
            let items = volume(row, 8).zip(volume(row, 11));
            let slice = Slice {
                name: named(&self.kernel_names, row, 4).unwrap_or_default(),
                kind: Kind::Kernel,
                facts: Facts::of_size(items.and_then(|(grid, group)| grid.checked_div(group))),
                ..Slice::default()
            };
            add(row, slice);
        })?;
        let columns =
            "start, end, pid, event_id, name_id, queue_id, dst_agent_id, src_agent_id, size";
        self.each("memory_copy", columns, |row| {
            let slice = Slice {
                name: named(&self.strings, row, 4).unwrap_or_default(),
                kind: Kind::Transfer,
                bytes: number(row, 8),
                ..Slice::default()
            };
            add(row, slice);
        })
    }

    fn add_calls(&self, events: &mut Events) -> rusqlite::Result<()> {
        self.each("region", "start, end, pid, event_id, name_id, tid", |row| {
            let (process, thread) = (number(row, 2).unwrap_or(0), number(row, 5).unwrap_or(0));
            let thread = self.thread_ids.get(&thread).copied().unwrap_or(thread);
            let marker = named(&self.marker_texts, row, 3);
            let slice = Slice {
                track: events.places.thread(process, thread, None, events.builder),
                name: marker.or(named(&self.strings, row, 4)).unwrap_or_default(),
                correlation: marker.map_or_else(|| self.correlation(row), |_| 0),
                ..Slice::default()
            };
            events.add(row, slice);
        })
    }
}

fn named<'n>(names: &'n HashMap<u64, String>, row: &Row, column: usize) -> Option<&'n str> {
    names.get(&number(row, column)?).map(String::as_str)
}

/// The text of a ROCTx range, which its event has in a JSON object.
fn message(extdata: &str) -> Option<String> {
    let object: serde_json::Value = serde_json::from_str(extdata).ok()?;
    Some(object.get("message")?.as_str()?.into())
}
