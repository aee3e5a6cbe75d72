//! What the page's timeline is drawn from. Times are nanoseconds from the start of the trace.

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use crate::analysis::lineage::{Lineage, NONE};
use crate::analysis::requests::Request;
use crate::analysis::steps::Step;
use crate::analysis::units::natural_order;
use crate::format::{Counter, Event, KERNELS, Kind, Trace, parents_first};

/// These keep the page to some megabytes, and drawing it interactive.
const MAX_EVENTS: usize = 200_000;
const MAX_OTHER_RANK_EVENTS: usize = 50_000;
const MAX_REQUEST_EVENTS: usize = 20_000;
const WHOLE_REQUESTS: usize = 20;
const MAX_STRETCHES: usize = 1000;
/// The work that is left out is summed over this many parts of the trace.
const SHADES: i64 = 8192;
const MAX_ATTRIBUTE_BYTES: usize = 4 << 20;
const MAX_EVENT_ATTRIBUTE_BYTES: usize = 4 << 10;

pub(super) fn timeline(lineage: &Lineage, requests: &[Request], steps: &[Step]) -> Value {
    let trace = lineage.trace;
    let of_requests = events_of(lineage, &requests[..requests.len().min(WHOLE_REQUESTS)]);
    let roots = requests.iter().map(|request| request.root as usize);
    let steps = steps.iter().map(|step| step.event as usize);
    let mut shown = trace.longest(MAX_EVENTS, |_| true);
    shown.extend(
        of_requests
            .iter()
            .copied()
            .chain(roots.clone())
            .chain(steps.clone()),
    );
    let (mut timeline, positions) = drawn(lineage, shown);
    let longest = trace.longest(MAX_REQUEST_EVENTS, |_| true);
    let by_priority = roots.clone().chain(of_requests).chain(longest);
    timeline["attributes"] = attributes(trace, by_priority, &positions);
    timeline["requests"] = roots.map(|index| positions[index]).collect();
    timeline["steps"] = steps.map(|index| positions[index]).collect();
    timeline
}

/// The device work of a rank, or its host spans if it has none.
pub(super) fn of_other_rank(lineage: &Lineage) -> Value {
    let has_work = lineage.work().next().is_some();
    let is_shown = |event: &Event| event.kind.is_work() == has_work;
    drawn(
        lineage,
        lineage.trace.longest(MAX_OTHER_RANK_EVENTS, is_shown),
    )
    .0
}

/// Also returns each event's position in the page, or [`NONE`].
fn drawn(lineage: &Lineage, mut shown: Vec<usize>) -> (Value, Vec<u32>) {
    let trace = lineage.trace;
    let origin_ns = trace.window_ns().start;
    shown.sort_unstable();
    shown.dedup();
    let mut positions = vec![NONE; trace.events.len()];
    (0..)
        .zip(&shown)
        .for_each(|(position, &index)| positions[index] = position);
    let above = shown_parents(lineage, &positions);

    let (mut names, mut name_positions) = (Vec::new(), HashMap::default());
    let mut name_position = |(name, kind): (u32, Kind)| {
        *name_positions.entry((name, kind)).or_insert_with(|| {
            names.push([&*trace.names[name as usize], kind.name()]);
            names.len() as i64 - 1
        })
    };
    let mut events = Vec::with_capacity(shown.len() * 5);
    let mut waits = serde_json::Map::new();
    let mut sums = serde_json::Map::new();
    let mut batches = Vec::new();
    for (position, &index) in shown.iter().enumerate() {
        let event = &trace.events[index];
        let name = name_position((event.name, event.kind));
        let parent = if above[index] == NONE {
            -1
        } else {
            above[index].into()
        };
        events.extend([
            event.start_ns - origin_ns,
            event.duration_ns(),
            name,
            event.track.into(),
            parent,
        ]);
        if let Some(own) = trace.sums(event) {
            let kernels = own.kernels.iter().map(|kernel| {
                let key = (kernel.name, kernel.kind);
                [name_position(key), kernel.count as i64, kernel.total_ns]
            });
            let figures = json!([own.busy_ns, own.queue_wait_ns, kernels.collect::<Vec<_>>()]);
            sums.insert(position.to_string(), figures);
        }
        // An id is text, since a script would round it. A request's share of a batch is marked.
        if let Some(id) = trace
            .shared_batch(event)
            .or(trace.batch_ids.get(event.serial))
        {
            batches.push((
                position,
                id.to_string(),
                trace.shared_batch(event).is_some(),
            ));
        }
        waits.extend(
            trace
                .queue_waits_ns
                .get(event.serial)
                .map(|ns| (position.to_string(), ns.into())),
        );
    }
    let group = |index: u32| &trace.groups[index as usize].name;
    let mut shades = shades(trace, &positions);
    let mut tracks: Vec<_> = (0u32..).zip(&trace.tracks).collect();
    // PyTorch has processes that hold only the profiler's own marks. Those go last.
    let spans = trace.events.iter().filter(|event| event.kind.is_host());
    let with_spans: HashSet<u32> = spans.map(|event| trace.group_of(event)).collect();
    tracks.sort_by_cached_key(|(_, track)| {
        let is_host = !trace.groups[track.group as usize].is_device;
        (
            is_host,
            !with_spans.contains(&track.group),
            natural_order(group(track.group)),
            track.group,
            natural_order(&track.name),
        )
    });
    let tracks = tracks.into_iter().map(|(id, track)| {
        json!({ "id": id, "group": group(track.group), "name": track.name, "shades": shades.remove(&id).unwrap_or_default() })
    });
    let mut counters: Vec<_> = trace.counters.iter().collect();
    counters.sort_by_cached_key(|counter| (natural_order(group(counter.group)), &counter.name));
    let counters = counters.into_iter().map(|counter| {
        json!({ "group": group(counter.group), "name": counter.name, "samples": extremes(counter, origin_ns) })
    });
    let timeline = json!({
        "length_ns": trace.window_ns().end - origin_ns,
        "names": names,
        "events": events,
        "waits": waits,
        "sums": sums,
        "batches": batches,
        "tracks": tracks.collect::<Value>(),
        "counters": counters.collect::<Value>(),
    });
    (timeline, positions)
}

/// For each event, the position of its nearest ancestor that is in the page. What other threads do
/// during a step is under that step.
fn shown_parents(lineage: &Lineage, positions: &[u32]) -> Vec<u32> {
    let mut parents = lineage.parents.clone();
    lineage.trace.adopt_other_threads(&mut parents);
    let mut above = vec![NONE; parents.len()];
    for index in parents_first(&mut parents) {
        if let Some(parent) = parents[index as usize] {
            above[index as usize] = match positions[parent as usize] {
                NONE => above[parent as usize],
                position => position,
            };
        }
    }
    above
}

/// The events of some requests, and of the batches that served them.
fn events_of(lineage: &Lineage, requests: &[Request]) -> Vec<usize> {
    if requests.is_empty() {
        return Vec::new();
    }
    let (trace, roots) = (lineage.trace, lineage.roots());
    let wanted: HashSet<u32> = requests.iter().map(|request| request.root).collect();
    let own = trace
        .events
        .iter()
        .zip(&roots)
        .filter(|(_, root)| wanted.contains(root));
    let shared: HashSet<u64> = own.filter_map(|(it, _)| trace.shared_batch(it)).collect();
    let is_shared = |it: &Event| {
        trace
            .batch_ids
            .get(it.serial)
            .is_some_and(|id| shared.contains(&id))
    };
    let batches = lineage.nearest(is_shared);
    let members = (0..roots.len()).filter(|&at| wanted.contains(&roots[at]) || batches[at] != NONE);
    members.take(MAX_REQUEST_EVENTS).collect()
}

/// The attributes of as many events as there is room for, by their position in the page.
fn attributes(trace: &Trace, events: impl Iterator<Item = usize>, positions: &[u32]) -> Value {
    let (mut found, mut room) = (serde_json::Map::new(), MAX_ATTRIBUTE_BYTES);
    for index in events.filter(|index| positions[*index] != NONE) {
        let members = trace.slice(&trace.events[index]).attributes;
        if (1..=room.min(MAX_EVENT_ATTRIBUTE_BYTES)).contains(&members.len()) {
            // As text, since a script would round the integers that are ids.
            found
                .entry(positions[index].to_string())
                .or_insert_with(|| {
                    room -= members.len();
                    let pairs = crate::format::json::object(members).into_iter();
                    // A summary's kernels are shown as a list of their own.
                    pairs
                        .filter(|(key, _)| key != KERNELS)
                        .map(|(key, value)| {
                            json!([
                                key,
                                value.as_str().map_or_else(|| value.to_string(), Into::into)
                            ])
                        })
                        .collect()
                });
        }
    }
    found.into()
}

/// For each track, the start, the end and the busy time of stretches of work that is not shown.
fn shades(trace: &Trace, positions: &[u32]) -> HashMap<u32, Vec<[i64; 3]>> {
    let window = trace.window_ns();
    let most_ns = (window.end - window.start) / SHADES;
    let mut shades = HashMap::<u32, Vec<[i64; 3]>>::default();
    let is_left_out =
        |(event, position): &(&Event, &u32)| event.kind.is_work() && **position == NONE;
    for (event, _) in trace.events.iter().zip(positions).filter(is_left_out) {
        let (start_ns, end_ns) = (event.start_ns - window.start, event.end_ns - window.start);
        let stretches = shades.entry(event.track).or_default();
        match stretches.last_mut() {
            Some([from_ns, to_ns, busy_ns])
                if start_ns - *from_ns <= most_ns || start_ns < *to_ns =>
            {
                *busy_ns += (end_ns - start_ns.max(*to_ns)).max(0);
                *to_ns = end_ns.max(*to_ns);
            }
            _ => stretches.push([start_ns, end_ns, end_ns - start_ns]),
        }
    }
    shades
}

/// Thins a long series to the lowest and the highest sample of each stretch.
fn extremes(counter: &Counter, origin_ns: i64) -> Vec<(i64, f64)> {
    let by_value = |a: &&(i64, f64), b: &&(i64, f64)| a.1.total_cmp(&b.1);
    let stretches = counter
        .samples
        .chunks(counter.samples.len().div_ceil(MAX_STRETCHES).max(1));
    let kept = stretches.flat_map(|stretch| {
        [
            stretch.iter().min_by(by_value),
            stretch.iter().max_by(by_value),
            stretch.last(),
        ]
    });
    let mut kept: Vec<_> = kept
        .flatten()
        .map(|&(time_ns, value)| (time_ns - origin_ns, value))
        .collect();
    kept.sort_by_key(|sample| sample.0);
    kept.dedup();
    kept
}
