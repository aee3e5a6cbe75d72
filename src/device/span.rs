//! The name and the attributes of a device record's span.

use std::sync::Arc;

use super::work::Start;
use super::{Kind, Work};
use crate::Value;
use crate::record::keys::{device, gpu};
use crate::record::{Attributes, Class, SpanRecord, Track};
use crate::sys::clock;
use crate::sys::clock::micros;

/// What the work's device and stream were called when it was recorded.
pub(super) struct Names {
    pub device: Option<Arc<str>>,
    pub stream: Option<Arc<str>>,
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
    pub fn class(&self) -> Class {
        match self.work.kind {
            Kind::Kernel => Class::Kernel,
            Kind::Transfer => Class::Transfer,
            Kind::Collective => Class::Collective,
            Kind::DeviceSync | Kind::StreamSync | Kind::EventSync => Class::Sync,
        }
    }

    pub fn fill(&self, record: &mut SpanRecord) {
        let (work, head, out) = (self.work, &mut record.head, &mut record.attributes);
        head.start_ns = self.start_ns;
        head.end_ns = self.start_ns.saturating_add(self.duration_ns);
        head.track = work.track();

        let (prefix, duration_key) = self.describe_kind(out);
        record.name.extend([prefix, work.name]);
        out.set(duration_key, micros(self.duration_ns));
        self.describe_place(out);
        describe_launch(work, out);

        let launch_ns = work.launched.map(clock::at);
        let launch_ns = launch_ns.filter(|at| *at <= self.start_ns && head.track != Track::Host);
        if let Some(launch_ns) = launch_ns {
            out.set(gpu::QUEUE_WAIT_US, micros(self.start_ns - launch_ns));
        }
        head.launch_ns = match self.start {
            Start::Seen(called_ns) => launch_ns.unwrap_or(called_ns),
            _ => launch_ns.unwrap_or(0),
        };
    }

    /// Returns the prefix of the name, and the key of the duration.
    fn describe_kind(&self, out: &mut Attributes) -> (&'static str, &'static str) {
        let work = self.work;
        let bytes = Value::from(work.bytes);
        let waited_for = match work.kind {
            Kind::Kernel => {
                out.set(gpu::KERNEL, work.name);
                return ("gpu_kernel: ", gpu::DURATION_US);
            }
            Kind::Transfer => {
                if let Some(direction) = work.direction {
                    out.set(gpu::TRANSFER_DIRECTION, direction.name());
                }
                out.set(gpu::TRANSFER_BYTES, bytes.borrowed());
                if self.duration_ns != 0 {
                    let rate = work.bytes as f64 * 1e9 / self.duration_ns as f64;
                    out.set(gpu::TRANSFER_BYTES_PER_SECOND, rate.round());
                }
                return ("gpu_transfer: ", gpu::TRANSFER_DURATION_US);
            }
            Kind::Collective => {
                out.set(gpu::COLLECTIVE_BYTES, bytes.borrowed());
                return ("gpu_collective: ", gpu::COLLECTIVE_DURATION_US);
            }
            Kind::DeviceSync => "device",
            Kind::StreamSync => "stream",
            Kind::EventSync => "event",
        };
        out.set(device::SYNC_KIND, waited_for);
        ("gpu_sync: ", gpu::SYNC_DURATION_US)
    }

    fn describe_place(&self, out: &mut Attributes) {
        let timing = match self.start {
            Start::Given(_) => "reported",
            Start::Seen(_) => "host",
            Start::Unknown => "estimated",
        };
        out.set(gpu::TIMING, timing);
        out.set(gpu::DEVICE_ID, self.work.device);
        if let Some(name) = self.names.device.as_deref() {
            out.set(gpu::DEVICE_NAME, name);
        }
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
