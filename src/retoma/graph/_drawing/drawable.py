"""What `get_graph` returns: a graph's nodes and edges, and each way to draw them."""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retoma._common.reporting import install_hint
from retoma.constants import END, START
from retoma.graph._drawing import graphviz, mermaid
from retoma.graph._drawing.shape import Node, Shape, shape_of

if TYPE_CHECKING:
    from retoma.graph._runnable import Runnable

_COLORS = {"default": "fill:#e6f0fa,line-height:1.2", "first": "fill-opacity:0", "last": "fill:#b9d4ee"}
# They tell LangChain's renderers how to reach a service or a browser, or how to style Mermaid.
_IDLE_OPTIONS = frozenset(
    {"draw_method", "max_retries", "retry_delay", "base_url", "proxies"}
    | {"curve_style", "node_colors", "wrap_label_n_words", "frontmatter_config"}
)


def drawable(app: Runnable, *, xray: bool | int = False) -> Drawable:
    """`xray` opens subgraphs: all of them, or that many levels."""
    depth = math.inf if xray is True else xray
    shape = shape_of(app._plan, depth, app.interrupt_before_nodes, app.interrupt_after_nodes)
    return Drawable(shape.nodes, shape.edges)


class Drawable(Shape):
    """Every picture is made on this machine. All but Mermaid text need the `draw` extra."""

    def first_node(self) -> Node | None:
        return self.nodes.get(START)

    def last_node(self) -> Node | None:
        return self.nodes.get(END)

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        edges = [{name: value for name, value in edge._asdict().items() if value} for edge in self.edges]
        return {"nodes": [_as_json(node) for node in self.nodes.values()], "edges": edges}

    def draw_mermaid(
        self,
        *,
        with_styles: bool = True,
        curve_style: Any = "linear",
        node_colors: Any = None,
        wrap_label_n_words: int = 9,
        frontmatter_config: Mapping[str, Any] | None = None,
    ) -> str:
        """Takes LangChain's `CurveStyle` and `NodeStyles` too. Mermaid wraps long labels by itself."""
        chart = mermaid.flowchart(self)
        if not with_styles:
            return chart
        colors = {name: getattr(node_colors, name, style) for name, style in _COLORS.items()}
        curve = getattr(curve_style, "value", curve_style)
        return mermaid.styled(chart, curve, colors, frontmatter_config or {})

    def draw_ascii(self) -> str:
        chart = mermaid.flowchart(self, for_terminal=True)
        return str(_library("termaid").render(chart, use_ascii=True, padding_x=2))

    def print_ascii(self) -> None:
        print(self.draw_ascii())

    def draw_svg(self) -> str:
        document = graphviz.render(_library("pygraphviz"), self, "svg", "white", 10).decode()
        return document[document.index("<svg") :]  # without the prologue, it can also sit in a page

    def draw_png(
        self,
        output_file_path: str | os.PathLike[str] | None = None,
        *,
        background_color: str = "white",
        padding: float = 10,
    ) -> bytes:
        image = graphviz.render(_library("pygraphviz"), self, "png", background_color, padding)
        if output_file_path is not None:
            Path(output_file_path).write_bytes(image)
        return image

    def draw_mermaid_png(self, **options: Any) -> bytes:
        """`draw_png`, under the name that programs written for LangGraph call."""
        return self.draw_png(**{name: value for name, value in options.items() if name not in _IDLE_OPTIONS})

    def _repr_svg_(self) -> str | None:
        """Without the extra, a notebook falls back to text."""
        return self.draw_svg() if importlib.util.find_spec("pygraphviz") else None


def _as_json(node: Node) -> dict[str, Any]:
    described: dict[str, Any] = {"id": node.id}
    if node.name != END:
        described.update(type="runnable", data={"name": node.id})
    return {**described, "metadata": node.metadata} if node.metadata else described


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This picture needs {name}. {install_hint('draw')} Mermaid text needs nothing more."
        ) from error
