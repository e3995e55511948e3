"""Which threads of a shared database are another graph's, and so no test of this one."""

from __future__ import annotations

from collections.abc import Collection

from retoma._engine.loading import find_node
from retoma._threads.views import ThreadView
from retoma.constants import START
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of


def is_anothers(graph: CompiledGraph, thread: ThreadView, other_graphs: Collection[str]) -> bool:
    """A gate must not pass over a thread that has only moved, so a different target is not enough.

    Either a server has run it under one of those names, or it shares no key and no node with the graph.
    """
    fold = thread.fold
    plan, root = plan_of(graph), fold.root
    if fold.run.metadata.get("graph_id") in other_graphs:
        return True
    keys = {plan.renamed_keys.get(name, name) for name in root.values}
    nodes = {*root.writers, *(task.node for task in root.tasks.values())} - {START}
    return bool(keys and nodes) and keys.isdisjoint(plan.keys) and not any(find_node(plan, n) for n in nodes)
