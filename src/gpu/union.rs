//! The time that some intervals cover. Passes overlap on tiled GPUs, so a sum would count too much.

/// Work arrives nearly in order, so only the latest stretches can still be overlapped.
const MAX_STRETCHES: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Union {
    total_ns: u64,
    /// Disjoint, and in order.
    stretches: Vec<(u64, u64)>,
}

impl Union {
    pub fn add(&mut self, mut start_ns: u64, mut end_ns: u64) {
        let first = self.stretches.partition_point(|old| old.1 < start_ns);
        let last = self.stretches.partition_point(|old| old.0 <= end_ns);
        for old in self.stretches.drain(first..last.max(first)) {
            self.total_ns -= old.1 - old.0;
            (start_ns, end_ns) = (start_ns.min(old.0), end_ns.max(old.1));
        }
        self.total_ns += end_ns - start_ns;
        self.stretches.insert(first, (start_ns, end_ns));
        if self.stretches.len() > MAX_STRETCHES {
            self.stretches.remove(0);
        }
    }

    pub fn total_ns(&self) -> u64 {
        self.total_ns
    }
}

#[cfg(test)]
mod tests {
    use super::Union;

    #[test]
    fn the_total_is_the_time_covered_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (mut union, mut covered) = (Union::default(), [false; 260]);
            for _ in 0..rng.usize(..30) {
                let start = rng.usize(..200);
                let end = start + rng.usize(..60) / rng.usize(1..9);
                union.add(start as u64, end as u64);
                covered[start..end].fill(true);
            }
            let expected = covered.iter().filter(|&&is_covered| is_covered).count();
            assert_eq!(union.total_ns(), expected as u64);
        }
    }
}
