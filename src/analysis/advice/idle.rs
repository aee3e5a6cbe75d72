//! What to do about the time in which a device has no work.

use super::common::{Advice, NOTABLE_PCT, Place, at, plain};
use crate::analysis::devices::SHORT_KERNEL_NS;
use crate::analysis::idle::{CauseKind, IdleCause};
use crate::analysis::units::{duration, percent, quoted, short, sum};
use crate::analysis::{DeviceSummary, ProfileSummary};

/// A cause on the host is worth mending by itself if it is this much of all of them.
const STANDS_OUT_PCT: f64 = 25.0;

fn during(cause: &IdleCause, text: String) -> Advice {
    let name = Some(cause.name.clone());
    at(
        Place::Idle(cause.longest_start_us, cause.longest_us, name),
        text,
    )
}

/// Whether a call waits for the display or the clock.
fn is_pacing(name: &str) -> bool {
    const CALLS: [&str; 5] = [
        "queuepresent",
        "acquirenextimage",
        "swapbuffers",
        "vsync",
        "get_current_texture",
    ];
    let name = name.to_ascii_lowercase();
    name == "present" || CALLS.iter().any(|call| name.contains(call))
}

impl ProfileSummary {
    pub(super) fn sync_advice(&self, share: &str, device: &DeviceSummary) -> Option<Advice> {
        let top = device
            .idle_causes
            .iter()
            .find(|cause| cause.kind == CauseKind::Sync)?;
        let text = format!(
            "The host sits in synchronising calls while the GPU has no work for {share}. The largest \
             is {} ({}): wait less often, or queue more work before waiting.",
            quoted(&top.name),
            duration(top.idle_us),
        );
        Some(during(top, text))
    }

    pub(super) fn idle_advice(&self, share: &str, device: &DeviceSummary) -> Vec<Advice> {
        let mut idle = plain(format!("{} has no work for {share}.", short(&device.name)));
        let outside_us = self.judged.total_us - device.total_us;
        if outside_us > device.idle_us {
            idle.text += &format!(
                " {} of the trace lies before its first work or after its last: if that is set-up, \
                 profile a later step.",
                duration(outside_us)
            );
        } else if let Some(gap) = &device.longest_gap {
            idle.text += &format!(
                " The longest gap is {}, before {}.",
                duration(gap.length_us),
                quoted(&gap.before)
            );
            idle.place = Some(Place::Idle(gap.start_us, gap.length_us, None));
        }
        let all_us = self.judged.total_us - device.busy_us;
        let notable = |kind, least_pct| {
            let mut causes = device.idle_causes.iter();
            causes
                .find(|cause| cause.kind == kind)
                .filter(|cause| percent(cause.idle_us, all_us) >= least_pct)
        };
        let untraced = notable(CauseKind::Untraced, 50.0).map(|cause| {
            let time = duration(cause.idle_us);
            during(cause, format!("For {time} of the idle time, the trace does not show what led to the next launch, so no cause is given."))
        });
        let queued = notable(CauseKind::Queued, 25.0).map(|cause| {
            let time = duration(cause.idle_us);
            during(cause, format!(
                "For {time} of the idle time, the next work had been launched already, so it waited for another \
                 stream, device or process, or for the driver."
            ))
        });
        let on_host = device
            .idle_causes
            .iter()
            .filter(|cause| cause.kind == CauseKind::Host);
        let host_us = sum(on_host.map(|cause| cause.idle_us));
        let host = notable(CauseKind::Host, 0.0).filter(|_| host_us * 3.0 >= all_us);
        let host = host.map(|cause| {
            let (name, time) = (quoted(&cause.name), duration(cause.idle_us));
            let remedy = match percent(cause.idle_us, host_us) >= STANDS_OUT_PCT {
                _ if is_pacing(&cause.name) => "That paces the program, and is no fault.".into(),
                true if cause.longest_us * 2.0 > cause.idle_us && device.kernel_runs >= 10 => format!(
                    "One stretch of {} is most of that, so it may be set-up or a single stall.",
                    duration(cause.longest_us)
                ),
                true => "Make it faster, or run it beside the GPU's work.".into(),
                false => format!(
                    "But {} go to many operations in all, so the host cannot keep up: give each more \
                     work, or compile them.",
                    duration(host_us)
                ),
            };
            during(cause, format!("On the host, {name} has the most time while the GPU waits for work: {time}. {remedy}"))
        });
        // Launches are the cause only if there are enough of them to fill much of the idle time.
        let (brief, all, short_us) = (
            device.brief_launches,
            device.kernel_runs,
            SHORT_KERNEL_NS / 1000,
        );
        let could_fill = percent(brief as f64 * short_us as f64, all_us) >= NOTABLE_PCT;
        let launches = (brief >= 10 && brief * 2 >= all && could_fill).then(|| {
            plain(format!(
                "{brief} of {all} kernel runs take under {short_us} µs, about what a launch costs. Fuse \
                 them, use larger batches, or replay them as a graph."
            ))
        });
        [Some(idle), host, launches, queued, untraced]
            .into_iter()
            .flatten()
            .collect()
    }
}
