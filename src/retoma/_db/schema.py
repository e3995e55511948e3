"""A component's tables, as the ordered migrations that build them.

The table `retoma_formats` says how many of each component's migrations a database has had. That number is
the component's *format*, and it is 0 while there are no tables. The missing migrations and the new number
go into one transaction, under a lock. So a process that is killed midway changes nothing, and of two that
start together the second finds the work done.

To change a table, add a migration at the end. One that has been released must never change.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from retoma._db.tables import DELETED, Table, deletions
from retoma.errors import StorageError

if TYPE_CHECKING:
    from retoma._db.database import Execute


class Dialect(NamedTuple):
    name: Literal["sqlite", "postgres"]
    types: Mapping[str, str]
    """Its words for the column types that differ. A migration writes them in braces:
    `{serial}` is a primary key that the database counts up and never gives out twice,
    `{key}` a primary key of 64 bits, and `{blob}` bytes."""
    find_table: str
    """A query that has a row if there is a table of the given name."""


class Only(NamedTuple):
    """A statement of a migration that is for one of the databases."""

    dialect: Literal["sqlite", "postgres"]
    statement: str


def trigger(name: str, after: str, when: str, statement: str) -> list[Only]:
    """The part of a migration that has the database itself carry out a statement for each changed row."""
    head = f"CREATE TRIGGER {name} AFTER {after} FOR EACH ROW WHEN ({when})"
    function = f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
        SET search_path FROM CURRENT AS $$ BEGIN {statement}; RETURN NULL; END $$"""
    return [
        Only("sqlite", f"{head} BEGIN {statement}; END"),
        Only("postgres", function),
        Only("postgres", f"{head} EXECUTE FUNCTION {name}()"),
    ]


class Schema(NamedTuple):
    component: str
    migrations: Sequence[Sequence[str | Only]]
    readable_from: int | None = None
    """The oldest format that today's queries can read as it is. Such a database is upgraded only by the
    first write, so that looking at it does not lock out an older release that still uses it."""
    tables: Sequence[Table] = ()
    """Those that hold users' text or the rows of a thread, as they are in today's format."""
    keeps_plans: bool = False
    """Whether Postgres prepares the statements of its writes. Each must find its rows by an index."""

    @property
    def format(self) -> int:
        return len(self.migrations)

    def can_read(self, found: int) -> bool:
        return found >= (self.readable_from or self.format)

    def stored_format(self, execute: Execute, dialect: Dialect, where: str) -> int:
        """The format that the database has. It is refused if that is newer than ours."""
        if not execute(dialect.find_table, ["retoma_formats"]):
            return 0
        rows = execute("SELECT version FROM retoma_formats WHERE component = ?", [self.component])
        found: int = rows[0][0] if rows else 0
        self.refuse_newer(found, where)
        return found

    def refuse_newer(self, found: int, where: str) -> None:
        if found > self.format:
            raise StorageError(
                f"The {self.component} in {where} has format {found}, newer than format {self.format}, "
                "which this release reads. Nothing was changed. Upgrade retoma."
            )

    def migrate(self, execute: Execute, dialect: Dialect, where: str) -> None:
        """To be called in a transaction that keeps out any other that migrates."""
        found = self.stored_format(execute, dialect, where)
        if found == self.format:
            return
        if not execute(dialect.find_table, ["retoma_formats"]):
            execute("CREATE TABLE retoma_formats (component TEXT PRIMARY KEY, version INTEGER NOT NULL)", ())
        drop_trigger, create_trigger = self._trigger_that_forgets()
        for migration in (drop_trigger, *self.migrations[found:], create_trigger):
            for statement in migration:
                if isinstance(statement, str):
                    execute(_with_types(statement, dialect), ())
                elif statement.dialect == dialect.name:
                    execute(_with_types(statement.statement, dialect), ())
        execute("DELETE FROM retoma_formats WHERE component = ?", [self.component])
        execute("INSERT INTO retoma_formats VALUES (?, ?)", [self.component, self.format])

    def _trigger_that_forgets(self) -> tuple[list[Only], list[Only]]:
        """The statements that drop it and that make it, so that it always fits the tables.

        It deletes a thread's rows in the commit that deletes the thread, even from a process that has never
        imported this component.
        """
        body = "; ".join(deletions(self.tables)).replace("?", "OLD.id")
        if not body:
            return [], []
        name = f"retoma_forget_{self.component.replace(' ', '_')}"
        drop = [
            Only("sqlite", f"DROP TRIGGER IF EXISTS {name}"),
            Only("postgres", f"DROP FUNCTION IF EXISTS {name} CASCADE"),
        ]
        is_deleted = f"OLD.status = '{DELETED}' OR OLD.seq > 0"  # an older release sets no status
        return drop, trigger(name, "DELETE ON retoma_threads", is_deleted, body)


def _with_types(statement: str, dialect: Dialect) -> str:
    for name, words in dialect.types.items():
        statement = statement.replace(f"{{{name}}}", words)
    return statement
