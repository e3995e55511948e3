"""Running a graph inside a task of another, in the same run and the same journal.

Each call gets a frame of its own, so a restarted task finds the subgraph where it stopped, or finished. A
subgraph compiled with `checkpointer=True` keeps one frame from call to call. One with `checkpointer=False`
has none: it starts again, and its effects and questions are kept with the calling task.

A pause or a drain inside must stop the caller too, even if the caller's code catches the exception, so
both are also noted on the calling scope.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from retoma._common.secrets import storable_metadata
from retoma._engine import editing, subgraph_marks, versions
from retoma._engine.request import RunRequest
from retoma._engine.running import Place, RunningGraph
from retoma._engine.scheduler import Scheduler
from retoma._engine.subgraph_keys import SubgraphKeys, number_of
from retoma._engine.task import task_of
from retoma._engine.tracing import add_tracer, around_graph
from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.codec import fingerprint
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log, RunOver
from retoma._journal.progress import Subgraph
from retoma._journal.records import InputChanged, Opened
from retoma._running import user_threads
from retoma._running.budgets import SubgraphBudget
from retoma._running.order import FinishOrder
from retoma._running.scope import Scope
from retoma.errors import (
    EmptyInputError,
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    ResumeError,
    RetomaError,
    is_invalid_resume,
)
from retoma.types import Command


def run_subgraph(request: RunRequest, *, is_node: bool) -> Program[Any]:
    """`is_node` says that the graph is the node itself, rather than called by the node's code."""
    scope = request.caller
    assert scope is not None
    flight = scope.begin_call(f"Graph {request.plan.name!r}")
    if request.stream:  # its consumer may drop it halfway, and never tell us
        flight.end()
    try:
        return (yield from _SubgraphCall(request, scope, is_node).perform())
    finally:
        flight.end()


class _SubgraphCall:
    _own_budget: SubgraphBudget | None = None

    def __init__(self, request: RunRequest, scope: Scope, is_node: bool) -> None:
        self._request = request
        self._plan = plan = request.plan
        self._scope = scope
        self._task = task = task_of(scope)
        self._keeps_steps = task.graph.frame is not None and request.checkpointer is not False
        self._in_order = is_node or scope.is_in_order()
        self._races = not (is_node or scope.is_own_worker())
        # A graph that is a node is its task's only call, so nothing has to tell it from another.
        self._digest = ""
        self._marks: subgraph_marks.Marks = {}
        if task.run.log and not is_node:
            self._digest = f"{plan.shape}:{fingerprint(request.input, lenient=True, without=task.managed)}"
            own_context = None if request.context is task.graph.request.context else request.context
            own_config = _added(request.config, task.graph.config)["configurable"]
            self._marks = subgraph_marks.of_call(plan, own_config, own_context)
        with task.run.lock:
            self._order = scope.part(FinishOrder)
            self._keys = scope.part(SubgraphKeys)
            self._match = self._keys.take(
                plan, self._digest, self._marks, keeps_steps=self._keeps_steps, in_order=self._in_order
            )
        self._order.started(self._match.key)

    def perform(self) -> Program[Any]:
        if self._digest:
            yield from self._report_doubts()
        add_tracer(self._request, self._task.graph.request)
        scheduler = Scheduler(self._enter())
        acting, crew = self._task.run.acting, id(scheduler.graph.at_work)
        if self._races and not self._request.stream:  # a sleep beside it must not park while it works
            acting.add(crew)
        try:
            output = yield from around_graph(self._request, self._run(scheduler))
            yield from self._order.hand_over(self._match.key, self._plan.name, races=self._races)
        except GraphBubbleUp:
            raise
        except BaseException:
            with self._task.run.lock:
                self._keys.give_back(self._match, self._digest, self._marks, keeps_steps=self._keeps_steps)
            raise
        finally:
            acting.discard(crew)
            if self._own_budget and not self._task.run.over:
                with suppress(RunOver):
                    self._own_budget.charge()  # the time since its last step
        return output

    def _report_doubts(self) -> Program[None]:
        task = self._task
        if self._match.earlier is None and self._races and self._has_lookalike():
            yield from self._order.wait_for_all()  # a call beside this one may yet take that record
            if not self._in_order:
                with task.run.lock:
                    self._match = (
                        self._keys.take_asking(self._plan, keeps_steps=self._keeps_steps) or self._match
                    )
        match = self._match
        called = f"Node {task.name!r} restarted and called graph {self._plan.name!r} with another input"
        advice = "Keep timestamps and random values out of the input, or produce them in an effect."
        if match.input_changed:
            outcome = (
                "The earlier call goes on, with the old input."
                if self._keeps_steps
                else "That graph keeps no steps, so it starts over with the new input, and may repeat work."
            )
            self._scope.doubt(f"{called}. {outcome} {advice}")
            if match.earlier and not match.earlier.input_changes:
                task.run.note(InputChanged(*task.place, match.key), task.progress)
        elif match.earlier is None and self._has_lookalike():
            self._scope.doubt(
                f"{called} than before, or in place of another graph, which may be the same work done twice. "
                f"{advice}"
            )
        elif match.earlier and self._may_be_another_call(match.earlier):
            self._scope.doubt(
                f"Node {task.name!r} restarted, and its call of graph {self._plan.name!r} takes the record "
                "of a call with the same input, but another graph name, prompt, closure, config or context. "
                "If those are different calls, put what tells them apart in the input."
            )

    def _may_be_another_call(self, earlier: Subgraph) -> bool:
        return earlier.graph not in ("", self._plan.name) or subgraph_marks.differ(earlier.marks, self._marks)

    def _has_lookalike(self) -> bool:
        with self._task.run.lock:
            return self._keys.has_lookalike(self._plan, keeps_steps=self._keeps_steps)

    def _enter(self) -> RunningGraph:
        request, task, key = self._request, self._task, self._match.key
        if task.run.log and not self._keeps_steps and (request.before or request.after):
            task.graph.warn_once(
                ("breakpoint", task.name),
                f"Graph {self._plan.name!r} keeps no steps inside node {task.name!r}, so each resume starts "
                "it again and stops at the same breakpoint. Use interrupt(), or drop checkpointer=False.",
                task.name,
            )
        budgets = task.graph.budgets
        if budget := request.budget or request.default_budget:
            user_threads.follow()
            self._own_budget = SubgraphBudget(budget, self._plan.name, task, key)
            budgets = [*budgets, self._own_budget]
        with task.run.lock:
            suffix = self._suffix()
            namespace = task.namespace + suffix
            lasting_name = ids.without_ids(namespace) if request.checkpointer is True else None
            frame = self._open(task.run.log, suffix, lasting_name) if task.run.log else None
        if task.run.log and frame:
            self._migrate(task.run.log, frame)
        return RunningGraph(
            request, task.run, frame, Place(key, lasting_name or namespace, task.graph, budgets)
        )

    def _migrate(self, log: Log, frame: Frame) -> None:
        input = self._request.input
        goes_on = frame.has_input or input is None or isinstance(input, Command)
        try:
            versions.migrate(self._plan, log, frame, drops_tasks=not goes_on)
        except ResumeError as refusal:  # the caller's code must not catch it, and go on without the subgraph
            self._scope.end_in(refusal)
            raise

    def _suffix(self) -> str:
        """What follows the calling task in the subgraph's namespace."""
        if self._request.checkpointer is True:  # its state lasts, so a call that replaces another gets it
            number = self._match.position
        elif self._is_first_in_tool_node():
            return ""
        elif self._keeps_steps or self._in_order:
            number = number_of(self._match.key)
        else:
            number = self._keys.next_namespace()
        label = self._scope.label
        return f"{label}|{number}" if number else label

    def _is_first_in_tool_node(self) -> bool:
        """Such a graph has its task's own namespace, `tools:ID`, by which clients know a subagent."""
        action, outermost = self._task.node.action, self._scope
        # A node that has a function of its own keeps that namespace for the first graph that it calls.
        if outermost.parent is None or action.sync or action.awaitable:
            return False
        while outermost.parent:
            outermost = outermost.parent
        return outermost.shared("first subgraph", self._first_call) == self._match.key

    def _first_call(self) -> str | None:
        """This one, unless an earlier attempt of the task has given out namespaces."""
        log, stored = self._task.run.log, self._task.stored
        if earlier := log.fold.subgraphs(stored) if log and stored else ():
            return next((frame.key for frame in earlier if not frame.suffix), None)
        return self._match.key

    def _open(self, log: Log, suffix: str, lasting_name: str | None) -> Frame | None:
        """Find the call's frame, or record the call and make one."""
        fold, match, task = log.fold, self._match, self._task
        if match.earlier and (frame := fold.frame_of(match.earlier)):
            return frame
        record = Opened(*task.place, match.key, self._scope.key, self._digest, suffix, lasting_name, {})
        if self._digest:
            record = record._replace(graph=self._plan.name, marks=self._marks)
        if match.position != number_of(match.key):
            record = record._replace(position=match.position)
        if not self._keeps_steps:
            if self._digest and not match.earlier:
                log.append(record._replace(keeps_steps=False))
            return None
        lasting = fold.named(lasting_name) if lasting_name else None
        if lasting and _is_in_use(fold, lasting):
            raise RetomaError(
                f"Two tasks are calling the subgraph {lasting_name!r} at once, but with checkpointer=True it "
                "has one state. Call it from one task at a time, or compile it without a checkpointer."
            )
        metadata = storable_metadata(_added(self._request.config, task.run.config))
        log.append(record._replace(metadata=metadata))
        return lasting or fold.frames[fold.seq]

    def _run(self, scheduler: Scheduler) -> Program[Any]:
        scope, stream = self._scope, self._request.stream
        try:
            self._take_input(scheduler)
            yield from scheduler.steps()
        except Exception as error:
            if isinstance(error, GraphInterrupt):
                scope.pause(scheduler.questions(), scheduler.wakes_at())
                scope.halt()
                if scheduler.wakes_at() and not scheduler.questions():
                    scope.halt_all()
            elif isinstance(error, GraphDrained) or is_invalid_resume(error):
                scope.end_in(error)
            if stream:
                yield from stream.deliver()
            raise
        if stream:
            yield from stream.deliver()
        return scheduler.output()

    def _take_input(self, scheduler: Scheduler) -> None:
        frame, input = scheduler.graph.frame, self._request.input
        has_state = frame is not None and frame.checkpoint is not None
        if frame and frame.has_input:  # an earlier attempt of the calling task has given it
            editing.resume(scheduler, None)
        elif has_state and (input is None or isinstance(input, Command)):  # a lasting state, to go on from
            editing.resume(scheduler, input)
        elif input is None:
            raise EmptyInputError(f"Graph {self._plan.name!r} was called with no input.")
        else:
            scheduler.start(input)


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
