//! Tightens the calibration when the program's own work bounds the clock too loosely.
//!
//! A probe is a tiny submission to an empty queue, watched until it is done. It polls and submits,
//! so it is made only inside the calls that are documented to do so.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::link::Link;
use super::open::Open;
use super::recording::{Purpose, Recording};
use crate::gpu::{Scope, Timing};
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
const FAILURES_TO_REPORT: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Probes {
    due_ns: AtomicU64,
    /// Zero before the first probe.
    pause_ns: AtomicU64,
    failures_in_a_row: AtomicU32,
    pipeline: OnceLock<Option<wgpu::ComputePipeline>>,
}

impl Probes {
    /// A shader that does nothing, for a device that can time only passes: Metal gives an empty
    /// pass timestamps of zero. Compiling it takes a moment, so the constructor calls this too.
    pub fn pipeline(&self, link: &Link) -> Option<&wgpu::ComputePipeline> {
        let device = &link.device;
        let compile = || {
            let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label: Some("tenzr calibration"),
                source: wgpu::ShaderSource::Wgsl("@compute @workgroup_size(1) fn main() {}".into()),
            });
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some("tenzr calibration"),
                layout: None,
                module: &module,
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            })
        };
        let is_wanted =
            || needs_a_pass(link) && device.limits().max_compute_workgroups_per_dimension != 0;
        let make = || is_wanted().then(|| link.contain(compile)).flatten();
        self.pipeline.get_or_init(make).as_ref()
    }
}

fn needs_a_pass(link: &Link) -> bool {
    let in_encoders = wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS;
    link.is_metal() || !link.device.features().contains(in_encoders)
}

pub(super) fn if_due(collector: &Arc<Collector>) {
    let Probes {
        due_ns, pause_ns, ..
    } = &collector.probes;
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
    collector.wake();
    finished
}

fn encode(collector: &Arc<Collector>) -> Option<(Recording, wgpu::CommandBuffer)> {
    let link = &collector.link;
    let mut recording = collector.begin(Purpose::Calibration)?;
    let mut encoder = link.encoder();
    // Any context will do: with no pipeline handle, a recording is placed but not exported.
    let label = "tenzr calibration";
    let mut root = Open::root(&recording, SpanContext::NONE, label, &mut encoder);
    if needs_a_pass(link) {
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

/// Looks at a probe's placed scopes, and says once if probes keep failing.
pub(super) fn judge(collector: &Collector, scopes: &[Scope]) {
    let failures = &collector.probes.failures_in_a_row;
    if scopes.iter().any(|scope| scope.timing.interval().is_some()) {
        return failures.store(0, Relaxed);
    }
    let fault = scopes.iter().find_map(|scope| match scope.timing {
        Timing::Invalid(fault) => Some(fault.describe()),
        _ => None,
    });
    if let Some(fault) = fault
        && failures.fetch_add(1, Relaxed) + 1 >= FAILURES_TO_REPORT
    {
        let device = collector.engine.device_name();
        collector.engine.say_once("probes", || {
            format!(
                "{device} gives tenzr's calibration probes {fault}, so its spans are placed from \
                 the program's own work alone; gpu.clock_uncertainty_us says how well"
            )
        });
    }
}
