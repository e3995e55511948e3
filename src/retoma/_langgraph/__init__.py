"""`import langgraph` gives retoma: the import hook, and the private names that other libraries use.

`finder` answers each import of `langgraph.x` with a view of `retoma.x`. `names` says what a view has
beyond that, and the other modules define those things. The layers below know nothing of any of it.

Each process that `retoma exec` starts calls `install`, so nothing slow is imported before it is used.
"""

from __future__ import annotations

import sys
from importlib import import_module

from retoma._common.importing import after_import
from retoma._langgraph.finder import Finder
from retoma._langgraph.mixed import watch_for_foreign_pauses
from retoma._langgraph.release import warn_if_newer_is_installed
from retoma._running.hooks import PREPARERS
from retoma.graph import _durable_models

_FINDER = Finder()
PREPARERS.append(watch_for_foreign_pauses)


def install(durable_models: bool = True) -> None:
    """Make `import langgraph...` give retoma, in this process and for every library in it.

    Call it before anything imports LangGraph. Calling it again is harmless. With `durable_models`, each
    call of a LangChain chat model inside a run is journaled, as if the model were wrapped in `durable()`.
    """
    if not is_installed():
        _refuse_if_too_late()
    _durable_models.set_default(durable_models)
    if is_installed():
        return
    warn_if_newer_is_installed()
    sys.meta_path.insert(0, _FINDER)
    after_import("langchain_core.runnables", _make_graphs_runnables)


def is_installed() -> bool:
    return _FINDER in sys.meta_path


def _make_graphs_runnables() -> None:
    import_module("retoma._langgraph.runnable").make_graphs_runnables()


def _refuse_if_too_late() -> None:
    if "langgraph" not in sys.modules:
        return
    raise RuntimeError(
        "retoma.install() came too late: LangGraph is already imported. Move `import retoma` and "
        "`retoma.install()` to the top of the program, above every import of langgraph and of libraries "
        "built on it, such as langchain and deepagents. Or start the program with `retoma exec`."
    )
