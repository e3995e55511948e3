"""Compiled graphs as LangChain runnables. Without the hook they are none, to spare the import."""

from __future__ import annotations

from langchain_core.runnables.base import Runnable

from retoma.graph._compiled import CompiledGraph
from retoma.graph._runnable import Runnable as Graph


def make_graphs_runnables() -> None:
    """Graphs that were compiled before become runnables too. Their own methods come first."""
    if Runnable not in CompiledGraph.__mro__:
        Runnable.register(CompiledGraph)  # or `isinstance` would go on giving the answers that it has cached
        CompiledGraph.__bases__ = (Graph, Runnable)
