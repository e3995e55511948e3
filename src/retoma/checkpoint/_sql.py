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
from copy import copy
from typing import Any

from retoma._db import Database, Rider, Schema, Table
from retoma._db.sealing import is_sealed
from retoma._db.tables import DELETED
from retoma._io.drivers import Request
from retoma._io.requests import Blocking
from retoma._journal.backend import Backend, Batch, Thread
from retoma._journal.unimported import UnimportedThreads
from retoma.checkpoint._commits import Commits, Write
from retoma.checkpoint._events import SqlEvents
from retoma.checkpoint._limits import SqlLimits
from retoma.errors import CorruptJournalError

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
_OF_ITS_THREAD = f"(SELECT {{}} FROM retoma_threads WHERE number = place >> {SEQ_BITS})"
_BOUND_TO = (_OF_ITS_THREAD.format("id"), _OF_ITS_THREAD.format("salt"), f"place & {LAST}")
RECORDS = Table("retoma_records", key=("place",), sealed=("data",), bound_to=_BOUND_TO)
SNAPSHOTS = Table("retoma_snapshots", key=("place",), sealed=("data",), bound_to=_BOUND_TO)
THREAD = "number, id, salt, status, seq, created, updated"

ADD_THREAD = (
    "INSERT INTO retoma_threads (id, salt, status, seq, created, updated, epoch) "
    "VALUES (?, ?, 'new', 0, ?, ?, 0)"
)
SET_STATUS = "UPDATE retoma_threads SET status = ?, seq = ?, updated = ? WHERE number = ?"
MARK_DELETED = f"UPDATE retoma_threads SET status = '{DELETED}' WHERE number = ?"  # see `_db/tables.py`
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
    return Schema("journal", migrations, readable_from=1, tables=[RECORDS, SNAPSHOTS])


class SqlBackend(Backend):
    database: Database

    def __init__(self, database: Database) -> None:
        super().__init__()
        self.database = database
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

    def busy_tables(self, schema: Schema, *, read_only: bool) -> Database:
        """Tables beside the journal that every run writes to."""
        return self.database.beside(schema, read_only=read_only)

    def reservation(self, thread_id: str) -> Rider | None:
        """A rider that takes the thread, where a lease would otherwise cost a commit of its own."""
        return None

    def keep_reservation(self, reservation: Rider) -> None:
        """If it got the thread, the next to `acquire` that in this process has it at once."""

    def drop_reservation(self, thread_id: str) -> None:
        """Let go of the thread, if it was reserved and nobody has come for it."""

    def hurry(self) -> None:
        self._commits.hurry()

    def check_keys(self) -> Request | None:
        self.database.keys.look_again()
        return None if self.database.keys_are_checked else Blocking(self.database.check_keys)

    def _sealed(self, thread: Thread | None, batch: Batch) -> Batch:
        """A copy, since Ctrl-C can have a write applied twice."""
        assert thread is not None

        def seal(table: Table, seq: int, data: bytes) -> bytes:
            return self.database.keys.seal(table, "data", data, thread.id, thread.salt, seq)

        sealed = copy(batch)
        sealed.rows = [seal(RECORDS, seq, row) for seq, row in enumerate(batch.rows, batch.first)]
        sealed.snapshots = [old._replace(data=seal(SNAPSHOTS, old.seq, old.data)) for old in batch.snapshots]
        return sealed

    def _unsealed(self, table: Table, thread: Thread, seq: int, data: bytes) -> tuple[int, bytes]:
        try:
            return seq, self.database.keys.unseal(table, "data", data, thread.id, thread.salt, seq)
        except CorruptJournalError:
            return seq, b""  # which fails its checksum, so the reader treats it as any other damage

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
        found = self.database.query(
            "SELECT place - ?, data FROM retoma_records WHERE place > ? AND place <= ? "
            "ORDER BY place LIMIT ?",
            (base, base + after, base + (LAST if until is None else min(until, LAST)), limit),
        )
        return [self._unsealed(RECORDS, thread, *row) if is_sealed(row[1]) else row for row in found]

    def snapshot(self, thread: Thread, until: int | None) -> tuple[int, bytes] | None:
        base = thread.number << SEQ_BITS
        found = self.database.query(
            "SELECT place - ?, data FROM retoma_snapshots WHERE place > ? AND place <= ? "
            "ORDER BY place DESC LIMIT 1",
            (base, base, base + (LAST if until is None else min(until, LAST))),
        )
        return self._unsealed(SNAPSHOTS, thread, *found[0]) if found else None
