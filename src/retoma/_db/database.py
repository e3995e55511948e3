"""What a component may ask of its database, whichever of the two that is.

Statements mark their arguments with `?`. Every failure is a `StorageError` that names the database.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from retoma._db.schema import Dialect, Schema
from retoma._db.sealing import Keys, key_id_of
from retoma._io.drivers import Program, run
from retoma._io.requests import Blocking
from retoma.errors import CorruptJournalError, StorageError

T = TypeVar("T")
Execute: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs one statement of a transaction, and returns its rows. One that gives none may wait for the next."""
SharedCommit: TypeAlias = Callable[[Schema, Callable[[Execute], Any]], Program[Any]]
"""Does what `Database.write` does for those tables, in a transaction that other work has a part in."""


class PassingError(StorageError):
    """A lock was in the way, or the database was away, for longer than we wait. Later the same may work."""


class Statement(NamedTuple):
    sql: str
    args: Sequence[Any] = ()


class Rider(ABC):
    """A change to one component's tables that goes along in a commit of another's, to save one of its own.

    It must never hold that commit up or make it fail. So it is left out whenever it might, and its sender
    then makes the change in the usual way.
    """

    schema: Schema
    rows: Sequence[Any] = ()
    """What its statements returned, if it went along."""

    @abstractmethod
    def write(self, execute: Execute) -> None:
        """It cannot read: the statements are only collected here, and each seems to give no rows."""

    def statements(self) -> list[Statement]:
        collected: list[Statement] = []

        def collect(sql: str, args: Sequence[Any]) -> list[Any]:
            collected.append(Statement(sql, args))
            return []

        self.write(collect)
        return collected


class Database(ABC):
    """One component's tables. Any thread may use it. It connects, and creates the tables, on first use."""

    dialect: Dialect
    schema: Schema
    keys: Keys
    keys_are_checked = False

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

    def writing(self, work: Callable[[Execute], T], rider: Rider | None = None) -> Program[T]:
        """The same, for a caller that may be on an event loop. Only Postgres takes a `rider` along."""
        result: T = yield Blocking(partial(self.write, work))
        return result

    def execute(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        """Write with one statement."""
        return self.write(lambda execute: execute(sql, args))

    @abstractmethod
    def migrate(self) -> None:
        """Bring the tables to today's format now, rather than with the first write."""

    def check_keys(self) -> None:
        """Before new data is written: raise `EncryptionKeyError` if the last row cannot be opened.

        Otherwise a process that lacks the key would add clear data to an encrypted database, and one with a
        wrong key would add what the others cannot read. Once it has passed, it reads nothing.
        """
        self.keys.look_again()
        table = next((table for table in self.schema.tables if table.sealed), None)
        if table and not self.keys_are_checked:
            column = table.sealed[0]
            order = ", ".join(f"{name} DESC" for name in table.key)
            last = f"SELECT {', '.join([column, *table.bound_to])} FROM {table.name} ORDER BY {order} LIMIT 1"
            for stored, *bound_to in self.query(last):
                if key_id := key_id_of(stored):
                    self.keys.find(key_id, table)  # whose error names no row: this one is not the caller's
                # A user's cipher has no id to go by. Damage is for the row's own reader to report.
                with suppress(CorruptJournalError):
                    self.keys.unseal(table, column, stored, *bound_to)
        self.keys_are_checked = True

    def beside(
        self, schema: Schema, *, read_only: bool = False, through: SharedCommit | None = None
    ) -> Database:
        """Another component's tables in this database. Close them before this one.

        With `read_only` nothing is created or upgraded, and if there are no tables every query is empty.
        """
        return _Beside(self, schema, read_only, through)

    @abstractmethod
    def _with_schema(self, schema: Schema) -> Database:
        """The same database, through other connections."""


class _Beside(Database):
    """It reads through its host's connections, so that a read does not wait for one of its own commits."""

    def __init__(self, host: Database, schema: Schema, read_only: bool, through: SharedCommit | None) -> None:
        self.dialect = host.dialect
        self.schema = schema
        self.keys = host.keys
        self._host = host
        self._writer = None if read_only else host._with_schema(schema)
        self._through = through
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
        return run(self.writing(work))

    def writing(self, work: Callable[[Execute], T], rider: Rider | None = None) -> Program[T]:
        if self._writer is None:
            raise StorageError(f"The {self.schema.component} in {self.name} was opened only for reading.")
        if any(table.sealed for table in self.schema.tables):
            self.keys.look_again()
            if not self._host.keys_are_checked:
                yield Blocking(self._host.check_keys)
        if self._through is None:
            return (yield from self._writer.writing(work, rider))
        result: T = yield from self._through(self.schema, work)
        return result

    def _with_schema(self, schema: Schema) -> Database:
        return self._host._with_schema(schema)


def marks(values: Sequence[Any]) -> str:
    """The placeholders of an `IN` or a `VALUES`. With no values, an `IN` matches nothing."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"
