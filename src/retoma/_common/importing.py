"""Acting on a library once the program has imported it, without importing it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def after_import(name: str, act: Callable[[], object]) -> None:
    """Call `act` as soon as the module `name` has been imported, which may be now, or never."""
    if name in sys.modules:
        act()
    else:
        sys.meta_path.insert(0, _Watcher(name, act))


class _Watcher:
    """A finder that leaves the search to the others, and stands in for the loader that they choose."""

    def __init__(self, name: str, act: Callable[[], object]) -> None:
        self._name, self._act = name, act
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec:
            spec.loader = _ThenAct(spec.loader, self._act)  # type: ignore[assignment]
        return spec


class _ThenAct:
    def __init__(self, loader: Any, act: Callable[[], object]) -> None:
        self._loader, self._act = loader, act

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._act()
