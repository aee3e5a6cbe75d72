#!/usr/bin/env python3
"""A span and a dispatch take no more instructions than their budgets, in a release build.

Each count is what tenzr adds in the whole process, by callgrind. It is the difference between a
long and a short run, which leaves out starting and warming up. Lower a budget when its cost falls.
"""

from __future__ import annotations

import json
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

from support.collector import listening
from support.process import ROOT, environment, passed, run
from support.project import PROGRAMS, Project, cargo, metadata

# For the work and whether it is sampled: what one piece of it is, and its budget.
BUDGETS = {
    ("spans", True): ("a span", 2640),
    ("spans", False): ("an unsampled span", 810),
    ("dispatches", True): ("a dispatch", 1680),
    ("dispatches", False): ("an unsampled dispatch", 490),
    ("passes", True): ("a pass with one dispatch", 4500),
    ("passes", False): ("an unsampled pass with one dispatch", 1450),
}
SHORT_RUN, LONG_RUN, PIECES_IN_A_ROUND = 20, 60, 1000

# The simulated card takes the place of the three largest crates, so they need no optimising.
DEPENDENCIES = f"""
    [profile.release.package]
    naga.opt-level = 0
    wgpu-core.opt-level = 0
    wgpu-hal.opt-level = 0

    [dependencies]
    bytemuck = "1"
    fastrand = "2"
    pollster = "0.4"
    tracing = "0.1"
    tracing-subscriber = "0.3"

    [dependencies.tenzr]
    path = {json.dumps(str(ROOT))}
    default-features = false
    features = ["wgpu-30-auto"]
"""


def build() -> Path:
    files = (PROGRAMS / "instructions").iterdir()
    sources = {it.name: it.read_text().replace("../../../..", str(ROOT)) for it in files}
    project = Project("instructions", DEPENDENCIES, sources)
    shutil.copy(ROOT / "Cargo.lock", project.folder)
    cargo("build", "--quiet", "--release", cwd=project.folder)
    return Path(metadata()["target_directory"]) / "release/instructions"


def per_piece(command: list[str | Path], env: dict[str, str]) -> float:
    def count(rounds: int) -> int:
        with tempfile.NamedTemporaryFile("r") as profile:
            callgrind = ["-q", "--tool=callgrind", f"--callgrind-out-file={profile.name}"]
            run("valgrind", *callgrind, *command, str(rounds), env=env)
            [total] = re.findall(r"^totals: (\d+)", Path(profile.name).read_text(), re.MULTILINE)
        return int(total)

    return (count(LONG_RUN) - count(SHORT_RUN)) / ((LONG_RUN - SHORT_RUN) * PIECES_IN_A_ROUND)


def main() -> None:
    if platform.machine() != "x86_64":
        print("the budgets are for x86-64")
        sys.exit(77)
    if not shutil.which("valgrind"):
        run("bash", "-c", "source scripts/lib/common.sh && apt_install valgrind")
    program, failures = build(), []
    for (work, is_sampled), (piece, budget) in BUDGETS.items():
        with listening() as collector:
            env = environment(
                **collector.settings() | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"},
                OTEL_TRACES_SAMPLER="always_on" if is_sampled else "always_off",
            )
            bare = per_piece([program, work, "bare"], env)
            added = per_piece([program, work, "traced"], env) - bare
        assert bool(collector.protobuf_requests) == is_sampled, collector
        result = f"{piece} takes {added:.0f} instructions of its {budget}, on top of {bare:.0f}"
        if added <= budget:
            passed(result)
        else:
            failures.append(result)
    assert not failures, failures


if __name__ == "__main__":
    main()
