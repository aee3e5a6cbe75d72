//! Which requests were slow, and where their time went. A request is a trace's root span.
//!
//! The work of a batch counts in full for each request that it served, and the batch is no request.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::batches::{Batches, Share};
use super::devices::Union;
use super::lineage::Lineage;
use super::units::us;
use crate::format::{Event, Kind, Trace};

/// The slowest that are listed.
const MAX_REQUESTS: usize = 1000;
/// The slowest for which the work ahead of them in the queue is looked up.
const MAX_EXPLAINED: usize = 100;

/// Time in which two parts overlap counts for the earlier field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Split {
    /// The root span's duration. Work that it did not wait for lies outside it.
    pub total_us: f64,
    pub device_us: f64,
    pub transfer_us: f64,
    pub queue_wait_us: f64,
    /// The part of the total in which none of its work was queued or running.
    pub host_us: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Request {
    pub name: String,
    pub trace_id: String,
    /// From the start of the trace.
    pub start_us: f64,
    #[serde(flatten)]
    pub split: Split,
    /// The request of this name whose duration is the median.
    pub typical: Split,
    /// What ran longest on its device while it waited.
    pub behind: Option<Ahead>,
    /// The index of the root's event.
    #[serde(skip)]
    pub root: u32,
    #[serde(skip)]
    pub is_batched: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Ahead {
    pub kernel: String,
    pub request: Option<String>,
    pub trace_id: Option<String>,
    pub overlap_us: f64,
}

/// The intervals of one request or batch.
#[derive(Clone, Default)]
struct Parts {
    kernels: Vec<Range<i64>>,
    transfers: Vec<Range<i64>>,
    /// Each with the group of its device.
    waits: Vec<(Range<i64>, u32)>,
}

impl Parts {
    fn add(&mut self, trace: &Trace, event: &Event) {
        let time = event.start_ns..event.end_ns;
        match event.kind {
            Kind::Transfer => self.transfers.push(time),
            kind if kind.is_work() => self.kernels.push(time),
            _ => {}
        }
        if let Some(wait_ns) = trace.queue_waits_ns.get(event.serial) {
            let from_ns = event.start_ns.saturating_sub(wait_ns);
            let wait = from_ns.max(trace.events[0].start_ns)..event.start_ns;
            self.waits.push((wait, trace.group_of(event)));
        }
    }

    /// Adds what a batch did during one of the request's shares in it, and its waits for that.
    fn add_share(&mut self, batch: &Self, share: &Share, request: &Event) {
        let cut = |time: &Range<i64>, from_ns: i64| {
            let within = time.start.max(from_ns)..time.end.min(share.time_ns.end);
            (!within.is_empty()).then_some(within)
        };
        let work = |time: &Range<i64>| cut(time, share.time_ns.start);
        self.kernels.extend(batch.kernels.iter().filter_map(work));
        self.transfers
            .extend(batch.transfers.iter().filter_map(work));
        let wait =
            |(time, device): &(Range<i64>, u32)| Some((cut(time, request.start_ns)?, *device));
        self.waits.extend(batch.waits.iter().filter_map(wait));
    }
}

pub(super) fn requests(lineage: &Lineage) -> Vec<Request> {
    let trace = lineage.trace;
    if trace.trace_ids.is_empty() {
        return Vec::new();
    }
    let roots = lineage.roots();
    let batches = Batches::new(lineage, &roots);
    let mut parts = HashMap::<u32, Parts>::default();
    let mut batch_parts = HashMap::<u64, Parts>::default();
    for (index, event) in (0u32..).zip(&trace.events) {
        if !event.kind.is_work() && trace.queue_waits_ns.get(event.serial).is_none() {
            continue;
        }
        let mut around = batches.around(index).peekable();
        if around.peek().is_none() {
            let root = roots[index as usize];
            parts.entry(root).or_default().add(trace, event);
        }
        around.for_each(|id| batch_parts.entry(id).or_default().add(trace, event));
    }
    let is_request = |&index: &u32| {
        roots[index as usize] == index
            && trace_id(lineage, index).is_some()
            && batches.around(index).next().is_none()
    };
    let is_batched = |root: u32| !batches.shares_of(root).is_empty();
    let mut all: Vec<u32> = (0..roots.len() as u32).filter(is_request).collect();
    // Beside requests that use the GPU, the other roots are housekeeping.
    let with_work = all
        .iter()
        .filter(|&&root| parts.contains_key(&root) || is_batched(root));
    let names: HashSet<u32> = with_work.map(|&root| lineage.event(root).name).collect();
    all.retain(|&root| names.is_empty() || names.contains(&lineage.event(root).name));
    all.sort_by_key(|&root| -lineage.event(root).duration_ns());

    let mut namesakes = HashMap::<u32, Vec<u32>>::default();
    for &root in &all {
        namesakes
            .entry(lineage.event(root).name)
            .or_default()
            .push(root);
    }
    let parts_of = |root: u32| {
        let mut all = parts.get(&root).cloned().unwrap_or_default();
        for share in batches.shares_of(root) {
            if let Some(batch) = batch_parts.get(&share.batch_id) {
                all.add_share(batch, share, lineage.event(root));
            }
        }
        all
    };
    let split_of = |root: u32| split(lineage.event(root), &parts_of(root));
    let typical = namesakes
        .iter()
        .map(|(name, roots)| (*name, split_of(roots[roots.len() / 2])));
    let typical: HashMap<u32, Split> = typical.collect();
    let work = WorkIndex::new(lineage);
    let row = |(place, &root): (usize, &u32)| {
        let event = lineage.event(root);
        let parts = parts_of(root);
        Request {
            name: trace.name(event).into(),
            trace_id: trace_id(lineage, root).unwrap_or_default(),
            start_us: us(event.start_ns - trace.events[0].start_ns),
            split: split(event, &parts),
            typical: typical[&event.name],
            behind: (place < MAX_EXPLAINED)
                .then(|| work.ahead(&roots, root, &parts.waits, &batches))
                .flatten(),
            root,
            is_batched: is_batched(root),
        }
    };
    all.iter().take(MAX_REQUESTS).enumerate().map(row).collect()
}

fn trace_id(lineage: &Lineage, root: u32) -> Option<String> {
    let [high, low] = lineage.trace.trace_ids.get(lineage.event(root).serial)?;
    Some(format!("{high:016x}{low:016x}"))
}

fn split(root: &Event, parts: &Parts) -> Split {
    let covered_ns = |intervals: &mut Vec<Range<i64>>, within: Range<i64>| {
        intervals.sort_unstable_by_key(|time| time.start);
        let mut union = Union::from(within.start);
        let add = |time: &Range<i64>| union.add(time.start, time.end.min(within.end));
        intervals.iter().map(add).sum::<i64>()
    };
    let (mut intervals, always) = (parts.kernels.clone(), i64::MIN..i64::MAX);
    let kernels_ns = covered_ns(&mut intervals, always.clone());
    intervals.extend(parts.transfers.iter().cloned());
    let work_ns = covered_ns(&mut intervals, always.clone());
    intervals.extend(parts.waits.iter().map(|wait| wait.0.clone()));
    let all_ns = covered_ns(&mut intervals, always);
    Split {
        total_us: us(root.duration_ns()),
        device_us: us(kernels_ns),
        transfer_us: us(work_ns - kernels_ns),
        queue_wait_us: us(all_ns - work_ns),
        host_us: us(root.duration_ns() - covered_ns(&mut intervals, root.start_ns..root.end_ns)),
    }
}

/// Finds the device work that overlaps a time.
struct WorkIndex<'l> {
    lineage: &'l Lineage<'l>,
    /// Each piece of work in order, with the latest end up to it.
    work: Vec<(u32, i64)>,
}

impl<'l> WorkIndex<'l> {
    fn new(lineage: &'l Lineage<'l>) -> Self {
        let work = lineage.work().scan(i64::MIN, |until_ns, (index, event)| {
            *until_ns = event.end_ns.max(*until_ns);
            Some((index, *until_ns))
        });
        Self {
            lineage,
            work: work.collect(),
        }
    }

    /// The work of another request that overlaps the longest of `waits` the most.
    fn ahead(
        &self,
        roots: &[u32],
        root: u32,
        waits: &[(Range<i64>, u32)],
        batches: &Batches,
    ) -> Option<Ahead> {
        let (lineage, trace) = (self.lineage, self.lineage.trace);
        let (wait, device) = waits.iter().max_by_key(|(wait, _)| wait.end - wait.start)?;
        let first = self
            .work
            .partition_point(|(_, until_ns)| *until_ns <= wait.start);
        let shares = batches.shares_of(root).iter();
        let own: HashSet<u64> = shares.map(|share| share.batch_id).collect();
        let owner = |index: u32| match batches.around(index).any(|id| own.contains(&id)) {
            true => root,
            false => roots[index as usize],
        };
        let during = self.work[first..]
            .iter()
            .map(|&(index, _)| (owner(index), lineage.event(index)));
        let mut overlaps = HashMap::<(u32, u32), i64>::default();
        for (other, event) in during.take_while(|(_, event)| event.start_ns < wait.end) {
            let overlap_ns = event.end_ns.min(wait.end) - event.start_ns.max(wait.start);
            if other != root && overlap_ns > 0 && trace.group_of(event) == *device {
                let total_ns = overlaps.entry((other, event.name)).or_default();
                *total_ns = total_ns.saturating_add(overlap_ns);
            }
        }
        let ((other, kernel), overlap_ns) = overlaps
            .into_iter()
            .max_by_key(|&((other, kernel), ns)| (ns, other, kernel))?;
        let trace_id = trace_id(lineage, other);
        Some(Ahead {
            kernel: trace.names[kernel as usize].to_string(),
            request: trace_id
                .as_ref()
                .map(|_| trace.name(lineage.event(other)).into()),
            trace_id,
            overlap_us: us(overlap_ns),
        })
    }
}
