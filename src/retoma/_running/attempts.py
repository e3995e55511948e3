"""The retry loop of nodes, routers and effects."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from retoma._common import clock
from retoma._io.drivers import Program
from retoma._journal.records import Failed
from retoma._running import pacing, waiting
from retoma._running.scope import Host, Scope, is_fault
from retoma.retry import RateLimit, RetryPolicy
from retoma.retry._rules import hold_for, next_wait


def attempts(
    task: Host,
    key: str,
    name: str,
    policies: Sequence[RetryPolicy],
    limit: RateLimit | None,
    attempt: Callable[[int], Program[Any]],
    scope: Scope | None = None,
) -> Program[Any]:
    """Make attempts until one succeeds or the policies give up. The caller records that last failure.

    The count and the time of the next attempt are in the journal, so a crash resets neither.
    `scope` is the one that calls an effect.
    """
    run = task.run
    if limit and run.is_rehearsal:
        limit = None
    failures, due = task.progress.retries.get(key, (0, 0.0))
    if key in run.given_up:  # the code saw the last error, and chose to call again
        failures = 0
    while True:
        if failures:
            yield from waiting.back_off(task, scope, due)
            task.check_budgets()
        if limit:
            yield from waiting.take_turn(task, scope, limit)
        since = time.monotonic()
        try:
            return (yield from attempt(failures + 1))
        except Exception as error:
            if not is_fault(error):
                raise
            failures += 1
            wait = next_wait(policies, error, failures, since=since)
            if limit and (hold := hold_for(error, wait)):
                yield from pacing.hold(run, limit, hold)
            if wait is None:
                run.given_up.add(key)
                raise
            due = clock.local_now() + wait
            run.note(
                Failed(*task.place, key, name, "retry", run.describe(error), due, failures), task.progress
            )
        if sent := run.commit(urgent=True):
            yield sent
