"""Which pending tasks an edit of the state gets to.

A node reads the state when it starts, so it sees every edit. Three kinds of task hold a copy instead:

- A subgraph that is a node shares its keys by name, so the edit is made there too.
- A subgraph that a node's code has called got an input of that code's making, which nobody else can remake.
- A `Send` has the input that its sender gave it.

The last two are missed. That is a warning where the task visibly holds an edited key. A caller who cannot
hear warnings asks for a refusal instead, and gets one unless the task is known not to depend on the edit.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from retoma._common.reporting import listed
from retoma._engine.plan import Plan
from retoma._engine.running import RunningGraph
from retoma._engine.task import Task
from retoma._journal.frame import Frame
from retoma._threads import rules
from retoma.constants import START
from retoma.errors import ResumeError
from retoma.types import Overwrite


def subgraphs_of(task: Task) -> list[Frame]:
    log, stored = task.graph.run.log, task.stored
    return log.fold.subgraphs(stored) if log and stored and task.writes is None else []


def shared_with(task: Task) -> tuple[Plan, Frame] | None:
    """The subgraph that is this task's node, if it is under way and took its input from the state."""
    frames, plan = subgraphs_of(task), task.node.subgraph
    if task.send or not (frames and task.stored and rules.is_subgraph_node(task.stored)):
        return None
    pending = {inner.node for inner in frames[0].tasks.values()}
    # With its input still to be applied, or with nothing left but its output, it would undo the edit.
    return (found, frames[0]) if pending and START not in pending and (found := plan()) else None


def as_update_of(inner: Plan, edit: Task, changed: Collection[str]) -> Any:
    """The same edit in a subgraph's terms. None if it has none of those keys."""
    outer, values = edit.graph.plan, edit.graph.values
    writes = [
        # Only two reducers mean the same by a write. Otherwise the subgraph gets the outcome.
        (name, Overwrite(values.get(name)) if name in outer.plain or name in inner.plain else written)
        for name, written in edit.writes or ()
        if name in changed and name in inner.keys
    ]
    if inner.root and writes:
        return writes[-1][1]
    return writes or None


def report_subgraphs(task: Task, written: Collection[str], changed: Collection[str]) -> None:
    """For the keys of an edit that could not be made in the subgraphs of this task."""
    graph = task.graph
    for frame in subgraphs_of(task):
        copies = _differing(graph, frame, written)
        if graph.request.edit_must_reach and not shared_with(task):
            copies |= {name for name in changed if name in task.node.reads}  # its input may derive from any
        if copies:
            _report(
                graph,
                f"Node {task.name!r} has a subgraph under way, which goes on with its own copy of "
                f"{listed(sorted(copies))}. Edit the subgraph's state instead, at its checkpoint "
                f"{frame.checkpoint_id}, which is in get_state(config, subgraphs=True).tasks[...].state.",
            )


def _differing(graph: RunningGraph, inner: Frame, names: Collection[str]) -> set[str]:
    outer = graph.frame.values if graph.frame else {}
    return {name for name in names if name in inner.values and inner.values[name] != outer.get(name)}


def report_sends(graph: RunningGraph, sends: Sequence[Task], changed: Collection[str]) -> None:
    """For the pending Sends that no router has been seen to make again from the edited state."""
    if not graph.request.edit_must_reach:
        sends = [task for task in sends if _has_failed(task) or _holds_any(task, changed)]
    if sends:
        kind = "failed" if all(map(_has_failed, sends)) else "pending"
        _report(
            graph,
            f"The edit does not reach the {kind} Sends to {listed(dict.fromkeys(t.name for t in sends))}, "
            "which keep their own input. To send them anew, make the edit as the node whose router made "
            "them (as_node). Those whose input changes then start again, and ask their questions again.",
        )


def _has_failed(task: Task) -> bool:
    return bool(task.stored and task.stored.progress and task.stored.progress.error)


def _holds_any(task: Task, names: Collection[str]) -> bool:
    given = task.send.arg if task.send else None
    return isinstance(given, Mapping) and any(name in given for name in names)


def _report(graph: RunningGraph, message: str) -> None:
    if graph.request.edit_must_reach:
        raise ResumeError(
            f"The edit of thread {graph.thread_id!r} was not made. {message} "
            "If that work does not depend on the edit, give `force`."
        )
    graph.run.warn(message)
