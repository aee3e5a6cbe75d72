"""Acts on a module once the program has imported it, whether before tenzr or after."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]

_waiting: dict[str, Action] = {}


def when_imported(name: str, action: Action) -> None:
    if name in sys.modules:
        _act(action, sys.modules[name])
        return
    _waiting[name] = action
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _act(action: Action, module: ModuleType) -> None:
    """A version of the module that tenzr does not know must still import."""
    try:
        action(module)
    except Exception as error:  # noqa: BLE001
        print(f"tenzr: cannot follow this version of {module.__name__}: {error!r}", file=sys.stderr)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if action := _waiting.pop(module.__name__, None):
            _act(action, module)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec.loader)
            spec.loader = loader
        return spec


_FINDER: Any = _Finder()
