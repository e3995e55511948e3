"""Running a graph inside a task of another, in the same run and the same journal."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from retoma._engine import editing
from retoma._engine.events import Events
from retoma._engine.options import Options
from retoma._engine.plan import Plan
from retoma._engine.scheduler import Scheduler
from retoma._engine.subgraph_keys import SubgraphKeys, number_of
from retoma._engine.task import task_of
from retoma._engine.tracing import traced
from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.codec import fingerprint
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log, RunOver
from retoma._journal.records import InputChanged, Opened
from retoma._running import user_threads
from retoma._running.budgets import SubgraphBudget
from retoma._running.order import FinishOrder
from retoma._running.scope import Scope
from retoma._secrets import storable_metadata
from retoma.errors import (
    EmptyInputError,
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    RetomaError,
    is_invalid_resume,
)
from retoma.types import Command


def run_subgraph(plan: Plan, options: Options, input: Any, scope: Scope, *, is_node: bool) -> Program[Any]:
    """`is_node` says that the graph is the node itself, rather than called by the node's code."""
    flight = scope.begin_call(f"Graph {plan.name!r}")
    if options.stream:  # its consumer may drop it halfway, and never tell us
        flight.end()
    try:
        call = _SubgraphCall(plan, options, input, scope, is_node)
        return (yield from call.perform())
    finally:
        flight.end()


class _SubgraphCall:
    def __init__(self, plan: Plan, options: Options, input: Any, scope: Scope, is_node: bool) -> None:
        self._plan = plan
        self._options = options
        self._input = input
        self._scope = scope
        self._task = task = task_of(scope)
        self._keeps_steps = task.level.frame is not None and options.checkpointer is not False
        self._in_order = is_node or scope.is_in_order()
        self._races = not (is_node or scope.is_own_worker())
        # A graph that is a node is its task's only call, so nothing has to tell it from another.
        self._digest = ""
        if task.run.log and not is_node:
            self._digest = f"{plan.shape}:{fingerprint(input, lenient=True, without=task.managed)}"
        with task.run.lock:
            self._order = scope.part(FinishOrder)
            self._keys = scope.part(SubgraphKeys)
            self._match = self._keys.take(
                plan, self._digest, keeps_steps=self._keeps_steps, in_order=self._in_order
            )
        self._order.started(self._match.key)

    def perform(self) -> Program[Any]:
        scope, plan, key = self._scope, self._plan, self._match.key
        if self._digest:
            yield from self._report_doubts()
        level = self._enter()
        outer = self._task.level.options
        try:
            output = yield from traced(
                plan, self._options, outer, self._input, _run(level, scope, self._input)
            )
            yield from self._order.hand_over(key, plan.name, races=self._races)
        except GraphBubbleUp:
            raise
        except BaseException:
            with self._task.run.lock:
                self._keys.give_back(self._match, self._digest, keeps_steps=self._keeps_steps)
            raise
        finally:
            if self._own_budget and not self._task.run.over:
                with suppress(RunOver):
                    self._own_budget.charge()  # the time since its last step
        return output

    def _report_doubts(self) -> Program[None]:
        task, match = self._task, self._match
        called = f"Node {task.name!r} restarted and called graph {self._plan.name!r} with another input"
        advice = "Keep timestamps and random values out of the input, or produce them in an effect."
        if match.input_changed:
            self._scope.doubt(f"{called}. The earlier call goes on, with the old input. {advice}")
            if match.earlier and not match.earlier.input_changes:
                task.run.note(InputChanged(*task.place, match.key), task.progress)
        elif match.earlier is None:
            if self._races and self._has_lookalike():
                yield from self._order.wait_for_all()  # a call beside this one may yet take that record
            if self._has_lookalike():
                self._scope.doubt(f"{called} than before, which may be the same work done twice. {advice}")

    def _has_lookalike(self) -> bool:
        with self._task.run.lock:
            return self._keys.has_lookalike(self._plan, keeps_steps=self._keeps_steps)

    def _enter(self) -> Scheduler:
        plan, options, task, key = self._plan, self._options, self._task, self._match.key
        if task.run.log and not self._keeps_steps and (options.before or options.after):
            task.warn_once(
                "breakpoint",
                f"Graph {plan.name!r} keeps no steps inside node {task.name!r}, so each resume starts it "
                "again and stops at the same breakpoint. Use interrupt(), or drop checkpointer=False.",
            )
        options.subgraph_budgets = task.subgraph_budgets
        self._own_budget = None
        if budget := options.budget or options.default_budget:
            user_threads.follow()
            self._own_budget = SubgraphBudget(budget, plan.name, task, key)
            options.subgraph_budgets = [*task.subgraph_budgets, self._own_budget]
        with task.run.lock:
            suffix = self._suffix()
            name = ids.without_ids(task.namespace + suffix) if options.checkpointer is True else None
            frame = self._open(task.run.log, suffix, name) if task.run.log else None
        level = Scheduler(plan, options, task.run, frame, self._scope)
        level.key, level.suffix, level.name = key, suffix, name
        level.events = Events.of(level)
        return level

    def _suffix(self) -> str:
        """What follows the calling task in the subgraph's namespace."""
        if self._options.checkpointer is True:  # its state lasts, so a call that replaces another gets it
            number = self._match.position
        elif self._keeps_steps or self._in_order:
            number = number_of(self._match.key)
        else:
            number = self._keys.next_namespace()
        label = self._scope.label
        return f"{label}|{number}" if number else label

    def _open(self, log: Log, suffix: str, name: str | None) -> Frame | None:
        """Find the call's frame, or record the call and make one."""
        fold, match, task = log.fold, self._match, self._task
        if match.earlier and (frame := fold.frame_of(match.earlier)):
            return frame
        record = Opened(*task.place, match.key, self._scope.key, self._digest, suffix, name, {})
        if match.position != number_of(match.key):
            record = record._replace(position=match.position)
        if not self._keeps_steps:
            if self._digest and not match.earlier:
                log.append(record._replace(keeps_steps=False))
            return None
        lasting = fold.named(name) if name else None
        if lasting and _is_in_use(fold, lasting):
            raise RetomaError(
                f"Two tasks are calling the subgraph {name!r} at once, but with checkpointer=True it has "
                "one state. Call it from one task at a time, or compile it without a checkpointer."
            )
        metadata = storable_metadata(_added(self._options.config, task.run.config))
        log.append(record._replace(metadata=metadata))
        return lasting or fold.frames[fold.seq]


def _is_in_use(fold: Fold, frame: Frame) -> bool:
    has_handed_off = any(task.for_parent for task in frame.tasks.values())
    return fold.is_active(frame) and bool(frame.tasks or not frame.has_input) and not has_handed_off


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
        if frame and frame.has_input:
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
