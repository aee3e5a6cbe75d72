#!/usr/bin/env python3
"""The public API is the one in api/snapshot.txt, and has no foreign type where none is allowed.

With --update, it writes the snapshot instead of comparing with it. Either way, an item of the last
release may be gone only if CHANGELOG.md names it."""

from __future__ import annotations

import difflib
import re
import sys
from pathlib import Path

from support.process import ROOT, environment, passed, run
from support.project import PROGRAMS, RELEASE, Project, empty_folder, metadata, released_text

SNAPSHOT = ROOT / ".ci/checks/api/snapshot.txt"

# A layer cannot be one without these.
LAYER = {"tracing_core", "tracing_subscriber"}
# The crates whose types may appear, by the path of tenzr's that the item must have.
ALLOWED = {
    "": {"tenzr", "core", "alloc", "std"},
    "tenzr::TenzrLayer": LAYER,
    "tenzr::WithTraceIds": LAYER,
    "tenzr::Builder::event_level": {"tracing_core"},
    "tenzr::nvtx::NvtxLayer": LAYER,
    "tenzr::roctx::RoctxLayer": LAYER,
    # The trait extends `tracing::Span`, and its helpers take the `HeaderMap` of http 1.
    "tenzr::SpanExt": {"tracing", "http"},
    "tenzr::wgpu_30": {"wgpu", "wgpu_types", "wgpu_profiler"},
    "tenzr::wgpu_31": {"wgpu", "wgpu_types"},
    "tenzr::otel_0_32": {"tracing", "opentelemetry", "opentelemetry_sdk"},
    "tenzr::otel_0_33": {"tracing", "opentelemetry", "opentelemetry_sdk"},
}

# The auto traits that programs rely on stay. These are unstable, or of no use to name.
NOISE = re.compile(r"^impl(<.*?>)? !?core::marker::(Freeze|Unpin|UnsafeUnpin|StructuralPartialEq) ")
METHOD = re.compile(r"^pub (unsafe )?fn ([\w:]*::[A-Z]|u64::)")


def rustdoc_json() -> Path:
    """JSON output is unstable. Allowing it for rustdoc alone keeps the dependencies' builds."""
    rustdoc = empty_folder("rustdoc") / "rustdoc"
    rustdoc.write_text('#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n')
    rustdoc.chmod(0o755)
    command = ("cargo", "rustdoc", "--quiet", "--locked", "--all-features", "--lib", "--")
    json = ("-Zunstable-options", "--output-format=json")
    run(*command, *json, env=environment(RUSTDOC=str(rustdoc)))
    return Path(metadata()["target_directory"]) / "doc/tenzr.json"


def public_items() -> list[str]:
    dependencies = '[dependencies]\npublic-api = { version = "0.52", default-features = false }\n'
    project = Project("list-api", dependencies, {"main.rs": (PROGRAMS / "list_api.rs").read_text()})
    lines = run(project.build("list-api").program, rustdoc_json()).splitlines()
    items, in_trait_impl = [], False
    for line in lines:
        if line.startswith(("impl", "pub trait")):
            in_trait_impl = line.startswith("impl") and " for " in line
        # The trait says what its methods are.
        if not NOISE.match(line) and not (in_trait_impl and METHOD.match(line)):
            items.append(line)
    return items


def foreign_crates(item: str) -> set[str]:
    allowed = set().union(*(crates for path, crates in ALLOWED.items() if path in item))
    return set(re.findall(r"(?<![\w:])([a-z]\w*)::", item)) - allowed


def without_private_parts(item: str) -> str:
    """No program can name the module of a trait that seals another, a private field, or the name
    that an `impl` gives to a lifetime."""
    item = re.sub(r"<'\w+>(?=::)", "", item)
    return re.sub(r"tenzr(::\w+)*::sealed::|(?<=\w)\(_(, _)*\)$", "", item)


def is_in_changelog(item: str) -> bool:
    name = re.findall(r"tenzr(?:::\w+)*::(\w+)", item)[0]
    return re.search(rf"`[\w:]*\b{name}\b", (ROOT / "CHANGELOG.md").read_text()) is not None


def main() -> None:
    items = public_items()
    leaks = [f"{', '.join(crates)} in: {it}" for it in items if (crates := foreign_crates(it))]
    if leaks:
        sys.exit("foreign types in the API:\n" + "\n".join(leaks))
    passed("no foreign type is where it is not allowed")

    now = set(map(without_private_parts, items))
    released = released_text(str(SNAPSHOT.relative_to(ROOT))).splitlines()
    gone = [item for item in released if without_private_parts(item) not in now]
    if untold := [item for item in gone if not is_in_changelog(item)]:
        sys.exit(f"programs written for {RELEASE} need:\n" + "\n".join(untold))
    passed(f"the changelog names each of the {len(gone)} items that have gone since {RELEASE}")

    if sys.argv[1:] == ["--update"]:
        SNAPSHOT.write_text("".join(f"{item}\n" for item in items))
    known = SNAPSHOT.read_text().splitlines()
    changes = list(difflib.unified_diff(known, items, "snapshot", "now", lineterm="", n=0))
    if changes:
        print(*changes, sep="\n")
        sys.exit("the API changed. Each addition is permanent; if it is meant, use --update")
    passed(f"the API has the snapshot's {len(items)} lines")


if __name__ == "__main__":
    main()
