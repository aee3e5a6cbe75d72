//! A classifier, `softmax(input × weights)`, on the GPU and on the CPU.

use tenzr::wgpu_30::{GpuTracer, GpuTracerConfig, wgpu};
use wgpu::BufferUsages as Usage;

/// As in model.wgsl.
const WIDTH: usize = 256;
const ROWS: usize = 32;

pub struct Model {
    gpu: GpuTracer,
    device: wgpu::Device,
    matmul: wgpu::ComputePipeline,
    softmax: wgpu::ComputePipeline,
    weights: Vec<f32>,
    weight_buffer: wgpu::Buffer,
}

impl Model {
    pub fn new(device: wgpu::Device, queue: &wgpu::Queue) -> tenzr::Result<Self> {
        let module = device.create_shader_module(wgpu::include_wgsl!("model.wgsl"));
        let pipeline = |name| {
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(name),
                layout: None,
                module: &module,
                entry_point: Some(name),
                compilation_options: Default::default(),
                cache: None,
            })
        };
        let weights = noise(0, WIDTH * WIDTH);
        let weight_buffer = buffer(&device, weights.len(), Usage::STORAGE | Usage::COPY_DST);
        queue.write_buffer(&weight_buffer, 0, bytemuck::cast_slice(&weights));
        Ok(Self {
            gpu: GpuTracer::new(&device, queue, GpuTracerConfig::default())?,
            matmul: pipeline("matmul"),
            softmax: pipeline("softmax"),
            device,
            weights,
            weight_buffer,
        })
    }

    /// Blocks until the GPU has answered.
    #[tracing::instrument(skip_all, fields(rows = ROWS))]
    pub fn infer(&self, batch: &[f32]) -> tenzr::Result<Vec<f32>> {
        let input = buffer(&self.device, batch.len(), Usage::STORAGE | Usage::COPY_DST);
        let output = buffer(&self.device, batch.len(), Usage::STORAGE | Usage::COPY_SRC);
        let readback = buffer(&self.device, batch.len(), Usage::MAP_READ | Usage::COPY_DST);
        self.gpu
            .write_buffer("input", &input, 0, bytemuck::cast_slice(batch));

        let mut encoder = self.gpu.encoder("forward");
        {
            let mut pass = encoder.scoped_compute_pass("matmul");
            self.bind(
                &mut pass,
                &self.matmul,
                &[(0, &input), (1, &self.weight_buffer), (2, &output)],
            );
            pass.set_workgroup_size([8, 8, 1]);
            pass.set_elements(batch.len() as u64);
            pass.dispatch_workgroups(WIDTH as u32 / 8, ROWS as u32 / 8, 1);
        }
        {
            let mut pass = encoder.scoped_compute_pass("softmax");
            self.bind(&mut pass, &self.softmax, &[(2, &output)]);
            pass.dispatch_workgroups(ROWS as u32 / 8, 1, 1);
        }
        encoder.scoped_copy("output", &output, 0, &readback, 0, output.size());
        let submission = self.gpu.submit([encoder]);

        self.gpu.wait("forward", submission)?;
        let bytes = self.gpu.read_buffer("probabilities", &readback)?;
        Ok(bytes
            .chunks_exact(4)
            .map(bytemuck::pod_read_unaligned)
            .collect())
    }

    fn bind(
        &self,
        pass: &mut wgpu::ComputePass<'_>,
        pipeline: &wgpu::ComputePipeline,
        buffers: &[(u32, &wgpu::Buffer)],
    ) {
        let entries = buffers
            .iter()
            .map(|&(binding, buffer)| wgpu::BindGroupEntry {
                binding,
                resource: buffer.as_entire_binding(),
            });
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
    }

    /// Whether the CPU comes to the same probabilities.
    #[tracing::instrument(skip_all)]
    pub fn check(&self, batch: &[f32], probabilities: &[f32]) -> bool {
        let expected = batch.chunks(WIDTH).flat_map(|row| {
            let logit = |x: usize| {
                (0..WIDTH)
                    .map(|k| row[k] * self.weights[k * WIDTH + x])
                    .sum()
            };
            let odds: Vec<f32> = (0..WIDTH).map(logit).map(f32::exp).collect();
            let total: f32 = odds.iter().sum();
            odds.into_iter().map(move |it| it / total)
        });
        let mut pairs = expected.zip(probabilities);
        probabilities.len() == batch.len() && pairs.all(|(cpu, gpu)| (cpu - gpu).abs() < 1e-3 * cpu)
    }
}

/// A made-up input.
pub fn batch(id: u64) -> Vec<f32> {
    noise(id + 1, ROWS * WIDTH)
}

fn noise(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

fn buffer(device: &wgpu::Device, floats: usize, usage: Usage) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: (floats * size_of::<f32>()) as u64,
        usage,
        mapped_at_creation: false,
    })
}
