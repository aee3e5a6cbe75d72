//! A device record's span, and its part in the summary of its parent.

use std::sync::Arc;

use super::work::Start;
use super::{Kind, Work};
use crate::gpu::describe;
use crate::record::keys::{device, gpu};
use crate::record::{
    Attributes, Class, Extent, GpuDevice, KernelName, Rank, Runs, SpanContext, SpanRecord,
    Submission, Track,
};
use crate::sys::clock;
use crate::sys::clock::micros;
use crate::{Handle, Value};

/// What the work, its device and its stream were called when it was recorded.
pub(super) struct Names {
    pub device: Arc<GpuDevice>,
    pub stream: Option<Arc<str>>,
    pub work: Arc<KernelName>,
    /// Tells the work's kind and name from all others.
    pub key: u64,
}

/// Work with its place in time.
pub(super) struct Timed<'a> {
    pub work: &'a Work<'a>,
    pub start: Start,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub names: &'a Names,
}

impl Timed<'_> {
    /// Emits the span. `sign` may change the thread that it is said to come from.
    pub fn emit(&self, handle: &Handle, parent: SpanContext, sign: impl FnOnce(&mut SpanRecord)) {
        let mut submission = self.submission(parent);
        let parent = submission.parent.clone();
        handle.with_new_span(&parent, self.class(), |span| {
            sign(span);
            self.fill(span);
            if span.head.track == Track::Host {
                return handle.emit(span);
            }
            handle.add_to_submission(&mut submission, span, Rank::ORDINARY);
            handle.submit(submission);
        });
    }

    fn submission(&self, parent: SpanContext) -> Submission {
        let ran_ns = self.start_ns..self.start_ns.saturating_add(self.duration_ns);
        let launch_ns = self.launch_ns();
        let extent = Extent {
            launch_ns: launch_ns.unwrap_or(ran_ns.start),
            start_ns: ran_ns.start,
            end_ns: ran_ns.end,
        };
        let mut submission = Submission::new(parent, Arc::clone(&self.names.device), extent);
        let summary = &mut submission.summary;
        let is_transfer = self.work.kind == Kind::Transfer;
        let runs = Runs::timed_together(1, self.duration_ns);
        summary.add_runs(self.names.key, &self.names.work, is_transfer, runs);
        summary.add_submission(launch_ns, ran_ns.clone());
        if is_transfer {
            summary.transfers.add(ran_ns.clone());
        }
        summary.busy.add(ran_ns);
        submission
    }

    /// A launch after the start is ignored, and a wait has none.
    fn launch_ns(&self) -> Option<u64> {
        let launch_ns = self.work.launched.map(clock::at);
        launch_ns.filter(|at| *at <= self.start_ns && self.work.track() != Track::Host)
    }

    fn class(&self) -> Class {
        match self.work.kind {
            Kind::Kernel => Class::Kernel,
            Kind::Transfer => Class::Transfer,
            Kind::Collective => Class::Collective,
            Kind::DeviceSync | Kind::StreamSync | Kind::EventSync => Class::Sync,
        }
    }

    fn fill(&self, record: &mut SpanRecord) {
        describe::name_and_duration(record, self.class(), &self.names.work, self.duration_ns);
        let (work, head, out) = (self.work, &mut record.head, &mut record.attributes);
        head.start_ns = self.start_ns;
        head.end_ns = self.start_ns.saturating_add(self.duration_ns);
        head.track = work.track();

        self.describe_kind(out);
        self.describe_place(out);
        describe_launch(work, out);

        let launch_ns = self.launch_ns();
        if let Some(launch_ns) = launch_ns {
            out.set(gpu::QUEUE_WAIT_US, micros(self.start_ns - launch_ns));
        }
        head.launch_ns = match self.start {
            Start::Seen(called_ns) => launch_ns.unwrap_or(called_ns),
            _ => launch_ns.unwrap_or(0),
        };
    }

    fn describe_kind(&self, out: &mut Attributes) {
        let work = self.work;
        match work.kind {
            Kind::Kernel => {}
            Kind::Transfer => {
                describe::transfer(out, work.direction, Some(work.bytes), self.duration_ns)
            }
            Kind::Collective => out.set(gpu::COLLECTIVE_BYTES, Value::from(work.bytes).borrowed()),
            Kind::DeviceSync => out.set(device::SYNC_KIND, "device"),
            Kind::StreamSync => out.set(device::SYNC_KIND, "stream"),
            Kind::EventSync => out.set(device::SYNC_KIND, "event"),
        }
    }

    fn describe_place(&self, out: &mut Attributes) {
        let timing = match self.start {
            Start::Given(_) => "reported",
            Start::Seen(_) => "host",
            Start::Unknown => "estimated",
        };
        out.set(gpu::TIMING, timing);
        self.names.device.describe(out);
        if !matches!(self.work.kind, Kind::DeviceSync | Kind::EventSync) {
            out.set(device::STREAM_ID, Value::from(self.work.stream).borrowed());
            if let Some(name) = self.names.stream.as_deref() {
                out.set(device::STREAM_NAME, name);
            }
        }
    }
}

fn describe_launch(work: &Work<'_>, out: &mut Attributes) {
    if let Some(category) = work.category {
        out.set(device::CATEGORY, category);
    }
    for (key, size) in [
        (device::GRID_SIZE, work.grid),
        (gpu::WORKGROUP_SIZE, work.block),
    ] {
        if let Some([x, y, z]) = size {
            out.set(key, format!("{x}x{y}x{z}").as_str());
        }
    }
    if let Some(grid) = work.grid {
        let blocks: u128 = grid.into_iter().map(u128::from).product();
        out.set(gpu::WORKGROUP_COUNT, Value::from(blocks).borrowed());
    }
    if let Some(bytes) = work.shared_memory_bytes {
        out.set(device::SHARED_MEMORY_BYTES, Value::from(bytes).borrowed());
    }
}
