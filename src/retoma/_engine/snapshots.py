"""A stored checkpoint as a `StateSnapshot`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from retoma._engine import loading, state
from retoma._engine.plan import Node, Plan
from retoma._engine.task import Task, task_path
from retoma._journal import ids
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.reader import View
from retoma._threads import configs, rules, values
from retoma.constants import START
from retoma.types import PregelTask, StateSnapshot

_Inner = Callable[[View], StateSnapshot]
"""Takes the snapshot of a subgraph."""


def plan_at(plan: Plan, namespace: str) -> Plan | None:
    """The subgraph that a namespace belongs to, if the graph's code shows which it is."""
    found: Plan | None = plan
    for part in namespace.split("|") if namespace else ():
        name = part.partition(":")[0]
        if found and not name.isdigit():
            node = loading.find_node(found, name)
            found = node.subgraph() if node else None
    return found


def state_of(plan: Plan | None, frame: Frame, *, latest: bool) -> dict[str, Any]:
    """The values that the graph still has keys for. With `latest`, finished tasks' writes are among them."""
    if plan is None or plan.version != frame.version:  # another version's state is shown as it was written
        return values.stored_state(frame, values.load, latest=latest)
    stored = values.stored_state(frame, lambda data: data, latest=latest)
    stored |= {new: stored[old] for old, new in plan.renamed_keys.items() if old in stored}
    known = {name: decode(data) for name, data in stored.items() if name in plan.keys}
    if not (latest and values.needs_reducers(frame)):
        return known
    finished = [_as_task(plan, frame, task) for task in frame.tasks.values() if task.routed]
    return state.with_writes(plan, known, finished)


def snapshot(root: Plan | None, view: View, *, latest: bool, subgraphs: bool = False) -> StateSnapshot:
    """With `latest`, the writes of finished tasks are shown in the values, and those tasks are not next."""
    fold, frame, _ = view
    plan = plan_at(root, fold.namespace(frame)) if root else None
    # A checkpoint that is asked for by name is a record, and shows its answered questions too.
    view = view._replace(is_head=latest)
    inner = partial(snapshot, root, latest=latest, subgraphs=True) if subgraphs else None
    taken = _describe(plan, view, state_of(plan, frame, latest=latest), inner)
    left = rules.next_nodes(frame, plan.nodes if plan else (), latest=latest)
    return taken._replace(next=tuple(_current_name(plan, name) for name in left))


def of_running(plan: Plan, fold: Fold, frame: Frame, live: dict[str, Any]) -> StateSnapshot:
    return _describe(plan, View(fold, frame, True), live, None)


def _describe(plan: Plan | None, view: View, shown: dict[str, Any], inner: _Inner | None) -> StateSnapshot:
    fold, frame, _ = view
    assert frame.checkpoint is not None
    listed = rules.listed(frame, plan.nodes if plan else ())
    tasks = tuple(_task(plan, view, position, *entry, inner) for position, entry in enumerate(listed))
    return StateSnapshot(
        plan.show(shown) if plan and plan.version == frame.version else values.select(shown),
        tuple(task.name for task in tasks),
        configs.config_of(fold, frame),
        configs.metadata_of(fold, frame),
        configs.timestamp(frame.checkpoint.at),
        configs.parent_config_of(fold, frame),
        tasks,
        tuple(interrupt for task in tasks for interrupt in task.interrupts),
    )


def _current_name(plan: Plan | None, name: str) -> str:
    return plan.renamed.get(name, name) if plan else name


def _task(
    plan: Plan | None, view: View, position: int, number: int, stored: StoredTask, inner: _Inner | None
) -> PregelTask:
    fold, frame, is_head = view
    name, task_id = _current_name(plan, stored.node), ids.task_id(fold.seed, frame.task_key(number))
    node, progress = loading.find_node(plan, stored.node) if plan else None, stored.progress
    sent = not isinstance(stored.target, str) and not (plan and node is plan.entry)
    asked = fold.open_questions(stored) if is_head else progress.asked if progress else ()
    read = decode if plan and plan.version == frame.version else values.load
    result = None
    if stored.writes is not None:
        result = values.result_of(values.stored_writes(frame, stored.writes, read))
        result = result.get(plan.root) if plan and plan.root else result
    return PregelTask(
        task_id,
        name,
        task_path(name, position if sent else None),
        progress.error["repr"] if progress and progress.error and not (is_head and stored.routed) else None,
        tuple(configs.as_interrupt(fold.seed, question, read) for question in asked),
        _subgraph_state(view, stored, node, task_id, inner),
        result,
    )


def _subgraph_state(
    view: View, stored: StoredTask, node: Node | None, task_id: str, inner: _Inner | None
) -> Any:
    """The snapshot of the subgraph that a task is in, if those are wanted, or else its config."""
    fold, frame, is_head = view
    called = [subgraph for subgraph in fold.subgraphs(stored) if subgraph.checkpoint]
    current = next((subgraph for subgraph in called if subgraph.tasks), called[-1] if called else None)
    if current and inner:
        return inner(View(fold, current, is_head))
    if current:
        namespace = fold.namespace(current)
    elif node and node.name != START and node.subgraph():
        namespace = ids.namespace(fold.namespace(frame), stored.node, task_id)
    else:
        return None
    config = {"configurable": {"thread_id": fold.thread_id, "checkpoint_ns": namespace}}
    return empty(config) if inner else config


def empty(config: Any) -> StateSnapshot:
    return StateSnapshot({}, (), config, None, None, None, (), ())


def _as_task(plan: Plan, frame: Frame, stored: StoredTask) -> Task:
    task = Task(None, loading.find_node(plan, stored.node) or plan.entry, 0)  # type: ignore[arg-type]
    written = values.stored_writes(frame, stored.writes, decode)
    renamed = [(plan.renamed_keys.get(name, name), value) for name, value in written]
    task.writes = [write for write in renamed if write[0] in plan.keys]
    return task
