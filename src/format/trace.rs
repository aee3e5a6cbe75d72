//! A whole trace in memory, at 32 bytes an event.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::classify::Exchange;
use super::facts::{Facts, SideTable};
use super::{Kind, Sums};

pub(super) const SECOND_NS: i64 = 1_000_000_000;

/// The spans, device work and counters of one run, from a capture or from a file.
///
/// ```
/// use tenzr::format::Trace;
///
/// let json = r#"[{"ph":"X","cat":"kernel","name":"matmul","pid":0,"tid":7,"ts":0,"dur":120}]"#;
/// let summary = Trace::read(json.as_bytes())?.summary();
/// assert_eq!(summary.devices[0].busy_us, 120.0);
/// # Ok::<(), tenzr::Error>(())
/// ```
#[derive(Clone)]
pub struct Trace {
    /// What every other time counts from, in nanoseconds since 1970. Zero if a file does not say.
    pub(crate) base_ns: i64,
    pub(crate) names: Vec<Arc<str>>,
    pub(crate) categories: Vec<Arc<str>>,
    pub(crate) groups: Vec<Group>,
    pub(crate) tracks: Vec<Track>,
    /// By start, and the longest first, so that an event comes before those that it encloses.
    pub(crate) events: Vec<Event>,
    pub(crate) ids: SideTable<Ids>,
    pub(crate) bytes: SideTable<u64>,
    /// The work whose time was apportioned.
    pub(crate) estimated: SideTable<()>,
    /// Only for work that stands for several dispatches.
    pub(crate) dispatch_counts: SideTable<u32>,
    /// What a launch and its work share, in the formats that have no ids.
    pub(crate) correlations: SideTable<u64>,
    pub(crate) queue_waits_ns: SideTable<i64>,
    /// Only for spans that were entered for clearly less than their duration.
    pub(crate) busy_ns: SideTable<i64>,
    /// Only for spans on the host.
    pub(crate) trace_ids: SideTable<[u64; 2]>,
    pub(crate) process_groups: SideTable<u64>,
    pub(crate) exchanges: SideTable<Exchange>,
    pub(crate) workgroups: SideTable<u32>,
    /// On a batch's span, its requests' `gpu_batch:` scopes, and work of which there were copies.
    pub(crate) batch_ids: SideTable<u64>,
    /// The `gpu.device.id` of a wait on the host.
    pub(crate) awaited_devices: SideTable<u32>,
    /// The figures of each summary, by `Event::serial`.
    pub(crate) sums: HashMap<u32, Sums>,
    /// By the index of a kernel's short name, its whole one.
    pub(crate) signatures: HashMap<u32, Box<str>>,
    /// A span's file, as an index into `names`, and its line.
    pub(crate) sources: SideTable<(u32, u32)>,
    /// The members of a JSON object in `attribute_text`, indexed by `Event::serial`. Empty if the trace was read without attributes.
    pub(crate) details: Vec<Range<usize>>,
    pub(crate) attribute_text: Vec<u8>,
    /// By time. Empty if the trace was read without attributes.
    pub(crate) flows: Vec<Flow>,
    pub(crate) counters: Vec<Counter>,
    /// How many records the producer lost, by cause.
    pub(crate) lost: Vec<(String, u64)>,
    pub(crate) warnings: Vec<String>,
    /// The process's number in a distributed job, if the file says.
    pub(crate) rank: Option<u64>,
    /// By `Event::serial`, the calls whose work is missing.
    pub(crate) launches_without_work: HashSet<u32>,
    /// Much work starts before its launch, so the host's events do not explain the device's gaps.
    pub(crate) has_drift: bool,
    /// The names of work whose end was recorded far too late.
    pub(crate) overruns: Vec<u32>,
    /// If only some steps were kept: when the devices had finished the earlier ones.
    pub(crate) excerpt_from_ns: Option<i64>,
    /// What the user said that steps are called.
    pub(crate) step_name: Option<String>,
}

/// A process, a GPU or a sampled piece of hardware.
#[derive(Clone)]
pub(crate) struct Group {
    pub name: String,
    /// Whether its tracks are the queues of a GPU.
    pub is_device: bool,
}

/// A thread or a queue.
#[derive(Clone)]
pub(crate) struct Track {
    pub group: u32,
    pub name: String,
    /// Zero if it is not known.
    pub thread_id: u64,
    /// The `gpu.device.id` of a queue's work, which holds only within the process that launched it.
    pub device_id: Option<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub start_ns: i64,
    pub end_ns: i64,
    pub name: u32,
    pub track: u32,
    /// The order of arrival, and the key to the side tables.
    pub serial: u32,
    pub category: u16,
    pub kind: Kind,
}

const _: () = assert!(size_of::<Event>() == 32);

/// Where a span stands in its tree. The keys are unique within the trace; zero means no parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub span: u64,
    pub parent: u64,
}

/// One point of an arrow.
#[derive(Clone, Copy)]
pub(crate) struct Flow {
    pub time_ns: i64,
    pub id: u64,
    pub track: u32,
    pub name: u32,
    pub category: u16,
    pub phase: FlowPhase,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FlowPhase {
    Start,
    Step,
    /// Ends at the event that encloses it.
    End,
    /// Ends at the next event to begin.
    EndAtNext,
}

#[derive(Clone)]
pub(crate) struct Counter {
    pub group: u32,
    pub name: String,
    /// By time.
    pub samples: Vec<(i64, f64)>,
}

/// One event with all that is known of it, on its way into a trace or a file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slice<'a> {
    pub track: u32,
    pub name: &'a str,
    pub category: &'a str,
    pub kind: Kind,
    pub start_ns: i64,
    pub end_ns: i64,
    pub ids: Option<Ids>,
    pub bytes: Option<u64>,
    pub correlation: u64,
    pub facts: Facts,
    /// The file that `facts.line` is in.
    pub file: &'a str,
    /// A kernel's whole name, if `name` is a short form.
    pub signature: &'a str,
    /// The members of a JSON object, without braces.
    pub attributes: &'a [u8],
}

impl<'a> Slice<'a> {
    /// A moment, within the span with the key `parent` if there is one.
    pub fn instant(
        track: u32,
        name: &'a str,
        time_ns: i64,
        parent: Option<u64>,
        attributes: &'a [u8],
    ) -> Self {
        Self {
            track,
            name,
            category: super::classify::category_of(Kind::Instant),
            kind: Kind::Instant,
            start_ns: time_ns,
            end_ns: time_ns,
            ids: parent.map(|parent| Ids { span: 0, parent }),
            attributes,
            ..Self::default()
        }
    }
}

impl Event {
    pub fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

impl Trace {
    pub(super) fn empty() -> Self {
        Self {
            base_ns: 0,
            names: Vec::new(),
            categories: Vec::new(),
            groups: Vec::new(),
            tracks: Vec::new(),
            events: Vec::new(),
            ids: SideTable::default(),
            bytes: SideTable::default(),
            estimated: SideTable::default(),
            dispatch_counts: SideTable::default(),
            correlations: SideTable::default(),
            queue_waits_ns: SideTable::default(),
            busy_ns: SideTable::default(),
            trace_ids: SideTable::default(),
            process_groups: SideTable::default(),
            exchanges: SideTable::default(),
            workgroups: SideTable::default(),
            batch_ids: SideTable::default(),
            awaited_devices: SideTable::default(),
            sums: HashMap::default(),
            signatures: HashMap::default(),
            sources: SideTable::default(),
            details: Vec::new(),
            attribute_text: Vec::new(),
            flows: Vec::new(),
            counters: Vec::new(),
            lost: Vec::new(),
            warnings: Vec::new(),
            rank: None,
            launches_without_work: HashSet::default(),
            has_drift: false,
            overruns: Vec::new(),
            excerpt_from_ns: None,
            step_name: None,
        }
    }

    /// What was wrong with the input without making it unreadable: a cut, a repaired name, events
    /// that had to be left out, or records that the producer lost.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn name(&self, event: &Event) -> &str {
        &self.names[event.name as usize]
    }

    pub(crate) fn category(&self, event: &Event) -> &str {
        &self.categories[usize::from(event.category)]
    }

    pub(crate) fn group_of(&self, event: &Event) -> u32 {
        self.tracks[event.track as usize].group
    }

    pub(crate) fn ids(&self, event: &Event) -> Option<Ids> {
        self.ids.get(event.serial)
    }

    pub(crate) fn bytes(&self, event: &Event) -> Option<u64> {
        self.bytes.get(event.serial)
    }

    /// How many runs some work stands for. Dispatches that no timestamp tells apart are one event.
    pub(crate) fn runs(&self, work: &Event) -> u64 {
        self.dispatch_counts.get(work.serial).map_or(1, u64::from)
    }

    pub(crate) fn sums(&self, event: &Event) -> Option<&Sums> {
        if event.kind == Kind::Summary {
            self.sums.get(&event.serial)
        } else {
            None
        }
    }

    /// Which of the names pass `test`, which is run once for each.
    pub(crate) fn names_that(&self, test: impl Fn(&str) -> bool) -> Vec<bool> {
        self.names.iter().map(|name| test(name)).collect()
    }

    pub(crate) fn slice(&self, event: &Event) -> Slice<'_> {
        let detail = self
            .details
            .get(event.serial as usize)
            .cloned()
            .unwrap_or_default();
        Slice {
            track: event.track,
            name: self.name(event),
            category: self.category(event),
            kind: event.kind,
            start_ns: event.start_ns,
            end_ns: event.end_ns,
            ids: self.ids(event),
            bytes: self.bytes(event),
            correlation: self.correlations.get(event.serial).unwrap_or(0),
            attributes: &self.attribute_text[detail],
            // Those that are written out are among the attributes.
            facts: Facts::default(),
            file: "",
            signature: "",
        }
    }

    /// Adds `attributes` to those of the event with this serial number.
    pub(super) fn extend_attributes(&mut self, serial: u32, attributes: &[u8]) {
        let Self {
            details,
            attribute_text: text,
            ..
        } = self;
        if let Some(detail) = details.get_mut(serial as usize)
            && !attributes.is_empty()
        {
            let start = text.len();
            if detail.start != detail.end {
                text.extend_from_within(detail.clone());
                text.push(b',');
            }
            text.extend_from_slice(attributes);
            *detail = start..text.len();
        }
    }

    /// The indices, in order, of the `limit` longest events that are `eligible`. Device work has
    /// first claim on half of them, or deep call stacks on the host would crowd out every kernel.
    pub(crate) fn longest(&self, limit: usize, eligible: impl Fn(&Event) -> bool) -> Vec<usize> {
        let eligible = &eligible;
        let of_class = |is_work: bool| {
            let events = self.events.iter().enumerate();
            events.filter(move |(_, event)| eligible(event) && event.kind.is_work() == is_work)
        };
        let (mut chosen, mut room) = (Vec::new(), limit - of_class(false).count().min(limit / 2));
        for is_work in [true, false] {
            let mut best = BinaryHeap::new();
            for (index, event) in of_class(is_work) {
                best.push((Reverse(event.duration_ns()), index));
                if best.len() > room {
                    best.pop();
                }
            }
            chosen.extend(best.into_iter().map(|(_, index)| index));
            room = limit - chosen.len();
        }
        chosen.sort_unstable();
        chosen
    }

    /// Every time of an event, an arrow or a sample, in no order.
    pub(super) fn times_ns(&self) -> impl Iterator<Item = i64> {
        let edges = self
            .events
            .iter()
            .flat_map(|event| [event.start_ns, event.end_ns]);
        let samples = self.counters.iter().flat_map(|counter| &counter.samples);
        edges
            .chain(self.flows.iter().map(|flow| flow.time_ns))
            .chain(samples.map(|sample| sample.0))
    }

    /// From the first start to the last end.
    pub(crate) fn window_ns(&self) -> Range<i64> {
        let start = self.events.first().map_or(0, |event| event.start_ns);
        start
            ..self
                .events
                .iter()
                .map(|event| event.end_ns)
                .max()
                .unwrap_or(start)
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace")
            .field("events", &self.events.len())
            .field("tracks", &self.tracks.len())
            .field("counters", &self.counters.len())
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}
