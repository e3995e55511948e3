"""The import hook. `langgraph.x` is a module of its own that looks names up in `retoma.x`.

Being a view and no alias, it can have LangGraph's private names while retoma's module has none.

Other distributions add modules to `langgraph` too. A store is loaded from disk, since it needs only
`BaseStore`. Any other module that is installed, and that retoma lacks, fails with what to use instead.

So does a name that the installed module has. The view raises a plain `AttributeError` for it, so that
`hasattr` works. `from ... import` drops that error and looks for a submodule, and then we give the advice.
"""

from __future__ import annotations

import sys
from collections.abc import Collection
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from retoma._common.left_out import advice_for, missing_name
from retoma._langgraph.names import ADDED, INSTEAD, SHARED

_RETOMA = Path(__file__).parents[1]
_NOTHING = object()
_imported_elsewhere = missing_name("langgraph")


class Finder:
    """Also the loader of what it finds."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inside = name.partition(".")
        if package != "langgraph" or _is_foreign_store(inside):
            return None
        if not (_has_view(inside) or _is_installed(name)):
            return None
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if inside == "store":
            spec.submodule_search_locations = [str(place) for place in _installed_at(name) if place.is_dir()]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        inside = name.partition(".")[2]
        if not _has_view(inside):
            raise ImportError(_left_out(name), name=name)
        import_module("retoma._langgraph.attributes")
        own = import_module(f"retoma.{inside}") if _is_shared(inside) else None
        _make_view(module, own, ADDED.get(inside, {}))


def _left_out(name: str) -> str:
    inside = name.partition(".")[2]
    for_its_module = INSTEAD[max(filter(inside.startswith, INSTEAD), key=len)]
    return f"retoma has no {name}. {advice_for(name.rpartition('.')[2]) or for_its_module}"


def _has_view(inside: str) -> bool:
    return inside in ADDED or _is_shared(inside)


def _is_shared(inside: str) -> bool:
    """Whether retoma has a public module in the same place."""
    parts = inside.split(".")
    is_public = not any(part.startswith("_") for part in parts)
    return parts[0] in SHARED and is_public and _is_module(_RETOMA.joinpath(*parts))


def _is_foreign_store(inside: str) -> bool:
    parts = inside.split(".")
    return parts[0] == "store" and not _is_shared(".".join(parts[:2]))


def _is_installed(name: str) -> bool:
    """Whether the real LangGraph has this module, or has this name in one of its modules."""
    if any(map(_is_module, _installed_at(name))):
        return True
    module, _, last = name.rpartition(".")
    return any(last in _names_in(place) for place in _installed_at(module))


def _names_in(module: Path) -> Collection[str]:
    """Read from its source, since the real module must not be imported."""
    from symtable import symtable

    file = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
    return symtable(file.read_text("utf-8"), str(file), "exec").get_identifiers() if file.exists() else ()


def _installed_at(name: str) -> list[Path]:
    """Where a module may be on disk. `langgraph` is a namespace, so it can be under any entry of the path."""
    return [Path(entry, *name.split(".")) for entry in sys.path]


def _is_module(path: Path) -> bool:
    return path.is_dir() or path.with_suffix(".py").exists()


def _make_view(view: ModuleType, own: ModuleType | None, added: dict[str, str]) -> None:
    def find(name: str) -> Any:
        value = getattr(import_module(added[name]), name) if name in added else _own_value(own, name)
        if value is _NOTHING:
            raise AttributeError(
                f"module {view.__name__!r} has no attribute {name!r}. {advice_for(name)}".rstrip()
            )
        setattr(view, name, value)
        return value

    public = sorted({*getattr(own, "__all__", ()), *(name for name in added if not name.startswith("_"))})
    vars(view).update(__getattr__=find, __dir__=lambda: {*vars(view), *public}, __all__=public)


def _own_value(own: ModuleType | None, name: str) -> Any:
    if name.startswith("__") or advice_for(name):
        return _NOTHING
    try:
        value = getattr(own, name) if hasattr(own, name) else _imported_elsewhere(name)
    except AttributeError:
        return _NOTHING
    # `from langgraph.graph import state` must give a view too.
    return _NOTHING if isinstance(value, ModuleType) else value
