#!/usr/bin/env python3
# CI tier: full
"""An app that uses tenzr builds for the browser with no `cfg`, and runs its kernels in Chromium."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import tomllib
from support.process import CACHE, ROOT, cross_rust, environment, passed, run
from support.project import PROGRAMS, Project, empty_folder

TARGET = "wasm32-unknown-unknown"


def bindgen_version() -> str:
    """The program that writes the JavaScript must have the library's version."""
    packages = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    return next(f"={it['version']}" for it in packages if it["name"] == "wasm-bindgen")


def build_app() -> Path:
    rust = cross_rust()
    dependencies = f"""
        [lib]
        crate-type = ["cdylib"]

        [dependencies]
        console_error_panic_hook = "0.1"
        futures-channel = "0.3"
        tenzr = {{ path = {json.dumps(str(ROOT))}, features = ["wgpu-30-auto"] }}
        tracing = "0.1"
        tracing-subscriber = "0.3"
        wasm-bindgen = "{bindgen_version()}"
        wasm-bindgen-futures = "0.4"
    """
    project = Project("web", dependencies, {"lib.rs": (PROGRAMS / "web/app.rs").read_text()})
    settings = environment(
        RUSTC=str(rust / "bin/rustc"),
        RUSTFLAGS="-Dwarnings",
        CARGO_TARGET_DIR=str(rust / "build"),
        CARGO_PROFILE_DEV_DEBUG="false",
    )
    # One page cannot hold two versions of wgpu, so the other features are only compiled.
    others = ("wgpu-31-auto", "tls-ring")
    for command in (["check", *(f"--features=tenzr/{it}" for it in others)], ["build"]):
        run(
            rust / "bin/cargo", *command, "-q", "--target", TARGET, cwd=project.folder, env=settings
        )
    return rust / f"build/{TARGET}/debug/web.wasm"


def make_page(wasm: Path) -> Path:
    dependencies = f'[dependencies]\nwasm-bindgen-cli-support = "{bindgen_version()}"\n'
    sources = {"main.rs": (PROGRAMS / "web/bindgen.rs").read_text()}
    folder = empty_folder("page")
    run(Project("bindgen", dependencies, sources).build("bindgen").program, wasm, folder)
    return folder


def main() -> None:
    page = make_page(build_app())
    passed("the app builds for the browser, with no warning")
    run("bash", "-c", "source scripts/lib/common.sh && need_browser")
    settings = environment(NODE_PATH=str(CACHE / "playwright/node_modules"))
    script = ROOT / ".ci/checks/viewers/run-app.js"
    output = run("node", script, str(shutil.which("chromium")), page, env=settings)
    assert output == "result 256, 0 spans\n", output
    passed("each front end runs its kernel in Chromium, context passes on, and nothing is recorded")


if __name__ == "__main__":
    main()
