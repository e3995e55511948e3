"""Keeps a connection safe when its process loses SQLite's locks.

On Unix, a process that closes any descriptor of a file loses all of SQLite's locks on it, and SQLite is
not told. An agent does that whenever it searches or copies the folder that holds the database. Another
process then deletes the WAL, or writes its commit to the same place as ours.

`lasting` prevents that with locks that Linux has. Elsewhere, `checking` fails the commits that would be
lost. This file has what they share. Both refuse to commit to files that were deleted or replaced.

The bytes that they lock are part of SQLite's file format (sqlite.org/walformat.html), so every user of the
file respects them, whether it is retoma or not.
"""

from __future__ import annotations

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from retoma._db.sqlite import descriptors
from retoma._db.sqlite.descriptors import Descriptor, Identity, identity_of
from retoma._db.sqlite.folder import Folder
from retoma._db.sqlite.locks import DescriptionLock, ProcessLock, Range, best_lock
from retoma._db.sqlite.opening import Patience, configure, wait_for

DATABASE_IN_USE = Range(0x4000_0002, 510)  # in the database; the others are in its -shm file
INDEX_IN_USE = Range(128)
WRITER = Range(120)
_HEADER_BYTES = 96  # the start of the -shm file, which every commit changes

# The -shm file that each database had when it was last opened here.
_INDEXES: dict[Identity, Identity] = {}


class Guard:
    """Does nothing more than SQLite: for memory, and for Windows, whose locks belong to their handle."""

    # Calls into C where they matter, so that Ctrl-C cannot come between a `finally` and the unlocking.
    end_read: Callable[[], object] = staticmethod(lambda: None)
    end_write: Callable[[], object] = staticmethod(lambda: None)

    def __init__(self, conn: sqlite3.Connection) -> None:
        """`conn` has not yet read its file."""
        self.conn = conn
        self.lags: bool | None = False  # None if Ctrl-C has left it unknown

    def open(self, reconnect: Callable[[], sqlite3.Connection]) -> None:
        """Get the connection ready, or another like it. Whatever happens here, `close` must follow."""
        configure(self.conn)

    def let_lag(self, lags: bool) -> None:
        """In a WAL, NORMAL leaves out the commit's sync, and keeps those that guard against damage."""
        self.lags = None
        self.conn.execute("PRAGMA synchronous = NORMAL" if lags else "PRAGMA synchronous = FULL")
        self.lags = lags

    def begin_read(self) -> None:
        pass

    def begin_write(self) -> None:
        self.conn.execute("BEGIN IMMEDIATE")  # at once, because SQLite does not wait to upgrade a reader

    def commit(self) -> None:
        self.conn.execute("COMMIT")

    def roll_back(self) -> None:
        self.conn.execute("ROLLBACK")

    def close(self) -> None:
        self.conn.close()


class FileGuard(Guard, ABC):
    def __init__(self, conn: sqlite3.Connection, path: str) -> None:
        super().__init__(conn)
        self._path, self._wal, self._shm = path, f"{path}-wal", f"{path}-shm"
        self._folder = Folder(str(Path(path).parent))
        self._database = descriptors.borrow(path, DATABASE_IN_USE)
        self._borrowed = [self._database]
        self._in_use: list[DescriptionLock | ProcessLock] = []
        self._files: dict[str, Identity | None] = {}  # filled in once the connection is open

    @abstractmethod
    def _take_write_lock(self) -> bool:
        """Make sure of the lock that SQLite has just taken, and may have lost already."""

    def begin_write(self) -> None:
        """Nothing has been written yet, so if another writer slips in, we only have to start again."""
        patience = None
        while True:
            self._began_at = self._header()
            is_ours = False
            try:
                super().begin_write()
                is_ours = self._is_only_writer()
            finally:
                # Not ROLLBACK, which would take the other's commit for the state of our cached pages.
                if not is_ours and self.conn.in_transaction:
                    self.conn.execute("END")
            if is_ours:
                return
            self._yield_write_lock()
            patience = patience or Patience()
            patience.wait()

    def _yield_write_lock(self) -> None:
        pass

    def _is_only_writer(self) -> bool:
        return self._take_write_lock() and self._header() == self._began_at

    def _header(self) -> bytes:
        return os.pread(self._index.fd, _HEADER_BYTES, 0)

    def _use(self, descriptor: Descriptor) -> None:
        lock = best_lock(descriptor.fd, descriptor.in_use, shared=True)
        self._in_use.append(lock)
        wait_for(lock.take)

    def _refuse_stale_index(self) -> None:
        """All connections of a process share one -shm file, so a new one may be given one that is deleted."""
        earlier = _INDEXES.get(self._database.identity)
        if earlier and earlier != identity_of(self._shm) and descriptors.is_still_connected(earlier):
            raise _replaced(self._shm)

    def _watch_files(self) -> None:
        if identity_of(self._shm) is None:
            raise _replaced(self._shm)
        self._refuse_stale_index()
        self._index = descriptors.borrow(self._shm, INDEX_IN_USE)
        _INDEXES[self._database.identity] = self._index.identity
        self._borrowed.append(self._index)
        self._use(self._index)
        self._writer = best_lock(self._index.fd, WRITER)
        self._files = {
            self._path: self._database.identity,
            self._shm: self._index.identity,
            self._wal: identity_of(self._wal),
        }

    def _check_files(self) -> None:
        self._folder.unless_unchanged(self._check_each_file)

    def _check_each_file(self) -> None:
        for path, identity in self._files.items():
            if identity_of(path) != identity:
                raise _replaced(path)

    def _others_files(self) -> set[str]:
        """The names that now belong to other files than ours."""
        return {path for path, ours in self._files.items() if identity_of(path) not in (ours, None)}


def never_close(conn: sqlite3.Connection) -> None:
    """Not even when the interpreter shuts down, which a reference from Python would not prevent."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(conn))


def _replaced(path: str) -> OSError:
    return OSError(
        f"{path!r} was deleted or replaced while it was open, so a commit would be lost. Keep the database "
        "out of the folders that your code cleans or reads. Then close every connection to it and open it "
        "again, or restart the process"
    )
