#!/usr/bin/env python3
"""A new project runs the README's code and the manual's scopes, and `cargo install` works."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
from pathlib import Path

from support.jaeger import Jaeger, named
from support.manual import code_blocks
from support.process import ROOT, environment, passed, run
from support.project import PROGRAMS, Project, cargo, empty_folder, metadata

BESIDE = 'path = "../tenzr"'
UNRELATED_OPENTELEMETRY = 'opentelemetry = "0.27"\n'
PARENTS = {
    "gpu_kernel: sine": "engine",
    "gpu_kernel: forward": "request",
    "gpu_kernel: matmul": "gpu_kernel: forward",
    "gpu_kernel: post": "frame",
    "gpu_kernel: blur": "gpu_kernel: post",
}


def git_url() -> str:
    """A repository of the working tree: the checkout may be shallow, or have changes."""
    folder = empty_folder("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ["user.name=CI", "user.email=ci@example.invalid", "commit.gpgsign=false"]
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Snapshot"]):
        run(*git, *command, cwd=folder)
    return folder.as_uri()


def unpack_package() -> Path:
    """Puts what `cargo package` makes where the README's dependency line looks for it."""
    cargo("package", "--quiet", "--locked", "--no-verify", "--allow-dirty")
    [version] = [it["version"] for it in metadata()["packages"] if it["name"] == "tenzr"]
    archive = Path(metadata()["target_directory"]) / f"package/tenzr-{version}.crate"
    # With the archive's own fixed times, cargo would take an earlier build for fresh.
    folder = empty_folder("tenzr")
    run("tar", "-xzmf", archive, "--strip-components=1", cwd=folder)
    return folder


def readme_runs(jaeger: Jaeger, name: str, dependencies: str) -> Project:
    sources = {"main.rs": (PROGRAMS / "readme.rs").read_text()}
    guide = code_blocks("docs/scopes.md", "rust")
    for snippet in code_blocks("README.md", "rust") + [it for it in guide if "\npub fn " in it]:
        [function] = re.findall(r"^pub fn (\w+)", snippet, re.MULTILINE)
        assert f"mod {function};" in sources["main.rs"], f"nothing calls the README's {function}"
        sources[f"{function}.rs"] = snippet
    project = Project(name, dependencies + 'pollster = "0.4"\n', sources)

    settings = jaeger.environment(name) | {"TENZR_GPU_TRACE_ALL": "true"}
    run(project.build(name).program, env=settings)
    traces = jaeger.traces(name, spans=len(PARENTS) + 3)
    spans = [span for trace in traces for span in trace]
    assert len(traces) == 3, traces
    for child, parent in PARENTS.items():
        assert named(spans, child).parent == named(spans, parent).id, spans
    passed(f"{name}: the README's code gives GPU spans under the right spans")
    return project


def remove_old_build_scripts() -> None:
    """`cargo install --git` would use their output again, whatever has changed since."""
    sources = run("git", "ls-files", "build.rs", "src", "integrations/vulkan").splitlines()
    changed = max((ROOT / name).stat().st_mtime for name in sources if (ROOT / name).exists())
    for folder in Path(metadata()["target_directory"]).glob("debug/build/tenzr-*"):
        if all(file.stat().st_mtime < changed for file in folder.iterdir()):
            shutil.rmtree(folder)


def command_installs(source: str, *location: str | Path) -> None:
    home = empty_folder("installed")
    install = ("install", "--quiet", "--debug", "--locked", "--features=cli", "--root", home)
    cargo(*install, *location, cwd=home)
    kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 5, "dur": 40}
    (home / "trace.json").write_text(json.dumps({"traceEvents": [kernel]}))
    report = json.loads(run(home / "bin/tenzr", "report", "trace.json", "--json", cwd=home))
    assert [device["busy_us"] for device in report["devices"]] == [40], report
    traced = (home / "bin/tenzr", "run", "--output", "run.json", "--", "vulkaninfo", "--summary")
    ran = subprocess.run(
        traced, cwd=home, env=environment(), capture_output=True, text=True, check=False
    )
    # The layer has loaded if it can name the device on which nothing ran.
    assert ran.returncode == 0 and "no GPU work was measured on" in ran.stderr, ran.stderr
    passed(f"the command installs from {source}, reports on a trace, and carries its Vulkan layer")


def main() -> None:
    [dependencies] = code_blocks("README.md", "toml")
    assert BESIDE in dependencies, dependencies
    url = git_url()
    package = unpack_package()
    with Jaeger.start() as jaeger:
        readme_runs(jaeger, "from-git", dependencies.replace(BESIDE, f'git = "{url}"'))
        readme_runs(jaeger, "from-package", dependencies)
        with_otel = dependencies.replace('"wgpu-30-auto"', '"wgpu-30-auto", "otel-0_33"')
        project = readme_runs(jaeger, "two-versions", with_otel + UNRELATED_OPENTELEMETRY)
        assert (project.folder / "Cargo.lock").read_text().count('name = "opentelemetry"\n') == 2
    run("bash", "-c", "source scripts/lib/common.sh; has vulkaninfo || apt_install vulkan-tools")
    remove_old_build_scripts()
    command_installs("a git URL", "--git", url, "tenzr")
    command_installs("the package", "--path", package)


if __name__ == "__main__":
    main()
