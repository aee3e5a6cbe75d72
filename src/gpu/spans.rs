//! The name and the attributes of a scope's own span.

use super::config::Settings;
use super::describe;
use super::scope::{Interval, LongGroup, Scope, ScopeKind, TimedBy};
use super::selection::Verdict;
use crate::record::keys::gpu as keys;
use crate::record::{Attributes, Class, GpuDevice, KernelName, SpanRecord, Track};
use crate::sys::clock::micros;

/// The state of the device as a whole, which root scopes report.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conditions {
    pub uncertainty_ns: Option<u64>,
    /// Allocated and reserved bytes.
    pub memory: Option<(u64, u64)>,
}

/// What a span says beyond its scope.
pub(super) struct Source<'a> {
    pub device: &'a GpuDevice,
    pub conditions: Conditions,
    pub settings: Settings,
}

/// Fills in a new span. The worker decides later whether it is an outlier.
pub(super) fn fill(
    record: &mut SpanRecord,
    source: &Source<'_>,
    name: &KernelName,
    scope: &Scope,
    verdict: &Verdict,
    interval: Interval,
) {
    let head = &mut record.head;
    head.start_ns = interval.start_ns;
    head.end_ns = interval.end_ns;
    head.thread_id = scope.thread_id;
    head.export = verdict.export;
    if interval.source != TimedBy::Host {
        head.track = Track::Device {
            device: source.device.ordinal,
            stream: scope.stream,
        };
    }
    describe::name_and_duration(record, class(scope, verdict), name, interval.duration_ns());
    add_details(&mut record.attributes, source, scope, verdict, interval);
}

pub(super) fn class(scope: &Scope, verdict: &Verdict) -> Class {
    match scope.work.kind {
        ScopeKind::Kernel if verdict.encloses => Class::Scope,
        ScopeKind::Kernel => Class::Kernel,
        ScopeKind::Transfer => Class::Transfer,
        ScopeKind::Sync => Class::Sync,
    }
}

fn add_details(
    out: &mut Attributes,
    source: &Source<'_>,
    scope: &Scope,
    verdict: &Verdict,
    interval: Interval,
) {
    let (work, settings) = (&scope.work, &source.settings);
    let duration_ns = interval.duration_ns();
    let slow_key = match work.kind {
        ScopeKind::Kernel => {
            out.set(keys::IS_OUTLIER, false);
            keys::IS_SLOW
        }
        ScopeKind::Transfer => keys::TRANSFER_IS_SLOW,
        ScopeKind::Sync => keys::SYNC_IS_SLOW,
    };
    source.device.describe(out);
    if let Some(slow_us) = settings.slow_threshold_us {
        out.set(slow_key, duration_ns > slow_us.saturating_mul(1_000));
    }
    out.set(keys::TIMING, interval.source.name());
    if verdict.is_estimate(scope) {
        out.set(keys::ESTIMATED, true);
    }
    if interval.below_resolution {
        out.set(keys::BELOW_RESOLUTION, true);
    } else if verdict.median_ns != 0 {
        let slowdown = duration_ns as f64 / verdict.median_ns as f64;
        out.set(keys::SLOWDOWN, (slowdown * 1e3).round() / 1e3);
    }
    if let Some((direction, bytes)) = work.transfer {
        let trusted_ns = if interval.below_resolution {
            0
        } else {
            duration_ns
        };
        describe::transfer(out, Some(direction), bytes, trusted_ns);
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
        if let Some(uncertainty_ns) = source.conditions.uncertainty_ns {
            out.set(keys::CLOCK_UNCERTAINTY_US, uncertainty_ns.div_ceil(1_000));
        }
        if let Some((allocated, reserved)) = source.conditions.memory {
            out.set(keys::MEMORY_ALLOCATED_BYTES, allocated);
            out.set(keys::MEMORY_RESERVED_BYTES, reserved);
        }
    }
    if verdict.export && verdict.omitted.count != 0 {
        out.set(keys::OMITTED_COUNT, verdict.omitted.count);
        out.set(
            keys::OMITTED_DURATION_US,
            micros(verdict.omitted.duration_ns),
        );
    }
    // Its members are in the summary, so this tells a reader not to count it as work as well.
    if let Some(LongGroup::Whole { members, .. }) = work.long_group {
        out.set(keys::OMITTED_COUNT, members);
        out.set(keys::OMITTED_DURATION_US, micros(duration_ns));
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
