#!/usr/bin/env python3
# CI tier: full
"""llama.cpp runs SmolLM2-135M under `tenzr run`. Its output projection is the same kernel as its
small products, and takes far longer. That makes no token an outlier, and keeps no trace."""

from __future__ import annotations

import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from support import llama
from support.jaeger import SUMMARY, Jaeger, is_outlier
from support.process import passed, run
from support.project import command

PROMPT, ANSWER, TOKENS = "The capital of France is", "Paris", 16
# A run of this many times the median for its kernel and size has stalled, as on a busy machine.
STALL = 3


def generate(tenzr: str, model: Path, settings: dict[str, str]) -> tuple[set[str], set[str]]:
    """Returns the ids of all traces, and of those with an outlier. Each outlier must be a stall."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        simple = (llama.program("llama-simple"), "-m", model, "-n", str(TOKENS), PROMPT)
        settings = settings | llama.USE_SOFTWARE_GPU
        quietly = ("sh", "-c", 'exec "$@" 2>/dev/null', "sh")
        text = run(tenzr, "run", "-o", file, "--", *quietly, *simple, env=settings)
        events = json.loads(file.read_text())["traceEvents"]
    assert ANSWER in text, text

    work = [event["args"] for event in events if "gpu.timing" in event.get("args", {})]
    runs = [it for it in work if "gpu.kernel" in it]
    by_size = defaultdict(list)
    for it in runs:
        by_size[it["gpu.workgroup_count"], it["gpu.kernel"]].append(it)
    projections = by_size[max(by_size)]
    assert len(projections) == TOKENS, (max(by_size), len(projections))
    for alike in by_size.values():
        usual_us = statistics.median(it["gpu.duration_us"] for it in alike)
        for it in alike:
            if it["gpu.is_outlier"]:
                print(f"{it['gpu.kernel']} took {it['gpu.duration_us']} µs, not {usual_us:.0f}")
                assert it["gpu.duration_us"] > STALL * usual_us, it
    slowdown = statistics.median(it["gpu.slowdown"] for it in projections)
    assert slowdown > 10, "the projection no longer shares a kernel with far smaller products"
    flagged = sum(it["gpu.is_outlier"] for it in projections)
    print(f"{flagged} of {TOKENS} projections are outliers, at {slowdown:.0f} times their median")
    return {it["trace_id"] for it in work}, {it["trace_id"] for it in runs if it["gpu.is_outlier"]}


def stored(jaeger: Jaeger, service: str) -> tuple[set[str], set[str]]:
    """The ids of the traces that have a summary in Jaeger, and of those with an outlier."""
    spans = [span for trace in jaeger.traces(service, spans=0, raw=True) for span in trace]
    summed_up = {span.trace_id.zfill(32) for span in spans if span.name == SUMMARY}
    return summed_up, {span.trace_id.zfill(32) for span in spans if is_outlier(span)}


def main() -> None:
    tenzr, model = command(), llama.smollm()
    with Jaeger.start() as jaeger:
        traces, stalled = generate(tenzr, model, jaeger.environment("all"))
        assert (found := stored(jaeger, "all")) == (traces, stalled), (found, traces, stalled)
        passed(
            f"{len(stalled)} of {len(traces)} traces in Jaeger have an outlier, each for a stall"
        )

        keep_slow = {"TENZR_KEEP_SLOWER_THAN_MS": "600000"}
        traces, stalled = generate(tenzr, model, jaeger.environment("slow") | keep_slow)
        assert (found := stored(jaeger, "slow")) == (stalled, stalled), (found, stalled)
        passed(f"keep-slow keeps {len(stalled)} of {len(traces)} traces, each for a stall")


if __name__ == "__main__":
    main()
