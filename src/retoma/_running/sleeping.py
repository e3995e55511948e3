"""One call of `sleep`: finding its wake time again after a restart, and waiting for what is left.

A sleep first looks for an earlier one of the same length. If there is none it takes the next in line, since
a length that is random or computed from the time is never the same twice, and would start again for ever.
If that one was called from another place in the code, the guess is announced.
"""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress
from types import FrameType

from retoma._common.clock import When
from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal.log import RunOver
from retoma._journal.progress import Wait
from retoma._journal.records import Waited, Waiting
from retoma._running import waiting
from retoma._running.order import PARALLEL_SLEEP, FinishOrder
from retoma._running.scope import Scope
from retoma._threads.status import WaitKind

_FOR_OTHERS = 0.1  # seconds in which the sleeps beside one that has no equal take their own records


def sleep(scope: Scope, when: When, caller: FrameType) -> Program[None]:
    task, run = scope.task, scope.task.run
    scope.check_may_act("sleep()")
    site = _site(caller)  # now, while the caller is still at that line
    races, order = not scope.is_in_order(), scope.part(FinishOrder)
    key = yield from scope.part(ParallelSleepKeys if races else SleepKeys).take(when.seconds)
    for hook in run.hooks:
        yield from hook.sleep(scope, key)
    wait = yield from _find_or_record(scope, key, when, site)
    if wait.ended:
        yield from order.hand_over(key, "sleep", races=races)
        return
    is_over = False
    try:
        # The clock is asked again afterwards, since this machine's may be set meanwhile.
        while wait.until and (left := wait.until - (yield from run.now())) > 0:
            yield from waiting.wait(task, scope, left, wait.until)
        yield from order.hand_over(key, "sleep", races=races)  # a call that had beaten it does so again
        is_over = True
    finally:
        with suppress(RunOver):  # its thread has outlived the run
            run.note(Waited(*task.place, key if is_over else None, run.take_excused()), task.progress)
    run.commit()  # for whoever looks at the thread; nothing depends on it


def _find_or_record(scope: Scope, key: str, when: When, site: str) -> Program[Wait]:
    task, run = scope.task, scope.task.run
    before = task.progress.waits.get(key)
    if before is None:
        until = when.end((yield from run.now()))
        record = Waiting(*task.place, key, WaitKind.SLEEP, until, length=when.seconds, site=site)
        run.note(record, task.progress)
        if sent := run.commit(urgent=True):
            yield sent
    elif before.length != when.seconds and before.site != site:
        scope.doubt(
            f"Node {task.name!r} restarted and slept at {site}, where it had slept for another length at "
            f"{before.site}. It keeps the earlier wake time. If those are different sleeps, decide in an "
            "effect which of them to make."
        )
    return task.progress.waits[key]


def _site(caller: FrameType) -> str:
    """It stays the same when code above the function changes."""
    return f"line {caller.f_lineno - caller.f_code.co_firstlineno + 1} of {caller.f_code.co_name}()"


class SleepKeys:
    """The sleeps of one attempt's own code, numbered from 0."""

    mark = "~"

    def __init__(self, scope: Scope) -> None:
        self._lock = scope.task.run.lock
        self._prefix = f"{scope.key}{self.mark}"
        self._by_length: defaultdict[float, deque[int]] = defaultdict(deque)
        self._earlier = 0
        while wait := scope.task.progress.waits.get(f"{self._prefix}{self._earlier}"):
            self._by_length[wait.length].append(self._earlier)
            self._earlier += 1
        self._taken: set[int] = set()
        self._next_in_line = 0

    def take(self, length: float) -> Program[str]:
        yield from ()
        with self._lock:
            number = self._find_equal(length)
            if number is None:
                number = self._next_in_line
                while number in self._taken:
                    number += 1
            self._taken.add(number)
            self._move_past(number)
        return f"{self._prefix}{number}"

    def _find_equal(self, length: float) -> int | None:
        numbers = self._by_length[length]
        while numbers and numbers[0] in self._taken:
            numbers.popleft()
        return numbers[0] if numbers else None

    def _move_past(self, number: int) -> None:
        self._next_in_line = number + 1


class ParallelSleepKeys(SleepKeys):
    """Those of its other threads and asyncio tasks, which may come in any order."""

    mark = PARALLEL_SLEEP

    def take(self, length: float) -> Program[str]:
        with self._lock:
            has_to_guess = self._next_in_line < self._earlier and self._find_equal(length) is None
        if has_to_guess:
            yield Sleep(_FOR_OTHERS)
        return (yield from super().take(length))

    def _move_past(self, number: int) -> None:
        while self._next_in_line in self._taken:
            self._next_in_line += 1
