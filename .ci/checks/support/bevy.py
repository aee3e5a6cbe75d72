"""The examples of tenzr-bevy, and a display for their windows."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from .display import x_server
from .process import ROOT, environment, install_mesa, run
from .project import metadata

CRATE = ROOT / "integrations/bevy"
# wesl, Bevy's shader compiler, asks for Rust 1.97 and builds on 1.95.
OPTIONS = ("--locked", "--ignore-rust-version", "--quiet")
# Vulkan's validation layer is slow, and Debian's logs errors about naga's shaders.
QUIET = {"RUST_LOG": "", "WGPU_VALIDATION": "0"}


def build_settings() -> dict[str, str]:
    """Clippy runs inside the one build, so that Bevy is compiled only once."""
    clippy = shutil.which("clippy-driver")
    assert clippy, "clippy-driver is not on the PATH; run `rustup component add clippy`"
    return environment(
        CARGO_TARGET_DIR=metadata()["target_directory"],
        RUSTC_WORKSPACE_WRAPPER=clippy,
        CLIPPY_ARGS="-Dwarnings",
    )


def examples(*selection: str) -> dict[str, str]:
    """Builds what cargo's options select, and returns each program by its name."""
    build = ("cargo", "build", *OPTIONS, *selection, "--message-format=json-render-diagnostics")
    messages = map(json.loads, run(*build, cwd=CRATE, env=build_settings()).splitlines())
    return {it["target"]["name"]: it["executable"] for it in messages if it.get("executable")}


@contextmanager
def display() -> Iterator[str]:
    install_mesa()
    packages = "xvfb libxcursor1 libxi6 libxkbcommon-x11-0"
    install = f"dpkg -s {packages} >/dev/null 2>&1 || apt_install {packages}"
    run("bash", "-c", f"source scripts/lib/common.sh; {install}")
    with x_server() as name:
        yield name
