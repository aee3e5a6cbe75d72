#!/usr/bin/env python3
"""Each release's features, flags and JSON keys are still there, and its examples run.

A folder in released/ is written once, when its commit is released. api.py holds its api.txt."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support.process import ROOT, environment, passed, run
from support.project import RELEASES, Project, command, features

TRACE = ROOT / "tests/fixtures/format-1.json"
KINDS = {bool: "boolean", int: "number", float: "number", str: "string"}


def keys(path: str, value: Any) -> Iterator[str]:
    """The path and the type of each value in a JSON document."""
    if isinstance(value, dict):
        for key, member in value.items():
            # These are named after whatever this machine's devices can report.
            if key in ("readings", "properties"):
                yield f"{path}.{key}: object"
            else:
                yield from keys(f"{path}.{key}", member)
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from keys(f"{path}[]", item)
    else:
        yield path
        if value is not None:
            yield f"{path}: {KINDS[type(value)]}"


def surface(tenzr: str) -> set[str]:
    """The command's subcommands, flags and JSON keys."""
    found: set[str] = set()
    for name in re.findall(r"^  (?!help)([a-z]+)  ", run(tenzr, "--help"), re.MULTILINE):
        flags = re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", run(tenzr, name, "--help"), re.MULTILINE)
        found.update(f"{name} {flag}" for flag in flags)
    calls: dict[str, list[str | Path]] = {
        "report": [TRACE],
        "diff": [TRACE, TRACE],
        "hardware": ["--once"],
    }
    for name, arguments in calls.items():
        found.update(keys(f"{name} $", json.loads(run(tenzr, name, "--json", *arguments))))
    return found


def still_offers(listing: Path, now: set[str]) -> None:
    gone = sorted(set(listing.read_text().splitlines()) - now)
    if gone:
        sys.exit(f"gone from {listing.relative_to(ROOT)}:\n" + "\n".join(gone))
    passed(f"all of {listing.relative_to(ROOT)} is still there")


def examples_run(release: Path) -> None:
    folder = release / "examples"
    files = [file for file in folder.rglob("*") if file.is_file()]
    sources = {f"bin/{file.relative_to(folder)}": file.read_text() for file in files}
    manifest = (release / "dependencies.toml").read_text().replace("CHECKOUT", str(ROOT))
    project = Project(f"released-{release.name}", manifest, sources)
    names = [file.stem for file in folder.glob("*.rs")]
    names += [file.parent.name for file in folder.glob("*/main.rs")]
    settings = environment(OTEL_TRACES_EXPORTER="console", TENZR_GPU_TRACE_ALL="true")
    for name in sorted(names):
        printed = run(project.build(name).program, cwd=project.folder, env=settings)
        uses_gpu = name not in ("capture", "cpu_only")
        assert printed and (not uses_gpu or "gpu_kernel: " in printed), f"{name}: {printed}"
        passed(f"{release.name}'s example {name} runs")


def main() -> None:
    offered = surface(command())
    for release in RELEASES:
        still_offers(release / "features.txt", set(features()))
        still_offers(release / "command.txt", offered)
        examples_run(release)


if __name__ == "__main__":
    main()
