//! Makes a scope of each of CUPTI's records.

use std::sync::Arc;

use foldhash::HashMap;

use super::super::super::wire::{Activity, Outlook, Record};
use super::super::clock::{Offset, SECOND_NS};
use super::super::shared::Shared;
use super::pending::Waiting;
use crate::gpu::{Direction, Dispatches, Fault, LongGroup, Scope, Timing, Work};
use crate::record::keys::{device, gpu};
use crate::record::{Attributes, SpanContext};

const GRAPH: &str = "CUDA graph";
/// CUPTI places the device's times on the host's clock with an error, but never one this large.
const MAX_CLOCK_ERROR_NS: u64 = SECOND_NS;
/// A program that compiles its kernels can go on making new names.
const MAX_KNOWN_NAMES: usize = 4_096;

pub(super) struct Maker {
    offset: Offset,
    /// Shorter work gets no span, and so needs no attributes.
    span_threshold_ns: u64,
    demangled: HashMap<Arc<str>, Arc<str>>,
}

impl Maker {
    pub fn new(shared: &Shared) -> Self {
        let wants_all = shared.settings.trace_all || shared.handle.has_recorder();
        let threshold_us = if wants_all {
            0
        } else {
            shared.settings.threshold_us
        };
        Self {
            offset: shared.offset,
            span_threshold_ns: threshold_us.saturating_mul(1_000),
            demangled: HashMap::default(),
        }
    }

    pub fn demangle(&mut self, names: &[Arc<str>]) -> Vec<Arc<str>> {
        if self.demangled.len() > MAX_KNOWN_NAMES {
            self.demangled.clear();
        }
        let known = names.iter().map(|name| {
            let entry = self.demangled.entry(Arc::clone(name));
            Arc::clone(entry.or_insert_with(|| demangled(name).unwrap_or_else(|| Arc::clone(name))))
        });
        known.collect()
    }

    /// The scope has no context yet. One in no sampled trace keeps its name, for `tenzr top`.
    pub fn scope(
        &self,
        record: &Record,
        names: &[Arc<str>],
        launch: &Waiting,
        seen_ns: u64,
    ) -> Scope {
        let (label, mut work) = match record.activity {
            Activity::Kernel { name, grid, .. } => {
                let name = names.get(name as usize).map_or("kernel", |name| name);
                (name, Work::of(Dispatches::one(Some(grid))))
            }
            Activity::Copy { kind, size } => {
                let (label, direction) = copy(kind);
                (label, Work::transfer(direction, size))
            }
            Activity::Memset => ("Memset", Work::default()),
            Activity::Graph => (GRAPH, Work::default()),
        };
        let duration_ns = record.end_ns.saturating_sub(record.start_ns);
        if launch.context.is_some() && duration_ns >= self.span_threshold_ns {
            let mut attributes = on_stream(record.stream.into());
            if let Activity::Kernel { grid, block, .. } = record.activity {
                for (key, [x, y, z]) in [(device::GRID_SIZE, grid), (gpu::WORKGROUP_SIZE, block)] {
                    attributes.set(key, &*format!("{x}x{y}x{z}"));
                }
            }
            work.attributes = Some(attributes);
        }
        let has_launch = launch.outlook != Outlook::Unseen;
        Scope {
            label: label.into(),
            timing: self.timing(record, launch.launched_ns, seen_ns),
            submitted_ns: has_launch.then(|| self.offset.apply(launch.launched_ns)),
            thread_id: launch.thread_id.into(),
            stream: record.stream.into(),
            work,
            ..Scope::default()
        }
    }

    fn timing(&self, record: &Record, launched_ns: u64, seen_ns: u64) -> Timing {
        let (start_ns, end_ns) = (record.start_ns, record.end_ns);
        if start_ns == 0 || end_ns == 0 {
            Timing::Invalid(Fault::Zero)
        } else if end_ns < start_ns {
            Timing::Invalid(Fault::Reversed)
        } else if start_ns < launched_ns.saturating_sub(MAX_CLOCK_ERROR_NS)
            || end_ns > seen_ns.saturating_add(MAX_CLOCK_ERROR_NS)
        {
            Timing::Invalid(Fault::OutOfBounds)
        } else {
            Timing::on_device(self.offset.apply(start_ns), self.offset.apply(end_ns))
        }
    }
}

/// The scope for a graph's launch, which takes the extent of its nodes.
pub(super) fn graph_around(first_node: &Scope, context: Option<SpanContext>) -> Scope {
    Scope {
        label: GRAPH.into(),
        context,
        submitted_ns: first_node.submitted_ns,
        thread_id: first_node.thread_id,
        stream: first_node.stream,
        work: Work {
            attributes: Some(on_stream(first_node.stream)),
            ..Work::default()
        },
        ..Scope::default()
    }
}

/// A node is in the summary and in a trace file, but has no span in a backend.
pub(super) fn make_node(scope: &mut Scope, graph: usize) {
    scope.enclosing = Some(graph);
    scope.work.long_group = Some(LongGroup::Member);
}

fn on_stream(stream: u64) -> Box<Attributes> {
    let mut attributes = Box::<Attributes>::default();
    attributes.set(device::STREAM_ID, stream);
    attributes
}

/// A name such as `f` would also pass for the mangled name of a type.
fn demangled(name: &str) -> Option<Arc<str>> {
    let symbol = cpp_demangle::Symbol::new(name)
        .ok()
        .filter(|_| name.starts_with("_Z"))?;
    Some(symbol.demangle().ok()?.into())
}

/// For a `CUpti_ActivityMemcpyKind`. An array counts as the device's memory.
fn copy(kind: u8) -> (&'static str, Direction) {
    match kind {
        1 | 3 => ("Memcpy HtoD", Direction::CpuToGpu),
        2 | 4 => ("Memcpy DtoH", Direction::GpuToCpu),
        9 => ("Memcpy HtoH", Direction::GpuToCpu),
        10 => ("Memcpy PtoP", Direction::GpuToGpu),
        _ => ("Memcpy DtoD", Direction::GpuToGpu),
    }
}
