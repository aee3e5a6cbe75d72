"""The process's life: forks, `os._exit` and SIGTERM."""

from __future__ import annotations

import functools
import os
import signal
import sys
from typing import Any, NoReturn

from . import _native

_was_forked = False


def install_hooks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    _watch_exit()
    _watch_sigterm()


def was_forked() -> bool:
    return _was_forked


def is_worker() -> bool:
    if "multiprocessing.util" not in sys.modules:
        return False
    import multiprocessing

    # A spawned worker learns of its parent only after it has imported the main module.
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_starting or multiprocessing.parent_process() is not None


def _watch_exit() -> None:
    """Forked children and multiprocessing's workers leave this way, past every exit handler."""
    exit_now = os._exit

    @functools.wraps(exit_now)
    def watched(status: int) -> NoReturn:
        _native._before_exit(status)
        exit_now(status)

    # pickle finds a function by this name, and the original is in `posix`.
    watched.__module__ = "os"
    os._exit = watched


def _watch_sigterm() -> None:
    """A server such as uvicorn drains, puts the default back, and raises the signal again."""
    set_handler = signal.signal

    @functools.wraps(set_handler)
    def watched(signalnum: int, handler: Any) -> Any:
        earlier = set_handler(signalnum, handler)
        if signalnum == signal.SIGTERM:
            _native._watch_signal_again()
        return earlier

    signal.signal = watched


def _after_fork() -> None:
    global _was_forked
    _was_forked = True
    _native._after_fork()
