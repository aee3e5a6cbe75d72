//! What to do about a run. Each sentence is about one device, and none is given on figures that
//! are known to be false. `docs/reference-analysis.md` lists these rules.

mod idle;

use serde::Serialize;

use super::rank_table::Rank;
use super::requests::Request;
use super::units::{counted, duration, percent, quoted, short, size, sum};
use super::{Bottleneck, DeviceSummary, KernelSummary, ProfileSummary, WorkKind};
use crate::record::keys::gpu::{OTHER_KERNELS, UNSAMPLED_KERNELS};

/// A cause beside the primary one gets advice if it takes this much of the run.
const NOTABLE_PCT: f64 = 10.0;
/// Copies below this size are dominated by their fixed cost.
const SMALL_COPY_BYTES: u64 = 64 << 10;
/// A request is worth a sentence if it takes this many times as long as a typical one.
const SLOW_REQUEST: f64 = 2.0;

#[derive(Serialize)]
pub(super) struct Advice {
    pub text: String,
    pub place: Option<Place>,
}

/// Where on the timeline a piece of advice can be seen.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// The runs of the event with this name.
    Name(String),
    /// A start, from that of the trace, and a duration.
    TimeUs(f64, f64),
    /// The request at this position in their list.
    Request(usize),
}

fn about(name: &str, text: String) -> Advice {
    let place = Some(Place::Name(name.into()));
    Advice { text, place }
}

fn plain(text: String) -> Advice {
    Advice { text, place: None }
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
        let mut advice = Vec::from_iter(
            self.straggler_advice()
                .into_iter()
                .chain(self.request_advice()),
        );
        match self.busiest() {
            Some(device) => advice.extend(self.device_advice(device)),
            None => advice.extend(self.busiest_host_span()),
        }
        if self.lacks_work {
            let text = "Many kernels are missing from this trace, so nothing is said of idle time. \
                        Profile fewer steps, or without graphs.";
            advice.push(plain(text.into()));
        }
        advice.extend(self.timeline_note().map(plain));
        advice.extend(
            self.throttling_advice()
                .chain(self.profiler_note())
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
        for (position, (cause, part_us)) in self.parts().into_iter().enumerate() {
            let pct = percent(part_us, self.run_us());
            if position > 0 && pct < NOTABLE_PCT {
                break;
            }
            let share = format!("{} ({pct:.1}% of the trace)", duration(part_us));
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
        let remedy = if self.overruns.contains(&top.name) {
            "its end may be false, so profile again before you act on this"
        } else if matches!(
            self.parts()[0].0,
            Bottleneck::Idle | Bottleneck::Synchronization
        ) {
            "a faster kernel helps only once the GPU is kept busy"
        } else if self.parts()[0].0 == Bottleneck::Unknown {
            "a faster kernel saves no more than that"
        } else if percent(top.total_us, device.compute_us) < NOTABLE_PCT {
            "no kernel stands out, so look at device time by launcher"
        } else {
            "speed that up first"
        };
        let text = format!(
            "Compute takes {share}. The largest part is {}: {remedy}.",
            cite(top)
        );
        Some(about(&top.name, text))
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
        let remedy = if self.ranks.rows.is_empty() {
            "that includes waiting for other ranks, so report on the files of all ranks together before you tune it"
        } else if wait_us.is_none() {
            "its runs cannot be paired across the ranks, so how much of that is waiting is unknown; compare the ranks' compute"
        } else if self.ranks.straggler.is_some() {
            // The sentence about the straggler comes first, and says what to do.
            return None;
        } else if wait_us.is_some_and(|wait_us| wait_us * 2.0 > device.collective_us) {
            "most of that is waiting for ranks that come later, so even out the ranks' work"
        } else {
            "overlap it with compute on another stream, or send less"
        };
        let text = format!(
            "Collectives run with no compute beside them for {share}. The largest is {}: {remedy}.",
            cite(top)
        );
        Some(about(&top.name, text))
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
        let remedy = match top.bytes.map(|bytes| bytes / top.count.max(1)) {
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
        let text = format!(
            "Transfers run with nothing beside them for {share}. The largest is {}: {remedy}.",
            cite(top)
        );
        Some(about(&top.name, text))
    }

    fn straggler_advice(&self) -> Option<Advice> {
        let slow = self.ranks.straggler.as_ref()?;
        let (rank, wait) = (slow.rank, duration(slow.others_wait_us));
        let text =
            format!("Rank {rank} is the straggler: the others wait {wait} for it in collectives.");
        let text = match Vec::from_iter(slow.as_late.iter().take(8).map(u64::to_string)).join(", ")
        {
            none if none.is_empty() => text,
            ranks => format!("{text} About as late: {ranks}."),
        };
        let Some(cause) = &slow.cause else {
            return Some(plain(
                text + " No one kernel or host span accounts for that.",
            ));
        };
        let (name, excess) = (quoted(cause), duration(slow.excess_us));
        Some(about(
            cause,
            if slow.cause_is_on_host {
                format!("{text} Its GPU waits {excess} longer than theirs for {name} on the host.")
            } else {
                format!(
                    "{text} It spends {excess} longer than they do in {name}: check its share of the work, and its clocks."
                )
            },
        ))
    }

    fn request_advice(&self) -> Option<Advice> {
        let is_slow = |(_, request): &(usize, &Request)| {
            request.split.total_us >= SLOW_REQUEST * request.typical.total_us
                && request.typical.total_us > 0.0
        };
        let (position, slow) = self.requests.iter().enumerate().find(is_slow)?;
        let (own, typical) = (&slow.split, &slow.typical);
        let mut queue = match &slow.blocked_in {
            Some(call) => format!("waiting for the GPU in {}", quoted(call)),
            None => "waiting in the GPU's queue".to_owned(),
        };
        if let Some(ahead) = &slow.behind {
            queue += &format!(", behind {}", ahead.describe());
        }
        let kernels = if slow.is_batched {
            "in the kernels of its batch"
        } else {
            "in its own kernels"
        };
        let extras = [
            (own.device_us - typical.device_us, kernels),
            (own.transfer_us - typical.transfer_us, "in transfers"),
            (own.queue_wait_us - typical.queue_wait_us, &queue),
            (own.host_us - typical.host_us, "on the host"),
        ];
        let (extra_us, part) = extras.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let text = format!(
            "The slowest {} (trace {}) took {}, and a typical one {}. It spent {} more {part}.",
            quoted(&slow.name),
            slow.trace_id,
            duration(own.total_us),
            duration(typical.total_us),
            duration(extra_us),
        );
        Some(Advice {
            text,
            place: Some(Place::Request(position)),
        })
    }

    fn busiest_host_span(&self) -> Option<Advice> {
        let top = self.host_spans.iter().find(|span| !span.is_sync)?;
        let (time, calls) = (duration(top.self_us), counted(top.count, "call"));
        let text = format!(
            "On the host, {} has the most self time: {time} in {calls}.",
            quoted(&top.name)
        );
        Some(about(&top.name, text))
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

    fn profiler_note(&self) -> Option<String> {
        (!self.is_excerpt && percent(self.profiler_us, self.total_duration_us) >= NOTABLE_PCT).then(
            || {
                format!(
                    "The profiler took {} to start and stop. This advice is for the other {}.",
                    duration(self.profiler_us),
                    duration(self.run_us()),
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
