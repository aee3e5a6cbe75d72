//! Holds a trace to what must be true of launches: each has its work, and that work follows it.
//!
//! It is for the formats that pair the two by a correlation id. Their profilers lose records when a
//! buffer is full, and read the device's clock apart from the host's.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::repair::warn;
use super::trace::SECOND_NS;
use super::{Event, Kind, Trace, classify};
use crate::sys::text::truncated;

/// Two clocks may differ by this much with no fault.
const TOLERANCE_NS: i64 = 100_000;
/// No work waits this long after both the host and the device have stopped.
const LONGEST_SILENCE_NS: i64 = 60 * SECOND_NS;
/// The same, if the host has waited for the device since the launch.
const LONGEST_SILENCE_AFTER_SYNC_NS: i64 = SECOND_NS / 20;
/// A kernel whose other runs all take this long cannot take no time.
const MEASURABLE_NS: i64 = 10_000;

/// Takes a trace whose events are in order, and leaves them so.
pub(super) fn check(trace: &mut Trace) {
    if trace.correlations.is_empty() || !trace.events.iter().any(|event| event.kind.is_host()) {
        return;
    }
    let launches = first_launches(trace);
    shift_wrong_clocks(trace, &launches);
    find_launches_without_work(trace);
    remove_strays(trace, &launches);
}

/// By correlation, the start of the first call that has it.
type Launches = HashMap<u64, i64>;

fn first_launches(trace: &Trace) -> Launches {
    let mut launches = Launches::default();
    for call in trace.events.iter().filter(|event| event.kind.is_host()) {
        if let Some(key) = trace.correlations.get(call.serial) {
            launches.entry(key).or_insert(call.start_ns);
        }
    }
    launches
}

/// How long after its launch some work starts.
fn delay_ns(trace: &Trace, launches: &Launches, event: &Event) -> Option<i64> {
    let work = Some(event).filter(|event| event.kind.is_work())?;
    let launched_ns = launches.get(&trace.correlations.get(work.serial)?)?;
    Some(work.start_ns.saturating_sub(*launched_ns))
}

fn host_time_ns(trace: &Trace) -> (i64, i64) {
    let on_host = trace.events.iter().filter(|event| event.kind.is_host());
    on_host.fold((i64::MAX, i64::MIN), |(start, end), event| {
        (start.min(event.start_ns), end.max(event.end_ns))
    })
}

fn last_sync_ns(trace: &Trace) -> Option<i64> {
    let last = trace.events.iter().rfind(|event| event.kind == Kind::Sync);
    last.map(|sync| sync.start_ns)
}

fn longest_silence_ns(launched_ns: i64, last_sync_ns: Option<i64>) -> i64 {
    if last_sync_ns > Some(launched_ns) {
        LONGEST_SILENCE_AFTER_SYNC_NS
    } else {
        LONGEST_SILENCE_NS
    }
}

/// Moves the whole of a device whose work mostly precedes its launches, or all follows them by too long.
fn shift_wrong_clocks(trace: &mut Trace, launches: &Launches) {
    let mut delays = HashMap::<u32, Vec<i64>>::default();
    for event in &trace.events {
        if let Some(delay_ns) = delay_ns(trace, launches, event) {
            let of_device = delays.entry(trace.group_of(event)).or_default();
            of_device.push(delay_ns);
        }
    }
    let (start_ns, end_ns) = host_time_ns(trace);
    let length_ns = end_ns.saturating_sub(start_ns);
    let silence_ns = longest_silence_ns(start_ns, last_sync_ns(trace));
    let mut shifts = HashMap::default();
    for (device, mut delays) in delays {
        delays.sort_unstable();
        let median_ns = delays[delays.len() / 2];
        // The least delay is about zero on a true clock. One that is far from the others is a stray's.
        let least = delays.partition_point(|&ns| ns < median_ns.saturating_sub(length_ns));
        let least_ns = delays[least];
        if median_ns < -TOLERANCE_NS || least_ns > length_ns.saturating_add(silence_ns) {
            shifts.insert(device, least_ns);
        }
    }
    let Some(largest_us) = shifts.values().map(|ns| ns.unsigned_abs() / 1000).max() else {
        return;
    };
    for event in &mut trace.events {
        let shift_ns = shifts.get(&trace.tracks[event.track as usize].group);
        let moved = |time_ns: i64| time_ns.saturating_sub(shift_ns.copied().unwrap_or(0));
        (event.start_ns, event.end_ns) = (moved(event.start_ns), moved(event.end_ns));
    }
    for flow in &mut trace.flows {
        let shift_ns = shifts.get(&trace.tracks[flow.track as usize].group);
        flow.time_ns = flow.time_ns.saturating_sub(shift_ns.copied().unwrap_or(0));
    }
    (trace.events).sort_unstable_by_key(|it| (it.start_ns, Reverse(it.end_ns), it.serial));
    let what = format!(
        "devices whose clock is up to {largest_us} µs from the host's, so that their work was moved to \
         follow its launches"
    );
    warn(trace, shifts.len(), &what);
}

/// Leaves out the work whose time is impossible and lies outside the trace. Within it, the two clocks
/// have only drifted apart, and the durations still hold.
fn remove_strays(trace: &mut Trace, launches: &Launches) {
    let (start_ns, mut until_ns) = host_time_ns(trace);
    let (mut strays, mut early) = (Vec::new(), Vec::new());
    let (mut launched, last_sync_ns) = (0, last_sync_ns(trace));
    let mut shortest_ns = vec![i64::MAX; trace.names.len()];
    for kernel in trace
        .events
        .iter()
        .filter(|it| it.kind == Kind::Kernel && it.duration_ns() > 0)
    {
        let shortest_ns = &mut shortest_ns[kernel.name as usize];
        *shortest_ns = kernel.duration_ns().min(*shortest_ns);
    }
    for event in trace.events.iter().filter(|event| event.kind.is_work()) {
        let delay_ns = delay_ns(trace, launches, event);
        let is_early = delay_ns.is_some_and(|ns| ns < -TOLERANCE_NS);
        let is_late = delay_ns.is_some_and(|delay_ns| {
            let launched_ns = event.start_ns.saturating_sub(delay_ns);
            event.start_ns > until_ns.saturating_add(longest_silence_ns(launched_ns, last_sync_ns))
        });
        let has_no_end = event.duration_ns() == 0
            && (MEASURABLE_NS..i64::MAX).contains(&shortest_ns[event.name as usize]);
        if (is_early && event.start_ns < start_ns) || is_late || has_no_end {
            strays.push(*event);
            continue;
        }
        until_ns = until_ns.max(event.end_ns);
        launched += usize::from(delay_ns.is_some());
        early.extend(delay_ns.filter(|_| is_early));
    }
    if let Some(least_ns) = early.iter().min() {
        trace.has_drift = early.len() * 10 >= launched;
        let what = format!(
            "kernels and copies that start before their own launch, by up to {} µs",
            least_ns.unsigned_abs() / 1000
        );
        warn(trace, early.len(), &what);
    }
    let Some(first) = strays.first() else { return };
    let what = format!(
        "device events left out because they start before their own launch or long after the rest, \
         or take no time, such as {:?}",
        truncated(trace.name(first), 60)
    );
    warn(trace, strays.len(), &what);
    let serials: HashSet<u32> = strays.iter().map(|event| event.serial).collect();
    let keys = serials.iter().filter_map(|&it| trace.correlations.get(it));
    let keys: HashSet<u64> = keys.collect();
    trace.events.retain(|it| !serials.contains(&it.serial));
    let is_of_stray = |call: &&Event| {
        let key = trace.correlations.get(call.serial);
        call.kind.is_host() && key.is_some_and(|key| keys.contains(&key))
    };
    let calls = Vec::from_iter(trace.events.iter().filter(is_of_stray).map(|it| it.serial));
    trace.launches_without_work.extend(calls);
}

fn find_launches_without_work(trace: &mut Trace) {
    let work = || trace.events.iter().filter(|event| event.kind.is_work());
    let with_work: HashSet<u64> = work()
        .filter_map(|work| trace.correlations.get(work.serial))
        .collect();
    if with_work.is_empty() && work().next().is_some() {
        return;
    }
    let mut launches = running_launches(trace, &with_work);
    let all = launches.len();
    // The profile may have stopped before the device came to its last launches.
    let last_sync_ns = last_sync_ns(trace);
    let (start_ns, end_ns) = host_time_ns(trace);
    let about_the_end_ns = end_ns.saturating_sub(end_ns.saturating_sub(start_ns) / 100);
    let busy_until_ns = work().map(|work| work.end_ns).max();
    let may_be_pending = |(call, has_work): &mut (&Event, bool)| {
        let is_awaited = last_sync_ns.is_some_and(|ns| ns >= call.end_ns);
        !*has_work && !is_awaited && busy_until_ns.max(Some(call.end_ns)) >= Some(about_the_end_ns)
    };
    while launches.pop_if(may_be_pending).is_some() {}
    launches.retain(|(_, has_work)| !has_work);
    if launches.is_empty() {
        return;
    }
    let is_graph = |(call, _): &(&Event, bool)| classify::is_graph_launch(trace.name(call));
    let graphs = match launches.iter().filter(|it| is_graph(it)).count() {
        0 => String::new(),
        count => format!(" ({count} of them launch graphs)"),
    };
    let warning = format!(
        "{} of {all} launches have no kernels in the trace{graphs}, so the GPU was busier than it seems",
        launches.len()
    );
    trace.launches_without_work = launches.iter().map(|(call, _)| call.serial).collect();
    trace.warnings.push(warning);
}

/// Each launch that should run, and whether it has work. A launch into a graph that is being captured
/// does not run, and a driver's call inside the runtime's is the same launch.
fn running_launches<'t>(trace: &'t Trace, with_work: &HashSet<u64>) -> Vec<(&'t Event, bool)> {
    let is_launch = trace.names_that(classify::is_launch);
    let begins_capture = trace.names_that(|name| name.contains("StreamBeginCapture"));
    let ends_capture = trace.names_that(|name| name.contains("StreamEndCapture"));
    let mut launches: Vec<(&Event, bool)> = Vec::new();
    let mut latest_of_thread = HashMap::<u32, usize>::default();
    let mut captures = 0_u32;
    for call in trace.events.iter().filter(|event| event.kind.is_host()) {
        let name = call.name as usize;
        if ends_capture[name] && captures == 0 {
            // The capture began before the profile did.
            launches.iter_mut().for_each(|launch| launch.1 = true);
        }
        captures += u32::from(begins_capture[name]);
        captures = captures.saturating_sub(ends_capture[name].into());
        let Some(key) = trace.correlations.get(call.serial) else {
            continue;
        };
        let has_work = with_work.contains(&key);
        let latest = latest_of_thread.get(&call.track).copied();
        if let Some(outer) = latest.filter(|&at| call.end_ns <= launches[at].0.end_ns) {
            launches[outer].1 |= has_work;
        } else if is_launch[name] && (has_work || captures == 0) {
            latest_of_thread.insert(call.track, launches.len());
            launches.push((call, has_work));
        }
    }
    launches
}
