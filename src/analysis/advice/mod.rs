//! What to do about a run. Each sentence is about one device, and none is given on figures that
//! are known to be false.
//!
//! Batching is advised for a repeated copy that is small on average, and for kernels under 10 µs that no
//! graph launched, if they are at least ten and half of all. Sending less is advised only if all ranks show
//! that the time is transfer. If a few runs have most of a kernel's time, they are named in place of advice
//! to tune it.

mod common;
mod exceptions;
mod idle;

use self::common::{Advice, NOTABLE_PCT, Place, at, plain};
use super::rank_table::Rank;
use super::steady::Reason;
use super::units::{counted, duration, percent, quoted, short, size, sum, us};
use super::{Bottleneck, DeviceSummary, HostSpanStats, KernelSummary, ProfileSummary, WorkKind};
use crate::format::classify;
use crate::record::keys::gpu::{OTHER_KERNELS, UNSAMPLED_KERNELS};

/// Copies below this size are dominated by their fixed cost.
const SMALL_COPY_BYTES: u64 = 64 << 10;

fn about(work: &KernelSummary, text: String) -> Advice {
    at(Place::work(&work.name, work.kind), text)
}

/// What to say if one of many runs has most of their time.
fn one_long_run(count: u64, total_us: f64, longest_us: f64) -> Option<String> {
    let others_us = (total_us - longest_us) / count.saturating_sub(1) as f64;
    (count >= 3 && longest_us * 2.0 > total_us && longest_us > 10.0 * others_us).then(|| {
        format!(
            "one run of {} is most of that, and the others average {}, so find what sets that one apart",
            duration(longest_us),
            duration(others_us),
        )
    })
}

fn heaviest<'d>(device: &'d DeviceSummary, kinds: &[WorkKind]) -> Option<&'d KernelSummary> {
    device
        .work
        .iter()
        .find(|work| kinds.contains(&work.kind) && work.is_named())
}

fn cite(work: &KernelSummary) -> String {
    let (total, runs) = (duration(work.total_us), counted(work.count, "run"));
    format!("{} ({total} in {runs})", quoted(&work.name))
}

impl ProfileSummary {
    /// The most promising first.
    pub(super) fn advice(&self) -> Vec<Advice> {
        let exceptions = [
            self.straggler_advice(),
            self.late_once_advice(),
            self.step_advice(),
            self.request_advice(),
        ];
        let mut advice = Vec::from_iter(exceptions.into_iter().flatten());
        match self.judged_device() {
            Some(device) => advice.extend(self.device_advice(device)),
            None => advice.extend(self.busiest_host_span()),
        }
        if self.lacks_work() {
            let text = "Many kernels are missing from this trace, so nothing is said of idle time. \
                        Profile fewer steps, or without graphs.";
            advice.push(plain(text.into()));
        }
        let seems_idle = |(cause, _): &(Bottleneck, f64)| {
            matches!(cause, Bottleneck::Idle | Bottleneck::Synchronization)
        };
        if self.lost_records > 0
            && !self.devices.is_empty()
            && self.parts().first().is_some_and(seems_idle)
        {
            let text = "Some records are missing from this trace, so the GPU may have been busy in \
                        some of that time.";
            advice.push(plain(text.into()));
        }
        advice.extend(self.collective_hint().map(plain));
        advice.extend(self.timeline_note().map(plain));
        advice.extend(
            self.throttling_advice()
                .chain(self.judged_note())
                .map(plain),
        );
        advice
    }

    fn device_advice(&self, device: &DeviceSummary) -> Vec<Advice> {
        let mut advice = Vec::new();
        let on = match self.devices.len() {
            1 => String::new(),
            _ => format!(" on {}", short(&device.name)),
        };
        let base = match duration(self.judged.total_us) {
            base if base == duration(self.total_duration_us) => "the trace".into(),
            base => base,
        };
        for (position, (cause, part_us)) in self.parts().into_iter().enumerate() {
            let pct = percent(part_us, self.judged.total_us);
            if position > 0 && pct < NOTABLE_PCT {
                break;
            }
            let share = format!("{} ({pct:.1}% of {base})", duration(part_us));
            let share_on = format!("{share}{on}");
            match cause {
                Bottleneck::Compute => advice.extend(self.compute_advice(&share_on, device)),
                Bottleneck::Collectives => advice.extend(self.collective_advice(&share_on, device)),
                Bottleneck::Transfer => advice.extend(self.transfer_advice(&share_on, device)),
                Bottleneck::Synchronization => advice.extend(self.sync_advice(&share_on, device)),
                Bottleneck::Unknown if position == 0 => advice.push(plain(format!(
                    "The GPU work that this trace accounts for{on} takes {} of the {} in which spans \
                     were open. Look at the requests' time on the host and in the queue.",
                    duration(device.busy_us),
                    duration(self.traced_us),
                ))),
                Bottleneck::Unknown => {}
                _ => advice.extend(self.idle_advice(&share, device)),
            }
        }
        advice
    }

    fn compute_advice(&self, share: &str, device: &DeviceSummary) -> Option<Advice> {
        let top = heaviest(device, &[WorkKind::Kernel, WorkKind::Memset]);
        let unsampled = device
            .work
            .iter()
            .find(|work| work.name == UNSAMPLED_KERNELS);
        if let Some(unsampled) =
            unsampled.filter(|it| top.is_none_or(|top| top.total_us < it.total_us))
        {
            return Some(plain(format!(
                "Compute takes {share}. {} of it is in no sampled trace, so its kernels are not known: \
                 `tenzr capture --next` times them all.",
                duration(unsampled.total_us)
            )));
        }
        let top = top?;
        let one_run = self.stands_out(top);
        let remedy = if self.overruns.contains(&top.name) {
            "its end may be false, so profile again before you act on this"
        } else if let Some(one_run) = &one_run {
            one_run
        } else if self.may_be_collective(top) {
            "if that moves data between GPUs, name it with `--collective`, since it then waits for other ranks"
        } else if matches!(
            self.parts()[0].0,
            Bottleneck::Idle | Bottleneck::Synchronization
        ) {
            "a faster kernel helps only once the GPU is kept busy"
        } else if self.parts()[0].0 == Bottleneck::Unknown {
            "a faster kernel saves no more than that"
        } else if self.lacks_work() {
            "the kernels that are missing may be larger"
        } else if percent(top.total_us, device.compute_us) < NOTABLE_PCT {
            "no kernel stands out, so look at device time by launcher"
        } else if self.parts()[0].0 != Bottleneck::Compute {
            "speed that up next"
        } else {
            "speed that up first"
        };
        let text = format!(
            "Compute takes {share}. The largest part is {}: {remedy}.",
            cite(top)
        );
        Some(about(top, text))
    }

    fn collective_advice(&self, share: &str, device: &DeviceSummary) -> Option<Advice> {
        let top = heaviest(device, &[WorkKind::Collective])?;
        let is_own = |row: &&Rank| {
            self.ranks
                .shown
                .map_or(row.device == device.name, |rank| rank == row.rank)
        };
        let wait_us = self
            .ranks
            .rows
            .iter()
            .find(is_own)
            .and_then(|row| row.collective_wait_us);
        let is_mostly_waiting = wait_us.is_some_and(|us| us * 2.0 > device.collective_us);
        let one_run = self.stands_out(top);
        let remedy = if let Some(one_run) = &one_run {
            one_run
        } else if self.ranks.rows.is_empty() {
            "that includes waiting for other ranks, so report on the files of all ranks together before you tune it"
        } else if wait_us.is_none() {
            "its runs cannot be paired across the ranks, so how much of that is waiting is unknown; compare the ranks' compute"
        } else if self.ranks.straggler.is_some()
            && (is_mostly_waiting || self.parts()[0].0 != Bottleneck::Collectives)
        {
            // The sentence about the straggler comes first, and says what to do.
            return None;
        } else if is_mostly_waiting {
            "most of that is waiting for ranks that come later, so even out the ranks' work"
        } else {
            "overlap it with compute on another stream, or send less"
        };
        let text = format!(
            "Collectives run with no compute beside them for {share}. The largest is {}: {remedy}.",
            cite(top)
        );
        Some(about(top, text))
    }

    fn transfer_advice(&self, share: &str, device: &DeviceSummary) -> Option<Advice> {
        let copies = device
            .work
            .iter()
            .filter(|work| work.kind == WorkKind::Transfer);
        if sum(copies.map(|copy| copy.total_us)) * 2.0 < device.transfer_us {
            return Some(plain(format!(
                "Transfers run with nothing beside them for {share}. Most are known only from \
                 summaries, which do not name them."
            )));
        }
        let top = heaviest(device, &[WorkKind::Transfer])?;
        let stays_on_device = ["DtoD", "D2D", "DeviceToDevice", "Device-to-Device"]
            .iter()
            .any(|part| top.name.contains(part));
        let usual_remedy = match top.bytes.map(|bytes| bytes / top.count.max(1)) {
            Some(each) if each < SMALL_COPY_BYTES && top.count > 1 => {
                format!("its copies average only {}, so batch them", size(each))
            }
            _ if top.name.starts_with("copy-") => {
                "keep the data on the device, or start its copies earlier".into()
            }
            _ if top.name.contains("Pinned") => {
                "keep the data on the device, or copy while kernels run".into()
            }
            _ if stays_on_device => "work in place, or on views".into(),
            _ => "keep the data on the device, or copy from pinned memory while kernels run".into(),
        };
        let remedy = self.stands_out(top).unwrap_or(usual_remedy);
        let text = format!(
            "Transfers run with nothing beside them for {share}. The largest is {}: {remedy}.",
            cite(top)
        );
        Some(about(top, text))
    }

    /// What to say if a few of a kernel's runs have most of its time.
    fn stands_out(&self, work: &KernelSummary) -> Option<String> {
        const FEW: usize = 3;
        let few_long_runs = || {
            let runs = self.samples.of(&work.name, work.kind.name())?;
            // The work may be of only a part of the trace, and the samples are of all.
            let runs = Some(runs).filter(|it| it.durations_ns.len() as u64 == work.count)?;
            let usual_us = runs.median_us()?;
            let times_us = runs.durations_ns.iter().map(|&ns| us(ns));
            let long_us = Vec::from_iter(times_us.filter(|&it| it > 10.0 * usual_us));
            let total_us = sum(long_us.iter().copied());
            (long_us.len() <= FEW && total_us * 2.0 > work.total_us).then(|| {
                format!(
                    "{} take {} of that, and a usual one {}, so find what sets those apart",
                    counted(long_us.len() as u64, "run"),
                    duration(total_us),
                    duration(usual_us),
                )
            })
        };
        one_long_run(work.count, work.total_us, work.max_us).or_else(few_long_runs)
    }

    fn may_be_collective(&self, work: &KernelSummary) -> bool {
        let is_job = self.rank.is_some() || self.devices.len() > 1 || !self.ranks.rows.is_empty();
        is_job && classify::may_communicate(&work.name)
    }

    fn collective_hint(&self) -> Option<String> {
        let has_none = self.ranks.rows.iter().all(|row| row.collective_us == 0.0);
        (self.ranks.rows.len() > 1 && has_none).then(|| {
            "No kernel of these ranks is known to communicate. If one does, name it with `--collective`, \
             and the report will say which rank the others wait for."
                .into()
        })
    }

    fn busiest_host_span(&self) -> Option<Advice> {
        let own_us = |span: &HostSpanStats| span.self_us - span.waiting_us;
        // Beside the other ranks, the time in a collective is known to be waiting or not.
        let is_told = |span: &HostSpanStats| {
            self.ranks.straggler.is_some() && classify::is_host_collective(&span.name)
        };
        let spans = self
            .host_spans
            .iter()
            .filter(|it| !it.is_sync && !is_told(it));
        let top = spans.min_by(|a, b| own_us(b).total_cmp(&own_us(a)))?;
        let (time, calls) = (duration(top.self_us), counted(top.count, "call"));
        let mut text = format!(
            "On the host, {} has the most self time: {time} in {calls}",
            quoted(&top.name)
        );
        if classify::is_host_collective(&top.name) {
            text += ", which includes waiting for other ranks";
        } else if let Some(one_run) = one_long_run(top.count, top.total_us, top.longest_us) {
            text += &format!("; {one_run}");
        }
        Some(at(Place::Host(top.name.clone()), text + "."))
    }

    fn timeline_note(&self) -> Option<String> {
        if self.has_whole_timeline {
            return None;
        }
        let mut note = "Some GPU work here has no span of its own, and counts only as far as a \
                        gpu_summary or gpu_batch span sums it up. So nothing is said of idle time: \
                        for that, report on a trace file (TENZR_TRACE_FILE)."
            .to_owned();
        if self
            .kernels
            .iter()
            .any(|kernel| kernel.name == OTHER_KERNELS)
        {
            note +=
                " Where a kernel is not among a summary's ten largest, its runs are in `(other)`.";
        }
        Some(note)
    }

    fn judged_note(&self) -> Option<String> {
        let left_out = self.judged.set_aside.iter().map(|part| {
            let what = match part.reason {
                Reason::MissingWork => "for which kernels are missing",
                Reason::BetweenRequests => "between requests",
                Reason::OutsideSteps => "before the first step or after the last",
                Reason::SlowSteps => "in slow steps",
                Reason::LateRank => "of waiting for a rank that is seldom late",
            };
            (part.total_us, what)
        });
        let profiler = (self.profiler_us, "in which the profiler started or stopped");
        let notable = left_out.chain([profiler]);
        let notable = notable.filter(|(us, _)| percent(*us, self.total_duration_us) >= 1.0);
        let parts = Vec::from_iter(notable.map(|(us, what)| format!("{} {what}", duration(us))));
        let judged_pct = percent(self.judged.total_us, self.total_duration_us);
        (!self.devices.is_empty() && !parts.is_empty() && judged_pct <= 100.0 - NOTABLE_PCT).then(
            || {
                format!(
                    "The verdict is about {} of the trace's {}. It leaves out {}.",
                    duration(self.judged.total_us),
                    duration(self.total_duration_us),
                    parts.join(", and "),
                )
            },
        )
    }

    fn throttling_advice(&self) -> impl Iterator<Item = String> {
        let all = self
            .hardware
            .iter()
            .flat_map(|device| device.throttling.iter().map(move |spell| (device, spell)));
        all.filter(|(_, spell)| !spell.slow_kernels.is_empty()).map(|(device, spell)| {
            let kernels = spell.slow_kernels.iter().take(3).map(|name| quoted(name));
            format!(
                "{} was throttled ({}) for {}, and {} ran slowly meanwhile. Check its cooling and \
                 its power limit before tuning code.",
                short(&device.name),
                short(&spell.reason),
                duration(spell.duration_us),
                kernels.collect::<Vec<_>>().join(", "),
            )
        })
    }
}
