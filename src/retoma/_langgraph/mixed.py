"""The real LangGraph inside a retoma node, when the hook is not installed.

Such a graph takes itself for the outermost one. When it pauses it simply returns, and the node would go on
as if a person had agreed. Its result often never reaches us, since a function picks the messages out of
it. So we listen where every pause begins: in the making of LangGraph's `GraphInterrupt`.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache, wraps
from typing import Any

from retoma._common.current import CURRENT, langchain_config
from retoma._engine.foreign import foreign_pause
from retoma._engine.request import RunRequest
from retoma.errors import GraphInterrupt


def watch_for_foreign_pauses(request: RunRequest) -> None:
    pause = getattr(sys.modules.get("langgraph.errors"), "GraphInterrupt", GraphInterrupt)
    if pause is not GraphInterrupt:
        _listen_to(pause)


@cache
def _listen_to(pause: Any) -> None:
    make = pause.__init__

    @wraps(make)
    def __init__(self: Any, interrupts: Sequence[Any] = ()) -> None:
        make(self, interrupts)
        scope = CURRENT.get()
        if interrupts and scope and not scope.has_returned and not _has_a_thread_of_its_own(scope):
            scope.end_in(foreign_pause(scope.task.name))

    pause.__init__ = __init__


def _has_a_thread_of_its_own(scope: Any) -> bool:
    """Then the node has started a separate run, and it is for the node to answer that."""
    variable = langchain_config()
    where = ((variable and variable.get()) or {}).get("configurable", {})
    if "__pregel_task_id" not in where:  # the graph passes on a pause that we heard of in its node
        return True
    is_ours = where.get("thread_id") == scope.config()["configurable"].get("thread_id")
    return bool(where.get("__pregel_checkpointer")) and not is_ours
