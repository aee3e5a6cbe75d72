"""Builds the wheel with maturin, and puts the `tenzr` command in it.

maturin builds either a module or a program. It does install what is in the module's data folder.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-not-found, unused-ignore]

DATA = Path("tenzr_profiler._native.data")


def __getattr__(name: str) -> Any:
    return getattr(maturin, name)


def _build_command() -> str:
    options = shlex.split(os.environ.get("MATURIN_PEP517_ARGS", ""))
    profile = options[options.index("--profile") + 1] if "--profile" in options else "release"
    cargo = "cargo build --locked --manifest-path ../../Cargo.toml --features cli --bin tenzr"
    output = subprocess.check_output(
        [*cargo.split(), "--profile", profile, "--message-format", "json-render-diagnostics"]
    )
    messages = map(json.loads, output.splitlines())
    return next(str(it["executable"]) for it in messages if it.get("executable"))


@contextmanager
def _command_in_data() -> Iterator[None]:
    command = _build_command()
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(command, DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)


def build_wheel(*args: Any, **kwargs: Any) -> Any:
    with _command_in_data():
        return maturin.build_wheel(*args, **kwargs)


def build_editable(*args: Any, **kwargs: Any) -> Any:
    with _command_in_data():
        return maturin.build_editable(*args, **kwargs)
