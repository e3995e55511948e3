"""Reading and writing the state while a node is still running, as deepagents' file tools do.

What is sent joins the node's own writes, ahead of them, when the node returns. Inside an effect, such as a
tool call, it is journaled with the result: see `_running/sending.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from retoma._common.empty import EMPTY
from retoma._engine import results, state
from retoma._engine.task import task_of
from retoma._running import sending
from retoma._running.scope import Scope


def send(scope: Scope, writes: Iterable[tuple[str, Any]]) -> None:
    task = task_of(scope)
    checked = results.checked_writes(task.graph.plan, task, list(writes) or None)
    untracked = task.graph.plan.untracked
    sending.add(scope, [sending.Sent(scope, key, value, key not in untracked) for key, value in checked])


def read(scope: Scope, keys: str | Sequence[str], fresh: bool = False) -> Any:
    """One key's value, or a dict of several. A `fresh` value includes what the task has sent."""
    task = task_of(scope)
    graph = task.graph
    values = graph.readable()
    found = {}
    for name in [keys] if isinstance(keys, str) else keys:
        value = values.get(name, EMPTY)
        if fresh and (writes := [(task, write.value) for write in task.sent if write.key == name]):
            value = state.merge_key(graph.plan.keys[name], state.copy_containers(value), writes)
        if value is not EMPTY:
            found[name] = value
    return found.get(keys) if isinstance(keys, str) else found
