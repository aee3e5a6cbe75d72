//! What `nsys export --type sqlite` writes: CUDA's device work and calls, and NVTX's ranges.
//!
//! An export also holds the program's environment and command line. No table with those is read,
//! and a text in `StringIds` is used only where an event has it as its name.

use foldhash::HashMap;
use rusqlite::Row;

use super::places::{Places, launch_key};
use super::sqlite::{Database, number, text, volume};
use crate::format::json::MAX_NS;
use crate::format::{Facts, Kind, Output, Slice, TraceBuilder, classify};

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
/// Unless its nodes are traced, a graph is one piece of work.
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const RANGES: &str = "NVTX_EVENTS";
const NVTX_MARK: u64 = 34;
/// A row of this class repeats a call, for the sake of its backtrace.
const BACKTRACE_CLASS: u64 = 67;

/// What CUPTI's numbers mean, for the exports that have no `ENUM_*` tables.
const DIRECTIONS: [(u64, &str); 7] = [
    (1, "Host-to-Device"),
    (2, "Device-to-Host"),
    (8, "Device-to-Device"),
    (9, "Host-to-Host"),
    (10, "Peer-to-Peer"),
    (11, "Unified Host-to-Device"),
    (12, "Unified Device-to-Host"),
];
const MEMORIES: [(u64, &str); 5] = [
    (0, "Pageable"),
    (1, "Pinned"),
    (2, "Device"),
    (3, "Array"),
    (4, "Managed"),
];

pub(super) fn is_export(database: &Database) -> bool {
    let known = [KERNELS, COPIES, MEMSETS, GRAPHS, CALLS, RANGES];
    database.tables().any(|table| known.contains(&table))
}

struct Reader<'r> {
    database: &'r Database,
    strings: &'r HashMap<u64, String>,
    builder: &'r mut TraceBuilder,
    models: HashMap<u64, String>,
    thread_names: HashMap<u64, &'r str>,
    places: Places,
    untimed: u64,
}

pub(super) fn read(database: &Database, builder: &mut TraceBuilder) -> rusqlite::Result<()> {
    database.each("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", |row| {
        let start_ns = number(row, 0).filter(|ns| *ns < MAX_NS as u64);
        builder.trace.base_ns = start_ns.unwrap_or(0) as i64;
    })?;
    let mut reader = Reader {
        database,
        strings: &database.texts("StringIds", "id, value")?,
        builder,
        models: database.texts("TARGET_INFO_GPU", "id, name")?,
        thread_names: HashMap::default(),
        places: Places::default(),
        untimed: 0,
    };
    database.each("ThreadNames", "globalTid, nameId", |row| {
        let named = number(row, 0).zip(reader.string(row, 1));
        reader.thread_names.extend(named);
    })?;
    reader.add_work()?;
    reader.add_calls()?;
    reader.add_ranges()?;
    if reader.untimed > 0 {
        let what = "events left out because a time is missing or reversed";
        reader.builder.warn(format!("{what}: {}", reader.untimed));
    }
    Ok(())
}

/// The process and the thread that are packed into a `globalTid` or a `globalPid`.
fn unpack(global_id: u64) -> (u64, u64) {
    (global_id >> 24 & 0xff_ffff, global_id & 0xff_ffff)
}

fn named(name: &str, kind: Kind) -> Slice<'_> {
    Slice {
        name,
        kind,
        category: classify::category_of(kind),
        ..Slice::default()
    }
}

impl<'r> Reader<'r> {
    fn string(&self, row: &Row, column: usize) -> Option<&'r str> {
        self.strings.get(&number(row, column)?).map(String::as_str)
    }

    fn labels(&self, table: &str, usual: &[(u64, &str)]) -> rusqlite::Result<HashMap<u64, String>> {
        let usual = usual.iter().map(|&(id, label)| (id, label.to_owned()));
        let stated = self.database.texts(table, "id, label")?;
        Ok(usual.chain(stated).collect())
    }

    fn add_work(&mut self) -> rusqlite::Result<()> {
        let database = self.database;
        let with =
            |more| format!("start, end, globalPid, correlationId, deviceId, streamId, {more}");
        database.each(
            KERNELS,
            &with("demangledName, gridX, gridY, gridZ"),
            |row| {
                let mut slice = named(self.string(row, 6).unwrap_or_default(), Kind::Kernel);
                slice.facts = Facts::of_size(volume(row, 7));
                self.add(row, slice);
            },
        )?;
        let directions = self.labels("ENUM_CUDA_MEMCPY_OPER", &DIRECTIONS)?;
        let memories = self.labels("ENUM_CUDA_MEM_KIND", &MEMORIES)?;
        database.each(COPIES, &with("bytes, copyKind, srcKind, dstKind"), |row| {
            let mut name = String::from("Memcpy");
            if let Some(direction) = number(row, 7).and_then(|id| directions.get(&id)) {
                name += &format!(" {direction}");
            }
            if let [Some(from), Some(to)] = [8, 9].map(|at| memories.get(&number(row, at)?)) {
                name += &format!(" ({from} -> {to})");
            }
            let mut slice = named(&name, Kind::Transfer);
            slice.bytes = number(row, 6);
            self.add(row, slice);
        })?;
        database.each(MEMSETS, &with("bytes"), |row| {
            let mut slice = named("Memset", Kind::Memset);
            slice.bytes = number(row, 6);
            self.add(row, slice);
        })?;
        database.each(GRAPHS, &with("NULL"), |row| {
            self.add(row, named(classify::WHOLE_GRAPH, Kind::Kernel));
        })
    }

    fn add_calls(&mut self) -> rusqlite::Result<()> {
        let columns = "start, end, globalTid, correlationId, nameId, eventClass";
        let call_of = |row: &Row| number(row, 2).zip(number(row, 3));
        let mut repeated = foldhash::HashSet::default();
        self.database.each(CALLS, columns, |row| {
            repeated.extend(call_of(row).filter(|_| number(row, 5) == Some(BACKTRACE_CLASS)));
        })?;
        // A backtrace's row stands for its call only if that has no row of its own.
        for takes_backtraces in [false, true] {
            self.database.each(CALLS, columns, |row| {
                if (number(row, 5) == Some(BACKTRACE_CLASS)) != takes_backtraces {
                    return;
                }
                let is_first = call_of(row).is_some_and(|call| repeated.remove(&call));
                if is_first || !takes_backtraces {
                    let name = without_version(self.string(row, 4).unwrap_or_default());
                    self.add(row, named(name, Kind::Host));
                }
            })?;
        }
        Ok(())
    }

    fn add_ranges(&mut self) -> rusqlite::Result<()> {
        let columns = "start, end, globalTid, NULL, text, textId, eventType";
        self.database.each(RANGES, columns, |row| {
            let own = text(row, 4);
            let name = own.as_deref().or(self.string(row, 5)).unwrap_or_default();
            let kind = match (number(row, 6), number(row, 1)) {
                (Some(NVTX_MARK), _) => Kind::Instant,
                (_, Some(_)) => Kind::Host,
                // It names a domain, a category or a thread.
                (_, None) => return,
            };
            self.add(row, named(without_counters(name), kind));
        })
    }

    /// The row begins with the start, the end, the global id and the correlation. That of work goes on
    /// with the device and the stream.
    fn add(&mut self, row: &Row, slice: Slice) {
        let start_ns = row.get::<_, i64>(0).ok();
        let start_ns = start_ns.filter(|ns| ns.unsigned_abs() < MAX_NS as u64 / 2);
        let end_ns = match slice.kind {
            Kind::Instant => start_ns,
            _ => row.get(1).ok(),
        };
        let is_ordered = |(start, end): &(i64, i64)| (*start..MAX_NS / 2).contains(end);
        let Some((start_ns, end_ns)) = start_ns.zip(end_ns).filter(is_ordered) else {
            return self.untimed += 1;
        };
        let global_id = number(row, 2).unwrap_or(0);
        let (process, thread) = unpack(global_id);
        let track = if slice.kind.is_work() {
            let [device, stream] = [4, 5].map(|at| number(row, at).unwrap_or(0));
            let model = self.models.get(&device).map(String::as_str);
            (self.places).stream(device, model, (process, stream), self.builder)
        } else {
            let name = self.thread_names.get(&global_id).copied();
            self.places.thread(process, thread, name, self.builder)
        };
        self.builder.event(&Slice {
            track,
            start_ns,
            end_ns,
            correlation: launch_key(process, number(row, 3).unwrap_or(0)),
            ..slice
        });
    }
}

/// CUPTI calls a function by the release that it came with, as in `cudaLaunchKernel_v7000`.
fn without_version(call: &str) -> &str {
    let is_release = |(_, digits): &(&str, &str)| {
        digits.len() >= 4 && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    call.rsplit_once("_v")
        .filter(is_release)
        .map_or(call, |(name, _)| name)
}

/// PyTorch gives each range numbers of its own, as in `aten::mm, seq = 3, op_id = 81`.
fn without_counters(range: &str) -> &str {
    let ends = [", seq = ", ", op_id = "]
        .into_iter()
        .filter_map(|counter| range.find(counter));
    &range[..ends.min().unwrap_or(range.len())]
}
