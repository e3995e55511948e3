"""Whether a target gets the import hook. The rule:

    A target that imports `langgraph` as it loads gets the hook, unless its own code builds with retoma.

Code that builds with retoma has chosen its imports, and a `langgraph` beside them means the real one. The
choice has to be made at the first `import langgraph`, which usually comes before `import retoma` in the
file. So the code is read, not run: loading it twice would repeat whatever it does as it loads.
"""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from retoma._langgraph import install, is_installed

_BUILDERS = {"StateGraph", "entrypoint", "create_react_agent", "apps", "*"}
"""The names that lead from retoma to a graph. Others, such as `effect`, have a use in a LangGraph program."""


def imports_langgraph() -> bool:
    """Whether the code that has been loaded imports `langgraph`, and got retoma for it."""
    return is_installed() and "langgraph" in sys.modules


@contextmanager
def if_needed(target: str) -> Iterator[None]:
    watcher = _Watcher(target)
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)


class _Watcher:
    """A finder that finds nothing itself. It is there to hear of the first `import langgraph`."""

    def __init__(self, target: str) -> None:
        self._where = Path(target.rpartition(":")[0]).expanduser()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "langgraph" or is_installed() or _builds_with_retoma(self._where):
            return None
        install()
        return importlib.util.find_spec(name)


def _builds_with_retoma(where: Path) -> bool:
    """A target's own code is its module, and all that this imports but other installed packages."""
    start = where.stem if where.suffix.lower() == ".py" else where.name
    waiting, seen = [start], {"retoma", "langgraph"}
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        if parent := name.rpartition(".")[0]:
            waiting.append(parent)
        spec = _find(name)
        if spec is None or not (spec.origin or "").lower().endswith(".py"):
            continue
        if _is_library(spec) and name.partition(".")[0] != start.partition(".")[0]:
            continue
        imported, attributes = _read(spec)
        ours = {part for name in imported if name.partition(".")[0] == "retoma" for part in name.split(".")}
        if ours and _BUILDERS & (ours | attributes):
            return True
        waiting += [name for name in imported if name.partition(".")[0] not in ("retoma", "langgraph")]
    return False


def _find(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec` on a dotted name, this runs no package's `__init__`."""
    parent = name.rpartition(".")[0]
    with suppress(ImportError, ValueError, KeyError):
        if not parent:
            return importlib.util.find_spec(name)
        if (package := _find(parent)) and package.submodule_search_locations:
            return PathFinder.find_spec(name, list(package.submodule_search_locations))
    return None


def _is_library(spec: ModuleSpec) -> bool:
    is_installed_package = {"site-packages", "dist-packages"} & set(Path(spec.origin or "").parts)
    return bool(is_installed_package) or spec.name.partition(".")[0] in sys.stdlib_module_names


def _read(spec: ModuleSpec) -> tuple[set[str], set[str]]:
    """The full names of what a module imports anywhere in it, and the attributes that it uses."""
    imported: set[str] = set()
    attributes: set[str] = set()
    with suppress(OSError, SyntaxError, ValueError, ImportError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(Path(spec.origin or "").read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
                imported.update(f"{module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Attribute):
                attributes.add(node.attr)
    return imported, attributes
