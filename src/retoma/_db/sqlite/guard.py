"""Keeps a connection safe when its process loses SQLite's locks.

On Unix, a process that closes any descriptor of a file loses all of SQLite's locks on it, and SQLite is
not told. An agent does that whenever it searches or copies the folder that holds the database. Each lock
that matters is therefore doubled by one that lasts, on the same bytes, so that every other user of the
file respects it, whether it is retoma or not. The bytes are part of SQLite's file format
(sqlite.org/walformat.html).

    Lock              Held                Without it, another process would
    ----------------  ------------------  -------------------------------------------------------
    DATABASE_IN_USE   while open          take itself for the last user, and delete the WAL
    INDEX_IN_USE      while open          take itself for the first user, and empty the WAL's index
    _WRITER           during a write      write its commit to the same place as ours
    _NO_CHECKPOINT    during a read       change the pages that we are reading

`LastingGuard` does so. Where the system has no lasting locks, `CheckingGuard` takes the lost ones again
around each commit, and fails the commit if harm was done meanwhile. Both refuse to commit to files that
have been deleted or replaced.
"""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Callable
from functools import partial

from retoma._db.sqlite import descriptors, locks
from retoma._db.sqlite.descriptors import Identity, identity_of
from retoma._db.sqlite.locks import DescriptionLock, ProcessLock, Range, best_lock
from retoma._db.sqlite.opening import Patience

if sys.platform != "win32":
    import fcntl

DATABASE_IN_USE = Range(0x4000_0002, 510)  # in the database; the others are in its -shm file
INDEX_IN_USE = Range(128)
_WRITER = Range(120)
_NO_CHECKPOINT = Range(123)  # the first reader's slot, which a checkpoint needs to itself
_HEADER_BYTES = 96  # the start of the -shm file, which every commit changes

# The -shm file that each database had when it was last opened here.
_INDEXES: dict[Identity, Identity] = {}


class Guard:
    """Does nothing more than SQLite: for memory, and for Windows, whose locks belong to their handle."""

    # Calls into C where they matter, so that Ctrl-C cannot come between a `finally` and the unlocking.
    end_read: Callable[[], object] = staticmethod(lambda: None)
    end_write: Callable[[], object] = staticmethod(lambda: None)

    def watch(self, conn: sqlite3.Connection) -> None:
        """Take charge of a connection that has just been opened."""

    def begin_read(self) -> None:
        pass

    def begin_write(self, conn: sqlite3.Connection) -> None:
        conn.execute("BEGIN IMMEDIATE")  # at once, because SQLite does not wait to upgrade a reader

    def commit(self, conn: sqlite3.Connection) -> None:
        conn.execute("COMMIT")

    def close(self, conn: sqlite3.Connection) -> None:
        conn.close()


class InheritedGuard(Guard):
    """For a transaction that a fork could not wait for, as from a signal handler. It is the parent's."""

    def commit(self, conn: sqlite3.Connection) -> None:
        raise OSError("this process was forked in the middle of the transaction")


class _FileGuard(Guard):
    def __init__(self, path: str) -> None:
        self._path, self._wal, self._shm = path, f"{path}-wal", f"{path}-shm"
        self._borrowed: list[descriptors.Descriptor] = []
        self._in_use: list[DescriptionLock | ProcessLock] = []
        self._files: dict[str, Identity | None] = {}
        self._may_close = True

    def enter(self) -> None:
        """From here on, nobody may delete the WAL."""
        self._use(self._path, DATABASE_IN_USE)

    def watch(self, conn: sqlite3.Connection) -> None:
        _refuse_stale_index(self._borrowed[0].identity, self._shm)
        self._index = self._use(self._shm, INDEX_IN_USE)
        self._files[self._wal] = identity_of(self._wal)
        self._writer = best_lock(self._index, _WRITER)

    def _use(self, path: str, in_use: Range) -> int:
        descriptor = descriptors.borrow(path, in_use)
        self._borrowed.append(descriptor)
        self._files[path] = descriptor.identity
        lock = best_lock(descriptor.fd, in_use, shared=True)
        self._in_use.append(lock)
        _wait_for(lock.take)
        return descriptor.fd

    def _header(self) -> bytes:
        return os.pread(self._index, _HEADER_BYTES, 0)

    def _check(self, *paths: str) -> None:
        for path in paths:
            if identity_of(path) != self._files[path]:
                raise _replaced(path)

    def _close(self, conn: sqlite3.Connection) -> None:
        """The last connection to close deletes whichever WAL has the name, even one that is not its own."""
        changed = {path for path, was in self._files.items() if identity_of(path) not in (was, None)}
        is_superseded = bool(changed) and self._path not in changed
        if self._may_close and not is_superseded:
            conn.close()
        else:
            never_close(conn)


class LastingGuard(_FileGuard):
    def watch(self, conn: sqlite3.Connection) -> None:
        super().watch(conn)
        self._sqlites_writer = ProcessLock(self._index, _WRITER)
        self._reader = DescriptionLock(self._index, _NO_CHECKPOINT, shared=True)
        self.end_read = self._reader.unlock
        self.end_write = self._writer.unlock

    def begin_read(self) -> None:
        _wait_for(self._reader.take)

    def begin_write(self, conn: sqlite3.Connection) -> None:
        """SQLite's write lock and ours exclude each other, so we exchange one for the other.

        Nothing has been written yet, so if another writer slips in between, we only have to start again.
        """
        patience = Patience()
        while True:
            header = self._header()
            super().begin_write(conn)
            self._sqlites_writer.unlock()
            if self._writer.take() and self._header() == header:
                self._check(*self._files)
                return
            conn.execute("ROLLBACK")
            self._writer.unlock()
            patience.wait()

    def commit(self, conn: sqlite3.Connection) -> None:
        super().commit(conn)
        self._check(self._wal)

    def close(self, conn: sqlite3.Connection) -> None:
        try:
            # Let SQLite tidy up if it is the last user, with writers kept out until it has.
            is_watching = self._wal in self._files
            if is_watching and os.access(self._shm, os.W_OK) and self._writer.take():
                self._in_use[0].unlock()
            self._close(conn)
        finally:
            for descriptor in self._borrowed:
                DescriptionLock(descriptor.fd, Range(0, 0)).unlock()  # the whole file
            descriptors.give_back(*self._borrowed)


class CheckingGuard(_FileGuard):
    """Our own writers take turns by `flock` on the WAL, which lasts, and which SQLite never locks."""

    _turn: int | None = None

    def watch(self, conn: sqlite3.Connection) -> None:
        super().watch(conn)
        conn.execute("PRAGMA cache_spill = OFF")  # nothing reaches the WAL before the checks in `commit`
        self._turn = os.open(self._wal, os.O_RDONLY)
        self._take_turn = partial(
            locks.succeeds, partial(fcntl.flock, self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        )
        self.end_write = partial(fcntl.flock, self._turn, fcntl.LOCK_UN)

    def begin_write(self, conn: sqlite3.Connection) -> None:
        _wait_for(self._take_turn)
        self._lock_again()
        patience = Patience()
        while True:
            self._began_at = self._header()
            super().begin_write(conn)
            if self._is_only_writer():
                return
            conn.execute("ROLLBACK")
            patience.wait()

    def commit(self, conn: sqlite3.Connection) -> None:
        if not self._is_only_writer():
            raise OSError(
                "another program wrote to it during this commit, because something in this process opened "
                "the database's files and so dropped their locks. The commit was not made. Keep the "
                "database out of the folders that your code reads"
            )
        self._may_close = False  # until we know that this commit did not go to a deleted WAL
        try:
            super().commit(conn)
        finally:
            self._lock_again()
            self._may_close = True

    def _is_only_writer(self) -> bool:
        return self._writer.take() and self._header() == self._began_at

    def _lock_again(self) -> None:
        """Locking first waits out any process that is about to delete the WAL."""
        for lock in self._in_use:
            _wait_for(lock.take)
        self._check(*self._files)

    def close(self, conn: sqlite3.Connection) -> None:
        """The process locks are SQLite's to unlock: other connections may still need them."""
        try:
            self._close(conn)
        finally:
            if self._turn is not None:
                os.close(self._turn)
            descriptors.give_back(*self._borrowed)


def guard_for(path: str) -> LastingGuard | CheckingGuard:
    return LastingGuard(path) if locks.DESCRIPTION_LOCKS else CheckingGuard(path)


def never_close(conn: sqlite3.Connection) -> None:
    """Not even when the interpreter shuts down, which a reference from Python would not prevent."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(conn))


def _wait_for(take: Callable[[], bool]) -> None:
    patience = Patience()
    while not take():
        patience.wait()


def _refuse_stale_index(database: Identity, path: str) -> None:
    """All connections of a process share one -shm file, so a new one may be given one that is deleted."""
    current, earlier = identity_of(path), _INDEXES.get(database)
    if current is None:
        raise _replaced(path)
    if earlier is not None and earlier != current:
        descriptors.close_spares()
        still_open = (descriptors.open_files() or {}).get(earlier)
        if still_open and not still_open.st_nlink:
            raise _replaced(path)
    _INDEXES[database] = current


def _replaced(path: str) -> OSError:
    return OSError(
        f"{path!r} was deleted or replaced while it was open, so a commit would be lost. Keep the database "
        "out of the folders that your code cleans or reads. Then close every connection to it and open it "
        "again, or restart the process"
    )
