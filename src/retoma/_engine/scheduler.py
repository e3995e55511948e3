"""The step loop of one graph. A subgraph has a scheduler of its own, within the same run.

A step goes like this:

1. The pending tasks run side by side. All read the same values, and none sees another's writes.
2. When all have finished, their writes are merged, and the agenda chooses the next tasks.
3. That is recorded and committed, and only then do the values change and the streams hear of it.

If a task pauses or fails, the step stays unfinished. Whatever its siblings finished is in the journal, and
the loop ends by raising why. A later run loads the same step, and runs only what is left of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from retoma._common.empty import EMPTY
from retoma._common.reporting import listed
from retoma._engine import drift, leftovers, loading, refusals, results, state
from retoma._engine.agenda import Agenda
from retoma._engine.defaults import Defaults
from retoma._engine.events import Events
from retoma._engine.handoffs import commands_for_parent
from retoma._engine.options import max_concurrency, recursion_limit
from retoma._engine.perform import Performer
from retoma._engine.recorder import Recorder
from retoma._engine.running import RunningGraph
from retoma._engine.task import FAILED, FINISHED, PAUSED, Task
from retoma._io.crew import DEFAULT_THREADS, Crew
from retoma._io.drivers import Closed, Program
from retoma._io.requests import Breathe, Mailbox
from retoma._journal.log import RunOver
from retoma._running.scope import Question, is_fault
from retoma._threads.values import output
from retoma.constants import START
from retoma.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from retoma.types import Command, Send

_STEPS_PER_BREATH = 32  # steps that never wait would otherwise keep an event loop to themselves


class Scheduler:
    def __init__(self, graph: RunningGraph) -> None:
        frame, log = graph.frame, graph.run.log
        self.graph = graph
        self.agenda = Agenda(graph.plan, frame.task_count if frame else 0)
        self.defaults = Defaults(graph)
        self.events = Events(graph, graph.outlet) if graph.outlet else None
        self.recorder: Recorder | None = None
        if frame and log:
            loading.load_values(graph, frame)
            self.recorder = Recorder(graph, self.agenda, log, frame)
        self.performer = Performer(graph, self.recorder, self.events)
        self._perform = self.performer.perform_in_hooks if graph.hooks else self.performer.perform
        self._has_output = False  # an output key has been written, so `invoke` has something to return
        self._shown: dict[str, Any] | None = None  # see `_shown_values`
        self._at_work: set[Task] = graph.at_work
        self._ran: Sequence[Task] | None = ()
        """The tasks of this step that have got to run. None while values and journal are being moved on."""

    # Two ways to get the first tasks

    def start(self, input: Any) -> None:
        """Begin at START, over whatever values the thread holds."""
        graph, plan, frame = self.graph, self.graph.plan, self.graph.frame
        changed: Sequence[str] = ()
        if frame and frame.checkpoint:
            drift.check(graph, plan, frame)
            loading.load_joins(graph, self.agenda, frame, required=False)
            changed = leftovers.settle(graph, frame)
        graph.step += 1

        # A state graph's input is the result of a task named START. An entrypoint gets it as its argument.
        is_entrypoint = plan.entry.name != START
        self.agenda.tasks = self.agenda.new_tasks(
            graph, [Send(plan.entry.name, input) if is_entrypoint else START]
        )
        (task,) = self.agenda.tasks
        if not is_entrypoint:
            task.is_input = not isinstance(input, Command)  # a command may write any key
            results.take_result(plan, task, input)

        is_instance = not (isinstance(input, dict | Command) or plan.root)  # and so brings its own defaults
        if plan.factories:
            self.defaults.make(task, complete=is_instance)
        state.start_values(plan, graph.values, defaults=not is_instance)
        if self.recorder:
            self.recorder.input(task, changed)
        if self.events:
            self.events.took_input()
        if not is_entrypoint:  # input that a reducer refuses must be an error before anything is committed
            task.preview = state.preview(plan, graph.values, task)

    def load(self) -> None:
        """Take up the pending tasks of the stored checkpoint."""
        graph, plan, frame = self.graph, self.graph.plan, self.graph.frame
        if frame and graph.run.log:
            drift.check(graph, plan, frame)
            loading.load_joins(graph, self.agenda, frame, required=True)
            loading.load_tasks(graph, self.agenda, graph.run.log.fold, frame)
        if plan.factories and self.agenda.tasks:  # a deploy may have added a field
            self._add_defaults()
        state.start_values(plan, graph.values, but=[factory.name for factory in plan.factories])
        # What an entrypoint returned last time is not the output of a run that has yet to finish.
        self._has_output = plan.entry.name == START or not self.agenda.tasks

    def _add_defaults(self) -> None:
        input = next((task for task in self.agenda.tasks if task.name == START), None)
        made = self.defaults.make(input)
        if self.recorder:
            self.recorder.amend(made)

    # The loop

    def steps(self) -> Program[None]:
        """Run until nothing is left, or raise why not: an error, a pause, a drain or a handoff."""
        graph, agenda, events = self.graph, self.agenda, self.events
        may_run_inline = events is None or not events.come_mid_task
        try:
            while tasks := self._next_tasks():
                for hook in graph.hooks:
                    hook.step(tasks)
                if events:
                    yield from events.starting(tasks)

                put_back = graph.values_put_back
                if len(tasks) == 1 and may_run_inline and tasks[0].phase is not PAUSED:
                    self._ran = tasks
                    yield from self._perform(tasks[0], True)
                else:
                    yield from self._run_side_by_side(tasks)
                merged = self._finish_step(tasks, previews_hold=graph.values_put_back == put_back)

                # The root's last step shares its commit with the end of the run.
                if self.recorder and (agenda.tasks or graph.outer):
                    may_lag = graph.plan.has_effect_nodes and not events and _sync_first(agenda.tasks)
                    if sent := graph.run.commit(may_lag=may_lag):
                        yield sent
                if events:
                    events.stepped(tasks, merged)
                if graph.step > 0 and graph.step % _STEPS_PER_BREATH == 0:
                    yield Breathe()
        except BaseException as stop:
            with suppress(RunOver):  # a subgraph's thread may outlive the run
                self._keep_unfinished_step(stop)
            raise
        if self.recorder:
            self.recorder.mutations.keep_all()
        if agenda.joins:
            agenda.warn_of_unfired_joins(graph)

    def _next_tasks(self) -> Sequence[Task]:
        """The pending tasks, unless there is a reason to stop before them."""
        graph, run, tasks = self.graph, self.graph.run, self.agenda.tasks
        if self.agenda.at_breakpoint:
            if self.events:
                self.events.at_breakpoint()
            raise GraphInterrupt(())
        if graph.step >= graph.last_step:
            raise GraphRecursionError(
                f"Recursion limit of {recursion_limit(graph.config)} reached, with "
                f"{listed(task.name for task in tasks)} still to run. If the graph needs more steps, raise "
                'it with {"recursion_limit": N} in the config; with a checkpointer, invoking with None '
                "goes on."
            )
        if tasks and tasks[0].node is not graph.plan.entry:  # the input is always taken
            # A subgraph with no frame would lose its finished steps by stopping, so it goes on.
            if (run.control.drain_requested or run.deserted) and (graph.outer is None or graph.frame):
                run.check_drain()
            if run.budget or graph.budgets:
                tasks[0].check_budgets("steps")
        return tasks

    def _run_side_by_side(self, tasks: Sequence[Task]) -> Program[None]:
        due = [task for task in tasks if task.phase not in (FINISHED, PAUSED)]
        ran: list[Task] = []
        self._ran = ran
        for group in refusals.in_groups(self.graph.frame, due):
            yield from self._run_group(group, ran, alone=len(tasks) == 1)
            if any(task.phase is FAILED for task in group):
                return

    def _run_group(self, tasks: Sequence[Task], ran: list[Task], *, alone: bool) -> Program[None]:
        """Run tasks side by side, and add each to `ran` as it starts."""
        graph, stream = self.graph, self.graph.request.stream
        uses_threads = not graph.request.is_async

        def work(task: Task) -> Program[bool]:
            """Says whether more tasks may start."""
            try:
                if task.writes is None and (graph.run.budget or graph.budgets):
                    task.check_budgets()
            except Exception as error:
                task.fail(error)
                return False
            self._at_work.add(task)
            ran.append(task)
            try:
                yield from self._perform(task, alone)
            finally:
                self._at_work.discard(task)
            return task.phase is not FAILED and not (graph.frame and graph.run.control.drain_requested)

        width = max_concurrency(graph.config)
        # One at a time keeps nodes on the caller's thread, unless that has to hand out chunks meanwhile.
        if uses_threads and width == 1 and not (self.events and self.events.come_mid_task):
            for task in tasks:
                may_go_on = yield from work(task)
                if stream:
                    yield from stream.deliver()
                if not may_go_on:
                    break
            return

        if width is None:
            needs_threads = uses_threads or any(task.node.needs_thread for task in tasks)
            width = DEFAULT_THREADS if needs_threads else len(tasks)
        crew = Crew(tasks, work, width)
        try:
            yield from crew.run(stream.mailbox if stream else Mailbox(), threads=uses_threads)
        except Closed:
            if uses_threads:  # they cannot be stopped, so keep what they finish
                graph.run.deserted = graph.run.deserted or graph.outer is None
                yield from crew.wait()
            raise

    # A step that finishes

    def _finish_step(self, tasks: Sequence[Task], *, previews_hold: bool) -> dict[str, Any]:
        """Apply a step's writes and choose the next step's tasks. Returns the new value of each key."""
        for task in tasks:
            if task.phase is not FINISHED or task.for_parent:
                raise self._why_unfinished(tasks)
        graph, plan, agenda, recorder = self.graph, self.graph.plan, self.agenda, self.recorder
        merged = tasks[0].preview if len(tasks) == 1 else None
        if merged is None:
            merged = self._merge(tasks, previews_hold)
        for name in plan.fleeting:
            if name in graph.values:
                merged.setdefault(name, EMPTY)

        targets = agenda.advance(tasks)
        self._ran = None
        agenda.tasks = agenda.new_tasks(graph, targets)
        graph.step += 1
        if graph.request.before or graph.request.after:
            agenda.at_breakpoint = self._is_breakpoint(tasks)
        if recorder:
            try:
                by_writes = recorder.step(tasks, merged, targets)
            except BaseException:
                agenda.tasks = tasks  # so that their results are kept
                raise
        if (graph.run.budget or graph.budgets) and tasks[0].node is not plan.entry:
            self._charge_step()
        if plan.can_empty:
            state.update(graph.values, merged)
        else:
            graph.values.update(merged)
        self._ran = ()

        if recorder and recorder.mutations.watched and (len(tasks) > 1 or tasks[0].node.routers_may_act):
            recorder.mutations.keep(by_writes)  # routers and siblings ran after the writes were encoded
        if self.defaults.are_lacking:
            self._add_defaults()
        self._has_output = self._has_output or not merged.keys().isdisjoint(plan.output_keys)
        return merged

    def _merge(self, tasks: Sequence[Task], previews_hold: bool) -> dict[str, Any]:
        previewed = {name for task in tasks if task.node.routers for name in task.preview or ()}
        if not previews_hold or (self.recorder and self.recorder.mutations.outdate_previews(previewed)):
            for task in tasks:
                task.preview = None
        try:
            return state.merge(self.graph.plan, self.graph.values, tasks)
        except Exception as error:
            for task in tasks:
                if task.rejected:
                    self.performer.record_stop(task, error)
            raise

    def _is_breakpoint(self, finished: Sequence[Task]) -> bool:
        request = self.graph.request
        if any(task.name in request.after for task in finished):
            return True
        return any(task.name in request.before for task in self.agenda.tasks)

    def _charge_step(self) -> None:
        if self.recorder is None:  # otherwise the fold has counted it
            self.graph.run.unsaved_steps += 1
        for budget in self.graph.budgets:
            budget.charge(steps=1)

    # A step that does not

    def _why_unfinished(self, tasks: Sequence[Task]) -> Exception:
        """An error beats a pause, a pause beats a drain, and a handoff needs every task to have finished."""
        phases = {task.phase for task in tasks}
        if self.events:
            self.events.unfinished(tasks)
            if PAUSED in phases and FAILED not in phases and self.graph.outer is None and self._writers():
                self.events.paused_with(self._shown_values())
        errors = [task.error for task in tasks if task.error and not isinstance(task.error, GraphDrained)]
        if errors:
            return next((error for error in errors if is_fault(error)), errors[0])
        if PAUSED in phases:
            return GraphInterrupt(tuple(question.interrupt for question in self.questions()))
        if phases != {FINISHED}:
            return GraphDrained(self.graph.run.control.drain_reason or "shutdown")
        commands = commands_for_parent(tasks)
        handoff = ParentCommand(commands[0])
        handoff.commands = commands  # type: ignore[attr-defined]
        return handoff

    def _keep_unfinished_step(self, stop: BaseException) -> None:
        """On the way out, record every node that has finished, and what readers should show."""
        recorder, run, tasks = self.recorder, self.graph.run, self.agenda.tasks
        if recorder is None or run.log is None or run.log.lease.error:
            return
        is_root = self.graph.outer is None
        is_error = isinstance(stop, Exception)  # Ctrl-C and cancellation must arrive as themselves, and soon
        for task in tasks:
            if task not in self._at_work:
                recorder.keep_result(task)
        try:
            if self._ran is not None:
                recorder.mutations.after_stop(tasks, self._ran, may_raise=is_error)
        finally:
            edit_was_undone = is_root and refusals.take_back_edit(run.log)
        self._shown = None  # mutations may have been undone
        if is_root and is_error and not edit_was_undone and (writers := self._writers()):
            run.shown = recorder.shown(self._shown_values(), writers)

    # Results

    def questions(self) -> list[Question]:
        return [question for task in self.agenda.tasks for question in task.questions]

    def wakes_at(self) -> float | None:
        """When the first of the parked tasks can go on."""
        return min((task.wakes_at for task in self.agenda.tasks if task.wakes_at is not None), default=None)

    def output(self) -> Any:
        plan = self.graph.plan
        values = self._shown_values() if self.agenda.tasks else self.graph.values
        if values is self.graph.values and not self._has_output:
            return None
        return output(values, self.graph.request.output_keys or plan.root or plan.output_keys)

    def _writers(self) -> list[Task]:
        return [task for task in self.agenda.tasks if task.phase is FINISHED and task.writes]

    def _shown_values(self) -> dict[str, Any]:
        """The state with the writes of the tasks that have finished in an unfinished step."""
        if self._shown is None:
            self._shown = state.with_writes(self.graph.plan, self.graph.values, self._writers())
        return self._shown


def _sync_first(tasks: Sequence[Task]) -> bool:
    """Whether these tasks will bring the step before them to the disk, with their own first records."""
    return bool(tasks) and all(task.node.action.acts_by_effects for task in tasks)
