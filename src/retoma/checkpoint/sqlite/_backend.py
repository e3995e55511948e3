"""SQLite's side of the journal's SQL."""

from __future__ import annotations

import os
import weakref

from retoma._db.sqlite import MEMORY, SqliteDatabase, storage_errors
from retoma._db.sqlite.owners import Owners, owners_of
from retoma._journal.backend import Thread
from retoma._journal.limits import SharedLimits
from retoma.checkpoint._commits import Commits
from retoma.checkpoint._events import MemoryEvents
from retoma.checkpoint._sql import TABLES, UPGRADED, journal_schema
from retoma.checkpoint.sqlite._writes import SqliteWrites

# A process of format 1 never looks at the format again once it is connected. It gives itself away when it
# takes a thread, by raising the epoch by one. Ours raise it by two.
_REFUSE_FORMAT_1 = f"""
    CREATE TRIGGER retoma_refuse_format_1 BEFORE UPDATE OF epoch ON retoma_threads
    WHEN NEW.epoch = OLD.epoch + 1 BEGIN SELECT RAISE(ABORT, '{UPGRADED}'); END"""
SCHEMA = journal_schema(TABLES, [_REFUSE_FORMAT_1])


class SqliteBackend(SqliteWrites):
    """One connection writes and another reads, so that a read does not wait for a commit's sync."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        writer = SqliteDatabase(os.fspath(path), SCHEMA)
        writer.open()
        self.path = writer.path
        if self.path == MEMORY:
            super().__init__(writer, writer, Owners())
            self.events = MemoryEvents()  # no second connection can reach that database
            self.limits = SharedLimits()  # no other process can see this database
        else:
            reader = SqliteDatabase(self.path, SCHEMA)
            reader.open()
            with storage_errors("open", self.path):
                super().__init__(reader, writer, owners_of(self.path))
        _OPEN.add(self)

    def is_owned(self, thread: Thread) -> bool:
        return self._owners.is_taken(thread.number)

    def migrate(self) -> None:
        self._writer.migrate()

    def compact(self) -> None:
        with self._commits.writing:
            self._writer.compact()

    def close(self) -> None:
        self.events.close()
        self._commits.commit()
        with self._commits.writing:
            self.limits.close()
            self.database.close()
            self._writer.close()


_OPEN: weakref.WeakSet[SqliteBackend] = weakref.WeakSet()


def _after_fork() -> None:
    """The writes that were queued are the parent's to make."""
    for backend in _OPEN:
        backend._commits = Commits(backend._transact)
        if backend.path == MEMORY:
            backend._owners._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
