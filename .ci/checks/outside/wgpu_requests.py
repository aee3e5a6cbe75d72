"""Three asyncio tasks take turns to run a wgpu-py kernel, each inside a range of its own."""

import asyncio

import tenzr_profiler  # type: ignore[import-not-found]
import wgpu  # type: ignore[import-not-found]

ROUNDS = 4
SHADER = """
@group(0) @binding(0) var<storage, read_write> total: atomic<u32>;
@compute @workgroup_size(1) fn count() { atomicAdd(&total, 1u); }
"""

device = wgpu.gpu.request_adapter_sync(force_fallback_adapter=True).request_device_sync()
pipeline = device.create_compute_pipeline(
    layout="auto",
    compute={"module": device.create_shader_module(code=SHADER), "entry_point": "count"},
)
total = device.create_buffer(size=4, usage="STORAGE|COPY_SRC")
group = device.create_bind_group(
    layout=pipeline.get_bind_group_layout(0),
    entries=[{"binding": 0, "resource": {"buffer": total}}],
)


async def request(workgroups: int) -> None:
    with tenzr_profiler.annotate(f"request {workgroups}"):
        for _ in range(ROUNDS):
            await asyncio.sleep(0)
            encoder = device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(workgroups)
            compute.end()
            device.queue.submit([encoder.finish()])
        device.queue.read_buffer(total)


async def main() -> None:
    await asyncio.gather(*map(request, (1, 2, 3)))


asyncio.run(main())
print(device.queue.read_buffer(total).cast("I")[0])
