"""From a frame of the journal back to live values and tasks, on code that may have changed since."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import Any

from retoma._common.reporting import nearest
from retoma._engine import drift, waking
from retoma._engine.agenda import Agenda
from retoma._engine.plan import Node, Plan
from retoma._engine.running import RunningGraph
from retoma._engine.task import FINISHED, Task, Writes
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.records import Target
from retoma._journal.templates import Templates
from retoma._running.scope import Question
from retoma._threads import configs, rules, values
from retoma.constants import START
from retoma.errors import NodeError, ResumeError, SerializationError
from retoma.types import Send


def find_node(plan: Plan, name: str) -> Node | None:
    if name == START:
        return plan.entry
    return plan.nodes.get(plan.renamed.get(name, name))


def templates_of(graph: RunningGraph) -> Templates | None:
    """Only the root graph has them. Subgraphs come and go, and run side by side."""
    return graph.run.log.templates if graph.run.log and not graph.outer else None


def load_values(graph: RunningGraph, frame: Frame) -> None:
    plan, templates = graph.plan, templates_of(graph)
    for name, data in frame.values.items():
        if name in plan.keys and name not in plan.untracked:
            try:
                graph.values[name] = templates.decode(name, data) if templates else decode(data)
            except SerializationError as error:
                raise SerializationError(
                    f"Cannot read key {name!r} of thread {graph.thread_id!r}. {error}"
                ) from None


def load_joins(graph: RunningGraph, agenda: Agenda, frame: Frame, *, required: bool) -> None:
    """A join that the code no longer has is an error if it is `required`, and is otherwise dropped."""
    plan = graph.plan
    for target, sources, seen in frame.joins:
        name = plan.renamed.get(target, target)
        finished = _renamed(plan, seen)
        fitting = [join for join in plan.joins if join.target == name and finished <= join.sources]
        unchanged = [join for join in fitting if join.sources == _renamed(plan, sources)]
        if fitting:
            agenda.joins[(unchanged or fitting)[0]] = finished
        elif required and frame.tasks:
            raise _missing(graph, f"a join of {sorted(sources)} into {target!r}", target, plan)


def load_tasks(graph: RunningGraph, agenda: Agenda, fold: Fold, frame: Frame) -> None:
    agenda.at_breakpoint = frame.at_breakpoint
    agenda.deferred = {_need(graph, name).name for name in frame.deferred}
    agenda.tasks = [_load_task(graph, fold, frame, number) for number in frame.tasks]
    for position, task in enumerate(task for task in agenda.tasks if task.send):
        task.position = position


def check_subgraphs(graph: RunningGraph, fold: Fold, plan: Plan, frame: Frame) -> None:
    """Refuse now, before an answer is spent, what a graph that is a node would refuse on being entered."""
    for stored in frame.tasks.values():
        node = find_node(plan, stored.node)
        if node is None:
            raise _missing(graph, f"node {stored.node!r}", stored.node, plan)
        if stored.writes is None and node.action.program and (inner_plan := node.subgraph()):
            for inner in fold.subgraphs(stored):
                drift.check(graph, inner_plan, inner)
                check_subgraphs(graph, fold, inner_plan, inner)


def load_writes(frame: Frame, stored: StoredTask) -> Writes:
    return values.stored_writes(frame, stored.writes, decode)


def _load_task(graph: RunningGraph, fold: Fold, frame: Frame, number: int) -> Task:
    stored = frame.tasks[number]
    task = Task(graph, _need(graph, stored.node), number)
    if not isinstance(stored.target, str):
        # A finished task needs no input, which may no longer be readable.
        task.send = Send(task.name, None) if stored.routed else _load_send(graph, stored.target)
    if stored.writes is not None:
        task.writes = [write for write in load_writes(frame, stored) if write[0] in graph.plan.keys]
        task.goto = [_load_target(graph, target) for target in stored.goto]
        task.for_parent = decode(stored.for_parent) if stored.for_parent else None
        task.packed = stored.writes
        task.packed_goto = stored.goto
        task.recorded = task.reused = True
        if stored.routed:
            task.move_to(FINISHED)
    if stored.progress and stored.progress.handling and task.node.handler:
        task.handling = NodeError(task.name, _rebuilt_error(stored.progress.handling))
        task.node = task.node.handler
    if waking.stays_paused(graph.run, fold, stored):
        asked = [Question(q[0], configs.as_interrupt(fold.seed, q)) for q in fold.open_questions(stored)]
        task.pause(asked, rules.wakes_at(stored))
    return task


def _load_target(graph: RunningGraph, target: Target) -> str | Send:
    return _need(graph, target).name if isinstance(target, str) else _load_send(graph, target)


def _load_send(graph: RunningGraph, target: tuple[str, bytes, bytes | None]) -> Send:
    name, arg, timeout = target
    return Send(_need(graph, name).name, decode(arg), timeout=decode(timeout) if timeout else None)


def _rebuilt_error(error: dict[str, Any]) -> Exception:
    """Errors are stored as text, so a handler that restarts gets one with the same name and message."""
    name = error["class"].rpartition(".")[2]
    builtin = getattr(builtins, name, None)
    base = builtin if isinstance(builtin, type) and issubclass(builtin, Exception) else Exception
    try:
        return type(name, (base,), {})(error["message"])  # type: ignore[no-any-return]
    except TypeError:  # it takes other arguments, as UnicodeDecodeError does
        return Exception(error["repr"])


def _renamed(plan: Plan, names: Iterable[str]) -> set[str]:
    return {plan.renamed.get(name, name) for name in names}


def _need(graph: RunningGraph, name: str) -> Node:
    node = find_node(graph.plan, name)
    if node is None:
        raise _missing(graph, f"node {name!r}", name, graph.plan)
    return node


def _missing(graph: RunningGraph, what: str, name: str, plan: Plan) -> ResumeError:
    error = ResumeError(
        f"Thread {graph.thread_id!r} has pending work for {what}, which this graph does not have."
        f"{nearest(name, plan.nodes)} If a node was renamed, compile with "
        f"renamed={{{name!r}: 'its new name'}}. To give up that work, invoke the thread with new input."
    )
    error.missing_node = name  # type: ignore[attr-defined]
    return error


def missing_node(error: BaseException | None) -> str | None:
    """The node for whose lack a thread was refused, if that is what `error` says."""
    return getattr(error, "missing_node", None)
