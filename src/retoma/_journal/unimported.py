"""What LangGraph left in a database that retoma now uses.

A program that moves over keeps its connection string, and retoma has tables of its own. So a conversation
that LangGraph began would look new, and start again with no past. It is refused until it has been imported
or deleted. Both are noted in a table of ours, because LangGraph's rows are never changed.

A database is looked at once for LangGraph's tables. If it has none, a new thread costs no query.
"""

from __future__ import annotations

from contextlib import closing

from retoma._db import Database, Schema
from retoma.errors import ResumeError

SCHEMA = Schema("imports", [["CREATE TABLE retoma_imports (kind TEXT, id TEXT, PRIMARY KEY (kind, id))"]])
_FIND_COLUMN = {
    "sqlite": "SELECT 1 FROM pragma_table_info(?) WHERE name = ?",
    "postgres": "SELECT 1 FROM information_schema.columns "
    "WHERE table_schema = ANY (current_schemas(false)) AND table_name = ? AND column_name = ?",
}


class UnimportedThreads:
    def __init__(self, journal: Database) -> None:
        self._journal = journal
        self._holders: list[Database] | None = None  # those with LangGraph's tables, once we have looked

    @property
    def are_possible(self) -> bool:
        """Asks no database."""
        return self._holders != []

    def watch(self, other: Database) -> None:
        """Also refuse the threads in another database, such as that of a saver which this one replaces."""
        if _has_threads(other):
            self._holders = [*self._databases(), other]

    def refuse(self, thread_id: str) -> None:
        """To be called for a thread that the journal lacks."""
        holder = self._holder_of(thread_id)
        if holder and not is_settled(self._journal, "thread", thread_id):
            raise ResumeError(
                f"Thread {thread_id!r} was written by LangGraph, in {holder.name}, and has not been "
                f"imported. Nothing was run or changed. {how_to_import(holder, self._journal)} "
                "To start it afresh, call delete_thread on the saver."
            )

    def give_up(self, thread_id: str) -> None:
        if self._holder_of(thread_id):
            settle(self._journal, "thread", thread_id)

    def _holder_of(self, thread_id: str) -> Database | None:
        query = "SELECT 1 FROM checkpoints WHERE thread_id = ? LIMIT 1"
        return next((holder for holder in self._databases() if holder.query(query, [thread_id])), None)

    def _databases(self) -> list[Database]:
        if self._holders is None:
            self._holders = [self._journal] if _has_threads(self._journal) else []
        return self._holders


def _has_threads(database: Database) -> bool:
    return has_column(database, "checkpoints", "checkpoint_ns")


def has_column(database: Database, table: str, column: str) -> bool:
    """LangGraph's tables have common names, so a column tells them from an application's own."""
    return bool(database.query(_FIND_COLUMN[database.dialect.name], [table, column]))


def is_settled(database: Database, kind: str, id: str) -> bool:
    query = "SELECT 1 FROM retoma_imports WHERE kind = ? AND id = ?"
    return bool(database.beside(SCHEMA, read_only=True).query(query, [kind, id]))


def settle(database: Database, kind: str, id: str) -> None:
    """Note that this was imported or given up, so that it is not missed if it is deleted later."""
    statement = "INSERT INTO retoma_imports VALUES (?, ?) ON CONFLICT DO NOTHING"
    with closing(database.beside(SCHEMA)) as table:
        table.execute(statement, [kind, id])


def how_to_import(source: Database, destination: Database) -> str:
    where = "--in-place" if source.name == destination.name else f"--db {_as_argument(destination)}"
    return (
        "Stop what still runs on LangGraph, and run: "
        f"`retoma import-langgraph {_as_argument(source)} FILE.py:GRAPH {where}`."
    )


def _as_argument(database: Database) -> str:
    """A file's name is quoted already. A URL may hold a password."""
    return database.name if database.dialect.name == "sqlite" else "POSTGRES_URL"
