"""The import hook. `langgraph.x` is a module of its own that looks names up in `retoma.x`.

Being a view and no alias, it can have LangGraph's private names while retoma's module has none.
"""

from __future__ import annotations

import importlib
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from retoma._common.left_out import missing_name
from retoma._langgraph.names import ADDED, LEFT_OUT, SHARED

_RETOMA = Path(__file__).parents[1]


class Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inside = name.partition(".")
        if package == "langgraph" and (inside in ADDED or _is_shared(inside) or _advice(inside)):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        inside = module.__name__.partition(".")[2]
        if inside not in ADDED and not _is_shared(inside):
            raise ImportError(f"retoma has no {module.__name__}. {_advice(inside)}", name=module.__name__)
        importlib.import_module("retoma._langgraph.attributes")
        own = importlib.import_module(f"retoma.{inside}") if _is_shared(inside) else None
        _make_view(module, own, ADDED.get(inside, {}))


def is_view(module: ModuleType) -> bool:
    return isinstance(getattr(module.__spec__, "loader", None), Finder)


def _is_shared(inside: str) -> bool:
    """Whether retoma has a public module in the same place."""
    parts = inside.split(".")
    if parts[0] not in SHARED or any(part.startswith("_") for part in parts):
        return False
    path = _RETOMA.joinpath(*parts)
    return (path / "__init__.py").exists() or path.with_suffix(".py").exists()


def _advice(inside: str) -> str | None:
    return LEFT_OUT.get(inside)


def _make_view(view: ModuleType, own: ModuleType | None, added: dict[str, str]) -> None:
    missing = missing_name(view.__name__)

    def find(name: str) -> Any:
        if name in added:
            value = resolve_name(f"retoma.{added[name]}:{name}")
        elif own and not name.startswith("__") and hasattr(own, name):
            value = getattr(own, name)
            if isinstance(value, ModuleType):  # `from langgraph.graph import state` must give a view too
                return missing(name)
        else:
            return missing(name)
        setattr(view, name, value)
        return value

    public = [*getattr(own, "__all__", ()), *(name for name in added if not name.startswith("_"))]
    vars(view).update(__getattr__=find, __all__=sorted(set(public)), __doc__=own and own.__doc__)
