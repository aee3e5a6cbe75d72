#!/usr/bin/env python3
"""`tenzr run --cuda` against NVIDIA's own libraries, with no device. The real driver injects the
library, and the real CUPTI's refusal does no harm. The mock CUPTI agrees with the real headers, and
replays published H100 traces through the real walker of records, with the right sums in Jaeger."""

from __future__ import annotations

import json
import secrets
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support import cuda
from support.collector import listening
from support.jaeger import SUMMARY, Jaeger
from support.process import CACHE, data_folder, environment, install_from_conda, passed, run
from support.recorded import Work, steps, union_ns

# By CUDA's version, its newest type of record for a kernel.
RELEASES = {"12.9": "CUpti_ActivityKernel9", "13.2": "CUpti_ActivityKernel11"}
DRIVER = CACHE / "cupti-13/cuda-compat"
INITIALISE = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"


def install(version: str) -> Path:
    """Returns the real CUPTI."""
    major = version.split(".")[0]
    cupti = CACHE / f"cupti-{major}/lib/libcupti.so.{major}"
    packages = ["cuda-cupti-dev", "cuda-cudart-dev", "cuda-crt-dev_linux-64"]
    if major == "13":
        packages.append("cuda-compat")
    install_from_conda(cupti, f"cuda-version={version}", *packages)
    return cupti


def check_refusal(tenzr: str, cupti: Path) -> None:
    with listening() as collector:
        env = environment(LD_LIBRARY_PATH=f"{DRIVER}:{cupti.parent}", **collector.settings())
        bare = run(sys.executable, "-c", INITIALISE, env=env)
        command = [tenzr, "run", "--cuda", "--", sys.executable, "-c", INITIALISE]
        traced = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    [said] = traced.stderr.splitlines()
    assert traced.stdout == bare, (traced.stdout, bare)
    assert "untraced: CUPTI refused to subscribe" in said, said
    passed(f"beside the real driver and {cupti.name}: {said}")


def check_replay(tenzr: str, jaeger: Jaeger, folder: Path, cupti: Path, work: list[Work]) -> int:
    first_ns = min(it.start_ns for it in work)
    with (folder / "work").open("w") as file:
        for it in sorted(work, key=lambda it: it.start_ns):
            times = (it.start_ns - first_ns, it.end_ns - first_ns)
            print(it.device, *times, int(it.is_kernel), it.name, file=file)
    service = secrets.token_hex(8)
    env = jaeger.environment(service) | {
        "LD_LIBRARY_PATH": str(folder),
        "MOCK_CUPTI_DRIVER": str(DRIVER / "libcuda.so.1"),
        "MOCK_CUPTI_WALKER": str(cupti),
        "TRACEPARENT": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01",
    }
    run(tenzr, "run", "--cuda", "--", folder / "replay", folder / "work", env=env)
    devices = {it.device for it in work}
    [trace] = jaeger.traces(service, spans=len(devices), raw=True)
    for device in devices:
        own = [it for it in work if it.device == device]
        summaries = [
            it for it in trace if it.name == SUMMARY and it.tags["gpu.device.id"] == device
        ]
        busy_us = sum(it.tags["gpu.busy_us"] for it in summaries)
        expected_us = union_ns((it.start_ns, it.end_ns) for it in own) / 1000
        assert abs(busy_us - expected_us) <= 1, (device, busy_us, expected_us)
        kernels = Counter(it.name for it in own if it.is_kernel)
        assert sum(it.tags["gpu.kernel_count"] for it in summaries) == kernels.total()
        for event in (event for it in summaries for event in it.events):
            name = event.get("gpu.kernel.signature", event["gpu.kernel"])
            assert name == "(other)" or event["gpu.count"] == kernels[name], event
    return len(work)


def check_forked_worker(tenzr: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cuda.build_mocks(folder)
        program = (sys.executable, cuda.PROGRAMS / "forked_worker.py")
        settings = environment(LD_LIBRARY_PATH=name, OTEL_TRACES_EXPORTER="none")
        run(tenzr, "run", "--cuda", "-o", folder / "run.json", "--", *program, env=settings)
        report = json.loads(run(tenzr, "report", "--json", folder / "run.json"))
    assert (report["kernels"][0]["count"], report["lost_records"]) == (5, 5), report
    passed("a worker that ends with os._exit sends its records, and the file counts its losses")


def main() -> None:
    tenzr = run("bash", "-c", 'source scripts/lib/common.sh; build_programs; echo "$tenzr"').strip()
    check_forked_worker(tenzr)
    cuptis = {version: install(version) for version in RELEASES}
    for cupti in cuptis.values():
        check_refusal(tenzr, cupti)
    recorded = steps(data_folder() / "traces")
    with tempfile.TemporaryDirectory() as name, Jaeger.start() as jaeger:
        folder = Path(name)
        for version, cupti in cuptis.items():
            headers = cupti.parents[1] / "targets/x86_64-linux/include"
            driver = cuda.build_mocks(folder, f"-I{headers}", f"-DREAL_HEADERS={RELEASES[version]}")
            run(
                "cc", f"-I{cuda.MOCKS}", "-o", folder / "replay", cuda.PROGRAMS / "replay.c", driver
            )
            for file in ("kineto_h100_bert_small", "nsys_h100_2gpu"):
                work = [it for key, step in recorded.items() if key.startswith(file) for it in step]
                count = check_replay(tenzr, jaeger, folder, cupti, work)
                passed(f"{count} records of {file} passed through the walker of CUDA {version}")


if __name__ == "__main__":
    main()
