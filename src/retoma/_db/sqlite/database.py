"""A connection that threads share, that survives forks, and whose commits are guarded.

A SQLite connection must not cross a fork. SQLite keeps one table of locks for the whole process, so a
child that inherits any connection believes it holds its parent's locks, even on connections that it opens
itself. So a fork waits for the transactions under way and closes every connection, and each side opens
its own when it next needs one.
"""

from __future__ import annotations

import atexit
import os
import re
import sqlite3
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from retoma._common.locks import RLock
from retoma._db.database import Database, Execute
from retoma._db.schema import Schema
from retoma._db.sealing import Keys
from retoma._db.sqlite import descriptors, locks
from retoma._db.sqlite.checking import CheckingGuard
from retoma._db.sqlite.guard import Guard, never_close
from retoma._db.sqlite.lag import Lag, touch
from retoma._db.sqlite.lasting import LastingGuard
from retoma._db.sqlite.opening import (
    BUSY_SECONDS,
    FAILURES,
    MEMORY,
    SQLITE,
    WAL_PAGES,
    connect,
    failure,
    file_of,
    storage_errors,
    wait_for,
)
from retoma._io import process
from retoma.errors import StorageError

T = TypeVar("T")

# The options of a URI with which SQLite shares no WAL between processes.
_OWN_LOCKING = re.compile(r"[?&](vfs=(?!unix(&|$))|(nolock|immutable)=(1|on|true|yes)|mode=memory)")


class SqliteDatabase(Database):
    """One component's tables in a file, opened on first use and shared by threads in turn."""

    dialect = SQLITE

    def __init__(self, name: str, schema: Schema) -> None:
        self.path = name
        """Once it has been opened, the file's full path, or ":memory:"."""
        self._name = name
        self.schema = schema
        self.keys = Keys()
        self._lock = RLock()  # the collector may close an abandoned stream at any point
        self._lag = Lag(self._lock)
        self._uses = 0  # by the thread that has the lock
        self._guard: Guard | None = None  # with the connection, while there is one
        self._identity: descriptors.Identity | None = None
        self._closed = False
        with _forking:
            _ALL.add(self)

    @property
    def name(self) -> str:
        return repr(self.path)

    def open(self) -> None:
        self.read(lambda conn: None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if not self._uses:
                self._disconnect()

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        return self.read(lambda conn: conn.execute(sql, args).fetchall())

    def write(self, work: Callable[[Execute], T]) -> T:
        def in_todays_format(conn: sqlite3.Connection) -> T:
            self.upgrade(conn)
            return work(partial(_execute, conn))

        return self.transact(in_todays_format)

    def migrate(self) -> None:
        if self.read(self._stored_format) < self.schema.format:  # otherwise, do not wait for other writers
            self.transact(self.upgrade)

    def upgrade(self, conn: sqlite3.Connection) -> None:
        """Within `transact`: migrate older tables, or refuse newer ones."""
        self.schema.migrate(partial(_execute, conn), SQLITE, self.name)

    def _with_schema(self, schema: Schema) -> Database:
        if self.path == MEMORY:
            raise StorageError(
                f"The {schema.component} keeps what it accepts on disk. Give --db a file or a Postgres URL."
            )
        return SqliteDatabase(self._name, schema)

    # These take a function, since Ctrl-C can land where it keeps a `contextmanager` from unlocking.

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            try:
                self._uses += 1
                return self._read(self._guard or self._connect(), work)
            except FAILURES as error:
                raise failure("read", self.path, error) from error
            finally:
                self._uses -= 1

    def transact(self, work: Callable[[sqlite3.Connection], T], may_lag: bool = False) -> T:
        """As `write`, but on the connection itself, and with no look at the format. See also `lag`."""
        with self._lock:
            try:
                self._uses += 1
                return self._write(self._guard or self._connect(), work, may_lag and self.path != MEMORY)
            except FAILURES as error:
                raise failure("write to", self.path, error) from error
            finally:
                self._uses -= 1

    @contextmanager
    def scan(self, sql: str, args: Sequence[Any]) -> Iterator[Iterable[Any]]:
        """Rows one at a time, for a reader that may not need them all."""
        with self._lock, storage_errors("read", self.path):
            guard = self._guard or self._connect()
            try:
                self._uses += 1
                guard.begin_read()
                with closing(guard.conn.execute(sql, args)) as rows:
                    yield rows
            finally:
                self._uses -= 1
                guard.end_read()

    def let_wal_grow(self) -> None:
        """For a writer that lives long, and whose commits fill a small WAL every few times.

        It holds until the connection is next opened or compacted.
        """
        self.read(lambda conn: _set_wal_limits(conn, pages=16 * WAL_PAGES, size=-1))

    def compact(self) -> None:
        """Give freed pages, and the WAL's, back to the system.

        SQLite's own way to empty the WAL takes the write lock where the guard cannot keep it. Instead, one
        commit folds the WAL into the database, and the next starts it afresh and cuts off the rest.
        """
        with self._lock:
            try:
                self.read(lambda conn: _set_wal_limits(conn, pages=1, size=0))
                self.transact(_free_pages)
                self.transact(touch)
            finally:
                self.read(lambda conn: _set_wal_limits(conn, pages=WAL_PAGES, size=-1))

    def rewrite(self) -> None:
        """Leave no trace of replaced or deleted values, in the file or its WAL. Writers wait meanwhile.

        Neither statement can run in a transaction, so only SQLite's own locks keep writers out. That is safe
        in a process that runs no code of the user's, and this is for no other.
        """
        with self._lock, storage_errors("rewrite", self.path):
            conn = (self._guard or self._connect()).conn
            conn.execute("VACUUM")
            wait_for(lambda: not conn.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0])

    def _read(self, guard: Guard, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            guard.begin_read()
            return work(guard.conn)
        finally:
            guard.end_read()

    def _write(self, guard: Guard, work: Callable[[sqlite3.Connection], T], may_lag: bool = False) -> T:
        with self._turn:
            pid = process.pid
            try:
                if guard.lags is not may_lag:
                    guard.let_lag(may_lag)
                guard.begin_write()
                changes = guard.conn.total_changes
                result = work(guard.conn)
                if process.pid != pid:  # as from a signal handler
                    raise OSError("this process was forked in the middle of its parent's transaction")
                if may_lag:
                    self._lag.begin(self._commit_nothing)
                elif self._lag.first and guard.conn.total_changes == changes:
                    touch(guard.conn)  # SQLite syncs only if it has something to write
                guard.commit()
                if not may_lag:
                    self._lag.first = None
                return result
            finally:
                if process.pid == pid:
                    try:
                        if guard.conn.in_transaction:
                            guard.roll_back()
                    finally:
                        guard.end_write()

    def _commit_nothing(self) -> None:
        self.transact(lambda conn: None)

    def _connect(self) -> Guard:
        if self._closed:
            raise StorageError(
                f"The {self.schema.component} in {self.path!r} is closed. "
                "Use it inside its `with` block, or open it again."
            )
        with storage_errors("open", self.path):
            if self._identity and descriptors.identity_of(self.path) != self._identity:
                raise OSError("it was deleted or replaced while it was in use. Open it again")
            guard = _guard(self._name)
            self._closer = weakref.finalize(self, _close, guard)
            self._closer.atexit = False  # a daemon thread may be in the middle of a statement
            try:
                guard.open(partial(connect, self._name))
                self._remember_file(guard.conn)
                if not self.schema.can_read(self._read(guard, self._stored_format)):
                    self._write(guard, self.upgrade)
            except BaseException:
                self._closer()
                raise
        self._guard = guard
        return guard

    def _stored_format(self, conn: sqlite3.Connection) -> int:
        return self.schema.stored_format(partial(_execute, conn), SQLITE, self.name)

    def _remember_file(self, conn: sqlite3.Connection) -> None:
        """So that the same file is opened after a fork, whatever the working folder is by then."""
        self.path = file_of(conn)
        if self.path == MEMORY:
            self._turn = RLock()
            return
        options = self._name.partition("?")[2] if self._name.startswith("file:") else ""
        self._name = f"{Path(self.path).as_uri()}?{options}"
        self._identity = descriptors.identity_of(self.path)
        with descriptors.mutex:
            self._turn = _TURNS.setdefault(self.path, RLock())

    def _disconnect(self) -> None:
        guard = self._guard
        self._guard = None
        if guard and self._closer.detach():  # calling it would do nothing at exit
            _close(guard)

    def _rest(self) -> None:
        """Close the connection until it is needed again. The caller has the lock."""
        if self.path != MEMORY and not self._uses:
            self._disconnect()

    def _after_fork_in_child(self) -> None:
        self._lock = RLock()
        self._lag = Lag(self._lock)
        if self._guard and self.path != MEMORY:  # the fork could not wait for its transaction
            self._closer.detach()
            never_close(self._guard.conn)
            self._guard = None


def _execute(conn: sqlite3.Connection, sql: str, args: Sequence[Any]) -> list[Any]:
    return conn.execute(sql, args).fetchall()


def _guard(name: str) -> Guard:
    conn = connect(name)
    try:
        path = file_of(conn)
        if (
            sys.platform == "win32"
            or path == MEMORY
            or (name.startswith("file:") and _OWN_LOCKING.search(name))
        ):
            return Guard(conn)
        kind = LastingGuard if locks.DESCRIPTION_LOCKS else CheckingGuard
        return kind(conn, path)
    except BaseException:
        conn.close()
        raise


def _close(guard: Guard) -> None:
    with descriptors.mutex:  # the collector's closing, too, must not be cut in two by a fork
        guard.close()


def _set_wal_limits(conn: sqlite3.Connection, *, pages: int, size: int) -> None:
    conn.executescript(f"PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {size}")


def _free_pages(conn: sqlite3.Connection) -> None:
    # Python steps a statement without columns only once, and each step frees one page.
    if conn.execute("PRAGMA auto_vacuum").fetchall()[0][0]:
        for _ in range(conn.execute("PRAGMA freelist_count").fetchall()[0][0]):
            conn.execute("PRAGMA incremental_vacuum(1)").fetchall()
    touch(conn)


_ALL: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
# A file's writers in this process queue here, since SQLite makes the loser of a race for it sleep.
_TURNS: weakref.WeakValueDictionary[str, RLock] = weakref.WeakValueDictionary()
_forking = RLock()
_held_for_fork: list[RLock] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_ALL):
        if database._lock.acquire(timeout=BUSY_SECONDS):
            _held_for_fork.append(database._lock)
            database._rest()
    descriptors.mutex.acquire()
    _held_for_fork.append(descriptors.mutex)
    descriptors.close_spares()


def _after_fork_in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _forking.release()


def _after_fork_in_child() -> None:
    global _forking
    _forking = RLock()
    _held_for_fork.clear()
    _TURNS.clear()
    descriptors.after_fork_in_child()
    for database in list(_ALL):
        database._after_fork_in_child()


@atexit.register
def _at_exit() -> None:
    """Leave one whole file behind, which SQLite cannot do while a guard is up."""
    for database in list(_ALL):
        if database._lock.acquire(blocking=False):
            try:
                database._rest()
            finally:
                database._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
