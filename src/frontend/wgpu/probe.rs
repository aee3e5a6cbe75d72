//! Tightens the calibration when the program's own work bounds the clock too loosely.
//!
//! A probe is an empty submission to an empty queue, watched until it is done. It is made on a
//! thread that is about to submit anyway: from any other, it could collide with the program's
//! `Surface::configure`, which needs the queue to stay empty.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::open::{Open, begin_compute_pass};
use super::recording::Purpose;
use super::watch::Progress;
use crate::record::SpanContext;
use crate::sys::clock::now_ns;

const GOOD_ENOUGH_NS: u64 = 50_000;
/// The pause doubles up to the longest: early probes find the drift, and later ones follow it.
const FIRST_PAUSE_NS: u64 = 125_000_000;
const LONGEST_PAUSE_NS: u64 = 4_000_000_000;
const LONGEST_WATCH: Duration = Duration::from_micros(500);
const STARTUP_PROBES: usize = 8;
const STARTUP_TIME: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Schedule {
    due_ns: AtomicU64,
    pause_ns: AtomicU64,
}

/// The first calibration, while the queue is most likely to be empty.
pub(super) fn at_startup(collector: &Arc<Collector>) {
    let deadline = Instant::now() + STARTUP_TIME;
    for made in 0..STARTUP_PROBES {
        if made > 0 && Instant::now() >= deadline || !collector.link.poll() {
            break;
        }
        probe(collector, deadline, std::thread::yield_now);
        collector.poll_and_collect();
    }
    let due_ns = now_ns() + FIRST_PAUSE_NS;
    collector.schedule.due_ns.store(due_ns, Ordering::Relaxed);
}

pub(super) fn if_due(collector: &Arc<Collector>) {
    let Schedule { due_ns, pause_ns } = &collector.schedule;
    let now = now_ns();
    let claim = |due: u64| (due <= now).then_some(now + FIRST_PAUSE_NS);
    if due_ns
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
        .is_err()
        || collector
            .engine
            .uncertainty_ns()
            .is_some_and(|ns| ns <= GOOD_ENOUGH_NS)
        || !collector.link.poll()
    {
        return;
    }
    let pause = (pause_ns.load(Ordering::Relaxed) * 2).clamp(FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
    pause_ns.store(pause, Ordering::Relaxed);
    due_ns.store(now + pause, Ordering::Relaxed);
    probe(
        collector,
        Instant::now() + LONGEST_WATCH,
        std::hint::spin_loop,
    );
}

fn probe(collector: &Arc<Collector>, deadline: Instant, pause: fn()) {
    let link = &collector.link;
    let submitted = link.contain(|| {
        let mut recording = collector.begin(Purpose::Calibration)?;
        let mut encoder = link.device.create_command_encoder(&Default::default());
        // Any context will do: with no pipeline handle, a recording is placed but not exported.
        let mut root = Open::root(
            &recording,
            SpanContext::NONE,
            "tenzr calibration",
            &mut encoder,
        );
        if !link
            .device
            .features()
            .contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS)
        {
            let (mut open, mut pass) =
                root.pass(Some(&recording), "", &mut encoder, begin_compute_pass);
            open.close(&recording, &mut pass);
        }
        root.close(&recording, &mut encoder);
        if recording.scopes() == 0 {
            return None;
        }
        recording.resolve(&mut encoder);
        Some((recording, encoder.finish()))
    });
    let Some(Some((mut recording, commands))) = submitted else {
        return;
    };
    link.contain(|| {
        recording.stamp_unsubmitted(true);
        link.queue.submit([commands]);
    });
    link.poll();
    while recording.any_resolve(Progress::Submitted) && Instant::now() < deadline {
        pause();
        link.poll();
    }
    collector.hand_in_submitted(recording);
}
