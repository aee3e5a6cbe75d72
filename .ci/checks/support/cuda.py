"""Builds the tests' mock of CUDA's driver and CUPTI."""

from __future__ import annotations

from pathlib import Path

from .process import ROOT, run

MOCKS = ROOT / "tests/vendor/cupti/mock"
PROGRAMS = ROOT / ".ci/checks/outside/cuda"


def build_library(library: Path, *arguments: str | Path) -> Path:
    run("cc", "-shared", "-fPIC", "-O2", f"-Wl,-soname,{library.name}", "-o", library, *arguments)
    return library


def build_mocks(folder: Path, *cupti_options: str) -> Path:
    """Returns the driver."""
    driver = build_library(folder / "libcuda.so.1", MOCKS / "driver.c")
    build_library(folder / "libcupti.so.13", *cupti_options, MOCKS / "cupti.c", driver)
    return driver
