//! Spans that have ended, and whose producer decides later whether they are exported.

use std::cell::RefCell;
use std::sync::Arc;

use super::{OpenSpan, OpenSpans, SpanKey};
use crate::record::{Carried, SpanHead, SpanRecord, StatusCode};

/// All that there is to a span with no attributes or events, except its name.
#[derive(Debug)]
pub(crate) struct HeldSpan {
    head: SpanHead,
    thread_name: Arc<str>,
    carried: Option<Arc<Carried>>,
}

impl HeldSpan {
    fn of(record: &SpanRecord) -> Self {
        thread_local!(static LAST_NAME: RefCell<Arc<str>> = RefCell::default());
        let shared_name = |last: &RefCell<Arc<str>>| {
            let mut last = last.borrow_mut();
            if **last != *record.thread_name {
                *last = record.thread_name.as_str().into();
            }
            Arc::clone(&last)
        };
        Self {
            head: record.head,
            thread_name: LAST_NAME.try_with(shared_name).unwrap_or_default(),
            carried: record.carried.clone(),
        }
    }

    pub fn restore(self, record: &mut SpanRecord) {
        record.head = self.head;
        (*self.thread_name).clone_into(&mut record.thread_name);
        record.carried = self.carried;
    }
}

impl OpenSpans {
    /// Ends a span, and returns its length if it was being recorded. If it is shorter than `threshold_ns`
    /// and nothing would miss it, it is returned too, and not emitted.
    pub(crate) fn end_or_hold(
        &self,
        key: SpanKey,
        threshold_ns: u64,
    ) -> Option<(u64, Option<HeldSpan>)> {
        let ended = self.with_slot(key, |slot| {
            let mut span = slot.is_recording().then(|| slot.lock_as(key))??;
            span.finish(&slot.first);
            let duration_ns = span.record.head.duration_ns();
            let mut held = None;
            if duration_ns < threshold_ns && is_dispensable(&span) {
                held = Some(HeldSpan::of(&span.record));
            } else {
                self.output.span_ended(&span.record);
            }
            span.mode = super::Mode::Unsampled;
            Some((duration_ns, held))
        });
        self.end(key);
        ended
    }
}

/// Whether it has no child, and nothing of its own but a name and a time.
fn is_dispensable(span: &OpenSpan) -> bool {
    let record = &span.record;
    !span.seen
        && record.attributes.view().count == 0
        && record.event_count() + record.link_count() == 0
        && record.head.status == StatusCode::Unset
}
