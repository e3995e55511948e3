"""A stored checkpoint as a `StateSnapshot`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from retoma._engine import loading, state
from retoma._engine.plan import Node, Plan
from retoma._engine.task import Task, task_path
from retoma._journal import ids
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.reader import View
from retoma._threads import configs
from retoma.constants import START
from retoma.types import PregelTask, StateSnapshot


def plan_at(plan: Plan, namespace: str) -> Plan | None:
    """The subgraph that a namespace belongs to, if the graph's code shows which it is."""
    found: Plan | None = plan
    for part in namespace.split("|") if namespace else ():
        name = part.partition(":")[0]
        if found and not name.isdigit():
            node = loading.find_node(found, name)
            found = node.subgraph() if node else None
    return found


def snapshot(plan: Plan, view: View, *, latest: bool, subgraphs: bool = False) -> StateSnapshot:
    """With `latest`, the writes of finished tasks are shown in the values, and those tasks are not next."""
    fold, frame, _ = view
    own = plan_at(plan, fold.namespace(frame))
    values = {name: decode(data) for name, data in frame.values.items() if own is None or name in own.keys}
    finished = [task for task in frame.tasks.values() if task.routed] if latest else []
    if own and finished:
        values = state.with_writes(own, values, [_as_task(own, frame, task) for task in finished])
    # A checkpoint that is asked for by name is a record, and shows its answered questions too.
    taken = _describe(own, view._replace(is_head=latest), values, plan if subgraphs else None)
    if finished and len(finished) < len(frame.tasks):
        left = [task.node for _, task in _listed(own, frame) if not task.routed]
        return taken._replace(next=tuple(_current_name(own, name) for name in left))
    return taken


def of_running(plan: Plan, fold: Fold, frame: Frame, values: dict[str, Any]) -> StateSnapshot:
    return _describe(plan, View(fold, frame, True), values, None)


def _describe(plan: Plan | None, view: View, values: dict[str, Any], root: Plan | None) -> StateSnapshot:
    fold, frame, _ = view
    assert frame.checkpoint is not None
    tasks = tuple(
        _task(plan, view, position, *entry, root) for position, entry in enumerate(_listed(plan, frame))
    )
    return StateSnapshot(
        plan.show(values) if plan else values,
        tuple(task.name for task in tasks),
        configs.config_of(fold, frame),
        configs.metadata_of(fold, frame),
        configs.timestamp(frame.checkpoint.at),
        configs.parent_config_of(fold, frame),
        tasks,
        tuple(interrupt for task in tasks for interrupt in task.interrupts),
    )


def _listed(plan: Plan | None, frame: Frame) -> list[tuple[int, StoredTask]]:
    """Sends, then nodes in the order in which they were added."""
    places = {name: place for place, name in enumerate(plan.nodes)} if plan and len(frame.tasks) > 1 else {}
    return sorted(
        frame.tasks.items(),
        key=lambda entry: places.get(entry[1].node, 0) if isinstance(entry[1].target, str) else -1,
    )


def in_listing_order(tasks: Sequence[Task]) -> list[Task]:
    """Sends are listed first, although they write last."""
    return sorted(tasks, key=lambda task: task.send is None)


def _current_name(plan: Plan | None, name: str) -> str:
    return plan.renamed.get(name, name) if plan else name


def _task(
    plan: Plan | None, view: View, position: int, number: int, stored: StoredTask, root: Plan | None
) -> PregelTask:
    fold, frame, is_head = view
    name, task_id = _current_name(plan, stored.node), ids.task_id(fold.seed, frame.task_key(number))
    node, progress = loading.find_node(plan, stored.node) if plan else None, stored.progress
    sent = not isinstance(stored.target, str) and not (plan and node is plan.entry)
    asked = fold.open_questions(stored) if is_head else progress.asked if progress else ()
    result = None
    if stored.writes is not None:
        result = writes_as_dict(loading.load_writes(frame, stored))
        result = result.get(plan.root) if plan and plan.root else result
    return PregelTask(
        task_id,
        name,
        task_path(name, position if sent else None),
        progress.error["repr"] if progress and progress.error and not (is_head and stored.routed) else None,
        tuple(configs.as_interrupt(fold.seed, question) for question in asked),
        _subgraph_state(view, stored, node, task_id, root),
        result,
    )


def _subgraph_state(
    view: View, stored: StoredTask, node: Node | None, task_id: str, root: Plan | None
) -> Any:
    fold, frame, is_head = view
    called = [inner for inner in fold.subgraphs(stored) if inner.checkpoint]
    inner = next((inner for inner in called if inner.tasks), called[-1] if called else None)
    if inner and root:
        return snapshot(root, View(fold, inner, is_head), latest=is_head, subgraphs=True)
    if inner is None and not (node and node.name != START and node.subgraph()):
        return None
    namespace = fold.namespace(inner) if inner else ids.namespace(fold.namespace(frame), stored.node, task_id)
    config = {"configurable": {"thread_id": fold.thread_id, "checkpoint_ns": namespace}}
    return empty(config) if root else config


def empty(config: Any) -> StateSnapshot:
    return StateSnapshot({}, (), config, None, None, None, (), ())


def writes_as_dict(writes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    grouped: dict[str, list[Any]] = {}
    for name, value in writes:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else {"$writes": values} for name, values in grouped.items()}


def _as_task(plan: Plan, frame: Frame, stored: StoredTask) -> Task:
    task = Task(None, loading.find_node(plan, stored.node) or plan.entry, 0)  # type: ignore[arg-type]
    task.writes = [write for write in loading.load_writes(frame, stored) if write[0] in plan.keys]
    return task
