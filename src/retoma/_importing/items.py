"""The items of LangGraph's long-term store, as rows of ours. Their embeddings are copied, not made again."""

from __future__ import annotations

import json
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from time import time
from typing import Any, NamedTuple

from retoma._importing.source import Source
from retoma._journal.codec import encode
from retoma.store import _vectors
from retoma.store._inside import table_on_disk
from retoma.store._sql import SqlTable
from retoma.store._table import Row

_ITEMS_PER_COMMIT = 200


class Copied(NamedTuple):
    into: str
    copied: int
    kept: int  # items that were there already, and may be newer


def copy_items(source: Source, stores: Iterable[object]) -> list[Copied]:
    """Into each of the stores that is on disk. It can be done again after a kill."""
    if "store_migrations" not in source.tables:
        return []
    tables = {table.name: table for table in map(table_on_disk, stores) if table}
    return [_copy(source, table) for table in tables.values()]


def _copy(source: Source, table: SqlTable) -> Copied:
    rows, seen, copied = _live_rows(source), 0, 0
    while page := list(islice(rows, _ITEMS_PER_COMMIT)):
        seen, copied = seen + len(page), copied + table.add_missing(page)
    table.note_imported()
    return Copied(table.name, copied, seen - copied)


def _live_rows(source: Source) -> Iterator[Row]:
    has_vectors, now = "store_vectors" in source.tables, time()
    columns = "prefix, key, CAST(value AS TEXT), created_at, updated_at, expires_at, ttl_minutes"
    for prefix, key, value, created, updated, expires, minutes in source.query(
        f"SELECT {columns} FROM store"
    ):
        expires_at = _seconds(expires) if expires else math.inf
        if expires_at <= now:
            continue
        vectors = _vectors_of(source, prefix, key) if has_vectors else []
        yield Row(
            tuple(prefix.split(".")),
            key,
            _seconds(created),
            _seconds(updated),
            expires_at,
            ttl=math.inf if minutes is None else minutes * 60.0,
            value=encode(json.loads(value)),
            dims=len(vectors[0]) if vectors else 0,
            vectors=_vectors.pack(vectors),
        )


def _vectors_of(source: Source, prefix: str, key: str) -> Sequence[_vectors.Vector]:
    """SQLite holds a vector as 32-bit floats, and pgvector gives it as the text of a list."""
    found = source.query("SELECT embedding FROM store_vectors WHERE prefix = ? AND key = ?", prefix, key)
    vectors = [array("f", data) if isinstance(data, bytes) else json.loads(data) for (data,) in found if data]
    return _vectors.unit_vectors(vectors, len(vectors))


def _seconds(moment: Any) -> float:
    """SQLite's times are text, in UTC whether or not they say so."""
    given = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return float(given.replace(tzinfo=given.tzinfo or UTC).timestamp())
