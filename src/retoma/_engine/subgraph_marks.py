"""What tells two subgraph calls apart when their graphs have the same nodes and their inputs are equal.

Agents that one factory has made differ only in a prompt or a closure, and one graph may be called for each
user with nothing but its config or context to say so. A call's marks are a digest of those: one for each
node, and under START one for the call itself. A deploy may change them too, so they are no part of a key.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from retoma._common.secrets import storable_metadata
from retoma._engine.plan import Node, Plan
from retoma._running import labels
from retoma.constants import START

Marks = Mapping[str, str]


def of_call(plan: Plan, configurable: Mapping[str, Any], context: Any) -> Marks:
    """`configurable` and `context` are what the call sets itself, rather than inherits."""
    # Only the scalars, and no secrets: clients and tokens are new in every process.
    settings = storable_metadata({"configurable": configurable, "metadata": labels.fields_of(context)})
    return {**_of_plan(plan), START: labels.digest(sorted(settings.items()))}


def differ(old: Marks | None, new: Marks) -> bool:
    """Nodes that only one side has do not count, so that a deploy may add one."""
    return any(new.get(name, mark) != mark for name, mark in (old or {}).items())


def _of_plan(plan: Plan) -> Marks:
    if plan.marks is None:
        plan.marks = {name: labels.digest(_of_node(node)) for name, node in plan.nodes.items()}
    return plan.marks


def _of_node(node: Node) -> list[str]:
    action = node.action
    if action.program and (inner := node.subgraph()):  # the node is itself a graph
        return [inner.name, *_of_plan(inner).values()]
    if action.program and not action.sync:  # a prebuilt node, whose object holds its prompt
        owner = getattr(action.program, "__self__", None)
        parts = [owner, *labels.fields_of(owner).values()]
        return [label for part in parts if type(part) is not dict for label in labels.of_owner(part)]
    given: Any = action.sync or action.awaitable
    fn = labels.innermost(given)
    held = [*labels.closed_over(fn), *(getattr(fn, "__defaults__", None) or ())]
    if isinstance(given, partial):
        held += [*given.args, *given.keywords.values()]
    return [
        getattr(fn, "__name__", type(fn).__name__),
        *labels.of_values(held),
        *(str(value) for value in held if type(value) is int),
        *labels.of_owner(getattr(fn, "__self__", fn)),
    ]
