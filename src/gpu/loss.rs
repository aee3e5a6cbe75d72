//! Why scopes were lost. Each text completes "GPU scopes were lost because".

use crate::pipeline::Handle;
use crate::record::Note;

pub(crate) type Loss = &'static str;

pub(crate) const NO_RESULTS: Loss = "their results did not arrive in time";
#[cfg(any(wgpu, run_receiver))]
pub(crate) const DEVICE_LOST: Loss = "the device was lost";
pub(crate) const NEVER_SUBMITTED: Loss = "their encoder was never submitted";
pub(crate) const REFUSED: Loss = "wgpu refused their submission";
pub(crate) const INVALID: Loss = "the device gave them no true time";
#[cfg(wgpu)]
pub(crate) const NO_QUERY_SET: Loss =
    "too many were waiting for results (see GpuTracerConfig::max_query_sets)";

/// Whether such work may have kept the device busy, so that a trace without it is not whole.
pub(crate) fn may_have_run(why: Loss) -> bool {
    !matches!(why, NEVER_SUBMITTED | REFUSED)
}

/// Tells captures and trace files, so that a report does not take the missing work for idle time.
pub(crate) fn note_in_files(handle: &Handle, why: Loss, count: u64) {
    if count != 0 && may_have_run(why) && handle.has_recorder() {
        handle.note(Note::Lost(why, count));
    }
}
