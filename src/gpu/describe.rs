//! What every span of device work says, whether a front end timed it or the program reported it.

use super::Direction;
use crate::Value;
use crate::record::keys::gpu as keys;
use crate::record::{Attributes, Class, KernelName, SpanRecord};
use crate::sys::clock::micros;

/// Writes the span's name, its kernel and its duration.
#[inline(always)]
pub(crate) fn name_and_duration(
    record: &mut SpanRecord,
    class: Class,
    name: &KernelName,
    duration_ns: u64,
) {
    let out = &mut record.attributes;
    let (prefix, duration_key) = match class {
        Class::Transfer => ("gpu_transfer: ", keys::TRANSFER_DURATION_US),
        Class::Collective => ("gpu_collective: ", keys::COLLECTIVE_DURATION_US),
        Class::Sync => ("gpu_sync: ", keys::SYNC_DURATION_US),
        _ => {
            out.set(keys::KERNEL, &*name.short);
            ("gpu_kernel: ", keys::DURATION_US)
        }
    };
    if let Some(signature) = &name.signature {
        out.set(keys::SIGNATURE, &**signature);
    }
    out.set(duration_key, micros(duration_ns));
    record.name.extend([prefix, &name.short]);
}

/// With a duration of zero, the copy gets no rate.
pub(crate) fn transfer(
    out: &mut Attributes,
    direction: Option<Direction>,
    bytes: Option<u64>,
    duration_ns: u64,
) {
    if let Some(direction) = direction {
        out.set(keys::TRANSFER_DIRECTION, direction.name());
    }
    let Some(bytes) = bytes else { return };
    out.set(keys::TRANSFER_BYTES, Value::from(bytes).borrowed());
    if duration_ns != 0 {
        let rate = bytes as f64 * 1e9 / duration_ns as f64;
        out.set(keys::TRANSFER_BYTES_PER_SECOND, rate.round());
    }
}
