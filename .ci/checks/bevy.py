#!/usr/bin/env python3
# CI tier: full
"""tenzr-bevy: each frame is a trace in Jaeger, and only the slow ones are kept when that is set."""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Iterator

from support import bevy
from support.bevy import CRATE, QUIET
from support.jaeger import SUMMARY, Jaeger, Span, named
from support.process import environment, install_mesa, passed, run
from support.project import command, empty_folder

FRAMES = 300
HITCH_FRAME = 200
HITCH_US = 2_000_000
THRESHOLD_MS = 1000
PASSES = {"shadows": "draw_shadows", "opaque": "draw_scene", "transparent": "draw_scene"}
# Each system of the example, and the part of a frame and the schedule that it runs in.
SYSTEMS = {
    "animate": ("main app", "Update"),
    "count_enemies": ("main app", "Update"),
    "steer": ("main app", "Update"),
    "stop": ("main app", "Last"),
    "cull": ("sub app: RenderApp", "Render"),
    "draw_shadows": ("sub app: RenderApp", "RenderGraph"),
    "draw_scene": ("sub app: RenderApp", "RenderGraph"),
    "submit": ("sub app: RenderApp", "RenderGraph"),
}
# Far more than Jaeger's rounding and the difference between two cores' clocks.
SLACK_US = 1000
# OTLP sends a request again if it times out, and Jaeger would then have its spans twice.
PATIENT = {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}


def build_and_test() -> dict[str, str]:
    run("cargo", "fmt", "--check", cwd=CRATE)
    examples = bevy.examples("--all-targets")
    run("cargo", "test", *bevy.OPTIONS, cwd=CRATE, env=bevy.build_settings())
    passed("the crate passes rustfmt, clippy and its tests")
    return examples


def run_example(
    jaeger: Jaeger, service: str, command: list[str], **variables: str
) -> dict[int, list[Span]]:
    """The trace of each frame that reached Jaeger, by its number."""
    output = run(*command, env=jaeger.environment(service) | QUIET | PATIENT | variables)
    delivered = re.search(r"(\d+) spans delivered", output)
    assert delivered, output
    frames: dict[int, list[Span]] = {}
    traces = jaeger.traces(service, spans=int(delivered[1]), raw=True)
    assert sum(map(len, traces)) == int(delivered[1]), output
    for trace in traces:
        ids = {span.id for span in trace}
        assert len(ids) == len(trace), "a span arrived twice"
        assert all(span.parent in ids for span in trace if span.parent), "a span lacks its parent"
        [root] = [span for span in trace if span.parent is None]
        if root.name == "frame":
            assert frames.setdefault(root.tags["bevy.frame"], trace) is trace, root
        else:
            # A system that both worlds have cannot be placed until it has run in one alone.
            assert root.name.startswith("system: bevy_"), root
    return frames


def check_frame(number: int, trace: list[Span]) -> None:
    by_id = {span.id: span for span in trace}

    def ancestors(span: Span) -> Iterator[str]:
        while span.parent:
            span = by_id[span.parent]
            yield span.name

    for system, (part, schedule) in SYSTEMS.items():
        above = list(ancestors(named(trace, f"system: hitch::{system}")))
        assert above[0] == f"schedule: {schedule}" and above[-2:] == [part, "frame"], above
    for label, system in PASSES.items():
        kernel = named(trace, f"gpu_kernel: {label}")
        above = list(ancestors(kernel))
        assert above[:2] == ["record", f"system: hitch::{system}"], above
        summary = named([span for span in trace if span.parent == kernel.parent], SUMMARY)
        assert [event["gpu.kernel"] for event in summary.events] == [label], summary

    # These spans carry the number of the frame that the example was working on.
    numbers = [span.tags["frame"] for span in trace if span.name in ("chunk", "record")]
    assert numbers == [number] * (3 * 4 + len(PASSES)), (number, numbers)

    for span in trace:
        assert "tenzr.unfinished" not in span.tags, span
        if span.parent and not span.name.startswith("gpu_"):
            parent = by_id[span.parent]
            assert parent.start_us - SLACK_US <= span.start_us, (parent, span)
            assert span.end_us <= parent.end_us + SLACK_US, (parent, span)


def every_frame_is_a_trace(jaeger: Jaeger, example: str, is_pipelined: bool) -> None:
    service = "pipelined" if is_pipelined else "serial"
    options = ["--all-systems"] + ([] if is_pipelined else ["--no-pipelining"])
    frames = run_example(jaeger, service, [example, *options])
    assert sorted(frames) == list(range(FRAMES)), sorted(frames)
    for number, trace in frames.items():
        check_frame(number, trace)
        waits = any(span.name == "sub app: RenderExtractApp" for span in trace)
        assert waits == is_pipelined, number
    passed(f"{service}: each of {FRAMES} frames has its own systems, rendering and GPU passes")


def only_slow_frames_are_kept(jaeger: Jaeger, example: str) -> None:
    only_slow = {"TENZR_KEEP_SLOWER_THAN_MS": str(THRESHOLD_MS)}
    frames = run_example(jaeger, "slow", [example, "--all-systems"], **only_slow)
    assert HITCH_FRAME in frames, sorted(frames)
    hitch = named(frames[HITCH_FRAME], "system: hitch::load_level")
    assert hitch.end_us - hitch.start_us >= HITCH_US - SLACK_US, hitch
    assert len(hitch.events) == 1, hitch
    named(frames[HITCH_FRAME], "slowed by: hitch::load_level")

    # A busy machine makes slow frames and outliers of its own, and those are rightly kept.
    for number, trace in frames.items():
        check_frame(number, trace)
        frame = named(trace, "frame")
        length_us = max(span.end_us for span in trace) - frame.start_us
        is_flagged = any(
            span.tags.get("gpu.is_outlier") or span.tags.get("error") for span in trace
        )
        assert length_us >= THRESHOLD_MS * 1000 - SLACK_US or is_flagged, frame
    assert len(frames) < FRAMES, "no frame was dropped"
    passed(f"the hitch is kept with all its passes, and {FRAMES - len(frames)} frames are dropped")


def the_report_names_the_system(example: str) -> None:
    file = empty_folder("bevy") / "hitch.json"
    run(example, env=environment(TENZR_TRACE_FILE=str(file), OTEL_TRACES_EXPORTER="none", **QUIET))
    advice = json.loads(run(command(), "report", "--json", file))["bottleneck"]["recommendations"]
    assert "`system: hitch::load_level`" in advice[0], advice
    assert not any("`schedule: " in text for text in advice), advice
    passed("the report names the system that stalled, and no schedule that waited for it")


def a_real_apps_frames_can_be_read(jaeger: Jaeger, example: str) -> None:
    file = empty_folder("bevy") / "sprites.json"
    with bevy.display() as display:
        traces = run_example(
            jaeger, "sprites", [example], DISPLAY=display, TENZR_TRACE_FILE=str(file)
        )
    frames = {number: (named(trace, "frame"), trace) for number, trace in traces.items()}

    root, trace = frames[HITCH_FRAME]
    first = min((span for span in trace if span.parent == root.id), key=lambda it: it.start_us)
    assert root.tags["bevy.is_slow"] and first.name == "slowed by: sprites::load_level", first
    named(trace, "system: sprites::spin")
    # The stall can hold up the rendering of the frame before, which a search then finds too.
    before, spans = frames[HITCH_FRAME - 1]
    if before.end_us > named(trace, "system: sprites::load_level").end_us:
        named(spans, f"slowed by: sprites::load_level in frame {HITCH_FRAME}")
        passed("the frame that waited for the hitch names its cause too")
    assert any(span.name.startswith("gpu_kernel: ") for span in trace)

    def systems(names: Iterator[str]) -> int:
        return sum(name.startswith(("system: ", "system_commands: ")) for name in names)

    in_file: dict[str, list[str]] = {}
    for event in json.loads(file.read_text())["traceEvents"]:
        if event["ph"] in "Xb":
            in_file.setdefault(event.get("args", {}).get("trace_id"), []).append(event["name"])
    usual = [(root, trace) for root, trace in frames.values() if not root.tags["bevy.is_slow"]]
    for root, spans in usual:
        summed = root.tags["bevy.short_systems.count"]
        assert sum(event["bevy.count"] for event in root.events) == summed, root
        exported = systems(span.name for span in spans)
        assert exported + summed == systems(iter(in_file[root.trace_id])), root
    median = statistics.median(len(spans) for _, spans in usual)
    passed(f"a usual frame has {median} spans and sums the rest, and the hitch has {len(trace)}")


def main() -> None:
    install_mesa()
    examples = build_and_test()
    with Jaeger.start() as jaeger:
        every_frame_is_a_trace(jaeger, examples["hitch"], is_pipelined=True)
        every_frame_is_a_trace(jaeger, examples["hitch"], is_pipelined=False)
        only_slow_frames_are_kept(jaeger, examples["hitch"])
        a_real_apps_frames_can_be_read(jaeger, examples["sprites"])
    the_report_names_the_system(examples["hitch"])


if __name__ == "__main__":
    main()
