"""A cache in a SQLite file, which several processes may share."""

from __future__ import annotations

import json
import os
from typing import Self

from retoma._db import Execute, Schema
from retoma._db.sqlite import SqliteDatabase
from retoma.cache._encoded import EncodedCache, Entry
from retoma.cache.base import FullKey, Namespace, ValueT

__all__ = ["SqliteCache"]

# Namespaces and keys are kept as JSON, which can spell any label without ambiguity.
_TABLES = (
    "CREATE TABLE retoma_cache (namespace TEXT NOT NULL, key TEXT NOT NULL, expires_at REAL NOT NULL, "
    "value BLOB NOT NULL, PRIMARY KEY (namespace, key))",
    "CREATE INDEX retoma_cache_expiry ON retoma_cache (expires_at)",
)
_SCHEMA = Schema("cache", [_TABLES])


class SqliteCache(EncodedCache[ValueT]):
    """Keeps values across restarts. Every write also deletes the entries that have expired."""

    def __init__(self, *, path: str | os.PathLike[str], serde: None = None) -> None:
        super().__init__(serde=serde)
        self._database = SqliteDatabase(os.fspath(path), _SCHEMA)
        self._database.open()

    def close(self) -> None:
        """Release the file. A cache that is garbage-collected does so by itself."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _read(self, keys: list[FullKey], now: float) -> dict[FullKey, bytes]:
        query = "SELECT value FROM retoma_cache WHERE namespace = ? AND key = ? AND expires_at > ?"
        return {key: data for key in keys for (data,) in self._database.query(query, (*_columns(key), now))}

    def _write(self, entries: dict[FullKey, Entry], now: float) -> None:
        def put(execute: Execute) -> None:
            execute("DELETE FROM retoma_cache WHERE expires_at <= ?", (now,))
            for key, entry in entries.items():
                row = (*_columns(key), entry.expires_at, entry.data)
                execute("INSERT OR REPLACE INTO retoma_cache VALUES (?, ?, ?, ?)", row)

        self._database.write(put)

    def _delete(self, namespaces: list[Namespace] | None) -> None:
        def delete(execute: Execute) -> None:
            if namespaces is None:
                execute("DELETE FROM retoma_cache", ())
            for namespace in namespaces or ():
                execute("DELETE FROM retoma_cache WHERE namespace = ?", (json.dumps(namespace),))

        self._database.write(delete)


def _columns(key: FullKey) -> tuple[str, str]:
    return json.dumps(key[0]), json.dumps(key[1])
