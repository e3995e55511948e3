"""Finding a tool or a middleware that has only an async form, inside a node that has both forms.

`create_agent` builds every node for `invoke` and `ainvoke` alike, and fails under `invoke` only when it
comes to such a part. It lists its parts nowhere, so this follows what the nodes hold: closures, bound
objects, runnables and the graphs of subagents. Nothing is called, and no module's globals are searched.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from retoma._engine.plan import Plan
from retoma._running.action import Action
from retoma.graph._actions import closed_over, is_runnable
from retoma.graph._compiled import CompiledGraph

_MOST_PARTS = 1000  # a longer list is data


def has_async_only_part(plan: Plan) -> bool:
    if "langchain_core" not in sys.modules:
        return False
    waiting: list[Any] = [plan]
    seen: dict[int, Any] = {}  # holds each thing, so that its id is not used again
    while waiting:
        thing = waiting.pop()
        if id(thing) not in seen:
            seen[id(thing)] = thing
            if _is_async_tool(thing) or _is_async_middleware(thing):
                return True
            waiting += _held_by(thing)
    return False


def _held_by(thing: Any) -> Iterable[Any]:
    if isinstance(thing, CompiledGraph):
        return [thing._plan]
    if isinstance(thing, Plan):
        return [part for node in thing.nodes.values() for part in (node.action, node.subgraph())]
    if isinstance(thing, Action):
        return [thing.sync, thing.awaitable, thing.program]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__self__]
    if inspect.isfunction(thing):
        return closed_over(thing)
    if type(thing) in (list, tuple, dict) and len(thing) <= _MOST_PARTS:
        return list(thing.values() if isinstance(thing, dict) else thing)
    if is_runnable(thing) or type(thing).__module__.startswith("retoma.prebuilt."):
        return list(getattr(thing, "__dict__", {}).values())
    return ()


def _is_async_tool(thing: Any) -> bool:
    tools = sys.modules.get("langchain_core.tools.base")
    if tools is None or not isinstance(thing, tools.BaseTool):
        return False
    return getattr(thing, "coroutine", None) is not None and getattr(thing, "func", None) is None


def _is_async_middleware(thing: Any) -> bool:
    types = sys.modules.get("langchain.agents.middleware.types")
    if types is None or not isinstance(thing, types.AgentMiddleware):
        return False

    def defines(hook: str) -> bool:
        return getattr(type(thing), hook) is not getattr(types.AgentMiddleware, hook)

    return any(defines(f"a{hook}") and not defines(hook) for hook in ("wrap_model_call", "wrap_tool_call"))
