#!/usr/bin/env python3
"""A folder of src/ imports only from lower levels, and no folder's files form a circle."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from support.process import ROOT, passed

SOURCE = ROOT / "src"
CRATES = ["src", "src/bin/tenzr", "integrations/vulkan", "integrations/cuda", "bindings/python/src"]
ROOTS = ["mod", "lib", "main"]
LEVELS = [
    ["error"],
    ["sys"],
    ["record"],
    ["settings"],
    ["spans"],
    ["pipeline"],
    ["layer", "export", "gpu", "format"],
    ["frontend", "analysis", "device"],
    ["marker", "profiler"],
    ["hardware", "bridge", "setup"],
    ["otel", "internal"],
]


def code(file: Path) -> str:
    """The file without its comments and unit tests, which may refer to anything."""
    tests = re.compile(r"^#\[cfg\((?:all\()?test\b.*\nmod \w+ \{", re.MULTILINE)
    text = tests.split(file.read_text())[0]
    return re.sub(r"//.*", "", text)


def files(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.rglob("*.rs")):
        if file.stem != "tests" and "tests" not in file.relative_to(folder).parts:
            yield file


def first_names(text: str, prefix: str) -> set[str]:
    """The names that follow `prefix::`, alone or in braces."""
    names = set(re.findall(rf"(?<![\w:]){prefix}::(\w+)", text))
    for group in re.findall(rf"(?<![\w:]){prefix}::\{{([^;]*)\}};", text):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^{}]*\}", "", group)))
    return names


def homes(root: Path) -> dict[str, str]:
    """The module that each name comes from, for those that `root` re-exports."""
    found: dict[str, str] = {}
    for module, names in re.findall(r"use (?:self::)?(\w+)::([^;]*);", code(root)):
        for name in re.findall(r"\w+", names):
            found.setdefault(name, module)
    return found


def between_folders() -> Iterator[str]:
    level = {folder: number for number, folders in enumerate(LEVELS) for folder in folders}
    home = homes(SOURCE / "lib.rs") | {"otel_0_32": "otel", "otel_0_33": "otel"}
    for file in files(SOURCE):
        own = Path(file.relative_to(SOURCE).parts[0]).stem
        if own in ("lib", "bin", "manual"):
            continue
        if own not in level:
            yield f"src/{own} has no level"
            continue
        for name in sorted(first_names(code(file), "crate")):
            other = name if name in level else home.get(name, own)
            if other != own and level[other] >= level[own]:
                yield f"{file.relative_to(ROOT)} imports {name} from {other}"


def within(folder: Path, path: str) -> Iterator[str]:
    """`path` names the folder's module. Its own file may use all the others, and they it."""
    root = next((it for it in (folder / f"{name}.rs" for name in ROOTS) if it.exists()), None)
    home = homes(root) if root else {}
    imports: dict[str, set[str]] = {}
    for file in files(folder):
        if file == root:
            continue
        parts = file.relative_to(folder).parts
        own = Path(parts[0]).stem
        depth = len(parts) - (file.stem == "mod")
        names = first_names(code(file), "::".join(["super"] * depth))
        names |= first_names(code(file), path)
        imports.setdefault(own, set()).update({home.get(name, name) for name in names} - {own})
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield f"{folder.relative_to(ROOT)} has a circle: {', '.join(error.args[1])}"
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and inner.name not in ("bin", "tests"):
            yield from within(inner, f"{path}::{inner.name}")


def main() -> None:
    faults = list(between_folders())
    for crate in CRATES:
        faults.extend(within(ROOT / crate, "crate"))
    if faults:
        sys.exit("imports must lead down:\n" + "\n".join(faults))
    passed("every import leads down")


if __name__ == "__main__":
    main()
