//! Adds up a file's device work in the summary that a traced program would have exported.

use std::sync::Arc;

use super::Sender;
use super::span::set_all;
use crate::format::{Event, Kind, Sums, json};
use crate::record::keys::gpu as keys;
use crate::record::{KernelName, Runs, SpanRecord, Summary};

/// Scopes nest a few deep. The limit keeps a hostile file's time linear.
const MAX_SCOPE_DEPTH: usize = 64;

impl Sender<'_> {
    /// The short name and the signature of the kernel whose name has this index.
    pub(super) fn kernel_name(&self, index: u32) -> &Arc<KernelName> {
        self.kernel_names[index as usize].get_or_init(|| {
            let name = &self.trace.names[index as usize];
            Arc::new(match self.trace.signatures.get(&index) {
                Some(signature) => KernelName {
                    short: (**name).into(),
                    signature: Some(signature.clone()),
                },
                None => KernelName::new(name),
            })
        })
    }

    /// Makes `record` the summary of the work and the summaries with these indices.
    pub(super) fn fill_summary(&self, record: &mut SpanRecord, device: u32, indices: &[u32]) {
        let mut summary = Summary::default();
        let mut is_outlier = false;
        for &index in indices {
            let event = &self.trace.events[index as usize];
            match self.trace.sums(event) {
                Some(sums) => self.add_sums(&mut summary, event, sums),
                None => self.add_work(&mut summary, index),
            }
            // Only tenzr's own spans are judged, and they have ids.
            if !is_outlier && self.trace.ids(event).is_some() {
                let attributes = json::object(self.trace.slice(event).attributes);
                is_outlier = attributes
                    .get(keys::IS_OUTLIER)
                    .is_some_and(|flag| flag == true);
            }
        }
        record.name.push_str(keys::SUMMARY);
        if let Some(extent) = summary.extent() {
            record.set_extent(extent);
        }
        summary.describe(&mut record.attributes);
        record.attributes.set(keys::IS_OUTLIER, is_outlier);
        set_all(&mut record.attributes, &self.devices[device as usize]);
        for (name, attributes) in summary.events(self.max_event_attributes) {
            self.push_event(record, record.head.start_ns, name, &attributes);
        }
    }

    fn add_work(&self, summary: &mut Summary, index: u32) {
        let event = &self.trace.events[index as usize];
        let ran_ns = self.time(event.start_ns)..self.time(event.end_ns);
        let is_transfer = event.kind == Kind::Transfer;
        let key = u64::from(event.name) << 1 | u64::from(is_transfer);
        let runs = Runs::timed_together(self.trace.runs(event), event.duration_ns().unsigned_abs());
        summary.add_runs(key, self.kernel_name(event.name), is_transfer, runs);
        summary.busy.add(ran_ns.clone());
        if is_transfer {
            summary.transfers.add(ran_ns.clone());
        }
        summary.add_submission(None, ran_ns);
        if let Some((launch_ns, submitted)) = self.submission(index) {
            let ran_ns = self.time(submitted.start_ns)..self.time(submitted.end_ns);
            summary.add_submission(Some(self.time(launch_ns)), ran_ns);
        }
    }

    /// When some work was handed to its queue, with the work or the scope that was handed over.
    fn submission(&self, index: u32) -> Option<(i64, &Event)> {
        let trace = self.trace;
        let upward = std::iter::successors(Some(index), |&index| self.parents[index as usize]);
        let mut inner = &trace.events[index as usize];
        for index in upward.take(MAX_SCOPE_DEPTH) {
            let event = &trace.events[index as usize];
            if event.kind.is_host() {
                // A profiler records no waits, but it does record the driver's call.
                let is_call = trace.correlations.get(event.serial).is_some();
                return is_call.then_some((event.end_ns, inner));
            }
            if let Some(wait_ns) = trace.queue_waits_ns.get(event.serial) {
                return Some((event.start_ns.saturating_sub(wait_ns), event));
            }
            inner = event;
        }
        None
    }

    fn add_sums(&self, summary: &mut Summary, event: &Event, sums: &Sums) {
        summary.busy.add_unplaced(sums.busy_ns.unsigned_abs());
        summary
            .transfers
            .add_unplaced(sums.transfer_ns.unsigned_abs());
        summary.untimed_count += sums.untimed_count;
        let launch_ns = self.time(event.start_ns - sums.queue_wait_ns);
        summary.add_submission(
            Some(launch_ns),
            self.time(event.start_ns)..self.time(event.end_ns),
        );
        for kernel in &sums.kernels {
            let name = self.kernel_name(kernel.name);
            let mut runs = Runs {
                count: kernel.count,
                total_ns: kernel.total_ns.unsigned_abs(),
                max_ns: kernel.max_ns.unsigned_abs(),
                max_estimate_ns: None,
            };
            if kernel.is_estimated {
                runs = runs.into_estimate();
            }
            if &*name.short == keys::OTHER_KERNELS {
                summary.other_kernels.add(runs);
            } else {
                summary.add_runs(u64::from(kernel.name) << 1, name, false, runs);
            }
        }
    }
}
