"""A shape as an image, laid out and rendered in this process by Graphviz."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

from retoma.constants import END, START
from retoma.graph._drawing.shape import Shape, caption, groups, printable

_FONT = {"fontname": "Helvetica", "fontsize": 12, "fontcolor": "#1c2733"}
_LINE = "#51606f"


def render(pygraphviz: Any, shape: Shape, format: str, background: str, padding: float) -> bytes:
    graph = pygraphviz.AGraph(directed=True, strict=False, name="graph")
    graph.graph_attr.update(_FONT, bgcolor=background, pad=padding / 72, ranksep=0.4, nodesep=0.4)
    graph.graph_attr.update(newrank="true")  # or a cycle through a subgraph may put that above START
    if format == "png":
        graph.graph_attr.update(dpi=144)
    graph.node_attr.update(_FONT, shape="box", style="rounded,filled", fillcolor="#e6f0fa", color=_LINE)
    graph.node_attr.update(height=0.4, margin="0.16,0.06")
    graph.edge_attr.update(_FONT, fontsize=10, color=_LINE, arrowsize=0.7)
    # Users' names appear only in labels.
    ids = {id: f"n{number}" for number, id in enumerate(shape.nodes)}
    _add_nodes(graph, shape, "", ids)
    for source, target, text, conditional in shape.edges:
        label = {"label": _label([f" {text} "])} if text else {}
        graph.add_edge(ids[source], ids[target], style="dashed" if conditional else "solid", **label)
    return bytes(graph.draw(format=format, prog="dot"))


def _add_nodes(graph: Any, shape: Shape, prefix: str, ids: dict[str, str]) -> None:
    nodes, subgraphs = groups(shape, prefix)
    for node in nodes:
        look = (
            {"shape": "oval", "fillcolor": "#ffffff", "margin": "0.04"} if node.name in (START, END) else {}
        )
        graph.add_node(ids[node.id], label=_label(caption(node)), **look)
    for number, name in enumerate(subgraphs):
        cluster = graph.add_subgraph(name=f"cluster_{graph.name}_{number}")
        cluster.graph_attr.update(label=_label([name]), labeljust="l", style="rounded", color="#a5b1bd")
        _add_nodes(cluster, shape, f"{prefix}{name}:", ids)


def _label(lines: Sequence[str]) -> str:
    """In Graphviz's HTML-like form. A backslash starts an escape there too."""
    name, *notes = [escape(printable(line)).replace("\\", "\\\\") or " " for line in lines]
    small = "".join(f'<br/><font point-size="9">{note}</font>' for note in notes)
    return f"<{name}{small}>"
