"""Tells a `CancelledError` that a tool or a model raised from the cancellation of the run.

The engine does this around a node's own function. In a ready-made node there is no such function above the
effect, so the error would leave `ainvoke` as if its caller had cancelled it.
"""

from __future__ import annotations

import asyncio
from typing import Any

from retoma._io.drivers import Program
from retoma._io.requests import running_loop
from retoma._running.action import Action, Call
from retoma._running.scope import Scope
from retoma.errors import NodeCancelledError


def outermost(action: Action, scope: Scope, *args: Any) -> Program[Any]:
    """Call users' code that has none of theirs around it."""
    try:
        return (yield Call(action, scope, args))
    except asyncio.CancelledError as error:
        task = asyncio.current_task() if running_loop() else None
        if task and task.cancelling():
            raise
        node = scope.task.name
        message = f"{action.name!r} in node {node!r} raised CancelledError, but the run was not cancelled."
        raise NodeCancelledError(node, message) from error
