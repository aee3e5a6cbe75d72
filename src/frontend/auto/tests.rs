//! The wrapper on the simulated platforms of the wgpu tests, which `traced_instance` cannot open.

#[allow(dead_code)]
#[path = "../../../tests/gpu/model/api.rs"]
mod api;
#[allow(dead_code)]
#[path = "../../../tests/gpu/model/machine.rs"]
mod machine;
#[allow(dead_code)]
#[path = "../../../tests/gpu/model/platform.rs"]
mod platform;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tracing_subscriber::prelude::*;

use self::machine::{MOST_SETS, Machine};
use self::platform::{METAL, Platform, VULKAN_CARD};
use super::timer::Opened;
use super::wgpu::custom::*;
use super::{device, instance, wgpu};
use crate::gpu::config::GpuTracerConfig;
use crate::gpu::{GpuStats};

struct Bench {
    machine: Arc<Machine>,
    device: DispatchDevice,
    queue: DispatchQueue,
    stats: Box<dyn Fn() -> GpuStats>,
}

fn on(platform: Platform, test: impl FnOnce(&Bench)) {
    let builder = crate::TenzrLayer::builder().ignore_environment();
    let (layer, _guard) = builder.otlp(false).diagnostics(|_| {}).build().unwrap();
    let _entered = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let machine = Machine::new(platform);
    let unused = instance::Instance::new(wgpu::InstanceDescriptor {
        backends: wgpu::Backends::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let opened = Opened::new(
        &DispatchInstance::custom(unused),
        DispatchDevice::custom(api::Gpu(Arc::clone(&machine))),
        DispatchQueue::custom(api::Gpu(Arc::clone(&machine))),
        wgpu::Features::empty(),
    );
    let settings = GpuTracerConfig::from_variables(|_| None).check().unwrap();
    let (device, queue) = device::trace(opened, settings);
    let traced = device.as_custom::<super::device::Device>().unwrap();
    let engine = Arc::clone(&traced.collector().unwrap().engine);
    let bench = Bench {
        machine,
        device,
        queue,
        stats: Box::new(move || engine.stats()),
    };
    test(&bench);
    assert_eq!(bench.machine.state().errors, [""; 0]);
}

impl Bench {
    /// A pass that takes this many microseconds. With zero it is empty.
    fn encode(&self, label: &str, micros: u32) -> DispatchCommandBuffer {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: Some(label),
            timestamp_writes: None,
        });
        if micros != 0 {
            pass.dispatch_workgroups(micros, 1, 1);
        }
        drop(pass);
        encoder.finish()
    }

    fn run(&self, buffers: Vec<DispatchCommandBuffer>) {
        let wait = wgpu::wgt::PollType::Wait {
            submission_index: Some(self.queue.submit(&mut buffers.into_iter())),
            timeout: None,
        };
        self.device.poll(wait).unwrap();
    }

    /// On Metal the last results need a further submit, which the flush makes.
    fn stats_after_flush(&self) -> GpuStats {
        crate::Handle::current().unwrap().flush().unwrap();
        (self.stats)()
    }

    /// Each pass has another length, so the ticks of an earlier one would show.
    fn assert_true_durations(&self) {
        let micros = |number: u32| 200 + 50 * number;
        for number in 0..40 {
            self.run(vec![self.encode(&format!("pass {number}"), micros(number))]);
        }
        let stats = self.stats_after_flush();
        assert_eq!((stats.measured, stats.invalid, stats.lost), (40, 0, 0));
        for number in 0..40 {
            let measured = stats.kernel(&format!("pass {number}")).unwrap().total;
            let error = measured.abs_diff(Duration::from_micros(micros(number).into()));
            assert!(error < Duration::from_micros(5), "{number}: {measured:?}");
        }
    }
}

#[test]
fn on_metal_every_pass_has_its_own_ticks() {
    on(METAL, Bench::assert_true_durations);
}

#[test]
fn on_a_card_with_its_own_period_every_pass_has_its_true_length() {
    on(VULKAN_CARD, Bench::assert_true_durations);
}

#[test]
fn on_metal_an_empty_pass_is_untimed_and_not_a_fault() {
    on(METAL, |bench| {
        bench.run(vec![bench.encode("empty", 0), bench.encode("full", 300)]);
        bench.run(vec![bench.encode("full", 300)]);
        let stats = bench.stats_after_flush();
        assert_eq!((stats.untimed, stats.invalid, stats.lost), (1, 0, 0));
    });
}

#[test]
fn on_metal_a_burst_of_encoders_stays_within_the_query_sets() {
    on(METAL, |bench| {
        bench.run((0..3_000).map(|_| bench.encode("burst", 10)).collect());
        let stats = bench.stats_after_flush();
        assert_eq!((stats.lost, stats.invalid), (3_000 - 512, 0));
        assert!(MOST_SETS.load(SeqCst) <= METAL.max_query_sets);
    });
}
