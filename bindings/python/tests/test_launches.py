"""What the module answers when the library of `tenzr run` asks for the parent of a launch."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="`tenzr run` is for Linux")

PROGRAM = """
import ctypes, os, sys, threading
import tenzr_profiler as tp

engine = ctypes.CDLL(os.environ["TENZR_RUN_FOLDER"] + "/libtenzr_vulkan.so")
engine.submit.restype = ctypes.c_uint64

def builtin(name, bound=None):
    new = ctypes.pythonapi.PyCFunction_NewEx
    new.restype = ctypes.py_object
    return new(ctypes.byref(ctypes.c_char.in_dll(engine, name)), bound, None)

def current():
    header = tp.current_traceparent()
    return int(header.split("-")[2], 16) if header else 0

def check(submit=engine.submit):
    assert submit() == current(), (submit(), current())
    print("ok")
"""


@pytest.fixture
def run(tmp_path):
    source = Path(__file__).with_name("engine.c")
    library = tmp_path / "libtenzr_vulkan.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)

    def run(body, before=""):
        command = [sys.executable, "-c", before + PROGRAM + textwrap.dedent(body)]
        settings = os.environ | {"TENZR_RUN_FOLDER": str(tmp_path)}
        return subprocess.check_output(command, env=settings, text=True, timeout=60).count("ok")

    return run


def test_a_launch_gets_its_range_while_another_thread_holds_the_gil_and_waits_for_it(run):
    body = """
    threading.Thread(target=builtin("write_method")).start()
    with tp.annotate("request"):
        check(builtin("submit_method", ctypes.py_object(True)))
        assert current()
    check()
    """
    assert run(body) == 2


def test_the_range_is_found_among_many_variables_of_which_some_hold_variables(run):
    body = """
    import contextvars
    for number in range(3000):
        contextvars.ContextVar("other").set(tp._native._current if number % 2 else None)
        if number % 100 == 0:
            with tp.annotate("request"):
                check()
            check()
    """
    assert run(body) == 60


@pytest.mark.parametrize("before", ["", "import opentelemetry.sdk.trace"])
@pytest.mark.parametrize("exporter", ["none", "console"])
def test_tasks_and_threads_get_their_own_span_or_range(run, monkeypatch, before, exporter):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporter)
    body = """
    import asyncio
    from opentelemetry import context
    from opentelemetry.sdk.trace import TracerProvider

    tracer = TracerProvider().get_tracer("test")

    def in_thread(handed):
        context.attach(handed)
        assert current()
        check()

    async def request():
        with tracer.start_as_current_span("outer") as span:
            await asyncio.sleep(0)
            assert engine.submit() == span.get_span_context().span_id
            with tp.annotate("range"):
                await asyncio.to_thread(check)
                with tracer.start_as_current_span("inner"):
                    await asyncio.sleep(0)
                    check()
                thread = threading.Thread(target=in_thread, args=(context.get_current(),))
                thread.start()
                thread.join()
                check()
            check()
        check()

    async def main():
        await asyncio.gather(*(request() for _ in range(8)))

    asyncio.run(main())
    """
    assert run(body, before) == 48


def test_daemon_threads_may_launch_while_the_interpreter_ends(run):
    body = """
    def launch_for_ever():
        with tp.annotate("request"):
            started.release()
            engine.submit_for_ever()

    started = threading.Semaphore(0)
    threading.Thread(target=launch_for_ever, daemon=True).start()
    started.acquire()
    check()
    """
    assert run(body) == 1


def test_another_span_in_the_context_is_no_parent_and_a_generator_keeps_its_own(run):
    body = """
    from opentelemetry import context
    from opentelemetry.sdk.trace import TracerProvider

    tracer = TracerProvider().get_tracer("test")
    with tracer.start_as_current_span("old") as old:
        pass
    context.attach(context.set_value("caller", old))
    assert engine.submit() == 0

    @tp.annotate()
    def pieces():
        with tracer.start_as_current_span("piece"):
            for _ in range(2):
                check()
                yield

    with tracer.start_as_current_span("now"):
        for _ in pieces():
            check()
    """
    assert run(body) == 4


def test_a_child_that_is_forked_beside_launches_can_start_spans(run):
    body = """
    import warnings
    from opentelemetry.sdk.trace import TracerProvider

    warnings.simplefilter("ignore")
    tracer = TracerProvider().get_tracer("test")

    def launch_for_ever():
        with tracer.start_as_current_span("request"):
            engine.submit_for_ever()

    threading.Thread(target=launch_for_ever, daemon=True).start()
    for _ in range(100):
        if os.fork() == 0:
            with tracer.start_as_current_span("child"):
                os._exit(engine.submit() != current())
        assert os.wait()[1] == 0
    check()
    """
    assert run(body) == 1
