//! Traces for work that is under no span: one for each frame, or for each burst of submits.

use std::collections::VecDeque;

use crate::record::{Class, Hold, SpanContext, SpanRecord};

/// A burst ends when the device has had nothing to do for this long.
const GAP_NS: u64 = 50_000_000;
/// A frame or a burst takes no more submits once it is this old or this large.
const MAX_AGE_NS: u64 = 1_000_000_000;
const MAX_WORK: usize = 2_000;

#[derive(Debug)]
struct Burst {
    id: u64,
    /// `None` if the trace is not sampled.
    root: Option<SpanRecord>,
    /// Keeps the trace waiting until the root is out, and is shared with the work under it.
    hold: Option<Hold>,
    start_ns: u64,
    end_ns: u64,
    work: usize,
    unfinished_batches: u32,
    is_frame: bool,
    has_withdrawn: bool,
}

#[derive(Debug, Default)]
pub(super) struct Bursts {
    /// The one that takes new work.
    current: Option<Burst>,
    /// Those that wait for their last batches.
    closed: VecDeque<Burst>,
    next_id: u64,
    has_just_presented: bool,
}

impl Bursts {
    /// Ends the current burst if work at this time would not belong to it.
    pub fn advance(&mut self, now_ns: u64) {
        let is_over = |burst: &mut Burst| {
            let is_idle = burst.unfinished_batches == 0 && !burst.is_frame;
            is_idle && now_ns.saturating_sub(burst.end_ns) >= GAP_NS
                || now_ns.saturating_sub(burst.start_ns) >= MAX_AGE_NS
                || burst.work >= MAX_WORK
        };
        self.closed.extend(self.current.take_if(is_over));
    }

    pub fn has_open_burst(&self) -> bool {
        self.current.is_some()
    }

    pub fn present(&mut self) {
        self.closed.extend(self.current.take());
        self.has_just_presented = true;
    }

    /// What more work hangs under. `new_trace` is asked if that starts a burst.
    pub fn context(
        &mut self,
        submitted_ns: u64,
        new_trace: impl FnOnce() -> Option<SpanContext>,
    ) -> Option<SpanContext> {
        let burst = self.current.get_or_insert_with(|| {
            self.next_id += 1;
            let trace = new_trace();
            let root = trace.as_ref().map(|trace| {
                let mut root = SpanRecord::default();
                // It is no work of the host's, and a report must not take it for any.
                root.restart(trace, Class::Scope);
                root.head.is_async = true;
                root
            });
            Burst {
                id: self.next_id,
                hold: root.as_ref().map(|root| Hold::under(&root.context())),
                root,
                start_ns: submitted_ns,
                end_ns: submitted_ns,
                work: 0,
                unfinished_batches: 0,
                has_withdrawn: false,
                is_frame: std::mem::take(&mut self.has_just_presented),
            }
        });
        // Another queue's submit can be reported out of turn.
        burst.start_ns = burst.start_ns.min(submitted_ns);
        burst.root.as_ref().map(|root| SpanContext {
            hold: burst.hold.clone(),
            ..root.context()
        })
    }

    /// Keeps the current burst's root back until [`finish_batch`](Self::finish_batch) gets this id.
    pub fn add_batch(&mut self, thread_id: u64, scopes: usize) -> Option<u64> {
        let burst = self.current.as_mut()?;
        burst.unfinished_batches += 1;
        burst.work += scopes;
        if let Some(root) = &mut burst.root {
            root.head.thread_id = thread_id;
        }
        Some(burst.id)
    }

    pub fn finish_batch(&mut self, id: u64, end_ns: u64) {
        let mut bursts = self.closed.iter_mut().chain(&mut self.current);
        if let Some(burst) = bursts.find(|burst| burst.id == id) {
            burst.unfinished_batches -= 1;
            burst.end_ns = burst.end_ns.max(end_ns);
        }
    }

    /// For a batch of one launch that has turned out to run nothing.
    pub fn withdraw_batch(&mut self, id: u64) {
        let mut bursts = self.closed.iter_mut().chain(&mut self.current);
        if let Some(burst) = bursts.find(|burst| burst.id == id) {
            burst.unfinished_batches -= 1;
            burst.work -= 1;
            burst.has_withdrawn = true;
        }
    }

    /// Hands over the roots that are complete, or at the device's end all of them.
    pub fn take_roots(&mut self, is_last: bool, mut emit: impl FnMut(SpanRecord)) {
        self.closed.extend(self.current.take_if(|_| is_last));
        self.closed.retain_mut(|burst| {
            let is_done = is_last || burst.unfinished_batches == 0;
            let is_empty = burst.has_withdrawn && burst.work == 0;
            if let Some(mut root) = burst.root.take_if(|_| is_done && !is_empty) {
                root.head.start_ns = burst.start_ns;
                root.head.end_ns = burst.end_ns;
                emit(root);
            }
            !is_done
        });
    }
}
