"""Times as users give them, and the time that tests, the drill and evaluations skip."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from retoma._common.locks import RLock

Duration: TypeAlias = float | timedelta | datetime
"""Seconds, a length of time, or the aware datetime at which it ends."""

_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()  # so that every time can be shown as a datetime


class When(NamedTuple):
    """A checked duration."""

    seconds: float
    is_absolute: bool  # they count from the epoch, and not from the start of the wait

    @classmethod
    def of(cls, duration: Duration, what: str) -> When:
        """`what` names the argument, for errors."""
        if isinstance(duration, datetime):
            if duration.utcoffset() is None:
                raise ValueError(
                    f"{what} is a naive datetime, {duration}, which means another moment on each machine. "
                    "Give it a time zone, as in datetime.now(UTC) or .astimezone()."
                )
            when = cls(duration.timestamp(), True)
        elif isinstance(duration, timedelta):
            when = cls(duration.total_seconds(), False)
        elif isinstance(duration, Real) and not isinstance(duration, bool):
            when = cls(float(duration), False)
        else:
            raise TypeError(f"{what} must be seconds, a timedelta or an aware datetime, not {duration!r}.")
        if not when.is_absolute and when.seconds < 0:
            raise ValueError(
                f"{what} is negative: {when.seconds:g} s. To wait for a moment that may have passed, "
                "give that moment as an aware datetime."
            )
        if math.isnan(when.seconds) or when.end(time.time()) > _LATEST:
            raise ValueError(f"{what} must be finite, and end before the year 9000, not {duration!r}.")
        return when

    def end(self, now: float) -> float:
        return self.seconds if self.is_absolute else now + self.seconds


class Timeout(NamedTuple):
    """How long to wait for an answer or an event, and what to take in its place."""

    when: When
    default: Any  # UNSET for an error

    @classmethod
    def of(cls, timeout: Duration | None, default: Any, caller: str) -> Timeout | None:
        return None if timeout is None else cls(When.of(timeout, f"The timeout of {caller}"), default)


class Clock:
    """A clock that runs ahead of the real one. Only waits go by it."""

    def __init__(self) -> None:
        self._skipped = 0.0
        self._lock = RLock()

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.time() + self._skipped, UTC)

    def advance(self, duration: Duration) -> None:
        """Move forward by this much, or to this moment if it is still to come."""
        when = When.of(duration, "The duration of advance()")
        with self._lock:
            now = time.time() + self._skipped
            self._skipped += max(0.0, when.end(now) - now)


_HERE: ContextVar[Clock | None] = ContextVar("retoma_clock", default=None)

EVERYWHERE: list[Clock] = []
"""The last is for the whole process."""


def skipping() -> Clock | None:
    return _HERE.get() or (EVERYWHERE[-1] if EVERYWHERE else None)


def skipped() -> float:
    """How many seconds waits are ahead of the real time."""
    clock = skipping()
    return clock._skipped if clock else 0.0


def local_now() -> float:
    """By this machine's clock. What other processes must agree with goes by `Backend.now`."""
    return time.time() + skipped()


@contextmanager
def skipping_here() -> Iterator[Clock]:
    """Skip time in the runs that this context starts, and in no others."""
    clock = Clock()
    token = _HERE.set(clock)
    try:
        yield clock
    finally:
        _HERE.reset(token)
