"""Running programs from a check."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("TENZR_CI_CACHE") or Path.home() / ".cache/tenzr").resolve()


def environment(**settings: str) -> dict[str, str]:
    """This process's environment, with `settings` in place of any that tenzr would read."""
    ours = ("OTEL_", "TENZR_GPU_", "TENZR_KEEP_", "TENZR_SPAN", "TENZR_TRACE_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    return kept | settings


def run(*command: str | Path, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    """Returns what a command prints. Its standard error is shown, and a failure is raised."""
    return subprocess.check_output(command, cwd=cwd, env=env or environment(), text=True)


def install_mesa() -> None:
    """Installs Mesa's software Vulkan driver, unless it is there."""
    if not any(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")):
        packages = "mesa-vulkan-drivers libvulkan1"
        run("bash", "-c", f"source scripts/lib/common.sh && apt_install {packages}")


def passed(what: str) -> None:
    print(f"ok: {what}", flush=True)
