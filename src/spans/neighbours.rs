//! Other tracers in the process, whose current span can be the parent of new work.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::{OpenSpans, SpanKey};
use crate::record::{SpanContext, SpanId};

/// Finds the current span of another tracing library.
type FindForeign = Box<dyn Fn(&OpenSpans) -> Option<SpanContext> + Send + Sync>;

/// What a pipeline knows of the other tracers in its process.
#[derive(Default)]
pub(crate) struct Neighbours {
    foreign: OnceLock<FindForeign>,
    /// Another pipeline's layer is on the same subscriber.
    pub(crate) has_peers: AtomicBool,
    /// One bit for each piece of advice about them that has been given.
    advice_given: AtomicU32,
}

impl Neighbours {
    /// From now on, the span that `find` returns is the parent of new work. `find` settles its
    /// sampling, and must not hold this pipeline's `Handle`.
    pub fn follow(&self, find: impl Fn(&OpenSpans) -> Option<SpanContext> + Send + Sync + 'static) {
        let _ = self.foreign.set(Box::new(find));
    }

    /// True the first time that it is asked about `number`.
    pub fn is_new_advice(&self, number: u32) -> bool {
        self.advice_given.fetch_or(1 << number, Relaxed) & 1 << number == 0
    }
}

thread_local! {
    /// Ranges that this thread has entered, each with the foreign span that was current then.
    static INSIDE_FOREIGN: RefCell<Vec<(SpanKey, SpanId)>> = const { RefCell::new(Vec::new()) };
}

impl OpenSpans {
    pub(crate) fn neighbours(&self) -> &Neighbours {
        &self.neighbours
    }

    /// The current span of the library that this pipeline [follows](Neighbours::follow), unless
    /// this thread has entered a range since that span became current.
    #[inline]
    pub(super) fn foreign_parent(&self) -> Option<SpanContext> {
        let foreign = self.neighbours.foreign.get()?(self)?;
        let is_covered = self.find_entered(Some).is_some_and(|innermost| {
            let entry = (innermost, foreign.span_id);
            let is_inside = INSIDE_FOREIGN.try_with(|ranges| ranges.borrow().contains(&entry));
            is_inside == Ok(true) || !foreign.is_span()
        });
        (!is_covered).then_some(foreign)
    }

    /// Whether that library has a current span, with or without a range inside it.
    pub(crate) fn is_inside_foreign(&self) -> bool {
        let foreign = self.neighbours.foreign.get().and_then(|find| find(self));
        foreign.is_some_and(|foreign| foreign.is_span())
    }

    /// Enters a range or a stand-in: anything but a `tracing` span.
    #[inline]
    pub(crate) fn enter_range(&self, key: SpanKey) {
        if let Some(foreign) = self.neighbours.foreign.get().and_then(|find| find(self)) {
            let _ = INSIDE_FOREIGN.try_with(|ranges| {
                let mut ranges = ranges.borrow_mut();
                // Leaving a range costs nothing here, so its entry goes when the next one comes.
                ranges.retain(|(range, _)| {
                    self.find_entered(|other| (other == *range).then_some(()))
                        .is_some()
                });
                ranges.push((key, foreign.span_id));
            });
        }
        self.enter(key);
    }
}
