"""From a frame of the journal back to live tasks, on code that may have changed since."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from retoma._engine import drift
from retoma._engine.plan import Node, Plan
from retoma._engine.state import Writes
from retoma._engine.task import Task
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.records import Target
from retoma._reporting import nearest
from retoma._running.scope import Question
from retoma._threads import configs
from retoma.constants import START
from retoma.errors import NodeError, ResumeError
from retoma.types import Overwrite, Send

if TYPE_CHECKING:
    from retoma._engine.scheduler import Scheduler


def find_node(plan: Plan, name: str) -> Node | None:
    if name == START:
        return plan.entry
    return plan.nodes.get(plan.renamed.get(name, name))


def load_tasks(level: Scheduler, frame: Frame) -> None:
    level.at_breakpoint = frame.at_breakpoint
    level.agenda.deferred = {_need(level, name).name for name in frame.deferred}
    level.tasks = [_load_task(level, frame, number, stored) for number, stored in frame.tasks.items()]
    for position, task in enumerate(task for task in level.tasks if task.send):
        task.position = position


def check_subgraphs(level: Scheduler, fold: Fold, plan: Plan, frame: Frame) -> None:
    """Refuse now, before an answer is spent, what a graph that is a node would refuse on being entered."""
    for stored in frame.tasks.values():
        if (node := find_node(plan, stored.node)) is None:
            raise _missing(level, f"node {stored.node!r}", stored.node, plan)
        if stored.writes is None and node.action.program and (graph := node.subgraph()):
            for inner in fold.subgraphs(stored):
                drift.check(level, graph, inner)
                check_subgraphs(level, fold, graph, inner)


def load_joins(level: Scheduler, frame: Frame, *, strict: bool) -> None:
    plan = level.plan
    for target, sources, seen in frame.joins:
        name, before, done = plan.renamed.get(target, target), _renamed(plan, sources), _renamed(plan, seen)
        fitting = [join for join in plan.joins if join.target == name and done <= join.sources]
        if fitting:
            level.agenda.joins[max(fitting, key=lambda join: join.sources == before)] = done
        elif strict and frame.tasks:
            raise _missing(level, f"a join of {sorted(sources)} into {target!r}", target, plan)


def _renamed(plan: Plan, names: Any) -> set[str]:
    return {plan.renamed.get(name, name) for name in names}


def _need(level: Scheduler, name: str) -> Node:
    if (node := find_node(level.plan, name)) is None:
        raise _missing(level, f"node {name!r}", name, level.plan)
    return node


def _missing(level: Scheduler, what: str, name: str, plan: Plan) -> ResumeError:
    return ResumeError(
        f"Thread {level.config['configurable']['thread_id']!r} has pending work for {what}, which this "
        f"graph does not have.{nearest(name, plan.nodes)} If a node was renamed, compile with "
        f"renamed={{{name!r}: 'its new name'}}. To give up that work, invoke the thread with new input."
    )


def _load_target(level: Scheduler, target: Target) -> str | Send:
    if isinstance(target, str):
        return _need(level, target).name
    name, arg, timeout = target
    return Send(_need(level, name).name, decode(arg), timeout=decode(timeout) if timeout else None)


def load_writes(frame: Frame, stored: StoredTask) -> Writes:
    values = [(name, decode(frame.resolve(name, data)), forced) for name, data, forced in stored.writes or ()]
    return [(name, Overwrite(value) if forced else value) for name, value, forced in values]


def _load_task(level: Scheduler, frame: Frame, number: int, stored: StoredTask) -> Task:
    task = Task(level, _need(level, stored.node), number)
    task.resumed = True
    if not stored.routed and isinstance(target := _load_target(level, stored.target), Send):
        task.send = target
    elif not isinstance(stored.target, str):  # finished, so its input is not needed
        task.send = Send(task.name, None)
    if stored.writes is not None:
        task.writes = [write for write in load_writes(frame, stored) if write[0] in level.plan.keys]
        task.goto = [_load_target(level, target) for target in stored.goto]
        task.packed, task.packed_goto = stored.writes, stored.goto
        task.for_parent = decode(stored.for_parent) if stored.for_parent else None
        task.routed, task.recorded, task.cached = stored.routed, True, True
    if (progress := stored.progress) and progress.handling and task.node.handler:
        task.failure = NodeError(task.name, _stand_in(progress.handling))
        task.node = task.node.handler
    return task


def _stand_in(error: dict[str, Any]) -> Exception:
    """Errors are stored as text, so a handler that restarts gets one with the same name and message."""
    import builtins

    name = error["class"].rpartition(".")[2]
    base = getattr(builtins, name, None)
    kind = type(name, (base if isinstance(base, type) and issubclass(base, Exception) else Exception,), {})
    try:
        return kind(error["message"])  # type: ignore[no-any-return]
    except TypeError:
        return Exception(error["repr"])


def still_waiting(task: Task) -> list[Question] | None:
    """The questions of a task that paused, if none of them has been answered since."""
    stored, run = task.stored, task.run
    if stored is None or not (progress := stored.progress) or not progress.waiting or run.retry_waiting:
        return None
    assert run.log is not None
    if not progress.asked or len(run.log.fold.open_questions(stored)) < len(progress.asked):
        return None
    return [Question(question[0], configs.as_interrupt(run.seed, question)) for question in progress.asked]
