//! One command buffer's scopes, from the first that is recorded until they are exported.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Weak};

use super::queries::{BLOCK, Pair, Taken};
use super::readback::{Delivery, Readback, Written};
use super::timeline::{Added, Timeline};
use super::timer::{Collector, Route};
use super::wgpu::custom::{DispatchCommandEncoder, DispatchQueue};
use crate::frontend::labels::Role;
use crate::frontend::naming::{Claims, StableHash};
use crate::frontend::tree::{Position, ScopeTree};
use crate::gpu::sharing::KernelKey;
use crate::gpu::{Engine, Loss, Scope, Storage, Timing, Window, Work, loss};
use crate::pipeline::Handle;
use crate::record::SpanContext;
use crate::sys::clock::now_ns;

/// What is left of a burst beyond this many scopes is freed, and so is a longer label.
const MAX_KEPT_SCOPES: usize = 16_384;
const MAX_KEPT_LABEL_BYTES: usize = 256;

#[derive(Debug)]
pub(super) struct Batch {
    pub scopes: ScopeTree,
    pub timeline: Timeline,
    queries: Taken,
    pub handle: Handle,
    engine: Arc<Engine>,
    /// Weak, because the collector holds the batch once it is submitted.
    collector: Weak<Collector>,
    /// What to report if it is dropped with scopes in it.
    cause_of_loss: Loss,
}

impl Batch {
    pub fn new(collector: &Arc<Collector>, handle: Handle) -> Self {
        Self {
            scopes: ScopeTree::default(),
            timeline: Timeline::new(collector.kernel_times(&handle)),
            queries: Taken::default(),
            handle,
            engine: Arc::clone(&collector.engine),
            collector: Arc::downgrade(collector),
            cause_of_loss: loss::NEVER_SUBMITTED,
        }
    }

    /// Adds a pass with a pair of queries, or counts it as lost.
    pub fn add_pass(
        &mut self,
        at: Position<'_>,
        label: &str,
        work: Work,
        role: Role,
    ) -> Option<(usize, Pair)> {
        let Some(pair) = take_pair(&mut self.queries, &self.collector) else {
            self.note_untimed(at);
            return None;
        };
        Some((self.scopes.add(at, label, work, role), pair))
    }

    /// Adds a dispatch or a copy. Returns false if there was no query for it, and counts it as lost.
    #[inline]
    pub fn add_work(
        &mut self,
        at: Position<'_>,
        label: &str,
        key: Option<KernelKey>,
        mut work: Work,
        role: impl FnOnce() -> Role,
    ) -> bool {
        match self.time(at.parent, key, work.dispatches.count != 0) {
            Some(Added::New { expected_ns }) => {
                work.expected_ns = expected_ns;
                let scope = self.scopes.add(at, label, work, role());
                self.timeline.give_last_to(scope);
            }
            Some(Added::Repeat { scope, expected_ns }) => {
                let earlier = &mut self.scopes.entries[scope].work;
                earlier.expected_ns = expected_ns;
                earlier.repeats += 1;
                earlier.dispatches.add(work.dispatches);
            }
            None => return false,
        }
        true
    }

    /// Has a pass with no work in it share timestamps as short work does.
    pub fn time_empty_pass(&mut self, scope: usize) {
        let parent = self.scopes.parent_of(scope).clone();
        let key = key_of(self.scopes.label(scope), 0);
        if let Some(Added::New { expected_ns }) = self.time(&parent, Some(key), false) {
            self.scopes.entries[scope].work.expected_ns = expected_ns;
            self.timeline.give_last_to(scope);
        }
    }

    #[inline]
    fn time(
        &mut self,
        parent: &SpanContext,
        key: Option<KernelKey>,
        is_dispatch: bool,
    ) -> Option<Added> {
        (self.timeline).add(parent, key, is_dispatch, || {
            take_pair(&mut self.queries, &self.collector)
        })
    }

    /// Notes in its parent's summary that some work has no scope.
    pub fn note_untimed(&self, at: Position<'_>) {
        self.engine.note_untimed(&self.handle, at.parent.clone(), 1);
    }

    #[inline]
    pub fn add_untimed(&mut self) {
        let take_block = || {
            self.collector
                .upgrade()
                .ok_or(())?
                .take_block()
                .map_err(drop)
        };
        (self.timeline).add_untimed(|| self.queries.take_pair(take_block).ok());
    }

    fn written(&self) -> Vec<Written> {
        let len = self.queries.len;
        let counts = (0..len).step_by(BLOCK).map(|at| BLOCK.min(len - at));
        let blocks = self.queries.blocks.iter().zip(counts);
        (blocks.map(|(block, count)| (Arc::clone(&block.set), block.first, count))).collect()
    }

    /// Ends the encoder's part. `None` if there are no timestamps to wait for.
    pub fn finish(mut self, encoder: &mut DispatchCommandEncoder) -> Option<Finished> {
        let collector = self.collector.upgrade().filter(|one| !one.is_inherited())?;
        if self.queries.len == 0 {
            // The engine counts them as untimed.
            self.export_without_ticks(Timing::Untimed);
            return None;
        }
        let readback = collector.take_readback(self.queries.len);
        let readback = readback
            .inspect_err(|&loss| self.cause_of_loss = loss)
            .ok()?;
        if !matches!(collector.route, Route::AfterCompletion) {
            readback.encode(encoder, &self.written());
        }
        if matches!(collector.route, Route::Marker(_)) {
            readback.encode_marker(encoder);
        }
        Some(Finished {
            batch: self,
            readback,
        })
    }

    fn export_without_ticks(&mut self, timing: Timing) {
        let mut scopes = Vec::new();
        std::mem::take(&mut self.scopes)
            .into_scopes(&mut scopes, &Claims::default(), |_, _| timing);
        self.engine
            .export(&self.handle, &scopes, self.cause_of_loss);
    }

    fn export(mut self, scratch: &mut Scratch, window: Window, collector: &Collector) {
        let Scratch { ticks, scopes } = scratch;
        let (ticks, count) = (self.queries.fresh(ticks), self.scopes.entries.len());
        let timings = self
            .timeline
            .timings(count, &ticks, window, collector.period_ns);
        let claims = &collector.names.label_claims;
        std::mem::take(&mut self.scopes).into_scopes(scopes, claims, |index, _| timings[index]);
        for root in scopes.iter_mut() {
            root.submitted_ns = root.enclosing.is_none().then_some(window.not_before_ns);
        }
        collector.first_render_pass.invalidate_later_work(scopes);
        (self.engine).place(scopes, collector.period_ns, &mut Storage::default());
        self.engine.apportion(scopes);
        self.engine.export(&self.handle, scopes, self.cause_of_loss);
        scopes.truncate(MAX_KEPT_SCOPES);
        scopes.shrink_to(MAX_KEPT_SCOPES);
        for scope in scopes {
            // A context can keep its trace waiting.
            scope.context = None;
            scope.label.clear();
            scope.label.shrink_to(MAX_KEPT_LABEL_BYTES);
        }
    }
}

pub(super) fn key_of(label: &str, size: u64) -> KernelKey {
    KernelKey::new(StableHash::of(label).finish().into(), size)
}

fn take_pair(queries: &mut Taken, collector: &Weak<Collector>) -> Option<Pair> {
    let take_block = || {
        let collector = collector.upgrade().ok_or(())?;
        collector
            .take_block()
            .map_err(|cause| collector.engine.count_lost(1, cause))
    };
    queries.take_pair(take_block).ok()
}

/// Every way in which scopes go missing ends here, so none goes uncounted.
impl Drop for Batch {
    fn drop(&mut self) {
        if !loss::may_have_run(self.cause_of_loss) {
            (self.engine).count_lost(self.scopes.entries.len() as u64, self.cause_of_loss);
        } else if !self.scopes.entries.is_empty() {
            self.export_without_ticks(Timing::Lost);
        }
        if let Some(collector) = self.collector.upgrade().filter(|one| !one.is_inherited()) {
            collector.queries.put(self.queries.blocks.drain(..));
        }
    }
}

/// A batch whose command buffer has yet to be submitted.
#[derive(Debug)]
pub(super) struct Finished {
    batch: Batch,
    readback: Readback,
}

impl Finished {
    pub fn refused(mut self) {
        self.batch.cause_of_loss = loss::REFUSED;
    }

    pub fn submitted(self, queue: &DispatchQueue, index: u64, submitted_ns: u64) {
        let Self {
            mut batch,
            readback,
        } = self;
        let Some(collector) = batch.collector.upgrade().filter(|one| !one.is_inherited()) else {
            return;
        };
        batch.cause_of_loss = loss::NO_RESULTS;
        let source = if let Route::Marker(_) = collector.route {
            Arrival::Marker(readback)
        } else {
            let (sender, receiver) = mpsc::sync_channel(1);
            let delivery = Delivery {
                readback,
                sender,
                index,
            };
            match collector.route {
                Route::AfterCompletion => collector.resolve_later(queue, delivery, batch.written()),
                _ => delivery.map(&collector),
            }
            Arrival::Callback(receiver)
        };
        collector.hand_in(Submitted {
            batch,
            source,
            index,
            submitted_ns,
        });
        collector.wake();
    }
}

impl Delivery {
    /// The callback does all that touches wgpu, on the program's thread that polls. On GL, a thread
    /// of tenzr's would have to wait for the context's lock.
    pub fn map(self, collector: &Arc<Collector>) {
        if collector.is_lost() {
            return;
        }
        let collector = Arc::downgrade(collector);
        self.readback.map(move |mut readback| {
            let Some(collector) = collector.upgrade() else {
                return;
            };
            let Some(ticks) = collector.unless_destroyed(|| readback.read_mapped()) else {
                return;
            };
            if ticks.is_some() {
                collector.completions.note(self.index);
                collector.readbacks.put(readback);
            }
            // The receiver is gone if the batch has been counted as lost.
            let _ = self.sender.try_send(ticks);
        });
    }
}

#[derive(Debug)]
enum Arrival {
    Marker(Readback),
    Callback(Receiver<Option<Vec<u64>>>),
}

/// The memory that one round of collection leaves to the next.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    ticks: Vec<u64>,
    scopes: Vec<Scope>,
}

/// A batch that is on the device.
#[derive(Debug)]
pub(crate) struct Submitted {
    batch: Batch,
    source: Arrival,
    pub(super) index: u64,
    pub(super) submitted_ns: u64,
}

impl Submitted {
    /// Exports the batch or counts it as lost, and returns it if it has to wait longer.
    pub(super) fn advance(mut self, collector: &Collector, scratch: &mut Scratch) -> Option<Self> {
        let ticks = &mut scratch.ticks;
        // Read first: a marker that is missing after the end of its submission will never come.
        let is_over = collector.is_over(self.index);
        let has_ticks = match (&self.source, &collector.route) {
            (Arrival::Marker(readback), Route::Marker(vulkan)) => {
                match readback.read_if_marked(vulkan, ticks) {
                    Some(false) if is_over => Err(loss::REFUSED),
                    marked => marked.ok_or(loss::DEVICE_LOST),
                }
            }
            (Arrival::Callback(receiver), _) => match receiver.try_recv() {
                // Empty passes on Metal leave the ticks as they were, and none is wanted.
                Ok(None) if self.batch.timeline.is_empty() => {
                    ticks.clear();
                    Ok(true)
                }
                Ok(received) => received
                    .map(|received| *ticks = received)
                    .map(|()| true)
                    .ok_or(loss::REFUSED),
                Err(TryRecvError::Empty) => Ok(false),
                Err(TryRecvError::Disconnected) => Err(loss::NO_RESULTS),
            },
            (Arrival::Marker(_), _) => Err(loss::NO_RESULTS),
        };
        match has_ticks {
            Ok(false) => return Some(self),
            Ok(true) => {
                // The marker is written just before the submission ends, so it vouches for this
                // batch and for earlier submissions, but not for the rest of its own.
                collector.completions.note(self.index.saturating_sub(1));
                let window = Window {
                    not_before_ns: self.submitted_ns,
                    not_after_ns: (collector.completions.time_of(self.index))
                        .unwrap_or_else(now_ns),
                };
                collector.before_placing();
                self.batch.export(scratch, window, collector);
                if let Arrival::Marker(readback) = self.source {
                    collector.readbacks.put(readback);
                }
            }
            Err(_) if collector.is_lost() => self.batch.cause_of_loss = loss::DEVICE_LOST,
            Err(loss) => self.batch.cause_of_loss = loss,
        }
        None
    }
}
