//! The spans on the host: their total and self time, and the part of a trace that is the program's.

use std::ops::Range;

use foldhash::HashMap;

use super::HostSpanStats;
use super::rank_table::{CollectiveRun, CollectiveRuns};
use super::units::us;
use crate::format::{Event, Exchange, Kind, Nesting, Steps, Trace, Union, classify};

#[derive(Default)]
struct Totals {
    count: u64,
    total_ns: i128,
    covered_ns: i128,
    longest_ns: i64,
    is_sync: bool,
}

/// `waits_ns` has, by name, the time that spans wait for other threads.
pub(super) fn spans(trace: &Trace, waits_ns: &HashMap<u32, i128>) -> Vec<HostSpanStats> {
    let on_host = || {
        trace
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.kind.is_host())
    };
    let active_ns = |event: &Event| {
        trace
            .busy_ns
            .get(event.serial)
            .unwrap_or(event.duration_ns())
    };
    // The spans that have ids, by id, each with what its children have covered so far.
    let identified = on_host().filter_map(|(_, event)| {
        Some((trace.ids(event)?.span, event, Union::from(event.start_ns)))
    });
    let mut identified: Vec<(u64, &Event, Union)> = identified.collect();
    identified.sort_unstable_by_key(|span| span.0);
    // The same for the others, whose children are what they enclose: one for each track and depth.
    let mut enclosing = HashMap::<(u32, usize), Union>::default();
    let mut nesting = Nesting::new(trace);
    let mut table = HashMap::<u32, Totals>::default();

    for (index, event) in on_host() {
        let totals = table.entry(event.name).or_default();
        totals.count += 1;
        totals.total_ns += i128::from(active_ns(event));
        totals.longest_ns = totals.longest_ns.max(active_ns(event));
        totals.is_sync |= event.kind == Kind::Sync;
        let (parent, children) = if let Some(ids) = trace.ids(event) {
            let Ok(found) = identified.binary_search_by_key(&ids.parent, |span| span.0) else {
                continue;
            };
            let (_, parent, children) = &mut identified[found];
            (*parent, children)
        } else {
            let parent = nesting.enter(trace, index);
            let depth = nesting.depth(event);
            enclosing.insert((event.track, depth), Union::from(event.start_ns));
            let Some(parent) = parent else { continue };
            (
                &trace.events[parent as usize],
                enclosing.entry((event.track, depth - 1)).or_default(),
            )
        };
        // Children cannot cover more than the time for which they or their parent were entered.
        let room_ns = (active_ns(parent) - children.covered_ns()).max(0);
        let new_ns = children.add(event.start_ns, event.end_ns.min(parent.end_ns));
        let covered_ns = new_ns.min(active_ns(event)).min(room_ns);
        table.entry(parent.name).or_default().covered_ns += i128::from(covered_ns);
    }

    let stats = table.into_iter().map(|(name, totals)| HostSpanStats {
        name: trace.names[name as usize].to_string(),
        count: totals.count,
        total_us: us(totals.total_ns),
        self_us: us(totals.total_ns - totals.covered_ns),
        is_sync: totals.is_sync,
        waiting_us: us(waits_ns.get(&name).copied().unwrap_or(0)),
        longest_us: us(totals.longest_ns),
    });
    let mut stats: Vec<_> = stats.collect();
    stats.sort_by(|a, b| {
        b.self_us
            .total_cmp(&a.self_us)
            .then_with(|| a.name.cmp(&b.name))
    });
    stats
}

/// The collectives that run on the host, with their starts counted from `origin_ns`.
pub(super) fn collectives(trace: &Trace, origin_ns: i64) -> CollectiveRuns {
    let is_collective = trace.names_that(|name| {
        classify::is_host_collective(name) && classify::exchange(name) == Exchange::WholeGroup
    });
    let mut all = CollectiveRuns::new();
    for event in trace
        .events
        .iter()
        .filter(|it| it.kind.is_host() && is_collective[it.name as usize])
    {
        let group = trace.process_groups.get(event.serial).unwrap_or(0);
        let runs = all.entry((trace.name(event).into(), group)).or_default();
        runs.push(CollectiveRun {
            start_ns: event.start_ns - origin_ns,
            duration_ns: event.duration_ns(),
            bytes: None,
        });
    }
    all
}

/// The trace, less what a profiler records of its own starting and stopping.
pub(super) fn run_ns(trace: &Trace, steps: &Steps) -> Range<i64> {
    let whole = trace.window_ns();
    let extent = |events: &mut dyn Iterator<Item = &Event>| {
        let times = events.map(|event| event.start_ns..event.end_ns);
        times.reduce(|all, time| all.start.min(time.start)..all.end.max(time.end))
    };
    let jax_calls = |function| {
        let is_call = trace.names_that(|name| classify::is_profiler_call(name, function));
        trace
            .events
            .iter()
            .filter(move |event| is_call[event.name as usize])
    };
    let is_bracket = |event: &Event| trace.category(event) == classify::PYTORCH_BRACKET;
    let on_host = if steps.are_pytorchs(trace) {
        extent(
            &mut steps
                .events
                .iter()
                .map(|&index| &trace.events[index as usize]),
        )
    } else if trace
        .events
        .iter()
        .any(|event| event.kind == Kind::Scope && is_bracket(event))
    {
        extent(&mut trace.events.iter().filter(|event| event.kind.is_host()))
    } else {
        let started = jax_calls("start_trace").next().map(|call| call.end_ns);
        let stopping = jax_calls("stop_trace")
            .next_back()
            .map(|call| call.start_ns);
        Some(started.unwrap_or(whole.start)..stopping.unwrap_or(whole.end))
    };
    let on_device = extent(&mut trace.events.iter().filter(|event| event.kind.is_work()));
    let both = on_host.into_iter().chain(on_device);
    let run = both.reduce(|host, device| host.start.min(device.start)..host.end.max(device.end));
    let run = run.map(|run| run.start.max(trace.excerpt_from_ns.unwrap_or(i64::MIN))..run.end);
    run.filter(|run| !run.is_empty()).unwrap_or(whole)
}
