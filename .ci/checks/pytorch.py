#!/usr/bin/env python3
# CI tier: full
"""Real PyTorch on the CPU behind FastAPI, under the `tenzr run --cuda` that the wheel installs. Its
operators launch kernels on the mock CUPTI, and in Jaeger each is under its own request. Also,
`send_profile` and `torch.compile` work."""

from __future__ import annotations

import json
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import cuda, wheel
from support.jaeger import SUMMARY, Jaeger, get, named
from support.manual import code_blocks
from support.process import CACHE, data_folder, install_from_conda, passed, run

TORCH = CACHE / "torch"
PACKAGES = (
    *("fastapi==0.168.4", "uvicorn==0.58.0", "opentelemetry-instrumentation-fastapi==0.66b2"),
    *(f"opentelemetry-{name}==1.45.2" for name in ("sdk", "exporter-otlp-proto-http")),
)
# Eight requests at once. Each kernel takes as many microseconds, and so has a span.
SIZES = range(110, 190, 10)
# By the handler, how many kernels a request has.
KERNELS = {"plain": 5, "awaiting": 5, "training": 2}


def check_service(python: Path, jaeger: Jaeger, folder: Path) -> None:
    driver = cuda.build_mocks(folder)
    gemm = cuda.build_library(folder / "libgemm.so", cuda.PROGRAMS / "gemm.c", driver)
    env = jaeger.environment("torch") | {"LD_LIBRARY_PATH": str(folder)}
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        command = [str(python.with_name("tenzr")), "run", "--cuda", "--"]
        command += ["env", f"LD_PRELOAD={gemm}", str(python), "-m", "uvicorn", "torch_service:app"]
        command += ["--app-dir", str(cuda.PROGRAMS), "--fd", str(reserved.fileno())]
        server = subprocess.Popen(
            [*command, "--no-access-log"], env=env, pass_fds=[reserved.fileno()], cwd=folder
        )
    try:
        with ThreadPoolExecutor(len(SIZES)) as pool:
            for handler in KERNELS:
                answers = list(pool.map(get, (f"{url}/{handler}?size={it}" for it in SIZES)))
                assert handler != "training" or all(map(json.loads, answers)), answers
        # Each request has its own span and a summary too.
        jaeger.traces("torch", spans=len(SIZES) * sum(2 + it for it in KERNELS.values()))
    finally:
        server.terminate()
        server.wait(60)

    traces = jaeger.traces("torch", raw=True)
    assert len(traces) == len(SIZES) * len(KERNELS), len(traces)
    for trace in traces:
        [request] = [span for span in trace if span.parent is None]
        size = int(request.tags["http.url"].rsplit("=", 1)[1])
        count = KERNELS[request.name.removeprefix("GET /")]
        kernels = [span for span in trace if span.name == "gpu_kernel: gemm"]
        found = [(span.parent, span.tags["gpu.duration_us"]) for span in kernels]
        assert found == [(request.id, size)] * count, (request, found)
        summaries = [span for span in trace if span.name == SUMMARY]
        assert sum(span.tags["gpu.busy_us"] for span in summaries) == count * size, summaries
    passed(f"every kernel of {len(traces)} requests, eight at once, is under its own request")


def check_calls(python: Path, jaeger: Jaeger, folder: Path) -> None:
    env = jaeger.environment("calls")
    trace_id = run(python, cuda.PROGRAMS / "torch_calls.py", env=env, cwd=folder).strip()
    [trace] = jaeger.traces("calls", spans=5, raw=True)
    request = named(trace, "request")
    assert request.trace_id == trace_id
    assert named(trace, "torch.profiler").parent == request.id
    assert named(trace, "aten::mm").parent == named(trace, "aten::matmul").id
    assert named(trace, "shift").parent == request.id
    assert named(trace, "broken").parent == named(trace, "pushed").id
    passed("ranges compile with fullgraph=True, and a profile's operators are under the request")

    [example] = code_blocks("docs/cuda.md", "python")
    run(python, "-c", example, env=jaeger.environment("guide"), cwd=folder)
    [trace] = jaeger.traces("guide", spans=4, raw=True)
    assert named(trace, "torch.profiler").parent == named(trace, "step").id
    assert named(trace, "aten::addmm").parent == named(trace, "aten::linear").id
    passed("the example of docs/cuda.md sends its profile")

    file = data_folder() / "traces/kineto_mi300_sglang_decode.json.gz"
    send = (
        "import sys, tenzr_profiler as tp\nwith tp.annotate('step'): tp.send_profile(sys.argv[1])"
    )
    run(python, "-c", send, file, env=jaeger.environment("amd"), cwd=folder)
    [trace] = jaeger.traces("amd", spans=555, raw=True)
    assert named(trace, file.name).parent == named(trace, "step").id
    assert sum(span.name.startswith(("gpu_kernel", "gpu_collective")) for span in trace) >= 555
    passed("the kernels of an MI300's profile are under the range that sent it")


def main() -> None:
    install_from_conda(TORCH / "bin/pip", "pytorch-cpu=2.14", "python=3.13", "pip")
    tools = wheel.tools(TORCH.name, *PACKAGES)
    with tempfile.TemporaryDirectory() as name, Jaeger.start() as jaeger:
        folder = Path(name)
        python = wheel.install(tools, folder)
        check_service(python, jaeger, folder)
        check_calls(python, jaeger, folder)


if __name__ == "__main__":
    main()
