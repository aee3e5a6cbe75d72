//! A set of stretches of time.

use std::ops::Range;

/// In order, and apart from each other.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Stretches {
    list: Vec<Range<i64>>,
    /// For each, the length of those before it.
    earlier_ns: Vec<i64>,
}

pub(super) fn length_ns(time_ns: &Range<i64>) -> i64 {
    time_ns.end.saturating_sub(time_ns.start).max(0)
}

impl FromIterator<Range<i64>> for Stretches {
    /// Takes them in any order, and joins those that touch.
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(times: I) -> Self {
        let mut list = Vec::<Range<i64>>::new();
        let join = |next: &mut Range<i64>, last: &mut Range<i64>| {
            let touches = (last.start..=last.end).contains(&next.start);
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        };
        // Most come in order, and joining them at once saves their memory.
        for mut time in times.into_iter().filter(|time| !time.is_empty()) {
            if !list.last_mut().is_some_and(|last| join(&mut time, last)) {
                list.push(time);
            }
        }
        list.sort_unstable_by_key(|time| time.start);
        list.dedup_by(join);
        let earlier_ns = list.iter().scan(0_i64, |sum, time| {
            Some(std::mem::replace(sum, sum.saturating_add(length_ns(time))))
        });
        Self {
            earlier_ns: earlier_ns.collect(),
            list,
        }
    }
}

impl Stretches {
    pub fn of(time_ns: Range<i64>) -> Self {
        std::iter::once(time_ns).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<i64>> + '_ {
        self.list.iter().cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn total_ns(&self) -> i64 {
        self.before_ns(i64::MAX)
    }

    /// How much of them lies before a moment. This is the time on a clock that runs only within them.
    pub fn before_ns(&self, moment_ns: i64) -> i64 {
        let begun = self.list.partition_point(|time| time.start < moment_ns);
        begun.checked_sub(1).map_or(0, |last| {
            let time = &self.list[last];
            self.earlier_ns[last].saturating_add(length_ns(&(time.start..time.end.min(moment_ns))))
        })
    }

    pub fn overlap_ns(&self, time_ns: &Range<i64>) -> i64 {
        self.before_ns(time_ns.end) - self.before_ns(time_ns.start)
    }

    /// Whether any lies within a time, or at its edge.
    pub fn touches(&self, time_ns: &Range<i64>) -> bool {
        let first = self.list.partition_point(|time| time.end < time_ns.start);
        (self.list.get(first)).is_some_and(|time| time.start <= time_ns.end)
    }

    /// The parts of them that lie within a time.
    pub fn within(&self, time_ns: Range<i64>) -> impl Iterator<Item = Range<i64>> + '_ {
        let Range { start, end } = time_ns;
        let first = self.list.partition_point(|time| time.end <= start);
        let parts = self.list[first..].iter();
        parts
            .map(move |time| time.start.max(start)..time.end.min(end))
            .take_while(|part| !part.is_empty())
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for time in self.iter() {
            let mut from_ns = time.start;
            for hole in other.within(time.clone()) {
                left.push(from_ns..hole.start);
                from_ns = hole.end;
            }
            left.push(from_ns..time.end);
        }
        left.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Stretches;

    #[test]
    fn stretches_are_joined_cut_and_measured() {
        let all = Stretches::from_iter([20..30, 0..5, 4..10, 25..26, 40..40]);
        assert_eq!(Vec::from_iter(all.iter()), [0..10, 20..30]);
        assert_eq!(
            [-1, 3, 15, 22, 99].map(|ns| all.before_ns(ns)),
            [0, 3, 10, 12, 20]
        );
        assert_eq!(Vec::from_iter(all.within(8..21)), [8..10, 20..21]);
        let left = all.without(&Stretches::from_iter([2..3, 9..25]));
        assert_eq!(Vec::from_iter(left.iter()), [0..2, 3..9, 25..30]);
    }
}
