"""What new input makes of a step that never finished: its finished writes are kept, and the rest is said."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from retoma._engine import loading, state
from retoma._engine.task import Task
from retoma._journal.frame import Frame, StoredTask
from retoma._reporting import listed
from retoma.constants import START
from retoma.errors import SerializationError

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler


def settle(level: Scheduler, frame: Frame) -> list[str]:
    """Apply the writes of the nodes that finished, and return the keys that changed."""
    _report_pending(level, frame)
    writers: dict[str, list[Task]] = {}
    for stored in frame.tasks.values():
        # Earlier input that never got past its router is replaced, since the caller may be sending it again.
        if stored.writes and stored.node != START:
            for name, task in _by_key(level, frame, stored).items():
                writers.setdefault(name, []).append(task)
    for name, tasks in writers.items():
        _apply(level, name, tasks)
    return list(writers)


def _thread(level: Scheduler) -> str:
    return f"New input on thread {level.config['configurable']['thread_id']!r}"


def _report_pending(level: Scheduler, frame: Frame) -> None:
    tasks = list(frame.tasks.values())
    if not (tasks or frame.deferred) or any(task.for_parent for task in tasks):
        return
    unfinished = [task for task in tasks if task.writes is None or task.node == START]
    finished = [task.node for task in tasks if task.writes is not None and task.node != START]
    message = f"{_thread(level)} drops its pending tasks"
    if names := [*(task.node for task in unfinished), *frame.deferred]:
        message += f": {listed(names)}"
    message += "."
    if finished:
        message += f" The writes of {listed(finished)} are kept, but what was to follow them does not run."
    message += " To finish those instead, invoke it with None or Command(resume=...)."
    if any(_has_finished_work(task) for task in unfinished):
        level.doubt(message)
    else:
        level.run.warn(message)


def _has_finished_work(task: StoredTask) -> bool:
    effects = task.progress.effects.values() if task.progress else ()
    return any(effect.status == "finished" for effect in effects)


def _by_key(level: Scheduler, frame: Frame, stored: StoredTask) -> dict[str, Task]:
    """A stand-in for each key that a task wrote, so that trouble with one key costs no other."""
    plan = level.plan
    node = loading.find_node(plan, stored.node) or replace(plan.entry, name=stored.node)
    found = {}
    for name in dict.fromkeys(write[0] for write in stored.writes or () if write[0] in plan.keys):
        own = [write for write in stored.writes or () if write[0] == name]
        task = Task(level, node, 0)
        try:
            task.writes = loading.load_writes(frame, replace(stored, writes=own))
        except SerializationError as error:
            level.doubt(
                f"{_thread(level)} drops what node {node.name!r} wrote to {name!r}. {error}", node.name
            )
        else:
            found[name] = task
    return found


def _apply(level: Scheduler, name: str, tasks: list[Task]) -> None:
    try:
        state.update(level.values, _merged(level, name, tasks))
        return
    except Exception as error:
        conflict = error
    if len(tasks) > 1:
        level.doubt(
            f"{_thread(level)} finds writes to {name!r} that cannot be applied together, so it applies them "
            f"one by one, and a later one may replace an earlier. {conflict}"
        )
    for task in tasks:
        try:
            state.update(level.values, _merged(level, name, [task]))
        except Exception as error:
            level.doubt(
                f"{_thread(level)} drops what node {task.name!r} wrote to {name!r}. {error!r}", task.name
            )


def _merged(level: Scheduler, name: str, tasks: list[Task]) -> dict[str, Any]:
    """On a copy, which a reducer that fails halfway may spoil."""
    old = {name: state.copy_containers(level.values[name])} if name in level.values else {}
    return state.merge(level.plan, old, tasks)
