"""Where connections to Postgres come from: a pool, or one session that is kept.

Both connect only when they are used, and after any trouble they start afresh. Nothing here relies on a
session, such as a prepared statement, unless the server is reached directly. So all of it works behind a
transaction pooler.
"""

from __future__ import annotations

import os
import secrets
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from retoma._common.locks import RLock
from retoma._db.postgres.address import Address
from retoma._io.threads import start_thread

T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]
Prepared: TypeAlias = dict[Hashable, bytes]
"""The names of the statements that a connection has prepared."""

GONE = ("08", "57P", "25006", "25P03")
"""The SQLSTATEs of a broken link, a shutdown, a primary that was demoted and a transaction that froze."""


class Connections(ABC):
    def __init__(self, address: Address) -> None:
        self.address = address
        _ALL.add(self)

    @abstractmethod
    def use(self, work: Callable[[Connection], T]) -> T:
        """This takes a function, since Ctrl-C can land where it keeps a `contextmanager` from tidying up."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def after_fork(self) -> None:
        """Forget the parent's connections."""


class Session(Connections):
    """One connection, whose users take turns by themselves.

    It holds an advisory lock for as long as it lives, so others can see at once that this process has died.
    That is why it is not in a pool, which replaces its connections when it sees fit.
    """

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._conn: Connection | None = None
        self.lock_key: int | None = None
        """The lock that the connection holds. Behind a pooler there is none."""

    def use(self, work: Callable[[Connection], T]) -> T:
        conn = self._conn or self._connect()
        try:
            return work(conn)
        except BaseException as error:
            if not _is_sound(conn, error):
                self.close()
            raise

    def _connect(self) -> Connection:
        conn = psycopg.connect(**_settings(self.address))
        self._closer = weakref.finalize(self, conn.close)
        self._closer.atexit = False  # a daemon thread may be in the middle of a commit
        try:
            _configure(self.address, conn)
            if _is_direct(conn):
                # The same key again, so that our leases outlast a reconnection. The lock is shared, because
                # the server may not yet have missed our last connection.
                self.lock_key = self.lock_key or random_key()
                conn.execute("SELECT pg_advisory_lock_shared(%s)", (self.lock_key,))
            else:
                self.lock_key = None
        except BaseException:
            conn.close()
            raise
        self._conn = conn
        return conn

    def close(self) -> None:
        conn = self._conn
        self._conn = None
        if conn:
            self._closer.detach()
            conn.close()

    def after_fork(self) -> None:
        self.close()
        self.lock_key = None


class Pool(Connections):
    """Up to `size` connections, for any number of threads.

    After trouble the whole pool is replaced. If one connection has broken, so have the others, as a rule.
    And Ctrl-C inside psycopg's pool can lose it a connection for good.
    """

    def __init__(self, address: Address, size: int) -> None:
        super().__init__(address)
        self._size = size
        self._pool: _Pool | None = None
        self._starting = RLock()

    def use(self, work: Callable[[Connection], T]) -> T:
        pool = self._current()
        try:
            conn = pool.getconn()
            try:
                return work(conn)
            except BaseException as error:
                if not _is_sound(conn, error):
                    pool.give_up()
                    conn.close()
                raise
            finally:
                if not conn.closed:
                    pool.putconn(conn)
        except BaseException as error:
            if not isinstance(error, Exception):  # Ctrl-C, wherever it landed
                pool.give_up()
            raise

    def _current(self) -> _Pool:
        with self._starting:
            if self._pool is None or self._pool.is_given_up:
                # The pool connects in the background, and only logs why it cannot. This tells the caller.
                psycopg.connect(**_settings(self.address)).close()
                self._pool = _Pool(self.address, self._size)
            return self._pool

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def after_fork(self) -> None:
        self._pool = None  # without closing it, as its threads and their locks stayed behind
        self._starting = RLock()

    def __del__(self) -> None:
        if self._pool and not sys.is_finalizing():
            self._pool.give_up()


class _Pool(ConnectionPool[Connection]):
    def __init__(self, address: Address, size: int) -> None:
        self.is_given_up = False
        super().__init__(
            kwargs=partial(_settings, address),
            configure=partial(_configure, address),
            min_size=0,
            max_size=size,
            num_workers=1,
            reconnect_timeout=0,  # `PostgresDatabase.run` waits out an outage, and looks far more often
            open=False,
        )
        Context().run(self.open)  # its threads serve everyone, and are not those of the node that came first

    def give_up(self) -> None:
        """Closing waits for the pool's threads, and this may be one of them."""
        if not (self.is_given_up or self.closed):
            self.is_given_up = True
            start_thread(self.close)

    def reconnect_failed(self) -> None:
        if not self.get_stats()["pool_size"]:  # those who wait for a connection would get none
            self.give_up()

    def __del__(self) -> None:
        """psycopg's would wait for threads that are gone, at exit and after a fork."""


def random_key() -> int:
    """A positive `BIGINT` that nobody else has."""
    return secrets.randbits(62) + 1


def _settings(address: Address) -> dict[str, Any]:
    return {**address.settings(), "autocommit": True, "prepare_threshold": None}


def _configure(address: Address, conn: Connection) -> None:
    _MADE.add(conn)
    if _is_direct(conn):
        _PREPARED[conn] = {}
        for setting in address.session().items():
            conn.execute("SELECT set_config(%s, %s, false)", setting)


def prepared_on(conn: Connection) -> Prepared | None:
    """None behind a pooler, where it can have none."""
    return _PREPARED.get(conn)


def _is_direct(conn: Connection) -> bool:
    """A pooler makes up the process id that it greets a client with, since it has to route cancellations."""
    return conn.execute("SELECT pg_backend_pid()").fetchone() == (conn.info.backend_pid,)


def _is_sound(conn: Connection, error: BaseException) -> bool:
    """Whether a connection can be used again after this error."""
    if isinstance(error, psycopg.Error) and (error.sqlstate is None or error.sqlstate.startswith(GONE)):
        return False
    return conn.pgconn.transaction_status == TransactionStatus.IDLE and not conn.pgconn.pipeline_status


_ALL: weakref.WeakSet[Connections] = weakref.WeakSet()
_PREPARED: weakref.WeakKeyDictionary[Connection, Prepared] = weakref.WeakKeyDictionary()
_MADE: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork() -> None:
    """Drop the parent's sockets without a word to the server, so that its locks die with it."""
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        for conn in list(_MADE):
            with suppress(psycopg.Error):  # it is closed already
                os.dup2(nothing.fileno(), conn.fileno(), inheritable=False)
                conn.close()
    for connections in _ALL:
        connections.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
