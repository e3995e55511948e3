"""The way of one graph, the root or a call of a subgraph, along its recorded steps.

Before a step, its tasks are given the numbers that they had, and so the same keys, with all that happened
inside them. After it, the state and the next tasks are compared with the recorded ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from retoma._common.reporting import listed
from retoma._engine import loading
from retoma._engine.running import RunningGraph
from retoma._engine.task import FINISHED, Task
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.frame import Encoded, Frame
from retoma._threads.values import load
from retoma.constants import START
from retoma.diagnostics._replay import comparing
from retoma.diagnostics._replay.carrier import Carrier
from retoma.diagnostics._replay.recording import Ending, RecordedStep, RecordedTask
from retoma.diagnostics._replay.visit import MISSING_NODE, Difference


class Course:
    carrier: Carrier  # set when it is entered

    def __init__(self, steps: Sequence[RecordedStep], start: int) -> None:
        """It starts with the step that was pending after record `start`."""
        self._steps, self._place = steps, 0
        self._recorded = Frame(r.ROOT)  # only its values, as the steps so far have left them
        self.graph: RunningGraph | None = None
        self.tasks: Sequence[Task] = ()  # those of the step that it is in
        while (step := self.step) and step.end is not None and step.end <= start:
            self._pass(step)

    @property
    def step(self) -> RecordedStep | None:
        return self._steps[self._place] if self._place < len(self._steps) else None

    def _pass(self, step: RecordedStep) -> None:
        for key, change in step.changes.items():
            self._recorded.change(key, change)
        self._place += 1

    def enter(self, step: RecordedStep, tasks: Sequence[Task], *, is_loaded: bool) -> Difference | None:
        self.graph, self.tasks = tasks[0].graph, tasks
        frame = _frame_of(self.graph)
        self._recorded.checkpoint = frame.checkpoint  # a migration has to follow one
        # Tasks that were loaded from the journal are the recorded ones themselves.
        if not (is_loaded and frame.tasks.keys() == step.tasks.keys()):
            targets = {number: task.stored.target for number, task in step.tasks.items()}
            if self._place:  # before that, no state is known to carry them on, and they are only the input
                _, targets = self.carrier.carry(self._recorded, targets)
            numbers = self._match(tasks, targets)
            if isinstance(numbers, Difference):
                return numbers
            frame.tasks = {number: frame.tasks[task.number] for task, number in numbers.items()}
            for task, number in numbers.items():
                task.number = number
        for task in tasks:
            progress = step.tasks[task.number].progress.copy()
            progress.retries, progress.subgraph_spent = {}, {}
            progress.error = progress.handling = None
            frame.tasks[task.number].progress = progress
        return None

    def leave(self, step: RecordedStep, following: Sequence[Task]) -> Difference | None:
        """The step has finished, as it had."""
        self._pass(step)
        values, targets = self.carrier.carry(self._recorded, dict(enumerate(step.following)))
        if found := self._compare_state(values):
            return found
        matched = self._match(following, targets)
        return matched if isinstance(matched, Difference) else None

    def compare_result(self, task: Task, recorded: RecordedTask) -> Difference | None:
        """For a task that finished in a step that did not, so that no state shows what it wrote."""
        graph = task.graph
        if recorded.writes is None or task.packed is None or task.reused:
            return None
        if self.carrier.changes_data:
            return None  # its writes are of the earlier version, and a resume converts them
        new = [(key, _frame_of(graph).resolve(key, data)) for key, data, _ in task.packed]
        old, new = (sorted(writes, key=lambda write: write[0]) for writes in (recorded.writes, new))
        if [key for key, _ in old] != [key for key, _ in new] or not all(
            comparing.is_same(before, now) for (_, before), (_, now) in zip(old, new, strict=True)
        ):
            shown = ([{key: comparing.plain(data)} for key, data in writes] for writes in (old, new))
            return Difference("state-differs", "It returns another update.", comparing.diff(*shown))
        if recorded.ending is Ending.FINISHED and task.phase is FINISHED:
            return _compare_routes(graph, recorded.stored.goto, task.packed_goto)
        return None

    # The state

    def _compare_state(self, recorded: Mapping[str, Encoded]) -> Difference | None:
        graph = self.graph
        assert graph is not None
        frame = _frame_of(graph)
        written = {name for task in self.tasks for name, _ in task.writes or ()}
        is_input = self.tasks[0].name == START
        drawn = {factory.name for factory in graph.plan.factories} - written if is_input else ()
        differing = []
        for name in sorted(recorded.keys() | (frame.values.keys() & written)):
            old, new = recorded.get(name), frame.values.get(name)
            if old == new:
                continue
            if old is not None and name in drawn:  # a default_factory has run anew
                _adopt(graph, name, load(old), old)
            elif old and new and (same := comparing.as_recorded(graph.values.get(name), new, old)):
                _adopt(graph, name, same[0], old)
            else:
                differing.append(name)
        if not differing:
            return None
        shown = (
            {k: comparing.plain(values.get(k)) for k in differing} for values in (recorded, frame.values)
        )
        message = f"Its step leaves another value in {listed(differing)}."
        writers = (task.name for task in self.tasks for name, _ in task.writes or () if name in differing)
        return Difference("state-differs", message, comparing.diff(*shown), next(writers, None))

    # The tasks

    def _match(self, tasks: Sequence[Task], recorded: Mapping[int, r.Target]) -> dict[Task, int] | Difference:
        """Pair each task with the recorded target that is the same."""
        graph = self.graph
        assert graph is not None
        stored = _frame_of(graph).tasks
        targets = [stored[task.number].target for task in tasks]
        if targets == list(recorded.values()):
            return dict(zip(tasks, recorded, strict=True))
        if found := _compare_routes(graph, list(recorded.values()), targets):
            return found
        numbers = defaultdict(list)
        for number, target in reversed(list(recorded.items())):
            numbers[_identity(graph, target)].append(number)
        return {t: numbers[_identity(graph, target)].pop() for t, target in zip(tasks, targets, strict=True)}


def _frame_of(graph: RunningGraph) -> Frame:
    assert graph.frame is not None
    return graph.frame


def _adopt(graph: RunningGraph, name: str, value: Any, data: bytes | bytearray) -> None:
    """Go on with the recorded value, since later records may name the ids of its messages."""
    frame, log = _frame_of(graph), graph.run.log
    if log and not graph.run.over:
        graph.put_back(name, value)
        log.append(r.Amended(frame.id, {name: patch.smallest(frame.values.get(name), bytes(data))}))


def _node_of(target: r.Target) -> str:
    return target if isinstance(target, str) else target[0]


def _identity(graph: RunningGraph, target: r.Target) -> Hashable:
    name = graph.plan.renamed.get(_node_of(target), _node_of(target))
    return name, "" if isinstance(target, str) else comparing.meaning(load(target[1]))


def _compare_routes(
    graph: RunningGraph, old: Sequence[r.Target], new: Sequence[r.Target]
) -> Difference | None:
    if missing := [name for name in map(_node_of, old) if loading.find_node(graph.plan, name) is None]:
        return Difference("missing-node", MISSING_NODE, node=missing[0])
    before, now = (sorted(repr(_identity(graph, target)) for target in targets) for targets in (old, new))
    if before == now:
        return None
    names = [sorted({_node_of(target) for target in targets}) for targets in (old, new)]
    if names[0] == names[1]:
        message = f"It sends other input to {listed(names[0])}."
    else:
        message = "It leads to {1}, where it had led to {0}.".format(
            *(listed(n or ["__end__"]) for n in names)
        )
    shown = ([t if isinstance(t, str) else {t[0]: comparing.plain(t[1])} for t in ts] for ts in (old, new))
    return Difference("route-differs", message, comparing.diff(*shown))
