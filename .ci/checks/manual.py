#!/usr/bin/env python3
"""The manual's links resolve, and its Rust code is among the doctests."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from support.process import ROOT, passed, run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
DOCTESTS = ROOT / "src/manual.rs"

CODE_BLOCK = re.compile(r"^```(\S*)\n.*?^```$", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
MENTION = re.compile(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?")


def prose(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives a page's headings."""
    headings = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link: str, source: Path, folder: Path) -> bool:
    name, _, anchor = link.partition("#")
    target = folder / name if name else source
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links() -> Iterator[str]:
    for page in PAGES:
        for link in LINK.findall(prose(page)):
            if not resolves(link, page, page.parent):
                yield f"{page.relative_to(ROOT)}: the link to {link} leads nowhere"


def broken_mentions() -> Iterator[str]:
    """Pages that are named in code, scripts and messages."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listing.split("\0"):
        source = ROOT / name
        if source.is_file() and source not in PAGES:
            for mention in MENTION.findall(source.read_text(errors="replace")):
                if not resolves(mention, source, ROOT):
                    yield f"{name}: there is no {mention}"


def uncompiled_code() -> Iterator[str]:
    doctests = DOCTESTS.read_text()
    for page in PAGES:
        name = page.relative_to(ROOT)
        tags = [tag for tag in CODE_BLOCK.findall(page.read_text()) if tag.startswith("rust")]
        if tags and f'include_str!("../{name}")' not in doctests:
            yield f"{name} has Rust code, so list it in {DOCTESTS.relative_to(ROOT)}"
        if any("ignore" in tag for tag in tags):
            yield f"{name} has Rust code that the doctests ignore"


def main() -> None:
    problems = [*broken_links(), *broken_mentions(), *uncompiled_code()]
    if problems:
        sys.exit("\n".join(problems))
    passed(f"{len(PAGES)} pages, whose links resolve and whose code is tested")


if __name__ == "__main__":
    main()
