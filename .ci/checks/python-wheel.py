#!/usr/bin/env python3
"""The Python wheel, installed in a clean environment outside the checkout: its tests and types
pass, and its example's trace reads back from Jaeger and from the command that it installs."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from support import wheel
from support.jaeger import Jaeger
from support.process import ROOT, environment, passed, run

BINDINGS = wheel.BINDINGS
PACKAGES = (
    *("pytest", "mypy==2.5.0", "ruff==0.17.8", "numpy"),
    # For the tests of the bridge, and the types of the benchmark.
    *("opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http"),
)
STEPS = 50
EXPECTED = {("train", None): 1, ("step", "train"): STEPS} | {
    (name, "step"): STEPS for name in ("load_batch", "forward", "backward")
}


def check_types(python: Path, tools: Path, folder: Path) -> None:
    mypy = (python, "-m", "mypy", "--strict", "--cache-dir", tools / "mypy-cache")
    sources = (
        "python/tenzr_profiler",
        "examples/train.py",
        "backend",
        "benches",
        "tests/programs.py",
    )
    show(*mypy, *(BINDINGS / it for it in sources), cwd=folder)
    show(python, "-m", "mypy.stubtest", "tenzr_profiler", cwd=folder)
    # The ruff step of .ci/run does not look at stubs.
    ruff = tools / "bin/ruff"
    show(ruff, "check", BINDINGS / "python", cwd=ROOT)
    show(ruff, "format", "--diff", BINDINGS / "python", cwd=ROOT)
    passed("the sources and stubs pass mypy and ruff, and the stubs match the module")


def check_example(python: Path, folder: Path) -> None:
    example = shutil.copy(BINDINGS / "examples/train.py", folder)
    tenzr = python.with_name("tenzr")
    with Jaeger.start() as jaeger:
        for service, protocol in (("train-http", "http/protobuf"), ("train-grpc", "grpc")):
            printed = run(python, example, cwd=folder, env=jaeger.environment(service, protocol))
            [trace] = jaeger.traces(service, spans=sum(EXPECTED.values()), raw=True)
            names: dict[str | None, str] = {it.id: it.name for it in trace}
            assert Counter((it.name, names.get(it.parent)) for it in trace) == EXPECTED

            assert run(tenzr, "report", "train.trace.json", cwd=folder).strip() in printed
            report = json.loads(run(tenzr, "report", "--json", "train.trace.json", cwd=folder))
            assert {it["name"] for it in report["host_spans"]} == set(names.values())
            for row in report["host_spans"]:
                lengths = [it.end_us - it.start_us for it in trace if it.name == row["name"]]
                assert row["count"] == len(lengths), row
                # Jaeger keeps whole microseconds.
                assert abs(row["total_us"] - sum(lengths)) <= len(lengths), row
            passed(f"Jaeger, over {protocol}, and `tenzr report` agree on {len(trace)} ranges")


def show(*command: str | Path, cwd: Path) -> None:
    subprocess.run(command, cwd=cwd, env=environment(), check=True)


def main() -> None:
    tools = wheel.tools("wheel-tools", *PACKAGES)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = wheel.install(tools, folder)
        show(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", BINDINGS / "tests", cwd=folder)
        check_types(python, tools, folder)
        check_example(python, folder)


if __name__ == "__main__":
    main()
