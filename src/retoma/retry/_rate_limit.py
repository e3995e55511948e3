"""A limit on how often calls start. It only keeps time: the engine does the waiting."""

from __future__ import annotations

import math
import time

from retoma._common.locks import RLock
from retoma.retry._policy import check_number

_LONGEST_NAME = 200


class RateLimit:
    """Start at most `calls` calls every `per` seconds, evenly spaced.

    Share one by passing it as `rate_limit=` to nodes and effects. When a server rate-limits any of
    them, all are held back.

    It holds within one process. With a name as `shared`, it is one limit for every process that uses
    that name on the checkpointer's database.
    """

    __slots__ = ("_calls", "_lock", "_next_start", "_per", "_shared")

    def __init__(self, calls: float, per: float = 1.0, shared: str | None = None) -> None:
        check_number("RateLimit: calls", calls, positive=True)
        check_number("RateLimit: per", per, positive=True)
        _check_name(shared)
        self._calls, self._per, self._shared = calls, per, shared
        self._next_start = -math.inf
        self._lock = RLock()

    @property
    def calls(self) -> float:
        """How many calls may start in each period."""
        return self._calls

    @property
    def per(self) -> float:
        """The length of the period, in seconds."""
        return self._per

    @property
    def shared(self) -> str | None:
        """The name under which processes share it, if they do."""
        return self._shared

    def __repr__(self) -> str:
        shared = f", shared={self._shared!r}" if self._shared else ""
        return f"RateLimit({self._calls!r}, per={self._per!r}{shared})"

    def __deepcopy__(self, memo: object) -> RateLimit:
        """A copy of a model or a config still calls the same server, so it shares the limit."""
        return self

    def _take(self, now: float) -> float:
        """Take the slot and return 0.0, or return the seconds to wait before asking again.

        No slot is promised ahead, so a hold also stops the tasks that are already waiting.
        """
        with self._lock:
            if now < self._next_start:
                return self._next_start - now
            self._next_start = now + self._per / self._calls
            return 0.0

    def _hold(self, until: float) -> None:
        """Let no call start before `until`."""
        with self._lock:
            self._next_start = max(self._next_start, until)


def _check_name(shared: object) -> None:
    if shared is None:
        return
    if not isinstance(shared, str):
        raise TypeError(f'RateLimit: shared takes a name, such as "openai", not {shared!r}.')
    if not (0 < len(shared) <= _LONGEST_NAME and shared.isprintable() and shared == shared.strip()):
        raise ValueError(
            f"RateLimit: shared takes a name of 1 to {_LONGEST_NAME} printable characters, with no space at "
            f"either end, not {shared[:_LONGEST_NAME]!r}."
        )


def take_slot(limit: RateLimit) -> float:
    """0.0 if a call may start now, and otherwise the seconds to wait before asking again."""
    return limit._take(time.monotonic())


def hold_back(limit: RateLimit, seconds: float) -> None:
    limit._hold(time.monotonic() + seconds)
