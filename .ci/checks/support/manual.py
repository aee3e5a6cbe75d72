"""The examples in the README and the manual."""

from __future__ import annotations

import re

from .process import ROOT


def code_blocks(page: str, language: str) -> list[str]:
    """`page` is a path from the repository's root."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())
