"""Ranges that serve many requests."""

import asyncio
import json
import pickle
import time

import pytest
import tenzr_profiler as tp


def header(number: int, flags: str = "01") -> str:
    return f"00-{number:032x}-{number:016x}-{flags}"


def kernel(name: str) -> None:
    start_ns = time.time_ns()
    time.sleep(0.001)
    tp.record_stream_kernel(name, 0, 250, start_ns=start_ns)


def shares(capture):
    return [it for it in capture.spans().values() if it["name"] == "gpu_batch: forward"]


def test_each_request_of_an_event_loop_gets_its_batch_and_the_kernel_counts_once(capture):
    async def request(queue):
        with tp.annotate("request"):
            done = asyncio.Event()
            await queue.put((tp.current_traceparent(), done))
            await done.wait()

    async def batcher(queue):
        jobs = [await queue.get() for _ in range(3)]
        with tp.annotate("forward", batch=[it for it, _ in jobs]), tp.annotate("layer"):
            kernel("matmul")
        for _, done in jobs:
            done.set()

    async def main():
        queue = asyncio.Queue()
        await asyncio.gather(batcher(queue), *(request(queue) for _ in range(3)))

    asyncio.run(main())
    batch = ["forward", "forward/layer", "forward/layer/matmul"]
    assert capture.paths() == batch + ["request"] * 3 + ["request/gpu_batch: forward"] * 3
    for share in shares(capture):
        assert share["args"]["gpu.batch.size"] == 3
        assert share["args"]["gpu.batch.id"] == capture.named("forward")["args"]["span_id"]
        assert share["args"]["gpu.timing"] == "children"
    requests = json.loads(tp.analyze_trace().to_json())["requests"]
    assert [it["device_us"] for it in requests] == [250] * 3


def test_a_batch_in_an_unsampled_trace_is_recorded_only_for_a_sampled_request(capture):
    with tp.annotate("batcher", traceparent=header(9, "00")):
        for flags in ("00", "01"):
            with tp.annotate(
                "forward", batch=[header(1, flags), None], attributes={"flags": flags}
            ):
                kernel("matmul")
    assert capture.paths() == ["?/gpu_batch: forward", "forward", "forward/matmul"]
    assert capture.named("forward")["args"]["flags"] == "01"


@pytest.mark.parametrize("keywords", [{"batch": ()}, {"attributes": {"tenzr.batch": True}}])
def test_a_decorated_batch_takes_requests_as_it_runs(capture, keywords):
    @pickle.loads(pickle.dumps(tp.annotate("forward", **keywords)))
    def forward():
        kernel("unsampled")
        for number in range(1, 1001):
            tp.follows_from(header(number))
        assert tp.current_traceparent().endswith("-03")
        kernel("matmul")

    with tp.annotate("batcher", traceparent=header(9999, "00")):
        forward()
    assert capture.paths() == ["?/gpu_batch: forward"] * 1000 + ["forward", "forward/matmul"]


def test_a_range_that_is_no_batch_gives_its_links_nothing(capture):
    tp.follows_from(header(1))
    with tp.annotate("forward"):
        tp.follows_from(header(1))
        tp.follows_from(None)
    assert capture.paths() == ["forward"]


@pytest.mark.parametrize(
    ("batch", "error", "says"),
    [
        (header(1), TypeError, "expected a list of traceparents"),
        (True, TypeError, "expected a list of traceparents"),
        ([7], TypeError, "7 is not a traceparent"),
        (["00-bad"], ValueError, "00-bad"),
    ],
)
def test_a_bad_batch_is_refused(batch, error, says):
    with pytest.raises(error, match=says):
        tp.annotate("forward", batch=batch)
