"""What the module answers when the Vulkan layer asks for the range of a submit."""

import os
import subprocess
import sys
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

submit = {
    "ctypes": engine.submit,
    "extension": builtin("submit_method"),
    "contended": builtin("submit_method", ctypes.py_object(True)),
}[sys.argv[1]]
if sys.argv[1] == "contended":
    threading.Thread(target=builtin("write_method")).start()

tp.start()
tp.range_push("request")
answers = {0: "nothing", int(tp.current_traceparent().split("-")[2], 16): "the range"}
print(answers[submit()])
"""


@pytest.mark.parametrize(
    ("caller", "setting", "answer"),
    [
        ("ctypes", "", "the range"),
        ("ctypes", "false", "nothing"),
        ("extension", "", "nothing"),
        ("extension", "true", "the range"),
        ("contended", "", "nothing"),
    ],
)
def test_a_submit_takes_the_gil_only_where_that_is_safe(tmp_path, caller, setting, answer):
    source = Path(__file__).with_name("engine.c")
    library = tmp_path / "libtenzr_vulkan.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
    settings = os.environ | {"TENZR_RUN_FOLDER": str(tmp_path), "TENZR_RUN_PYTHON_PARENTS": setting}
    command = [sys.executable, "-c", PROGRAM, caller]
    assert subprocess.check_output(command, env=settings, text=True, timeout=60).strip() == answer
