"""LangChain's callbacks around graphs, nodes and routers. It costs nothing unless someone listens."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from retoma._io.drivers import Program
from retoma._running.scope import Scope

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler
    from retoma._engine.task import Task

T = TypeVar("T")
_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


class Tracer(Protocol):
    def graph(self, input: Any, work: Program[T]) -> Program[T]: ...
    def task(self, task: Task, scope: Scope, input: Any, work: Program[T]) -> Program[T]: ...
    def router(self, task: Task, scope: Scope, name: str, input: Any, work: Program[T]) -> Program[T]: ...
    def returned(self, task: Task) -> None:
        """Stream the messages that a finished task wrote."""


def traced(level: Scheduler, input: Any, work: Program[T]) -> Program[T]:
    if not _has_listeners(level):
        return work
    from retoma._engine.callbacks import CallbackTracer

    level.tracer = CallbackTracer(level)
    return level.tracer.graph(input, work)


def _has_listeners(level: Scheduler) -> bool:
    if level.config.get("callbacks") or (level.caller and level.caller.task.level.tracer):  # type: ignore[attr-defined]
        return True
    if "langchain_core" not in sys.modules:
        return False
    if level.events and "messages" in level.events.modes:
        return True
    if level.caller:
        return False
    context = sys.modules.get("langchain_core.tracers.context")
    if context and any(variable.get() for variable, *_ in context._configure_hooks):
        return True
    return any(os.environ.get(name, "").lower() == "true" for name in _TRACING_SWITCHES)
