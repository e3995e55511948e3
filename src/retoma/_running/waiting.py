"""Letting time pass inside a task: in place, or by parking it.

A task waits in place in short naps, between which it looks for a reason to stop. A run that is served parks
a task whose wait is long. That is a pause with a time instead of a question, so the task later runs again
from its first line. It does so only once nothing else in the run is about to happen, since a paused task
cannot start again until its step has ended.
"""

from __future__ import annotations

import time
from typing import NoReturn

from retoma._common import clock
from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal.backend import Moment
from retoma._journal.records import Waited
from retoma._running import budgets
from retoma._running.pacing import Turn
from retoma._running.run import NAP_SECONDS
from retoma._running.scope import Host, Scope
from retoma._running.stillness import with_callers
from retoma.errors import GraphDrained, GraphInterrupt
from retoma.retry import RateLimit

_FIRST_NAP = 0.005  # in which the tasks that start beside it get going
_LONGEST_NAP = 0.25
_BESIDE_A_FAILURE = 10.0  # seconds; a longer wait does not keep a failed step's error from being raised


class Parked(GraphDrained):
    """The run has let go of its thread, whose tasks all wait `until` a time."""

    def __init__(self, until: float) -> None:
        super().__init__("it sleeps")
        self.until = until


def back_off(task: Host, scope: Scope | None, due: float) -> Program[None]:
    """Wait for the next attempt, which is `due` by this machine's clock."""
    left = due - clock.local_now()
    # Nobody asked for this wait, so it must not cost the finished steps of a subgraph that keeps none.
    if (task.run.parks(left) and task.keeps_steps) or clock.skipping():
        return wait(task, scope, left)
    return task.run.sleep_until(due)


def wait(task: Host, scope: Scope | None, seconds: float, until: float | None = None) -> Program[None]:
    """Let these seconds pass, without counting them against a budget or a timeout.

    `scope` is None between a node's attempts. `until` is their end by the journal's clock, if that is known.
    """
    if seconds <= 0:
        return
    run, skipper = task.run, clock.skipping()
    began, skipped = Moment.now(), clock.skipped()
    end = clock.local_now() + seconds

    def time_left() -> float:
        return seconds - began.age() - (clock.skipped() - skipped)

    all_wait = True
    with run.waiters.add(task, scope, end):
        while (left := time_left()) > 0:
            _check_still_wanted(task, scope)
            since = time.time()
            yield Sleep(min(left, _FIRST_NAP if skipper else _LONGEST_NAP, max(began.age(), _FIRST_NAP)))
            all_waited, all_wait = all_wait, run.waiters.all_wait(task)
            _excuse(task, since, whole_run=all_wait)

            is_quiet = all_waited and all_wait  # code gets a nap's time to act on work that has just ended
            left = time_left()
            sooner = end - run.waiters.first_end()  # how much sooner than this one the run's next wait ends
            is_failing = any(each.step_has_failed for each in with_callers(task))
            if (is_quiet and run.parks(left - sooner)) or (is_failing and left > _BESIDE_A_FAILURE):
                _park(scope, until or (yield from run.now()) + left)
            if skipper and is_quiet and not sooner and left > 0:
                skipper.advance(left)


def take_turn(task: Host, scope: Scope | None, limit: RateLimit) -> Program[None]:
    """Wait until a limit lets a call start, without counting that against a budget or a timeout.

    This is never skipped, since the server that sets the limit has a real clock. Nor does it park, since
    the node would then run again for each of its calls.
    """
    turn = Turn(task.run, limit)
    left = yield from turn.ask()
    if not left:
        return
    with task.run.waiters.add(task, scope, end=clock.local_now()):  # its turn may come at any moment
        while left:
            _check_still_wanted(task, scope)
            since = time.time()
            yield Sleep(min(left, NAP_SECONDS))
            left = yield from turn.ask()
            _excuse(task, since, whole_run=task.run.waiters.all_wait(task))
    if budgets.limits(task.budgets, "seconds"):  # so that a resume does not count that time either
        task.run.note(Waited(*task.place, None, task.run.take_excused()), task.progress)


def _check_still_wanted(task: Host, scope: Scope | None) -> None:
    try:
        task.run.check_still_wanted()
    except GraphDrained as drained:
        if scope:
            scope.end_in(drained)  # code that caught it would go on before its time
        raise


def _excuse(task: Host, since: float, *, whole_run: bool) -> None:
    with task.run.lock:
        if whole_run:
            task.run.excuse(since)
        for budget in task.subgraph_budgets:
            budget.excuse(since)


def _park(scope: Scope | None, until: float) -> NoReturn:
    if scope:
        scope.halt()
        scope.pause([], until)
    pause = GraphInterrupt(())
    pause.wakes_at = until  # type: ignore[attr-defined]
    raise pause
