"""Ranges in OpenTelemetry's context. It is imported only once the program has imported the SDK."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context

from ._native import _Range

INVALID_SPAN = trace.INVALID_SPAN
[SPAN_KEY] = trace.set_span_in_context(INVALID_SPAN, Context())


def _find_variable() -> ContextVar[Context]:
    """`attach` and `detach` have to nest, and ranges need not, so they set the variable itself."""
    token = context.attach(context.get_current())
    context.detach(token)
    return token.var


VARIABLE = _find_variable()
# A variable caches its last value without owning it. Before Python 3.12, the garbage collector can
# close a generator in the middle of another `set`, which then discards the table that does own it.
_last_swapped: list[Context] = []
# Under `tenzr run`, `_launches.py` has to see each context that may become current.
on_new_context: Callable[[Context], object] = id


def _passed_on(name: str) -> Any:
    def method(self: RangeSpan, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._host, name)(*args, **kwargs)

    return method


class RangeSpan(trace.Span):
    """What `get_current_span()` gives inside a range.

    It has the range's ids, for child spans, headers and logs. Everything else is passed on to the
    SDK's span around the range, where it would have gone without tenzr.
    """

    _range: _Range
    # The context before the range began. It is let go when the range ends in good order.
    _before: Context | None = None
    _host: trace.Span = INVALID_SPAN

    def get_span_context(self) -> trace.SpanContext:
        live = _live(self)
        if live is not self:
            return (live or INVALID_SPAN).get_span_context()
        trace_id, span_id, flags = self._range.ids()
        host = self._host.get_span_context()
        state = host.trace_state if host.trace_id == trace_id else None
        return trace.SpanContext(trace_id, span_id, False, trace.TraceFlags(flags), state)

    add_event = _passed_on("add_event")
    add_link = _passed_on("add_link")
    end = _passed_on("end")
    is_recording = _passed_on("is_recording")
    record_exception = _passed_on("record_exception")
    set_attribute = _passed_on("set_attribute")
    set_attributes = _passed_on("set_attributes")
    set_status = _passed_on("set_status")
    update_name = _passed_on("update_name")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)


def _live(span: Any) -> Any:
    """Passes over the ranges that ended without being taken out of the context."""
    while isinstance(span, RangeSpan) and span._range.is_stale():
        span = span._host if span._before is None else span._before.get(SPAN_KEY)
    return span


def _with_span(values: Context, span: object) -> Context:
    rest = {key: value for key, value in values.items() if key != SPAN_KEY}
    made = Context(rest if span is None else {**rest, SPAN_KEY: span})
    on_new_context(made)
    return made


def without_stale(values: Context) -> Context:
    return _with_span(values, _live(values.get(SPAN_KEY)))


def with_span_of(values: Context, other: Context) -> Context:
    return _with_span(values, other.get(SPAN_KEY))


def current_span() -> object:
    return VARIABLE.get().get(SPAN_KEY)


def swap_span(span: object) -> object:
    """Makes `span` current, and returns the one that was. Baggage stays as it is."""
    values = VARIABLE.get()
    earlier = values.get(SPAN_KEY)
    if earlier is not span:
        _last_swapped[:] = [values := _with_span(values, span)]
        _pinned = copy_context()  # For the reason that `_Turns` gives.
        VARIABLE.set(values)
    return earlier


def describe(span: trace.Span) -> tuple[tuple[int, int, int], bool, str, int | None, bool]:
    """The ids of an SDK's span, whether it is remote, its `tracestate`, its start, and whether it
    has a parent in this process."""
    ids = span.get_span_context()
    state = ids.trace_state.to_header() if ids.trace_state else ""
    start_ns = getattr(span, "start_time", None)
    parent = getattr(span, "parent", None)
    is_nested = parent is not None and not parent.is_remote
    return (ids.trace_id, ids.span_id, ids.trace_flags), ids.is_remote, state, start_ns, is_nested


def resource(span: trace.Span | None) -> dict[str, object] | None:
    """What the SDK says of this service, less what it says of itself and of one process."""
    found = getattr(span, "resource", None)
    if found is None:
        found = getattr(trace.get_tracer_provider(), "resource", None)
    if found is None:
        return None
    return {
        key: value
        for key, value in found.attributes.items()
        if isinstance(value, (str, int, float))
        and not key.startswith("telemetry.sdk.")
        and (key != "process.pid" or value == os.getpid())
    }
