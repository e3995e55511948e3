"""From the arguments of a Postgres store to its table and its index."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from retoma._db.postgres import require_psycopg
from retoma.store._sql import SCHEMA, SqlTable, refuse_deserializer
from retoma.store.base import IndexConfig

_CONNECTIONS = 4


class PoolConfig(TypedDict, total=False):
    """At most `max_size` connections are opened, as they are needed, with libpq's settings in `kwargs`."""

    min_size: int
    max_size: int | None
    kwargs: dict[str, Any]


def postgres_table(conn: object, deserializer: object, pool: PoolConfig | None) -> SqlTable:
    refuse_deserializer(deserializer)
    require_psycopg()
    from retoma._db.postgres.address import Address
    from retoma._db.postgres.connections import Pool
    from retoma._db.postgres.database import PostgresDatabase

    pool = pool or {}
    size = pool.get("max_size") or max(pool.get("min_size", 0), _CONNECTIONS)
    if size < 1:
        raise ValueError(f"max_size of pool_config= must be 1 or more, not {size!r}.")
    return SqlTable(PostgresDatabase(Pool(Address(conn, pool.get("kwargs")), size), SCHEMA))


def plain_index(index: Mapping[str, Any] | None) -> IndexConfig | None:
    """Without pgvector's settings. The search is exact, so there is no approximate index to tune."""
    if not isinstance(index, Mapping):
        return index
    if (distance := index.get("distance_type", "cosine")) != "cosine":
        raise ValueError(f"A store ranks by cosine, so distance_type={distance!r} is not supported.")
    kept = {key: value for key, value in index.items() if key not in ("ann_index_config", "distance_type")}
    return cast("IndexConfig", kept)
