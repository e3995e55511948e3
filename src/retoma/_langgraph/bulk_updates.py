"""`bulk_update_state`, as it is used to copy a history into a thread: one update for each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from retoma.graph._compiled import CompiledGraph


class StateUpdate(NamedTuple):
    """The arguments of one `update_state`."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


Steps = Sequence[Sequence[Sequence[Any]]]


def bulk_update_state(graph: CompiledGraph, config: Any, supersteps: Steps) -> Any:
    for update in _one_for_each(supersteps):
        config = _moved_to(config, graph.update_state(config, *update))
    return config


async def abulk_update_state(graph: CompiledGraph, config: Any, supersteps: Steps) -> Any:
    for update in _one_for_each(supersteps):
        config = _moved_to(config, await graph.aupdate_state(config, *update))
    return config


def _moved_to(config: Any, checkpoint: dict[str, Any]) -> Any:
    """The routers of later updates must still see the caller's settings."""
    return {**config, "configurable": {**config["configurable"], **checkpoint["configurable"]}}


def _one_for_each(steps: Steps) -> list[StateUpdate]:
    """All are checked before the first is written."""
    if not steps or not all(steps):
        raise ValueError("bulk_update_state needs at least one step, and an update in each.")
    if any(len(step) > 1 for step in steps):
        raise ValueError(
            "retoma's bulk_update_state takes one update in each step. Give each a step of its own, or "
            "merge their values. Nothing was written."
        )
    return [StateUpdate(*step[0]) for step in steps]
