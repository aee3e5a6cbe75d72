#!/usr/bin/env python3
"""scripts/demo prints waterfalls and writes a report. Its batches, their links and its slow request
read back from Jaeger."""

from __future__ import annotations

import json
import math
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.jaeger import PROTOCOLS, SUMMARY, Jaeger, Span, named
from support.process import ROOT, environment, passed, run
from support.project import command

DEMO = ROOT / "scripts/demo"
REQUESTS, BATCH_SIZE, WARM_UP_RUNS = 10, 4, 8
BATCHES = math.ceil(REQUESTS / BATCH_SIZE)
ROWS, SLOW_ROWS, WIDTH = 8, 1024, 256
# So that the same spans come from a fast GPU as from a slow one.
EVERY_SCOPE = {"TENZR_GPU_TRACE_ALL": "true"}
# Jaeger cuts a start and a duration to whole microseconds, each by itself.
ROUNDING_US = 2
SHARE, MATMUL, SOFTMAX = "gpu_batch: infer", "gpu_kernel: matmul", "gpu_kernel: softmax"
# The spans of each kind of trace, each with its parent.
BATCH = {
    "infer": None,
    "gpu_transfer: input": "infer",
    "gpu_kernel: forward": "infer",
    MATMUL: "gpu_kernel: forward",
    SOFTMAX: "gpu_kernel: forward",
    "gpu_transfer: output": "gpu_kernel: forward",
    SUMMARY: "infer",
    "gpu_sync: forward": "infer",
    "gpu_transfer: probabilities": "infer",
}
BATCH_STEPS = [
    "gpu_transfer: input",
    MATMUL,
    SOFTMAX,
    "gpu_transfer: output",
    "gpu_transfer: probabilities",
]
REQUEST = {"request": None, SHARE: "request", MATMUL: SHARE, SOFTMAX: SHARE, "check": "request"}
REQUEST_STEPS = [MATMUL, SOFTMAX, "check"]
WARM_UP_SPANS = 4 + 2 * WARM_UP_RUNS

Trace = list[Span]


def with_root(traces: list[Trace], name: str) -> list[Trace]:
    return [trace for trace in traces if any(it.name == name and not it.parent for it in trace)]


def check_parents_and_times(
    trace: Trace, parents: dict[str, str | None], steps: list[str], run_us: range
) -> None:
    assert sorted(span.name for span in trace) == sorted(parents), [span.name for span in trace]
    for span in trace:
        assert not span.warnings and "error" not in span.tags, span
        assert span.start_us in run_us and span.end_us in run_us, span
        if parent_name := parents[span.name]:
            parent = named(trace, parent_name)
            assert span.parent == parent.id, (span, parent)
            assert parent.start_us <= span.start_us, (span, parent)
            assert span.end_us <= parent.end_us + ROUNDING_US, (span, parent)
        else:
            assert span.parent is None, span
    for first, second in zip(steps, steps[1:]):
        assert named(trace, first).end_us <= named(trace, second).start_us, (first, second, trace)


def expect(span: Span, tags: dict[str, object]) -> None:
    # By repr, since True == 1 == 1.0.
    assert repr({key: span.tags.get(key) for key in tags}) == repr(tags), span


def check_batch_attributes(trace: Trace) -> None:
    rows = named(trace, "infer").tags["rows"]
    sizes = {"gpu.workgroup_count": rows * WIDTH // 64, "gpu.elements": rows * WIDTH}
    expect(named(trace, MATMUL), sizes | {"gpu.shared": None})
    for name, direction in [("input", "cpu_to_gpu"), ("probabilities", "gpu_to_cpu")]:
        transfer = {"gpu_transfer.direction": direction, "gpu_transfer.bytes": rows * WIDTH * 4}
        expect(named(trace, f"gpu_transfer: {name}"), transfer)
    for label in ["forward", "matmul", "softmax"]:
        span = named(trace, f"gpu_kernel: {label}")
        expect(span, {"gpu.kernel": label, "gpu.backend": "wgpu"})
        assert span.tags["gpu.api"] in ("vulkan", "metal", "dx12", "gl"), span
        assert span.tags["gpu.device.name"], span
        duration_us = span.tags["gpu.duration_us"]
        assert 0 <= duration_us - (span.end_us - span.start_us) <= 1, span
        assert "gpu.is_slow" not in span.tags, span
    assert named(trace, "gpu_kernel: forward").tags["gpu.queue_wait_us"] >= 0
    summary = named(trace, SUMMARY)
    kernels = {name: named(trace, f"gpu_kernel: {name}") for name in ("matmul", "softmax")}
    assert sorted(event["gpu.kernel"] for event in summary.events) == list(kernels), summary
    expect(summary, {"gpu.kernel_count": 2, "gpu.untimed_count": 0})
    copy_us = named(trace, "gpu_transfer: output").tags["gpu_transfer.duration_us"]
    busy_us = copy_us + sum(span.tags["gpu.duration_us"] for span in kernels.values())
    assert abs(summary.tags["gpu.busy_us"] - busy_us) <= ROUNDING_US + busy_us / 100, summary
    assert {span.resource["host.name"] for span in trace} == {socket.gethostname()}


def batch_of(request: Trace, batches: list[Trace]) -> Trace:
    """The batch that a request links to. It links back, and has the work that the request shows."""
    root, share = named(request, "request"), named(request, SHARE)
    [(trace_id, span_id)] = share.links
    [batch] = [trace for trace in batches if trace[0].trace_id == trace_id]
    infer = named(batch, "infer")
    assert infer.id == span_id and (root.trace_id, root.id) in infer.links, (share, infer)
    expect(root, {"span.kind": "server"})
    expect(share, {"gpu.batch.size": len(infer.links), "gpu.batch.id": infer.id})
    summary = named(batch, SUMMARY)
    expect(share, {key: summary.tags[key] for key in ("gpu.busy_us", "gpu.kernel_count")})
    assert share.events == summary.events, (share, summary)
    pairs = [(SHARE, SUMMARY), (MATMUL, MATMUL), (SOFTMAX, SOFTMAX)]
    for own, original in ((named(request, a), named(batch, b)) for a, b in pairs):
        assert (own.start_us, own.end_us) == (original.start_us, original.end_us), (own, original)
    for name in (MATMUL, SOFTMAX):
        is_outlier = named(batch, name).tags["gpu.is_outlier"]
        expect(named(request, name), {"gpu.shared": True, "gpu.is_outlier": is_outlier})
    return batch


def check_slow_request(traces: list[Trace], slow: Trace, batch: Trace) -> None:
    """The planted request is the last, and its batch has over thirty times the work."""
    expect(named(slow, "request"), {"rows": SLOW_ROWS})
    expect(named(batch, "infer"), {"rows": SLOW_ROWS + (REQUESTS - 1) % BATCH_SIZE * ROWS})
    matmul = named(batch, MATMUL)
    spans = [span for trace in traces for span in trace if span.name == MATMUL]
    earlier = [it for it in spans if it.start_us < matmul.start_us and "gpu.shared" not in it.tags]
    assert len(earlier) == WARM_UP_RUNS + BATCHES - 1, earlier
    # A machine that stalls can make any run as long, and then this one is rightly no outlier.
    usual_us = sorted(span.tags["gpu.duration_us"] for span in earlier)[-2]
    if matmul.tags["gpu.duration_us"] > 6 * usual_us:
        expect(matmul, {"gpu.is_outlier": True})
        expect(named(slow, SHARE), {"gpu.is_outlier": True})
    else:
        print(f"earlier runs took {usual_us} µs, so the slow one need not be an outlier")


def check_protocol(jaeger: Jaeger, protocol: str) -> None:
    earliest_us = time.time_ns() // 1000
    run(DEMO, str(REQUESTS), env=jaeger.environment(protocol, protocol) | EVERY_SCOPE)
    run_us = range(earliest_us, time.time_ns() // 1000)
    count = WARM_UP_SPANS + BATCHES * len(BATCH) + REQUESTS * len(REQUEST)
    traces = jaeger.traces(protocol, spans=count)
    batches, requests = with_root(traces, "infer"), with_root(traces, "request")
    requests.sort(key=lambda trace: named(trace, "request").tags["id"])
    assert [named(trace, "request").tags["id"] for trace in requests] == list(range(REQUESTS))
    assert sorted(len(named(trace, "infer").links) for trace in batches) == [2, 4, 4]
    for batch in batches:
        check_parents_and_times(batch, BATCH, BATCH_STEPS, run_us)
        check_batch_attributes(batch)
    for request in requests:
        check_parents_and_times(request, REQUEST, REQUEST_STEPS, run_us)
        batch = batch_of(request, batches)
    check_slow_request(traces, requests[-1], batch)
    passed(f"over {protocol}, Jaeger has the batches, their links and the slow request")


def check_sampling(jaeger: Jaeger) -> None:
    sampler = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.1"}
    # The chance that none of so many requests is sampled is 5 in 10^10.
    run(DEMO, "204", env=jaeger.environment("sampled") | EVERY_SCOPE | sampler)
    events = json.loads((ROOT / "target/demo/trace.json").read_text())["traceEvents"]
    spans = {it["args"]["span_id"]: it["name"] for it in events if "span_id" in it.get("args", {})}
    launchers = [it["name"] for it in events if "rows" in it.get("args", {})]
    sampled = list(spans.values()).count("request")
    # Jaeger also has two copies of kernels for each request, and the summaries.
    summaries = sum(name in ("infer", "warm_up") for name in launchers)
    traces = jaeger.traces("sampled", spans=len(spans) + 2 * sampled + summaries)
    batches, requests = with_root(traces, "infer"), with_root(traces, "request")
    assert 0 < len(requests) == sampled < 204, (len(requests), sampled)
    for request in requests:
        assert len(named(batch_of(request, batches), "infer").links) == BATCH_SIZE
    passed(f"at a ratio of 0.1, each of {sampled} sampled requests has its batch")


def check_console_and_report() -> None:
    output = run(DEMO, str(REQUESTS), env=environment(**EVERY_SCOPE))
    for name in BATCH | REQUEST:
        count = (name in BATCH) * BATCHES + (name in REQUEST) * REQUESTS
        count += (name in (MATMUL, SOFTMAX)) * WARM_UP_RUNS + (name == SUMMARY)
        assert len(re.findall(f"  {name} +│", output)) == count, f"{name} in:\n{output}"
    assert len(re.findall(r"│.* shared$", output, re.MULTILINE)) == 2 * REQUESTS, output
    assert "matmul" in (ROOT / "target/demo/report.html").read_text()

    report = json.loads(run(command(), "report", "--json", ROOT / "target/demo/trace.json"))
    counts = {row["name"]: row["count"] for row in report["kernels"]}
    assert counts == dict.fromkeys(["matmul", "softmax"], WARM_UP_RUNS + BATCHES), counts
    times_us = [row["device_us"] for row in report["requests"] if row["name"] == "request"]
    assert len(times_us) == REQUESTS and min(times_us) > 0, report["requests"]
    passed("with no endpoint, each trace has a waterfall, and the report counts a kernel once")


def check_driver_install() -> None:
    """With the Vulkan drivers hidden, and a mock apt-get that brings them back."""
    with tempfile.TemporaryDirectory() as folder:
        drivers = Path(folder, "drivers")
        mocks = {
            "sudo": 'exec "$@"',
            "apt-get": f'echo "apt-get $*"; ln -sfn /usr/share/vulkan/icd.d {drivers}',
        }
        for name, script in mocks.items():
            Path(folder, name).write_text(f"#!/bin/sh\n{script}\n")
            Path(folder, name).chmod(0o755)
        settings = environment(
            PATH=folder + os.pathsep + os.environ["PATH"],
            WGPU_BACKEND="vulkan",
            VK_DRIVER_FILES=str(drivers),
            VK_ICD_FILENAMES=str(drivers),
        )
        first, second = (
            subprocess.check_output(DEMO, env=settings, stderr=subprocess.STDOUT, text=True)
            for _ in range(2)
        )
    steps = r"will be installed.*apt-get install[^\n]* mesa-vulkan-drivers.*requests served"
    assert re.search(steps, first, re.DOTALL), first
    assert "apt-get" not in second, second
    passed("with no adapter, the demo says so and then installs Mesa; with one, it does not")


def main() -> None:
    check_driver_install()
    check_console_and_report()
    with Jaeger.start() as jaeger:
        for protocol in PROTOCOLS:
            check_protocol(jaeger, protocol)
        check_sampling(jaeger)


if __name__ == "__main__":
    main()
