"""How every part of retoma opens a SQLite file and creates its tables.

The journal, the store and the cache may share a file, with each other and with tables that are not ours.
"""

from __future__ import annotations

import inspect
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from retoma.errors import StorageError

MEMORY = ":memory:"
BUSY_SECONDS = 30.0

T = TypeVar("T")
_SHARED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_sharing = threading.Lock()


def connect(path: str | os.PathLike[str]) -> sqlite3.Connection:
    """Open a durable, autocommitting connection that any thread may use, one at a time."""
    name = os.fspath(path)
    with storage_errors("open", name):
        conn = sqlite3.connect(
            _prepare(name), timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            _configure(conn)
        except BaseException:
            conn.close()
            raise
    return conn


def location(conn: Any) -> str:
    """The file behind a user's sqlite3 or aiosqlite connection, or ":memory:" if there is none."""
    try:
        if isinstance(conn, sqlite3.Connection):
            return _file_of(conn)
        if inspect.iscoroutinefunction(getattr(conn, "commit", None)) and hasattr(conn, "_connector"):
            return _file_of_aiosqlite(conn)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot tell which file this SQLite connection uses: {error}") from error
    raise TypeError(f"Expected a sqlite3 or aiosqlite connection, got {type(conn).__name__}.")


def open_beside(conn: Any, component: str, make: Callable[[str], T]) -> T:
    """What `make` opens for a path, or for the file behind a user's connection.

    A connection in memory has no file to share, so all who are given it get the same object instead.
    """
    if isinstance(conn, str | os.PathLike):
        return make(os.fspath(conn))
    if (name := location(conn)) != MEMORY:
        return make(name)
    with _sharing:
        label = f"retoma_{component}"
        if not isinstance(conn, sqlite3.Connection):
            return cast(T, vars(conn).get(label) or vars(conn).setdefault(label, make(name)))
        # This class takes no attributes and no weak references, but it does keep its SQL functions alive.
        try:
            with closing(conn.cursor()) as cursor:
                cursor.row_factory = None
                return cast(T, _SHARED[cursor.execute(f"SELECT {label}()").fetchall()[0][0]])
        except sqlite3.OperationalError:
            opened = make(name)
            _SHARED[id(opened)] = opened
            conn.create_function(label, 0, lambda: id(opened))
            return opened


def ensure_schema(conn: sqlite3.Connection, component: str, version: int, statements: Sequence[str]) -> None:
    """Create the tables of `component` unless they exist. Tables in another format are refused."""
    with storage_errors("set up", location(conn)):
        if _is_current(conn, component, version):
            return
        with transaction(conn):
            if _is_current(conn, component, version):  # another process got the lock first
                return
            conn.execute(
                "CREATE TABLE IF NOT EXISTS retoma_formats "
                "(component TEXT PRIMARY KEY, version INTEGER NOT NULL)"
            )
            for statement in statements:
                conn.execute(statement)
            conn.execute("INSERT INTO retoma_formats VALUES (?, ?)", (component, version))


@contextmanager
def transaction(conn: sqlite3.Connection, *, write: bool = True) -> Iterator[None]:
    """Commit the block or roll it back. A writer locks at once: SQLite does not wait to upgrade a reader."""
    try:
        conn.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield
        conn.execute("COMMIT")
    finally:
        if conn.in_transaction:
            conn.execute("ROLLBACK")


@contextmanager
def storage_errors(verb: str, name: str) -> Iterator[None]:
    """Report what goes wrong in the block as a `StorageError` that names the file."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"Cannot {verb} the SQLite database {name!r}: {error}.") from error


class Database:
    """One component's tables in a file, opened on first use and shared by threads in turn."""

    def __init__(self, name: str, component: str, version: int, statements: Sequence[str]) -> None:
        self._name = name
        self._schema = (component, version, statements)
        self._lock = threading.Lock()
        self._conn: sqlite3.Connection | None = None
        self._closed = False

    def open(self) -> None:
        with self._lock:
            self._connection()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._conn is not None:
                self._conn.close()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with self._lock, storage_errors("write to" if write else "read", self._name):
            conn = self._connection()
            with transaction(conn, write=write):
                yield conn

    def _connection(self) -> sqlite3.Connection:
        if self._closed:
            raise StorageError(
                f"The {self._schema[0]} in {self._name!r} is closed. "
                "Use it inside its `with` block, or open it again."
            )
        if self._conn is None:
            conn = connect(self._name)
            try:
                ensure_schema(conn, *self._schema)
            except BaseException:
                conn.close()
                raise
            # Not at exit, when a daemon thread may be in the middle of a statement.
            weakref.finalize(self, conn.close).atexit = False
            self._conn = conn
        return self._conn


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


def _configure(conn: sqlite3.Connection) -> None:
    # The switch to WAL upgrades a read lock, so SQLite fails it at once instead of using the busy timeout.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            if conn.execute("PRAGMA page_count").fetchone()[0] == 0:
                conn.execute("PRAGMA auto_vacuum = INCREMENTAL")
            conn.execute("PRAGMA journal_mode = WAL").fetchall()
            conn.execute("PRAGMA synchronous = FULL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _is_current(conn: sqlite3.Connection, component: str, version: int) -> bool:
    if not conn.execute("SELECT 1 FROM sqlite_master WHERE name = 'retoma_formats'").fetchall():
        return False
    rows = conn.execute("SELECT version FROM retoma_formats WHERE component = ?", (component,)).fetchall()
    if rows and (found := rows[0][0]) != version:
        advice = "Upgrade retoma." if found > version else "Open it with the release that wrote it."
        raise StorageError(
            f"The {component} in {location(conn)!r} has format {found}, "
            f"{'newer' if found > version else 'older'} than format {version}, which this release reads. "
            f"Nothing was changed. {advice}"
        )
    return bool(rows)


def _file_of(conn: sqlite3.Connection) -> str:
    with closing(conn.cursor()) as cursor:
        cursor.row_factory = None
        return os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2]) or MEMORY


def _file_of_aiosqlite(conn: Any) -> str:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def ask() -> str:
        try:
            cursor = await conn.cursor()
        except ValueError:  # never awaited, so there is no worker yet: see what it would open
            with closing(conn._connector()) as probe:
                return _file_of(probe)
        async with cursor:
            cursor.row_factory = None
            await cursor.execute("PRAGMA database_list")
            return os.fsdecode((await cursor.fetchall())[0][2]) or MEMORY

    # The caller's loop may be running, and aiosqlite answers to whichever loop asks.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, ask()).result()
