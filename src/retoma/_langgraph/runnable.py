"""Compiled graphs as LangChain runnables. Without the hook they are none, to spare the import."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables.base import Runnable

from retoma._langgraph.streams import left_out
from retoma.graph._compiled import CompiledGraph


class _GraphAsRunnable(Runnable[Any, Any]):
    """What LangChain cannot work out for a graph by itself."""

    @property
    def InputType(self) -> Any:
        return self.get_input_schema()

    @property
    def OutputType(self) -> Any:
        return self.get_output_schema()

    def stream_events(self, *args: Any, **keywords: Any) -> Any:
        raise left_out("stream_events")

    def astream_events(self, input: Any, config: Any = None, *, version: Any = "v2", **keywords: Any) -> Any:
        if version == "v3":
            raise left_out("astream_events(version='v3')")
        return super().astream_events(input, config, version=version, **keywords)


def _get_graph(graph: CompiledGraph, config: Any = None, *, xray: bool | int = False) -> Any:
    from retoma._langgraph.drawing import get_graph  # seldom needed

    return get_graph(graph, xray)


def make_graphs_runnables() -> None:
    """Graphs that were compiled before become runnables too. Their own methods come first."""
    if Runnable in CompiledGraph.__mro__:
        return
    Runnable.register(CompiledGraph)  # or `isinstance` would go on giving the answers that it has cached
    CompiledGraph.__bases__ += (_GraphAsRunnable,)
    CompiledGraph.get_graph = _get_graph  # type: ignore[method-assign, assignment]
    # LangChain needs these two to be pydantic models, as its own properties are.
    del CompiledGraph.input_schema, CompiledGraph.output_schema
