//! Several ranks of one job: how long each waits for the others.

mod member;
mod pairing;
mod straggler;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(super) use self::member::Member;
use self::pairing::{Paired, Taker, align};
use self::straggler::{NOTABLE_WAIT_PCT, straggler};
use super::WorkKind;
use super::rank_table::{Collective, LateOnce, Rank, Ranks};
use super::steps::Step;
use super::units::{duration, percent, sum, us};
use crate::format::split_number;

/// What the collectives so far add up to.
struct Totals<'m> {
    members: &'m [Member<'m>],
    /// These two have an entry for each member.
    waits_ns: Vec<i128>,
    left_out_ns: Vec<Vec<Range<i64>>>,
    /// The longest wait for a rank that started late, and that rank.
    late_start: Option<(i64, u64)>,
    late_once: Option<LateOnce>,
}

/// Compares ranks. What is left out of that gets a line in `warnings`.
pub(super) fn compare(members: &[Member], warnings: &mut Vec<String>) -> Ranks {
    let mut totals = Totals {
        members,
        waits_ns: vec![0; members.len()],
        left_out_ns: vec![Vec::new(); members.len()],
        late_start: None,
        late_once: None,
    };
    let (mut collectives, mut groups, mut unpaired) = (Vec::new(), BTreeSet::new(), 0);
    let mut all_takers = takers(members);
    if have_no_step_in_common(members) {
        all_takers.clear();
        warnings.push("the ranks have no step in common, so their waiting cannot be told".into());
    }
    for ((name, _), mut takers) in all_takers.into_iter().filter(|it| it.1.len() > 1) {
        if align(&mut takers) {
            collectives.push(totals.add(name, &takers));
            groups.insert(Vec::from_iter(takers.iter().map(|taker| taker.member)));
        } else {
            unpaired += 1;
        }
    }
    if unpaired > 0 {
        warnings.push(format!(
            "collectives that the ranks ran unequally often, so that waiting cannot be told from \
             transfer (--steps chooses steps that all ranks have): {unpaired}"
        ));
    }
    if let Some((wait_ns, rank)) = totals.late_start.filter(|it| totals.is_notable(it.0)) {
        warnings.push(format!(
            "rank {rank} starts late, so the {} that others wait for it in their first collective is \
             left out",
            duration(us(wait_ns))
        ));
    }
    collectives.sort_by(|a, b| (b.transfer_us + b.wait_us).total_cmp(&(a.transfer_us + a.wait_us)));
    let rows = Vec::from_iter((0..members.len()).map(|at| totals.row(at, &collectives)));
    Ranks {
        straggler: straggler(members, &rows, &groups),
        late_once: totals.late_once,
        rows,
        collectives,
        shown: None,
    }
}

fn have_no_step_in_common(members: &[Member]) -> bool {
    let number = |step: &Step| split_number(&step.name).1;
    let steps = || members.iter().map(|member| &member.file.steps);
    let latest_first = steps().filter_map(|steps| number(steps.first()?)).max();
    let earliest_last = steps().filter_map(|steps| number(steps.last()?)).min();
    let are_in_order = steps().all(|steps| steps.iter().map(number).is_sorted());
    are_in_order && earliest_last.is_some() && latest_first > earliest_last
}

/// Who takes part in each collective, by its name and its group.
fn takers<'s>(members: &[Member<'s>]) -> BTreeMap<&'s (String, u64), Vec<Taker<'s>>> {
    let mut takers = BTreeMap::<_, Vec<_>>::new();
    for (position, member) in members.iter().enumerate() {
        let starts_ns = member.collectives().values().map(|runs| runs[0].start_ns);
        let first_ns = starts_ns.min().unwrap_or(0);
        for (key, runs) in member.collectives() {
            takers.entry(key).or_default().push(Taker {
                member: position,
                runs,
                origin_ns: member.file.start_ns,
                first_ns,
            });
        }
    }
    takers
}

impl Totals<'_> {
    fn is_notable(&self, wait_ns: i64) -> bool {
        percent(us(wait_ns), self.members[0].file.run_us()) >= NOTABLE_WAIT_PCT
    }

    fn add(&mut self, name: &str, takers: &[Taker]) -> Collective {
        let paired = Paired::new(takers);
        let mut exceptions = paired.exceptions.clone();
        exceptions.retain(|&run| self.is_notable(paired.longest_wait_ns(run)));
        let (mut transfer_ns, mut all_waits_ns) = (0_i128, 0_i128);
        for run in paired.runs() {
            transfer_ns += i128::from(paired.transfer_ns(run));
            let last = self.members[paired.last(run).member].rank;
            for taker in takers {
                let (mut wait_ns, mut left_out_ns) =
                    (paired.wait_ns(taker, run), paired.late_start_ns(taker, run));
                self.late_start = self.late_start.max(Some((left_out_ns, last)));
                if exceptions.contains(&run) {
                    left_out_ns += std::mem::take(&mut wait_ns);
                }
                if self.is_notable(left_out_ns) {
                    let start_ns = taker.runs[run].start_ns;
                    self.left_out_ns[taker.member].push(start_ns..start_ns + left_out_ns);
                }
                self.waits_ns[taker.member] += i128::from(wait_ns);
                all_waits_ns += i128::from(wait_ns);
            }
        }
        if let Some(&run) = exceptions.first() {
            let wait_us = us(paired.longest_wait_ns(run));
            if self
                .late_once
                .as_ref()
                .is_none_or(|it| it.wait_us < wait_us)
            {
                self.late_once = Some(LateOnce {
                    rank: self.members[paired.last(run).member].rank,
                    collective: name.into(),
                    run: run + 1,
                    wait_us,
                });
            }
        }
        let mut runs = takers[0].runs.iter();
        let bytes = runs.try_fold(0_u64, |total, run| total.checked_add(run.bytes?));
        Collective {
            name: name.into(),
            count: paired.runs().len() as u64,
            transfer_us: us(transfer_ns),
            wait_us: us(all_waits_ns) / takers.len() as f64,
            bytes,
            bytes_per_second: bytes
                .filter(|_| transfer_ns > 0)
                .map(|bytes| bytes as f64 * 1e9 / transfer_ns as f64),
        }
    }

    fn row(&self, position: usize, paired: &[Collective]) -> Rank {
        let member = &self.members[position];
        let (run_us, device) = (member.file.run_us(), member.device);
        let is_paired = |name: &String| paired.iter().any(|other| other.name == *name);
        let (collective_us, knows_wait) = match member.communicating_device() {
            Some(device) => {
                let largest = device
                    .work
                    .iter()
                    .find(|it| it.kind == WorkKind::Collective);
                (
                    device.collective_us,
                    largest.is_some_and(|it| is_paired(&it.name)),
                )
            }
            None => {
                let runs = member.collectives().values().flatten();
                let knows_wait = member.collectives().keys().any(|(name, _)| is_paired(name));
                (sum(runs.map(|run| us(run.duration_ns))), knows_wait)
            }
        };
        Rank {
            rank: member.rank,
            device: device.map_or("host", |device| &device.name).into(),
            total_us: run_us,
            compute_us: device.map(|device| device.compute_us),
            idle_us: device.map(|device| run_us - device.busy_us),
            collective_us,
            collective_wait_us: knows_wait.then(|| us(self.waits_ns[position])),
            left_out_ns: self.left_out_ns[position].clone(),
        }
    }
}
