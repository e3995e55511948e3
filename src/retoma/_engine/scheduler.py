"""The step loop of one graph. A subgraph has a scheduler of its own, within the same run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from retoma._engine import defaults, drift, leftovers, loading, refusals, results, state
from retoma._engine.agenda import Agenda
from retoma._engine.options import WATCH_KEY, Options, max_concurrency, recursion_limit
from retoma._engine.perform import perform, perform_observed, record_stop
from retoma._engine.plan import Plan
from retoma._engine.recorder import Recorder
from retoma._engine.task import Task, task_of
from retoma._io.crew import DEFAULT_THREADS, Crew
from retoma._io.drivers import Closed, Program
from retoma._io.requests import Breathe, Mailbox
from retoma._journal import ids
from retoma._journal.frame import Frame
from retoma._journal.log import RunOver
from retoma._reporting import issue_warning, listed
from retoma._running.run import Run
from retoma._running.scope import Question, Scope, is_fault
from retoma.channels.base import _EMPTY
from retoma.constants import START
from retoma.errors import GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
from retoma.types import Command, Send

if TYPE_CHECKING:
    from retoma._engine.events import Events


_STEPS_PER_BREATH = 32


class Scheduler:
    has_output = False
    is_observed = False  # by callbacks, the drill or an observer
    questions: Sequence[Question] = ()
    answered: Sequence[str] = ()  # the keys of the questions that this run came to answer
    lacks_defaults = False  # a default factory waits for values that a later step writes
    unkept_defaults: frozenset[str] = frozenset()  # the keys whose factory makes what cannot be stored
    stale_previews = False  # a retry has put back values that the step's tasks may have reduced onto
    _ran: Sequence[Task] | None = ()
    """The tasks of this step that have got to run. None while values and journal are being moved on."""
    # For a subgraph: the call that it serves.
    key = suffix = ""
    name: str | None = None

    def __init__(
        self, plan: Plan, options: Options, run: Run, frame: Frame | None, caller: Scope | None
    ) -> None:
        self.plan, self.options, self.config = plan, options, options.config
        self.run, self.frame, self.caller = run, frame, caller
        self.values: dict[str, Any] = {}
        self.tasks: Sequence[Task] = ()
        self.agenda = Agenda(plan)
        self.events: Events | None = None
        self.recorder: Recorder | None = None
        self.at_breakpoint = False
        """Whether the run must stop at a breakpoint before the pending tasks."""
        self.step, self.task_count = -2, 0
        if frame and run.log:
            self.recorder = Recorder(self, run.log, frame)
            self.task_count = frame.task_count
            if frame.checkpoint:
                self.step = frame.checkpoint.step
                self.recorder.load_values()
        self.last_step = self.step + 2 + recursion_limit(self.config)

    # What tasks may ask

    @cached_property
    def namespace(self) -> str:
        if self.caller is None:
            return ""
        return self.name or task_of(self.caller).namespace + self.suffix

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """What every task's config carries."""
        metadata = dict(self.config.get("metadata") or {})
        for name in ("thread_id", "run_id", "assistant_id", "graph_id"):
            if (value := self.config["configurable"].get(name)) is not None:
                metadata.setdefault(name, value)
        return metadata

    @property
    def checkpoint_id(self) -> str:
        return (self.frame and self.frame.checkpoint_id) or ids.task_id(
            self.run.seed, f"{self.key}@{self.step}"
        )

    def checkpoint_map(self) -> dict[str, str]:
        outer = task_of(self.caller).level.checkpoint_map() if self.caller else {}
        return {**outer, self.namespace: self.checkpoint_id}

    def readable(self, written: dict[str, Any] | None = None) -> dict[str, Any]:
        """The values that a node reads; or a router, with those that its node has `written`."""
        values = self.values
        if written:
            values = {**values, **written}
            if self.plan.can_empty:
                state.update(values, written)
        if managed := self.plan.managed:
            values = {
                **values,
                **{name: read(self.last_step - self.step - 1) for name, read in managed.items()},
            }
        return values

    def warn_once(self, about: Hashable, message: str, node: str | None = None) -> None:
        """Warn of a slip in the graph's code: in every thread that it affects, but only once on screen."""
        self.run.keep_warning(message, node)
        if about not in self.plan.warned:
            self.plan.warned.add(about)
            issue_warning(message)

    def doubt(self, message: str, node: str | None = None) -> None:
        self.run.doubt(message, node, strict=self.options.strict)

    # Ways in

    def start(self, input: Any) -> None:
        """Begin at START, over whatever values the thread holds."""
        plan, frame = self.plan, self.frame
        changed: Sequence[str] = ()
        if frame and frame.checkpoint:
            drift.check(self, plan, frame)
            loading.load_joins(self, frame, strict=False)
            changed = leftovers.settle(self, frame)
        self.step += 1
        (task,) = self.tasks = self.new_tasks(
            [START if plan.entry.name == START else Send(plan.entry.name, input)]
        )
        if task.send is None:
            task.is_input = not isinstance(input, Command)  # which may write any key
            results.take_result(plan, task, input)
        # An instance of the state class brings the defaults itself.
        complete = not (isinstance(input, (dict, Command)) or plan.root)
        if plan.factories:
            defaults.make(self, task, complete=complete)
        state.start_values(plan, self.values, defaults=not complete)
        if self.recorder:
            self.recorder.input(task, changed)
        if self.events:
            self.events.started_run(task)
        if task.send is None:
            task.preview = state.preview(plan, self.values, task)

    def load(self) -> None:
        """Take up the pending tasks of the stored checkpoint."""
        if self.frame:
            drift.check(self, self.plan, self.frame)
            loading.load_joins(self, self.frame, strict=True)
            loading.load_tasks(self, self.frame)
        if self.plan.factories and self.tasks:  # a deploy may have added a field
            self._add_defaults()
        state.start_values(self.plan, self.values, but=[factory.name for factory in self.plan.factories])
        self.has_output = self.plan.entry.name == START or not self.tasks

    def _add_defaults(self) -> None:
        input = next((task for task in self.tasks if task.name == START), None)
        made = defaults.make(self, input)
        if self.recorder:
            self.recorder.amend(made)

    def new_tasks(self, targets: Sequence[str | Send]) -> list[Task]:
        nodes, tasks, sends = self.plan.nodes, [], 0
        for target in targets:
            self.task_count += 1
            if isinstance(target, Send):
                task = Task(self, nodes[target.node], self.task_count)
                task.send, task.position, sends = target, sends, sends + 1
            else:
                task = Task(self, nodes.get(target) or self.plan.entry, self.task_count)
            tasks.append(task)
        return tasks

    # The loop

    def steps(self) -> Program[None]:
        """Run until nothing is left, or raise why not: an error, a pause, a drain or a handoff."""
        run, events, recorder = self.run, self.events, self.recorder
        self.is_observed = bool(
            self.options.tracer or run.observer or WATCH_KEY in run.config["configurable"]
        )
        # A subgraph with no frame would lose its finished steps by stopping, so it goes on.
        drains = self.caller is None or self.frame is not None
        inline = events is None or not events.live
        entry, control = self.plan.entry, run.control
        perform_task = perform_observed if self.is_observed else perform
        try:
            while True:
                tasks = self.tasks
                if self.at_breakpoint or self.step >= self.last_step:
                    self._halt()
                if not tasks:
                    break
                first = tasks[0]
                if first.node is not entry:
                    if drains and (control._reason is not None or run.deserted):
                        run.check_drain()
                    if run.budget or self.options.subgraph_budgets:
                        first.check_budgets("steps")
                if events:
                    yield from events.starting(tasks)
                if len(tasks) == 1 and inline and not (first.resumed and self._waits(first)):
                    self._ran = tasks
                    yield from perform_task(first, True)
                else:
                    yield from self._in_parallel(tasks)
                merged = self._commit(tasks)
                # The root's last step shares its commit with the end of the run.
                if recorder and (self.tasks or self.caller) and (sent := run.commit()):
                    yield sent
                if events:
                    events.stepped(tasks, merged)
                if not self.step % _STEPS_PER_BREATH and self.step > 0:
                    yield Breathe()
        except BaseException as stop:
            if recorder and not (run.log and run.log.lease.error):
                with suppress(RunOver):
                    self._save(recorder, stop)
            raise
        if recorder:
            recorder.mutations.keep_all()
        if self.agenda.joins:
            self.agenda.warn_of_unfired_joins(self.warn_once)

    def _halt(self) -> None:
        if self.at_breakpoint:
            if self.events:
                self.events.at_breakpoint()
            raise GraphInterrupt(())
        raise GraphRecursionError(
            f"Recursion limit of {recursion_limit(self.config)} reached, with "
            f"{listed(task.name for task in self.tasks)} still to run. If the graph needs more steps, raise "
            'it with {"recursion_limit": N} in the config; with a checkpointer, invoking with None goes on.'
        )

    def _waits(self, task: Task) -> bool:
        """Whether a task stays paused, because none of its questions has been answered."""
        if task.resumed:
            task.questions = loading.still_waiting(task)
        return task.questions is not None

    def _in_parallel(self, tasks: Sequence[Task]) -> Program[None]:
        due = [task for task in tasks if not task.routed and not self._waits(task)]
        ran: list[Task] = []
        self._ran = ran
        for turn in refusals.in_turns(self.frame, due) if due else ():
            yield from self._run_tasks(turn, ran)
            if any(task.error for task in turn):
                return

    def _run_tasks(self, due: Sequence[Task], ran: list[Task]) -> Program[None]:
        """Run tasks side by side, and add each to `ran` as it starts."""
        alone, run, threads = len(self.tasks) == 1, self.run, not self.options.is_async
        drains = self.frame is not None

        def work(task: Task) -> Program[bool]:
            try:
                if task.writes is None:
                    task.check_budgets()
            except Exception as error:
                task.error = error
                return False
            task.in_hand = True
            ran.append(task)
            try:
                go_on = yield from (perform_observed if self.is_observed else perform)(task, alone)
                return go_on and not (drains and run.control.drain_requested)
            finally:
                task.in_hand = False

        width, stream = max_concurrency(self.config), self.options.stream
        # The caller's thread cannot both run a node and hand out the chunks that the node sends meanwhile.
        if threads and width == 1 and not (self.events and self.events.live):
            for task in due:
                go_on = yield from work(task)
                if stream:
                    yield from stream.deliver()
                if not go_on:
                    break
            return
        if width is None:
            width = DEFAULT_THREADS if threads or any(task.node.needs_thread for task in due) else len(due)
        crew = Crew(due, work, width)
        try:
            yield from crew.run(stream.mailbox if stream else Mailbox(), threads=threads)
        except Closed:
            if threads:  # they cannot be stopped, so keep what they finish
                run.deserted = run.deserted or self.caller is None
                yield from crew.wait()
            raise

    def _commit(self, tasks: Sequence[Task]) -> dict[str, Any]:
        """Apply a step's writes and choose the next step's tasks."""
        for task in tasks:
            if not task.routed or task.for_parent:
                raise self._why_unfinished(tasks)
        plan, values = self.plan, self.values
        merged = tasks[0].preview if len(tasks) == 1 else None
        if merged is None:
            merged = self._merge(tasks)
        for name in plan.fleeting:
            if name in values:
                merged.setdefault(name, _EMPTY)
        targets = self.agenda.advance(tasks)
        self._ran = None
        self.tasks = self.new_tasks(targets)
        self.step += 1
        if self.options.before or self.options.after:
            self.at_breakpoint = self._is_breakpoint(tasks)
        if self.recorder:
            try:
                self.recorder.step(tasks, merged, targets)
            except BaseException:
                self.tasks = tasks
                raise
        elif self.run.budget and tasks[0].node is not plan.entry:
            self.run.unsaved_steps += 1
        if self.options.subgraph_budgets and tasks[0].node is not plan.entry:
            for budget in self.options.subgraph_budgets:
                budget.charge(steps=1)
        if plan.can_empty:
            state.update(values, merged)
        else:
            values.update(merged)
        self._ran = ()
        if self.recorder and (len(tasks) > 1 or tasks[0].node.routers):
            self.recorder.mutations.keep(merged)  # routers and siblings ran after the writes were encoded
        if self.lacks_defaults:
            self._add_defaults()
        if not self.has_output:
            self.has_output = not merged.keys().isdisjoint(plan.output_keys)
        return merged

    def _is_breakpoint(self, finished: Sequence[Task]) -> bool:
        before, after = self.options.before, self.options.after
        return any(task.name in after for task in finished) or any(task.name in before for task in self.tasks)

    def _merge(self, tasks: Sequence[Task]) -> dict[str, Any]:
        previewed = {name for task in tasks if task.node.routers for name in task.preview or ()}
        if self.stale_previews or (self.recorder and self.recorder.mutations.outdate(previewed)):
            self.stale_previews = False
            for task in tasks:
                task.preview = None
        try:
            return state.merge(self.plan, self.values, tasks)
        except Exception as error:
            for task in tasks:
                if task.rejected:
                    record_stop(task, error)
            raise

    def _why_unfinished(self, tasks: Sequence[Task]) -> Exception:
        if self.events:
            self.events.unfinished(tasks)
        errors = [task.error for task in tasks if task.error and not isinstance(task.error, GraphDrained)]
        if errors:
            return next((error for error in errors if is_fault(error)), errors[0])
        if any(task.questions is not None for task in tasks):
            self.questions = [question for task in tasks for question in task.questions or ()]
            return GraphInterrupt(tuple(question.interrupt for question in self.questions))
        if not all(task.routed for task in tasks):
            return GraphDrained(self.run.control.drain_reason or "shutdown")
        commands = [command for task in tasks for command in task.for_parent or ()]
        handoff = ParentCommand(commands[0])
        handoff.commands = commands  # type: ignore[attr-defined]
        return handoff

    def _save(self, recorder: Recorder, stop: BaseException) -> None:
        """On the way out of an unfinished step, keep every node that has finished."""
        for task in self.tasks:
            finished = task.writes is not None and task.packed is not None and not task.in_hand
            if (
                finished
                and task.stored
                and (not task.recorded or task.for_parent or task.routed != task.stored.routed)
            ):
                recorder.done(task)
        try:
            if self._ran is not None:
                # Ctrl-C and cancellation must arrive as themselves.
                recorder.mutations.after_stop(self._ran, may_raise=isinstance(stop, Exception))
        finally:
            if self.caller is None and self.run.log:
                refusals.take_back_edit(self.run.log)
        writers = [task for task in self.tasks if task.routed and task.writes]
        if writers and self.caller is None and isinstance(stop, Exception):
            self.run.shown = recorder.shown(self.pending_values(), writers)

    # Results

    def pending_values(self) -> dict[str, Any]:
        """The state with the writes of the tasks that have finished in an unfinished step."""
        finished = [task for task in self.tasks if task.routed and task.writes]
        return state.with_writes(self.plan, self.values, finished)

    def output(self) -> Any:
        values = self.pending_values() if self.tasks else self.values
        if not (self.has_output or values is not self.values):
            return None
        shown = self.plan.show(values, self.options.output_keys or self.plan.root or self.plan.output_keys)
        return shown if shown or self.plan.root or isinstance(self.options.output_keys, str) else None
