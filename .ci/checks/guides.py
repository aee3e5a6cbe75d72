#!/usr/bin/env python3
"""The shell and Python examples of the README and the guides run, and the first guide's slow
request is in Jaeger. Each page is one script, in a folder that has the files which it names."""

from __future__ import annotations

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from support import llama, wheel
from support.jaeger import PATIENCE_S, SUMMARY, Jaeger, Span, named
from support.manual import code_blocks
from support.process import ROOT, environment, passed, run
from support.project import command, example

GUIDES = ("start", "engines", "cuda", "servers", "services", "python", "production", "slowness")
PAGES = ["README.md", *(f"docs/{name}.md" for name in (*GUIDES, "troubleshooting"))]
# A part of an example, and what runs it in place of this check.
LEFT_OUT = {
    "scripts/demo ": "demo.py",
    "scripts/test ": "the step `tests`",
    "scripts/jaeger": "this check's own start",
    "cargo install ": "new-project.py",
    "pip install ": "python-wheel.py",
    "cd integrations/bevy": "bevy.py",
    "--example sprites": "bevy.py",
    "opentelemetry-instrument ": "pytorch.py",
    "torch.profiler": "pytorch.py",
    "otelcol-contrib ": "tail-sampling.py, on Jaeger's copy of that processor",
    "docker run ": "nothing, as the guide says",
}
PRELUDE = """
set -e
# Runs a server until the page ends, as its reader would in another terminal.
serve() {
    local url=$1 && shift
    sleep infinity | "$@" &
    server=$!
    until curl -fs -o /dev/null "$url"; do kill -0 $server && sleep 0.2 || exit; done
}
# Gives `tenzr top` and `tenzr capture` something to see.
keep_busy() {
    while curl -fs -o /dev/null "$1" -d '{"prompt": [1, 2], "n_predict": 4}'; do sleep 0.2; done &
}
"""
LIMIT_S = 300


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return int(reserved.getsockname()[1])


def examples(page: str, language: str) -> list[str]:
    """Each line of the page's shell code, or each block of its Python."""
    blocks = code_blocks(page, language)
    return blocks if language == "python" else "".join(blocks).splitlines()


def is_run(code: str) -> bool:
    return not any(part in code for part in LEFT_OUT)


def script(page: str, jaeger: Jaeger) -> str:
    """The page's commands, with this check's own servers in place of the usual ports."""
    lines = []
    for line in filter(is_run, examples(page, "sh")):
        if "--example http_service" in line:
            line = "serve http://127.0.0.1:3000/score/1 ./http_service 127.0.0.1:3000"
        elif "--proxy" in line:
            line = f"serve http://127.0.0.1:8080/health {line}\n"
            line += "keep_busy http://127.0.0.1:8080/completion"
        # This user may have other runs.
        line = re.sub(r"^tenzr (top|capture)", r"tenzr \1 $server", line)
        line = line.replace("tenzr hardware", "tenzr hardware --once")
        # The model has no tokenizer.
        lines.append(line.replace('"Hello"', "[1, 2]").replace("curl ", "curl -fsS "))
    text = re.sub(r"(localhost|127\.0\.0\.1):4318", f"{jaeger.host}:4318", "\n".join(lines))
    for usual in (3000, 8080, 8081):
        text = re.sub(rf"\b{usual}\b", str(free_port()), text)
    return PRELUDE + text


def furnish(folder: Path) -> None:
    """Makes the programs and the files that the examples stand for."""
    inference = example("inference")
    programs = {"tenzr": command(), "http_service": example("http_service")}
    programs |= dict.fromkeys(("server", "worker", "your-program"), inference)
    for name, program in programs.items():
        (folder / name).symlink_to(program)
    for name, options in (("llama-bench", "-p 8 -n 4 -r 1"), ("llama-server", "--log-disable")):
        (folder / name).write_text(f'#!/bin/sh\nexec {llama.program(name)} "$@" {options}\n')
        (folder / name).chmod(0o755)
    llama.tiny(folder).rename(folder / "model.gguf")
    (folder / "train.py").write_text("import subprocess\nsubprocess.check_call('./server')\n")

    trace = folder / "target/demo/trace.json"
    trace.parent.mkdir(parents=True)
    run(inference, env=environment(TENZR_TRACE_FILE=str(trace), OTEL_TRACES_EXPORTER="none"))
    for name in ("run", "base", "new", "main", "branch", "main-1", "branch-1"):
        shutil.copy(trace, folder / f"{name}.json")
    shutil.copytree(ROOT / "tests/fixtures/cases/straggler", folder / "ranks")


def run_page(page: str, jaeger: Jaeger, folder: Path, settings: dict[str, str]) -> None:
    text = script(page, jaeger)
    with tempfile.TemporaryFile("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-c", text],
            cwd=folder,
            env=settings,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = shell.wait(LIMIT_S)
            output.seek(0)
            assert status == 0, f"{text}\n{output.read()[-3000:]}"
            if page == "docs/start.md":
                check_slow_request(jaeger)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def check_slow_request(jaeger: Jaeger) -> None:
    """What the first guide tells its reader to look for."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := [it for it in jaeger.outliers("scorer") if is_large(it)]):
        assert time.monotonic() < deadline, "the search does not find the large request"
        time.sleep(0.2)
    assert named(found[0], "gpu_kernel: attend").tags["gpu.slowdown"] > 10, found
    assert len(named(found[0], SUMMARY).events) == 6, found


def is_large(trace: list[Span]) -> bool:
    return any(str(span.tags.get("rounds")) == "20000" for span in trace)


def main() -> None:
    every = [it for page in PAGES for kind in ("sh", "python") for it in examples(page, kind)]
    unused = [part for part in LEFT_OUT if not any(part in code for code in every)]
    assert not unused, f"no example has {unused}"
    with tempfile.TemporaryDirectory() as name, Jaeger.start() as jaeger:
        folder = Path(name)
        furnish(folder)
        python = wheel.install(wheel.tools("guides"), folder)
        settings = jaeger.environment("guides") | llama.USE_SOFTWARE_GPU
        settings["PATH"] = f"{folder}:{python.parent}:{settings['PATH']}"
        settings["NO_PROXY"] += ",127.0.0.1"
        for page in PAGES:
            run_page(page, jaeger, folder, settings)
            for code in filter(is_run, examples(page, "python")):
                run(python, "-c", code, cwd=folder, env=settings)
            passed(page)


if __name__ == "__main__":
    main()
