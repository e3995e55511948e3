"""What a component may ask of its database, whichever of the two that is.

Statements mark their arguments with `?`. Every failure is a `StorageError` that names the database.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

from retoma._db.schema import Dialect, Schema
from retoma.errors import StorageError

T = TypeVar("T")
Execute: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs one statement of a transaction, and returns its rows."""


class PassingError(StorageError):
    """A lock was in the way, or the database was away, for longer than we wait. Later the same may work."""


class Database(ABC):
    """One component's tables. Any thread may use it. It connects, and creates the tables, on first use."""

    dialect: Dialect
    schema: Schema

    @property
    @abstractmethod
    def name(self) -> str:
        """For messages. It holds no password."""

    @abstractmethod
    def open(self) -> None:
        """Connect now."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        """Read what is committed, from any table of the database."""

    def scan(self, sql: str, args: Sequence[Any]) -> AbstractContextManager[Iterable[Any]]:
        """The rows of a query, for a reader that may not need them all."""
        return nullcontext(self.query(sql, args))

    @abstractmethod
    def write(self, work: Callable[[Execute], T]) -> T:
        """Do `work` in one transaction, which is on disk when this returns.

        Tables of an older format are upgraded first, and those that a newer release has meanwhile upgraded
        are refused. `work` must be safe to repeat even after it has committed: when Postgres goes away, we
        cannot tell whether it did. On Postgres it runs beside other writers, at READ COMMITTED.
        """

    def execute(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        """Write with one statement."""
        return self.write(lambda execute: execute(sql, args))

    @abstractmethod
    def migrate(self) -> None:
        """Bring the tables to today's format now, rather than with the first write."""

    def beside(self, schema: Schema, *, read_only: bool = False) -> Database:
        """Another component's tables in this database. Close them before this one.

        With `read_only` nothing is created or upgraded, and if there are no tables every query is empty.
        """
        return _Beside(self, schema, read_only)

    @abstractmethod
    def _with_schema(self, schema: Schema) -> Database:
        """The same database, through other connections."""


class _Beside(Database):
    """It reads through its host's connections, so that a read does not wait for one of its own commits."""

    def __init__(self, host: Database, schema: Schema, read_only: bool) -> None:
        self.dialect = host.dialect
        self.schema = schema
        self._host = host
        self._writer = None if read_only else host._with_schema(schema)
        self._has_tables = False
        self.open()

    @property
    def name(self) -> str:
        return self._host.name

    def open(self) -> None:
        self.migrate()
        found = self.schema.stored_format(self._host.query, self.dialect, self.name)
        if found and not self.schema.can_read(found):
            raise StorageError(
                f"The {self.schema.component} in {self.name} has format {found}, which this release cannot "
                "read until it has upgraded it. Nothing was changed. Open it once for writing."
            )
        self._has_tables = found > 0

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def migrate(self) -> None:
        if self._writer:
            self._writer.migrate()

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        if not self._has_tables:
            self.open()  # a writer may have created them since
        return self._host.query(sql, args) if self._has_tables else []

    def write(self, work: Callable[[Execute], T]) -> T:
        if self._writer is None:
            raise StorageError(f"The {self.schema.component} in {self.name} was opened only for reading.")
        return self._writer.write(work)

    def _with_schema(self, schema: Schema) -> Database:
        return self._host._with_schema(schema)


def marks(values: Sequence[Any]) -> str:
    """The placeholders of an `IN` or a `VALUES`. With no values, an `IN` matches nothing."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"
