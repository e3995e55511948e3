"""The user's graph rebuilt in LangGraph, with its names and none of its nodes' code.

LangGraph stores a task's writes under an id that only a graph of the same shape can work out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypedDict, cast

from langgraph.channels import DeltaChannel as TheirDeltaChannel
from langgraph.func import entrypoint
from langgraph.graph import StateGraph

from retoma.channels import DeltaChannel
from retoma.constants import START
from retoma.graph._actions import reachable
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of


def mirror(app: CompiledGraph, saver: Any = None, outer: Sequence[CompiledGraph] = ()) -> Any:
    plan, builder = plan_of(app), getattr(app, "builder", None)
    if builder is None:
        return entrypoint(checkpointer=saver)(_named(plan.entry.name))
    # LangGraph keeps only the writes of these keys, so reading one takes its reducer.
    deltas = {
        name: Annotated[list, TheirDeltaChannel(cast(Any, key.channel.reducer))]
        for name, key in plan.keys.items()
        if isinstance(key.channel, DeltaChannel)
    }
    twin: Any = StateGraph(TypedDict("Mirror", {"__none__": None, **deltas}))  # type: ignore[operator]
    for name in dict.fromkeys([*plan.nodes, *plan.renamed]):
        node, around = plan.nodes[plan.renamed.get(name, name)], (*outer, app)
        inner = subgraph_of(app, node.name)
        action = mirror(inner, None, around) if inner and inner not in around else _named(name)
        twin.add_node(name, action, defer=node.defer).add_edge(START, name)
    for sources, target in joins(app):
        twin.add_edge(sources, target)
    return twin.compile(saver)


def joins(app: CompiledGraph) -> list[tuple[list[str], str]]:
    """The sources, in the order given, and the target of each join, by the names that LangGraph knew."""
    old = {new: old for old, new in plan_of(app).renamed.items()}
    edges = getattr(getattr(app, "builder", None), "waiting_edges", ())
    return [([old.get(name, name) for name in sources], old.get(target, target)) for sources, target in edges]


def subgraph_of(app: CompiledGraph, node: str) -> CompiledGraph | None:
    plan = plan_of(app).nodes[node].subgraph()
    found = reachable(code_of(app, node), 2) if plan else ()
    return next(
        (thing for thing in found if isinstance(thing, CompiledGraph) and plan_of(thing) is plan), None
    )


def code_of(app: CompiledGraph, node: str) -> Any:
    """What was given to `add_node`, or to `entrypoint`."""
    if builder := getattr(app, "builder", None):
        return builder.nodes[node].runnable
    return plan_of(app).entry.action.sync or plan_of(app).entry.action.awaitable


def _named(name: str) -> Any:
    def node(state: Any) -> None:
        raise AssertionError("A mirror is only ever read.")

    node.__name__ = name
    return node
