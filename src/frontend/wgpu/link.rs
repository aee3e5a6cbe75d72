//! The device and queue, used so that nothing that goes wrong in tenzr's own calls reaches the
//! program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wgpu::ErrorFilter;
use wgpu_profiler::GpuProfiler;

#[derive(Debug)]
pub(super) struct Link {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Stays mapped for life. wgpu unmaps it when the device is lost, which tells us so without
    /// taking the program's one device-lost callback.
    canary: wgpu::Buffer,
    refusal_is_quiet: bool,
    lost: AtomicBool,
}

impl Link {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let mut link = Self {
            device: device.clone(),
            queue: queue.clone(),
            canary: mapped_buffer(device),
            refusal_is_quiet: false,
            lost: AtomicBool::new(false),
        };
        let refused = Arc::new(AtomicBool::new(false));
        let errors = device.push_error_scope(ErrorFilter::Validation);
        link.canary.map_async(wgpu::MapMode::Write, .., {
            let refused = Arc::clone(&refused);
            move |_| refused.store(true, Ordering::Relaxed)
        });
        link.refusal_is_quiet =
            pollster::block_on(errors.pop()).is_none() && refused.load(Ordering::Relaxed);
        link
    }

    /// A buffer that wgpu refuses to map, at once and with no error. Asking to map it on submit
    /// therefore gives a callback at the moment of the submit, which wgpu has no other hook for.
    pub fn unmappable(&self) -> Option<&wgpu::Buffer> {
        self.refusal_is_quiet.then_some(&self.canary)
    }

    /// Runs calls on tenzr's own resources. Their errors stay out of the program's error handler,
    /// and their panics out of its threads: both wgpu and wgpu-profiler panic on a lost device.
    pub fn contain<T>(&self, calls: impl FnOnce() -> T) -> Option<T> {
        let _validation = self.device.push_error_scope(ErrorFilter::Validation);
        let _memory = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        catch_unwind(AssertUnwindSafe(calls)).ok()
    }

    /// Lets wgpu run the callbacks that are due, without waiting. True if the queue is empty.
    pub fn poll(&self) -> bool {
        if self.known_lost() {
            return false;
        }
        // No error scope here: the program's own callbacks run too, and their errors are its own.
        let poll = || self.device.poll(wgpu::PollType::Poll);
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(status) => status.is_ok_and(|status| status.is_queue_empty()),
            Err(_) => {
                self.check_alive();
                false
            }
        }
    }

    pub fn lacks_features(&self) -> bool {
        !self
            .device
            .features()
            .contains(GpuProfiler::ALL_WGPU_TIMER_FEATURES)
    }

    pub fn describe_missing_features(&self) -> String {
        let missing = GpuProfiler::ALL_WGPU_TIMER_FEATURES - self.device.features();
        let names: Vec<_> = missing.iter_names().map(|(name, _)| name).collect();
        format!(
            "some GPU scopes cannot be timed, because the device lacks {}; each takes the extent \
             of the passes in it, or leaves no span",
            names.join(" and ")
        )
    }

    pub fn known_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    /// Whether mapped buffers can still be read.
    pub fn check_readable(&self) -> bool {
        self.check(&self.canary)
    }

    /// Whether new resources can still be made. It costs a buffer, but notices a loss sooner.
    pub fn check_alive(&self) -> bool {
        !self.known_lost() && self.check(&mapped_buffer(&self.device))
    }

    fn check(&self, mapped: &wgpu::Buffer) -> bool {
        if mapped.get_mapped_range(..).is_err() {
            self.lost.store(true, Ordering::Relaxed);
        }
        !self.known_lost()
    }
}

fn mapped_buffer(device: &wgpu::Device) -> wgpu::Buffer {
    let _memory = device.push_error_scope(ErrorFilter::OutOfMemory);
    let _validation = device.push_error_scope(ErrorFilter::Validation);
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("tenzr"),
        size: wgpu::MAP_ALIGNMENT,
        usage: wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC,
        mapped_at_creation: true,
    })
}
