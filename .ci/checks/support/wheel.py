"""Builds the Python wheel, and installs it in a clean environment."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from .process import CACHE, ROOT, environment, run

BINDINGS = ROOT / "bindings/python"


def tools(name: str, *packages: str) -> Path:
    """An environment with these packages, which is kept between runs."""
    folder = CACHE / name
    if not (folder / "bin/pip").exists():
        run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "pip>=22.3", *packages)
    return folder


def install(tools: Path, folder: Path) -> Path:
    """Returns the interpreter of a new environment that has the wheel, and borrows the tools."""
    wheel = _build(tools, folder)
    run(tools / "bin/python", "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    # With no index, a wheel that had a dependency would not install.
    run(tools / "bin/pip", "--python", python, "install", "--quiet", "--no-index", wheel)
    run(python, "-c", "import tenzr_profiler as tp; tp.start(); tp.mark('alone')", cwd=folder)
    [ours], [theirs] = (
        {it.resolve() for it in venv.glob("lib/*/site-packages")}
        for venv in (folder / "venv", tools)
    )
    (ours / "tools.pth").write_text(str(theirs))
    return python


def _build(tools: Path, folder: Path) -> Path:
    """The dev profile and the tests' target folder let it share some dependencies with them."""
    env = environment(CARGO_TARGET_DIR=os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target")))
    # Linting in the same build saves a second pass over the dependencies.
    env["RUSTC_WORKSPACE_WRAPPER"] = "clippy-driver"
    env["MATURIN_PEP517_ARGS"] = "--locked --profile dev -- -D warnings"
    run(tools / "bin/pip", "wheel", "--quiet", "--wheel-dir", folder, BINDINGS, env=env)
    [wheel] = folder.glob("tenzr_profiler-*-cp39-abi3-*.whl")
    return wheel
