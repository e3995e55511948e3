"""Each user's share of the room on all servers, so that one cannot starve the rest. Runs beyond it wait.

A run takes its place by writing a digest of its user's identity to its row, as `share`. It has the place for
as long as the row is in hand, also when another server takes it over, and gives it up when it goes to sleep.
"""

from __future__ import annotations

from hashlib import sha256

from retoma._db import Database, Execute
from retoma._runs.queued_run import QueuedRun
from retoma._runs.request import WorkRequest
from retoma._runs.tables import IN_HAND

_TAKEN = f"SELECT COUNT(*) FROM retoma_server_runs WHERE {IN_HAND} AND share = ?"
_TAKE = f"""UPDATE retoma_server_runs SET status = 'running', share = ?
    WHERE id = ? AND {IN_HAND} AND (share IS NOT NULL OR ({_TAKEN}) < ?) RETURNING 1"""


class Shares:
    def __init__(self, database: Database, limit: int | None) -> None:
        self._db, self._limit = database, limit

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

        return self._db.write(work)
