"""What the form for an edit starts from: the thread's own state, and that of each subgraph under way."""

from __future__ import annotations

from retoma._runs.graphs import Served
from retoma._threads.views import CheckpointView, Data, ThreadView
from retoma.graph._inside import plan_of, plan_of_checkpoint


def editable(served: Served, thread: ThreadView) -> Data:
    inner = [(made, _draft(served, made)) for made in thread.subgraph_checkpoints()]
    subgraphs = [
        {**draft, "subgraph": made.subgraph, "checkpoint": made.id} for made, draft in inner if draft
    ]
    return {**_draft(served, thread.checkpoint), "subgraphs": subgraphs}


def _draft(served: Served, made: CheckpointView | None) -> Data:
    """Of an update to each key: its value or, where a reducer would add that again, an empty one."""
    plan = plan_of_checkpoint(served.graph, made) if made else plan_of(served.graph)
    if plan is None:  # the code does not show which graph it is
        return {}
    values = made.stored_values() if made else {}

    def draft(key: str) -> object:
        found = values[key].plain() if key in values else None
        return found if key in plan.plain or found is None else type(found)()

    nodes = [name for name in plan.nodes if not name.startswith("__")]
    if plan.root:
        return {"whole": draft(plan.root), "nodes": nodes}
    return {"keys": {key: draft(key) for key in plan.keys if key not in plan.untracked}, "nodes": nodes}
