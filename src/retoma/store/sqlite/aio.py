"""The SQLite store for programs that open and close it inside an event loop."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from retoma.store._sql import sqlite_table
from retoma.store._stores import AsyncStore
from retoma.store.base import IndexConfig, TTLConfig

__all__ = ["AsyncSqliteStore"]


class AsyncSqliteStore(AsyncStore):
    """A `SqliteStore` whose `setup` and sweeps are awaited. `conn` may be an aiosqlite connection."""

    def __init__(
        self,
        conn: object,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        deserializer: None = None,
    ) -> None:
        super().__init__(sqlite_table(conn, deserializer), index, ttl)
        self.conn = conn

    @classmethod
    @asynccontextmanager
    async def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> AsyncIterator[Self]:
        """Open the file, or `":memory:"`, for the length of an `async with` block."""
        async with cls(conn_string, index=index, ttl=ttl) as store:
            await store.setup()
            yield store
