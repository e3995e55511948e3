"""Waiting inside a node, for a time or for an event, in a way that outlives the process."""

from __future__ import annotations

import sys
from typing import Any

from retoma._common.clock import Duration, Timeout, When
from retoma._common.current import current
from retoma._io.drivers import arun, run
from retoma._running import questions, sleeping
from retoma.types import UNSET

__all__ = ["asleep", "sleep", "wait_for"]


def sleep(duration: Duration) -> None:
    """Wait for some seconds, for a timedelta, or until an aware datetime. A restart waits only what is left.

    A server or a worker lets go of a run that sleeps for long. The node then runs again from its first
    line, so put what must not repeat in an `@effect`.
    """
    when = When.of(duration, "The duration of sleep()")
    scope = current("sleep()")
    if scope.may_await():
        raise RuntimeError(
            f"sleep() would block the event loop in node {scope.task.name!r}. Use `await retoma.asleep(...)`."
        )
    run(sleeping.sleep(scope, when, sys._getframe(1)))


async def asleep(duration: Duration) -> None:
    """`sleep`, for async code."""
    when = When.of(duration, "The duration of asleep()")
    await arun(sleeping.sleep(current("asleep()"), when, sys._getframe(1)))


def wait_for(name: str, *, timeout: Duration | None = None, default: Any = UNSET) -> Any:
    """The payload of the thread's next event of this name, as given to `app.send`.

    If there is none yet, the task pauses as it does on a question, and later runs again from its first line.
    After `timeout` this returns `default`, or without one raises `WaitTimeoutError`.
    """
    limit = Timeout.of(timeout, default, "wait_for()")
    return questions.wait_for(current("wait_for()"), name, limit)
