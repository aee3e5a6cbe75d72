//! Tells the pipeline's tail that more spans of a trace are to come, such as its GPU work.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::TraceId;

/// How many holds there are on the traces of each bucket. Its pages stay untouched in a program that
/// takes no hold.
static COUNTS: [AtomicU32; 1 << u16::BITS] = [const { AtomicU32::new(0) }; 1 << u16::BITS];

/// While this or a clone of it exists, its trace is not dropped as fast. Drop it after the spans that
/// it stands for have been emitted, or are lost.
///
/// It neither allocates nor locks. In return, traces share buckets, so a hold can keep another trace
/// waiting too. A trace is never dropped early for that.
#[derive(Debug, PartialEq)]
pub(crate) struct Hold {
    bucket: u16,
}

impl Hold {
    pub fn new(trace: TraceId) -> Self {
        Self::in_bucket(trace.hashed() as u16)
    }

    fn in_bucket(bucket: u16) -> Self {
        COUNTS[usize::from(bucket)].fetch_add(1, Relaxed);
        Self { bucket }
    }

    /// After false, whatever was emitted under a hold on `trace` is visible to this thread.
    pub fn exists_for(trace: TraceId) -> bool {
        COUNTS[usize::from(trace.hashed() as u16)].load(Acquire) != 0
    }
}

impl Clone for Hold {
    fn clone(&self) -> Self {
        Self::in_bucket(self.bucket)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        COUNTS[usize::from(self.bucket)].fetch_sub(1, Release);
    }
}
