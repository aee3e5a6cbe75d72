//! The worker's part in keeping only slow traces. Captures and trace files get each batch as it
//! comes, and the exporters get what the [tail](super::super::tail) keeps.

use std::borrow::Cow;

use foldhash::HashMap;

use super::super::sink::guarded;
use super::super::tail::Occasion;
use super::Worker;
use crate::record::{Batch, Hold};
use crate::sys::clock::now_ns;

impl Worker {
    /// The batch keeps its place in the queue's budget for as long as the tail has it.
    pub(super) async fn hold(&mut self, batch: Batch) {
        self.remember_names(&batch);
        if self.sinks.iter().any(|(id, _)| id.is_some()) {
            // The tail measures on the monotonic clock, so only a copy is moved.
            let mut moved = Cow::Borrowed(&batch);
            if self.offsets.has_steps() {
                self.offsets.apply(moved.to_mut());
            }
            self.write_to(&moved, true);
        }
        self.tail_bytes += batch.footprint();
        if let Some(tail) = &mut self.tail {
            tail.take(batch, now_ns());
        }
        self.export_kept().await;
    }

    /// Decides the traces that are complete. Returns whether any still wait.
    pub(super) async fn settle_tail(&mut self, occasion: Occasion) -> bool {
        let Some(tail) = self.tail.as_mut().filter(|tail| !tail.is_empty()) else {
            return false;
        };
        if occasion == Occasion::Shutdown {
            tail.look(&HashMap::default(), |_| false);
        } else {
            let mut open = HashMap::default();
            (self.read_open)(&mut |spans| open = spans.open_traces());
            tail.look(&open, Hold::exists_for);
            self.queue.sweep();
            self.drain().await;
        }
        let limit = self.queue.budget.tail_limit();
        let Some(tail) = &mut self.tail else {
            return false;
        };
        tail.settle(occasion, now_ns());
        // It makes more room than it must, or it would be back here after the next batch.
        if occasion == Occasion::Bound && tail.make_room(limit - limit / 4) != 0 {
            self.context.diagnostics.warn("tail full", || {
                "unfinished traces have filled the memory for them, so the oldest are exported \
                 whether or not they are slow; raise max_queue_bytes"
                    .into()
            });
        }
        let has_more = !tail.is_empty();
        self.export_kept().await;
        self.plan_tidy();
        has_more
    }

    async fn export_kept(&mut self) {
        let Some(tail) = &mut self.tail else { return };
        let (decided, bytes) = (std::mem::take(&mut tail.decided), tail.bytes());
        let charged = std::mem::replace(&mut self.tail_bytes, bytes);
        self.queue.budget.adjust(charged, bytes);
        let kept_spans = decided.kept.iter().map(Batch::exported).sum();
        if kept_spans != 0 || decided.dropped_spans != 0 {
            let accounts = &self.queue.accounts;
            accounts.add_verdicts(kept_spans, decided.dropped_spans, decided.dropped_traces);
        }
        for batch in decided.spent {
            self.queue.keep_as_spare(batch);
        }
        for (index, mut batch) in decided.kept.into_iter().enumerate() {
            self.offsets.apply(&mut batch);
            self.write_to(&batch, false);
            self.queue.keep_as_spare(batch);
            if index % 4 == 3 {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Writes to the captures and trace files, or else to the sinks that the pipeline started with.
    fn write_to(&mut self, batch: &Batch, attached: bool) {
        let sinks = self.sinks.iter_mut();
        for (_, sink) in sinks.filter(|(id, _)| id.is_some() == attached) {
            guarded(&self.context.diagnostics, || sink.write(batch));
        }
    }
}
