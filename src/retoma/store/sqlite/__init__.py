"""A store in a SQLite file, which several processes may share."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from retoma.store._sql import sqlite_table
from retoma.store._stores import SyncStore
from retoma.store.base import IndexConfig, TTLConfig
from retoma.store.sqlite.aio import AsyncSqliteStore

__all__ = ["AsyncSqliteStore", "SqliteStore"]


class SqliteStore(SyncStore):
    """Serves sync and async callers. A search lists the most recently written items first.

    `conn` is a path, or a connection that only tells which file to use: the store opens its own.
    """

    def __init__(
        self,
        conn: sqlite3.Connection | str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        deserializer: None = None,
    ) -> None:
        super().__init__(sqlite_table(conn, deserializer), index, ttl)
        self.conn = conn

    @classmethod
    @contextmanager
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> Iterator[Self]:
        """Open the file, or `":memory:"`, for the length of a `with` block."""
        with cls(conn_string, index=index, ttl=ttl) as store:
            store.setup()
            yield store
