"""Under `tenzr run`, notes what a launch needs in order to find its parent without the GIL."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import weakref
from typing import Any

from . import _native
from ._imports import when_imported

_CURRENT_GRAPH_TASK = "_ZN5torch8autograd25get_current_graph_task_idEv"


def install_hooks() -> None:
    if _native._offer_parents():
        atexit.register(_native._withdraw_parents)
        when_imported("opentelemetry.sdk.trace", _follow_spans)
        when_imported("torch", _follow_backward)


def _note_context(context: object) -> None:
    if not _native._note_context(context):
        return
    try:
        weakref.finalize(context, _native._forget_context, id(context)).atexit = False
    except TypeError:
        _native._forget_context(id(context))


def _follow_spans(_: object) -> None:
    from opentelemetry.context.contextvars_context import ContextVarsRuntimeContext

    if (otel := _native._opentelemetry()) is None:
        return
    attach = ContextVarsRuntimeContext.attach

    @functools.wraps(attach)
    def watched(self: Any, context: Any) -> Any:
        _note_context(context)
        return attach(self, context)

    ContextVarsRuntimeContext.attach = watched  # type: ignore[method-assign]
    _native._follow_variable(otel.VARIABLE)
    otel.on_new_context = _note_context  # type: ignore[attr-defined]
    _note_context(otel.VARIABLE.get())


def _follow_backward(torch: Any) -> None:
    import ctypes

    library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD | os.RTLD_LAZY)
    address = ctypes.cast(library[_CURRENT_GRAPH_TASK], ctypes.c_void_p).value
    _native._follow_graph_tasks(address or 0)
    run = torch.autograd._engine_run_backward
    torch.autograd._engine_run_backward = functools.wraps(run)(functools.partial(run_backward, run))


def run_backward(run: Any, roots: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Compiled autograd would take the hook into its graph.
    compiler = sys.modules.get("torch._dynamo.compiled_autograd")
    if getattr(compiler, "compiled_autograd_enabled", False):
        return run(roots, *args, **kwargs)
    call = _native._Backward()
    hooks = []
    for root in roots:
        if node := getattr(root, "grad_fn", None) or getattr(root, "node", None):
            hooks.append(node.register_prehook(call))
    try:
        return run(roots, *args, **kwargs)
    finally:
        for hook in hooks:
            hook.remove()
        call.end()
