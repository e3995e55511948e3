"""Changing a thread's values and pending tasks by hand: `update_state`, and a `Command` as input."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from retoma._engine import defaults, loading, results, state
from retoma._engine.perform import route
from retoma._engine.plan import Node
from retoma._engine.scheduler import Scheduler
from retoma._engine.task import Task
from retoma._io.drivers import Program
from retoma._reporting import listed, nearest
from retoma.constants import END, START
from retoma.errors import InvalidUpdateError, TaskNotFound
from retoma.types import Command, Send


def apply_command(level: Scheduler, command: Command[Any]) -> None:
    """Apply the update, and add the targets to the step that is pending."""
    stand_in = _stand_in(level, _nobody(level), dataclasses.replace(command, resume=None))
    merged = state.preview(level.plan, level.values, stand_in)
    state.update(level.values, merged)
    _reschedule(level, level.tasks, [], level.agenda.advance([stand_in], busy=bool(level.tasks)))
    _warn_of_copies(level, stand_in)
    if level.recorder and level.frame:
        level.recorder.edit(merged, level.frame.writers, hidden=True, answers=level.answered)


def update_state(level: Scheduler, values: Any, as_node: str | None, task_id: str | None) -> Program[None]:
    """Make a checkpoint as if `as_node` had written `values`. With no node, pending work stays pending."""
    frame, plan = level.frame, level.plan
    assert frame is not None and level.recorder is not None
    if frame.checkpoint is None:
        as_node = as_node or plan.entry.name
    elif task_id:
        as_node = as_node or _by_id(level, task_id).name
    node = _named(level, as_node) if as_node else _last_writer(level)
    stand_in = _stand_in(level, node, values)
    merged = _absorb_finished(level, stand_in, leaving=as_node == END)
    named = [task for task in level.tasks if task.node is node]
    if as_node and named and all(task.routed for task in named):  # its edges fire when its step ends
        as_node, stand_in.node = None, (node := _nobody(level))
    stand_in.preview = state.preview(plan, level.values, stand_in)
    if as_node or (node.routers and not any(map(_is_under_way, level.tasks))):
        yield from route(stand_in, again=not as_node)
        kept = _kept_beside(level, node, task_id) if as_node else _kept_by_rerouting(level, node)
    else:
        kept = list(level.tasks)
    if as_node == END:
        kept, level.agenda.deferred, level.agenda.joins = [], set(), {}
    if not as_node:  # its edges and joins took effect when it really ran
        stand_in.node = _nobody(level)
    state.update(level.values, stand_in.preview)
    level.step, level.at_breakpoint = max(level.step + 1, 0), level.at_breakpoint and not as_node
    staying = set(kept)
    others = [task for task in level.tasks if task not in staying and task.name != as_node]
    targets = _without_finished(level, kept, level.agenda.advance([stand_in], busy=bool(kept)))
    dropped = _reschedule(level, kept, others, targets)
    _warn_of_copies(level, stand_in)
    if as_node != END and (lost := [task.name for task in dropped if _is_under_way(task)]):
        level.doubt(
            f"Updating the state as node {as_node!r} drops tasks that were under way: {listed(lost)}."
        )
    writers = [node.name] if as_node and as_node != END else frame.writers
    level.recorder.edit([*merged, *stand_in.preview], writers, hidden=False)


def _warn_of_copies(level: Scheduler, edit: Task) -> None:
    """Pending tasks that hold their own input do not see an edit."""
    written, log, stale = {name for name, _ in edit.writes or ()}, level.run.log, []
    if not written or log is None:
        return
    for task in level.tasks:
        if task.writes is None and (stored := task.stored) and stored.progress:
            held = {key for frame in log.fold.subgraphs(stored) for key in frame.values}
            if held & written:
                level.run.warn(
                    f"Node {task.name!r} has a subgraph under way, which goes on with its own copy of "
                    f"{listed(sorted(held & written))}. To edit that, give update_state the config in "
                    "get_state(config, subgraphs=True).tasks[...].state."
                )
            elif task.is_sent and stored.progress.error:
                stale.append(task.name)
    if stale:
        level.run.warn(
            f"The edit does not reach the failed Sends to {listed(stale)}, which keep their own input. To "
            "send them anew, update the state with as_node= set to the node whose router made them."
        )


def _absorb_finished(level: Scheduler, edit: Task, *, leaving: bool) -> dict[str, Any]:
    """The editor has seen the writes of finished tasks, so the edit comes on top of them."""
    replaced = {name for name, _ in edit.writes or () if name in level.plan.plain}
    for task in level.tasks:
        if task.writes:  # which also settles a conflict between them
            task.writes = [write for write in task.writes if write[0] not in replaced]
    try:
        merged = state.merge(level.plan, level.values, level.tasks)
    except InvalidUpdateError as conflict:
        if not leaving:
            raise
        level.doubt(f"The writes of the pending step were dropped. {conflict}")
        return {}
    state.update(level.values, merged)
    return merged


def _nobody(level: Scheduler) -> Node:
    entry = level.plan.entry
    return Node(START, entry.action, entry.read, as_update=entry.as_update)


def _stand_in(level: Scheduler, node: Node, update: Any) -> Task:
    task = Task(level, node, 0)
    task.recorded = True  # by the edit itself
    results.take_result(level.plan, task, update)
    if task.for_parent:
        raise InvalidUpdateError("There is no parent graph for Command(graph=Command.PARENT) to go to.")
    if level.plan.factories:  # the edit may be what begins the thread
        defaults.make(level, task)
        state.start_values(level.plan, level.values)
    return task


def _named(level: Scheduler, name: str) -> Node:
    if name == END:
        return _nobody(level)
    if (node := loading.find_node(level.plan, START if name == "__input__" else name)) is None:
        raise InvalidUpdateError(f"Node {name} does not exist.{nearest(name, level.plan.nodes)}")
    return node


def _by_id(level: Scheduler, task_id: str) -> Task:
    for task in level.tasks:
        if task.id == task_id:
            return task
    raise TaskNotFound(f"No pending task has the id {task_id!r}.")


def _last_writer(level: Scheduler) -> Node:
    writers = set(level.frame.writers if level.frame else ())
    if len(writers) > 1 and not level.tasks:
        raise InvalidUpdateError(
            f"Ambiguous update, specify as_node: {listed(sorted(writers))} wrote the last step together."
        )
    return (loading.find_node(level.plan, writers.pop()) if len(writers) == 1 else None) or _nobody(level)


def _is_under_way(task: Task) -> bool:
    progress = task.stored and task.stored.progress
    return task.writes is not None or bool(
        progress and (progress.waiting or progress.effects or progress.subgraphs)
    )


def _kept_by_rerouting(level: Scheduler, node: Node) -> list[Task]:
    """The pending tasks that the node's routers cannot have chosen."""
    fixed = {*node.edges, *(join.target for join in node.joins)}

    def routable(task: Task) -> bool:
        if task.send:
            return True
        return task.name not in fixed and any(
            r.ends is None or task.name in r.ends.values() for r in node.routers
        )

    return [task for task in level.tasks if not routable(task)]


def _kept_beside(level: Scheduler, node: Node, task_id: str | None) -> list[Task]:
    """Standing in for a pending task leaves its siblings pending. Any other node starts a new step."""
    replaced = (
        [_by_id(level, task_id)] if task_id else [t for t in level.tasks if t.node is node and not t.routed]
    )
    gone = set(replaced)
    return [task for task in level.tasks if task not in gone and (replaced or task.routed)]


def _without_finished(
    level: Scheduler, kept: Sequence[Task], targets: Sequence[str | Send]
) -> list[str | Send]:
    """A router that is asked again names the Sends that have finished too."""
    finished = Counter(_identity(level, task.send, task) for task in kept if task.send and task.routed)
    left = []
    for target in targets:
        if finished and finished[identity := _identity(level, target)] > 0:
            finished[identity] -= 1
        else:
            left.append(target)
    return left


def _reschedule(
    level: Scheduler, kept: Sequence[Task], others: list[Task], targets: Sequence[str | Send]
) -> list[Task]:
    """Set the pending tasks, and return those `others` that no target names again."""
    spare: dict[Hashable, list[Task]] = {}
    for task in reversed(others):
        spare.setdefault(_identity(level, task.send or task.name, task), []).append(task)
    due = {task.name for task in kept if not (task.send or task.routed)}
    tasks, new, overtaken = list(kept), [], False
    for target in targets:
        same, is_send = spare and spare.get(_identity(level, target)), isinstance(target, Send)
        # An old Send comes before every new one, so one that should follow is made anew, if it loses nothing.
        if same and not (is_send and overtaken and not _is_under_way(same[-1])):
            tasks.append(same.pop())
        elif is_send or target not in due:
            new.append(target)
            overtaken = overtaken or is_send
    # New tasks are numbered in their order within the step, as the journal numbers them.
    tasks += level.new_tasks(new)
    level.tasks = sorted(tasks, key=lambda task: (task.send is not None, "" if task.send else task.name))
    return [task for left in spare.values() for task in left]


def _identity(level: Scheduler, target: str | Send, task: Task | None = None) -> Hashable:
    if isinstance(target, str) or level.recorder is None:
        return target if isinstance(target, str) else id(target)
    return tuple(
        task.stored.target if task and task.stored else level.recorder.pack_target(target, "The edit")
    )
