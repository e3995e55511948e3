"""Letting time pass inside a task: in place, or by parking it.

A task waits in place in short naps, between which it looks for a reason to stop. A run that is served parks
a task whose wait is long. That is a pause with a time instead of a question, so the task later runs again
from its first line. It does so only once nothing else in the run is about to happen, since a paused task
cannot start again until its step has ended. Nor does it while any wait is *pinned*, as one is whose parking
would decide a race, or repeat the finished nodes of a subgraph that keeps no steps.
"""

from __future__ import annotations

import time
from typing import NoReturn

from retoma._common import clock
from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal.backend import Moment
from retoma._journal.records import Waited
from retoma._running import budgets, racing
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
    if task.run.parks(left) or clock.skipping():
        return wait(task, scope, left)
    return task.run.sleep_until(due)


def wait(
    task: Host, scope: Scope | None, seconds: float, until: float | None = None, *, may_skip: bool = True
) -> Program[None]:
    """Let these seconds pass, without counting them against a budget or a timeout.

    `scope` is None between a node's attempts. `until` is their end by the journal's clock, if that is known.
    """
    if seconds <= 0:
        return
    run, skipper = task.run, clock.skipping() if may_skip else None
    began, skipped = Moment.now(), clock.skipped()
    end = clock.local_now() + seconds

    def time_left() -> float:
        return seconds - began.age() - (clock.skipped() - skipped)

    all_wait = True
    with run.waiters.add(task, scope, end, until) as pin:
        while (left := time_left()) > 0:
            _check_still_wanted(task, scope)
            pin(run.parks(left) and _must_stay(task, scope))
            since = time.time()
            yield Sleep(min(left, _FIRST_NAP if skipper else _LONGEST_NAP, max(began.age(), _FIRST_NAP)))
            all_waited, all_wait = all_wait, run.waiters.all_wait(task)
            _excuse(task, since, whole_run=all_wait)

            is_quiet = all_waited and all_wait  # code gets a nap's time to act on work that has just ended
            left = time_left()
            sooner = end - run.waiters.first_end()  # how much sooner than this one the run's next wait ends
            is_failing = any(each.step_has_failed for each in with_callers(task))
            may_park = is_quiet and run.parks(left - sooner) and not run.waiters.pinned
            if (may_park and not _must_stay(task, scope)) or (is_failing and left > _BESIDE_A_FAILURE):
                # This may be the only one of the task's waits to park, since its code then cancels the rest.
                first_end, first_until = run.waiters.first_of(task)
                _park(scope, first_until or (yield from run.now()) + left - (end - first_end))
            # A run that is about to park, and a race that is still open, leave the clock alone.
            is_open = run.parks(left) and task.resumes_here
            if skipper and is_quiet and not sooner and left > 0 and not is_open:
                skipper.advance(left)


def _must_stay(task: Host, scope: Scope | None) -> bool:
    if task.resumes_here:
        return scope is not None and racing.has_rival(scope)
    task.run.keep_warning(
        f"Node {task.name!r} waits in place, and holds a slot, because its graph keeps no steps and would "
        "start again from its first node. Drop checkpointer=False to let the run go while it waits.",
        task.name,
    )
    return True


def take_turn(task: Host, scope: Scope | None, limit: RateLimit) -> Program[None]:
    """Wait until a limit lets a call start, without counting that against a budget or a timeout.

    This is never skipped, since the server that sets the limit has a real clock. A long wait parks,
    as a back-off does. No turn is promised ahead, so the task asks again when it wakes.
    """
    turn = Turn(task.run, limit)
    run, left = task.run, (yield from turn.ask())
    if not left:
        return
    while left:
        with run.waiters.add(task, scope, end=clock.local_now()):  # its turn may come at any moment
            while left and not run.parks(left):
                _check_still_wanted(task, scope)
                since = time.time()
                yield Sleep(min(left, NAP_SECONDS))
                left = yield from turn.ask()
                _excuse(task, since, whole_run=run.waiters.all_wait(task))
        if left:
            yield from wait(task, scope, left, may_skip=False)
            left = yield from turn.ask()
    if budgets.limits(task.budgets, "seconds"):  # so that a resume does not count that time either
        run.note(Waited(*task.place, None, run.take_excused()), task.progress)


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
        scope.halt_all()
        scope.pause([], until)
    pause = GraphInterrupt(())
    pause.wakes_at = until  # type: ignore[attr-defined]
    raise pause
