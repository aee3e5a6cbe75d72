//! Tightens the calibration when the program's own work bounds the clock too loosely.
//!
//! A probe is a tiny submission to an empty queue, watched until it is done. It polls and submits,
//! so it is made only inside the calls that are documented to do so.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::open::Open;
use super::recording::{Purpose, Recording};
use crate::record::SpanContext;
use crate::sys::clock::now_ns;

const GOOD_ENOUGH_NS: u64 = 50_000;
/// The pause doubles up to the longest: early probes find the drift, and later ones follow it.
const FIRST_PAUSE_NS: u64 = 125_000_000;
const LONGEST_PAUSE_NS: u64 = 4_000_000_000;
const LONGEST_WATCH: Duration = Duration::from_micros(500);
/// The first probe on a device is slow, so the first calibration makes several.
const FIRST_PROBES: usize = 4;
const FIRST_TIME: Duration = Duration::from_millis(10);

pub(super) fn if_due(collector: &Arc<Collector>) {
    let (due_ns, pause_ns) = (&collector.probes.due_ns, &collector.probes.pause_ns);
    let now = now_ns();
    let claim = |due: u64| (due <= now).then_some(now + FIRST_PAUSE_NS);
    let is_good_enough =
        || (collector.engine.uncertainty_ns()).is_some_and(|ns| ns <= GOOD_ENOUGH_NS);
    if due_ns.fetch_update(Relaxed, Relaxed, claim).is_err()
        || is_good_enough()
        || !collector.link.poll()
    {
        return;
    }
    let last_pause = pause_ns.load(Relaxed);
    let pause = (last_pause * 2).clamp(FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
    pause_ns.store(pause, Relaxed);
    due_ns.store(now + pause, Relaxed);
    if last_pause != 0 {
        probe(collector, LONGEST_WATCH, std::hint::spin_loop);
        return;
    }
    let started = Instant::now();
    for _ in 0..FIRST_PROBES {
        let watch = FIRST_TIME.saturating_sub(started.elapsed());
        if !probe(collector, watch, std::thread::yield_now) {
            break;
        }
        collector.poll_and_collect_with(|| _ = collector.link.poll());
        if started.elapsed() >= FIRST_TIME || is_good_enough() || !collector.link.poll() {
            break;
        }
    }
}

/// Returns whether it was seen to finish.
fn probe(collector: &Arc<Collector>, watch: Duration, pause: fn()) -> bool {
    let link = &collector.link;
    let (Some(queue), Some(Some((mut recording, commands)))) =
        (link.queue(), link.contain(|| encode(collector)))
    else {
        return false;
    };
    let deadline = Instant::now() + watch;
    link.contain(|| {
        recording.stamp_unsubmitted(now_ns(), true);
        queue.submit([commands]);
    });
    link.poll();
    while recording.is_on_the_device() && Instant::now() < deadline {
        pause();
        link.poll();
    }
    let finished = !recording.is_on_the_device();
    collector.hand_in_submitted(recording);
    finished
}

fn encode(collector: &Arc<Collector>) -> Option<(Box<Recording>, wgpu::CommandBuffer)> {
    let link = &collector.link;
    let mut recording = collector.begin(Purpose::Calibration)?;
    let mut encoder = link.encoder();
    // Any context will do: with no pipeline handle, a recording is placed but not exported.
    let label = "tenzr calibration";
    let mut root = Open::root(&recording, SpanContext::NONE, label, &mut encoder);
    if link.times_only_passes() {
        let (mut open, label) = root.pass(Some(&recording), label, &mut encoder);
        let mut pass = encoder.begin_compute_pass(&open.compute_pass_descriptor(&label));
        if let Some(pipeline) = collector.probes.pipeline(link) {
            pass.set_pipeline(pipeline);
            pass.dispatch_workgroups(1, 1, 1);
        }
        open.close(&recording, &mut pass);
    }
    root.close(&recording, &mut encoder);
    if recording.scopes() == 0 {
        return None;
    }
    recording.close_with(&mut encoder);
    Some((recording, encoder.finish()))
}
