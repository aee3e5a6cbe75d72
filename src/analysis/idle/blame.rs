//! Idle time, added up by its cause.

use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;

use crate::analysis::lineage::{Lineage, NONE};
use crate::analysis::stretches::Stretches;
use crate::analysis::units::us;
use crate::format::split_number;

/// The idle time of a device that has one cause.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(in crate::analysis) struct IdleCause {
    pub name: String,
    pub kind: CauseKind,
    pub idle_us: f64,
    /// The longest stretch of it, from the start of the trace.
    pub longest_start_us: f64,
    pub longest_us: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::analysis) enum CauseKind {
    /// Work on the host.
    Host,
    /// The host is in a call that waits for a device.
    Sync,
    /// The work was launched a moment ago, or follows queued work at once.
    LaunchLatency,
    /// The work was launched long ago, and waits for another stream, device or process.
    Queued,
    /// The trace does not show what on the host leads to the launch.
    Untraced,
    /// A server has nothing to do.
    NoRequest,
    /// Work that was launched is not in the trace, and may have run here.
    MissingWork,
}

/// The idle time that has one cause.
#[derive(Default)]
struct Share {
    total_ns: i64,
    latest: Range<i64>,
    longest: Range<i64>,
}

/// Idle time by the kind of cause and its name.
#[derive(Default)]
pub(super) struct Blame(HashMap<(CauseKind, u32), Share>);

impl Blame {
    pub fn add(&mut self, kind: CauseKind, name: u32, time: Range<i64>) {
        if !time.is_empty() {
            let own = self.0.entry((kind, name)).or_default();
            let goes_on = own.total_ns > 0 && own.latest.end == time.start;
            own.total_ns += time.end - time.start;
            own.latest = if goes_on {
                own.latest.start..time.end
            } else {
                time
            };
            if by_length(&own.latest) > by_length(&own.longest) {
                own.longest = own.latest.clone();
            }
        }
    }
}

/// Of two that are equally long, the earlier counts as longer.
fn by_length(time: &Range<i64>) -> (i64, i64) {
    (time.end - time.start, -time.start)
}

/// Adds all of `time` to a device's causes, as one that has no name of its own.
pub(in crate::analysis) fn add_cause(
    lineage: &Lineage,
    causes: &mut Vec<IdleCause>,
    kind: CauseKind,
    time: &Stretches,
) {
    let mut blame = Blame::default();
    time.iter().for_each(|part| blame.add(kind, NONE, part));
    for cause in rows(lineage, blame) {
        causes.insert(
            causes.partition_point(|it| it.idle_us >= cause.idle_us),
            cause,
        );
    }
}

pub(super) fn rows(lineage: &Lineage, blame: Blame) -> Vec<IdleCause> {
    let origin_ns = lineage
        .trace
        .events
        .first()
        .map_or(0, |event| event.start_ns);
    let mut rows = HashMap::<(CauseKind, &str), (i64, Range<i64>)>::default();
    for (
        (kind, name),
        Share {
            total_ns, longest, ..
        },
    ) in blame.0
    {
        let name = match kind {
            CauseKind::LaunchLatency => "(launch latency)",
            CauseKind::Queued => "(queued, waiting on the device)",
            CauseKind::Untraced => "(unknown)",
            CauseKind::NoRequest => "(no request)",
            CauseKind::MissingWork => "(work missing from the trace)",
            CauseKind::Host | CauseKind::Sync => {
                without_step_number(&lineage.trace.names[name as usize])
            }
        };
        let row = rows.entry((kind, name)).or_insert((0, 0..0));
        row.0 += total_ns;
        if by_length(&longest) > by_length(&row.1) {
            row.1 = longest;
        }
    }
    let row =
        |((kind, name), (total_ns, longest)): ((CauseKind, &str), (i64, Range<i64>))| IdleCause {
            name: name.into(),
            kind,
            idle_us: us(total_ns),
            longest_start_us: us(longest.start - origin_ns),
            longest_us: us(longest.end - longest.start),
        };
    let mut rows: Vec<_> = rows.into_iter().map(row).collect();
    rows.sort_by(|a, b| {
        b.idle_us
            .total_cmp(&a.idle_us)
            .then_with(|| a.name.cmp(&b.name))
    });
    rows
}

/// PyTorch numbers its steps, which would give each a row of its own.
pub(in crate::analysis) fn without_step_number(name: &str) -> &str {
    if name.starts_with("ProfilerStep#") {
        split_number(name).0
    } else {
        name
    }
}
