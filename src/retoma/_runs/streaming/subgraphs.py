"""The `lifecycle` mode: a chunk as each subgraph starts, and one as it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from retoma._engine.request import RunRequest
from retoma._engine.task import Task, task_of
from retoma._io.drivers import Program, T
from retoma._running.hooks import Hook
from retoma.errors import GraphBubbleUp, ParentCommand


class SubgraphWatcher(Hook):
    """A subgraph has no namespace until it is entered, so its start is told by its first task."""

    def __init__(self, put: Callable[[tuple[str, ...], str, Any], None]) -> None:
        self._put = put
        self._started: dict[int, dict[str, Any]] = {}  # by the id of the graph's request

    def graph(self, request: RunRequest, work: Program[T]) -> Program[T]:
        return self._watch(request, work) if request.caller else work

    def task(self, task: Task, work: Program[T]) -> Program[T]:
        request = task.graph.request
        if request.caller and id(request) not in self._started:
            about = {
                "namespace": task.graph.namespace.split("|"),
                "graph_name": request.plan.name,
                **_cause(task_of(request.caller)),
            }
            if self._started.setdefault(id(request), about) is about:  # its first tasks may start together
                self._tell(about, event="started")
        return work

    def _watch(self, request: RunRequest, work: Program[T]) -> Program[T]:
        ending: dict[str, Any] = {"event": "completed"}
        try:
            return (yield from work)
        except ParentCommand:
            raise
        except BaseException as error:
            has_failed = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
            ending = {"event": "failed", "error": error} if has_failed else {"event": "interrupted"}
            raise
        finally:
            if about := self._started.pop(id(request), None):
                self._tell(about, **ending)

    def _tell(self, about: dict[str, Any], **news: Any) -> None:
        self._put(tuple(about["namespace"]), "lifecycle", {**news, **about})


def _cause(caller: Task) -> dict[str, str]:
    """An agent gives each tool call a task of its own: the call itself, in a list or beside the state."""
    given = caller.send.arg if caller.send else None
    if isinstance(given, list) and len(given) == 1:
        given = given[0]
    call = given.get("tool_call", given) if isinstance(given, dict) else None
    is_call = isinstance(call, dict) and {"id", "name", "args"} <= call.keys()
    return {"tool_call_id": call["id"]} if call and is_call else {}
