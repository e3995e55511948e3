"""Reading a thread with the help of its graph, for the layers above."""

from __future__ import annotations

from typing import Any

from retoma._engine import snapshots
from retoma._engine.plan import Plan
from retoma._journal.frame import Frame
from retoma._journal.reader import View
from retoma._threads.values import Keys
from retoma._threads.views import CheckpointView, Schema
from retoma.constants import START
from retoma.graph._runnable import Runnable
from retoma.types import StateSnapshot


def schema_of(graph: Runnable) -> Schema | None:
    return _PlannedSchema(plan) if (plan := _plan_to_read_by(graph)) else None


def _plan_to_read_by(graph: Runnable | None) -> Plan | None:
    """A factory may have given a thread's runs other keys and nodes, so there the journal alone must tell."""
    return graph._plan if graph and graph._factory is None else None


def snapshot_of(
    graph: Runnable | None, made: CheckpointView, *, latest: bool, subgraphs: bool = False
) -> StateSnapshot:
    """As `get_state` gives it. With no graph, it has what the journal alone can tell."""
    view = View(made.fold, made.frame, made.is_head)
    return snapshots.snapshot(_plan_to_read_by(graph), view, latest=latest, subgraphs=subgraphs)


class _PlannedSchema:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.is_entrypoint = plan.entry.name != START
        self.output_keys: Keys = plan.root or plan.output_keys

    def state_keys(self, namespace: str, version: int) -> Keys | None:
        plan = snapshots.plan_at(self._plan, namespace)
        if plan is None or plan.version != version:
            return None
        return plan.root or [*plan.keys, *plan.renamed_keys]

    def reduce(self, frame: Frame) -> dict[str, Any]:
        return snapshots.state_of(self._plan, frame, latest=True)
