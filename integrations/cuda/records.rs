//! Reads CUPTI's activity records. Each release has made them longer and moved none of these fields, so only
//! CUPTI's own walker may step from one to the next.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cupti::{Cupti, SUCCESS};
use crate::sys::now_ns;
use crate::wire::{Activity, Record, Records};

pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
/// The plain kind for kernels would make them run one at a time.
pub const CONCURRENT_KERNEL: u32 = 10;
pub const PEER_MEMCPY: u32 = 22;
pub const GRAPH_TRACE: u32 = 51;

/// The clocks differ by a constant, unless the wall clock is set. A smaller change is the error of a reading.
const CLOCK_STEP_NS: u64 = 100_000;
/// What is added to CUPTI's times to put them on `CLOCK_MONOTONIC`.
static OFFSET_NS: AtomicU64 = AtomicU64::new(0);

/// CUPTI keeps its default clock, which the program's own profiler may expect.
pub fn compare_clocks(cupti: &Cupti) {
    let reading = |_| {
        let (before_ns, mut theirs_ns) = (now_ns(), 0);
        // SAFETY: it only writes the time.
        let status = unsafe { (cupti.timestamp)(&mut theirs_ns) };
        let after_ns = now_ns();
        let offset_ns = before_ns.midpoint(after_ns).wrapping_sub(theirs_ns);
        (status == SUCCESS).then_some((after_ns - before_ns, offset_ns))
    };
    if let Some((error_ns, offset_ns)) = (0..3).filter_map(reading).min() {
        let change_ns = offset_ns
            .wrapping_sub(OFFSET_NS.load(Relaxed))
            .cast_signed();
        if change_ns.unsigned_abs() > CLOCK_STEP_NS + error_ns {
            OFFSET_NS.store(offset_ns, Relaxed);
        }
    }
}

/// # Safety
///
/// CUPTI has filled so many bytes of the buffer.
pub unsafe fn read(cupti: &Cupti, buffer: *mut u8, filled: usize) -> Records {
    let mut all = Records {
        seen_ns: now_ns(),
        may_continue: false,
        names: Vec::new(),
        records: Vec::new(),
    };
    let offset_ns = OFFSET_NS.load(Relaxed);
    // All the records of one kernel point at one name.
    let mut indices = HashMap::new();
    let mut index_of = |name: *const c_char| {
        *indices.entry(name).or_insert_with(|| {
            // SAFETY: CUPTI keeps its names.
            let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
            all.names
                .push(name.unwrap_or(c"kernel").to_string_lossy().into());
            all.names.len() as u32 - 1
        })
    };
    let mut next = std::ptr::null();
    // SAFETY: as the caller has promised. The walker gives only whole records.
    unsafe {
        while (cupti.next_record)(buffer, filled, &mut next) == SUCCESS {
            let Some(mut record) = decode(next, &mut index_of) else {
                continue;
            };
            for time_ns in [&mut record.start_ns, &mut record.end_ns] {
                if *time_ns != 0 {
                    *time_ns = time_ns.wrapping_add(offset_ns);
                }
            }
            all.records.push(record);
        }
    }
    all
}

/// # Safety
///
/// `record` points at a whole record.
unsafe fn decode(record: *const u8, index_of: impl FnOnce(*const c_char) -> u32) -> Option<Record> {
    // SAFETY: each offset below lies within a record of its kind.
    let u32_at = |offset| unsafe { record.add(offset).cast::<u32>().read_unaligned() };
    // SAFETY: the same.
    let u64_at = |offset| unsafe { record.add(offset).cast::<u64>().read_unaligned() };
    let copy = || Activity::Copy {
        // SAFETY: the same.
        kind: unsafe { record.add(4).read() },
        size: u64_at(8),
    };
    // The offsets of the start, the device, the stream, the correlation id and the graph's node.
    let (activity, [start, device, stream, correlation], node) = match u32_at(0) {
        CONCURRENT_KERNEL => {
            let kernel = Activity::Kernel {
                name: index_of(std::ptr::with_exposed_provenance(u64_at(104) as usize)),
                grid: [52, 56, 60].map(u32_at),
                block: [64, 68, 72].map(u32_at),
            };
            (kernel, [16, 40, 48, 92], Some(144))
        }
        MEMCPY => (copy(), [16, 32, 40, 44], Some(64)),
        PEER_MEMCPY => (copy(), [16, 32, 40, 60], Some(72)),
        MEMSET => (Activity::Memset, [16, 32, 40, 44], Some(64)),
        GRAPH_TRACE => (Activity::Graph, [8, 24, 36, 4], None),
        _ => return None,
    };
    Some(Record {
        activity,
        correlation: u32_at(correlation),
        start_ns: u64_at(start),
        end_ns: u64_at(start + 8),
        device: u32_at(device),
        stream: u32_at(stream),
        is_graph_node: node.is_some_and(|offset| u64_at(offset) != 0),
    })
}
