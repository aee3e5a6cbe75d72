//! A small network with random weights.

use burn::nn::{Linear, LinearConfig};
use burn::tensor::activation::gelu;
use burn::tensor::{Device, Tensor};

const WIDTH: usize = 256;

pub struct Model {
    layer: Linear,
    device: Device,
}

impl Model {
    /// burn makes the weights on first use, so they end up in the first request's stream.
    pub fn new(device: &Device) -> Self {
        Self {
            layer: LinearConfig::new(WIDTH, WIDTH).init(device),
            device: device.clone(),
        }
    }

    /// Takes `rows` inputs through the layer `depth` times, and waits for the mean of the outputs.
    pub fn score(&self, rows: usize, depth: usize) -> f32 {
        let input = Tensor::<2>::ones([rows, WIDTH], &self.device);
        let output = (0..depth).fold(input, |hidden, _| gelu(self.layer.forward(hidden)));
        output.mean().into_scalar()
    }
}
