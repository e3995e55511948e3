"""The nodes and edges to draw: a served graph's own, or else those that the journal shows.

A node's id is its path, `research/search`, and a subgraph is a `group` that is its nodes' `parent`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from retoma._runs.graphs import Served
from retoma._threads.trace import Trace
from retoma._threads.views import Data
from retoma.constants import END, START
from retoma.graph._inside import plan_of
from retoma.server._context import Context


def declared(served: Served, trace: Trace) -> Data:
    """A router need not say where it leads. A node that no edge reaches gets those that the thread took."""
    drawn = served.graph.get_graph(xray=True)
    edges = [
        {
            "source": edge.source.replace(":", "/"),
            "target": edge.target.replace(":", "/"),
            "label": edge.data,
            "conditional": edge.conditional,
        }
        for edge in drawn.edges
    ]
    known = {id.replace(":", "/") for id in drawn.nodes}
    unreached = known.difference(edge["target"] for edge in edges)
    edges += [
        {"source": source, "target": target, "conditional": True}
        for source, target in trace.edges
        if source in known and target in unreached
    ]
    return {"nodes": _nodes(id.split(":") for id in drawn.nodes), "edges": edges, "inferred": False}


def inferred(trace: Trace, seen: Collection[str]) -> Data:
    """Edges that may not exist are marked as conditional, which is drawn dashed."""
    groups = {source.removesuffix(f"/{START}") for source, _ in trace.edges if source.endswith(f"/{START}")}
    edges = [
        {
            "source": f"{source}/{END}" if source in groups else source,
            "target": f"{target}/{START}" if target in groups else target,
            "conditional": not certain,
        }
        for (source, target), certain in sorted(trace.edges.items())
    ]
    ids = {START, *seen, *(edge[end] for edge in edges for end in ("source", "target"))} - groups
    paths = (_split(str(id), groups) for id in sorted(ids, key=lambda id: (id != START, id)))
    return {"nodes": _nodes(paths), "edges": edges, "inferred": True}


def _split(id: str, groups: Collection[str]) -> list[str]:
    """A node's own name may hold a slash, so only the path of a known subgraph is split off."""
    outer = max((group for group in groups if id.startswith(f"{group}/")), key=len, default=None)
    return [id] if outer is None else [*_split(outer, groups), id.removeprefix(f"{outer}/")]


def _nodes(paths: Iterable[list[str]]) -> list[Data]:
    nodes: dict[str, Data] = {}
    for path in paths:
        for depth, name in enumerate(path, 1):
            id, parent = "/".join(path[:depth]), "/".join(path[: depth - 1])
            nodes[id] = {"id": id, "name": name, "parent": parent, "group": depth < len(path)}
    return list(nodes.values())


def taken(trace: Trace, shape: Data) -> list[tuple[str, str]]:
    """The edges that the latest input has followed. The journal has one to a subgraph, not into it."""
    parents = {node["id"]: node["parent"] for node in shape["nodes"]}

    def outward(id: str) -> list[str]:
        return [id, *outward(parents[id])] if id else []

    pairs = ((edge["source"], edge["target"]) for edge in shape["edges"])
    return [(s, t) for s, t in pairs if any((a, b) in trace.taken for a in outward(s) for b in outward(t))]


def fitting(context: Context, seen: Collection[str]) -> list[str]:
    """The served graphs that have every node that a thread has run."""
    return [
        name
        for name, served in context.graphs.items()
        if all(id in served.graph.nodes or id.partition("/")[0] in served.graph.nodes for id in seen)
    ]


def schemas(served: Served) -> Data:
    graph = served.graph
    plan = plan_of(graph)
    takes_keys = not plan.root and plan.entry.name == START
    aliases = [path[0] for key in plan.input_keys for path in plan.aliases.get(key, ())]
    return {
        "input": _schema(graph.get_input_jsonschema),
        "input_keys": [*sorted(plan.input_keys), *aliases] if takes_keys else None,
        "context": _schema(graph.get_context_jsonschema),
    }


def _schema(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except Exception:  # it only drafts a form, and a state may hold types that JSON Schema cannot describe
        return None
