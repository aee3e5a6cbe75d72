//! A classifier, `softmax(input × weights)`, on the GPU and on the CPU.

use tenzr::wgpu_30::{Encoder, GpuTracer, GpuTracerConfig, wgpu};
use wgpu::BufferUsages as Usage;

/// As in model.wgsl.
pub const WIDTH: usize = 256;
/// The rows of an ordinary input. A workgroup takes as many, so each input has a multiple.
pub const ROWS: usize = 8;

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

    /// Runs the kernels a few times on so many rows. That also shows tenzr what is usual for them.
    #[tracing::instrument(skip(self))]
    pub fn warm_up(&self, rows: usize) -> tenzr::Result<()> {
        let [input, output] = [(); 2].map(|()| buffer(&self.device, rows * WIDTH, Usage::STORAGE));
        let mut encoder = self.gpu.encoder("warm_up");
        (0..8).for_each(|_| self.encode(&mut encoder, &input, &output));
        self.gpu.wait("warm_up", self.gpu.submit([encoder]))
    }

    /// Blocks until the GPU has answered.
    pub fn infer(&self, rows: &[f32]) -> tenzr::Result<Vec<f32>> {
        let input = buffer(&self.device, rows.len(), Usage::STORAGE | Usage::COPY_DST);
        let output = buffer(&self.device, rows.len(), Usage::STORAGE | Usage::COPY_SRC);
        let readback = buffer(&self.device, rows.len(), Usage::MAP_READ | Usage::COPY_DST);
        self.gpu
            .write_buffer("input", &input, 0, bytemuck::cast_slice(rows));

        let mut encoder = self.gpu.encoder("forward");
        self.encode(&mut encoder, &input, &output);
        encoder.scoped_copy("output", &output, 0, &readback, 0, output.size());
        let submission = self.gpu.submit([encoder]);

        self.gpu.wait("forward", submission)?;
        let bytes = self.gpu.read_buffer("probabilities", &readback)?;
        let mut probabilities = vec![0.0; rows.len()];
        bytemuck::cast_slice_mut(&mut probabilities).copy_from_slice(&bytes);
        Ok(probabilities)
    }

    fn encode(&self, encoder: &mut Encoder, input: &wgpu::Buffer, output: &wgpu::Buffer) {
        let elements = input.size() / size_of::<f32>() as u64;
        let row_groups = (elements as usize / WIDTH / ROWS) as u32;
        {
            let mut pass = encoder.scoped_compute_pass("matmul");
            let buffers = [(0, input), (1, &self.weight_buffer), (2, output)];
            self.bind(&mut pass, &self.matmul, &buffers);
            pass.set_workgroup_size([8, 8, 1]);
            pass.set_elements(elements);
            pass.dispatch_workgroups(WIDTH as u32 / 8, row_groups, 1);
        }
        let mut pass = encoder.scoped_compute_pass("softmax");
        self.bind(&mut pass, &self.softmax, &[(2, output)]);
        pass.dispatch_workgroups(row_groups, 1, 1);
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

    /// Whether the CPU comes to the same probabilities for the last row.
    #[tracing::instrument(skip_all)]
    pub fn check(&self, rows: &[f32], probabilities: &[f32]) -> bool {
        let last = rows.len() - WIDTH;
        let logit = |x: usize| {
            (0..WIDTH)
                .map(|k| rows[last + k] * self.weights[k * WIDTH + x])
                .sum()
        };
        let odds: Vec<f32> = (0..WIDTH).map(logit).map(f32::exp).collect();
        let total: f32 = odds.iter().sum();
        let mut pairs = odds.iter().map(|it| it / total).zip(&probabilities[last..]);
        pairs.all(|(cpu, gpu)| (cpu - gpu).abs() < 1e-3 * cpu)
    }
}

/// A made-up input.
pub fn input(id: usize, rows: usize) -> Vec<f32> {
    noise(id as u64 + 1, ROWS * WIDTH).repeat(rows / ROWS)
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
