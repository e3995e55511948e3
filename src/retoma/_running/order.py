"""Replaying calls that ran side by side in the order in which they finished.

Code can see that order, through `as_completed` or a list that each call appends to, and act on it: "book
the first quote". On a restart every recorded result is ready at once, so each is held back until all
that came before it has happened again: the starts and the ends of the other calls of the same caller.
A call with no recorded result comes after them all.

The restart may never make some of those calls. When nothing has moved for a while, we stop waiting for
calls that are not there, and keep the order among those that are.
"""

from __future__ import annotations

import heapq
from itertools import count, takewhile

from retoma._io.drivers import Program, Request
from retoma._io.requests import Signal, StandAside, running_loop
from retoma._journal.progress import Progress
from retoma._running.scope import Scope

PATIENCE_SECONDS = 2.0
PARALLEL_SLEEP = "~~"
"""What follows its caller's key in the key of a sleep that may race with other calls."""

# Between two results, the code gets a moment to see the first one alone.
_LONGEST_GAP_SECONDS = 0.02
_ALL_GAPS_SECONDS = 1.0


class FinishOrder:
    """One attempt's way through the history that its earlier attempts left."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._lock = scope.task.run.lock
        progress = scope.task.progress
        self._starts: dict[str, int] = {}
        self._ends: dict[str, int] = {}
        self._ended_on_a_later_try: set[str] = set()
        self._to_come: list[int] = []
        if progress.calls_by_caller or progress.waits:
            self._read_history(progress)
        self._happened: set[int] = set()
        self._waiting: list[tuple[int, Signal]] = []  # a heap, by the moment that each waits for
        self._new_moments = count(progress.clock + 1)
        self._latest_start = self._latest_end = 0  # of the call whose result was handed over last
        self._turn: int | None = None  # the moment whose waiter has been woken
        self._gap_is_due = False
        self._moves = 0
        self._patient = True

    def _read_history(self, progress: Progress) -> None:
        scope = self._scope
        effects = progress.effects_of(scope.key)
        calls = [(key, effect.began, effect.ended) for key, effect in effects.items()]
        calls += [(call.key, call.began, call.ended) for call in progress.subgraphs_of(scope.key)]
        if progress.waits:
            sleeps = takewhile(
                progress.waits.__contains__, (f"{scope.key}{PARALLEL_SLEEP}{n}" for n in count())
            )
            calls += [(key, 0, progress.waits[key].ended) for key in sleeps]
        self._starts = {key: began for key, began, _ in calls if began}
        self._ends = {key: ended for key, _, ended in calls if ended}
        # The code may have caught such a failure and gone on, so calls that come later ended sooner.
        self._ended_on_a_later_try = {key for key, effect in effects.items() if effect.has_failed}
        self._to_come = sorted([*self._starts.values(), *self._ends.values()], reverse=True)

    def started(self, key: str) -> None:
        if key in self._starts:
            self._happen(self._starts[key])

    def hand_over(self, key: str, name: str, *, races: bool) -> Program[None]:
        """Return when a call's result may go to its caller. One that `races` ran beside others."""
        moment = self._ends.get(key)
        if moment is None or moment in self._happened:
            if races and self._ends:
                yield from self.wait_for_all()
        elif not races:
            self._happen(moment)
        elif not (yield from self._wait_for_turn(key, moment)):
            self._scope.doubt(
                f"Node {self._scope.task.name!r} restarted, and called {name!r} too late for its result to "
                "come in the same order as before. If it acts on which call ends first, it may act otherwise."
            )
        if key in self._ended_on_a_later_try:  # the calls that it gave up waiting for may be next
            self._patient = True

    def wait_for_all(self) -> Program[None]:
        """Hold back a call until the recorded ones have been made, and have had their turns."""
        moment = next(self._new_moments)
        try:
            yield from self._wait_for(moment)
            if self._gap_is_due:
                self._gap_is_due = False
                yield self._gap()
        finally:
            self._happen(moment)

    def _wait_for_turn(self, key: str, moment: int) -> Program[bool]:
        """Hold back a recorded result. Returns False if it has lost a race that it had won."""
        try:
            yield from self._wait_for(moment)
            previous = self._latest_end
            began = self._starts.get(key, 0)
            if previous > moment:
                return self._latest_start > moment  # then the two never ran at the same time
            if previous > began:
                yield self._gap()
            if key not in self._ended_on_a_later_try:
                self._latest_start = began
                self._latest_end = moment
            self._gap_is_due = True
            return True
        finally:
            self._happen(moment)

    def _gap(self) -> Request:
        return StandAside(min(_LONGEST_GAP_SECONDS, _ALL_GAPS_SECONDS / len(self._ends)))

    def _wait_for(self, moment: int) -> Program[None]:
        signal = Signal()
        with self._lock:
            heapq.heappush(self._waiting, (moment, signal))
            self._advance()
        while not signal.is_set:
            moves = self._moves
            # A blocking call on an event loop would keep the very calls that it waits for from running.
            if (yield _WouldBlockALoop()):
                self._lose_patience()
                break
            if not (yield from signal.wait(PATIENCE_SECONDS)) and moves == self._moves:
                self._lose_patience()

    def _lose_patience(self) -> None:
        with self._lock:
            self._patient = False
            self._advance()

    def _happen(self, moment: int) -> None:
        with self._lock:
            self._happened.add(moment)
            self._moves += 1
            if self._turn == moment:
                self._turn = None
            self._advance()

    def _advance(self) -> None:
        """Wake the first waiter, if all that came before it has happened."""
        while self._to_come and self._to_come[-1] in self._happened:
            self._to_come.pop()
        while self._waiting and self._waiting[0][0] in self._happened:  # it was cancelled
            heapq.heappop(self._waiting)[1].set()
        if self._turn is not None or not self._waiting:
            return
        moment, signal = self._waiting[0]
        if not (self._patient and self._to_come and self._to_come[-1] < moment):
            heapq.heappop(self._waiting)
            self._turn = moment
            signal.set()


class _WouldBlockALoop(Request):
    __slots__ = ()

    def block(self) -> bool:
        return running_loop() is not None

    async def wait(self) -> bool:
        return False
