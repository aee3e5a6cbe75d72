//! Leaves out what cannot be true, and warns of what is missing, so that one bad event costs only
//! itself. Each function takes a trace whose events are in order.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::trace::{Group, SECOND_NS};
use super::{Event, Kind, Trace, classify};
use crate::sys::text::truncated;

/// No profile runs for this long before its second event.
const LONGEST_LEAD_NS: i64 = 3600 * SECOND_NS;

pub(super) fn repair(trace: &mut Trace) {
    drop_unstamped_work(trace);
    if !trace.ids.is_empty() {
        drop_duplicates(trace);
        cut_cycles(trace);
    }
}

pub(super) fn warn(trace: &mut Trace, count: usize, what: &str) {
    if count > 0 {
        trace.warnings.push(format!("{what}: {count}"));
    }
}

/// An XLA device that has events but none on a line that tenzr knows did work all the same. Its
/// line with the most events is the likeliest to hold that.
pub(super) fn count_unknown_lines_as_work(trace: &mut Trace) {
    let is_xla = |group: &Group| classify::is_xla_device(&group.name);
    if !trace.groups.iter().any(is_xla) {
        return;
    }
    let (mut scopes, mut has_work) = (
        vec![0u64; trace.tracks.len()],
        vec![false; trace.groups.len()],
    );
    for event in &trace.events {
        scopes[event.track as usize] += u64::from(event.kind == Kind::Scope);
        has_work[trace.group_of(event) as usize] |= event.kind.is_work();
    }
    let mut fullest = BTreeMap::<u32, usize>::new();
    for (index, track) in trace
        .tracks
        .iter()
        .enumerate()
        .filter(|(index, _)| scopes[*index] > 0)
    {
        if !has_work[track.group as usize] && is_xla(&trace.groups[track.group as usize]) {
            let best = fullest.entry(track.group).or_insert(index);
            *best = if scopes[index] > scopes[*best] {
                index
            } else {
                *best
            };
        }
    }
    let lines: HashSet<usize> = fullest.values().copied().collect();
    for event in &mut trace.events {
        if event.kind == Kind::Scope && lines.contains(&(event.track as usize)) {
            event.kind = Kind::Kernel;
        }
    }
    if let Some(&line) = fullest.values().next() {
        let line = truncated(&trace.tracks[line].name, 60);
        let what = format!(
            "devices with no line that tenzr knows, whose fullest, such as {line:?}, counts as work"
        );
        warn(trace, lines.len(), &what);
    }
}

/// CUPTI leaves a time of zero on work whose record it could not finish.
fn drop_unstamped_work(trace: &mut Trace) {
    let is_unstamped = |event: &Event| event.kind.is_work() && event.start_ns <= 0;
    let leading = trace.events.iter().take_while(|e| is_unstamped(e)).count();
    let (unstamped, rest) = trace.events.split_at(leading);
    let (Some(last), Some(next)) = (unstamped.last(), rest.first()) else {
        return;
    };
    let has_launch = |event: &Event| trace.correlations.get(event.serial).is_some();
    // Work that was launched before the profile began can precede the host's events, but not by much.
    let limit_ns = if next.kind.is_host() && unstamped.iter().all(has_launch) {
        60 * SECOND_NS
    } else {
        LONGEST_LEAD_NS
    };
    if next.start_ns.saturating_sub(last.start_ns) > limit_ns {
        let what = format!(
            "device events left out because they start at time zero, such as the kernel {:?}",
            truncated(trace.name(last), 60)
        );
        trace.events.drain(..leading);
        warn(trace, leading, &what);
    }
}

/// An exporter that retries can deliver a span twice. The copies are neighbours in the trace's order.
fn drop_duplicates(trace: &mut Trace) {
    let before = trace.events.len();
    let (mut times, mut seen) = ((0, 0), HashSet::default());
    trace.events.retain(|event| {
        if times != (event.start_ns, event.end_ns) {
            times = (event.start_ns, event.end_ns);
            if !seen.is_empty() {
                seen = HashSet::with_hasher(seen.hasher().clone());
            }
        }
        let ids = trace.ids.get(event.serial).filter(|ids| ids.span != 0);
        ids.is_none_or(|ids| seen.insert((ids.span, event.name)))
    });
    let what = "duplicate spans left out";
    warn(trace, before - trace.events.len(), what);
}

/// The span of each circle of parents that comes first becomes a root.
fn cut_cycles(trace: &mut Trace) {
    let parents = trace.parents();
    let mut reached_from = vec![u32::MAX; parents.len()];
    let mut cycles = 0;
    for start in 0..parents.len() as u32 {
        let mut next = Some(start);
        while let Some(index) = next.filter(|&index| reached_from[index as usize] == u32::MAX) {
            reached_from[index as usize] = start;
            next = parents[index as usize];
        }
        if let Some(entry) = next.filter(|&index| reached_from[index as usize] == start) {
            let onward = |&index: &u32| parents[index as usize].filter(|&up| up != entry);
            let circle = std::iter::successors(Some(entry), onward);
            let serials = circle.map(|index| (index, trace.events[index as usize].serial));
            let first = serials
                .filter(|(_, serial)| trace.ids.get(*serial).is_some())
                .min();
            if let Some(ids) = first.and_then(|(_, serial)| trace.ids.get_mut(serial)) {
                ids.parent = 0;
                cycles += 1;
            }
        }
    }
    let what = "spans made roots because each was its own parent or ancestor";
    warn(trace, cycles, what);
}

/// Zipkin's tracers give a server's span the id of its client's. The later of two such spans keeps the id,
/// with the children, and goes under the earlier.
pub(super) fn part_shared_ids(trace: &mut Trace) {
    let with_id = (0u32..).zip(&trace.events).filter_map(|(index, event)| {
        // A span with no id has the key 1.
        let ids = trace.ids(event).filter(|ids| ids.span > 1)?;
        Some((ids.span, index))
    });
    let mut spans = Vec::from_iter(with_id);
    spans.sort_unstable();
    let mut unrelated = 0;
    for pair in spans.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        let [outer, inner] = [0, 1].map(|at| trace.events[pair[at].1 as usize]);
        if inner.start_ns >= outer.end_ns || !outer.kind.is_host() {
            unrelated += 1;
            continue;
        }
        let new_id = pair[0].0.rotate_left(32) ^ u64::from(outer.serial) | 2;
        if let Some(ids) = trace.ids.get_mut(outer.serial) {
            ids.span = new_id;
        }
        if let Some(ids) = trace.ids.get_mut(inner.serial) {
            ids.parent = new_id;
        }
    }
    let what = "spans that have another's id, so that their children may be misplaced";
    warn(trace, unrelated, what);
}

/// A stream runs its work in turn. Work that encloses much other work there has a false end, unless
/// both belong to one graph, or tenzr timed it on a queue that overlaps its work.
pub(super) fn warn_of_overruns(trace: &mut Trace) {
    const ENCLOSED: u32 = 3;
    let mut longest = HashMap::<u32, (&Event, u32)>::default();
    let mut overruns = Vec::new();
    let is_timed_in_turn = |event: &&Event| {
        matches!(event.kind, Kind::Kernel | Kind::Collective)
            && event.duration_ns() > 0
            && trace.ids(event).is_none()
    };
    for event in trace.events.iter().filter(is_timed_in_turn) {
        let (outer, enclosed) = longest.entry(event.track).or_insert((event, 0));
        let launch = |event: &Event| trace.correlations.get(event.serial);
        if event.end_ns >= outer.end_ns {
            (*outer, *enclosed) = (event, 0);
        } else if launch(event).is_none() || launch(event) != launch(outer) {
            *enclosed += 1;
            overruns.extend((*enclosed == ENCLOSED).then_some(**outer));
        }
    }
    let Some(worst) = overruns.iter().max_by_key(|event| event.duration_ns()) else {
        return;
    };
    let (mut sum_ns, mut union_ns, mut until_ns) = (0i128, 0i128, i64::MIN);
    for event in trace
        .events
        .iter()
        .filter(|e| e.track == worst.track && e.kind.is_work())
    {
        sum_ns += i128::from(event.duration_ns());
        union_ns += (i128::from(event.end_ns) - i128::from(event.start_ns.max(until_ns))).max(0);
        until_ns = until_ns.max(event.end_ns);
    }
    let what = format!(
        "the work on the stream of {:?} sums to {} µs, but its union is {} µs; kernels that overlap \
         much later work on their own stream, so that their end may be false",
        truncated(trace.name(worst), 60),
        sum_ns / 1000,
        union_ns / 1000,
    );
    warn(trace, overruns.len(), &what);
    trace.overruns = overruns.iter().map(|event| event.name).collect();
    trace.overruns.sort_unstable();
    trace.overruns.dedup();
}
