//! The slot and the first entry.

use std::sync::Arc;

use loom::thread::spawn;

use super::key::SpanKey;
use super::model;
use super::primitives::{now_ns, thread_id};
use super::slot::Slot;
use super::span::{Mode, OpenSpan};
use crate::record::{SpanId, TraceId};

const FIRST: SpanKey = SpanKey(1);
const SECOND: SpanKey = SpanKey(2);

/// Opens a span whose ids are made of its key, if the slot is free.
fn open(slot: &Slot, key: SpanKey) -> bool {
    let mut span = slot.span.lock();
    if !slot.is_free() {
        return false;
    }
    *span = OpenSpan::default();
    span.mode = Mode::Recording;
    let head = &mut span.record.head;
    head.trace_id = TraceId(u128::from(key.0) << 64 | u128::from(key.0));
    (head.span_id, head.flags) = (SpanId(key.0), key.0 as u8);
    (head.thread_id, head.start_ns) = (thread_id(), now_ns());
    slot.occupy(key, &span);
    true
}

fn expose(slot: &Slot, key: SpanKey) {
    let mut span = slot.lock_as(key).unwrap();
    span.expose();
    slot.publish(&span);
}

/// Returns the id of the span that it closed.
fn close(slot: &Slot, key: SpanKey) -> Option<SpanId> {
    let span = slot.lock_as(key)?;
    slot.vacate();
    Some(span.record.head.span_id)
}

#[test]
fn a_child_never_gets_the_ids_of_the_slots_earlier_span() {
    model(|| {
        let slot = Arc::new(Slot::default());
        open(&slot, FIRST);
        expose(&slot, FIRST);
        close(&slot, FIRST);
        open(&slot, SECOND);
        let shared = slot.clone();
        let first_child = spawn(move || expose(&shared, SECOND));
        if let Some(parent) = slot.shared_context() {
            let ids = (parent.trace_id.0, parent.span_id.0, parent.flags);
            assert_eq!(ids, (2 << 64 | 2, 2, 2));
        }
        first_child.join().unwrap();
        assert!(slot.shared_context().is_some());
    });
}

#[test]
fn of_two_threads_that_stop_a_range_one_does_and_the_next_range_is_spared() {
    model(|| {
        let slot = Arc::new(Slot::for_overflow());
        open(&slot, FIRST);
        let shared = slot.clone();
        let other = spawn(move || shared.holds(FIRST).then(|| close(&shared, FIRST))?);
        let own = close(&slot, FIRST);
        assert!(open(&slot, SECOND));
        let closed = Vec::from_iter(own.into_iter().chain(other.join().unwrap()));
        assert_eq!(closed, [SpanId(FIRST.0)]);
        assert!(slot.holds(SECOND) && !slot.is_bare());
    });
}

/// Enters and leaves the span. Returns two times at which it was surely entered.
fn visit(slot: &Slot) -> (u64, u64) {
    if !slot.first.enter() {
        slot.span.lock().enter_again(&slot.first);
    }
    let inside = (now_ns(), now_ns());
    if !slot.first.exit() {
        slot.span.lock().exit_again(&slot.first);
    }
    inside
}

#[test]
fn a_first_entry_that_races_with_another_thread_gives_a_true_end_and_busy_time() {
    model(|| {
        let slot = Arc::new(Slot::default());
        open(&slot, FIRST);
        let shared = slot.clone();
        let other = spawn(move || visit(&shared));
        let visits = [visit(&slot), other.join().unwrap()];
        let all_left_ns = now_ns();

        let mut span = slot.span.lock();
        span.finish(&slot.first);
        let head = span.record.head;
        assert!(head.is_async && head.end_ns < all_left_ns);
        assert!(visits.iter().all(|(_, last_ns)| *last_ns < head.end_ns));
        let surely_ns: u64 = visits.iter().map(|(from_ns, to_ns)| to_ns - from_ns).sum();
        assert!((surely_ns..=head.duration_ns()).contains(&head.busy_ns));
    });
}
