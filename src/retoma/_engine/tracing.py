"""Whether anyone listens to LangChain's callbacks. If nobody does, they cost nothing, not even an import."""

from __future__ import annotations

import os
import sys
from typing import Any, TypeVar

from retoma._engine.options import Options
from retoma._engine.plan import Plan
from retoma._io.drivers import Program

T = TypeVar("T")
_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


def traced(plan: Plan, options: Options, outer: Options | None, input: Any, work: Program[T]) -> Program[T]:
    """`work`, which has not started, inside a callback run if that is wanted."""
    if not (
        options.config.get("callbacks") or (outer and outer.tracer) or _has_listeners(plan, options, outer)
    ):
        return work
    from retoma._engine.callbacks import Tracer

    options.tracer = Tracer(options.config)
    return options.tracer.graph(plan.name, input, work)


def _has_listeners(plan: Plan, options: Options, outer: Options | None) -> bool:
    if "langchain_core" not in sys.modules:
        return False
    if plan.watches_idleness or (options.stream and options.stream.modes & {"messages", "tools"}):
        return True
    if outer:
        return False
    context = sys.modules.get("langchain_core.tracers.context")
    if context and (
        context.tracing_v2_callback_var.get() or any(hook[0].get() for hook in context._configure_hooks)
    ):
        return True
    return any(os.environ.get(name, "").lower() == "true" for name in _TRACING_SWITCHES)
