"""The switch for journaling chat models and tools that nobody wrapped.

`models/_automatic.py` and `_durable_tools.py` do the work.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module

from retoma._common.importing import after_import
from retoma._engine.task import task_of
from retoma._running.scope import Scope
from retoma.graph._durable_tools import wrap_tools

_by_default = False


def is_on(scope: Scope) -> bool:
    """The nearest graph that says decides, and otherwise `install`."""
    for outer in scope.outwards():
        if (setting := task_of(outer).graph.plan.durable_models) is not None:
            return setting
    return _by_default


def set_default(durable_models: bool) -> None:
    global _by_default
    _by_default = bool(checked(durable_models))


def checked(durable_models: bool | None) -> bool | None:
    """The setting, once all is ready for it."""
    if not isinstance(durable_models, bool | None):
        raise TypeError(f"durable_models takes True or False, not {durable_models!r}.")
    if durable_models:
        _watch_langchain()
    return durable_models


@cache
def _watch_langchain() -> None:
    after_import("langchain_core.tools.base", lambda: wrap_tools(is_on))
    # By name, since it is a layer up and needs LangChain, which the program may never import.
    after_import(
        "langchain_core.language_models.chat_models", lambda: import_module("retoma.models._automatic")
    )
