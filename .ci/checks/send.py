#!/usr/bin/env python3
"""Profiles that `tenzr send` sends read back from Jaeger as one tree, within their budget."""

from __future__ import annotations

import json
import os
from pathlib import Path

from support.jaeger import PROTOCOLS, Jaeger
from support.process import ROOT, passed, run
from support.project import command

BUDGET = 200


def check(jaeger: Jaeger, tenzr: str, file: Path, protocol: str) -> None:
    summary = json.loads(run(tenzr, "report", file, "--json"))
    runs = sum(row["count"] for row in summary["kernels"] + summary["transfers"])
    settings = jaeger.environment(file.name, protocol)
    said = run(tenzr, "send", file, "--now", "--max-spans", str(BUDGET), env=settings)
    sent = int(said.split("Spans: ")[1].split()[0].rstrip(".,"))
    [spans] = jaeger.traces(file.name, spans=sent, raw=True)
    assert len(spans) == sent <= BUDGET and spans[0].trace_id in said, said

    ids = {span.id for span in spans}
    assert [span.name for span in spans if span.parent not in ids] == [file.name]
    work = ("gpu_kernel: ", "gpu_transfer: ", "gpu_collective: ")
    # A transfer that the host timed is no run on the device.
    on_device = [span for span in spans if span.tags.get("gpu.timing") != "host"]
    kept = sum(span.name.startswith(work) for span in on_device)
    assert kept + sum(span.tags.get("gpu.omitted.count", 0) for span in spans) == runs
    passed(f"{file.name} over {protocol}: {sent} spans account for {runs} runs on the device")


def main() -> None:
    tenzr = command()
    data = ROOT / os.environ.get("TENZR_TEST_DATA", "../shared/data")
    files = [*sorted(ROOT.glob("tests/fixtures/*.json")), *sorted(data.glob("traces/*"))]
    with Jaeger.start() as jaeger:
        for index, file in enumerate(files):
            check(jaeger, tenzr, file, PROTOCOLS[index % len(PROTOCOLS)])


if __name__ == "__main__":
    main()
