"""Running a graph inside a task of another, in the same run and the same journal."""

from __future__ import annotations

from typing import Any

from retoma._engine import editing, loading
from retoma._engine.events import Events
from retoma._engine.options import Options
from retoma._engine.plan import Plan
from retoma._engine.scheduler import Scheduler
from retoma._engine.task import task_of
from retoma._engine.tracing import traced
from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.codec import fingerprint
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma._journal.progress import Subgraph
from retoma._journal.records import Opened
from retoma._running.scope import Scope
from retoma._secrets import storable_metadata
from retoma.constants import START
from retoma.errors import (
    EmptyInputError,
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    RetomaError,
    is_invalid_resume,
)
from retoma.types import Command


def run_subgraph(
    plan: Plan, options: Options, input: Any, scope: Scope, *, in_order: bool | None
) -> Program[Any]:
    """`in_order` is None for a graph that is the node, and else whether the node's own code is calling."""
    flight = scope.begin_call(f"Graph {plan.name!r}")
    if options.stream:  # its consumer may drop it halfway, and never tell us
        flight.end()
    try:
        level = _enter(plan, options, input, scope, in_order)
        try:
            outer = task_of(scope).level.options
            return (yield from traced(plan, options, outer, input, _run(level, scope, input)))
        except GraphBubbleUp:
            raise
        except BaseException:  # as with an effect, a call with the same input is this one again
            scope.claim(f"failed {level.key}")
            scope.rewind(level.key)
            scope.rewind(level.key.rpartition(">")[0], _index(level.key))
            raise
    finally:
        flight.end()


def _enter(plan: Plan, options: Options, input: Any, scope: Scope, in_order: bool | None) -> Scheduler:
    task, frame = task_of(scope), None
    if options.budget or options.default_budget:
        task.warn_once(
            "budget",
            f"The budget of graph {plan.name!r} does not apply while it runs inside node {task.name!r}: "
            "a run has one budget, the outermost graph's. Set it there.",
        )
    log = task.run.log if task.level.frame and options.checkpointer is not False else None
    if task.run.log and not log and (options.before or options.after):
        task.warn_once(
            "breakpoint",
            f"Graph {plan.name!r} keeps no steps inside node {task.name!r}, so each resume starts it again "
            "and stops at the same breakpoint. Use interrupt(), or drop checkpointer=False.",
        )
    digest = ""
    if (log and in_order is not None) or (task.run.log and in_order is False):
        digest = f"{plan.shape}:{fingerprint(input, lenient=True, without=task.managed)}"
    with task.run.lock:
        earlier = _find_earlier(scope, plan, log.fold, digest, in_order is not False) if log else None
        # With no record to find it by, a call that may come in any order is known by its input.
        key = (
            earlier.key
            if earlier
            else _new_key(scope, scope.key if log or not digest else f"{scope.key}>{digest}")
        )
        index = _index(key) if log or not digest else scope.count("unrecorded")
        suffix = f"{scope.label}|{index}" if index else scope.label
        name = ids.without_ids(task.namespace + suffix) if options.checkpointer is True else None
        if log:
            opened = Opened(*task.place, key, scope.key, digest, suffix, name, {})
            frame = _open(log, scope, options, earlier, opened)
    level = Scheduler(plan, options, task.run, frame, scope)
    level.key, level.suffix, level.name = key, suffix, name
    level.events = Events.of(level)
    return level


def _index(key: str) -> int:
    return int(key.rpartition(">")[2])


def _find_earlier(scope: Scope, plan: Plan, fold: Fold, digest: str, in_order: bool) -> Subgraph | None:
    """Claim this call's record. Calls from other threads or asyncio tasks may come in any order."""
    free = [call for call in _calls(scope) if not scope.has_claimed(call.key)]
    earlier = next((call for call in free if call.input == digest), None)
    if earlier is None:
        # A deploy may have changed the graph, and an input may hold a timestamp. But a call that has
        # just failed is not this one, unless it is the very same.
        graph, _, input = digest.partition(":")
        free = [call for call in free if not scope.has_claimed(f"failed {call.key}")]
        likely = [call for call in free if call.input.endswith(input) and _may_fit(plan, fold, call, True)]
        if in_order:
            likely += [call for call in free if call.input.startswith(graph)]
            likely += [call for call in free if _may_fit(plan, fold, call, False)]
        earlier = likely[0] if likely else None
    if earlier:
        scope.claim(earlier.key)
    return earlier


def _may_fit(plan: Plan, fold: Fold, call: Subgraph, same_input: bool) -> bool:
    """Whether a recorded call may be of an older version of this graph, rather than of another graph."""
    frame = fold.frames.get(call.frame)
    if frame is None or (frame.tasks and same_input):  # if a pending node is missing, loading will say so
        return True
    nodes = {*frame.writers, *(task.node for task in frame.tasks.values())} - {START}
    return any(loading.find_node(plan, name) for name in nodes)


def _new_key(scope: Scope, stem: str) -> str:
    taken = {call.key for call in _calls(scope)}
    while (key := f"{stem}>{scope.count(stem)}") in taken or not scope.claim(key):
        pass
    return key


def _calls(scope: Scope) -> list[Subgraph]:
    return [call for call in scope.task.progress.subgraphs if call.caller == scope.key]


def _open(log: Log, scope: Scope, options: Options, earlier: Subgraph | None, record: Opened) -> Frame:
    fold = log.fold
    if earlier and (frame := fold.frames.get(earlier.frame)) and frame.key == earlier.key:
        return frame
    held = fold.named(record.name) if record.name else None
    if (
        held
        and fold.is_active(held)
        and (held.tasks or not held.fed)
        and not any(t.escape for t in held.tasks.values())
    ):
        raise RetomaError(
            f"Two tasks are calling the subgraph {record.name!r} at once, but with checkpointer=True it has "
            "one state. Call it from one task at a time, or compile it without a checkpointer."
        )
    log.append(record._replace(metadata=storable_metadata(_added(options.config, scope.task.run.config))))
    return held or fold.frames[fold.seq]


def _added(config: dict[str, Any], outer: dict[str, Any]) -> dict[str, Any]:
    """The metadata that a call has and its run has not."""
    return {
        part: {
            name: value
            for name, value in config.get(part, {}).items()
            if value is not outer.get(part, {}).get(name) and not str(name).startswith("langgraph_")
        }
        for part in ("configurable", "metadata")
    }


def _run(level: Scheduler, scope: Scope, input: Any) -> Program[Any]:
    frame, stream = level.frame, level.options.stream
    try:
        if frame and frame.fed:
            resume(level, None)
        elif input is None and not (frame and frame.checkpoint):
            raise EmptyInputError(f"Graph {level.plan.name!r} was called with no input.")
        elif input is None or (isinstance(input, Command) and frame and frame.checkpoint):
            resume(level, input)
        else:
            level.start(input)
        yield from level.steps()
    except Exception as error:
        if isinstance(error, GraphInterrupt):
            scope.pause(list(level.questions))
            scope.halt()
        elif isinstance(error, GraphDrained) or is_invalid_resume(error):
            scope.end_in(error)
        if stream:
            yield from stream.deliver()
        raise
    if stream:
        yield from stream.deliver()
    return level.output()


def resume(level: Scheduler, command: Command[Any] | None) -> None:
    level.load()
    if command and (command.update is not None or command.goto):
        editing.apply_command(level, command)
    if level.events:
        level.events.started_run(None)
