"""SQLite's side of the journal's SQL."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from retoma import _sqlite
from retoma._journal.backend import Thread
from retoma._journal.records import FORMAT_VERSION
from retoma.checkpoint._commits import Commits
from retoma.checkpoint._sql import SCHEMA
from retoma.checkpoint.sqlite._owners import Owners, owners_of
from retoma.checkpoint.sqlite._writes import SqliteWrites

# AUTOINCREMENT: a deleted thread's number is never given out again, so its stale owner stays fenced.
_TYPES = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "key": "INTEGER PRIMARY KEY", "blob": "BLOB"}


class SqliteBackend(SqliteWrites):
    """One connection writes and another reads, so that a read never waits for a sync."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._open(os.fspath(path))
        _OPEN.add(self)

    def _open(self, path: str) -> None:
        self._writer = self._reader = _sqlite.connect(path)
        self._closer = weakref.finalize(self, _close, connections := [self._writer])
        self._closer.atexit = False  # a daemon thread may be in the middle of a statement
        _sqlite.ensure_schema(self._writer, "journal", FORMAT_VERSION, [s.format(**_TYPES) for s in SCHEMA])
        self.path = _sqlite.location(self._writer)
        if self.path == _sqlite.MEMORY:
            self._reading, self._owners = self._commits.writing, Owners()
        else:
            self._reader = _sqlite.connect(self.path)
            connections.insert(0, self._reader)
            self._reading, self._owners = threading.RLock(), owners_of(self.path)
        self._pid = os.getpid()

    def _after_fork(self) -> None:
        """A connection must not cross a fork, not even to be closed."""
        if self.path != _sqlite.MEMORY and self._closer.detach():
            _INHERITED.extend((self._reader, self._writer))
            self._commits, self._pid = Commits(self._transact), 0
            self._reading = threading.RLock()

    def _reopen(self) -> None:
        with self._commits.writing:
            if not self._pid:
                self._open(self.path)

    def _query(self, sql: str, args: Sequence[Any]) -> list[Any]:
        if not self._pid:
            self._reopen()
        with self._reading, _sqlite.storage_errors("read", self.path):
            return self._reader.execute(sql, args).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        if not self._pid:
            self._reopen()
        with _sqlite.storage_errors("write to", self.path), _sqlite.transaction(self._writer):
            yield

    def _execute(self, sql: str, args: Sequence[Any]) -> list[Any]:
        return self._writer.execute(sql, args).fetchall()

    def _execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._writer.executemany(sql, rows)

    def _lock(self, number: int) -> bool:
        return self._owners.take(number)

    def _unlock(self, number: int) -> None:
        self._owners.give_up(number)

    def is_owned(self, thread: Thread) -> bool:
        return self._owners.is_taken(thread.number)

    def compact(self) -> None:
        with self._commits.writing, _sqlite.storage_errors("compact", self.path):
            # Emptying the WAL waits for readers, and holds writers back meanwhile, so it does not wait long.
            try:
                self._writer.executescript(
                    "PRAGMA incremental_vacuum; PRAGMA busy_timeout=200; PRAGMA wal_checkpoint(TRUNCATE)"
                )
            finally:
                self._writer.execute(f"PRAGMA busy_timeout={_sqlite.BUSY_SECONDS * 1000:.0f}")

    def close(self) -> None:
        self._commits.commit()
        with self._commits.writing, self._reading:
            self._closer()


def _close(connections: list[sqlite3.Connection]) -> None:
    for connection in connections:
        connection.close()


_OPEN: weakref.WeakSet[SqliteBackend] = weakref.WeakSet()
_INHERITED: list[sqlite3.Connection] = []


def _after_fork() -> None:
    for backend in _OPEN:
        backend._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
