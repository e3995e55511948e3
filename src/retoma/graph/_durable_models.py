"""The switch for journaling chat models and tools that nobody wrapped.

`models/_automatic.py`, `_durable_tools.py` and `_random_keys.py` do the work.
"""

from __future__ import annotations

from functools import cache, partial
from importlib import import_module

from retoma._common.importing import after_import
from retoma._engine.task import task_of
from retoma._running.scope import Scope

_by_default = False


def is_on(scope: Scope) -> bool:
    """The nearest graph that says decides, and otherwise `install`."""
    for outer in scope.outwards():
        if (setting := task_of(outer).graph.plan.durable_models) is not None:
            return setting
    return _by_default


def is_journaled(scope: Scope) -> bool:
    """Whether it is on, and what this code calls can be recorded."""
    run = scope.task.run
    return not (scope.has_returned or run.over) and run.log is not None and is_on(scope)


def is_node_code(scope: Scope) -> bool:
    """Whether this is the code of a node or `@task`, outside any other effect."""
    return scope.parent is None or scope.is_task


def set_default(durable_models: bool) -> None:
    global _by_default
    _by_default = bool(checked(durable_models))


def checked(durable_models: bool | None) -> bool | None:
    """The setting, once all is ready for it."""
    if not isinstance(durable_models, bool | None):
        raise TypeError(f"durable_models takes True or False, not {durable_models!r}.")
    if durable_models:
        _start_watching()
    return durable_models


@cache
def _start_watching() -> None:
    # By name, since each needs what the program may never import, and one is a layer up.
    for watched, watcher in (
        ("langchain_core.language_models.chat_models", "retoma.models._automatic"),
        ("langchain_core.tools.base", "retoma.graph._durable_tools"),
        ("retoma.store.base", "retoma.graph._random_keys"),
    ):
        after_import(watched, partial(_load, watcher))


def _load(name: str) -> None:
    import_module(name)
