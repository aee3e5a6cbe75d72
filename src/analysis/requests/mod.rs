//! Which requests were slow, and where their time went. A request is a trace's root span.
//!
//! The work of a batch counts in full for each request that it served, and the batch is no request.

mod ahead;
mod batches;
mod parts;

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use self::ahead::{Ahead, WorkIndex, stalls};
use self::batches::Batches;
pub(super) use self::parts::Split;
use self::parts::{Parts, Summed};
use super::lineage::Lineage;
use super::units::us;
use crate::format::{Kind, Steps, classify};

/// The slowest that are listed.
const MAX_REQUESTS: usize = 1000;
/// The slowest for which the work ahead of them in the queue is looked up.
const MAX_EXPLAINED: usize = 100;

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
    /// The call in which it waited for that, or else waited longest. `None` for a wait in the queue.
    pub blocked_in: Option<String>,
    /// The span that has most of what it takes longer on the host than a typical one.
    pub host_span: Option<String>,
    /// The index of the root's event.
    #[serde(skip)]
    pub root: u32,
    #[serde(skip)]
    pub is_batched: bool,
}

/// The parts of every request and every batch.
struct AllParts<'l> {
    lineage: &'l Lineage<'l>,
    batches: &'l Batches<'l>,
    /// By the index of the root. They leave out what is in a batch.
    of_requests: HashMap<u32, Parts>,
    of_batches: HashMap<u64, Parts>,
}

impl<'l> AllParts<'l> {
    fn new(lineage: &'l Lineage<'l>, roots: &[u32], batches: &'l Batches<'l>) -> Self {
        let trace = lineage.trace;
        let mut all = Self {
            lineage,
            batches,
            of_requests: HashMap::default(),
            of_batches: HashMap::default(),
        };
        for (index, event) in (0u32..).zip(&trace.events) {
            let root = roots[index as usize];
            let is_wait = event.kind == Kind::Sync && root != index;
            if event.kind.is_work() || is_wait || trace.queue_waits_ns.get(event.serial).is_some() {
                all.add(index, root, |parts| parts.add(lineage, index));
            }
        }
        for (account, _) in lineage.rests() {
            let index = account.summaries[0];
            if trace.shared_batch(lineage.event(index)).is_none() {
                let summed = Summed::new(lineage, index, account.time_ns.clone(), &account.whole);
                all.add(index, roots[index as usize], |parts| {
                    parts.sums.push(summed.clone())
                });
            }
        }
        all
    }

    /// Calls `add` for each batch that the event is part of, or else for its request.
    fn add(&mut self, index: u32, root: u32, add: impl Fn(&mut Parts)) {
        let mut around = self.batches.around(index).peekable();
        if around.peek().is_none() {
            add(self.of_requests.entry(root).or_default());
        }
        around.for_each(|id| add(self.of_batches.entry(id).or_default()));
    }

    /// A request's own parts, with those of its batches.
    fn of(&self, root: u32) -> Parts {
        let lineage = self.lineage;
        let request = lineage.event(root);
        let shares = self.batches.shares_of(root);
        let mut parts = self.of_requests.get(&root).cloned().unwrap_or_default();
        // Several spans of one request can be in the same batch, and each gets its figures.
        let mut counted_parents = HashMap::default();
        for share in shares {
            let event = lineage.event(share.event);
            let batch = self.of_batches.get(&share.batch_id);
            if let Some(batch) = batch {
                parts.add_waits_of(batch, &(request.start_ns..event.end_ns));
            }
            let Some(sums) = lineage.trace.sums(event) else {
                if let Some(batch) = batch {
                    parts.add_work_of(batch, &(event.start_ns..event.end_ns), request);
                }
                continue;
            };
            let parent = lineage.parents[share.event as usize];
            let outermost = lineage.accounts.outermost_batch(share.batch_id);
            let is_in_outer = outermost != share.batch_id
                && shares.iter().any(|other| other.batch_id == outermost);
            if !is_in_outer && *counted_parents.entry(share.batch_id).or_insert(parent) == parent {
                let start_ns = (event.end_ns - sums.busy_ns).max(request.start_ns);
                let time_ns = start_ns.min(event.start_ns)..event.end_ns;
                parts
                    .sums
                    .push(Summed::new(lineage, share.event, time_ns, sums));
            }
        }
        parts
    }
}

/// The slowest requests, and the time of each request in order. That is empty if they are the steps of a loop.
pub(super) fn requests(lineage: &Lineage, steps: &Steps) -> (Vec<Request>, Vec<Range<i64>>) {
    let trace = lineage.trace;
    if trace.trace_ids.is_empty() {
        return Default::default();
    }
    let roots = lineage.roots();
    let batches = Batches::new(lineage, &roots);
    let parts = AllParts::new(lineage, &roots, &batches);
    let is_request = |&index: &u32| {
        roots[index as usize] == index
            && trace_id(lineage, index).is_some()
            && trace.category(lineage.event(index)) != classify::FRAME
            && batches.around(index).next().is_none()
    };
    let is_batched = |root: u32| !batches.shares_of(root).is_empty();
    let mut all: Vec<u32> = (0..roots.len() as u32).filter(is_request).collect();
    // Beside requests that use the GPU, the other roots are housekeeping.
    let with_work = all
        .iter()
        .filter(|&&root| parts.of_requests.contains_key(&root) || is_batched(root));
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
    let split_of = |root: u32| parts.of(root).split(lineage.event(root));
    let typical = namesakes
        .iter()
        .map(|(name, roots)| (*name, split_of(roots[roots.len() / 2])));
    let typical: HashMap<u32, Split> = typical.collect();
    let work = WorkIndex::new(lineage, &roots, &batches);
    let row = |(place, &root): (usize, &u32)| {
        let event = lineage.event(root);
        let parts = parts.of(root);
        let stalls = stalls(&parts);
        let explained = if place < MAX_EXPLAINED {
            work.ahead(root, &stalls)
        } else {
            None
        };
        let (behind, stall) = explained.unzip();
        let waiting = stall
            .or(stalls.first())
            .map(|stall| lineage.event(stall.event));
        let call = waiting.filter(|event| event.kind == Kind::Sync);
        Request {
            name: trace.name(event).into(),
            trace_id: trace_id(lineage, root).unwrap_or_default(),
            start_us: us(event.start_ns - trace.events[0].start_ns),
            split: parts.split(event),
            typical: typical[&event.name],
            behind,
            blocked_in: call.map(|call| trace.name(call).into()),
            host_span: None,
            root,
            is_batched: is_batched(root),
        }
    };
    let slowest = all.iter().take(MAX_REQUESTS).enumerate().map(row);
    let is_loop = all
        .iter()
        .any(|root| steps.events.binary_search(root).is_ok());
    let open = all
        .iter()
        .filter(|_| !is_loop)
        .map(|&root| lineage.event(root));
    let mut times_ns = Vec::from_iter(open.map(|it| it.start_ns..it.end_ns));
    times_ns.sort_by_key(|it| it.start);
    (slowest.collect(), times_ns)
}

fn trace_id(lineage: &Lineage, root: u32) -> Option<String> {
    let [high, low] = lineage.trace.trace_ids.get(lineage.event(root).serial)?;
    Some(format!("{high:016x}{low:016x}"))
}
