"""Whether anyone listens to LangChain's callbacks. If nobody does, they cost nothing, not even an import."""

from __future__ import annotations

import os
import sys

from retoma._engine.request import RunRequest
from retoma._io.drivers import Program, T

_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


def add_tracer(request: RunRequest, outer: RunRequest | None) -> None:
    """Give a graph the hook for LangChain's callbacks, if that is wanted."""
    if request.config.get("callbacks") or (outer and outer.tracer) or _has_listeners(request):
        from retoma._engine.callbacks import Tracer

        request.tracer = Tracer()
        request.hooks = [*request.hooks, request.tracer]


def around_graph(request: RunRequest, work: Program[T]) -> Program[T]:
    for hook in request.hooks:
        work = hook.graph(request, work)
    return work


def _has_listeners(request: RunRequest) -> bool:
    if "langchain_core" not in sys.modules:
        return False
    if request.plan.watches_idleness or (request.stream and request.stream.modes & {"messages", "tools"}):
        return True
    if request.caller:  # the root has looked at the rest
        return False
    context = sys.modules.get("langchain_core.tracers.context")
    if context and (
        context.tracing_v2_callback_var.get() or any(hook[0].get() for hook in context._configure_hooks)
    ):
        return True
    return any(os.environ.get(name, "").lower() == "true" for name in _TRACING_SWITCHES)
