// Row-major matrices of WIDTH columns.
const WIDTH: u32 = 256u;

@group(0) @binding(0) var<storage, read> input: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;

// output = input × weights, one invocation per element.
@compute @workgroup_size(8, 8)
fn matmul(@builtin(global_invocation_id) id: vec3<u32>) {
    var sum = 0.0;
    for (var k = 0u; k < WIDTH; k++) {
        sum += input[id.y * WIDTH + k] * weights[k * WIDTH + id.x];
    }
    output[id.y * WIDTH + id.x] = sum;
}

// In place, one invocation per row.
@compute @workgroup_size(8)
fn softmax(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = id.x * WIDTH;
    var greatest = output[row];
    for (var k = 1u; k < WIDTH; k++) {
        greatest = max(greatest, output[row + k]);
    }
    var sum = 0.0;
    for (var k = 0u; k < WIDTH; k++) {
        sum += exp(output[row + k] - greatest);
    }
    for (var k = 0u; k < WIDTH; k++) {
        output[row + k] = exp(output[row + k] - greatest) / sum;
    }
}
