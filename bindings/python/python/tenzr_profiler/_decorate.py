"""`annotate` as a decorator. Each wrapper is the kind of function that it wraps."""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from . import _compile
from ._native import _current, _opentelemetry, annotate

Function = Callable[..., Any]
# Calls that overlap on one thread each make their own, so that none can end another's range.
NewScope = Callable[[], annotate]


def decorate(function: Function, keywords: dict[str, Any]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(function.__func__, keywords))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"annotate() decorates functions, not {function!r}")
    if keywords["name"] is None:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        keywords = keywords | {"name": name}
    new_scope = functools.partial(annotate, **keywords)
    if inspect.isasyncgenfunction(function):
        wrap = _async_generator
    elif inspect.iscoroutinefunction(function):
        wrap = _coroutine
    elif inspect.isgeneratorfunction(function):
        wrap = _generator
    else:
        wrap = _plain
    return functools.wraps(function)(wrap(function, new_scope))


def _plain(function: Function, new_scope: NewScope) -> Function:
    scope = new_scope()

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _compile.is_in_whole_graph():
            return function(*args, **kwargs)
        with scope:
            return function(*args, **kwargs)

    return wrapper


def _coroutine(function: Function, new_scope: NewScope) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with new_scope():
            return await function(*args, **kwargs)

    return wrapper


class _Turns:
    """Swaps the current range and span of a generator with its consumer's: they share a context."""

    def __init__(self) -> None:
        self._other = _current.get(None)
        self._otel = _opentelemetry()
        self._other_span = self._otel and self._otel.current_span()

    def __enter__(self) -> None:
        self.__exit__(None)

    def __exit__(self, kind: object, *_: object) -> None:
        # Before Python 3.12, a `set` crashes if it runs the garbage collector and a finalizer calls
        # `set` too, unless a copy keeps the context's table alive. If we are that finalizer, the
        # copy has to outlast us, and a cycle does.
        pinned: list[object] = [contextvars.copy_context()]
        if kind is GeneratorExit and sys.version_info < (3, 12):
            pinned.append(pinned)
        other, self._other = self._other, _current.get(None)
        _current.set(other)
        if self._otel:
            self._other_span = self._otel.swap_span(self._other_span)


# These two keep no item, argument or exception longer than its step, as each may hold a tensor.


def _generator(function: Function, new_scope: NewScope) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner, turns = function(*args, **kwargs), _Turns()
        del args, kwargs
        step = inner.send
        passing: list[Any] = [None]
        with turns, new_scope():
            while True:
                try:
                    passing.append(step(passing.pop()))
                except StopIteration as end:
                    return end.value
                try:
                    with turns:
                        step, passing = inner.send, [(yield passing.pop())]
                except BaseException as error:  # noqa: BLE001 (it is passed on)
                    step, passing = inner.throw, [error]

    return wrapper


def _async_generator(function: Function, new_scope: NewScope) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner, turns = function(*args, **kwargs), _Turns()
        del args, kwargs
        with turns, new_scope():
            passing: list[Any] = [_first_step(inner)]
            while True:
                try:
                    passing.append(await passing.pop())
                except StopAsyncIteration:
                    return
                try:
                    with turns:
                        passing = [inner.asend((yield passing.pop()))]
                except BaseException as error:  # noqa: BLE001 (it is passed on)
                    passing = [inner.athrow(error)]

    return wrapper


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hides `inner` from the event loop, which would otherwise race its wrapper to close it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
