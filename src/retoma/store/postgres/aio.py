"""The Postgres store for programs that open and close it inside an event loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

from retoma.store._stores import AsyncStore
from retoma.store.base import TTLConfig
from retoma.store.postgres._open import PoolConfig, plain_index, postgres_table

__all__ = ["AsyncPostgresStore"]


class AsyncPostgresStore(AsyncStore):
    """A `PostgresStore` whose `setup` and sweeps are awaited."""

    def __init__(
        self,
        conn: Any,
        *,
        pipe: object = None,
        deserializer: None = None,
        index: Mapping[str, Any] | None = None,
        ttl: TTLConfig | None = None,
        pool_config: PoolConfig | None = None,
    ) -> None:
        super().__init__(postgres_table(conn, deserializer, pool_config), plain_index(index), ttl)
        self.conn = None if isinstance(conn, str) else conn

    @classmethod
    @asynccontextmanager
    async def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: Mapping[str, Any] | None = None,
        ttl: TTLConfig | None = None,
    ) -> AsyncIterator[Self]:
        """Connect for the length of an `async with` block."""
        async with cls(conn_string, index=index, ttl=ttl, pool_config=pool_config) as store:
            await store.setup()
            yield store
