"""Opening a connection, and naming its file in errors."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from retoma._db.database import PassingError
from retoma._db.schema import Dialect
from retoma.errors import StorageError

MEMORY = ":memory:"
BUSY_SECONDS = 30.0
WAL_PAGES = 250
"""At this size the WAL is folded into the database and begins again.

A sync costs a third more while the file still grows, so it is a quarter of SQLite's default.
"""
FAILURES = (sqlite3.Error, OSError)
_BUSY = "database is locked"  # SQLite's words, and ours for the locks that we wait for ourselves
SQLITE = Dialect(
    "sqlite",
    {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "key": "INTEGER PRIMARY KEY", "blob": "BLOB"},
    find_table="SELECT 1 FROM sqlite_master WHERE name = ?",
)


def connect(name: str) -> sqlite3.Connection:
    """An autocommitting connection that any thread may use, one at a time. It has not yet read its file."""
    return sqlite3.connect(
        _prepare(name), timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def file_of(conn: sqlite3.Connection) -> str:
    with closing(conn.cursor()) as cursor:
        cursor.row_factory = None
        return os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2]) or MEMORY


def has_table(name: str, table: str) -> bool:
    """Look without creating the file or switching it to a WAL, since it may be somebody else's."""
    path = Path(name).expanduser().absolute()
    if not path.exists():
        return False
    with (
        storage_errors("open", name),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=BUSY_SECONDS)) as conn,
    ):
        return bool(conn.execute(SQLITE.find_table, [table]).fetchall())


def failure(verb: str, name: str, reason: object) -> StorageError:
    kind = PassingError if str(reason) == _BUSY else StorageError
    return kind(f"Cannot {verb} the SQLite database {name!r}: {reason}.")


@contextmanager
def storage_errors(verb: str, name: str) -> Iterator[None]:
    """Report what goes wrong in the block as a `StorageError` that names the file."""
    try:
        yield
    except FAILURES as error:
        raise failure(verb, name, error) from error


class Patience:
    """Paces a loop that tries for a lock, and fails as SQLite does if that takes too long."""

    def __init__(self, seconds: float = BUSY_SECONDS) -> None:
        self._deadline = time.monotonic() + seconds
        self._pause = 0.0

    def wait(self) -> None:
        if time.monotonic() > self._deadline:
            raise sqlite3.OperationalError(_BUSY)
        if self._pause:
            time.sleep(self._pause)
        self._pause = min(0.005, self._pause + 0.0005)


def wait_for(take: Callable[[], bool], seconds: float = BUSY_SECONDS) -> None:
    if not take():
        patience = Patience(seconds)
        while not take():
            patience.wait()


def _prepare(name: str) -> str:
    if name == MEMORY or name.startswith("file:"):
        return name
    if not name or "://" in name:
        # A URL is not echoed, because it may hold a password.
        got = "a URL" if name else "an empty string"
        raise StorageError(f"A SQLite database needs a file path or ':memory:', but got {got}.")
    path = Path(name).expanduser().absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    return str(path)


def configure(conn: sqlite3.Connection) -> None:
    """Make its commits durable, in a WAL."""
    # On macOS a plain sync stops at the drive's cache. Elsewhere this does nothing.
    conn.execute("PRAGMA fullfsync = ON")
    # The switch to WAL upgrades a read lock, so SQLite fails it at once instead of using the busy timeout.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            if conn.execute("PRAGMA page_count").fetchone()[0] == 0:
                conn.execute("PRAGMA auto_vacuum = INCREMENTAL")
            conn.execute("PRAGMA journal_mode = WAL").fetchall()
            conn.execute("PRAGMA synchronous = FULL")
            conn.execute(f"PRAGMA wal_autocheckpoint = {WAL_PAGES}")
            conn.execute("PRAGMA schema_version").fetchall()  # the first read makes the -wal and -shm files
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
