#!/usr/bin/env python3
"""`tenzr run` traces llama.cpp's llama-bench, a wgpu-py script, vkcube and ffmpeg into Jaeger.

It also runs on a newer Mesa, and with no folder of its own.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from support import llama, wheel
from support.jaeger import Jaeger, Span
from support.process import CACHE, environment, install_from_conda, passed, run
from support.project import PROGRAMS

LLAMA_KERNELS = ("mul_mat_vec", "rms_norm", "rope", "soft_max", "swiglu")
FFMPEG = CACHE / "ffmpeg"
# Its filters use shader objects, which Debian's Mesa lacks.
FFMPEG_PACKAGES = ("ffmpeg=9", "mesa-lavapipe=26")
FRAMES = 30
SET_UP = """
    source scripts/lib/common.sh
    build_programs
    {
        need_adapter
        need_validation_layer
        { has vkcube && has xvfb-run && has xauth; } || apt_install vulkan-tools xvfb xauth
    } >&2
    echo "$tenzr"
"""


class Tracer:
    def __init__(self, tenzr: str, jaeger: Jaeger) -> None:
        self.tenzr, self.jaeger = tenzr, jaeger

    def run(self, service: str, *command: str | Path, **settings: str) -> str:
        """Returns the output. tenzr says only its result, and validation finds nothing new."""
        settings.setdefault("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        settings.setdefault("XDG_RUNTIME_DIR", os.environ.get("XDG_RUNTIME_DIR", str(CACHE)))
        bare = output(command, environment(**settings))
        env = self.jaeger.environment(service) | settings | {"TENZR_GPU_TRACE_ALL": "true"}
        traced = output((self.tenzr, "run", "--", *command), env)
        assert re.findall(r"tenzr: (\w+)", traced) == ["traced"], traced
        assert findings(traced) <= findings(bare), traced
        return traced

    def spans(self, service: str, least: int) -> list[Span]:
        return [span for trace in self.jaeger.traces(service, least, raw=True) for span in trace]


def output(command: tuple[str | Path, ...], env: dict[str, str]) -> str:
    done = subprocess.run(
        command, env=env, text=True, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def findings(text: str) -> set[str]:
    return set(re.findall(r"(?:VUID|UNASSIGNED)-[\w-]+", text))


def assert_inside(inner: Span, outer: Span) -> None:
    # Jaeger cuts a start and a duration to whole microseconds.
    assert outer.start_us <= inner.start_us <= inner.end_us <= outer.end_us + 1, (inner, outer)


def llama_bench(tracer: Tracer, folder: Path) -> None:
    model = llama.tiny(folder)
    bench = (llama.program("llama-bench"), "-m", model, "-p", "16", "-n", "8", "-r", "1", "-t", "1")
    assert "tg8" in tracer.run("llama", *bench, **llama.USE_SOFTWARE_GPU)
    spans = tracer.spans("llama", 200)
    assert {span.name for span in spans if span.parent is None} == {"llama-bench"}
    kernels = Counter(span.name for span in spans if "gpu.dispatch_count" in span.tags)
    for name in LLAMA_KERNELS:
        assert any(kernel.startswith(f"gpu_kernel: {name}") for kernel in kernels), kernels
    assert not any("main#" in kernel for kernel in kernels), kernels
    passed(f"llama-bench: Jaeger has {kernels.total()} runs of {len(kernels)} named kernels")


def wgpu_py(tracer: Tracer, python: Path) -> None:
    script = (python, PROGRAMS / "wgpu_requests.py")
    assert "24" in tracer.run("wgpu-py", *script, WGPU_BACKEND_TYPE="Vulkan").split()
    spans = {span.id: span for span in tracer.spans("wgpu-py", 18)}
    kernels = [span for span in spans.values() if span.name == "gpu_kernel: count"]
    assert len(kernels) == 12, spans
    for kernel in kernels:
        request = spans[kernel.parent or ""]
        assert request.name == f"request {kernel.tags['gpu.workgroup_count']}", kernel
        assert_inside(kernel, request)
    passed("wgpu-py: 12 kernels of 3 asyncio tasks are each inside their task's range")

    paused = "import runpy, sys, tenzr_profiler as tp; tp.pause(); runpy.run_path(sys.argv[1])"
    command = (tracer.tenzr, "run", "--", python, "-c", paused, script[1])
    said = output(command, environment(WGPU_BACKEND_TYPE="Vulkan"))
    assert "24" in said.split() and "no GPU work was measured" in said, said
    passed("wgpu-py: a pause leaves its kernels out")


def vkcube(tracer: Tracer) -> None:
    # The check must be able to fail: validation sees what passes through tenzr's layer.
    faulty = ("xvfb-run", "-a", "vkcube", "--c", "1", "--force_errors")
    assert findings(tracer.run("faulty", *faulty))
    tracer.run("vkcube", "xvfb-run", "-a", "vkcube", "--c", str(FRAMES))
    spans = {span.id: span for span in tracer.spans("vkcube", 2 * FRAMES)}
    passes = [span for span in spans.values() if span.name.startswith("gpu_kernel: ")]
    [name] = {span.name for span in passes}
    assert re.fullmatch("gpu_kernel: render_pass#[0-9a-f]{8}", name), name
    assert len({span.trace_id for span in passes}) == len(passes) == FRAMES, spans
    for span in passes:
        assert spans[span.parent or ""].name == "vkcube"
        assert_inside(span, spans[span.parent or ""])
    passed(f"vkcube: each of {FRAMES} frames is a trace with its render pass")

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        cube = ("xvfb-run", "-a", "vkcube", "--c", str(FRAMES))
        output((tracer.tenzr, "run", "-o", file, "--", *cube), environment(XDG_RUNTIME_DIR=folder))
        report = json.loads(run(tracer.tenzr, "report", "--json", "--steps", "5-14", file))
    assert [step["name"] for step in report["steps"]] == ["frame"] * 10, report["steps"]
    assert [kernel["count"] for kernel in report["kernels"]] == [10], report["kernels"]
    assert not report["requests"], report["requests"]
    passed("vkcube: in a trace file its frames are steps")


def ffmpeg(tracer: Tracer) -> None:
    frames, filters = 5, "gblur_vulkan,hflip_vulkan,avgblur_vulkan"
    arguments = f"""
        -loglevel error -init_hw_device vulkan=vk:0 -filter_hw_device vk
        -f lavfi -i testsrc=size=320x240:rate={frames}:duration=1
        -vf format=rgba,hwupload,{filters},hwdownload,format=rgba -f null -
    """.split()
    [driver] = FFMPEG.glob("share/vulkan/icd.d/lvp_icd*.json")
    # Debian's validation layer is older than shader objects, and crashes on ffmpeg's calls.
    settings = {"VK_DRIVER_FILES": str(driver), "VK_INSTANCE_LAYERS": ""}
    runs = []
    for service in ("ffmpeg-1", "ffmpeg-2"):
        tracer.run(service, FFMPEG / "bin/ffmpeg", *arguments, **settings)
        names = (span.name for span in tracer.spans(service, 3 * frames + 1))
        runs.append(Counter(name for name in names if name.startswith("gpu_kernel: ")))
    assert runs[0] == runs[1] and set(runs[0].values()) == {frames}, runs
    # The two directions of gblur are two specialisations of one shader, with no barrier between.
    shaders = {it for name in runs[0] for it in name.removeprefix("gpu_kernel: ").split("+")}
    stems = sorted(shader.split(".")[0] for shader in shaders)
    assert stems == ["avgblur", "flip", "gblur", "gblur"], runs
    passed("ffmpeg: each of four shader objects has a name of its own, the same in two runs")


def newer_mesa() -> None:
    [driver] = FFMPEG.glob("share/vulkan/icd.d/lvp_icd*.json")
    tests = ("cargo", "test", "--locked", "--all-features", "--test")
    for target in (("run", "lavapipe::"), ("gpu", "true_time_or"), ("auto", "true_time_or")):
        said = output((*tests, *target), environment(VK_DRIVER_FILES=str(driver)))
        assert re.search(r"ok\. [1-9]\d* passed", said), said
    passed("Mesa 26: multiview passes do not crash it, and kernels after a pass have true times")


def no_home(tenzr: str) -> None:
    """As in a hardened container, all that can be written to is shared and mounted noexec."""
    script = """
        mount -t tmpfs -o noexec,mode=1777 none /dev/shm
        for folder in /run /var/cache /dev; do
            mount --rbind "$folder" "$folder"
            mount -o remount,bind,ro "$folder"
        done
        exec xvfb-run -a env TMPDIR=/dev/shm "$0" run -- sh -c '
            readlink "$TENZR_RUN_FOLDER"/*.so && vkcube --c 3'
    """
    env = environment(HOME="/nonexistent", XDG_RUNTIME_DIR="/tmp", XDG_CACHE_HOME="")
    said = output(("unshare", "--map-root-user", "--mount", "sh", "-ec", script, tenzr), env)
    assert "/proc/" in said and "render_pass#" in said and "tenzr:" not in said, said
    passed("with no home and a noexec TMPDIR, the layer is loaded from memory")


def main() -> None:
    tenzr = run("bash", "-euc", SET_UP).strip()
    install_from_conda(FFMPEG / "bin/ffmpeg", *FFMPEG_PACKAGES)
    tools = wheel.tools("vulkan-programs", "wgpu==0.33.0")
    with Jaeger.start() as jaeger, tempfile.TemporaryDirectory() as folder:
        tracer, python = Tracer(tenzr, jaeger), wheel.install(tools, Path(folder))
        llama_bench(tracer, Path(folder))
        wgpu_py(tracer, python)
        vkcube(tracer)
        ffmpeg(tracer)
    newer_mesa()
    no_home(tenzr)


if __name__ == "__main__":
    main()
