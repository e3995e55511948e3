"""Each user's share of a server's room, so that one cannot starve the rest. Runs beyond it wait."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection


class Shares:
    """A run with no identity is the operator's, and has no limit."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._running: dict[str, str] = {}  # from a run's id to its identity
        self._held_back: dict[str, str] = {}  # the same, to save reading a long queue at every look
        self._counts: Counter[str] = Counter()

    def take(self, run_id: str, identity: str | None) -> bool:
        """Count the run, if its user has room for it."""
        if identity is not None and self._is_full(identity):
            self._held_back[run_id] = identity
            return False
        self.count(run_id, identity)
        return True

    def count(self, run_id: str, identity: str | None) -> None:
        if self._limit and identity is not None and run_id not in self._running:
            self._running[run_id] = identity
            self._counts[identity] += 1

    def give_back(self, run_id: str) -> None:
        if (identity := self._running.pop(run_id, None)) is not None:
            self._counts[identity] -= 1
            if not self._counts[identity]:
                del self._counts[identity]

    def holds_back(self, run_id: str) -> bool:
        """Whether the run is known to be of a user who has no room."""
        return run_id in self._held_back and self._is_full(self._held_back[run_id])

    def forget_all_but(self, waiting: Collection[str]) -> None:
        self._held_back = {run_id: who for run_id, who in self._held_back.items() if run_id in waiting}

    def _is_full(self, identity: str) -> bool:
        return self._limit is not None and self._counts[identity] >= self._limit
