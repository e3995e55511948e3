"""The rate limits that go by a name, and that all who use one backend share.

A limit is one `Slot`: the time from which the next call may start. A call takes its turn by moving that
time on, and a 429 moves it further. Nobody holds anything and no turn is promised ahead, so a process that
dies leaves nothing to clean up, and a hold also stops those who were already waiting.

The rule is here, with slots in memory. `checkpoint/_limits.py` keeps them in a table instead.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from retoma._common.locks import RLock
from retoma._io.drivers import Program

_RECENT_SECONDS = 60.0  # a pace that was last used longer ago has been replaced, and is not in dispute


class Slot(NamedTuple):
    next_start: float = -math.inf
    gap: float = 0.0  # the seconds between calls, according to whoever took the last turn
    changed: float = -math.inf  # when it was last moved, which shows up a clock that was set back


class Answer(NamedTuple):
    wait: float
    """0.0 if the call may start, and otherwise the seconds before it is worth asking again."""
    other_gap: float | None = None
    """The seconds between calls according to another user of the name, if that is not what we said."""


Rule: TypeAlias = Callable[[Slot, float], tuple[Slot, Answer]]
"""From a slot and the time, to the slot as it should be and what to tell the caller."""


class SharedLimits:
    def __init__(self) -> None:
        self._slots: dict[str, Slot] = {}
        self._lock = RLock()

    def take(self, name: str, gap: float) -> Program[Answer]:
        """Start a call if it is time, and keep the next one `gap` seconds away."""

        def rule(slot: Slot, now: float) -> tuple[Slot, Answer]:
            disputed = not math.isclose(slot.gap, gap) and now < slot.next_start + _RECENT_SECONDS
            other_gap = slot.gap if disputed else None
            if now < slot.next_start:
                return slot, Answer(slot.next_start - now, other_gap)
            return Slot(now + gap, gap, now), Answer(0.0, other_gap)

        return self._apply(name, rule)

    def hold(self, name: str, seconds: float) -> Program[Answer]:
        """Let no call start for that long."""

        def rule(slot: Slot, now: float) -> tuple[Slot, Answer]:
            next_start = max(slot.next_start, now + seconds)
            return Slot(next_start, slot.gap, now), Answer(next_start - now)

        return self._apply(name, rule)

    def close(self) -> None:
        """Free the connections, if there are any."""

    def _apply(self, name: str, rule: Rule) -> Program[Answer]:
        yield from ()  # memory has nothing to wait for
        with self._lock:
            self._slots[name], answer = rule(self._slots.get(name, Slot()), time.monotonic())
        return answer
