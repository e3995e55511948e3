"""The nodes and edges of a plan, found by walking it step by step as if every route were taken."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from retoma._engine import plan as planned
from retoma._engine.plan import Join, Plan
from retoma.constants import END, START


class Node(NamedTuple):
    id: str  # `outer:inner` in a subgraph
    name: str
    data: Any = None
    metadata: dict[str, Any] | None = None


class Edge(NamedTuple):
    source: str
    target: str
    data: str | None = None  # its label
    conditional: bool = False


@dataclass
class Shape:
    nodes: dict[str, Node]
    edges: list[Edge]


def shape_of(plan: Plan, depth: float, before: Collection[str] = (), after: Collection[str] = ()) -> Shape:
    """With subgraphs opened `depth` levels down, and the breakpoints `before` and `after` noted."""
    return _shape(plan, depth, (), before, after)


def _shape(
    plan: Plan, depth: float, outer: Sequence[Plan], before: Collection[str] = (), after: Collection[str] = ()
) -> Shape:
    handlers = [node.handler for node in plan.nodes.values() if node.handler]
    nodes = {START: Node(START, START)}
    for node in (*handlers, *plan.nodes.values()):
        code = node.action.sync or node.action.awaitable
        nodes[node.name] = Node(node.name, node.name, code, _metadata(node, before, after))
    edges = _Walk(plan).edges()
    if any(edge.target == END for edge in edges):
        nodes[END] = Node(END, END)
    shape, around = Shape(nodes, edges), (*outer, plan)
    for name, node in plan.nodes.items() if depth > 0 else ():
        if (inner := node.subgraph()) and not any(inner is known for known in around):
            _open(shape, name, _shape(inner, depth - 1, around))
    return shape


def _metadata(node: planned.Node, before: Collection[str], after: Collection[str]) -> dict[str, Any] | None:
    metadata = dict(node.metadata or {})
    if node.defer:
        metadata["defer"] = True
    if sides := [side for side, names in (("before", before), ("after", after)) if node.name in names]:
        metadata["__interrupt"] = ",".join(sides)
    return metadata or None


class _Walk:
    """Plain edges are followed whenever a node is reached, and its choices only the first time."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._taken: set[Edge] = set()
        self._found: set[Edge] = set()  # those taken whose target went on to run
        self._visited: set[str] = set()
        self._joins: dict[Join, set[str]] = {}
        self._held: set[str] = set()  # deferred nodes

    def edges(self) -> list[Edge]:
        step, last = [self._plan.entry], self._plan.entry.name
        if last != START:
            return [Edge(START, last), Edge(last, END, None, True)]
        states: list[tuple[Any, ...]] = []
        while step:
            names = {node.name for node in step}
            joins = {join: frozenset(seen) for join, seen in self._joins.items()}
            if (state := (names, len(self._visited), len(self._found), joins, set(self._held))) in states:
                names = states[_phase(states.index(state), len(states))][0]
                break
            states.append(state)
            step = self._advance(step)
        return self._finish(names)

    def _advance(self, step: list[planned.Node]) -> list[planned.Node]:
        ways = {edge for node in step for edge in self._ways_out(node)}
        self._visited.update(node.name for node in step)
        due = {edge.target for edge in ways} - {END}
        for node in step:
            for join in node.joins:
                self._joins.setdefault(join, set()).add(node.name)
                ways.add(Edge(node.name, join.target))
        for join in [join for join, seen in self._joins.items() if seen == join.sources]:
            due.add(join.target)
            del self._joins[join]
        self._held |= due & self._plan.deferred
        due -= self._plan.deferred
        if not due:
            due, self._held = self._held, set()
            ways |= self._releases({node.name for node in step}, due, ways)
        self._taken |= ways
        self._found.update(edge for edge in self._taken if edge.target in due or edge.target == END)
        return [self._plan.nodes[name] for name in sorted(due)]

    def _releases(self, last: set[str], deferred: set[str], ways: set[Edge]) -> set[Edge]:
        """A deferred node also waits for the last nodes to run, though no edge of theirs says so."""
        led_to = {edge.target for edge in ways | self._taken if edge.source in last}
        return {Edge(source, target, None, True) for source in last for target in deferred - led_to}

    def _ways_out(self, node: planned.Node) -> Iterator[Edge]:
        choices: list[tuple[Any, str]] = []
        if node.name not in self._visited:
            choices += [(label, target) for target, label in node.ends.items()]
            choices += [choice for router in node.routers for choice in (router.ends or {}).items()]
        for label, target in choices:
            text = None if label is None else str(label.value if isinstance(label, Enum) else label)
            yield Edge(node.name, target, None if text == target else text, True)
        chosen = {target for _, target in choices}
        yield from (Edge(node.name, target) for target in node.edges if target not in chosen)

    def _finish(self, last_step: set[str]) -> list[Edge]:
        """One edge for each pair of nodes, and a way to END from wherever the graph stops."""
        pairs: dict[tuple[str, str], Edge] = {}
        for edge in sorted(
            self._found, key=lambda e: (e.source, e.target, e.conditional, not e.data, e.data)
        ):
            pairs.setdefault(edge[:2], edge)
        dead_ends = {target for _, target in pairs} - {source for source, _ in pairs} - {END}
        for name in sorted(dead_ends):
            pairs[name, END] = Edge(name, END)
        if len(last_step) == 1 and all(target != END for _, target in pairs):
            pairs[min(last_step), END] = Edge(min(last_step), END, None, True)
        return list(pairs.values())


def _phase(first: int, again: int) -> int:
    """Which step of a cycle that never ends is drawn as the last: the 250th, as LangGraph draws it."""
    return first + (250 - first) % (again - first) if again < 250 else again - 1


def _open(shape: Shape, name: str, inner: Shape) -> None:
    """Put a subgraph's own nodes in the place of the node that runs it."""
    sources, targets = {edge.source for edge in inner.edges}, {edge.target for edge in inner.edges}
    if inner.nodes.keys() - targets != {START} or inner.nodes.keys() - sources != {END}:
        return  # it has no one way in and out to attach the outer edges to
    first, last = _trim(inner, START), _trim(inner, END)
    del shape.nodes[name]
    shape.nodes.update({f"{name}:{id}": node._replace(id=f"{name}:{id}") for id, node in inner.nodes.items()})
    shape.edges = [
        edge._replace(
            source=f"{name}:{last}" if edge.source == name else edge.source,
            target=f"{name}:{first}" if edge.target == name else edge.target,
        )
        for edge in shape.edges
    ] + [
        edge._replace(source=f"{name}:{edge.source}", target=f"{name}:{edge.target}") for edge in inner.edges
    ]


def _trim(shape: Shape, tip: str) -> str:
    """Drop START or END if one node alone can stand for it, and return whichever does."""
    own = [edge for edge in shape.edges if tip in edge[:2]]
    if len(own) != 1:
        return tip
    side = 1 if tip == START else 0
    neighbour = str(own[0][side])
    if sum(edge[side] == neighbour for edge in shape.edges) > 1:
        return tip
    shape.edges.remove(own[0])
    del shape.nodes[tip]
    return neighbour


def groups(shape: Shape, prefix: str) -> tuple[list[Node], list[str]]:
    """The nodes directly inside the subgraph whose ids start with `prefix`, and the subgraphs in it."""
    inside = [(id.removeprefix(prefix), node) for id, node in shape.nodes.items() if id.startswith(prefix)]
    nested = dict.fromkeys(rest.partition(":")[0] for rest, _ in inside if ":" in rest)
    return [node for rest, node in inside if ":" not in rest], list(nested)


def caption(node: Node) -> list[str]:
    """The lines of text in a node's box."""
    notes = [f"{key} = {value}" for key, value in (node.metadata or {}).items()]
    return [printable(line) for line in (node.name, *notes)]


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
