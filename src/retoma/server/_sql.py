"""The server's way to its own tables, which sit beside the journal in SQLite or Postgres."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from retoma import _postgres
from retoma._db import sqlite
from retoma.checkpoint._sql import SqlBackend
from retoma.checkpoint.sqlite._backend import SqliteBackend
from retoma.errors import StorageError

T = TypeVar("T")
Execute: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]

COMPONENT, FORMAT_VERSION = "server", 1
ACTIVE = "status IN ('pending', 'running')"
_SCHEMA = (
    # A blank thread has been created, and has had neither a run nor an edit.
    """CREATE TABLE retoma_server_threads (
        id TEXT PRIMARY KEY, metadata TEXT NOT NULL, created BIGINT NOT NULL, blank INTEGER NOT NULL)""",
    "CREATE INDEX retoma_server_blank_threads ON retoma_server_threads (created) WHERE blank = 1",
    # A tag is the digest of one entry of a thread's metadata.
    "CREATE TABLE retoma_server_tags (tag TEXT NOT NULL, thread TEXT NOT NULL, PRIMARY KEY (tag, thread))",
    "CREATE INDEX retoma_server_tags_by_thread ON retoma_server_tags (thread)",
    """CREATE TABLE retoma_server_runs (
        number {serial}, id TEXT NOT NULL UNIQUE, thread TEXT NOT NULL, graph TEXT NOT NULL,
        status TEXT NOT NULL, owner TEXT NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL,
        settings TEXT NOT NULL, given TEXT, salt TEXT, seq BIGINT, error TEXT,
        cancelled INTEGER NOT NULL DEFAULT 0, strikes INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX retoma_server_runs_by_thread ON retoma_server_runs (thread, number)",
    f"CREATE INDEX retoma_server_active_runs ON retoma_server_runs (number) WHERE {ACTIVE}",
    """CREATE TABLE retoma_server_notices (
        id TEXT PRIMARY KEY, body TEXT NOT NULL, attempts INTEGER NOT NULL, due BIGINT NOT NULL)""",
    "CREATE INDEX retoma_server_notices_by_time ON retoma_server_notices (due)",
)


class _Writer(Protocol):
    def write(self, work: Callable[[Execute], T]) -> T: ...

    def close(self) -> None: ...


class Sql:
    """A read-only server creates no tables, and finds those that are missing empty."""

    def __init__(self, backend: SqlBackend, address: str, *, read_only: bool) -> None:
        self.backend = backend
        self._writer: _Writer | None = None
        if not read_only or self._has_tables():
            self._writer = (
                _SqliteWriter(backend) if isinstance(backend, SqliteBackend) else _PostgresWriter(address)
            )

    def _has_tables(self) -> bool:
        return bool(self.backend._query("SELECT 1 FROM retoma_formats WHERE component = ?", [COMPONENT]))

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        return self.backend._query(sql, args) if self._writer else []

    def write(self, work: Callable[[Execute], T]) -> T:
        """One durable transaction. It must be safe to repeat, as Postgres does after an outage."""
        assert self._writer is not None
        return self._writer.write(work)

    def execute(self, sql: str, args: Sequence[Any]) -> None:
        self.write(lambda execute: execute(sql, args))

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def marks(values: Sequence[Any]) -> str:
    """The placeholders of an `IN`. With no values, it matches nothing."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"


class _SqliteWriter:
    def __init__(self, backend: SqliteBackend) -> None:
        if backend.path == sqlite.MEMORY:
            raise StorageError(
                "The server keeps what it accepts on disk. Give --db a file or a Postgres URL."
            )
        schema = [statement.format(serial="INTEGER PRIMARY KEY AUTOINCREMENT") for statement in _SCHEMA]
        self._database = sqlite.Database(backend.path, COMPONENT, FORMAT_VERSION, schema)
        self._database.open()

    def write(self, work: Callable[[Execute], T]) -> T:
        return self._database.write(lambda conn: work(lambda sql, args: conn.execute(sql, args).fetchall()))

    def close(self) -> None:
        self._database.close()


class _PostgresWriter:
    def __init__(self, address: str) -> None:
        _postgres.require_psycopg()
        from retoma._postgres.address import Address
        from retoma._postgres.database import Database, Schema

        schema = [statement.format(serial="BIGSERIAL PRIMARY KEY") for statement in _SCHEMA]
        self._database = Database(Address(address), Schema(COMPONENT, FORMAT_VERSION, schema), 3)
        self._database.open()

    def write(self, work: Callable[[Execute], T]) -> T:
        from retoma._postgres.database import Connection, placeholders, transaction

        def attempt(conn: Connection) -> T:
            def execute(sql: str, args: Sequence[Any]) -> list[Any]:
                cursor = conn.execute(placeholders(sql), args)
                return cursor.fetchall() if cursor.description else []

            with transaction(conn):
                return work(execute)

        return self._database.run("write to", attempt)

    def close(self) -> None:
        self._database.close()
