//! Writes judged scopes as span records.

use std::sync::Arc;

use super::budget::{Omitted, Summary};
use super::device::DeviceInfo;
use super::scope::{Interval, Scope, ScopeKind, TimedBy};
use super::selection::{Selector, Verdict};
use crate::record::keys::gpu as keys;
use crate::record::{Allowance, Attributes, Class, Extent, SpanHead, SpanId, SpanRecord, Track};
use crate::sys::clock::micros;

/// The state of the device as a whole, which root scopes report.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conditions {
    pub uncertainty_ns: Option<u64>,
    /// Allocated and reserved bytes.
    pub memory: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Writer {
    record: SpanRecord,
    /// For each scope of the batch, its span's id and its launch time.
    written: Vec<(SpanId, u64)>,
}

/// One batch, ready to be written.
pub(super) struct Judged<'a> {
    pub device: &'a DeviceInfo,
    pub conditions: Conditions,
    pub scopes: &'a [Scope],
    pub selector: &'a Selector,
    /// The limits that copies of these scopes would count against.
    pub allowance: &'a dyn Fn() -> Arc<dyn Allowance>,
    /// A capture or a trace file wants the scopes that are not exported, too.
    pub everything: bool,
    pub max_attributes: u32,
}

impl Judged<'_> {
    /// Whether the pipeline's tail needs a scope that is not exported, to tell if its trace is slow: it
    /// is an outlier that a limit kept back, or the last outermost scope of its trace in this batch.
    fn decides_keeping(&self, index: usize) -> bool {
        let verdicts = &self.selector.verdicts;
        let context = |index: usize| self.scopes[verdicts[index].root?].context.as_ref();
        let Some(own) = context(index).filter(|context| context.hold.is_some()) else {
            return false;
        };
        let is_outermost =
            |&at: &usize| verdicts[at].parent.is_none() && verdicts[at].interval.is_some();
        let is_last = || {
            let next = (index + 1..verdicts.len())
                .find(is_outermost)
                .and_then(context);
            next.is_none_or(|next| next.trace_id != own.trace_id)
        };
        let verdict = &verdicts[index];
        verdict.is_outlier && verdict.limited || is_outermost(&index) && is_last()
    }
}

impl Writer {
    pub fn write(&mut self, batch: &Judged<'_>, mut emit: impl FnMut(&SpanRecord)) {
        self.written.clear();
        let judged = batch.scopes.iter().zip(&batch.selector.verdicts);
        for (index, (scope, verdict)) in judged.enumerate() {
            let outer = scope.enclosing.and_then(|at| self.written.get(at));
            let launch_ns = scope
                .submitted_ns
                .or(outer.map(|outer| outer.1))
                .unwrap_or(0);
            let context = verdict
                .root
                .and_then(|at| batch.scopes[at].context.as_ref());
            let served = context.and_then(|context| context.batch());
            if let (Some(served), Some(interval), None) = (served, verdict.interval, verdict.parent)
                && interval.source != TimedBy::Host
            {
                let extent = Extent {
                    start_ns: interval.start_ns,
                    end_ns: interval.end_ns,
                    submitted_ns: Some(launch_ns).filter(|ns| *ns != 0),
                };
                served.cover(extent, Some(&(batch.allowance)()));
            }
            let wanted = verdict
                .interval
                .filter(|_| verdict.export || batch.everything || batch.decides_keeping(index));
            let (Some(interval), Some(context)) = (wanted, context) else {
                self.written.push((SpanId::NONE, launch_ns));
                continue;
            };
            let record = &mut self.record;
            record.restart(context, class(scope, verdict));
            let head = &mut record.head;
            if let Some(parent) = verdict.parent {
                (head.parent_id, head.parent_is_remote) = (self.written[parent].0, false);
            }
            (head.start_ns, head.end_ns) = (interval.start_ns, interval.end_ns);
            head.launch_ns = launch_ns.min(interval.start_ns);
            head.thread_id = scope.thread_id;
            head.export = verdict.export;
            // What only a capture or a file asks for must not change which traces are kept.
            let keeps_trace = verdict.is_outlier && (verdict.export || verdict.limited);
            head.marks = u8::from(keeps_trace) * SpanHead::OUTLIER;
            if interval.source != TimedBy::Host {
                let (device, stream) = (batch.device.ordinal, scope.stream);
                head.track = Track::Device { device, stream };
            }
            self.written.push((head.span_id, launch_ns));
            record
                .name
                .extend([scope.work.kind.name(), ": ", &scope.label]);
            record.attributes.set_limit(batch.max_attributes);
            describe(&mut record.attributes, batch, scope, verdict, interval);
            emit(record);
            if let Some(served) = served.filter(|_| verdict.export) {
                served.offer(record);
            }
            record.release_if_large();
        }
    }

    pub fn summary(&mut self, device: &DeviceInfo, summary: &Summary) -> &SpanRecord {
        let record = &mut self.record;
        record.restart(&summary.context, Class::Span);
        (record.head.start_ns, record.head.end_ns) = (summary.start_ns, summary.end_ns);
        record.head.is_async = true;
        record.name.push_str("gpu_omitted");
        device.describe(&mut record.attributes);
        describe_omitted(&mut record.attributes, summary.omitted);
        record
    }
}

fn class(scope: &Scope, verdict: &Verdict) -> Class {
    match scope.work.kind {
        ScopeKind::Kernel if verdict.encloses => Class::Scope,
        ScopeKind::Kernel => Class::Kernel,
        ScopeKind::Transfer => Class::Transfer,
        ScopeKind::Sync => Class::Sync,
    }
}

fn describe(
    out: &mut Attributes,
    batch: &Judged<'_>,
    scope: &Scope,
    verdict: &Verdict,
    interval: Interval,
) {
    let (work, settings) = (&scope.work, &batch.selector.settings);
    let duration_ns = interval.duration_ns();
    let slow_us = settings.slow_threshold_us.unwrap_or(settings.threshold_us);
    let (duration_key, slow_key) = match work.kind {
        ScopeKind::Kernel => {
            out.set(keys::KERNEL, scope.label.as_str());
            out.set(keys::IS_OUTLIER, verdict.is_outlier);
            (keys::DURATION_US, keys::IS_SLOW)
        }
        ScopeKind::Transfer => (keys::TRANSFER_DURATION_US, keys::TRANSFER_IS_SLOW),
        ScopeKind::Sync => (keys::SYNC_DURATION_US, keys::SYNC_IS_SLOW),
    };
    batch.device.describe(out);
    out.set(duration_key, micros(duration_ns));
    out.set(slow_key, duration_ns > slow_us.saturating_mul(1_000));
    out.set(keys::TIMING, interval.source.name());
    if interval.below_resolution {
        out.set(keys::BELOW_RESOLUTION, true);
    } else if let Some(slowdown) = verdict.comparison.slowdown {
        out.set(keys::SLOWDOWN, (slowdown * 1e3).round() / 1e3);
    }
    if let Some((direction, bytes)) = work.transfer {
        out.set(keys::TRANSFER_DIRECTION, direction.name());
        out.set(keys::TRANSFER_BYTES, bytes);
        if duration_ns != 0 && !interval.below_resolution {
            let rate = bytes as f64 * 1e9 / duration_ns as f64;
            out.set(keys::TRANSFER_BYTES_PER_SECOND, rate.round());
        }
    }
    if work.dispatches.count != 0 {
        out.set(keys::DISPATCH_COUNT, work.dispatches.count);
        if !work.dispatches.indirect {
            out.set(keys::WORKGROUP_COUNT, work.dispatches.workgroups);
        }
    }
    if scope.enclosing.is_none() && interval.source != TimedBy::Host {
        if let Some(submitted_ns) = scope.submitted_ns {
            let wait_ns = interval.start_ns.saturating_sub(submitted_ns);
            out.set(keys::QUEUE_WAIT_US, micros(wait_ns));
        }
        if let Some(uncertainty_ns) = batch.conditions.uncertainty_ns {
            out.set(keys::CLOCK_UNCERTAINTY_US, uncertainty_ns.div_ceil(1_000));
        }
        if let Some((allocated, reserved)) = batch.conditions.memory {
            out.set(keys::MEMORY_ALLOCATED_BYTES, allocated);
            out.set(keys::MEMORY_RESERVED_BYTES, reserved);
        }
    }
    if verdict.export && verdict.omitted.count != 0 {
        describe_omitted(out, verdict.omitted);
    }
    if let Some(own) = &work.attributes {
        out.count_dropped(own.view().dropped);
        for (key, value) in own.view().iter() {
            match out.view().get(key) {
                None => out.set(key, value),
                Some(_) => out.count_dropped(1),
            }
        }
    }
}

fn describe_omitted(out: &mut Attributes, omitted: Omitted) {
    out.set(keys::OMITTED_COUNT, omitted.count);
    out.set(keys::OMITTED_DURATION_US, micros(omitted.duration_ns));
}
