//! Why a device was idle: each gap in its work goes to what the host did meanwhile.
//!
//! Until the next work is launched, a gap belongs to the request or thread that launches it. What
//! that leaves unexplained goes to the one that launched the work before. After the launch, the
//! host is not the cause.

use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;

use super::lineage::{Lineage, NONE};
use super::units::us;
use crate::format::classify::{FRAME, PROXIED};
use crate::format::{Event, Kind, classify, split_number};

/// Work starts within this long of its launch, unless something on the device holds it up.
const LAUNCH_LATENCY_NS: i64 = 50_000;

/// The idle time of a device that has one cause.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct IdleCause {
    pub name: String,
    pub kind: CauseKind,
    pub idle_us: f64,
    /// The longest stretch of it, from the start of the trace.
    pub longest_start_us: f64,
    pub longest_us: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CauseKind {
    /// Work on the host.
    Host,
    /// The host is in a call that waits for a device.
    Sync,
    /// The work was launched a moment ago, or follows queued work at once.
    LaunchLatency,
    /// The work was launched long ago, and waits for another stream, device or process.
    Queued,
    /// The trace does not show what on the host leads to the launch.
    Untraced,
}

/// The events among which the cause of a gap is sought.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// The spans under the root with this index.
    Tree(u32),
    Thread(u32),
}

/// Idle time that has no cause yet, and the places to look for one, the likeliest first.
struct Gap {
    time: Range<i64>,
    places: [Option<Place>; 4],
}

/// The idle time that has one cause.
#[derive(Default)]
struct Stretches {
    total_ns: i64,
    latest: Range<i64>,
    longest: Range<i64>,
}

/// Idle time by the kind of cause and its name.
#[derive(Default)]
struct Blame(HashMap<(CauseKind, u32), Stretches>);

impl Blame {
    fn add(&mut self, kind: CauseKind, name: u32, time: Range<i64>) {
        if !time.is_empty() {
            let own = self.0.entry((kind, name)).or_default();
            let goes_on = own.total_ns > 0 && own.latest.end == time.start;
            own.total_ns += time.end - time.start;
            own.latest = if goes_on {
                own.latest.start..time.end
            } else {
                time
            };
            if by_length(&own.latest) > by_length(&own.longest) {
                own.longest = own.latest.clone();
            }
        }
    }
}

/// Of two that are equally long, the earlier counts as longer.
fn by_length(time: &Range<i64>) -> (i64, i64) {
    (time.end - time.start, -time.start)
}

/// The causes of the time in `run` in which the device with this group has no work, largest first.
pub(super) fn causes(lineage: &Lineage, device: u32, run: &Range<i64>) -> Vec<IdleCause> {
    let roots = (!lineage.trace.ids.is_empty()).then(|| lineage.roots());
    let mut blame = Blame::default();
    let mut gaps = gaps(lineage, roots.as_deref(), device, run, &mut blame);
    let culprits = culprits(lineage);
    for choice in 0..4 {
        let mut sweeps = HashMap::<Place, Sweep>::default();
        for gap in std::mem::take(&mut gaps) {
            match gap.places[choice] {
                Some(place) => sweeps.entry(place).or_default().gaps.push(gap),
                None => gaps.push(gap),
            }
        }
        if sweeps.is_empty() {
            continue;
        }
        for sweep in sweeps.values_mut() {
            sweep
                .gaps
                .sort_unstable_by_key(|gap| std::cmp::Reverse(gap.time.start));
        }
        let mut settle = |covering: Option<u32>, gap: Gap| match covering {
            Some(index) => {
                let event = lineage.event(culprits[index as usize]);
                let is_sync = event.kind == Kind::Sync;
                let kind = if is_sync {
                    CauseKind::Sync
                } else {
                    CauseKind::Host
                };
                blame.add(kind, event.name, gap.time);
            }
            None => gaps.push(gap),
        };
        for (index, event) in (0u32..).zip(&lineage.trace.events) {
            // A span that is entered many times was not running for most of its length.
            let runs_throughout = || lineage.trace.busy_ns.get(event.serial).is_none();
            let is_programs = || !matches!(lineage.trace.category(event), PROXIED | FRAME);
            if event.kind.is_host() && runs_throughout() && is_programs() {
                let tree = roots
                    .as_ref()
                    .map(|roots| Place::Tree(roots[index as usize]));
                for place in [tree, Some(Place::Thread(event.track))].iter().flatten() {
                    if let Some(sweep) = sweeps.get_mut(place) {
                        sweep.advance(event.start_ns, &mut settle);
                        sweep.open.push((index, event.end_ns));
                    }
                }
            }
        }
        sweeps
            .values_mut()
            .for_each(|sweep| sweep.advance(i64::MAX, &mut settle));
    }
    for gap in gaps {
        blame.add(CauseKind::Untraced, NONE, gap.time);
    }
    rows(lineage, blame)
}

/// Blames the part of each gap that follows the launch, and returns the part before it.
fn gaps(
    lineage: &Lineage,
    roots: Option<&[u32]>,
    device: u32,
    run: &Range<i64>,
    blame: &mut Blame,
) -> Vec<Gap> {
    let trace = lineage.trace;
    let usual_thread = usual_thread(lineage).map(Place::Thread);
    let places = |work: Option<u32>| match work.map(|work| lineage.launcher(work)) {
        Some(Some(launcher)) => {
            let event = lineage.event(launcher);
            let root = roots.filter(|_| trace.ids(event).is_some());
            let tree = root.map(|roots| Place::Tree(roots[launcher as usize]));
            [tree, Some(Place::Thread(event.track))]
        }
        Some(None) => [None, usual_thread],
        None => [None, None],
    };
    let gap = |time, next, previous| {
        let ([own_tree, own_thread], [tree, thread]) = (places(next), places(previous));
        Gap {
            time,
            places: [
                own_tree,
                own_thread,
                tree,
                thread.filter(|_| thread != own_thread),
            ],
        }
    };
    let (mut gaps, mut until_ns, mut previous) = (Vec::new(), run.start, None);
    for (index, event) in lineage
        .work()
        .filter(|(_, event)| trace.group_of(event) == device)
    {
        if event.start_ns > until_ns {
            let call = lineage.launcher(index).map(|call| lineage.event(call));
            let returned_ns = call
                .filter(|call| trace.ids(call).is_none())
                .map(|call| call.end_ns);
            let launched_ns = lineage
                .submitted_ns(index)
                .or(returned_ns)
                .unwrap_or(i64::MAX);
            let launched_ns = launched_ns.clamp(until_ns, event.start_ns);
            let kind = match event.start_ns - launched_ns {
                ..=LAUNCH_LATENCY_NS => CauseKind::LaunchLatency,
                _ => CauseKind::Queued,
            };
            blame.add(kind, NONE, launched_ns..event.start_ns);
            gaps.push(gap(until_ns..launched_ns, Some(index), previous));
        }
        if event.end_ns >= until_ns {
            (until_ns, previous) = (event.end_ns, Some(index));
        }
    }
    gaps.push(gap(until_ns..run.end, None, previous));
    gaps.retain(|gap| !gap.time.is_empty());
    gaps
}

/// The thread to hold responsible for work whose launch is unknown: the only one that launches
/// anything, or else the only one that there is.
fn usual_thread(lineage: &Lineage) -> Option<u32> {
    let is_launch = lineage.trace.names_that(classify::is_launch);
    let only = |test: &dyn Fn(&Event) -> bool| {
        let events = lineage.trace.events.iter();
        let mut threads = events
            .filter(|e| e.kind.is_host() && test(e))
            .map(|e| e.track);
        threads
            .next()
            .filter(|first| threads.all(|other| other == *first))
    };
    only(&|event| is_launch[event.name as usize]).or_else(|| only(&|_| true))
}

/// For each event, the one to name when it runs during a gap: its outermost ancestor that launches
/// nothing, such as a data loader in place of the many small operations inside it.
fn culprits(lineage: &Lineage) -> Vec<u32> {
    let mut launches = vec![false; lineage.parents.len()];
    for &index in lineage.order.iter().rev() {
        launches[index as usize] |= lineage.event(index).kind.is_work();
        if let Some(parent) = lineage.parents[index as usize] {
            launches[parent as usize] |= launches[index as usize];
        }
    }
    // Where no launch is known, any span may hold one, so each answers for itself.
    let knows_launches = lineage
        .work()
        .any(|(work, _)| lineage.launcher(work).is_some());
    lineage.inherit(|index, above| {
        let is_part = knows_launches && above != NONE && !launches[above as usize];
        let is_wait = lineage.event(index).kind == Kind::Sync;
        if is_part && !is_wait { above } else { index }
    })
}

/// Walks through the events of one place, and cuts its gaps by the innermost one that is open.
#[derive(Default)]
struct Sweep {
    /// The latest first. They do not overlap.
    gaps: Vec<Gap>,
    /// The index and the end of each event that has begun, the latest last.
    open: Vec<(u32, i64)>,
}

impl Sweep {
    fn advance(&mut self, to_ns: i64, settle: &mut impl FnMut(Option<u32>, Gap)) {
        while let Some(gap) = self.gaps.last_mut().filter(|gap| gap.time.start < to_ns) {
            let from_ns = gap.time.start;
            while self.open.pop_if(|(_, end_ns)| *end_ns <= from_ns).is_some() {}
            let covering = self.open.last();
            let end_ns = covering
                .map_or(to_ns, |open| open.1.min(to_ns))
                .min(gap.time.end);
            let (time, places) = (from_ns..end_ns, gap.places);
            settle(covering.map(|open| open.0), Gap { time, places });
            gap.time.start = end_ns;
            self.gaps.pop_if(|gap| gap.time.is_empty());
        }
        while self.open.pop_if(|(_, end_ns)| *end_ns <= to_ns).is_some() {}
    }
}

fn rows(lineage: &Lineage, blame: Blame) -> Vec<IdleCause> {
    let origin_ns = lineage
        .trace
        .events
        .first()
        .map_or(0, |event| event.start_ns);
    let mut rows = HashMap::<(CauseKind, &str), (i64, Range<i64>)>::default();
    for (
        (kind, name),
        Stretches {
            total_ns, longest, ..
        },
    ) in blame.0
    {
        let name = match kind {
            CauseKind::LaunchLatency => "(launch latency)",
            CauseKind::Queued => "(queued, waiting on the device)",
            CauseKind::Untraced => "(unknown)",
            CauseKind::Host | CauseKind::Sync => {
                without_step_number(&lineage.trace.names[name as usize])
            }
        };
        let row = rows.entry((kind, name)).or_insert((0, 0..0));
        row.0 += total_ns;
        if by_length(&longest) > by_length(&row.1) {
            row.1 = longest;
        }
    }
    let row =
        |((kind, name), (total_ns, longest)): ((CauseKind, &str), (i64, Range<i64>))| IdleCause {
            name: name.into(),
            kind,
            idle_us: us(total_ns),
            longest_start_us: us(longest.start - origin_ns),
            longest_us: us(longest.end - longest.start),
        };
    let mut rows: Vec<_> = rows.into_iter().map(row).collect();
    rows.sort_by(|a, b| {
        b.idle_us
            .total_cmp(&a.idle_us)
            .then_with(|| a.name.cmp(&b.name))
    });
    rows
}

/// PyTorch numbers its steps, which would give each a row of its own.
pub(super) fn without_step_number(name: &str) -> &str {
    if name.starts_with("ProfilerStep#") {
        split_number(name).0
    } else {
        name
    }
}
