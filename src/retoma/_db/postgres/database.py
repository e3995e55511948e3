"""Connections that come back after an outage, and the set-up of tables.

Nothing here relies on a session, such as a prepared statement, unless the server is reached directly. So
all of it works behind a transaction pooler.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from retoma._db.database import Database, Execute
from retoma._db.postgres.address import Address
from retoma._db.schema import Dialect, Schema
from retoma.errors import StorageError

T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

PATIENCE_SECONDS = 60.0
"""How long an outage is waited out."""
DURABLE = (
    "set_config('synchronous_commit', "
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN 'on' "
    "ELSE current_setting('synchronous_commit') END, true)"
)
"""An expression that makes its transaction wait for the disk, whatever the server's default."""

_SET_UP_LOCK = int.from_bytes(b"retoma")
_CONFLICTS = ("40001", "40P01")  # a serialization failure, a deadlock
_GONE = ("08", "57P", "25006", "25P03")  # a broken link, a shutdown, a demoted primary, a frozen transaction


POSTGRES = Dialect(
    "postgres",
    {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "key": "BIGINT PRIMARY KEY",
        "blob": "BYTEA",
    },
    find_table="SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = current_schema() AND tablename = ?",
)


class Unreachable(StorageError):
    """The database did not come back in time. What was last sent may or may not have been committed."""


class PostgresDatabase(Database):
    """Up to `size` connections, opened when needed. The first creates the tables, if they are missing.

    Without `size`, the callers take turns by themselves.
    """

    dialect = POSTGRES

    def __init__(self, address: Address, schema: Schema, size: int | None = None) -> None:
        self._format = 0
        self.address, self.schema, self._size = address, schema, size
        self.lock_key: int | None = None
        """An advisory lock for each connection to hold, if it is direct."""
        self.direct = False
        """Whether the last connection made leads straight to a server process, through no pooler."""
        self._reached = self._closed = False
        self._down_since: float | None = None
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: list[Connection] = []
        self._turns = _Turns(size)
        weakref.finalize(self, _close_all, self._idle).atexit = False
        _OPEN.add(self)

    @property
    def name(self) -> str:
        return self.address.name

    def open(self) -> None:
        self.run("open", lambda conn: None)

    def close(self) -> None:
        self._closed = True
        _close_all(self._idle)

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        return self.run("read", lambda conn: _execute(conn, sql, args))

    def write(self, work: Callable[[Execute], T]) -> T:
        def attempt(conn: Connection) -> T:
            self.upgrade(conn)
            with _transaction(conn):
                return work(partial(_execute, conn))

        return self.run("write to", attempt)

    def upgrade(self, conn: Connection) -> None:
        """Migrate the tables, if they were older when we connected."""
        if self._format < self.schema.format:
            with _transaction(conn):
                conn.execute("SELECT pg_advisory_xact_lock(%s)", (_SET_UP_LOCK,))
                self.schema.migrate(partial(_execute, conn), POSTGRES, self.name)
            self._format = self.schema.format

    def _with_schema(self, schema: Schema) -> Database:
        return PostgresDatabase(self.address, schema, self._size)

    def run(self, verb: str, work: Callable[[Connection], T], *, patient: bool = True) -> T:
        """Do `work`, again and again while the database is away. It must be safe to repeat."""
        pause = 0.0
        while True:
            try:
                with self._turns.next():
                    result = self._attempt(work)
            except psycopg.Error as error:
                passing, reason = _is_passing(error), self.address.scrub(_reason(error))
            else:
                self._down_since = None
                return result
            # Raised out here, because psycopg's error holds the connection, and that the password.
            if not (passing and self._reached and patient and self._may_wait()):
                kind = Unreachable if passing else StorageError
                raise kind(f"Cannot {verb} {self.address.name}: {reason.rstrip('.')}.")
            time.sleep(pause)
            pause = min(0.5, pause * 2 + 0.01)

    def _may_wait(self) -> bool:
        """Callers share one deadline, so that a queue of them does not wait for it one after another."""
        since = self._down_since = self._down_since or time.monotonic()
        return time.monotonic() - since < PATIENCE_SECONDS

    def _attempt(self, work: Callable[[Connection], T]) -> T:
        if self._closed:
            raise StorageError(
                f"The connection to {self.address.name} is closed. "
                "Use it inside its `with` block, or open it again."
            )
        try:
            conn = self._idle.pop()
        except IndexError:
            conn = self._connect()
        sound = False
        try:
            result = work(conn)
            sound = True
            return result
        except psycopg.Error as error:
            sound = not (error.sqlstate or "08").startswith(_GONE)
            raise
        finally:
            if sound and not self._closed and conn.pgconn.transaction_status == TransactionStatus.IDLE:
                self._idle.append(conn)
            else:
                conn.close()

    def _connect(self) -> Connection:
        conn = psycopg.connect(**self.address.settings(), autocommit=True, prepare_threshold=None)
        self._all.add(conn)
        try:
            self._prepare(conn)
        except BaseException:
            conn.close()
            raise
        self._reached = True
        return conn

    def _prepare(self, conn: Connection) -> None:
        # A pooler makes up the process id that it greets a client with, since it has to route cancellations.
        self.direct = conn.execute("SELECT pg_backend_pid()").fetchone() == (conn.info.backend_pid,)
        if self.direct:
            for setting in self.address.session().items():
                conn.execute("SELECT set_config(%s, %s, false)", setting)
            if self.lock_key:  # shared, because the server may not yet have missed our last connection
                conn.execute("SELECT pg_advisory_lock_shared(%s)", (self.lock_key,))
        if not self._reached:
            self._format = self.schema.stored_format(partial(_execute, conn), POSTGRES, self.name)
            if not self.schema.can_read(self._format):
                self.upgrade(conn)

    def _after_fork(self) -> None:
        """Drop the parent's sockets without a word to the server, so that its locks die with it."""
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            for conn in self._all:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), conn.fileno(), inheritable=False)
        _close_all(self._idle)
        self._all, self._turns = weakref.WeakSet(), _Turns(self._size)


def _execute(conn: Connection, sql: str, args: Sequence[Any]) -> list[Any]:
    if args:
        sql = sql.replace("%", "%%").replace("?", "%s")
    cursor = conn.execute(sql, args or None, binary=True)
    return cursor.fetchall() if cursor.description else []


@contextmanager
def _transaction(conn: Connection) -> Iterator[None]:
    """A durable transaction, which the server ends if this process freezes while it holds locks."""
    conn.execute(
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        f"SELECT {DURABLE}, set_config('idle_in_transaction_session_timeout', '5s', true)"
    )
    yield  # after an error, `Database` closes the connection, which rolls back
    conn.execute("COMMIT")


def has_table(address: str, table: str) -> bool:
    """Look without creating anything, since the database may be somebody else's."""
    with closing(PostgresDatabase(Address(address), Schema("nothing", migrations=[]))) as database:
        return bool(database.query(POSTGRES.find_table, [table]))


class _Turns:
    """Lets `size` callers in at a time. Ctrl-C can leave a semaphore taken for good, but not a plain lock."""

    def __init__(self, size: int | None) -> None:
        self._locks = [threading.Lock() for _ in range(size or 0)]
        self._numbers = count()

    def next(self) -> AbstractContextManager[Any]:
        if not self._locks:
            return nullcontext()
        for lock in self._locks:
            if not lock.locked():
                return lock
        return self._locks[next(self._numbers) % len(self._locks)]


def _reason(error: psycopg.Error) -> str:
    """Without the server's details, which may quote a row."""
    return error.diag.message_primary or " ".join(str(error).split())


def _is_passing(error: psycopg.Error) -> bool:
    if error.sqlstate is None:  # it did not come from a server
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_GONE + _CONFLICTS)


def _close_all(connections: list[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


_OPEN: weakref.WeakSet[PostgresDatabase] = weakref.WeakSet()


def _after_fork() -> None:
    for database in _OPEN:
        database._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
