"""A shape as a Mermaid flowchart. Names and labels are escaped, so they stay text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from retoma.constants import END, START
from retoma.graph._drawing.shape import Edge, Node, Shape, caption, groups, printable

_KEYWORDS = frozenset(
    {"accDescr", "accTitle", "call", "class", "classDef", "click", "default", "direction", "end", "flowchart"}
    | {"graph", "href", "interpolate", "linkStyle", "style", "subgraph", "_blank", "_parent", "_self", "_top"}
)
_PLAIN = re.compile(r"[A-Za-z0-9]+(?:[_ ][A-Za-z0-9]+)*")
# Underscores at the edge of a word are Markdown's emphasis.
_SPECIAL = re.compile(r"[^\w ,=]|(?<![^\W_])_|_(?![^\W_])")


def flowchart(shape: Shape, *, for_terminal: bool = False) -> str:
    lines = ["graph TD;", *_nodes(shape, "", for_terminal), *(_edge(e, for_terminal) for e in shape.edges)]
    return "\n\t".join(lines) + "\n"


def styled(chart: str, curve: str, colors: Mapping[str, str], front: Mapping[str, Any]) -> str:
    config = dict(front.get("config", {}))
    config["flowchart"] = {"curve": curve, **config.get("flowchart", {})}
    # JSON is YAML, and needs no library.
    head = "".join(f"{json.dumps(k)}: {json.dumps(v)}\n" for k, v in {**front, "config": config}.items())
    return f"---\n{head}---\n{chart}" + "".join(f"\tclassDef {n} {style}\n" for n, style in colors.items())


def _nodes(shape: Shape, prefix: str, for_terminal: bool) -> Iterator[str]:
    nodes, subgraphs = groups(shape, prefix)
    yield from (_node(node, for_terminal) for node in nodes)
    for name in subgraphs:
        yield f'subgraph {_id(f"{prefix}{name}:")}["{_text(name)}"]'
        yield from (f"\t{line}" for line in _nodes(shape, f"{prefix}{name}:", for_terminal))
        yield "end"


def _node(node: Node, for_terminal: bool) -> str:
    id, lines = _id(node.id), caption(node)
    if node.id in (START, END) and not for_terminal:
        return f"{id}([<p>{id}</p>]):::{'first' if id == START else 'last'}"
    if len(lines) == 1 and _is_plain(lines[0]):
        return f"{id}({lines[0]})"
    return f'{id}("{"<br/>".join(map(_text, lines))}")'


def _edge(edge: Edge, for_terminal: bool) -> str:
    arrow = "-.->" if edge.conditional else "-->"
    if edge.data and _is_plain(edge.data) and not for_terminal:
        arrow = f"-. &nbsp;{edge.data}&nbsp; .->"  # only a choice has a label
    elif edge.data:
        arrow += f'|"{_text(edge.data)}"|'
    return f"{_id(edge.source)} {arrow} {_id(edge.target)};"


def _is_plain(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text)) and _KEYWORDS.isdisjoint(text.split())


def _id(name: str) -> str:
    """The name itself if Mermaid can take it, and else a spelling that no other name has."""
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in _KEYWORDS and not name.startswith("n__"):
        return name
    return "n__" + re.sub(r"[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):x}_", name)


def _text(text: str) -> str:
    escaped = _SPECIAL.sub(lambda found: f"#{ord(found[0])};", printable(text))
    return escaped.replace("direction ", "direction#32;") or " "  # Mermaid finds that word anywhere
