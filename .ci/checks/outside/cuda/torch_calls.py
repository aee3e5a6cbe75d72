"""Compiles code that has ranges in it, and sends a profile. It prints the trace's id."""

from __future__ import annotations

from importlib import import_module
from typing import Any

tp: Any = import_module("tenzr_profiler")
torch: Any = import_module("torch")


def shift(values: Any) -> Any:
    return values + 1


decorated = tp.annotate("shift")(shift)


def model(values: Any) -> Any:
    with tp.annotate("double", attributes={"rows": 2}):
        tp.range_push("inner")
        tp.mark("here")
        values = decorated(values) * 2
        tp.range_pop()
    return values


def with_breaks(values: Any) -> Any:
    tp.range_push("pushed")
    with tp.annotate("broken"):
        values = values * 3
    print(end="")
    tp.range_pop()
    return values


compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
with tp.annotate("request"):
    request = tp.current_traceparent()
    assert torch.compile(with_breaks, backend="aot_eager")(torch.ones(2)).tolist() == [3, 3]
    assert tp.current_traceparent() == request
    assert compiled(torch.ones(2)).tolist() == [4, 4]
    with torch.profiler.profile() as profile:
        decorated(torch.ones(8, 8) @ torch.ones(8, 8))
    print(tp.send_profile(profile))
