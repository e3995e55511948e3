"""SQLite's side of the journal's SQL."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from retoma._db.sqlite import MEMORY, Database, storage_errors
from retoma._db.sqlite.owners import Owners, owners_of
from retoma._journal.backend import Thread
from retoma._journal.records import FORMAT_VERSION
from retoma.checkpoint._commits import Commits
from retoma.checkpoint._sql import SCHEMA
from retoma.checkpoint.sqlite._writes import SqliteWrites

# AUTOINCREMENT: a deleted thread's number is never given out again, so its stale owner stays fenced.
_TYPES = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "key": "INTEGER PRIMARY KEY", "blob": "BLOB"}
_journal_in = partial(
    Database,
    component="journal",
    version=FORMAT_VERSION,
    statements=[statement.format(**_TYPES) for statement in SCHEMA],
)


class SqliteBackend(SqliteWrites):
    """One connection writes and another reads, so that a read does not wait for a commit's sync."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        writer = self._reader = _journal_in(os.fspath(path))
        writer.open()
        self.path = writer.path
        if self.path == MEMORY:
            super().__init__(writer, Owners())
        else:
            self._reader = _journal_in(self.path)
            self._reader.open()
            with storage_errors("open", self.path):
                super().__init__(writer, owners_of(self.path))
        _OPEN.add(self)

    def _query(self, sql: str, args: Sequence[Any]) -> list[Any]:
        return self._reader.query(sql, args)

    def is_owned(self, thread: Thread) -> bool:
        return self._owners.is_taken(thread.number)

    def compact(self) -> None:
        with self._commits.writing:
            self._writer.compact()

    def close(self) -> None:
        self._commits.commit()
        with self._commits.writing:
            self._reader.close()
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
