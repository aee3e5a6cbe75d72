//! What `rocprofv3 --output-format json` writes: for each process, tables of names and of records.
//! Its command line and its settings are passed over.

use foldhash::HashMap;

use super::Flaws;
use super::chrome_event::parse_count;
use super::places::{Places, launch_key};
use crate::format::json::{Cursor, Halt, MAX_NS, Scan, Stream};
use crate::format::{Facts, Kind, Output, Slice, TraceBuilder, classify};

pub(super) const KEY: &[u8] = b"rocprofiler-sdk-tool";
const GPU_AGENT: u64 = 2;

#[derive(Clone, Copy, Default, PartialEq)]
enum Table {
    Kernels,
    Copies,
    Markers,
    #[default]
    Calls,
}

/// The fields of a record, an agent or a symbol. A missing one is zero.
#[derive(Default)]
struct Record {
    table: Table,
    offset: u64,
    id: u64,
    kind: u64,
    operation: u64,
    thread: u64,
    correlation: u64,
    start_ns: u64,
    end_ns: u64,
    /// Where it ran, or else where a copy went to and came from.
    agents: [u64; 2],
    queue: u64,
    bytes: Option<u64>,
    gpu_index: u64,
    /// The work-items of the grid, and of a workgroup.
    items: [u64; 2],
    name: Box<str>,
}

#[derive(Default)]
struct Process {
    pid: u64,
    /// The index and the model of each GPU, by its agent's handle.
    gpus: HashMap<u64, (u64, Box<str>)>,
    kernel_names: HashMap<u64, Box<str>>,
    /// By a record's kind and operation.
    operations: Vec<Vec<String>>,
    /// By correlation.
    marker_texts: HashMap<u64, Box<str>>,
    records: Vec<Record>,
}

/// Reads the value of [`KEY`].
pub(super) fn read(stream: &mut Stream, builder: &mut TraceBuilder) -> Result<(), Halt> {
    let (mut places, mut untimed) = (Places::default(), Flaws::default());
    let read = stream.array(|stream| {
        let mut process = Process::default();
        let read = stream.object(|stream, key| process.member(key, stream));
        process.add_events(&mut places, &mut untimed, builder);
        read
    });
    untimed.report(
        "records left out because a time is missing or reversed",
        builder,
    );
    read
}

fn each_record(stream: &mut Stream, mut take: impl FnMut(Record)) -> Result<(), Halt> {
    stream.array(|stream| {
        let offset = stream.offset();
        let scan = |cursor: &mut Cursor| {
            let mut record = Record {
                offset,
                ..Record::default()
            };
            record.scan(cursor).map(|()| record)
        };
        stream.value(scan).map(&mut take)
    })
}

impl Process {
    fn member(&mut self, key: &[u8], stream: &mut Stream) -> Result<(), Halt> {
        match key {
            b"metadata" => stream.object(|stream, key| match key {
                b"pid" => stream.value(number).map(|pid| self.pid = pid),
                _ => stream.skip(),
            }),
            b"agents" => each_record(stream, |agent| {
                if agent.kind == GPU_AGENT {
                    self.gpus.insert(agent.id, (agent.gpu_index, agent.name));
                }
            }),
            b"kernel_symbols" => each_record(stream, |symbol| {
                self.kernel_names.insert(symbol.id, symbol.name);
            }),
            b"strings" => stream.object(|stream, key| match key {
                b"buffer_records" => stream.array(|stream| {
                    stream
                        .value(operations)
                        .map(|names| self.operations.push(names))
                }),
                b"marker_api" => each_record(stream, |text| {
                    self.marker_texts.insert(text.id, text.name);
                }),
                _ => stream.skip(),
            }),
            b"buffer_records" => stream.object(|stream, key| {
                let table = match key {
                    b"kernel_dispatch" => Table::Kernels,
                    b"memory_copy" => Table::Copies,
                    b"marker_api" => Table::Markers,
                    b"hip_api" | b"hsa_api" | b"rccl_api" => Table::Calls,
                    _ => return stream.skip(),
                };
                each_record(stream, |record| {
                    self.records.push(Record { table, ..record })
                })
            }),
            _ => stream.skip(),
        }
    }

    fn name(&self, record: &Record) -> &str {
        let operation = || {
            let names = self.operations.get(usize::try_from(record.kind).ok()?)?;
            names
                .get(usize::try_from(record.operation).ok()?)
                .map(String::as_str)
        };
        let name = match record.table {
            Table::Kernels => self.kernel_names.get(&record.id).map(AsRef::as_ref),
            Table::Markers => self
                .marker_texts
                .get(&record.correlation)
                .map(AsRef::as_ref)
                .or_else(operation),
            Table::Copies | Table::Calls => operation(),
        };
        name.unwrap_or_default()
    }

    fn add_events(&self, places: &mut Places, untimed: &mut Flaws, builder: &mut TraceBuilder) {
        for record in &self.records {
            if !(1..=record.end_ns).contains(&record.start_ns) || record.end_ns >= MAX_NS as u64 {
                untimed.note(record.offset);
                continue;
            }
            let name = self.name(record);
            let kind = match record.table {
                Table::Kernels => Kind::Kernel,
                Table::Copies => Kind::Transfer,
                Table::Markers if record.start_ns == record.end_ns => Kind::Instant,
                Table::Markers | Table::Calls => Kind::Host,
            };
            let track = if kind.is_work() {
                let gpu = record.agents.iter().find_map(|agent| self.gpus.get(agent));
                let (device, model) =
                    gpu.map_or((record.agents[0], None), |gpu| (gpu.0, Some(&*gpu.1)));
                // Hardware queues run their work in turn, and copies go to engines of their own.
                places.stream(device, model, (self.pid, record.queue), builder)
            } else {
                places.thread(self.pid, record.thread, None, builder)
            };
            let is_marker = record.table == Table::Markers;
            builder.event(&Slice {
                track,
                name,
                category: classify::category_of(kind),
                kind,
                start_ns: record.start_ns as i64,
                end_ns: record.end_ns as i64,
                bytes: record.bytes,
                facts: Facts::of_size(record.items[0].checked_div(record.items[1])),
                correlation: if is_marker {
                    0
                } else {
                    launch_key(self.pid, record.correlation)
                },
                ..Slice::default()
            });
        }
    }
}

impl Record {
    fn scan(&mut self, cursor: &mut Cursor) -> Scan<()> {
        cursor.object(|cursor, key| {
            let field = match key {
                b"dispatch_info" => return self.scan(cursor),
                b"product_name" | b"formatted_kernel_name" | b"value" => {
                    return cursor.text().map(|text| self.name = text.into());
                }
                b"bytes" => return number(cursor).map(|bytes| self.bytes = Some(bytes)),
                b"grid_size" => return volume(cursor).map(|items| self.items[0] = items),
                b"workgroup_size" => return volume(cursor).map(|items| self.items[1] = items),
                b"id" | b"kernel_id" | b"key" => &mut self.id,
                b"kind" | b"type" => &mut self.kind,
                b"operation" => &mut self.operation,
                b"thread_id" => &mut self.thread,
                b"correlation_id" => &mut self.correlation,
                b"start_timestamp" => &mut self.start_ns,
                b"end_timestamp" => &mut self.end_ns,
                b"agent_id" | b"dst_agent_id" => &mut self.agents[0],
                b"src_agent_id" => &mut self.agents[1],
                b"queue_id" => &mut self.queue,
                b"gpu_index" => &mut self.gpu_index,
                _ => return cursor.skip(),
            };
            number(cursor).map(|number| *field = number)
        })
    }
}

/// A number, which may be wrapped in an object as its `handle` or as its `internal` id.
fn number(cursor: &mut Cursor) -> Scan<u64> {
    if cursor.peek()? != b'{' {
        return Ok(cursor
            .scalar()?
            .and_then(|text| parse_count(&text))
            .unwrap_or(0));
    }
    let mut found = 0;
    cursor.object(|cursor, key| match key {
        b"handle" | b"internal" => number(cursor).map(|number| found = number),
        _ => cursor.skip(),
    })?;
    Ok(found)
}

/// The product of an object's `x`, `y` and `z`.
fn volume(cursor: &mut Cursor) -> Scan<u64> {
    let mut all = 1_u64;
    cursor.object(|cursor, _| number(cursor).map(|side| all = all.saturating_mul(side)))?;
    Ok(all)
}

fn operations(cursor: &mut Cursor) -> Scan<Vec<String>> {
    let mut names = Vec::new();
    cursor.object(|cursor, key| match key {
        b"operations" => cursor.array(|cursor| cursor.text().map(|name| names.push(name.into()))),
        _ => cursor.skip(),
    })?;
    Ok(names)
}
