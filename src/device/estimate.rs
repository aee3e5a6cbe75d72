//! Where work goes in time when only its duration is known. These are pure functions.
//!
//! Work is reported after it has ended, and a stream does one thing at a time. So each record ends
//! when it was reported, or when the next one starts if that is earlier.

/// When the spans around a record began. Zero stands for a start that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Began {
    pub parent_ns: u64,
    /// The outermost span of the same trace in this process.
    pub request_ns: u64,
}

impl Began {
    /// A span with none known around it.
    pub fn at(start_ns: u64) -> Self {
        Self {
            parent_ns: start_ns,
            request_ns: start_ns,
        }
    }

    /// Notes that the request began before any span that is known, at a time that is not.
    pub fn within_older_request(self) -> Self {
        Self {
            request_ns: 1,
            ..self
        }
    }

    /// Takes in the spans that lie further out.
    pub fn inside(self, outer: Self) -> Self {
        let known = |times: [u64; 2]| times.into_iter().filter(|time| *time != 0);
        Self {
            parent_ns: known([self.parent_ns, outer.parent_ns]).next().unwrap_or(0),
            request_ns: known([self.request_ns, outer.request_ns])
                .min()
                .unwrap_or(0),
        }
    }
}

/// What a program said of one piece of work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    pub reported_ns: u64,
    pub duration_ns: u64,
    /// `None` outside any span.
    pub began: Option<Began>,
}

impl Report {
    /// The earliest start for this work: that of its parent, or of its request if the parent is too
    /// young to have held it. `None` if there is no request that could have held it.
    fn earliest_ns(&self) -> Option<u64> {
        let (began, latest_ns) = (
            self.began?,
            self.reported_ns.saturating_sub(self.duration_ns),
        );
        let bounds = [began.parent_ns, began.request_ns];
        bounds.into_iter().find(|bound| *bound <= latest_ns)
    }
}

/// The start of each record in a run: what one thread reported for one stream and one trace, in
/// order. `stream_end_ns` is where that stream's earlier runs end.
pub(super) fn starts_ns(run: &[Report], stream_end_ns: u64) -> Vec<u64> {
    let mut starts_ns = vec![0; run.len()];
    let mut next_start_ns = u64::MAX;
    for (report, start_ns) in run.iter().zip(&mut starts_ns).rev() {
        let end_ns = match report.began {
            Some(_) => report.reported_ns.min(next_start_ns),
            // With no request to stay in, a record keeps its place and the next one follows it.
            None => report.reported_ns,
        };
        *start_ns = end_ns.saturating_sub(report.duration_ns);
        next_start_ns = *start_ns;
    }

    if run.iter().all(|report| report.earliest_ns().is_some()) {
        // If their sum is too long for the request, they ran side by side. A record whose
        // successor began before the parent did so too.
        let mut earliest_ns = u64::MAX;
        for (report, start_ns) in run.iter().zip(&mut starts_ns).rev() {
            earliest_ns = earliest_ns.min(report.earliest_ns().unwrap_or(0));
            *start_ns = earliest_ns.max(*start_ns);
        }
    } else {
        // There is no request that could hold them, so their durations at least add up.
        let mut free_ns = stream_end_ns;
        for (report, start_ns) in run.iter().zip(&mut starts_ns) {
            let parent_ns = report.began.map_or(0, |began| began.parent_ns);
            *start_ns = free_ns.max(parent_ns).max(*start_ns);
            free_ns = start_ns.saturating_add(report.duration_ns);
        }
    }
    starts_ns
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(began: Option<[u64; 2]>, reports: &[(u64, u64)]) -> Vec<Report> {
        let began = began.map(|[request_ns, parent_ns]| Began {
            parent_ns,
            request_ns,
        });
        let report = |&(reported_ns, duration_ns)| Report {
            reported_ns,
            duration_ns,
            began,
        };
        reports.iter().map(report).collect()
    }

    #[test]
    fn work_reported_together_ends_at_the_report_and_keeps_its_order() {
        let reports = [(145, 1), (146, 14), (147, 30)];
        for began in [Some([100, 100]), Some([100, 144]), Some([0, 0])] {
            assert_eq!(starts_ns(&run(began, &reports), 0), [102, 103, 117]);
        }
    }

    #[test]
    fn work_reported_as_it_ends_keeps_its_gaps() {
        let run = run(Some([100, 100]), &[(120, 5), (150, 5)]);
        assert_eq!(starts_ns(&run, 9_000), [115, 145]);
    }

    #[test]
    fn work_whose_sum_exceeds_its_parent_overlaps_inside_it() {
        let run = run(Some([10, 100]), &[(145, 20); 3]);
        assert_eq!(starts_ns(&run, 0), [100, 105, 125]);
    }

    #[test]
    fn work_that_is_longer_than_its_request_follows_the_stream() {
        let run = run(Some([100, 100]), &[(101, 20); 2]);
        assert_eq!(starts_ns(&run, 0), [100, 120]);
        assert_eq!(starts_ns(&run, 140), [140, 160]);
    }
}
