"""How code inside a node finds the run that it belongs to."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from typing import Any

# Holds a `retoma._running.scope.Scope`, which the modules at this level cannot name.
CURRENT: ContextVar[Any] = ContextVar("retoma_scope", default=None)

if hasattr(os, "register_at_fork"):  # a forked child is no part of its parent's run
    os.register_at_fork(after_in_child=lambda: CURRENT.set(None))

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


def langchain_config() -> ContextVar[Any] | None:
    """The variable through which LangChain hands a config down, if the program has loaded LangChain."""
    return getattr(sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None)
