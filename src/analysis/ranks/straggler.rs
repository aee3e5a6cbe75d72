//! Which rank the others of its groups wait for, and why.

use std::collections::BTreeSet;

use super::member::Member;
use crate::analysis::WorkKind;
use crate::analysis::idle::CauseKind;
use crate::analysis::rank_table::{Rank, Straggler};
use crate::analysis::units::{median, percent, sum};
use crate::format::classify;

/// A rank is a straggler if the others wait for it for this much of their time.
pub(super) const NOTABLE_WAIT_PCT: f64 = 5.0;
/// How many of its largest kernels, and of its host spans, may be the cause.
const MAX_CAUSES: usize = 100;

/// `groups` has the positions of the members that take part in each collective.
pub(super) fn straggler(
    members: &[Member],
    rows: &[Rank],
    groups: &BTreeSet<Vec<usize>>,
) -> Option<Straggler> {
    let takes_part = |at: &usize| rows[*at].collective_wait_us.is_some();
    let wait_us = |at: usize| rows[at].collective_wait_us.unwrap_or(0.0);
    let with_lead = |at: usize| {
        let shared = groups.iter().filter(|group| group.contains(&at)).flatten();
        let peers = BTreeSet::from_iter(shared.copied().filter(|it| *it != at).filter(takes_part));
        let others_us = median(peers.iter().map(|&peer| wait_us(peer)));
        // Ranks that take turns at being last all wait about as long.
        (wait_us(at) * 2.0 <= others_us).then(|| (at, peers, others_us - wait_us(at)))
    };
    let candidates = (0..rows.len()).filter(takes_part).filter_map(with_lead);
    let (last, peers, lead_us) = candidates.min_by(|a, b| b.2.total_cmp(&a.2))?;
    let left_out_us = sum(rows[last]
        .left_out_ns
        .iter()
        .map(|it| (it.end - it.start) as f64 / 1e3));
    if percent(lead_us, rows[last].total_us - left_out_us) < NOTABLE_WAIT_PCT {
        return None;
    }
    let others = Vec::from_iter(peers.iter().map(|&at| members[at]));
    let cause = cause(&members[last], &others).filter(|cause| cause.excess_us * 4.0 >= lead_us);
    let as_late = peers
        .iter()
        .filter(|&&at| wait_us(at) - wait_us(last) < lead_us / 4.0);
    Some(Straggler {
        rank: rows[last].rank,
        cause: cause.as_ref().map(|cause| cause.name.into()),
        cause_is_on_host: cause.as_ref().is_some_and(|cause| cause.is_on_host),
        excess_us: cause.map_or(0.0, |cause| cause.excess_us),
        others_wait_us: lead_us,
        as_late: as_late.map(|&at| rows[at].rank).collect(),
        peers: others.iter().map(|peer| peer.rank).collect(),
    })
}

struct Cause<'s> {
    name: &'s str,
    is_on_host: bool,
    excess_us: f64,
}

/// What takes a rank the most time beyond what it takes its peers.
fn cause<'s>(member: &Member<'s>, peers: &[Member<'s>]) -> Option<Cause<'s>> {
    let own_us = times_us(member);
    let peers_us = Vec::from_iter(peers.iter().map(times_us));
    let causes = own_us
        .iter()
        .take(2 * MAX_CAUSES)
        .map(|&(name, is_on_host, time_us)| {
            let same = |times: &Vec<(&str, bool, f64)>| {
                let same = times.iter().find(|it| (it.0, it.1) == (name, is_on_host));
                same.map_or(0.0, |it| it.2)
            };
            Cause {
                name,
                is_on_host,
                excess_us: time_us - median(peers_us.iter().map(same)),
            }
        });
    causes.max_by(|a, b| a.excess_us.total_cmp(&b.excess_us))
}

/// A rank's work, and what its device waits for on the host, the longest first. Each has its name,
/// whether it is on the host, and its time.
fn times_us<'s>(member: &Member<'s>) -> Vec<(&'s str, bool, f64)> {
    let mut times = Vec::new();
    if let Some(device) = member.device {
        let work = device
            .work
            .iter()
            .filter(|it| it.kind != WorkKind::Collective);
        times.extend(work.map(|it| (&*it.name, false, it.total_us)));
        let on_host = device
            .idle_causes
            .iter()
            .filter(|it| it.kind == CauseKind::Host);
        times.extend(on_host.map(|it| (&*it.name, true, it.idle_us)));
    } else {
        let spans = member.file.host_spans.iter();
        let spans = spans.filter(|it| !classify::is_host_collective(&it.name));
        times.extend(spans.map(|it| (&*it.name, true, it.total_us)));
    }
    times.sort_by(|a, b| b.2.total_cmp(&a.2));
    times
}
