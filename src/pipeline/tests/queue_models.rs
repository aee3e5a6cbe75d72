//! The lanes, the queue and the worker's wake-up.

use std::sync::Arc;

use loom::future::block_on;
use loom::thread::{JoinHandle, spawn};

use super::model;
use super::queue::{Lane, Queue};
use crate::LossReason;
use crate::record::SpanRecord;

fn close_span(queue: &Queue, lane: &Lane, name_bytes: usize) {
    let mut span = SpanRecord::default();
    span.name = "x".repeat(name_bytes);
    queue.write(lane, |batch| batch.push(span.view()));
}

fn produce(queue: &Arc<Queue>, run: impl FnOnce(&Queue, &Lane) + 'static) -> JoinHandle<()> {
    let queue = queue.clone();
    spawn(move || run(&queue, &queue.open_lane()))
}

fn take_spans(queue: &Queue) -> u64 {
    let mut batches = Vec::new();
    queue.take_batches(&mut batches);
    batches.iter().map(|batch| batch.exported()).sum()
}

/// The worker's loop, until it has so many spans. Its timer runs out at once, or never.
fn work(queue: &Queue, spans: u64, has_timer: bool) {
    block_on(async {
        let mut taken = 0;
        loop {
            if has_timer && queue.wake.wants_tick() {
                queue.tick(|| {});
            }
            taken += take_spans(queue);
            if taken >= spans {
                return assert_eq!(taken, spans);
            }
            queue.wake.notified().await;
        }
    });
}

#[test]
fn the_worker_never_sleeps_on_a_span_in_a_lane() {
    model(|| {
        let queue = Arc::new(Queue::new(1 << 20));
        let producer = produce(&queue, |queue, lane| {
            close_span(queue, lane, 1);
            close_span(queue, lane, 1);
        });
        work(&queue, 2, true);
        producer.join().unwrap();
    });
}

#[test]
fn enough_bytes_wake_a_worker_whose_timer_is_running() {
    model(|| {
        let queue = Arc::new(Queue::new(8000));
        queue.wake.request_tick();
        let producer = produce(&queue, |queue, lane| {
            close_span(queue, lane, 1000);
            close_span(queue, lane, 1000);
        });
        work(&queue, 2, false);
        producer.join().unwrap();
    });
}

#[test]
fn a_flush_finds_the_span_of_a_thread_that_is_ending() {
    model(|| {
        let queue = Arc::new(Queue::new(1 << 20));
        let (lane, shared) = (queue.open_lane(), queue.clone());
        close_span(&queue, &lane, 1);
        let ending = spawn(move || shared.close_lane(&lane));
        queue.sweep();
        assert_eq!(take_spans(&queue), 1);
        ending.join().unwrap();
    });
}

#[test]
fn a_span_that_races_with_the_shutdown_is_taken_or_counted() {
    model(|| {
        let queue = Arc::new(Queue::new(8000));
        queue.accounts.open();
        let producer = produce(&queue, |queue, lane| close_span(queue, lane, 1000));
        queue.stop();
        let taken = take_spans(&queue);
        producer.join().unwrap();
        let stats = queue.accounts.stats();
        assert_eq!(stats.made(), 1);
        assert_eq!(taken + stats.lost_by(LossReason::AfterShutdown), 1);
    });
}
