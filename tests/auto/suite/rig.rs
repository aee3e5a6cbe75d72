//! An engine that knows nothing of tenzr, and a layer and a collector to watch it.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use tenzr::{Builder, Guard};
use tracing::dispatcher::{self, DefaultGuard, Dispatch};

use super::wgpu::{self, Backend, BufferUsages as Usage, DeviceType, Features};
use super::{GpuTracerConfig, traced_instance};
use crate::support::{self, Collector, Spans};

const LANES: u32 = 64;
const SHADER: &str = "
@group(0) @binding(0) var<storage, read_write> out: array<u32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    var x = id.x + 1u;
    for (var i = 0u; i < 4000u; i++) { x = (x ^ (x >> 7u)) * 1664525u + i; }
    if id.x < 64u || x == 0u { out[id.x % 64u] = x; }
}";

pub fn all() -> GpuTracerConfig {
    let config = GpuTracerConfig::default().trace_all(true);
    config.capture(true).idle_poll(true)
}

/// The flags of a release build.
pub fn descriptor(api: Backend) -> wgpu::InstanceDescriptor {
    wgpu::InstanceDescriptor {
        backends: api.into(),
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    }
}

pub fn adapter(instance: &wgpu::Instance) -> wgpu::Adapter {
    let is_software = |adapter: &&wgpu::Adapter| adapter.get_info().device_type == DeviceType::Cpu;
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let adapter = match std::env::var_os("TENZR_TEST_HARDWARE") {
        Some(_) => adapters.iter().find(|adapter| !is_software(adapter)),
        None => adapters.iter().find(is_software).or(adapters.first()),
    };
    adapter
        .expect("no adapter; scripts/test installs Mesa's")
        .clone()
}

pub struct Engine {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub output: wgpu::Buffer,
    /// Whether the adapter can time each dispatch.
    pub times_dispatches: bool,
    churn: Kernel,
}

pub struct Kernel(wgpu::ComputePipeline, wgpu::BindGroup);

impl Kernel {
    fn new(device: &wgpu::Device, output: &wgpu::Buffer, label: Option<&str>) -> Self {
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: Some("churn.wgsl"),
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &module,
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        });
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry {
                binding: 0,
                resource: output.as_entire_binding(),
            }],
        });
        Self(pipeline, group)
    }

    pub fn bind(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.0);
        pass.set_bind_group(0, &self.1, &[]);
    }

    pub fn dispatch(&self, pass: &mut wgpu::ComputePass<'_>, workgroups: u32) {
        self.bind(pass);
        pass.dispatch_workgroups(workgroups, 1, 1);
    }
}

pub fn buffer(device: &wgpu::Device, size: u64, usage: Usage) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

pub fn pass<'a>(encoder: &'a mut wgpu::CommandEncoder, label: &str) -> wgpu::ComputePass<'a> {
    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
        label: Some(label).filter(|label| !label.is_empty()),
        timestamp_writes: None,
    })
}

impl Engine {
    pub fn new(instance: &wgpu::Instance, features: Features) -> Self {
        Self::on(&adapter(instance), features)
    }

    pub fn on(adapter: &wgpu::Adapter, features: Features) -> Self {
        let request = wgpu::DeviceDescriptor {
            required_features: features,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request)).unwrap();
        let output = buffer(
            &device,
            u64::from(LANES) * 4,
            Usage::STORAGE | Usage::COPY_SRC,
        );
        Self {
            churn: Kernel::new(&device, &output, Some("churn")),
            times_dispatches: (adapter.features())
                .contains(Features::TIMESTAMP_QUERY_INSIDE_PASSES),
            device,
            queue,
            output,
        }
    }

    pub fn kernel(&self, label: Option<&str>) -> Kernel {
        Kernel::new(&self.device, &self.output, label)
    }

    pub fn churn(&self, pass: &mut wgpu::ComputePass<'_>) {
        self.churn.dispatch(pass, 2);
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn submit(
        &self,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Option<wgpu::SubmissionIndex> {
        let mut encoder = self.encoder();
        encode(&mut encoder);
        #[allow(clippy::useless_conversion, reason = "only wgpu 31 returns an Option")]
        Option::from(self.queue.submit([encoder.finish()]))
    }

    /// Submits an unlabelled pass with one dispatch, which is one span, `gpu_kernel: churn`.
    pub fn job(&self) -> Option<wgpu::SubmissionIndex> {
        self.submit(|encoder| self.churn(&mut pass(encoder, "")))
    }

    pub fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) {
        let wait = wgpu::PollType::Wait {
            submission_index,
            timeout: None,
        };
        while self.device.poll(wait.clone()).is_err() {}
    }

    pub fn wait(&self) {
        self.wait_for(None);
    }

    /// 64 by 4 pixels, of four bytes each.
    pub fn texture(&self) -> wgpu::Texture {
        use wgpu::TextureUsages as Usage;
        self.device.create_texture(&texture_descriptor! {
            label: None,
            size: wgpu::Extent3d { width: 64, height: 4, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: wgpu::TextureFormat::Rgba8Unorm,
            usage: Usage::RENDER_ATTACHMENT | Usage::COPY_SRC | Usage::COPY_DST,
            view_formats: &[],
        })
    }

    pub fn clear(&self, encoder: &mut wgpu::CommandEncoder, label: &str, texture: &wgpu::Texture) {
        encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            label: Some(label),
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &texture.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: wgpu::Operations {
                    load: wgpu::LoadOp::Clear(wgpu::Color::GREEN),
                    store: wgpu::StoreOp::Store,
                },
            })],
            ..Default::default()
        });
    }

    pub fn read(&self, buffer: &wgpu::Buffer) -> Vec<u8> {
        let (sender, mapped) = std::sync::mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, .., move |result| {
            sender.send(result).unwrap()
        });
        self.wait();
        mapped.recv().unwrap().unwrap();
        buffer.get_mapped_range(..).unwrap().to_vec()
    }

    /// Checks that the kernel has run, and has computed what the CPU does. It makes one copy.
    pub fn assert_result(&self) {
        let readback = buffer(
            &self.device,
            self.output.size(),
            Usage::MAP_READ | Usage::COPY_DST,
        );
        self.submit(|encoder| encoder.copy_buffer_to_buffer(&self.output, 0, &readback, 0, None));
        let round = |x: u32, i| (x ^ (x >> 7)).wrapping_mul(1_664_525).wrapping_add(i);
        let expected: Vec<u32> = (1..=LANES)
            .map(|seed| (0..4_000).fold(seed, round))
            .collect();
        assert_eq!(
            self.read(&readback),
            bytemuck::cast_slice::<_, u8>(&expected)
        );
    }
}

/// Its layer is this thread's subscriber. It dereferences to its [`Engine`].
pub struct Rig {
    pub engine: Engine,
    pub watch: Watch,
}

pub struct Watch {
    _entered: DefaultGuard,
    dispatch: Dispatch,
    pub guard: Guard,
    pub collector: Collector,
    messages: Arc<Mutex<Vec<String>>>,
}

impl Watch {
    pub fn new(configure: impl FnOnce(Builder) -> Builder) -> Self {
        let (collector, messages) = (Collector::start(), Arc::<Mutex<Vec<_>>>::default());
        let heard = Arc::clone(&messages);
        let hear = move |message: &str| heard.lock().unwrap().push(message.into());
        let (dispatch, guard) =
            support::subscriber(configure(collector.builder().diagnostics(hear)));
        Self {
            _entered: dispatcher::set_default(&dispatch),
            dispatch,
            guard,
            collector,
            messages,
        }
    }

    pub fn on_threads(&self, count: usize, run: impl Fn(usize) + Sync) {
        let (dispatch, run) = (&self.dispatch, &run);
        std::thread::scope(|scope| {
            for number in 0..count {
                scope.spawn(move || dispatcher::with_default(dispatch, || run(number)));
            }
        });
    }

    pub fn spans(&self) -> Spans {
        self.guard.flush().unwrap();
        self.collector.spans()
    }

    pub fn messages(&self) -> Vec<String> {
        self.guard.flush().unwrap();
        self.messages.lock().unwrap().clone()
    }

    /// Waits for a message, since the layer's diagnostics have a thread of their own.
    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        support::eventually(words, || {
            self.messages().iter().any(|said| said.contains(words))
        });
        let messages = self.messages();
        let times = messages.iter().filter(|said| said.contains(words)).count();
        assert_eq!(times, 1, "{messages:?}");
    }
}

impl Rig {
    pub fn new(api: Backend) -> Self {
        Self::with(descriptor(api), all(), Features::empty())
    }

    pub fn with(
        descriptor: wgpu::InstanceDescriptor,
        config: GpuTracerConfig,
        features: Features,
    ) -> Self {
        let watch = Watch::new(|builder| builder);
        let engine = Engine::new(&traced_instance(descriptor, config).unwrap(), features);
        Self { engine, watch }
    }

    /// Everything so far. The layer's flush collects from the GPU too.
    pub fn spans(&self) -> Spans {
        self.wait();
        self.watch.spans()
    }

    /// The spans' names, nested, without the prefix of a kernel.
    pub fn tree(&self) -> String {
        self.spans().tree().replace("gpu_kernel: ", "")
    }
}

impl Deref for Rig {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}
