//! Why a device was idle: each gap in its work goes to what the host did meanwhile.
//!
//! Until the next work is launched, a gap belongs to the request or thread that launches it. What
//! that leaves unexplained goes to the one that launched the work before. After the launch, the
//! host is not the cause.

mod blame;

use std::ops::Range;

use foldhash::HashMap;

use self::blame::{Blame, rows};
pub(super) use self::blame::{CauseKind, IdleCause, add_cause, without_step_number};
use super::lineage::{Lineage, NONE};
use super::own_time::{OwnTime, OwnTimes};
use super::stretches::{Stretches, length_ns};
use crate::format::classify::{FRAME, PROXIED};
use crate::format::{Event, Kind, classify};

/// Work starts within this long of its launch, unless something on the device holds it up.
const LAUNCH_LATENCY_NS: i64 = 50_000;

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

/// The causes of the part of `time` in which the device with this group has no work, largest first.
pub(super) fn causes(
    lineage: &Lineage,
    own_times: &OwnTimes,
    device: u32,
    time: &Stretches,
) -> Vec<IdleCause> {
    let roots = (!lineage.trace.ids.is_empty()).then(|| lineage.roots());
    let mut blame = Blame::default();
    let mut gaps = gaps(lineage, roots.as_deref(), device, time, &mut blame);
    // Those in a program's own spans, which get a closer look.
    let mut in_spans = Vec::new();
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
            Some(index) if is_own_span(lineage, index) => in_spans.push(OwnTime {
                event: covering,
                time_ns: gap.time,
            }),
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
    for Gap { time: time_ns, .. } in gaps {
        match roots {
            Some(_) => in_spans.push(OwnTime {
                event: None,
                time_ns,
            }),
            None => blame.add(CauseKind::Untraced, NONE, time_ns),
        }
    }
    blame_spans(lineage, own_times, &culprits, &in_spans, &mut blame);
    rows(lineage, blame)
}

/// Whether it is a span that the program made, and not a profiler's record of a call or a wait.
fn is_own_span(lineage: &Lineage, index: u32) -> bool {
    let event = lineage.event(index);
    event.kind == Kind::Host && lineage.trace.ids(event).is_some()
}

/// A wait goes to the span on another thread that it is for. And a span inside a culprit is named in
/// its place if it has most of the culprit's time, as one system of a game's schedule may.
fn blame_spans(
    lineage: &Lineage,
    own_times: &OwnTimes,
    culprits: &[u32],
    idle: &[OwnTime],
    blame: &mut Blame,
) {
    let name = |index: u32| lineage.event(index).name;
    let names = |index: u32| (name(culprits[index as usize]), name(index));
    let awaited = own_times.follow(idle);
    let (mut of_culprit, mut of_pair) = (HashMap::default(), HashMap::default());
    for (part, _) in idle.iter().zip(&awaited).filter(|it| it.1.is_none()) {
        if let Some(names) = part.event.map(names) {
            *of_culprit.entry(names.0).or_insert(0) += length_ns(&part.time_ns);
            *of_pair.entry(names).or_insert(0) += length_ns(&part.time_ns);
        }
    }
    for (part, awaited) in idle.iter().zip(awaited) {
        let (kind, blamed) = match (awaited, part.event.map(names)) {
            (Some(other), _) => (CauseKind::Host, name(other)),
            (None, Some(names)) if of_pair[&names] > of_culprit[&names.0] / 2 => {
                (CauseKind::Host, names.1)
            }
            (None, Some(names)) => (CauseKind::Host, names.0),
            (None, None) => (CauseKind::Untraced, NONE),
        };
        blame.add(kind, blamed, part.time_ns.clone());
    }
}

/// Blames the part of each gap that follows the launch, and returns the part before it.
fn gaps(
    lineage: &Lineage,
    roots: Option<&[u32]>,
    device: u32,
    time: &Stretches,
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
    let (mut gaps, mut until_ns, mut previous) = (Vec::new(), i64::MIN, None);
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
            let kind = match length_ns(&(launched_ns..event.start_ns)) {
                ..=LAUNCH_LATENCY_NS => CauseKind::LaunchLatency,
                _ => CauseKind::Queued,
            };
            for part in time.within(launched_ns..event.start_ns) {
                blame.add(kind, NONE, part);
            }
            let before_launch = time.within(until_ns..launched_ns);
            gaps.extend(before_launch.map(|part| gap(part, Some(index), previous)));
        }
        if event.end_ns >= until_ns {
            (until_ns, previous) = (event.end_ns, Some(index));
        }
    }
    gaps.extend(
        time.within(until_ns..i64::MAX)
            .map(|part| gap(part, None, previous)),
    );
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
