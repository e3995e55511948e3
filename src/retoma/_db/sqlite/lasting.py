"""The guard for Linux, which doubles each of SQLite's locks that matters by one that lasts.

    Lock              Held                Without it, another process would
    ----------------  ------------------  -------------------------------------------------------
    _OPENING          while opening       commit while we rebuild the WAL's index
    DATABASE_IN_USE   while open          take itself for the last user, and delete the WAL
    INDEX_IN_USE      while open          take itself for the first user, and empty the index
    WRITER            during a write      write its commit to the same place as ours
    _NO_CHECKPOINT    during a read       change the pages of the database that we are reading
    _NO_RESTART       during a read       write over the pages of the WAL that we are reading

SQLite makes its checkpoints inside COMMIT, so `WRITER` covers those too.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from retoma._db.sqlite import descriptors
from retoma._db.sqlite.guard import DATABASE_IN_USE, WRITER, FileGuard
from retoma._db.sqlite.locks import DescriptionLock, ProcessLock, Range
from retoma._db.sqlite.opening import FAILURES, configure, wait_for

_OPENING = Range(0x4000_0200)  # in the database, after SQLite's bytes; only retoma knows of it
_READERS = Range(123, 5)
_NO_CHECKPOINT = Range(123)  # a checkpoint needs the first reader's slot to itself
_NO_RESTART = Range(127)  # and starting the WAL afresh needs all the others
_EVERYTHING = Range(0, 0)


class LastingGuard(FileGuard):
    def open(self, reconnect: Callable[[], sqlite3.Connection]) -> None:
        self._refuse_stale_index()
        opening = DescriptionLock(self._database.fd, _OPENING, shared=not os.access(self._path, os.W_OK))
        wait_for(opening.take)
        configure(self.conn)
        # Our lock would block the switch to WAL, so it comes second. By then the first connection may
        # have lost its own, and its WAL with it.
        self._use(self._database)
        self.conn.close()
        self.conn = reconnect()
        configure(self.conn)
        self._watch_files()
        opening.unlock()
        index = self._index.fd
        self._sqlites_writer = ProcessLock(index, WRITER)
        self._no_checkpoint = DescriptionLock(index, _NO_CHECKPOINT, shared=True)
        self._no_restart = DescriptionLock(index, _NO_RESTART, shared=True)
        self.end_read = DescriptionLock(index, _READERS).unlock
        self.end_write = self._writer.unlock

    def begin_read(self) -> None:
        wait_for(self._no_checkpoint.take)
        wait_for(self._no_restart.take)

    def begin_write(self) -> None:
        super().begin_write()
        self._check_files()

    def _take_write_lock(self) -> bool:
        """SQLite's write lock and ours exclude each other, so we exchange one for the other."""
        self._sqlites_writer.unlock()
        return self._writer.take()

    def _yield_write_lock(self) -> None:
        self._writer.unlock()

    def commit(self) -> None:
        super().commit()
        self._check_files()

    def close(self) -> None:
        """The last user folds the WAL into the database and deletes it.

        SQLite would do that under a lock that it may lose. Ours keeps it from trying, and we do it instead.
        """
        try:
            is_folded = self._fold_wal()
            self.conn.close()
            if is_folded:
                self._delete_wal_if_last()
        finally:
            for descriptor in self._borrowed:
                DescriptionLock(descriptor.fd, _EVERYTHING).unlock()
            descriptors.give_back(*self._borrowed)

    def _fold_wal(self) -> bool:
        with suppress(*FAILURES):  # the WAL stays for the next user
            if self._files and not self._others_files() and self._writer.take():
                [(busy, pages, folded)] = self.conn.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                return bool(not busy and pages == folded)
        return False

    def _delete_wal_if_last(self) -> None:
        # A connection of the user's in this process may have lost its lock, but still has the file open.
        open_here = descriptors.open_files(besides=self._index)
        if open_here is None or self._index.identity in open_here:
            return
        with suppress(OSError):
            if DescriptionLock(self._database.fd, DATABASE_IN_USE).take() and not self._others_files():
                Path(self._wal).unlink(missing_ok=True)
                Path(self._shm).unlink(missing_ok=True)
