"""From a path or URL to a checkpointer, and what can be told of one without opening it."""

from __future__ import annotations

import os

from retoma._db import postgres
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import StorageError


def open_checkpointer(path_or_url: str | os.PathLike[str]) -> BaseCheckpointSaver:
    """Open, or create, the journal at a file path, a `sqlite:///path` URL or a `postgresql://` URL.

    Use the result as it is, or in a `with` block to close it afterwards.
    """
    where = os.fspath(path_or_url)
    if is_postgres(where):
        from retoma.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(where)
    from retoma.checkpoint.sqlite import SqliteSaver

    return SqliteSaver.from_conn_string(sqlite_name(where))


def is_postgres(where: str) -> bool:
    return postgres.is_address(where)


def printable(where: str) -> str:
    """A path or URL without its password."""
    return postgres.masked(where) if "://" in where or is_postgres(where) else where


def journal_exists(where: str) -> bool:
    """Opening a journal would create it, or add its tables to a database that is somebody else's."""
    if is_postgres(where):
        postgres.require_psycopg()
        from retoma._db.postgres import database

        return database.has_table(where, "retoma_threads")
    from retoma._db import sqlite

    # A `file:` URI has its own option for whether to create the file.
    return where.startswith("file:") or sqlite.has_table(sqlite_name(where), "retoma_threads")


def sqlite_name(where: str) -> str:
    scheme, is_url, rest = where.partition("://")
    if is_url and scheme != "sqlite":
        raise StorageError(
            f"retoma cannot keep a journal at a {scheme}:// URL. Give a file path or a postgresql:// URL."
        )
    return rest.removeprefix("/") if is_url else where
