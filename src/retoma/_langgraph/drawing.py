"""What `get_graph` returns under the hook, where LangChain splices it into the drawing of a chain."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables.graph import Edge, Graph, Node

from retoma.graph._drawing import Drawable, drawable


class _Drawing(Drawable, Graph):  # type: ignore[misc]
    """It is drawn by retoma, and edited by LangChain, which may trim START and END off it."""

    def first_node(self) -> Any:
        return super().first_node() or Graph.first_node(self)

    def last_node(self) -> Any:
        return super().last_node() or Graph.last_node(self)


def get_graph(graph: Any, xray: bool | int) -> Graph:
    own = drawable(graph, xray=xray)
    nodes: Any = {name: Node(*node) for name, node in own.nodes.items()}
    edges: Any = [Edge(*edge) for edge in own.edges]
    return _Drawing(nodes, edges)
