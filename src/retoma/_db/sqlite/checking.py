"""The guard for systems without lasting locks on ranges, such as macOS.

retoma's processes take turns to open, write and close by `flock` on the WAL, which does last, and which
SQLite never locks. Other programs know nothing of that. So SQLite's locks are also taken again around each
commit, which fails if the WAL has gone or someone else has written meanwhile.
"""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from retoma._db.sqlite import descriptors
from retoma._db.sqlite.descriptors import identity_at, identity_of
from retoma._db.sqlite.guard import FileGuard, never_close
from retoma._db.sqlite.locks import succeeds
from retoma._db.sqlite.opening import configure, wait_for

if sys.platform != "win32":
    import fcntl

_WAL_MODE = b"\2\2"  # in the database, at the offset below
_MODE_OFFSET = 18
_CLOSING_SECONDS = 2.0  # the collector may close a connection in the very thread whose turn it is


class CheckingGuard(FileGuard):
    _turn: int | None = None
    _may_close = True

    def open(self, reconnect: Callable[[], sqlite3.Connection]) -> None:
        self._refuse_stale_index()
        is_in_wal_mode = os.pread(self._database.fd, len(_WAL_MODE), _MODE_OFFSET) == _WAL_MODE
        if not is_in_wal_mode:
            configure(self.conn)
        wait_for(self._take_first_turn)
        configure(self.conn)
        self.conn.execute("PRAGMA cache_spill = OFF")  # nothing reaches the WAL before the checks in `commit`
        self._use(self._database)
        self._watch_files()
        self.end_write()

    def _take_first_turn(self) -> bool:
        """On the WAL that has the name by then, since the last user to close deletes it."""
        self._close_turn()
        permissions = os.fstat(self._database.fd).st_mode & 0o777
        self._turn = os.open(self._wal, os.O_RDONLY | os.O_CREAT, permissions)
        self._take_turn = partial(succeeds, partial(fcntl.flock, self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB))
        self.end_write = partial(fcntl.flock, self._turn, fcntl.LOCK_UN)
        return self._take_turn() and identity_of(self._wal) == identity_at(self._turn)

    def begin_write(self) -> None:
        wait_for(self._take_turn)
        self._lock_again()
        super().begin_write()

    def _take_write_lock(self) -> bool:
        return self._writer.take()

    def commit(self) -> None:
        if not self._is_only_writer():
            raise OSError(
                "another program wrote to it during this commit, because something in this process opened "
                "the database's files and so dropped their locks. The commit was not made. Keep the "
                "database out of the folders that your code reads"
            )
        self._may_close = False  # until we know that this commit did not go to a deleted WAL
        try:
            super().commit()
        finally:
            self._lock_again()
            self._may_close = True

    def roll_back(self) -> None:
        """If someone else has written, this changes the index, and leaves cached pages that are stale."""
        wait_for(self._writer.take)
        super().roll_back()
        self.conn.execute("PRAGMA shrink_memory")

    def _lock_again(self) -> None:
        """Locking first waits out any process that is about to delete the WAL."""
        for lock in self._in_use:
            wait_for(lock.take)
        self._check_files()

    def close(self) -> None:
        """The process locks are SQLite's to unlock: other connections may still need them."""
        try:
            if self._files:
                with suppress(sqlite3.OperationalError):
                    wait_for(self._take_turn, _CLOSING_SECONDS)
            # The last connection to close deletes whichever WAL has the name, even one that is not its own.
            others = self._others_files()
            if not self._may_close or (others and self._path not in others):
                never_close(self.conn)
            else:
                self.conn.close()
        finally:
            self._close_turn()
            descriptors.give_back(*self._borrowed)

    def _close_turn(self) -> None:
        turn = self._turn
        self._turn = None
        if turn is not None:
            os.close(turn)
