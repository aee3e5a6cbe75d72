"""The programs that test_processes.py runs: `python programs.py NAME [ARGUMENT]`."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import gc
import itertools
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any

import tenzr_profiler as tp


def task(traceparent: str | None) -> None:
    with tp.annotate("task", traceparent=traceparent):
        tp.record_stream_kernel("gemm", 0, 5)


def ends(how: str) -> None:
    atexit.register(tp.mark, "atexit")
    task(None)
    tp.range_push("left open")
    if how == "interrupt":
        raise KeyboardInterrupt
    sys.exit(3)


def flushes() -> None:
    with tp.trace("block.json"):
        task(None)
    tp.flush()


def timed() -> None:
    start_ns = time.time_ns() - 5_000_000
    tp.record_stream_kernel("gemm", 0, 250, start_ns=start_ns)
    tp.record_memory_transfer("copy", 8, True, 250, start_ns=start_ns)
    tp.record_collective_comm("sum", 8, 250, start_ns=start_ns)
    print(start_ns)


class _Unprintable(Exception):
    def __str__(self) -> str:
        raise RuntimeError


def raises() -> None:
    errors = (ValueError("bad batch"), _Unprintable(), StopIteration(), asyncio.CancelledError())
    for error in errors:
        with tp.annotate("caught"), suppress(type(error)), tp.annotate(type(error).__name__):
            raise error


def sdk_exports_by_itself(capture: str = "") -> None:
    """Prints the parent of each span that the SDK exports."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    span = provider.get_tracer("test").start_as_current_span
    with tp.trace(capture) if capture else nullcontext():
        with span("request"), tp.annotate("infer"), span("fetch"):
            pass
        with tp.annotate("job"), span("query"):
            pass
    spans = exporter.get_finished_spans()
    names = {it.context.span_id: it.name for it in spans}
    for it in spans:
        print(it.name, it.parent and names.get(it.parent.span_id, "missing"))


def odd_values() -> None:
    attributes = {"loss": float("nan"), "best": float("-inf"), "rows": [0.5] * 1_200_000}
    with suppress(ValueError), tp.annotate("x" * 5_000_000, attributes=attributes):
        raise ValueError("y" * 5_000_000)


def beside_the_sdk(when: str) -> None:
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider, sampling

    if when == "late":
        tp.name_device(0, "used before the SDK is set up")
    resource = Resource.create({"service.name": "in code", "service.version": "3"})
    provider = TracerProvider(sampling.ALWAYS_ON, resource)
    if when == "global":
        trace.set_tracer_provider(provider)
        task(None)
    else:
        with provider.get_tracer("test").start_as_current_span("request"):
            task(None)


def stopped() -> None:
    task(None)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)


def drained() -> None:
    """Ends as uvicorn does."""
    task(None)
    earlier = signal.signal(signal.SIGTERM, lambda *_: task(None))
    assert earlier == signal.SIG_DFL
    signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, earlier)
    signal.raise_signal(signal.SIGTERM)
    print("it ran on")


def pool(method: str) -> None:
    """Leaving the block sends the workers SIGTERM."""
    with tp.annotate("main"), multiprocessing.get_context(method).Pool(2) as workers:
        workers.map(task, [tp.current_traceparent()] * 4, chunksize=1)


def executor(method: str) -> None:
    with tp.annotate("main"), ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        list(pool.map(task, [tp.current_traceparent()] * 4))


def _leave_a_thread() -> None:
    def late() -> None:
        threading.main_thread().join()
        task(None)

    threading.Thread(target=late).start()


def late_thread() -> None:
    multiprocessing.get_context("fork").Process(target=_leave_a_thread).start()


def _get_stuck(ready: Any, own_handler: bool) -> None:
    if own_handler:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    task(None)
    ready.send(None)
    # Where no handler written in Python could run: in C, with the GIL.
    if not own_handler:
        sum(itertools.repeat(0, 10**11))
    time.sleep(60)


def terminated(handler: str) -> None:
    wait, ready = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=_get_stuck, args=(ready, handler == "own"))
    worker.start()
    wait.recv()
    worker.terminate()
    worker.join()
    print(worker.exitcode)


def _await_order(connection: Any) -> None:
    task(None)
    connection.send(None)
    print(connection.recv(), flush=True)


def ordered_after_termination() -> None:
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=_await_order, args=(theirs,))
    worker.start()
    ours.recv()
    worker.terminate()
    worker.join(1)
    ours.send("it ran on")
    worker.join()
    print(worker.exitcode)


def terminated_after_a_bare_fork() -> None:
    if os.fork() == 0:
        task(None)
        signal.raise_signal(signal.SIGTERM)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))


def bare_fork() -> None:
    if os.fork() == 0:
        task(None)
        os._exit(3)
    print(os.waitstatus_to_exitcode(os.wait()[1]))


def _batches() -> Iterator[None]:
    with tp.annotate("file"):
        yield


class _Closing:
    @tp.annotate()
    def __del__(self) -> None:
        pass


def collected(what: str) -> None:
    """Has the garbage collector end a range at each allocation in turn of a `ContextVar.set`."""
    variable = contextvars.ContextVar[int]("theirs")
    for allocations in list(range(24)) * 3:
        gc.collect(0)
        gc.set_threshold(700)
        cycle: list[Any] = []
        if what == "finalizer":
            cycle.append(_Closing())
        else:
            cycle.append((tp.annotate()(_batches) if what == "decorated" else _batches)())
            next(cycle[0])
        cycle.append(cycle)
        del cycle
        gc.set_threshold(gc.get_count()[0] + allocations)
        if what == "finalizer":
            with tp.annotate("outer"):
                task(None)
        else:
            variable.set(allocations)
    gc.collect()
    assert tp.current_traceparent() is None


def relay(how: str) -> None:
    """Each range begins inside the one before. Prints the bytes that stay for each."""
    rounds, context, last = 100_000, contextvars.Context(), tp.annotate("first")
    last.__enter__()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(rounds):
        scope = tp.annotate("next")
        if how == "tasks":
            context.run(scope.__enter__)
            ours, context = context, context.copy()
            ours.run(scope.__exit__, None, None, None)
        else:
            scope.__enter__()
            last.__exit__(None, None, None)
            last = scope
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(grown * (1 if sys.platform == "darwin" else 1024) // rounds)


def forks() -> None:
    """Each child is forked while a thread records, and leaves the blocks that it inherited."""
    done = threading.Event()

    def record() -> None:
        while not done.wait(0.001):
            tp.mark("noise")
            tp.analyze_trace()

    thread = threading.Thread(target=record)
    with tp.trace("parent.json"), tp.Sampler("cpu"), tp.annotate("main"):
        thread.start()
        for _ in range(10):
            if os.fork() == 0:
                assert not tp.is_enabled()
                tp.start()
                task(None)
                assert tp.analyze_trace().total_events == 2
                break
            assert os.wait()[1] == 0
        else:
            done.set()
            thread.join()


if __name__ == "__main__":
    if "WITH_SDK" in os.environ:
        import opentelemetry.sdk.trace  # noqa: F401 (ranges join its context from here on)
    globals()[sys.argv[1]](*sys.argv[2:])
