//! What a run has while its program is running, beyond what a replay has too.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::clock::monotonic_ns;
use super::demand::Demand;
use super::history::History;
use super::shared::Shared;
use super::tally::{RequestRow, Snapshot};
use crate::sys::sync::lock;

#[derive(Debug)]
pub(super) struct Live {
    pub shared: Shared,
    /// Where the socket and the overflow files are.
    pub folder: PathBuf,
    pub demand: Arc<Demand>,
    pub history: Mutex<History>,
    pub start_ns: u64,
    /// The program has ended, and the history has all that it sent.
    pub is_over: AtomicBool,
}

impl Live {
    pub fn snapshot(&self) -> Snapshot {
        let (shared, now_ns) = (&self.shared, monotonic_ns());
        let in_flight = shared.has_proxy().then(|| {
            let timeline = lock(&shared.timeline);
            let requests = timeline.open().filter(|request| !request.is_probe);
            requests
                .map(|request| RequestRow::of(request, now_ns))
                .collect()
        });
        lock(&shared.tally).snapshot(in_flight, shared.offset.apply(now_ns))
    }
}
