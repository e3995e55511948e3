"""Holding calls to a `RateLimit`.

A call first takes a slot of the object itself, and then, if the limit has a shared name, one from the run's
backend. So a name never loosens a limit: graphs on different databases that use one object still share it.
"""

from __future__ import annotations

from contextlib import suppress

from retoma._io.drivers import Program
from retoma._journal.limits import SharedLimits
from retoma._running.run import Run
from retoma.errors import StorageError
from retoma.retry import RateLimit
from retoma.retry._rate_limit import hold_back, take_slot

_WITHOUT_A_CHECKPOINTER = SharedLimits()


class Turn:
    """One call's way through a limit."""

    def __init__(self, run: Run, limit: RateLimit) -> None:
        self._run = run
        self._limit = limit
        self._has_own_slot = False

    def ask(self) -> Program[float]:
        """0.0 if the call may start now, and otherwise the seconds to wait before asking again."""
        if not self._has_own_slot:
            if wait := take_slot(self._limit):
                return wait
            self._has_own_slot = True
        if self._limit.shared is None:
            return 0.0
        return (yield from _take_shared(self._run, self._limit, self._limit.shared))


def hold(run: Run, limit: RateLimit, seconds: float) -> Program[None]:
    """A server has said to slow down, so keep everyone who uses the limit waiting."""
    hold_back(limit, seconds)
    if limit.shared is not None:
        # The server's error must not be lost. If the database is away, the commit that follows says so.
        with suppress(StorageError):
            yield from _limits_of(run).hold(limit.shared, seconds)


def _take_shared(run: Run, limit: RateLimit, name: str) -> Program[float]:
    if run.log is None:
        _warn_once(
            run,
            f"The rate limit {name!r} holds only within this process, because the graph has no "
            "checkpointer. Compile it with a SQLite or Postgres one to share the limit.",
        )
    answer = yield from _limits_of(run).take(name, limit.per / limit.calls)
    if answer.other_gap:
        _warn_once(
            run,
            f"The rate limit {name!r} allows {limit.calls:g} calls in {limit.per:g} s here, but "
            f"{limit.per / answer.other_gap:g} elsewhere. Together they may go as fast as the faster allows. "
            "Give them the same numbers, or different names.",
        )
    return answer.wait


def _limits_of(run: Run) -> SharedLimits:
    return run.log.backend.limits if run.log else _WITHOUT_A_CHECKPOINTER


def _warn_once(run: Run, message: str) -> None:
    if message not in run.warned:
        run.warn(message)
        run.warned.add(message)
