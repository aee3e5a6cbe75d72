//! Spreads the events of one track over lanes.
//!
//! A viewer draws a thread as a stack, and drops an event that overlaps another without nesting.
//! So each event goes to the first lane in which it is alone, or nests with its true parent and
//! children. Events may come parents first, as from a sorted trace, or children first, as they end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::format::{Ids, Kind, Slice};

/// Lanes past these take events one after another, which bounds the search.
const NESTING_LANES: usize = 32;
const MAX_DEPTH: usize = 1024;
/// How many intervals a row remembers one by one.
const ROW_LENGTH: usize = 256;

#[derive(Clone, Copy)]
struct Interval {
    start_ns: i64,
    end_ns: i64,
    ids: Option<Ids>,
    /// Whether another event may still be put inside it.
    is_open: bool,
}

impl Interval {
    fn may_hold(&self, inner: &Self) -> bool {
        let related = self
            .ids
            .zip(inner.ids)
            .is_none_or(|(outer, inner)| outer.span == inner.parent);
        self.is_open && related && self.start_ns <= inner.start_ns && inner.end_ns <= self.end_ns
    }
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// For each lane and depth, the intervals there, disjoint and in order.
    nesting: Vec<Vec<Vec<Interval>>>,
    /// When each further lane is free again, and its number.
    flat: BinaryHeap<Reverse<(i64, usize)>>,
}

impl Lanes {
    /// The lane for an event.
    pub fn place(&mut self, slice: &Slice) -> usize {
        let Slice {
            start_ns,
            end_ns,
            ids,
            kind,
            ..
        } = *slice;
        if start_ns == end_ns {
            return 0;
        }
        // Without ids, only time says what belongs together, and one kernel is never part of another.
        let is_open = kind != Kind::Instant && (ids.is_some() || !kind.is_work());
        let interval = Interval {
            start_ns,
            end_ns,
            ids,
            is_open,
        };
        if let Some(lane) = self
            .nesting
            .iter_mut()
            .position(|rows| insert(rows, interval))
        {
            return lane;
        }
        if self.nesting.len() < NESTING_LANES {
            self.nesting.push(vec![vec![interval]]);
            return self.nesting.len() - 1;
        }
        let mut lane = NESTING_LANES + self.flat.len();
        if let Some(&Reverse((free_ns, free))) = self.flat.peek()
            && free_ns <= start_ns
        {
            self.flat.pop();
            lane = free;
        }
        self.flat.push(Reverse((end_ns, lane)));
        lane
    }
}

fn insert(rows: &mut Vec<Vec<Interval>>, mut new: Interval) -> bool {
    // What lies inside the deepest row's last event cannot fit, so a long chain skips the search.
    let deepest = rows.get(MAX_DEPTH - 1).and_then(|row| row.last());
    if deepest.is_some_and(|last| last.start_ns <= new.start_ns && new.end_ns < last.end_ns) {
        return false;
    }
    let mut holder: Option<Interval> = None;
    for depth in 0..MAX_DEPTH {
        if depth == rows.len() {
            rows.push(Vec::new());
        }
        let row = &mut rows[depth];
        let first = row.partition_point(|other| other.end_ns <= new.start_ns);
        let overlapped = first..row.partition_point(|other| other.start_ns < new.end_ns);
        let others = &row[overlapped.clone()];
        if holder.is_none_or(|holder| holder.may_hold(&new))
            && others.iter().all(|other| new.may_hold(other))
        {
            // What it encloses is forgotten, so nothing more can be checked against that.
            new.is_open &= others.is_empty();
            row.splice(overlapped, [new]);
            if row.len() > ROW_LENGTH {
                merge_oldest(row);
            }
            return true;
        }
        match others {
            [outer]
                if outer.is_open
                    && outer.start_ns <= new.start_ns
                    && new.end_ns <= outer.end_ns =>
            {
                holder = Some(*outer);
            }
            _ => return false,
        }
    }
    false
}

/// Shortens a row by joining neighbours. Siblings go first, since their parent may still come.
fn merge_oldest(row: &mut Vec<Interval>) {
    let parent = |interval: &Interval| interval.ids.map(|ids| ids.parent);
    let mut recent = row.split_off(row.len() - ROW_LENGTH / 4);
    row.dedup_by(|next, kept| {
        let siblings = parent(next) == parent(kept);
        if siblings {
            (kept.end_ns, kept.is_open) = (next.end_ns, false);
        }
        siblings
    });
    if let [first, .., last] = row[..]
        && row.len() > ROW_LENGTH / 4
    {
        *row = vec![Interval {
            end_ns: last.end_ns,
            ids: None,
            is_open: false,
            ..first
        }];
    }
    row.append(&mut recent);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start_ns: i64, end_ns: i64, span: u64, parent: u64) -> Slice<'static> {
        Slice {
            start_ns,
            end_ns,
            ids: Some(Ids { span, parent }),
            ..Slice::default()
        }
    }

    fn lanes(slices: impl IntoIterator<Item = Slice<'static>>) -> Vec<usize> {
        let mut lanes = Lanes::default();
        slices
            .into_iter()
            .map(|slice| lanes.place(&slice))
            .collect()
    }

    #[test]
    fn a_family_shares_a_lane_whichever_end_comes_first() {
        let family = [
            span(0, 10, 1, 0),
            span(0, 10, 2, 1),
            span(2, 5, 3, 2),
            span(5, 9, 4, 2),
        ];
        assert_eq!(lanes(family), [0; 4]);
        assert_eq!(lanes(family.into_iter().rev()), [0; 4]);
    }

    #[test]
    fn strangers_never_look_nested() {
        assert_eq!(
            lanes([span(0, 10, 1, 0), span(2, 5, 2, 0), span(10, 12, 3, 0)]),
            [0, 1, 0]
        );
    }

    #[test]
    fn a_parent_joins_a_hundred_thousand_children_in_bounded_memory() {
        let mut lanes = Lanes::default();
        for child in 0..100_000 {
            assert_eq!(
                lanes.place(&span(child * 2, child * 2 + 1, child as u64 + 2, 1)),
                0
            );
            assert!(lanes.nesting[0][0].len() <= ROW_LENGTH);
        }
        assert_eq!(lanes.place(&span(0, 200_000, 1, 0)), 0);
    }

    #[test]
    fn no_two_events_in_a_lane_ever_cross() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (has_ids, longest) in [(true, 20), (false, 20), (true, 3000), (false, 3000)] {
            let slices = (0..1500).map(|_| {
                let (start, length) = (rng.i64(0..20_000), rng.i64(0..longest));
                let slice = span(start, start + length, rng.u64(1..3), rng.u64(1..3));
                Slice {
                    ids: slice.ids.filter(|_| has_ids),
                    ..slice
                }
            });
            let slices: Vec<_> = slices.collect();
            let placed: Vec<_> = slices.iter().zip(lanes(slices.clone())).collect();
            for (a, lane) in &placed {
                let mut same_lane = placed.iter().filter(|(_, other)| other == lane);
                assert!(!same_lane.any(|(b, _)| a.start_ns < b.start_ns
                    && b.start_ns < a.end_ns
                    && a.end_ns < b.end_ns));
            }
        }
    }
}
