"""What new input makes of a step that never finished: its finished writes are kept, and the rest is said."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from retoma._common.reporting import listed
from retoma._engine import loading, state
from retoma._engine.running import RunningGraph
from retoma._engine.task import Task
from retoma._journal.frame import Frame, StoredTask
from retoma.constants import START
from retoma.errors import SerializationError


def settle(graph: RunningGraph, frame: Frame) -> list[str]:
    """Apply the writes of the nodes that finished, and return the keys that changed."""
    _report_pending(graph, frame)
    writers: dict[str, list[Task]] = {}
    for stored in frame.tasks.values():
        # Earlier input that never got past its router is replaced, since the caller may be sending it again.
        if stored.writes and stored.node != START:
            for name, task in _by_key(graph, frame, stored).items():
                writers.setdefault(name, []).append(task)
    for name, tasks in writers.items():
        _apply(graph, name, tasks)
    return list(writers)


def _thread(graph: RunningGraph) -> str:
    return f"New input on thread {graph.thread_id!r}"


def _report_pending(graph: RunningGraph, frame: Frame) -> None:
    tasks = list(frame.tasks.values())
    if not (tasks or frame.deferred) or any(task.for_parent for task in tasks):
        return
    unfinished = [task for task in tasks if task.writes is None or task.node == START]
    finished = [task.node for task in tasks if task.writes is not None and task.node != START]
    message = f"{_thread(graph)} drops its pending tasks"
    if names := [*(task.node for task in unfinished), *frame.deferred]:
        message += f": {listed(names)}"
    message += "."
    if finished:
        message += f" The writes of {listed(finished)} are kept, but what was to follow them does not run."
    message += " To finish those instead, invoke it with None or Command(resume=...)."
    if any(_has_finished_work(task) for task in unfinished):
        graph.doubt(message)
    else:
        graph.run.warn(message)


def _has_finished_work(task: StoredTask) -> bool:
    effects = task.progress.effects.values() if task.progress else ()
    return any(effect.status == "finished" for effect in effects)


def _by_key(graph: RunningGraph, frame: Frame, stored: StoredTask) -> dict[str, Task]:
    """A stand-in for each key that a task wrote, so that trouble with one key costs no other."""
    plan = graph.plan
    node = loading.find_node(plan, stored.node) or replace(plan.entry, name=stored.node)
    found = {}
    for name in dict.fromkeys(write[0] for write in stored.writes or () if write[0] in plan.keys):
        own = [write for write in stored.writes or () if write[0] == name]
        task = Task(graph, node, 0)
        try:
            task.writes = loading.load_writes(frame, replace(stored, writes=own))
        except SerializationError as error:
            graph.doubt(
                f"{_thread(graph)} drops what node {node.name!r} wrote to {name!r}. {error}", node.name
            )
        else:
            found[name] = task
    return found


def _apply(graph: RunningGraph, name: str, tasks: list[Task]) -> None:
    try:
        state.update(graph.values, _merged(graph, name, tasks))
        return
    except Exception as error:
        conflict = error
    if len(tasks) > 1:
        graph.doubt(
            f"{_thread(graph)} finds writes to {name!r} that cannot be applied together, so it applies them "
            f"one by one, and a later one may replace an earlier. {conflict}"
        )
    for task in tasks:
        try:
            state.update(graph.values, _merged(graph, name, [task]))
        except Exception as error:
            graph.doubt(
                f"{_thread(graph)} drops what node {task.name!r} wrote to {name!r}. {error!r}", task.name
            )


def _merged(graph: RunningGraph, name: str, tasks: list[Task]) -> dict[str, Any]:
    """On a copy, which a reducer that fails halfway may spoil."""
    old = {name: state.copy_containers(graph.values[name])} if name in graph.values else {}
    return state.merge(graph.plan, old, tasks)
