"""Lets `torch.compile` pass over tenzr's calls, which would otherwise break its graph.

The compiler fuses and reorders the work in a graph, so no range inside one could be true. The work
goes under the range around the compiled call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _native
from ._imports import when_imported

# Whether the compiler is reading the caller, rather than the interpreter running it.
is_tracing: Callable[[], bool] = bool


class _NoRange:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: object) -> object:
        return function


def install_hooks() -> None:
    when_imported("torch._dynamo", _substitute)


def _substitute(dynamo: Any) -> None:
    global is_tracing
    import torch  # type: ignore[import-not-found, unused-ignore]

    is_tracing = torch.compiler.is_dynamo_compiling
    stand_ins: dict[Any, Callable[..., object]] = {
        _native.annotate.__new__: lambda *_, **__: _NoRange(),
        _native.mark: lambda *_, **__: None,
        _native.set_attribute: lambda *_, **__: None,
        _native.range_push: lambda *_, **__: 0,
        _native.range_pop: lambda *_, **__: 0,
        _native.range_start: lambda *_, **__: 0,
        _native.range_stop: lambda *_, **__: True,
    }
    for original, stand_in in stand_ins.items():
        dynamo.substitute_in_graph(original, skip_signature_check=True)(stand_in)
