//! Running figures for `tenzr top` and for the run's closing line. Its times are tenzr's.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::clock::SECOND_NS;
use super::requests::Request;
use crate::gpu::{LongGroup, Scope, ScopeKind};
use crate::record::keys::gpu::{OTHER_KERNELS, UNSAMPLED_KERNELS};
use crate::record::{KernelName, Runs, TraceId, Union};

/// How many seconds are remembered, and how many whole ones make up the present.
const SECONDS: u64 = 60;
const PRESENT_SECONDS: u64 = 2;
/// The most kernels and requests that a snapshot lists.
const MAX_ROWS: usize = 100;
/// In one second, further names count as `(other)`.
const MAX_NAMES: usize = 256;

/// A physical device's name and UUID.
pub(super) type Card = (Arc<str>, u128);

/// What a running program has done lately.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// How long ago the figures begin.
    pub window_ns: u64,
    /// Each card that the program has used.
    pub devices: Vec<DeviceRow>,
    /// Those with the most time. Work that no sampled trace wanted is one row.
    pub kernels: Vec<KernelRow>,
    /// The slowest, with those that are still in flight. `None` without a proxy.
    pub requests: Option<Vec<RequestRow>>,
}

/// One card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceRow {
    /// As the driver gives it.
    pub name: String,
    /// The share of the last seconds in which it ran the program's work.
    pub busy_now: f64,
    /// The same for the whole window.
    pub busy: f64,
    /// How many sampled kernels it has run since the start.
    pub total_kernels: u64,
}

/// All the runs of one kernel or copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRow {
    /// Its short name.
    pub name: String,
    /// Zero for unsampled work, which is not counted.
    pub count: u64,
    /// Of all its runs.
    pub total_ns: u64,
    /// Of its longest run.
    pub max_ns: u64,
    /// Some of its time was apportioned.
    pub is_estimated: bool,
}

/// One request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestRow {
    /// Its method and its path.
    pub name: String,
    /// So far, if it is in flight.
    pub duration_ns: u64,
    /// From its start, if its answer is streamed.
    pub first_byte_ns: Option<u64>,
    /// Its status code, or what became of it instead.
    pub outcome: String,
    /// `None` if it is not sampled.
    pub trace_id: Option<String>,
}

impl RequestRow {
    /// `now_ns` is on the request's clock.
    pub(super) fn of(request: &Request, now_ns: u64) -> Self {
        let since_start = |time_ns: u64| time_ns.saturating_sub(request.start_ns);
        Self {
            name: format!("{} {}", request.method, request.path),
            duration_ns: since_start(request.end_ns.unwrap_or(now_ns)),
            first_byte_ns: request.first_byte_ns.map(since_start),
            outcome: match (request.end_ns, request.failure, request.status) {
                (None, ..) => "in flight".into(),
                (_, Some(super::requests::Failure::ClientLeft), _) => "hung up".into(),
                (_, None, Some(status)) | (_, _, Some(status @ 500..)) => status.to_string(),
                _ => "cut".into(),
            },
            trace_id: (request.is_sampled()).then(|| TraceId(request.trace_id).to_string()),
        }
    }
}

#[derive(Debug, Default)]
struct Second {
    /// By the index of the card.
    busy: HashMap<usize, Union>,
    kernels: HashMap<Box<str>, Runs>,
    requests: Vec<RequestRow>,
}

#[derive(Debug)]
pub(super) struct Tally {
    start_ns: u64,
    /// Each with its count of sampled kernels.
    cards: Vec<(Card, u64)>,
    /// The latest seconds since the start, of which the first has the number `first_second`.
    seconds: VecDeque<Second>,
    first_second: u64,
    pub total_requests: u64,
}

impl Tally {
    pub fn new(start_ns: u64) -> Self {
        Self {
            start_ns,
            cards: Vec::new(),
            seconds: VecDeque::new(),
            first_second: 0,
            total_requests: 0,
        }
    }

    /// The index of a card.
    pub fn add_card(&mut self, card: &Card) -> usize {
        let known = self.cards.iter().position(|(known, _)| known == card);
        known.unwrap_or_else(|| {
            self.cards.push((card.clone(), 0));
            self.cards.len() - 1
        })
    }

    fn number_of(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.start_ns) / SECOND_NS
    }

    /// Forgets what is older than the window that ends with this time. An earlier time gives the oldest.
    fn second(&mut self, time_ns: u64) -> &mut Second {
        let number = self.number_of(time_ns);
        let first = self.first_second.max(number.saturating_sub(SECONDS));
        let too_old = (first - self.first_second).min(self.seconds.len() as u64);
        self.seconds.drain(..too_old as usize);
        self.first_second = first;
        let index = number.saturating_sub(first) as usize;
        let length = self.seconds.len().max(index + 1);
        self.seconds.resize_with(length, Second::default);
        &mut self.seconds[index]
    }

    /// Takes in the placed scopes of one submit. Those with no label are in no sampled trace.
    pub fn add_work(&mut self, card: usize, scopes: &[Scope], now_ns: u64) {
        let is_own_work =
            |scope: &&Scope| !matches!(scope.work.long_group, Some(LongGroup::Whole { .. }));
        let mut stretches: Vec<Range<u64>> = Vec::new();
        let mut total_kernels = 0;
        let kernels = &mut self.second(now_ns).kernels;
        for scope in scopes.iter().filter(is_own_work) {
            let Some(interval) = scope.timing.interval() else {
                continue;
            };
            match stretches.last_mut() {
                Some(last) if last.end == interval.start_ns => last.end = interval.end_ns,
                _ => stretches.push(interval.start_ns..interval.end_ns),
            }
            let (name, count) = match scope.label.as_str() {
                "" | UNSAMPLED_KERNELS => (UNSAMPLED_KERNELS, 0),
                name => (name, scope.work.dispatches.count.max(1).into()),
            };
            let mut runs = Runs::timed_together(count, interval.duration_ns());
            if scope.work.estimated.any() || scope.work.repeats != 0 {
                runs.max_ns /= scope.work.runs();
                runs = runs.into_estimate();
            }
            if scope.work.kind == ScopeKind::Kernel {
                total_kernels += count;
            }
            if let Some(known) = kernels.get_mut(name) {
                known.add(runs);
            } else {
                let name = if kernels.len() < MAX_NAMES {
                    name
                } else {
                    OTHER_KERNELS
                };
                kernels.entry(name.into()).or_default().add(runs);
            }
        }
        self.cards[card].1 += total_kernels;
        for stretch in stretches {
            self.add_busy_time(card, stretch.start..stretch.end.min(now_ns));
        }
    }

    fn add_busy_time(&mut self, card: usize, time_ns: Range<u64>) {
        let mut from_ns = time_ns
            .start
            .max(self.start_ns + self.first_second * SECOND_NS);
        while from_ns < time_ns.end {
            let next_second_ns = self.start_ns + (self.number_of(from_ns) + 1) * SECOND_NS;
            let busy = self.second(from_ns).busy.entry(card).or_default();
            busy.add(from_ns..time_ns.end.min(next_second_ns));
            from_ns = next_second_ns;
        }
    }

    pub fn add_request(&mut self, row: RequestRow, now_ns: u64) {
        let requests = &mut self.second(now_ns).requests;
        let place = requests.partition_point(|slower| slower.duration_ns >= row.duration_ns);
        if place < MAX_ROWS {
            requests.truncate(MAX_ROWS - 1);
            requests.insert(place, row);
        }
    }

    /// `in_flight` is `None` without a proxy.
    pub fn snapshot(&mut self, in_flight: Option<Vec<RequestRow>>, now_ns: u64) -> Snapshot {
        self.second(now_ns);
        let window_start_ns = self.start_ns + self.first_second * SECOND_NS;
        let window_ns = now_ns.saturating_sub(window_start_ns);
        let before_present = (self.number_of(now_ns).saturating_sub(self.first_second))
            .saturating_sub(PRESENT_SECONDS);
        let mut devices = Vec::new();
        for (index, (card, total_kernels)) in self.cards.iter().enumerate() {
            let mut share_from = |first: u64| {
                let seconds = self.seconds.iter_mut().skip(first as usize);
                let unions = seconds.filter_map(|second| second.busy.get_mut(&index));
                let busy_ns: u64 = unions.map(Union::total_ns).sum();
                busy_ns as f64 / window_ns.saturating_sub(first * SECOND_NS).max(1) as f64
            };
            devices.push(DeviceRow {
                name: card.0.to_string(),
                busy_now: share_from(before_present),
                busy: share_from(0),
                total_kernels: *total_kernels,
            });
        }
        let requests = in_flight.map(|mut requests| {
            requests.extend(self.seconds.iter().flat_map(|it| &it.requests).cloned());
            requests.sort_by_key(|row| Reverse(row.duration_ns));
            requests.truncate(MAX_ROWS);
            requests
        });
        Snapshot {
            window_ns,
            devices,
            kernels: self.kernel_rows(),
            requests,
        }
    }

    fn kernel_rows(&self) -> Vec<KernelRow> {
        let mut all = HashMap::<&str, Runs>::default();
        for (name, runs) in self.seconds.iter().flat_map(|second| &second.kernels) {
            all.entry(name).or_default().add(*runs);
        }
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|&(name, runs)| (Reverse(runs.total_ns), name));
        let mut rest = Runs::default();
        for (_, runs) in all.drain(MAX_ROWS.min(all.len())..) {
            rest.add(runs);
        }
        match all.iter_mut().find(|(name, _)| *name == OTHER_KERNELS) {
            Some((_, other)) => other.add(rest),
            None if rest.total_ns != 0 => all.push((OTHER_KERNELS, rest)),
            None => {}
        }
        let row = |(name, runs): (&str, Runs)| KernelRow {
            name: KernelName::new(name).short.to_string(),
            count: runs.count,
            total_ns: runs.total_ns,
            max_ns: runs.max_ns.max(runs.max_estimate_ns.unwrap_or(0)),
            is_estimated: runs.max_estimate_ns.is_some(),
        };
        all.into_iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Timing;

    const MS: u64 = 1_000_000;

    fn run(tally: &mut Tally, label: &str, start_ms: u64, end_ms: u64) {
        let card = tally.add_card(&("card".into(), 1));
        let scope = Scope {
            label: label.into(),
            timing: Timing::host(start_ms * MS, end_ms * MS),
            ..Scope::default()
        };
        tally.add_work(card, &[scope], end_ms * MS);
    }

    #[test]
    fn busy_time_is_a_union_and_a_long_kernel_counts_in_each_of_its_seconds() {
        let mut tally = Tally::new(0);
        run(&mut tally, "long", 0, 9_000);
        run(&mut tally, "", 8_500, 9_500);
        let snapshot = tally.snapshot(None, 10_000 * MS);
        let [device] = &snapshot.devices[..] else {
            panic!("{snapshot:?}")
        };
        assert_eq!((device.busy, device.busy_now), (0.95, 0.75));
        let rows = snapshot.kernels.iter().map(|it| (&*it.name, it.count));
        assert_eq!(Vec::from_iter(rows), [("long", 1), ("(unsampled)", 0)]);
    }

    #[test]
    fn only_the_last_minute_is_remembered_but_the_total_stays() {
        let mut tally = Tally::new(0);
        for second in 0..500 {
            run(
                &mut tally,
                &format!("k{second}"),
                second * 1_000,
                second * 1_000 + 100,
            );
        }
        let snapshot = tally.snapshot(None, 500_000 * MS);
        assert_eq!(
            (snapshot.kernels.len(), snapshot.window_ns),
            (60, 60_000 * MS)
        );
        assert_eq!(
            (snapshot.devices[0].busy, snapshot.devices[0].total_kernels),
            (0.1, 500)
        );
        assert!(tally.snapshot(None, 9_000_000 * MS).kernels.is_empty());
    }
}
