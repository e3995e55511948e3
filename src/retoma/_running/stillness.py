"""Which of a run's tasks are waiting in place, and the clocks that stand still for them.

A timeout's clock, and that of a subgraph's own budget, stands still while anything inside it waits. The
run's budget does only while no task or effect is at work beside the one that waits.
"""

from __future__ import annotations

import time
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retoma._running.scope import Host, Scope


class Stopwatch:
    """How long one attempt has spent waiting, by the monotonic clock."""

    def __init__(self, scope: Scope) -> None:
        self.waits = 0
        self._since = self._total = 0.0

    def stop(self) -> None:
        if not self.waits:
            self._since = time.monotonic()
        self.waits += 1

    def go_on(self) -> None:
        self._total = self.waited()
        self._since = time.monotonic()
        self.waits -= 1

    def waited(self) -> float:
        return self._total + (time.monotonic() - self._since if self.waits else 0.0)


class Waiters:
    """The waits in place of one run."""

    def __init__(self) -> None:
        self._ends: list[float] = []  # in order
        self._of_task: dict[Host, list[tuple[float, float]]] = {}  # likewise, with each `until` or 0
        self._tasks: dict[int, Counter[Host]] = {}  # by the crew that they are of
        self._effects: Counter[object] = Counter()  # those of `Run.acting` that have a wait inside
        self.pinned: set[object] = set()  # the waits that must stay in place, and so keep the others there

    @contextmanager
    def add(
        self, task: Host, scope: Scope | None, end: float, until: float | None = None
    ) -> Iterator[Callable[[bool], None]]:
        """`end` is by this machine's clock and `until` by the journal's. Gives a way to pin the wait."""

        def pin(is_pinned: bool) -> None:
            (self.pinned.add if is_pinned else self.pinned.discard)(token)

        token = object()
        innermost = scope or task.caller
        scopes = list(innermost.outwards()) if innermost else []
        watches = [each.part(Stopwatch) for each in scopes]
        effects: list[object] = [each.running_effect for each in scopes if each.running_effect]
        effects += [id(each.crew) for each in with_callers(task) if id(each.crew) in task.run.acting]
        with task.run.lock:
            insort(self._ends, end)
            insort(self._of_task.setdefault(task, []), (end, until or 0))
            self._count(task, effects, +1)
            for watch in watches:
                watch.stop()
        try:
            yield pin
        finally:
            pin(False)
            if innermost:
                innermost.heartbeat()  # an idle timeout starts again
            with task.run.lock:
                self._ends.remove(end)
                self._of_task[task].remove((end, until or 0))
                if not self._of_task[task]:
                    del self._of_task[task]
                self._count(task, effects, -1)
                for watch in watches:
                    watch.go_on()

    def all_wait(self, task: Host) -> bool:
        """Whether every running effect waits, and every task beside this one or beside its callers."""
        with task.run.lock:
            if len(task.run.acting) > len(self._effects):
                return False
            return all(len(each.crew) <= len(self._tasks[id(each.crew)]) for each in with_callers(task))

    def first_end(self) -> float:
        return self._ends[0]

    def first_of(self, task: Host) -> tuple[float, float]:
        """The `end` and the `until`, or 0, of the task's wait that ends first."""
        return self._of_task[task][0]

    def _count(self, task: Host, effects: Sequence[object], change: int) -> None:
        for effect in effects:
            _add(self._effects, effect, change)
        for each in with_callers(task):
            waits = self._tasks.setdefault(id(each.crew), Counter())
            _add(waits, each, change)
            if not waits:
                del self._tasks[id(each.crew)]


def _add(counts: Counter[Any], item: object, change: int) -> None:
    """So that its length is the number of those that are counted."""
    counts[item] += change
    if not counts[item]:
        del counts[item]


def with_callers(task: Host) -> Iterator[Host]:
    yield task
    while task.caller:
        task = task.caller.task
        yield task
