//! Takes an engine's raw ticks to the GPU engine of tenzr's.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::time::Instant;

use super::{GpuTracerConfig, Parent};
use crate::gpu::{
    self, Backend, Collector, CollectorGuard, DeviceInfo, Direction, GpuStats, Round, Storage,
    Timing, Window, Work, loss,
};
use crate::sys::clock;
use crate::{Error, ErrorKind, Result};

/// One kernel or transfer that a device has finished.
#[derive(Debug)]
#[must_use = "a scope does nothing until it is given to `Tracer::record`"]
pub struct Scope {
    parent: Parent,
    label: String,
    ticks: Range<u64>,
    work: Work,
}

impl Scope {
    /// A `gpu_kernel: {name}` span, between two readings of the device's counter.
    pub fn kernel(parent: Parent, name: impl Into<String>, ticks: Range<u64>) -> Self {
        Self {
            parent,
            label: name.into(),
            ticks,
            work: Work::default(),
        }
    }

    /// A `gpu_transfer: {name}` span, between two readings of the device's counter.
    pub fn transfer(
        parent: Parent,
        name: impl Into<String>,
        ticks: Range<u64>,
        direction: Direction,
        bytes: u64,
    ) -> Self {
        Self {
            work: Work::transfer(direction, bytes),
            ..Self::kernel(parent, name, ticks)
        }
    }
}

/// Makes spans from the ticks of one device's 64-bit counter. Threads can share it.
#[derive(Debug)]
pub struct Tracer {
    collector: CollectorGuard<FinishedWork>,
    period_ns: f64,
}

impl Tracer {
    /// `backend` becomes each span's `gpu.backend`, and `device_name` its `gpu.device.name`.
    /// `period_ns` is the length of one tick.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] unless a tick lasts from a picosecond to a millisecond, and
    /// [`ErrorKind::Config`] if a `TENZR_GPU_*` variable has a value that cannot be used.
    pub fn new(
        backend: &'static str,
        device_name: impl Into<String>,
        period_ns: f64,
        config: GpuTracerConfig,
    ) -> Result<Self> {
        if !(1e-3..=1e6).contains(&period_ns) {
            let message = format!(
                "a tick cannot last {period_ns} ns; give its length in nanoseconds, from 0.001 to \
                 1000000"
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let settings = config.check()?;
        // It takes its number from the same series as wgpu's devices, which have none either.
        let device = DeviceInfo {
            backend,
            api: None,
            ..DeviceInfo::of_wgpu("", device_name.into(), None)
        };
        Ok(Self {
            collector: CollectorGuard::new(FinishedWork, device, settings),
            period_ns,
        })
    }

    /// As [`Parent::current`], and also `None` if the configuration switches capture off. Call it
    /// where work is begun, and take no timestamps if there is no parent.
    pub fn parent(&self) -> Option<Parent> {
        let (handle, context) = self.collector.engine.origin()?;
        Some(Parent { handle, context })
    }

    /// Counts the scopes of one submission, and exports those that the configuration selects.
    ///
    /// `window` runs from just before the work was submitted until it was seen to be complete.
    /// The windows are how the counter is put on the host's clock, so tight ones place spans best.
    /// A scope is left out and counted as [invalid](GpuStats::invalid) if a tick is zero, if it ends
    /// before it starts, or if it cannot have run inside its window.
    pub fn record(&self, scopes: impl IntoIterator<Item = Scope>, window: Range<Instant>) {
        let engine = &self.collector.engine;
        if self.collector.is_inherited() || !engine.capture() {
            return;
        }
        // Parents need not come from `Self::parent`, so the engine may not have met the layer yet.
        engine.handle();
        let window = Window {
            not_before_ns: clock::at(window.start),
            not_after_ns: clock::at(window.end),
        };
        let split = |scope: Scope| {
            let Range { start, end } = scope.ticks;
            let listed = gpu::Scope {
                label: scope.label,
                context: Some(scope.parent.context),
                timing: Timing::Ticks { start, end, window },
                submitted_ns: Some(window.not_before_ns),
                work: scope.work,
                ..gpu::Scope::default()
            };
            (scope.parent.handle, listed)
        };
        let (handles, mut scopes): (Vec<_>, Vec<_>) = scopes.into_iter().map(split).unzip();
        engine.place(&mut scopes, self.period_ns, &mut Storage::default());
        let mut rest = scopes.as_slice();
        for same_pipeline in handles.chunk_by(|left, right| left.id() == right.id()) {
            let (scopes, later) = rest.split_at(same_pipeline.len());
            engine.export(&same_pipeline[0], scopes, loss::NO_RESULTS);
            rest = later;
        }
    }

    /// The counts, and each kernel's statistics. So that they are final, kernels that were waiting for
    /// their request to end are exported or left out now.
    pub fn stats(&self) -> GpuStats {
        self.collector.engine.settle_statistics();
        self.collector.engine.stats()
    }
}

/// Work comes in finished, so the collector is left with the end of the tracer's life.
#[derive(Debug)]
struct FinishedWork;

impl Backend for FinishedWork {
    type Pending = Infallible;
    type State = ();

    fn collect(_: &Collector<Self>, _: &mut VecDeque<Infallible>, (): &mut (), _: &mut Round) {}

    fn advice_when_unused(&self) -> Option<&'static str> {
        Some("the engine gave its tenzr::engine::Tracer nothing to record")
    }
}
