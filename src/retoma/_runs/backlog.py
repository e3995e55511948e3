"""The order in which a server's waiting runs begin, kept in memory so that each costs a few rows to find.

It holds the runs that were first on their threads when those were last read. That is only a reason to look:
the queue has the last word, and is asked again before a run begins.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection

from retoma._runs.queue import Entry


class Backlog:
    def __init__(self) -> None:
        # Heaps, oldest first. A run whose user had no share left is in the line of that user's identity.
        self._lines: dict[str | None, list[Entry]] = {}
        self._ids: set[str] = set()

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._ids

    def add(self, entry: Entry, held_back_by: str | None = None) -> None:
        if entry.id not in self._ids:
            self._ids.add(entry.id)
            heapq.heappush(self._lines.setdefault(held_back_by, []), entry)

    def take_oldest(self, but_of: Collection[str | None]) -> Entry | None:
        """It passes over those that are known to be of these users."""
        lines = [whose for whose in self._lines if whose not in but_of]
        if not lines:
            return None
        whose = min(lines, key=lambda whose: self._lines[whose][0])
        entry = heapq.heappop(self._lines[whose])
        if not self._lines[whose]:
            del self._lines[whose]
        self._ids.remove(entry.id)
        return entry
