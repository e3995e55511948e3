"""The journal in SQL: its tables, its reads and the statements that write it.

A dialect adds connections, its way to notice a dead owner, and the place where the writes are strung
together: SQLite's in this process, Postgres's on the server, to save round trips.

Format 2 has the tables of format 1, and rows that name their fields. The rows of format 1 are read where
they are, so a database is upgraded only when a thread is first taken for writing. From then on, a process
of an older release may finish the runs that it has, whose threads are its alone, but it can take no other.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from retoma._db import Database, Schema
from retoma._journal.backend import Backend, Thread
from retoma._journal.unimported import UnimportedThreads
from retoma.checkpoint._commits import Commits, Write
from retoma.checkpoint._events import SqlEvents
from retoma.checkpoint._limits import SqlLimits

# A record's `place` is its thread's number and its own in one integer, so that a thread is a range of
# the primary key and a commit touches one b-tree.
SEQ_BITS = 32
LAST = (1 << SEQ_BITS) - 1

TABLES = (
    """CREATE TABLE retoma_threads (
        number {serial}, id TEXT NOT NULL UNIQUE, salt TEXT NOT NULL, status TEXT NOT NULL,
        seq BIGINT NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL, epoch BIGINT NOT NULL)""",
    "CREATE INDEX retoma_threads_by_time ON retoma_threads (updated, number)",
    "CREATE INDEX retoma_threads_by_status ON retoma_threads (status, updated, number)",
    "CREATE TABLE retoma_records (place {key}, data {blob} NOT NULL)",
    "CREATE TABLE retoma_snapshots (place {key}, lasting INTEGER NOT NULL, data {blob} NOT NULL)",
)
THREAD = "number, id, salt, status, seq, created, updated"

ADD_THREAD = (
    "INSERT INTO retoma_threads (id, salt, status, seq, created, updated, epoch) "
    "VALUES (?, ?, 'new', 0, ?, ?, 0)"
)
SET_STATUS = "UPDATE retoma_threads SET status = ?, seq = ?, updated = ? WHERE number = ?"
DROP_THREAD = "DELETE FROM retoma_threads WHERE number = ?"
DROP_EMPTY_THREAD = "DELETE FROM retoma_threads WHERE number = ? AND epoch = ? AND seq = 0"
ADD_RECORD = "INSERT INTO retoma_records VALUES (?, ?)"
DROP_RECORDS = "DELETE FROM retoma_records WHERE place BETWEEN ? AND ?"
ADD_SNAPSHOT = "INSERT INTO retoma_snapshots VALUES (?, ?, ?)"
DROP_SNAPSHOTS = "DELETE FROM retoma_snapshots WHERE place BETWEEN ? AND ?"
DROP_PASSING_SNAPSHOTS = f"{DROP_SNAPSHOTS} AND lasting = 0"

UPGRADED = (
    "a newer release has upgraded this journal, so this one may no longer write to it. "
    "Nothing was changed. Upgrade retoma"
)
"""What the database itself tells an older process. It goes into the middle of that release's message."""


def journal_schema(*migrations: Sequence[str]) -> Schema:
    return Schema("journal", migrations, readable_from=1)


class SqlBackend(Backend):
    def __init__(self, database: Database) -> None:
        super().__init__()
        self.database = database
        """What the journal is read through. It is written through a connection of its own."""
        self.unimported = UnimportedThreads(database)
        self.limits = SqlLimits(database)
        self.events = SqlEvents(database)
        self._commits = Commits(self._transact)

    @abstractmethod
    def _transact(self, writes: Sequence[Write]) -> None:
        """Commit the writes together, and leave in each the error that kept it out, if any."""

    @abstractmethod
    def migrate(self) -> None:
        """Bring the journal to today's format now, rather than with the first run."""

    def hurry(self) -> None:
        self._commits.hurry()

    def thread(self, thread_id: str) -> Thread | None:
        found = self.database.query(f"SELECT {THREAD} FROM retoma_threads WHERE id = ?", (thread_id,))
        return Thread(*found[0]) if found else None

    def threads(self, status: str | None, limit: int, before: Thread | None = None) -> Sequence[Thread]:
        where, args = "seq > 0", list[Any]()
        if status:
            where, args = f"{where} AND status = ?", [status]
        if before:
            where, args = f"{where} AND (updated, number) < (?, ?)", [*args, before.updated, before.number]
        order = "ORDER BY updated DESC, number DESC"
        sql = f"SELECT {THREAD} FROM retoma_threads WHERE {where} {order} LIMIT ?"
        return [Thread(*row) for row in self.database.query(sql, [*args, limit])]

    def rows(self, thread: Thread, after: int, until: int | None, limit: int) -> Sequence[tuple[int, bytes]]:
        base = thread.number << SEQ_BITS
        return self.database.query(
            "SELECT place - ?, data FROM retoma_records WHERE place > ? AND place <= ? "
            "ORDER BY place LIMIT ?",
            (base, base + after, base + (LAST if until is None else min(until, LAST)), limit),
        )

    def snapshot(self, thread: Thread, until: int | None) -> tuple[int, bytes] | None:
        base = thread.number << SEQ_BITS
        found = self.database.query(
            "SELECT place - ?, data FROM retoma_snapshots WHERE place > ? AND place <= ? "
            "ORDER BY place DESC LIMIT 1",
            (base, base, base + (LAST if until is None else min(until, LAST))),
        )
        return found[0] if found else None
