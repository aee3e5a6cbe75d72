"""Running programs from a check."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("TENZR_CI_CACHE") or Path.home() / ".cache/tenzr").resolve()
# The exit status that .ci/run reports as skipped.
SKIPPED = 77


def environment(**settings: str) -> dict[str, str]:
    """This process's environment, with `settings` in place of any that tenzr would read."""
    ours = ("OTEL_", "TENZR_GPU_", "TENZR_KEEP_", "TENZR_SPAN", "TENZR_TRACE_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    return kept | settings


def run(*command: str | Path, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    """Returns what a command prints. Its standard error is shown, and a failure is raised."""
    try:
        return subprocess.check_output(command, cwd=cwd, env=env or environment(), text=True)
    except subprocess.CalledProcessError as failure:
        print(failure.output[-10_000:], flush=True)
        raise


@contextmanager
def server(
    command: Sequence[str | Path], env: Mapping[str, str], is_ready: Callable[[], bool]
) -> Iterator[None]:
    """Starts a server and waits until it is ready. On leaving, it is stopped."""
    with subprocess.Popen(command, env=env) as process:
        try:
            while not is_ready():
                assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def install_mesa() -> None:
    """Installs Mesa's software Vulkan driver, unless it is there."""
    if not any(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")):
        packages = "mesa-vulkan-drivers libvulkan1"
        run("bash", "-c", f"source scripts/lib/common.sh && apt_install {packages}")


def install_from_conda(program: Path, *packages: str) -> None:
    """Makes the conda environment that `program` is in, unless that is there."""
    if not program.exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        assert conda, f"{program.name} comes from conda-forge, which needs micromamba or conda"
        channel = ("--override-channels", "-c", "conda-forge")
        run(conda, "create", "-q", "-y", "-p", program.parents[1], *channel, *packages)


def cross_rust() -> Path:
    """The folder of a Rust that builds for other systems. It is installed if it is missing."""
    return Path(run("bash", "-c", "source scripts/lib/common.sh && cross_rust").strip())


def data_folder() -> Path:
    """The folder of other projects' files. Without one, the check ends here and is skipped."""
    chosen = os.environ.get("TENZR_TEST_DATA")
    folder = Path(chosen or ROOT.parent / "shared/data")
    if not folder.is_dir():
        print(f"there is no {folder}", file=sys.stderr)
        sys.exit(1 if chosen else SKIPPED)
    return folder


def passed(what: str) -> None:
    print(f"ok: {what}", flush=True)
