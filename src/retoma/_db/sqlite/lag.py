"""Commits that return when the operating system has them, and reach the disk a moment later.

No kill can lose such a commit. A power cut can, so it is only for records that nobody is told of, and that
another commit usually follows at once. That one's sync covers the whole WAL. If none comes, a thread makes
one. Either way a power cut leaves a prefix of the commits, never a gap.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress

from retoma._common.locks import RLock
from retoma._io.threads import start_thread
from retoma.errors import StorageError

LAG_SECONDS = 0.01
"""Between two looks of that thread. It syncs what has lagged at both."""


class Lag:
    """How far the disk is behind one database's commits."""

    def __init__(self, lock: RLock) -> None:
        self._lock = lock  # the database's, which its callers hold
        self.first: object = None
        """Stands for the oldest commit that is not on the disk. A commit that syncs resets it."""
        self._is_watched = False
        self._is_in_use = False  # a commit has lagged since the last look

    def begin(self, commit_nothing: Callable[[], object]) -> None:
        self.first = self.first or object()
        self._is_in_use = True
        if not self._is_watched:
            start_thread(lambda: self._watch(commit_nothing))
            self._is_watched = True

    def _watch(self, commit_nothing: Callable[[], object]) -> None:
        while True:
            first = self.first
            self._is_in_use = False
            time.sleep(LAG_SECONDS)
            still_lags = first is not None and self.first is first
            if self._is_in_use and not still_lags:
                continue  # a busy run syncs by itself, and would only have to wait for us to give up the lock
            with self._lock:
                if first and self.first is first:
                    with suppress(StorageError):  # the run's own next commit will meet it too
                        commit_nothing()
                    self.first = None
                if self.first is None:
                    self._is_watched = False
                    return


def touch(conn: sqlite3.Connection) -> None:
    """Write a page and change nothing."""
    [(version,)] = conn.execute("PRAGMA user_version").fetchall()
    conn.execute(f"PRAGMA user_version = {version:d}")
