//! One rank, as the comparison of ranks sees it.

use crate::analysis::rank_table::CollectiveRuns;
use crate::analysis::{DeviceSummary, ProfileSummary};

/// One rank's device, if it has one, and the summary of the file that it is in.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Member<'s> {
    pub rank: u64,
    pub file: &'s ProfileSummary,
    pub device: Option<&'s DeviceSummary>,
}

impl<'s> Member<'s> {
    /// Its device, unless its collectives run on the host, as Gloo's do.
    pub fn communicating_device(&self) -> Option<&'s DeviceSummary> {
        let is_on_device = |it: &&DeviceSummary| it.collective_us > 0.0;
        let has_no_others = self.file.host_collectives.is_empty();
        self.device.filter(|it| is_on_device(it) || has_no_others)
    }

    pub fn collectives(&self) -> &'s CollectiveRuns {
        let on_device = self.communicating_device();
        on_device.map_or(&self.file.host_collectives, |it| &it.collective_runs)
    }
}
