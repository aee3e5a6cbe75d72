//! Collects events in any order and turns them into a [`Trace`].

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::facts::SideTable;
use super::json::{self, MAX_NS};
use super::trace::{Counter, Event, Flow, FlowPhase, Group, SECOND_NS, Track};
use super::{Kind, LAUNCH, Output, Slice, Sums, Trace, check, classify, repair, summed};

#[derive(Default)]
struct Interner {
    texts: Vec<Arc<str>>,
    indices: HashMap<Arc<str>, u32>,
}

impl Interner {
    fn index(&mut self, text: &str) -> u32 {
        if let Some(&index) = self.indices.get(text) {
            return index;
        }
        let (text, index) = (Arc::<str>::from(text), self.texts.len() as u32);
        self.texts.push(text.clone());
        self.indices.insert(text, index);
        index
    }
}

pub(super) struct TraceBuilder {
    pub(super) trace: Trace,
    names: Interner,
    categories: Interner,
    counters: HashMap<u32, HashMap<String, usize>>,
    keeps_attributes: bool,
    /// What the user said that further collectives have in their names.
    pub collectives: Vec<String>,
    /// The `gpu.omitted.count` of a download's spans.
    pub omitted: SideTable<u64>,
    /// The spans come from any tracer, and those of the Zipkin kind give one id to two spans.
    pub may_share_ids: bool,
    /// Events beyond what a serial number can count.
    overflow: u64,
}

impl TraceBuilder {
    pub fn new(keeps_attributes: bool) -> Self {
        let mut categories = Interner::default();
        categories.index("");
        Self {
            trace: Trace::empty(),
            names: Interner::default(),
            categories,
            counters: HashMap::default(),
            keeps_attributes,
            collectives: Vec::new(),
            omitted: SideTable::default(),
            may_share_ids: false,
            overflow: 0,
        }
    }

    pub fn keeps_attributes(&self) -> bool {
        self.keeps_attributes
    }

    pub fn warn(&mut self, warning: String) {
        self.trace.warnings.push(warning);
    }

    pub(super) fn name(&self, index: u32) -> &str {
        &self.names.texts[index as usize]
    }

    /// The index of a name. `signature` is empty unless the name is a short form of that.
    pub(super) fn kernel_name(&mut self, name: &str, signature: &str) -> u32 {
        let index = self.names.index(name);
        if !signature.is_empty() {
            let known = self.trace.signatures.entry(index);
            known.or_insert_with(|| signature.into());
        }
        index
    }

    /// Categories are for display only, so those beyond the 65,535th can go unnamed.
    fn category(&mut self, category: &str) -> u16 {
        u16::try_from(self.categories.index(category)).unwrap_or(0)
    }

    /// Moves the whole seconds before the first event into the base. Viewers read times as floats,
    /// which cannot hold nanoseconds since 1970.
    pub fn rebase(&mut self) {
        let first_ns = self.trace.times_ns().min().unwrap_or(0);
        let Trace {
            base_ns,
            events,
            flows,
            counters,
            ..
        } = &mut self.trace;
        let shift_ns = first_ns.min(MAX_NS - 1 - *base_ns).max(0) / SECOND_NS * SECOND_NS;
        *base_ns += shift_ns;
        for event in events {
            event.start_ns -= shift_ns;
            event.end_ns -= shift_ns;
        }
        flows.iter_mut().for_each(|flow| flow.time_ns -= shift_ns);
        let samples = counters.iter_mut().flat_map(|counter| &mut counter.samples);
        samples.for_each(|sample| sample.0 -= shift_ns);
    }

    fn add_facts(&mut self, serial: u32, slice: &Slice) {
        let (trace, facts) = (&mut self.trace, &slice.facts);
        trace.ids.push(serial, slice.ids);
        trace.bytes.push(serial, slice.bytes);
        trace
            .estimated
            .push(serial, facts.is_estimated.then_some(()));
        let several = facts.dispatch_count.filter(|&count| count > 1);
        trace.dispatch_counts.push(serial, several);
        let correlation = Some(slice.correlation).filter(|number| *number != 0);
        trace.correlations.push(serial, correlation);
        trace.process_groups.push(serial, facts.process_group);
        trace.batch_ids.push(serial, facts.batch_id);
        if !slice.kind.is_host() {
            trace.exchanges.push(serial, facts.exchange);
            trace.workgroups.push(serial, facts.workgroups);
            let track = &mut trace.tracks[slice.track as usize];
            track.device_id = track.device_id.or(facts.device_id);
            let wait_ns = facts.queue_wait_ns.filter(|_| !facts.has_sums);
            return trace.queue_waits_ns.push(serial, wait_ns);
        }
        if slice.kind == Kind::Sync {
            trace.awaited_devices.push(serial, facts.device_id);
        }
        if slice.ids.is_some() {
            let most_ns = slice.end_ns.saturating_sub(slice.start_ns) / 10 * 9;
            let busy_ns = facts.busy_ns.filter(|ns| (1..most_ns).contains(ns));
            trace.busy_ns.push(serial, busy_ns);
            let halves = facts.trace_id.map(|id| [(id >> 64) as u64, id as u64]);
            trace.trace_ids.push(serial, halves);
            let line = facts.line.filter(|_| !slice.file.is_empty());
            let source = line.map(|line| (self.names.index(slice.file), line));
            trace.sources.push(serial, source);
        }
    }

    pub fn finish(mut self) -> Trace {
        let arrow = (self.names.index(LAUNCH), self.category(LAUNCH));
        let mut trace = self.trace;
        (trace.names, trace.categories) = (self.names.texts, self.categories.texts);
        // In place and without a stable sort's scratch space: this is most of a trace's memory.
        let order = |event: &Event| (event.start_ns, Reverse(event.end_ns), event.serial);
        trace.events.sort_unstable_by_key(order);
        for counter in &mut trace.counters {
            counter.samples.sort_by_key(|sample| sample.0);
        }
        repair::count_unknown_lines_as_work(&mut trace);
        classify_by_name(&mut trace, &self.collectives);
        super::copies::remove_copies(&mut trace);
        repair::repair(&mut trace);
        if self.may_share_ids {
            repair::part_shared_ids(&mut trace);
        }
        mark_enclosing_scopes(&mut trace);
        summed::settle(&mut trace, &self.omitted);
        check::check(&mut trace);
        repair::warn_of_overruns(&mut trace);
        number_namesakes(&mut trace.groups);
        if self.keeps_attributes && trace.flows.is_empty() {
            trace.flows = launch_arrows(&trace, arrow);
        }
        trace.flows.sort_by_key(|flow| (flow.time_ns, flow.phase));
        if self.overflow > 0 {
            trace.lost.push(("too many events".into(), self.overflow));
        }
        trace.lost.retain(|(_, count)| *count > 0);
        let losses = trace.lost.iter().map(|(cause, count)| {
            format!("records lost before they reached this trace ({cause}): {count}")
        });
        trace.warnings.extend(losses);
        trace
    }
}

impl Output for TraceBuilder {
    fn group(&mut self, name: &str, is_device: bool) -> u32 {
        self.trace.groups.push(Group {
            name: name.into(),
            is_device,
        });
        self.trace.groups.len() as u32 - 1
    }

    fn track(&mut self, group: u32, name: &str, thread_id: u64) -> u32 {
        self.trace.tracks.push(Track {
            group,
            name: name.into(),
            thread_id,
            device_id: None,
        });
        self.trace.tracks.len() as u32 - 1
    }

    fn rename_group(&mut self, group: u32, name: &str) {
        self.trace.groups[group as usize].name = name.into();
    }

    fn rename_track(&mut self, track: u32, name: &str) {
        self.trace.tracks[track as usize].name = name.into();
    }

    fn event(&mut self, slice: &Slice) {
        let Ok(serial) = u32::try_from(self.trace.events.len()) else {
            self.overflow += 1;
            return;
        };
        let event = Event {
            start_ns: slice.start_ns,
            end_ns: slice.end_ns,
            name: self.kernel_name(slice.name, slice.signature),
            track: slice.track,
            serial,
            category: self.category(slice.category),
            kind: slice.kind,
        };
        self.trace.events.push(event);
        self.add_facts(serial, slice);
        if slice.kind == Kind::Summary
            && let Some(sums) = Sums::read(&json::object(slice.attributes), |name, signature| {
                self.kernel_name(name, signature)
            })
        {
            self.trace.sums.insert(serial, sums);
        }
        if self.keeps_attributes {
            self.trace.details.push(0..0);
            self.trace.extend_attributes(serial, slice.attributes);
        }
    }

    fn flow(&mut self, at: &Slice, id: u64, phase: FlowPhase) {
        if self.keeps_attributes {
            let (name, category) = (self.names.index(at.name), self.category(at.category));
            let (time_ns, track) = (at.start_ns, at.track);
            self.trace.flows.push(Flow {
                time_ns,
                id,
                track,
                name,
                category,
                phase,
            });
        }
    }

    fn sample(&mut self, group: u32, name: &str, time_ns: i64, value: f64) {
        let (known, counters) = (
            self.counters.entry(group).or_default(),
            &mut self.trace.counters,
        );
        let index = known.get(name).copied().unwrap_or_else(|| {
            known.insert(name.into(), counters.len());
            counters.push(Counter {
                group,
                name: name.into(),
                samples: Vec::new(),
            });
            counters.len() - 1
        });
        counters[index].samples.push((time_ns, value));
    }

    fn lost(&mut self, counts: &[(String, u64)]) {
        self.trace.lost = counts.to_vec();
    }
}

/// Finds the collectives and copies among the kernels, and the waits among the host's calls.
fn classify_by_name(trace: &mut Trace, collectives: &[String]) {
    let kind_of = |name: u32| {
        // A short name lacks the namespaces, which can be all that tells a collective.
        let whole = trace.signatures.get(&name);
        let whole = whole.map_or(&*trace.names[name as usize], |signature| signature);
        if collectives.iter().any(|part| whole.contains(part)) {
            Kind::Collective
        } else {
            classify::kernel(whole)
        }
    };
    let mut kernel_kinds = vec![None; trace.names.len()];
    let mut kernel_kind =
        |name: u32| *kernel_kinds[name as usize].get_or_insert_with(|| kind_of(name));
    let is_sync = trace.names_that(classify::is_sync);
    // PyTorch also describes the kernels that copy a collective's tensors as that collective.
    let is_operator = trace.names_that(|name| name.contains("at::native"));
    let is_stated_collective = |event: &Event| {
        !is_operator[event.name as usize] && trace.exchanges.get(event.serial).is_some()
    };
    let mut is_collective = vec![false; trace.names.len()];
    for event in &mut trace.events {
        event.kind = match event.kind {
            Kind::Kernel => match kernel_kind(event.name) {
                Kind::Kernel if is_stated_collective(event) => Kind::Collective,
                kind => kind,
            },
            Kind::Host if is_sync[event.name as usize] => Kind::Sync,
            kind => kind,
        };
        is_collective[event.name as usize] |= event.kind == Kind::Collective;
    }
    for kernel in trace.sums.values_mut().flat_map(|sums| &mut sums.kernels) {
        kernel.kind = if is_collective[kernel.name as usize] {
            Kind::Collective
        } else {
            kernel_kind(kernel.name)
        };
    }
}

/// A GPU span with GPU spans under it is a scope around work, and not more work.
fn mark_enclosing_scopes(trace: &mut Trace) {
    let mut events = std::mem::take(&mut trace.events);
    let on_device = events
        .iter()
        .filter(|e| e.kind.is_work() || e.kind == Kind::Scope);
    let parents: HashSet<u64> = on_device
        .filter_map(|e| Some(trace.ids(e)?.parent))
        .collect();
    for event in events.iter_mut().filter(|event| event.kind.is_work()) {
        if trace
            .ids(event)
            .is_some_and(|ids| parents.contains(&ids.span))
        {
            event.kind = Kind::Scope;
        }
    }
    trace.events = events;
}

/// Two cards of one model have to stay apart in a report.
fn number_namesakes(groups: &mut [Group]) {
    let mut seen = HashMap::<String, u32>::default();
    for group in groups.iter_mut().filter(|group| group.is_device) {
        let count = seen.entry(group.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            group.name = format!("{} #{count}", group.name);
        }
    }
}

/// Arrows from host events to the device events that they caused, for formats that have none.
fn launch_arrows(trace: &Trace, (name, category): (u32, u16)) -> Vec<Flow> {
    let mut flows = Vec::new();
    for (event, parent) in trace.events.iter().zip(trace.parents()) {
        let Some(parent) = parent.map(|index| &trace.events[index as usize]) else {
            continue;
        };
        let on_device = event.kind.is_work() || event.kind == Kind::Scope;
        if on_device
            && parent.kind.is_host()
            && parent.track != event.track
            && parent.start_ns <= event.start_ns
        {
            let id = u64::from(event.serial) + 1;
            flows.extend([(parent, FlowPhase::Start), (event, FlowPhase::End)].map(
                |(at, phase)| Flow {
                    time_ns: at.start_ns,
                    id,
                    track: at.track,
                    name,
                    category,
                    phase,
                },
            ));
        }
    }
    flows
}
