"""The hook that takes one run along a stretch of the recording, and stops it where the two part.

A run starts from a recorded state, as a resume would. It stops, by pausing, at the first difference, at the
end of the stretch, or at a task that cannot be replayed. After the last of these, `next_start` says from
which record another run can go on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from retoma._common.current import CURRENT, LENT
from retoma._engine.request import RunRequest
from retoma._engine.running import RunningGraph
from retoma._engine.task import FINISHED, Task, task_of
from retoma._io.drivers import Program, T
from retoma._journal.reader import Reader
from retoma._running.effect import EffectCall
from retoma._running.hooks import Hook
from retoma._running.scope import Scope
from retoma.budget import Budget
from retoma.constants import START
from retoma.diagnostics._replay.carrier import Carrier
from retoma.diagnostics._replay.course import Course
from retoma.diagnostics._replay.recording import Ending, RecordedStep, Stretch
from retoma.diagnostics._replay.store import Overlay
from retoma.diagnostics._replay.visit import Difference, Visit, stop
from retoma.diagnostics._report import ReplayFinding, replay_finding
from retoma.diagnostics._watch import lineage, path_of
from retoma.errors import GraphInterrupt, MigrationError
from retoma.store.base import BaseStore, Item

_LAST = float("inf")
_NO_LIMIT = Budget(steps=2**62)


class Stores:
    """What the runs of one replay share: an overlay for each store, and whether it hides newer items."""

    def __init__(self, *, hides_newer: bool) -> None:
        self.hides_newer = hides_newer
        self.has_hidden = False
        self._overlays: dict[int, Overlay] = {}

    def over(self, store: BaseStore) -> Overlay:
        return store if isinstance(store, Overlay) else self._overlays.setdefault(id(store), Overlay(store))


class Follower(Hook):
    is_rehearsal = True
    UNMIGRATED = "The migrations do not fit every earlier state, so some steps were not replayed."

    def __init__(
        self,
        stretch: Stretch,
        start: int,
        source: Reader,
        stores: Stores,
        given: Mapping[str, Any],
        *,
        enter_paused: bool,
    ) -> None:
        """`given` is what the caller has put in the config, which wins over what was recorded."""
        self._stretch, self._start, self._source = stretch, start, source
        self._stores, self._given, self._enter_paused = stores, given, enter_paused
        self._courses: dict[str, Course] = {}
        self._of_request: dict[int, Course] = {}
        self._visits: dict[str, Visit] = {}
        self._findings: list[tuple[tuple[float, int, str], ReplayFinding]] = []
        self._doubts: list[ReplayFinding] = []
        self._passed_over: list[int] = []  # the ends of the steps that could not be compared
        self.notes: dict[str, None] = {}
        self.steps = 0
        self._has_skipped = False
        self.refusal: Exception | None = None  # of a subgraph's version

    # Results

    @property
    def finding(self) -> ReplayFinding | None:
        """Of several that were found side by side, the one that the recording came to first."""
        if self._findings:
            return min(self._findings, key=lambda entry: entry[0])[1]
        return self._doubts[0] if self._doubts else None

    @property
    def has_begun(self) -> bool:
        return self._course("").graph is not None

    @property
    def expects_an_error(self) -> bool:
        """Whether an error of the run has been judged already, or has come from past the cut."""
        step = self._course("").step
        return self.has_begun and not self.refusal and (self._has_skipped or step is None or step.end is None)

    def next_start(self) -> int | None:
        courses = [self._course(""), *(course for course in self._courses.values() if course.graph)]
        ends = [course.step.end for course in courses if course.step and course.step.end]
        return min([*ends, *self._passed_over], default=None)

    # Graphs and steps

    def graph(self, request: RunRequest, work: Program[T]) -> Program[T]:
        request.before = request.after = ()
        request.cache = None
        if request.store is not None:
            request.store = overlay = self._stores.over(request.store)
            overlay.is_visible = self._is_visible
        try:
            result = yield from work
        finally:
            course = self._of_request.pop(id(request), None)
        # A root that has stopped returns all the same, with its tasks still pending.
        frame = course.graph.frame if course and course.graph else None
        if course and frame and not frame.tasks and not self._leave(course, ()) and request.caller:
            stop(request.caller)
        return result

    def step(self, tasks: Sequence[Task]) -> None:
        graph = tasks[0].graph
        graph.last_step = max(graph.last_step, graph.step + 2)  # the limit of the recorded run is not known
        if graph.frame is None:  # its calls are recorded with the task that called it
            return
        course = self._of_request[id(graph.request)] = self._course(graph.key)
        is_first = course.graph is not graph
        if not ((is_first or self._leave(course, tasks)) and self._enter(course, tasks, is_first=is_first)):
            raise GraphInterrupt(())

    def _course(self, key: str) -> Course:
        if key not in self._courses:
            self._courses[key] = Course(self._stretch.steps.get(key, ()), self._start)
        return self._courses[key]

    def _enter(self, course: Course, tasks: Sequence[Task], *, is_first: bool) -> bool:
        graph, step = tasks[0].graph, course.step
        caller = graph.request.caller
        if caller:
            self._visit(caller).unentered.pop(graph.key, None)
        if step is None:
            if caller:
                self._visit(caller).call_graph(graph.plan.name)
            return False
        if is_first:
            is_node = caller and graph.outer and graph.outer.frame and task_of(caller).node.action.program
            outer = self._course(graph.outer.key).carrier if graph.outer and is_node else None
            course.carrier = Carrier(graph.plan, step.version, outer)
        is_loaded = is_first and (caller is None or tasks[0].node is not graph.plan.entry)
        if found := course.enter(step, tasks, is_loaded=is_loaded):
            self._report(found, step, tasks[0])
            return False
        if caller is None:
            self._set_the_scene(graph, step)
        for task in tasks:
            recorded = step.tasks[task.number]
            visit = self._visits[task.key] = Visit(task, recorded, step, self._source)
            for key, call in recorded.progress.subgraphs.items():
                is_due = task.writes is None and key not in recorded.inherited
                if is_due and self._course(key).step:
                    visit.unentered[key] = call.graph or task.name
        return True

    def _set_the_scene(self, graph: RunningGraph, step: RecordedStep) -> None:
        assert graph.run.log is not None
        graph.run.log.fold.answers = dict(step.answers)
        graph.run.log.fold.timed_out = dict(step.timed_out)
        # An agent journals an unwrapped model only if it has a budget.
        graph.run.budget = _NO_LIMIT if step.run.budget or graph.run.budget else None
        graph.config["configurable"] |= {k: v for k, v in step.run.metadata.items() if k not in self._given}
        graph.metadata.update(step.run.metadata)

    def _leave(self, course: Course, following: Sequence[Task]) -> bool:
        """A step has finished. Says whether the run may go on."""
        step = course.step
        if step is None or step.end is None:
            return False
        visits = [self._visits.pop(task.key) for task in course.tasks]
        if any(visit.is_excused for visit in visits):
            return False
        try:
            found = course.leave(step, following)
        except MigrationError:
            self.notes[self.UNMIGRATED] = None
            self._excuse_callers(visits[0].task)
        else:
            self.steps += 1
            if found is None:
                return True
            if unsure := next((visit for visit in visits if visit.unsure), None):
                self._skip(unsure, str(unsure.unsure))
            else:
                self._report(found, step, next((task for task in course.tasks if task.goto), course.tasks[0]))
        self._passed_over.append(step.end)
        return False

    # Tasks

    def task(self, task: Task, work: Program[T]) -> Program[Any]:
        visit = self._visits.get(task.key)
        if visit is None or task.phase is FINISHED:
            return (yield from work)
        recorded = visit.recorded
        if recorded.ending is Ending.UNTOUCHED:
            work.close()
            task.pause(())
            return None
        yield from work
        found = visit.judge()
        self.refusal = self.refusal or visit.refusal
        if found is None and visit.step.end is None and not (visit.skipped or visit.is_excused):
            found = self._course(task.graph.key).compare_result(task, recorded)
        # What a resume will run again must not pass unseen. Only the store's past is of no concern to it.
        matters = visit.is_needed_by_a_resume and not self._stores.hides_newer
        if visit.skipped and not found and matters:
            message = f"A resume would run it again, and that cannot be tried: {visit.skipped}."
            self._report(Difference("not-replayed", message), visit.step, task)
        elif visit.skipped and not found:
            self._skip(visit, visit.skipped)
        elif found and visit.unsure and not matters and found.code != "network-blocked":
            self._skip(visit, visit.unsure)
        elif found:
            self._report(found, visit.step, task)
        elif visit.doubt and recorded.ending is not Ending.FINISHED and not recorded.inherited:
            self._doubts.append(replay_finding("resume-in-doubt", path_of(task), visit.doubt))
        for name in visit.inside:
            self.notes[f"Node {path_of(task)!r} stopped inside {name!r}, whose code was not run."] = None
        return None

    def attempt(self, scope: Scope, name: str, input: Any, work: Program[T]) -> Program[T]:
        visit = self._visit(scope)
        if scope.attempt > visit.recorded.retries + 1 and isinstance(visit.error, Exception):
            work.close()
            visit.has_given_up = True
            stop(scope)
        try:
            return (yield from work)
        except Exception as error:
            visit.error = error
            raise

    def _visit(self, scope: Scope) -> Visit:
        """That of the nearest task whose steps are recorded."""
        return next(self._visits[task.key] for task in lineage(task_of(scope)) if task.graph.frame)

    def _report(self, found: Difference, step: RecordedStep, task: Task) -> None:
        order = (step.end or _LAST, -len(list(lineage(task))), task.key)
        node = path_of(task).removesuffix(task.name) + (found.node or task.name)
        self._findings.append((order, replay_finding(found.code, node, found.message, found.diff)))
        self._excuse_callers(task)

    def _skip(self, visit: Visit, why: str) -> None:
        self.notes[f"Node {path_of(visit.task)!r} was not replayed in full: {why}."] = None
        self._has_skipped = True
        self._excuse_callers(visit.task)

    def _excuse_callers(self, task: Task) -> None:
        for outer in lineage(task):
            if visit := self._visits.get(outer.key):
                visit.is_excused = True

    # What tasks do

    def effect(self, call: EffectCall, work: Program[T]) -> Program[T]:
        return self._visit(call.scope).call(call, work, enter_paused=self._enter_paused)

    def question(self, scope: Scope, key: str, value: Any) -> None:
        assert scope.task.run.log is not None
        self._visit(scope).ask(scope, key, value, is_answered=key in scope.task.run.log.fold.answers)

    def sleep(self, scope: Scope, key: str) -> Program[None]:
        return self._visit(scope).sleep(scope, key)

    def unrecorded(self, scope: Scope, what: str) -> None:
        with suppress(KeyError):  # background work, of a step that has ended
            self._visit(scope).skipped = f"it uses {what}, which the journal has no record of"
        stop(scope)

    def takes_doubt(self, task: Task, message: str) -> bool:
        if visit := self._visits.get(task.key):
            visit.doubt = visit.doubt or message
        return True

    def blocked(self, scope: Scope | None, deed: str) -> None:
        if scope is None:  # a reducer or a migration
            message = f"Code outside any node {deed}, which was blocked."
            self._findings.append(((0, 0, ""), replay_finding("network-blocked", START, message)))
            return
        with suppress(KeyError):  # background work, of a step that has ended
            self._visit(scope).block(deed)

    def _is_visible(self, item: Item) -> bool:
        scope: Scope | None = CURRENT.get() or LENT.get()
        if scope is None or not self._stores.hides_newer:
            return True
        visit = self._visit(scope)
        began = visit.recorded.began / 1e6
        if item.created_at.timestamp() > began:
            self._stores.has_hidden = True
            return False
        if item.updated_at.timestamp() > began:
            visit.unsure = "it reads items of the store that have changed since"
        return True
