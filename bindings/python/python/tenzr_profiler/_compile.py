"""Lets `torch.compile(fullgraph=True)` pass over tenzr's calls, which otherwise break its graph.

The compiler fuses and reorders the work in a graph, so no range inside one could be true. The work
goes under the range around the compiled call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _native
from ._imports import when_imported
from ._launches import run_backward

# Whether the compiler is reading the caller, and may not break its graph.
is_in_whole_graph: Callable[[], bool] = bool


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
    global is_in_whole_graph
    import torch  # type: ignore[import-not-found, unused-ignore]

    def forbids_breaks() -> bool:
        return bool(dynamo.symbolic_convert.InstructionTranslator.current_tx().one_graph)

    dynamo.assume_constant_result(forbids_breaks)
    dynamo.eval_frame.skip_code(run_backward.__code__)

    def stand_in_for(original: Any, result: Callable[[], object]) -> None:
        outside_graph = dynamo.disable(lambda *args, **kwargs: original(*args, **kwargs))

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return result() if forbids_breaks() else outside_graph(*args, **kwargs)

        dynamo.substitute_in_graph(original, skip_signature_check=True)(stand_in)

    def is_in_whole_graph() -> bool:
        return bool(torch.compiler.is_dynamo_compiling()) and forbids_breaks()

    # The compiler can call a class only where it is named.
    stand_in_for(_native.annotate.__new__, lambda: _NoRange())
    for function in (_native.mark, _native.set_attribute):
        stand_in_for(function, lambda: None)
    for counter in (_native.range_push, _native.range_pop, _native.range_start):
        stand_in_for(counter, lambda: 0)
    stand_in_for(_native.range_stop, lambda: True)
