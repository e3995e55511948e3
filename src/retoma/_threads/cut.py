"""The cut: which tasks of the current step a resume runs, and which it leaves alone.

It goes through the step as the scheduler does, and into the subgraphs that the scheduler would enter. What
follows that step is up to the graph's edges, which the journal does not hold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from copy import copy

from retoma._journal import ids
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._threads import rules


class Cut:
    """Tasks are counted by the paths of their nodes."""

    def __init__(self, fold: Fold, answered: Collection[str] | None) -> None:
        """`answered` has the ids of the questions that the resume answers. None is `invoke(None)`."""
        self.run = Counter[str]()
        """Those that start from their first line."""
        self.route = Counter[str]()
        """Those whose work is done, and whose routers, if they have any, are yet to say where to go."""
        self.waiting = Counter[str]()
        """Those that stay behind a question or a breakpoint."""
        self.parts: dict[str, str] = {}
        """By a task's id, the one of those three that counts it."""
        self.effects: set[str] = set()
        """The ids of the effects that all of these have on record, and will come to again."""
        self._asking_again = rules.asks_again(fold, answering=answered is not None)
        self._fold = _with_answers(fold, answered or ())
        # Answers that are all late, or repeated, leave a paused thread exactly as it is.
        are_late = answered is not None and self._fold.answers == fold.answers
        self._visit(fold.root, held=are_late and rules.is_paused(fold))

    def _visit(self, frame: Frame, *, held: bool) -> None:
        """`held` says that the task which called this graph stays waiting."""
        for number, task in frame.tasks.items():
            if not task.routed:
                self._count(frame, number, task, held=held or frame.at_breakpoint)

    def _count(self, frame: Frame, number: int, task: StoredTask, *, held: bool) -> None:
        fold = self._fold
        waits = held or bool(rules.still_waiting(fold, task, asking_again=self._asking_again))
        calls = _calls_ahead(frame.task_key(number), task)
        self.effects.update(ids.public_id(fold.seed, key) for key in calls)
        subgraphs = [inner for inner in fold.subgraphs(task) if inner.key in calls and inner.has_input]
        for inner in subgraphs:
            self._visit(inner, held=waits)

        has_finished = task.writes is not None
        if subgraphs and not has_finished and rules.is_subgraph_node(task):
            if subgraphs[0].tasks:  # those were counted in its place
                return
            has_finished = True
        if waits:
            part, counts = "waiting", self.waiting
        elif has_finished:
            part, counts = "route", self.route
        else:
            part, counts = "run", self.run
        counts[rules.node_path(fold, frame, task.node)] += 1
        self.parts[ids.task_id(fold.seed, frame.task_key(number))] = part


def _with_answers(fold: Fold, answered: Collection[str]) -> Fold:
    keys = [key for key, _, _ in rules.open_questions(fold) if ids.public_id(fold.seed, key) in answered]
    twin = copy(fold)
    twin.answers = {**fold.answers, **dict.fromkeys(keys, b"")}
    return twin


def _calls_ahead(task_key: str, task: StoredTask) -> set[str]:
    """The keys of the effects and subgraphs called by the part of a task that has yet to finish."""
    progress = task.progress
    if progress is None:
        return set()
    # A router's key is its task's with "r" and a number, and an error handler's has an "h".
    if task.writes is not None:
        callers = [key for key in progress.calls_by_caller if key.startswith(f"{task_key}r")]
    else:
        callers = [f"{task_key}h" if progress.handling else task_key]
    found = set()
    while callers:
        for key in progress.calls_by_caller.get(callers.pop(), ()):
            found.add(key)
            # A finished effect gives its result, and makes none of its own calls again.
            if key in progress.effects and progress.effects[key].status != "finished":
                callers.append(key)
    return found
