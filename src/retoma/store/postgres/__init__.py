"""A store in Postgres, which many machines may share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from retoma.store._stores import SyncStore
from retoma.store.base import TTLConfig
from retoma.store.postgres._open import PoolConfig, plain_index, postgres_table
from retoma.store.postgres.aio import AsyncPostgresStore

__all__ = ["AsyncPostgresStore", "PoolConfig", "PostgresStore"]


class PostgresStore(SyncStore):
    """Serves sync and async callers. A search lists the most recently written items first.

    `conn` is a URL, or a psycopg connection or pool that only tells which database to use: the store opens
    its own connections. `pipe` has no effect.
    """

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
    @contextmanager
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: Mapping[str, Any] | None = None,
        ttl: TTLConfig | None = None,
    ) -> Iterator[Self]:
        """Connect for the length of a `with` block."""
        with cls(conn_string, index=index, ttl=ttl, pool_config=pool_config) as store:
            store.setup()
            yield store
