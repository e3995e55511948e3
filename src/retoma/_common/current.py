"""How code inside a node finds the run that it belongs to."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

# Holds a `retoma._running.scope.Scope`, which the modules at this level cannot name.
CURRENT: ContextVar[Any] = ContextVar("retoma_scope", default=None)

LENT: ContextVar[Any] = ContextVar("retoma_lent_scope", default=None)
"""In a thread pool, the scope that submitted the job. Only effects and spending go to it."""

SCOPE_KEY = "__retoma_scope"
"""Where a node's config carries the scope, for threads that do not carry the context."""


def current(caller: str) -> Any:
    """The running scope, or an error that names `caller`."""
    scope = CURRENT.get()
    if scope is None:
        raise RuntimeError(
            f"{caller} was called outside of a runnable context: it works only while a node runs. "
            "In a thread of your own, call it through contextvars.copy_context().run."
        )
    return scope


def about_to_use(what: str, scope: Any = None) -> None:
    """Tell the hooks of a task that its code acts with no record. A replay stops it here."""
    if scope := scope or CURRENT.get() or LENT.get():
        for hook in scope.task.run.hooks:
            hook.unrecorded(scope, what)


def langchain_config() -> ContextVar[Any] | None:
    """The variable through which LangChain hands a config down, if the program has loaded LangChain."""
    return getattr(sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None)
