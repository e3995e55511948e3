"""The target may have been loaded under the import hook, but only the real LangGraph can read the source."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from retoma._langgraph import is_installed
from retoma._langgraph.finder import Finder


@contextmanager
def real_langgraph() -> Iterator[None]:
    """Inside the block, `import langgraph` gives the real one. What the target has imported stays ours."""
    if not is_installed():
        yield
        return
    finders, views = list(sys.meta_path), _take_modules()
    sys.meta_path[:] = [finder for finder in finders if not isinstance(finder, Finder)]
    try:
        yield
    finally:
        _take_modules()
        sys.modules.update(views)
        sys.meta_path[:] = finders


def _take_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == "langgraph"]
    return {name: sys.modules.pop(name) for name in names}
