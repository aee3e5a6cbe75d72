#!/usr/bin/env python3
"""llama-server runs SmolLM2-135M behind `tenzr run --proxy`, and Jaeger explains each request."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from support import llama
from support.jaeger import SUMMARY, Jaeger, Span, named
from support.llama_server import Server, serve
from support.process import environment, passed, run
from support.project import command

PROMPTS = ("The capital of France is", "One, two, three,")
TOKENS = 6
# Of the request that another one joins. It lasts well beyond that one's end.
LONG_TOKENS = 20
KERNELS = ("mul_mat_vec", "rms_norm", "rope")
CALLER_SPAN = "00000000000000ca"
SHARE = "gpu_batch: llama-server"


def trace_id(number: int) -> str:
    return f"1{number:031x}"


def traceparent(number: int) -> str:
    return f"00-{trace_id(number)}-{CALLER_SPAN}-01"


def children(trace: list[Span], parent: Span, name: str) -> list[Span]:
    return [span for span in trace if span.parent == parent.id and span.name == name]


def check_alone(trace: list[Span]) -> None:
    request, prefill, decode = (named(trace, name) for name in ("POST", "prefill", "decode"))
    assert request.parent == CALLER_SPAN and request.tags["span.kind"] == "server", request
    assert request.tags["url.path"] == "/completion", request
    assert prefill.parent == decode.parent == request.id, trace
    assert not any(span.name == SHARE for span in trace), trace
    for phase in (prefill, decode):
        summaries = children(trace, phase, SUMMARY)
        assert summaries, f"{phase.name} has no summary"
        assert all(phase.start_us <= it.start_us for it in summaries), (phase, summaries)
        assert all(it.end_us <= request.end_us + 1 for it in summaries), (request, summaries)
        assert not any(it.tags["gpu.untimed_count"] for it in summaries), summaries
        busy_us = sum(it.tags["gpu.busy_us"] for it in summaries)
        kernels = sum(it.tags["gpu.kernel_count"] for it in summaries)
        length_us = phase.end_us - phase.start_us
        print(f"{phase.name}: {kernels} kernels, busy for {busy_us} of {length_us} µs")
        listed = {event["gpu.kernel"] for it in summaries for event in it.events}
        assert any("mul_mat" in name or "matmul" in name for name in listed), listed


def check_together(traces: list[list[Span]]) -> None:
    first, second = (
        {it.tags["gpu.batch.id"]: it for it in trace if it.name == SHARE} for trace in traces
    )
    assert first and first.keys() == second.keys(), (first, second)
    for batch, share in first.items():
        assert share.tags["gpu.batch.size"] == 2, share
        assert share.tags["gpu.kernel_count"] == second[batch].tags["gpu.kernel_count"] > 0, share


def look_in(tenzr: str, server: Server) -> None:
    top = run(tenzr, "top", str(server.pid))
    print(top)
    assert all(name in top for name in (*KERNELS, "POST /completion", trace_id(0))), top
    assert "/health" not in top, top
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "capture.json")
        run(tenzr, "capture", "--last", "10m", "--output", file, str(server.pid))
        report = json.loads(run(tenzr, "report", "--json", file))
    names = " ".join(kernel["name"] for kernel in report["kernels"])
    assert all(name in names for name in KERNELS), names
    assert trace_id(0) in {request["trace_id"] for request in report["requests"]}, report[
        "requests"
    ]
    passed("top and capture name its kernels and its requests")


def main() -> None:
    tenzr, model = command(), llama.smollm()
    with serve(model, environment()) as bare:
        expected = [list(bare.stream(prompt, TOKENS)) for prompt in PROMPTS]
    assert [len(tokens) for tokens in expected] == [TOKENS] * len(PROMPTS), expected

    with Jaeger.start() as jaeger:
        with serve(model, jaeger.environment("llama-server"), tenzr) as server:
            for number, prompt in enumerate(PROMPTS):
                tokens = list(server.stream(prompt, TOKENS, traceparent=traceparent(number)))
                assert tokens == expected[number], (tokens, expected[number])
            passed("the tokens equal those of a bare run")
            look_in(tenzr, server)
            long = server.stream(PROMPTS[0], LONG_TOKENS, traceparent=traceparent(2))
            next(long)
            list(server.stream(PROMPTS[1], TOKENS, traceparent=traceparent(3)))
            list(long)
        traces = [jaeger.trace(trace_id(number)) for number in range(4)]
        stored = jaeger.traces("llama-server", raw=True)

    for trace in traces[:2]:
        check_alone(trace)
    passed("each request is in its caller's trace, with prefill and decode and their summaries")
    check_together(traces[2:])
    passed("two requests at once both show the work that they shared")
    probes = [trace for trace in stored if trace[0].name == "GET"]
    assert probes and all(len(trace) == 1 for trace in probes), probes
    passed(f"{len(probes)} probes have spans, and no GPU work")


if __name__ == "__main__":
    main()
