//! The keys of device spans.

pub(crate) const KERNEL: &str = "gpu.kernel";
/// The whole name of a kernel whose `gpu.kernel` is a short form.
pub(crate) const SIGNATURE: &str = "gpu.kernel.signature";
pub(crate) const BACKEND: &str = "gpu.backend";
pub(crate) const API: &str = "gpu.api";
pub(crate) const DEVICE_ID: &str = "gpu.device.id";
pub(crate) const DEVICE_NAME: &str = "gpu.device.name";
pub(crate) const DEVICE_UUID: &str = "gpu.device.uuid";
pub(crate) const DURATION_US: &str = "gpu.duration_us";
pub(crate) const IS_SLOW: &str = "gpu.is_slow";
pub(crate) const IS_OUTLIER: &str = "gpu.is_outlier";
pub(crate) const SLOWDOWN: &str = "gpu.slowdown";
pub(crate) const QUEUE_WAIT_US: &str = "gpu.queue_wait_us";
pub(crate) const WORKGROUP_SIZE: &str = "gpu.workgroup_size";
pub(crate) const WORKGROUP_COUNT: &str = "gpu.workgroup_count";
#[cfg(explicit_scopes)]
pub(crate) const ELEMENTS: &str = "gpu.elements";
pub(crate) const OMITTED_COUNT: &str = "gpu.omitted.count";
pub(crate) const OMITTED_DURATION_US: &str = "gpu.omitted.duration_us";
pub(crate) const DISPATCH_COUNT: &str = "gpu.dispatch_count";
/// Where the span's times come from: `device`, `children` or `host`.
pub(crate) const TIMING: &str = "gpu.timing";
/// On a span or on a summary's event: its time was apportioned, and not measured.
pub(crate) const ESTIMATED: &str = "gpu.estimated";
pub(crate) const BELOW_RESOLUTION: &str = "gpu.below_resolution";
pub(crate) const CLOCK_UNCERTAINTY_US: &str = "gpu.clock_uncertainty_us";
pub(crate) const MEMORY_ALLOCATED_BYTES: &str = "gpu.memory.allocated_bytes";
pub(crate) const MEMORY_RESERVED_BYTES: &str = "gpu.memory.reserved_bytes";

/// The name of the span that sums up the GPU work of its parent.
pub(crate) const SUMMARY: &str = "gpu_summary";
pub(crate) const BUSY_US: &str = "gpu.busy_us";
pub(crate) const KERNEL_COUNT: &str = "gpu.kernel_count";
pub(crate) const TRANSFER_US: &str = "gpu.transfer_us";
pub(crate) const UNTIMED_COUNT: &str = "gpu.untimed_count";
// On a summary's events, beside `gpu.kernel` and `gpu.duration_us`.
pub(crate) const COUNT: &str = "gpu.count";
pub(crate) const MAX_US: &str = "gpu.max_us";
/// Stands for the kernels that have no entry of their own.
pub(crate) const OTHER_KERNELS: &str = "(other)";
/// Stands for work that was timed only as a whole, since no sampled trace wanted it when it was recorded.
pub(crate) const UNSAMPLED_KERNELS: &str = "(unsampled)";

/// What the name of a request's span for a batch starts with.
pub(crate) const BATCH_PREFIX: &str = "gpu_batch: ";
pub(crate) const BATCH_SIZE: &str = "gpu.batch.size";
/// The id of the batch's span, on that span and on all that its requests get.
pub(crate) const BATCH_ID: &str = "gpu.batch.id";
/// True on a request's copy of a kernel of its batch.
pub(crate) const SHARED: &str = "gpu.shared";

pub(crate) const TRANSFER_DIRECTION: &str = "gpu_transfer.direction";
pub(crate) const TRANSFER_BYTES: &str = "gpu_transfer.bytes";
pub(crate) const TRANSFER_DURATION_US: &str = "gpu_transfer.duration_us";
pub(crate) const TRANSFER_BYTES_PER_SECOND: &str = "gpu_transfer.bytes_per_second";
pub(crate) const TRANSFER_IS_SLOW: &str = "gpu_transfer.is_slow";

pub(crate) const COLLECTIVE_BYTES: &str = "gpu_collective.bytes";
pub(crate) const COLLECTIVE_DURATION_US: &str = "gpu_collective.duration_us";
pub(crate) const SYNC_DURATION_US: &str = "gpu_sync.duration_us";
pub(crate) const SYNC_IS_SLOW: &str = "gpu_sync.is_slow";

/// The histogram that the engines fill, and to which the worker adds exemplars.
pub(crate) const DURATION_METRIC: &str = "gpu.kernel.duration";
// On metrics only.
pub(crate) const KIND: &str = "gpu.kind";
pub(crate) const TRANSFER_KIND: &str = "gpu_transfer";
pub(crate) const OUTCOME: &str = "gpu.outcome";
