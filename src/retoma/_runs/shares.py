"""Each user's share of the room on all servers, so that one cannot starve the rest. Runs beyond it wait.

A run takes its place by writing a digest of its user's identity to its row, as `share`. It has the place for
as long as the row is in hand, also when another server takes it over, and gives it up when it goes to sleep.
"""

from __future__ import annotations

from collections.abc import Collection
from hashlib import sha256

from retoma._db import Database, Execute
from retoma._runs.queue import QueuedRun
from retoma._runs.request import WorkRequest
from retoma._runs.tables import IN_HAND

_TAKEN = f"SELECT COUNT(*) FROM retoma_server_runs WHERE {IN_HAND} AND share = ?"
_TAKE = f"""UPDATE retoma_server_runs SET status = 'running', share = ?
    WHERE id = ? AND {IN_HAND} AND (share IS NOT NULL OR ({_TAKEN}) < ?) RETURNING 1"""


class Shares:
    def __init__(self, database: Database, limit: int | None) -> None:
        self._db, self._limit = database, limit
        # These two save asking about each run of a long queue at every look.
        self._held_back: dict[str, str] = {}  # from a run's id to its identity
        self._full: set[str] = set()

    def apply_to(self, request: WorkRequest) -> bool:
        """A run with no identity is the operator's, and has no limit."""
        return self._limit is not None and request.identity is not None

    def take(self, run: QueuedRun) -> bool:
        """Mark the run as running, if its user has room for it. This blocks."""
        identity = run.request.identity
        assert identity is not None
        share = int.from_bytes(sha256(ascii(identity).encode()).digest()[:8], signed=True)

        def work(execute: Execute) -> bool:
            if self._db.dialect.name == "postgres":  # where writers do not take turns by themselves
                execute("SELECT 1 FROM pg_advisory_xact_lock(?)", [share])
            return bool(execute(_TAKE, [share, run.id, share, self._limit]))

        if self._db.write(work):
            return True
        self._held_back[run.id] = identity
        self._full.add(identity)
        return False

    def holds_back(self, run_id: str) -> bool:
        """Whether the run is known to be of a user who had no room in this look."""
        return self._held_back.get(run_id) in self._full

    def look_again(self, waiting: Collection[str]) -> None:
        self._full.clear()
        self._held_back = {run_id: who for run_id, who in self._held_back.items() if run_id in waiting}
