"""`send_profile`."""

from __future__ import annotations

import os
import tempfile
from typing import Protocol

from ._native import _send_file


class Profile(Protocol):
    def export_chrome_trace(self, path: str, /) -> object: ...


def send_profile(profile: Profile | str | os.PathLike[str], *, max_spans: int | None = None) -> str:
    """Sends a finished `torch.profiler` profile, or any trace file that `tenzr report` reads, under
    the current range or span. Returns the trace's id once all is delivered.

    With `max_spans`, only the longest are sent, and the other kernels are summed up. PyTorch lets a
    profile be exported only once: if you also want its file, export that and pass the path.
    """
    if isinstance(profile, (str, os.PathLike)):
        return _send_file(profile, os.path.basename(profile), max_spans)
    if not hasattr(profile, "export_chrome_trace"):
        raise TypeError(f"expected a torch.profiler profile or a path, not {profile!r}")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "profile.json")
        profile.export_chrome_trace(path)
        if not os.path.exists(path):
            raise ValueError("the profile has recorded nothing; has it been started and stopped?")
        return _send_file(path, "torch.profiler", max_spans)
